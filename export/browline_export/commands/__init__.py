"""The commands that this package adds. They import torch only when they run."""
