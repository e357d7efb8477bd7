"""Fixtures and data generators that the tests and the benchmarks share."""
