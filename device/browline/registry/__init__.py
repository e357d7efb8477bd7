"""Installed models: their order, the fallback policies and the smoke test."""
