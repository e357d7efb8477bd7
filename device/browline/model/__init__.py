"""The .brow model file, and the default model."""
