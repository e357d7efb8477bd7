"""Prompts the wearer through a calibration, and saves its result."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from browline.calibration.measure import CalibrationResult, measure_calibration
from browline.errors import InputError
from browline.feeds.feed import Feed, Sources, open_feed
from browline.recognition import limit_duration
from browline.samples import SECOND_NS, Reading, get_start_ns
from browline.state.settings import load_settings, save_settings

log = logging.getLogger(__name__)

STATIONARY_S, MOVING_S = 5.0, 13.0


def calibrate_sources(sources: Sources, state_directory: Path, seconds: float | None = None) -> CalibrationResult:
    """Measure `seconds` of `sources`, or all of a file, and save the result. An error leaves the settings unchanged."""
    settings = load_settings(state_directory)
    sources = sources.apply_defaults(settings)
    if sources.camera and not sources.imu:
        raise InputError("a camera is calibrated against an IMU. Give --imu too.")
    with open_feed(sources, settings, fast=True, calibrated=False) as feed:
        result = measure_feed(feed, seconds, is_worn=sources.is_live)
    save_calibration(result, sources, state_directory)
    return result


def measure_feed(
    feed: Feed, seconds: float | None, *, is_worn: bool, report_progress: Callable[[str], object] = log.info
) -> CalibrationResult:
    """Measure an uncalibrated `feed`. If `is_worn`, send `report_progress` the instructions for the wearer."""
    with_camera = "camera" in feed.sensors
    if is_worn:
        seconds = seconds or STATIONARY_S + MOVING_S * with_camera
        report_progress(f"Leave the glasses lying still for {STATIONARY_S if with_camera else seconds:g} s.")
    readings = limit_duration(feed, seconds)
    if is_worn and with_camera and seconds:
        prompt = f"Now pick them up. Nod, shake and tilt them quickly and irregularly for {seconds - STATIONARY_S:g} s."
        readings = _call_after_stationary_phase(readings, lambda: report_progress(prompt))
    return measure_calibration(readings, with_camera=with_camera, report_progress=report_progress)


def save_calibration(result: CalibrationResult, sources: Sources, state_directory: Path) -> None:
    save_settings(state_directory, result.apply_to_settings(load_settings(state_directory), *sources.calibration_key))


def _call_after_stationary_phase(readings: Iterator[Reading], callback: Callable[[], object]) -> Iterator[Reading]:
    """Yield all `readings`, and call `callback` once STATIONARY_S of them have passed."""
    first_ns = None
    for reading in readings:
        yield reading
        first_ns = get_start_ns(reading) if first_ns is None else first_ns
        if get_start_ns(reading) - first_ns >= STATIONARY_S * SECOND_NS:
            callback()
            yield from readings
