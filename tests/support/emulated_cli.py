"""Runs the `browline` command with emulated sensors in place of those that its arguments name.

This is a script, because an emulated I2C bus exists only in the process that creates it.
"""

import sys
from contextlib import ExitStack

import cv2

from browline.cli.main import main
from browline.emulators.camera import Camera
from browline.emulators.catalogue import emulated_imu
from browline.emulators.wearer import SimulatedWearer


def run_with_emulators(arguments):
    command, command_line = arguments[0], " ".join(arguments)
    is_moving = command != "doctor" and (command != "calibrate" or "--camera" in command_line)
    samples, frames = SimulatedWearer().simulate_activity("watering-plants", 30)
    if "--gesture" in arguments:
        nods = [(start_s, "nod") for start_s in range(2, 29, 3)]
        samples, frames = SimulatedWearer().simulate_activity("read_book", 30, nods)
    images = [cv2.resize(frame.rgb, (320, 240)) for frame in frames] if is_moving else None
    with ExitStack() as emulators:
        camera = emulators.enter_context(Camera(images))
        imu, source = emulators.enter_context(emulated_imu("wt901" if "serial:" in command_line else "mpu6050"))
        if is_moving:
            imu.play(samples, start_ns=camera.setup.scene_start_ns, loop=True)
        main([source if argument.startswith(("serial:", "i2c:")) else argument for argument in arguments])


if __name__ == "__main__":
    run_with_emulators(sys.argv[1:])
