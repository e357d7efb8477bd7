"""Labelled clips on disk, and their training and test splits."""
