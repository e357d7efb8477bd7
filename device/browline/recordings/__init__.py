"""Readings on disk: videos, image directories and MCAP recordings."""
