"""Detection of brief movements as events: templates, matchers and their fitting. It uses NumPy only."""
