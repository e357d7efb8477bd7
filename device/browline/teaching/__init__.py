"""On-device learning: demonstrations, exemplars, the incremental learner and its SQLite store."""
