"""Fits the classifier, and selects its hyperparameters by cross-validation."""
