"""Prepares a state directory for the service, without root, and returns the commands that need root."""

import os
import pwd
from dataclasses import asdict
from pathlib import Path

from msgspec.structs import replace

from browline import atomic
from browline.errors import InputError
from browline.feeds.feed import SIMULATED, Sources
from browline.output_formats import SERVICE_UNIT
from browline.output_paths import check_output_file
from browline.outputs.mqtt import Broker
from browline.sensors.sources import create_camera_sensor, create_imu_sensor
from browline.service.endpoint import ensure_token
from browline.service.http import network
from browline.service.systemd.unit import UNIT_NAME, render_unit
from browline.state.directory import create_private_directory
from browline.state.executable_path import save_executable_path
from browline.state.settings import ImuFormat, Settings, save_settings

SYSTEM_UNIT = Path("/etc/systemd/system") / UNIT_NAME


def install_service(
    state_directory: Path, sources: Sources, settings: Settings, user: str, output: Path | None = None
) -> tuple[Path, list[list[str]]]:
    """Validate all arguments before writing any file. Return the unit's path and the commands that start it."""
    unit_text = render_unit(state_directory, user)
    settings = _replace_sensors(settings, sources.apply_defaults(settings))
    if settings.mqtt:
        Broker.from_url(settings.mqtt)
    uses_https = network.uses_https(settings.dashboard)
    unit_path = (output / UNIT_NAME if output and output.is_dir() else output or state_directory / UNIT_NAME).absolute()
    if output:
        check_output_file(unit_path, SERVICE_UNIT)

    save_settings(create_private_directory(state_directory), settings)
    save_executable_path(state_directory)
    ensure_token(state_directory)
    if uses_https:
        network.load_tls_context(state_directory)
    atomic.write_file(unit_path, unit_text, private=output is None)
    steps = (
        []
        if pwd.getpwnam(user).pw_uid == os.getuid()
        else [["chown", "-R", f"{user}:", str(state_directory.absolute())]]
    )
    if unit_path != SYSTEM_UNIT:
        steps.append(["install", "-m", "644", str(unit_path), str(SYSTEM_UNIT)])
    steps += [["systemctl", "enable", "browline"], ["systemctl", "restart", "browline"]]
    return unit_path, [["sudo", *step] for step in steps]


def _replace_sensors(settings: Settings, sources: Sources) -> Settings:
    sources.validate()
    camera, imu = sources.camera, next(iter(sources.imu), None)
    if not (sources.is_live or sources.is_simulated):
        raise InputError("an installed service needs live sensors, not files. Name them like --imu i2c:1.")
    for source, create_sensor in ((camera, create_camera_sensor), (imu, create_imu_sensor)):
        if source and source != SIMULATED:
            create_sensor(source)  # validates the name without opening the device
    return replace(settings, camera=camera, imu=imu, imu_format=ImuFormat(**asdict(sources.hints)))
