"""Reads and writes settings.toml, which users may edit. Command-line flags override it."""

import logging
import os
from collections.abc import Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias

import msgspec
from msgspec import field

from browline import atomic
from browline.decoding import decode_bytes
from browline.errors import InputError
from browline.state.action_settings import MAX_ACTION_COUNT, ActionSettings
from browline.state.directory import create_private_directory

log = logging.getLogger(__name__)

FILE_NAME = "settings.toml"
LAST_GOOD_NAME = "settings.last-good.toml"
MAX_BYTES = 1_000_000
MAX_OFFSET_MS = 5000
DEFAULT_EXEMPLAR_BUDGET = 320

Source: TypeAlias = str | Path | Sequence[str | Path] | None
"""A live sensor's name, a file, or the two files of one IMU log."""
TeachingMethod: TypeAlias = Literal["exemplars", "stats"]
Section: TypeAlias = msgspec.Struct | Mapping[str, Any]
GyroBias: TypeAlias = Annotated[float, msgspec.Meta(ge=-1, le=1)]
TopicPrefix: TypeAlias = Annotated[str, msgspec.Meta(max_length=200, pattern=r"\A([\w.-]+(/[\w.-]+)*)?\Z")]
OffsetMs: TypeAlias = Annotated[float, msgspec.Meta(ge=-MAX_OFFSET_MS, le=MAX_OFFSET_MS)]


class Calibration(NamedTuple):
    gyro_bias_rad_s: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The gyro's output when stationary, which is subtracted from every sample."""
    offset_ms: float = 0.0
    """IMU time = frame time + offset."""


