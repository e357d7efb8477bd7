"""Measures the gyro's bias and the offset between the camera's and the IMU's clocks."""
