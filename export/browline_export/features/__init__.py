"""Cached and augmented window embeddings of labelled clips."""