class ImuFormat(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The format of a serial IMU whose output does not state it. The fields match the flags of the same names."""

    rate_hz: float | None = field(name="rate_hz", default=None)
    accel_unit: str | float | None = field(name="accel_unit", default=None)
    gyro_unit: str | float | None = field(name="gyro_unit", default=None)
    time_unit: str | None = field(name="time_unit", default=None)
    columns: str | None = field(name="columns", default=None)


class DashboardSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    listen: str = field(name="listen", default="127.0.0.1")
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = field(name="port", default=8765)
    https: bool = field(name="https", default=False)
    """Use HTTPS on loopback too. Other addresses always use it."""


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    camera: str | None = field(name="camera", default=None)
    camera_rotation: Literal[0, 90, 180, 270] = field(name="camera_rotation", default=0)
    """The clockwise rotation, in degrees, that is applied to each frame of a live camera."""
    imu: str | None = field(name="imu", default=None)
    method: TeachingMethod = field(name="method", default="exemplars")
    """Whether `teach` stores exemplars and statistics, or only statistics."""
    exemplar_budget: Annotated[int, msgspec.Meta(ge=0, le=2000)] = field(name="memory", default=DEFAULT_EXEMPLAR_BUDGET)
    """The maximum total number of exemplars of all user classes."""
    mqtt: str | None = field(name="mqtt", default=None)
    """The broker that the service publishes to, as a URL."""
    mqtt_discovery_prefix: TopicPrefix = field(name="mqtt_discovery_prefix", default="homeassistant")
    """Home Assistant's discovery prefix. An empty string disables discovery."""
    actions: Annotated[tuple[ActionSettings, ...], msgspec.Meta(max_length=MAX_ACTION_COUNT)] = field(
        name="actions", default=()
    )
    imu_format: ImuFormat = field(name="imu_format", default=ImuFormat())
    dashboard: DashboardSettings = field(name="dashboard", default=DashboardSettings())
    gyro_bias_rad_s: dict[str, tuple[GyroBias, GyroBias, GyroBias]] = field(
        name="gyro_bias_rad_s", default_factory=dict
    )
    """Keyed by IMU source."""
    offset_ms: dict[str, dict[str, OffsetMs]] = field(name="offset_ms", default_factory=dict)
    """Keyed by camera source, then by IMU source."""

    def get_calibration(self, camera: Source, imu: Source) -> Calibration:
        """Return the calibration stored for `camera` and `imu`, with zeros for missing values."""
        defaults, imu_key = Calibration(), _make_source_key(imu)
        return Calibration(
            self.gyro_bias_rad_s.get(imu_key, defaults.gyro_bias_rad_s),
            self.offset_ms.get(_make_source_key(camera), {}).get(imu_key, defaults.offset_ms),
        )

    def replace_gyro_bias(self, imu: Source, bias_rad_s: tuple[float, float, float]) -> Self:
        return msgspec.structs.replace(self, gyro_bias_rad_s=self.gyro_bias_rad_s | {_make_source_key(imu): bias_rad_s})

    def replace_offset(self, camera: Source, imu: Source, offset_ms: float) -> Self:
        by_imu = self.offset_ms.get(_make_source_key(camera), {}) | {_make_source_key(imu): offset_ms}
        return msgspec.structs.replace(self, offset_ms=self.offset_ms | {_make_source_key(camera): by_imu})


def load_settings(state_directory: Path) -> Settings:
    """Return the settings, or the defaults if there is no file. After an incomplete write, use the last good copy."""
    return _parse_settings(*_read_text(state_directory))


def save_settings(state_directory: Path, settings: Settings) -> None:
    """Write only the values that changed. The comments, order and formatting of the file are preserved."""
    import tomlkit

    text, source_path = _read_text(state_directory)
    old_settings, document = _parse_settings(text, source_path), tomlkit.parse(text)
    _update_table(document, old_settings, settings)
    text = tomlkit.dumps(document)
    if _parse_settings(text, state_directory / FILE_NAME) != settings:
        raise InputError(
            f"{state_directory / FILE_NAME} cannot be updated in its current layout, so it is unchanged. "
            "Replace its dotted keys with [table] headers, and try again."
        )
    create_private_directory(state_directory)
    for name in (FILE_NAME, LAST_GOOD_NAME):
        atomic.write_file(state_directory / name, text, private=True)


def _update_table(table: MutableMapping[str, Any], old: Section, new: Section) -> None:
    """Apply the differences between `old` and `new` to `table`, a TOML table that was parsed as `old`."""
    import tomlkit

    old_values, new_values = _index_by_key(old), _index_by_key(new)
    for key in {**old_values, **new_values}:
        old_value, new_value = old_values.get(key), new_values.get(key)
        if new_value == old_value:
            continue
        if new_value in (None, {}):
            del table[key]
        elif isinstance(table.get(key), Mapping):
            _update_table(table[key], old_values[key], new_value)
        elif isinstance(new_value, Mapping) and not isinstance(table, tomlkit.TOMLDocument):
            # Below a dotted key, a [header] would capture the top-level keys that follow it.
            table[key] = tomlkit.inline_table()
            table[key].update(new_value)
        else:
            table[key] = msgspec.to_builtins(new_value)


def _index_by_key(section: Section) -> Mapping[str, Any]:
    """A field's key in the file can differ from its attribute name."""
    if isinstance(section, Mapping):
        return section
    return dict(zip(section.__struct_encode_fields__, msgspec.structs.astuple(section), strict=True))


def _read_text(state_directory: Path) -> tuple[str, Path]:
    """Return the text of the settings in effect, and the path that it was read from."""
    path, last_good_path = state_directory / FILE_NAME, state_directory / LAST_GOOD_NAME
    if not path.exists():
        return "", path
    data = _read_bytes(path)
    if last_good_path.exists() and _is_incomplete_write(data, saved := _read_bytes(last_good_path)):
        log.warning("%s is damaged, so the last good settings are used. Delete it to go back to the defaults.", path)
        data, path = saved, last_good_path
    return decode_bytes(data, path), path


def _is_incomplete_write(data: bytes, saved: bytes) -> bool:
    """An incomplete write leaves zeroed blocks or a prefix of `saved`. Any other difference is the user's edit."""
    is_truncated = saved.startswith(data.rstrip(b"\0")) and not data.endswith(b"\n")
    return data != saved and (is_truncated or bytes(4) in data)


def _read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_BYTES // 1_000_000} MB for a settings file. Delete it.")
    return path.read_bytes()


def _parse_settings(text: str, path: Path) -> Settings:
    try:
        return msgspec.toml.decode(text, type=Settings)
    except msgspec.DecodeError as error:
        keys = ", ".join(Settings.__struct_encode_fields__)
        raise InputError(f"{path}: {error}. Correct the file, or delete it. Its keys are: {keys}.") from error


def _make_source_key(source: Source) -> str:
    """Return a source's key. That of a file includes its size and mtime, so a replaced file has no calibration."""
    if source is None:
        return ""
    if not isinstance(source, str | Path):
        return " + ".join(sorted(map(_make_source_key, source)))
    if not os.path.isfile(source):  # noqa: PTH113 (unlike Path.is_file, it takes any string without raising)
        return str(source)
    path = Path(source).resolve()
    file_stat = path.stat()
    return f"{path.as_uri()}?bytes={file_stat.st_size}&modified={file_stat.st_mtime_ns}"
