"""Each module measures one thing. Run it from the repository's root, as `python -m benchmarks.NAME`."""
