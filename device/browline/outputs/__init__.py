"""Outputs for decisions, events and gestures: the terminal, JSON lines, MQTT and actions."""
