"""Opens the named sources as one stream of readings, and records such a stream."""
