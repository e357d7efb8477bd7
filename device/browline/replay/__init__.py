"""Plays a recorded IMU log through a real driver or to a real board, and checks the resulting decisions."""
