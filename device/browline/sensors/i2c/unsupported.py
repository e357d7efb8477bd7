"""Identifies common unsupported IMUs, so that the error names the part instead of suggesting a wiring fault."""

from typing import NamedTuple

from browline.sensors.i2c.bus import Registers


class UnsupportedPart(NamedTuple):
    name: str
    addresses: tuple[int, ...]
    id_register: int
    chip_id: int


PARTS = (
    UnsupportedPart("ICM-42688", (0x68, 0x69), 0x75, 0x47),
    UnsupportedPart("ICM-42670", (0x68, 0x69), 0x75, 0x67),
    UnsupportedPart("MPU-6886", (0x68, 0x69), 0x75, 0x19),
    UnsupportedPart("ICM-20948", (0x68, 0x69), 0x00, 0xEA),
    UnsupportedPart("BMI160", (0x68, 0x69), 0x00, 0xD1),
    UnsupportedPart("BMI270", (0x68, 0x69), 0x00, 0x24),
    UnsupportedPart("LSM6DSV16X", (0x6A, 0x6B), 0x0F, 0x70),
    UnsupportedPart("LSM9DS1", (0x6A, 0x6B), 0x0F, 0x68),
    UnsupportedPart("QMI8658", (0x6A, 0x6B), 0x00, 0x05),
    UnsupportedPart("BNO055", (0x28, 0x29), 0x00, 0xA0),
)
BNO08X_ADDRESSES = (0x4A, 0x4B)  # it has no ID register
ADDRESSES = tuple(dict.fromkeys([*(address for part in PARTS for address in part.addresses), *BNO08X_ADDRESSES]))
UNSUPPORTED_HINT = "use an MPU-6050 or LSM6DS part, or connect it through an Arduino that prints its samples."


class OtherDevice(NamedTuple):
    """The result of a bus scan at an address that has no supported chip."""

    description: str
    is_imu: bool = False


def identify_device(registers: Registers, address: int) -> OtherDevice | None:
    """Return None if the device at `address` is neither in PARTS nor a possible BNO08x."""
    if address in BNO08X_ADDRESSES:
        registers.check_presence()
        return OtherDevice(
            f"The device at {address:#04x} may be a BNO080 or BNO085, which is not supported: {UNSUPPORTED_HINT}"
        )
    for part in PARTS:
        if address in part.addresses and registers.read_byte(part.id_register) == part.chip_id:
            description = (
                f"The device at {address:#04x} has the ID of the {part.name}, "
                f"which is not supported: {UNSUPPORTED_HINT}"
            )
            return OtherDevice(description, is_imu=True)
    return None
