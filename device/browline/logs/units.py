"""Acceleration, angular rate and time units, and their spellings in logs and flags."""

import functools
import math
import re
import unicodedata
from typing import Literal, NamedTuple, TypeAlias

Dimension: TypeAlias = Literal["accel", "gyro", "time"]


class Unit(NamedTuple):
    name: str
    dimension: Dimension
    scale: float
    """The factor that converts a value to m/s2, rad/s or nanoseconds."""

    def is_equivalent_to(self, other: "Unit") -> bool:
        return self.dimension == other.dimension and math.isclose(self.scale, other.scale, rel_tol=0.01)


G = Unit("g", "accel", 9.80665)
MILLI_G = Unit("mg", "accel", G.scale / 1000)
M_S2 = Unit("m/s2", "accel", 1.0)
DEG_S = Unit("deg/s", "gyro", math.pi / 180)
RAD_S = Unit("rad/s", "gyro", 1.0)
SECONDS = Unit("s", "time", 1e9)
DATE_AND_TIME = Unit("hours, minutes and seconds", "time", SECONDS.scale)
DURATION = Unit("the unit in its cells", "time", SECONDS.scale)
TIME_UNITS = (SECONDS, Unit("ms", "time", 1e6), Unit("us", "time", 1e3), Unit("ns", "time", 1.0))

_SECOND = "s(?:ec(?:ond)?s?)?"
_PER_SECOND = f"(?:/|p|per)?{_SECOND}(?:-?1)?"
_SPELLINGS = {
    G: "g|gs|g's|gforce",
    MILLI_G: "mg|millig",
    M_S2: f"m(?:et(?:er|re)s?)?(?:/|p|per)?{_SECOND}(?:-?2|/?{_SECOND})",
    DEG_S: f"(?:d|deg(?:ree)?s?|[°o](?=/)|°){_PER_SECOND}",
    Unit("mdeg/s", "gyro", DEG_S.scale / 1000): f"m(?:d|deg){_PER_SECOND}",
    RAD_S: f"rad(?:ian)?s?{_PER_SECOND}",
    SECONDS: _SECOND,
    TIME_UNITS[1]: f"(?:m|milli){_SECOND}",
    TIME_UNITS[2]: f"(?:[uμ]|micro){_SECOND}",
    TIME_UNITS[3]: f"(?:n|nano){_SECOND}",
}


@functools.lru_cache(maxsize=1024)
def parse_unit(text: str) -> Unit | None:
    normalised_text = re.sub(r"[\s^()\[\]_*·.]", "", unicodedata.normalize("NFKC", text).lower()).replace("−", "-")
    return next((unit for unit, spelling in _SPELLINGS.items() if re.fullmatch(spelling, normalised_text)), None)


def make_count_unit(base: Unit, counts: float) -> Unit:
    return Unit(f"{counts:g} counts per {base.name}", base.dimension, base.scale / counts)
