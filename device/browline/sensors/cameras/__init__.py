"""Ribbon and USB cameras."""
