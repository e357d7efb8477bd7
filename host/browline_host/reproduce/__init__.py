"""Reproduces the papers' tables and figures, each from a grid of runs."""
