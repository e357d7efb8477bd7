"""Emulated sensors. They run below smbus2, pyserial and picamera2, so the real drivers work with them unchanged."""
