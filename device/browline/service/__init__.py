"""The daemon on the glasses. It owns the sensors, and serves the commands and the dashboard."""
