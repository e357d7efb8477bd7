"""Runs the `browline` command on an emulated IMU and camera, and disconnects the IMU for two seconds."""

import json
import subprocess
import sys
from pathlib import Path

from browline.emulators.camera import Camera
from browline.emulators.witmotion import Wt901
from browline.logs import read_imu_log

samples = read_imu_log(Path(__file__).with_name("walk-run.csv")).samples

with Wt901(samples, loop=True) as imu, Camera() as camera:
    command = [sys.executable, "-m", "browline", "run", "--json", "--imu", imu.source, "--camera", camera.source]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        decisions = map(json.loads, process.stdout)
        before = next(decisions)
        print("Before:", before)
        imu.unplug(seconds=2)
        print("After: ", next(decision for decision in decisions if decision["t"] > before["t"] + 5))
        process.terminate()
