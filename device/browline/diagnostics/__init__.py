"""The checks of `browline doctor`, and the board's health."""
