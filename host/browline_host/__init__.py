"""Training, continual benchmarks and reports."""
