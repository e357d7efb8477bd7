"""Class-incremental learning: the evaluation protocol and its methods."""
