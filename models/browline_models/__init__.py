"""The torch networks of each architecture."""
