"""User-supplied properties of a log that the file does not state: rate, units and column names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from browline.errors import InputError
from browline.logs.units import DEG_S, Dimension, G, Unit, make_count_unit, parse_unit

MIN_RATE_HZ, MAX_RATE_HZ = 0.1, 100_000
FLAG_VALUES: dict[Dimension, str] = {
    "accel": "g, mg, m/s2, or the counts per g, such as 16384",
    "gyro": "deg/s, rad/s, or the counts per deg/s, such as 131",
    "time": "s, ms, us or ns",
}
COLUMNS_EXAMPLE = "--columns t,ax,ay,az,gx,gy,gz (with _ for a column to skip)"


@dataclass(frozen=True)
class LogHints:
    rate_hz: float | None = None
    accel_unit: str | float | None = None
    gyro_unit: str | float | None = None
    time_unit: str | None = None
    columns: str | Sequence[str] | None = None
    """The column names from left to right, as a sequence or a comma-separated string."""

    def __post_init__(self) -> None:
        if self.rate_hz is not None and not MIN_RATE_HZ <= self.rate_hz <= MAX_RATE_HZ:
            raise InputError(f"--rate must be from {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz, not {self.rate_hz:g}.")
        for dimension in FLAG_VALUES:
            self.get_unit(dimension)

    def get_unit(self, dimension: Dimension) -> Unit | None:
        value = {"accel": self.accel_unit, "gyro": self.gyro_unit, "time": self.time_unit}[dimension]
        if value is None:
            return None
        if (unit := parse_unit(str(value))) and unit.dimension == dimension:
            return unit
        try:
            counts = float(value)
        except ValueError:
            counts = math.nan
        if dimension == "time" or not 1e-6 < counts < 1e12:
            raise InputError(f"--{dimension}-unit cannot be {value!r}. Give {FLAG_VALUES[dimension]}.")
        return make_count_unit(G if dimension == "accel" else DEG_S, counts)

    @property
    def column_names(self) -> list[str]:
        names = self.columns.split(",") if isinstance(self.columns, str) else self.columns or ()
        return [name.strip() for name in names]


NO_HINTS = LogHints()


def describe_missing_flags(dimension: Dimension) -> str:
    return f"--{dimension}-unit ({FLAG_VALUES[dimension]})"


class MissingHintError(InputError):
    """A property is missing from the log and cannot be inferred safely, so it needs a flag."""

    def __init__(self, source: str, flags: dict[str, str]) -> None:
        self.flags = flags
        """The required flags, keyed by a description of the missing property."""
        super().__init__(f"{source} does not state {', nor '.join(flags)}. Give {' and '.join(flags.values())}.")


def resolve_unit(source: str, file_unit: Unit | None, hinted_unit: Unit | None) -> Unit | None:
    if file_unit and hinted_unit and not file_unit.is_equivalent_to(hinted_unit):
        raise InputError(
            f"{source} states {file_unit.name}, but --{hinted_unit.dimension}-unit says {hinted_unit.name}. "
            "Omit the flag, or correct the file's header."
        )
    return file_unit or hinted_unit
