"""Trains SegCodeNet."""
