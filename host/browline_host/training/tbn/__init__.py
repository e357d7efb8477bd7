"""Trains the temporal binding network."""
