"""Scores a model on labelled clips, measures its CPU time, and writes reports."""
