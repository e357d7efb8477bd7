"""Trains each architecture on a data set and writes the run directory."""
