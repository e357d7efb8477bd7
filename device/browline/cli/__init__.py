"""The `browline` command."""
