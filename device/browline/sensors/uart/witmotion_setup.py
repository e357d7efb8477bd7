"""Reconfigures a WitMotion unit from the factory's 10 Hz at 9600 baud to 50 Hz at 115200 baud, persistently."""

from collections.abc import Callable

from browline.sensors.uart.port import Port

RATE_HZ = 50
BAUD = 115200

UNLOCK = (0x69, 0xB588)
ONLY_ACCEL_AND_GYRO = (0x02, 0x06)
AT_50_HZ = (0x03, 0x08)
AT_115200_BAUD = (0x04, 0x06)
SAVE = (0x00, 0x00)
COMMAND_S = 0.1  # WitMotion's Python examples wait this long; its C library waits only 20 ms


def configure_rate(port: Port, sleep: Callable[[float], None], *, rate_only: bool) -> None:
    """Send the configuration commands. The unit acknowledges none, so detect its baud rate and sample rate afterwards.

    `rate_only` is for the Bluetooth models, whose frame content and baud rate need no change.
    """

    def send_command(setting: tuple[int, int]) -> None:
        for register, value in (UNLOCK, setting):
            port.write(bytes([0xFF, 0xAA, register]) + value.to_bytes(2, "little"))
            sleep(COMMAND_S)

    if not rate_only:
        send_command(ONLY_ACCEL_AND_GYRO)
    send_command(AT_50_HZ)
    if not rate_only and port.baud < BAUD:
        send_command(AT_115200_BAUD)
        send_command(SAVE)  # for a unit that keeps its old baud rate until it is restarted
        port.set_baud(BAUD)
    send_command(SAVE)
