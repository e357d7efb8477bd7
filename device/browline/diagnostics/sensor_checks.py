"""Checks on a few seconds of readings. They open no device, so the service can run them on its own sensors."""

from collections.abc import Iterator, Sequence

import numpy as np

from browline.diagnostics.check_result import CheckResult
from browline.samples import FRAME_SIZE, GRAVITY_M_S2, RATE_HZ, SECOND_NS, Image, ImuBatch, is_rate_too_low
from browline.sensors.sensor import SensorHealth

GRAVITY_TOLERANCE = 0.15  # in g; a working chip's offset reaches 0.08 g on each axis
MAX_STATIONARY_STD_G = 0.05
MAX_STATIONARY_STD_DEG_S = 3.0
MAX_GYRO_BIAS_DEG_S = 20.0  # the MPU-6050's specified maximum, on each axis
MIN_FRAME_RATE_HZ = 10
MIN_VIEW_FRACTION = 0.7  # a 16:9 sensor keeps 75% of its width at 4:3
MIN_MEAN_BRIGHTNESS = 12


def check_imu(batches: Sequence[ImuBatch], health: SensorHealth) -> Iterator[CheckResult]:
    yield _describe_sensor("imu", health)
    yield _check_connection("imu", health)
    intervals_ns = [interval_ns for batch in batches for interval_ns in np.diff(batch.t_ns).tolist()]
    rate_hz = SECOND_NS * len(intervals_ns) / sum(intervals_ns) if intervals_ns else 0.0
    detail, remedy = f"{rate_hz:.1f} samples a second", "Make the IMU send 50 samples a second or more."
    if rate_hz < 0.97 * RATE_HZ:
        yield CheckResult("imu rate", "fail" if is_rate_too_low(rate_hz) else "warn", detail, remedy)
    else:
        yield CheckResult("imu rate", "ok", detail)
    if batches:
        samples = ImuBatch.concatenate(batches)
        yield _check_gravity(samples)
        yield _check_gyro(samples)


def check_camera(
    times_ns: Sequence[int], image: Image | None, health: SensorHealth, *, expect_red: bool = False
) -> Iterator[CheckResult]:
    """`expect_red` states that a red object fills the centre of `image`."""
    yield _describe_sensor("camera", health)
    yield _check_connection("camera", health)
    fps = SECOND_NS / float(np.median(np.diff(times_ns))) if len(times_ns) > 1 else 0.0
    detail = f"{fps:.1f} frames a second"
    if fps < 0.9 * RATE_HZ:
        remedy = "Add light, since many cameras lower their frame rate in the dark, and give a USB camera its own port."
        yield CheckResult("camera rate", "fail" if fps < MIN_FRAME_RATE_HZ else "warn", detail, remedy)
    else:
        yield CheckResult("camera rate", "ok", detail)
    if image is not None:
        yield _check_image(image, health)
        yield _check_colour_order(image, expect_red)


def _describe_sensor(name: str, health: SensorHealth) -> CheckResult:
    details = [f"{key.replace('_', ' ')} {value}" for key, value in health.details.items() if key != "device"]
    return CheckResult(name, "ok", f"{health.source}: {', '.join([str(health.details.get('device')), *details])}")


def _check_connection(name: str, health: SensorHealth) -> CheckResult:
    detail = f"{health.errors} errors, {health.drops} dropped"
    if health.state == "lost":
        return CheckResult(
            f"{name} link", "fail", health.last_fault or "the sensor has stopped", "Check its cable and its power."
        )
    if health.errors:
        remedy = "Shorten the wires, reseat each connector, and keep the wires away from motors."
        return CheckResult(f"{name} link", "warn", f"{detail}; the last: {health.last_fault}", remedy)
    if health.drops > health.rate_hz / 2:
        return CheckResult(f"{name} link", "warn", detail, "Stop other programs that keep the board busy.")
    return CheckResult(f"{name} link", "ok", detail)


def _check_gravity(samples: ImuBatch) -> CheckResult:
    magnitudes = np.linalg.norm(samples.values[:, :3], axis=1) / GRAVITY_M_S2
    gravity = float(np.median(magnitudes))
    detail = f"{gravity:.2f} g"
    if abs(gravity - 1) <= GRAVITY_TOLERANCE:
        return CheckResult("gravity", "ok", detail)
    if 0.6 < gravity < 1.6 and magnitudes.std() > MAX_STATIONARY_STD_G:
        return CheckResult("gravity", "warn", f"{detail}, while moving", "Lay the IMU down, and run this again.")
    return CheckResult(
        "gravity",
        "fail",
        f"{detail}, where 1 g is expected",
        "If a sketch sends the values, correct --accel-unit and keep gravity in them. Otherwise replace the module.",
    )


def _check_gyro(samples: ImuBatch) -> CheckResult:
    if not samples.has_gyro:
        return CheckResult("gyro", "warn", "no rotation is sent", "Make the sketch print the gyro's three axes too.")
    deg_s = np.degrees(samples.values[:, 3:])
    if deg_s.std(axis=0).max() > MAX_STATIONARY_STD_DEG_S:
        return CheckResult("gyro", "note", "moving, so its offset is unknown", "Lay the IMU down, and run this again.")
    offset = float(np.abs(deg_s.mean(axis=0)).max())
    detail = f"{offset:.1f} deg/s at rest"
    if offset > 1.25 * MAX_GYRO_BIAS_DEG_S:
        return CheckResult(
            "gyro", "fail", detail, "Correct --gyro-unit if a sketch sends it. Otherwise replace the module."
        )
    return CheckResult("gyro", "ok", detail, "`browline calibrate` corrects this offset." if offset > 1 else "")


def _check_image(image: Image, health: SensorHealth) -> CheckResult:
    height, width, _ = image.shape
    fraction = float(health.details.get("view_fraction", 1))
    if fraction < MIN_VIEW_FRACTION:
        remedy = "Classes taught with the full field of view lose accuracy. Use a Camera Module 1, 2, 3 or HQ."
        return CheckResult("picture", "warn", f"zoomed in to {fraction:.0%} of the sensor's width", remedy)
    if image.mean() < MIN_MEAN_BRIGHTNESS:
        return CheckResult("picture", "warn", "nearly black", "Take the film or cap off the lens, and add light.")
    if sorted((width, height)) != sorted(FRAME_SIZE):  # camera_rotation may swap them
        remedy = "It works, but a camera that offers {}x{} costs less power.".format(*FRAME_SIZE)
        return CheckResult("picture", "warn", f"{width}x{height}", remedy)
    return CheckResult("picture", "ok", f"{width}x{height}")


def _check_colour_order(image: Image, expect_red: bool) -> CheckResult:
    height, width, _ = image.shape
    means = image[height // 3 : 2 * height // 3, width // 3 : 2 * width // 3].mean(axis=(0, 1))
    _, middle_mean, largest_mean = np.sort(means)
    colour = (
        ("red", "green", "blue")[int(means.argmax())]
        if largest_mean > 1.3 * middle_mean + 10
        else "of no strong colour"
    )
    detail = f"the centre of the image is {colour}"
    if not expect_red:
        return CheckResult("colour order", "note", detail, "To check it, hold something red to the lens and add --red.")
    if colour == "red":
        return CheckResult("colour order", "ok", detail)
    if colour == "blue":
        remedy = "Red and blue are swapped. Update picamera2 and libcamera (sudo apt full-upgrade), or change camera."
        return CheckResult("colour order", "fail", detail, remedy)
    return CheckResult("colour order", "fail", detail, "Fill the image with something bright red, in good light.")
