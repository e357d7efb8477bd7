"""Live sensors: drivers, timestamping, reconnection and reader threads."""
