"""Opens each sensor for a few seconds, and runs every check."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from browline.diagnostics.board_health import read_board_health
from browline.diagnostics.check_result import CheckResult
from browline.diagnostics.discovery import discover_devices
from browline.diagnostics.sensor_checks import check_camera, check_imu
from browline.diagnostics.system_checks import check_board, check_permissions, check_runtime
from browline.errors import BrowlineError
from browline.logs.hints import NO_HINTS, LogHints
from browline.samples import Frame, ImuBatch, Reading, SensorName
from browline.sensors.live import LiveFeed
from browline.sensors.sensor import Sensor, SensorHealth
from browline.sensors.sources import create_camera_sensor, create_imu_sensor

OBSERVATION_S = 2.0


def run_diagnostics(
    camera: str | None = None,
    imu: str | None = None,
    hints: LogHints = NO_HINTS,
    *,
    expect_red: bool = False,
    camera_rotation: int = 0,
    root: Path = Path("/"),
) -> Iterator[CheckResult]:
    """Check the sensors `camera` and `imu`. If both are None, check every sensor that can be discovered."""
    sensors = [
        *([create_camera_sensor(camera, camera_rotation)] if camera else []),
        *([create_imu_sensor(imu, hints)] if imu else []),
    ]
    yield check_runtime()
    yield from check_board(read_board_health(root, query_firmware=True))
    for sensor in sensors:
        try:
            yield from _check_sensor(sensor, expect_red)
        except BrowlineError as error:
            yield _make_open_failure(sensor.name, sensor.source, error)
    if not sensors:
        yield from _check_discovered_sensors(root, expect_red, camera_rotation)


def _check_sensor(sensor: Sensor, expect_red: bool = False) -> list[CheckResult]:
    with LiveFeed(*((sensor, None) if sensor.name == "camera" else (None, sensor))) as feed:
        return check_readings(feed, feed.get_health, expect_red)


def check_readings(
    readings: Iterable[Reading | None], get_health: Callable[[], Mapping[SensorName, SensorHealth]], expect_red: bool
) -> list[CheckResult]:
    """Check each sensor in `get_health()` on the next OBSERVATION_S seconds of `readings`."""
    batches: list[ImuBatch] = []
    times_ns: list[int] = []
    latest_frame = None
    deadline = time.monotonic() + OBSERVATION_S
    for reading in readings:
        if isinstance(reading, Frame):
            latest_frame = reading
            times_ns.append(reading.t_ns)
        elif reading is not None:
            batches.append(reading)
        if time.monotonic() > deadline:
            break
    results: list[CheckResult] = []
    for name, health in sorted(get_health().items()):
        if health.state == "lost" and not health.details:  # the service has started without it
            results.append(_make_open_failure(name, health.source, health.last_fault))
        elif name == "imu":
            results += check_imu(batches, health)
        else:
            results += check_camera(times_ns, latest_frame.rgb if latest_frame else None, health, expect_red=expect_red)
    return results


def _check_discovered_sensors(root: Path, expect_red: bool, camera_rotation: int) -> Iterator[CheckResult]:
    devices = discover_devices(root)
    yield from check_permissions(devices.groups)
    working_count = 0
    cameras = [create_camera_sensor(source, camera_rotation) for source in devices.cameras]
    for sensor in [*cameras, *map(create_imu_sensor, devices.imus)]:
        try:
            yield from _check_sensor(sensor, expect_red)
            working_count += 1
        except BrowlineError as error:  # one working sensor is enough, so this is only a warning
            yield CheckResult(sensor.name, "warn", f"nothing usable on {sensor.source}", _capitalise_message(error))
    if not devices.cameras:
        remedy = "For a ribbon camera: sudo apt install python3-picamera2, and a venv with --system-site-packages."
        yield CheckResult("camera", "note", "no USB camera, and picamera2 is not installed", remedy)
    if not devices.imus:
        remedy = "For an IMU on the header: sudo raspi-config nonint do_i2c 0, then reboot."
        yield CheckResult("imu", "note", "no I2C bus", remedy)
    for port in devices.serial_ports:
        remedy = f"If it is your IMU, run: browline doctor --imu {port}"
        yield CheckResult("imu", "note", f"{port} was not opened, since opening a port resets its device", remedy)
    if not working_count:
        yield CheckResult(
            "sensors", "fail", "none was found to work", "Attach a camera or an IMU, or name one as above."
        )


def _make_open_failure(name: SensorName, source: str, error: object) -> CheckResult:
    return CheckResult(name, "fail", f"{source} does not work", _capitalise_message(error))


def _capitalise_message(error: object) -> str:
    text = str(error)
    return text if text.startswith(("picamera2", "serial:", "i2c:")) else text[0].upper() + text[1:]
