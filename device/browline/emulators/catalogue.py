"""Creates any emulated IMU by name, with its bus or serial port open."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Unpack

from browline.emulators.arduino import Arduino
from browline.emulators.i2c import I2cBus
from browline.emulators.lsm6ds import LSM_PARTS, Lsm6ds
from browline.emulators.mpu import MPU_PARTS, Mpu
from browline.emulators.playback import EmulatedImu, ImuOptions
from browline.emulators.uart import SerialDevice
from browline.emulators.witmotion import Wt901
from browline.errors import InputError
from browline.samples import ImuBatch

SKETCH_BY_IMU_NAME = {"arduino": "adafruit", "arduino-csv": "csv"}
IMU_NAMES = (*MPU_PARTS, *LSM_PARTS, "wt901", "wt901ble", *SKETCH_BY_IMU_NAME)


def resolve_imu_name(name: str) -> str:
    """Return the canonical form of `name`, ignoring case and punctuation: `MPU-6050` becomes `mpu6050`."""
    for canonical_name in IMU_NAMES:
        if _normalise_name(canonical_name) == _normalise_name(name):
            return canonical_name
    raise InputError(f"Unknown emulated IMU {name!r}. Choose from {', '.join(IMU_NAMES)}.")


@contextmanager
def emulated_imu(
    name: str, log: ImuBatch | None = None, **options: Unpack[ImuOptions]
) -> Iterator[tuple[EmulatedImu, str]]:
    """Yield the device and the source string that a driver opens it with."""
    name = resolve_imu_name(name)
    if name in MPU_PARTS or name in LSM_PARTS:
        chip = Mpu(log, name, **options) if name in MPU_PARTS else Lsm6ds(log, name, **options)
        with I2cBus(chip) as bus:
            yield chip, bus.source
        return
    device: SerialDevice
    if name in SKETCH_BY_IMU_NAME:
        device = Arduino(log, SKETCH_BY_IMU_NAME[name], **options)
    elif name == "wt901ble":
        device = Wt901(log, baud=115200, ble_frames=True, **options)
    else:
        device = Wt901(log, **options)
    with device:
        yield device, device.source


def _normalise_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
