"""The private state directory, its ownership and the settings."""
