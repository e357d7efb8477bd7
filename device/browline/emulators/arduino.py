"""An Arduino whose sketch prints an IMU's readings as lines of text. It reboots whenever its port is opened."""

import math
from dataclasses import dataclass
from typing import Unpack

from browline.emulators.playback import SampleTimer
from browline.emulators.uart import SerialDevice, SerialOptions
from browline.samples import GRAVITY_M_S2, SECOND_NS, Float64Array, ImuBatch


@dataclass(frozen=True)
class Sketch:
    line: str
    """A format string: fields 0-2 are acceleration, 3-5 are angular velocity, and `ms` is `millis()`."""
    per_m_s2: float = 1
    per_rad_s: float = 1
    baud: int = 115200
    rate_hz: float = 50
    banner: tuple[str, ...] = ()


SKETCHES = {
    # Adafruit_MPU6050's plotter example, with its extra space.
    "adafruit": Sketch("AccelX:{0:.2f},AccelY:{1:.2f},AccelZ:{2:.2f}, GyroX:{3:.2f},GyroY:{4:.2f},GyroZ:{5:.2f}"),
    # Arduino_LSM6DS3's SimpleAccelerometer: no gyro.
    "accelerometer": Sketch(
        "{0:.2f}\t{1:.2f}\t{2:.2f}",
        per_m_s2=1 / GRAVITY_M_S2,
        baud=9600,
        banner=("Accelerometer sample rate = 104.00 Hz", "", "Acceleration in g's", "X\tY\tZ"),
    ),
    # A custom sketch that prints a header with column names and units once, at start-up.
    "csv": Sketch(
        "{ms},{0:.4f},{1:.4f},{2:.4f},{3:.2f},{4:.2f},{5:.2f}",
        per_m_s2=1 / GRAVITY_M_S2,
        per_rad_s=math.degrees(1),
        rate_hz=100,
        banner=("IMU ready", "time (ms),ax (g),ay (g),az (g),gx (deg/s),gy (deg/s),gz (deg/s)"),
    ),
}
BOOT_TEXT = b"\x00\xfe\xf8rst:0x1 (POWERON_RESET),boot:0x13\r\nload:0x3fff0030,len:1184\r\n"


class Arduino(SerialDevice):
    """`sketch` is a key of SKETCHES or a custom Sketch. With `finds_chip=False` it prints one error line and halts."""

    def __init__(
        self,
        log: ImuBatch | None = None,
        sketch: str | Sketch = "adafruit",
        *,
        boot_s: float = 1.5,
        finds_chip: bool = True,
        **options: Unpack[SerialOptions],
    ) -> None:
        super().__init__(log, **options)
        self.sketch = SKETCHES[sketch] if isinstance(sketch, str) else sketch
        self.baud = self.sketch.baud
        self._boot_ns, self._finds_chip = round(boot_s * SECOND_NS), finds_chip

    def _on_port_opened(self, t_ns: int) -> None:
        self._restart(t_ns)

    def _restart(self, t_ns: int) -> None:
        super()._restart(t_ns)
        self._started_ns = t_ns + self._boot_ns
        self._transmit(t_ns + self._boot_ns / 20, BOOT_TEXT)
        for line in self.sketch.banner if self._finds_chip else ("Failed to find MPU6050 chip",):
            self._transmit(self._started_ns, f"{line}\r\n".encode())
        if self._finds_chip:
            period_ns = self._get_period_ns(self.sketch.rate_hz)
            self._timer = SampleTimer(
                max(self._line_free_ns, self._started_ns) + period_ns, period_ns, self._generate_records
            )

    def _generate_records(self, t_ns: Float64Array) -> list[bytes]:
        sketch = self.sketch
        values = self._sample_motion(t_ns) * ([sketch.per_m_s2] * 3 + [sketch.per_rad_s] * 3)
        millis = ((t_ns - self._started_ns) * (1 + self._drift) / 1e6).round().astype(int).tolist()
        line = f"{sketch.line}\r\n"
        return [line.format(*row, ms=ms).encode() for row, ms in zip(values.tolist(), millis, strict=True)]
