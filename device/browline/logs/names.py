"""Parses a column name into its quantity, axis and unit. To support a new dialect, extend the pattern tables."""

import functools
import re
import unicodedata
from typing import Literal, NamedTuple, TypeAlias

from browline.logs.units import G, Unit, parse_unit

Quantity: TypeAlias = Literal["accel", "gyro", "gravity", "unnamed", "time", "counter", "other"]
AXES = "xyz"
MAX_NAME_LENGTH = 200

# The first match is used. Patterns are searched in the lower-case words of the name, without its axis and unit.
_VECTORS: dict[Quantity, str] = {
    "other": r"cov|bias|offset|std|variance|error|accuracy|angle|mag|compass|quat|orient|euler|attitude|delta|jerk"
    r"|ang(ular)? ?acc|rotation ?vec|\b([mbhq]|pos(ition)?|min|max|var)\b",
    "gravity": r"grav(?!.*acc)",
    "gyro": r"gyr|giro|rotat|ang(ular)? ?(vel|rate|speed)|omega|角速度"
    r"|^(?!.*acc).*\b(g(?! ?f)|gy|gr|w|ω|rot|as)\b",
    "accel": r"acc|acel|beschleunigung|加速度|\b(a|ac|acl|g ?f(orce)?)\b",
    "unnamed": r"^(axis|value|values)?$",
}
_SCALARS: dict[Quantity, str] = {
    "other": r"delta|\bdt\b|interval|zone|period|duration|diff",
    "counter": r"count|\b(seq|index|idx|n|i|no|sample|packet|sample (no|num|number|id))$",
    "time": r"time|stamp|epoch|elapsed|clock|date|zeit|temps|tiempo|时间|時間|\b(t|ts|utc)\b",
}


class Column(NamedTuple):
    name: str
    quantity: Quantity = "other"
    axis: int | None = None
    unit: Unit | None = None
    stem: str = ""
    """The name without its axis and unit, which the three columns of a vector have in common."""


@functools.lru_cache(maxsize=4096)
def parse_column_name(name: str) -> Column:
    text = unicodedata.normalize("NFKC", name[:MAX_NAME_LENGTH]).strip()
    text = re.sub(r"\[([012])\]$", lambda match: f" {AXES[int(match[1])]}", text)
    text, unit = _split_unit(re.sub(r"^(.+)[ _.]([xyzXYZ])$", r"\2 \1", text))  # so that any unit comes last
    words, axis = _split_axis(_split_words(text))
    stem = " ".join(words)
    if axis is not None:
        unit = unit or (G if re.fullmatch("g ?f(orce)?", stem) else None)
        quantity = _match_quantity(_VECTORS, stem)
        if unit and unit.dimension != "time" and quantity not in ("other", "gravity"):
            quantity = unit.dimension  # the unit takes precedence: "gx (g)" is an acceleration
        return Column(name, quantity or "other", axis, unit if unit and unit.dimension != "time" else None, stem)
    # The unit may be any word of a clock's name, or the entire name: seconds_elapsed, millis.
    units = [unit, *map(parse_unit, words)]
    unit = next((unit for unit in units if unit and unit.dimension == "time"), None)
    is_only_a_unit = unit is not None and all(units[1:]) and stem != "s"
    quantity = _match_quantity(_SCALARS, stem) or ("time" if is_only_a_unit else "other")
    return Column(name, quantity, None, unit if quantity == "time" else None, stem)


def parse_vector_quantity(text: str) -> Quantity | None:
    """Return the vector quantity that the label `text` names."""
    return _match_quantity(_VECTORS, " ".join(_split_words(text)))


def _match_quantity(patterns: dict[Quantity, str], stem: str) -> Quantity | None:
    return next((quantity for quantity, pattern in patterns.items() if re.search(pattern, stem)), None)


def _split_words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])(?!F[xyz])|(?<=[XYZ])(?=[A-Z][a-z])|(?<=[xyzXYZ])(?=\d)", " ", text)
    return re.findall(r"[a-z0-9ω]+|[^\W\da-z_]+", spaced.lower())


def _split_unit(text: str) -> tuple[str, Unit | None]:
    """Return `text` without its unit, and the unit. Brackets without a known unit, such as (raw), are removed."""
    if (bracket := re.search(r"[(\[](.*)[)\]]", text)) and not re.fullmatch("[xyzXYZ]", bracket[1]):
        unit_candidates = [bracket[1], *re.findall(r"[(\[]([^(\[]*?)[)\]]", text)]
        unit = next(filter(None, map(parse_unit, unit_candidates)), None)
        remainder = f"{text[: bracket.start()]} {text[bracket.end() :]}".strip()
        return (remainder, unit) if unit else _split_unit(remainder)
    for separator in re.finditer(r"[\s_/.,-]+|(?<=[a-zXYZ])(?=[A-Z])", text):
        remainder, unit = text[: separator.start()], parse_unit(text[separator.end() :])
        if (
            unit and remainder and (unit != G or parse_column_name(remainder).quantity == "accel")
        ):  # x_g may be a gyro axis
            return remainder, unit
    return text, None


def _split_axis(words: list[str]) -> tuple[list[str], int | None]:
    for index in reversed(range(len(words))):
        if words[index] in tuple(AXES):
            return words[:index] + words[index + 1 :], AXES.index(words[index])
    for index, word in reversed(list(enumerate(words))):  # written as one word: accx, xgyro, mx
        for letter, remainder in ((word[-1], word[:-1]), (word[0], word[1:])):
            if (
                letter in AXES
                and word not in ("gravity", "velocity", "accuracy")
                and _match_quantity(_VECTORS, remainder)
            ):
                return [*words[:index], remainder, *words[index + 1 :]], AXES.index(letter)
    return words, None
