"""Finds the accelerometer and gyro columns of a table, and their units."""

import math
import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from browline.errors import InputError
from browline.logs import gravity
from browline.logs.hints import COLUMNS_EXAMPLE, LogHints, MissingHintError, describe_missing_flags, resolve_unit
from browline.logs.names import AXES, Column, Quantity
from browline.logs.table import LogTable
from browline.logs.units import DEG_S, M_S2, Unit
from browline.samples import Float64Array

_MIN_GRAVITY_CHECK_ROWS, _SUBSAMPLE_ROWS = 25, 20_000
_MAX_GYRO_OFFSET_RAD_S = 35 * DEG_S.scale  # an MPU-6050 may have a bias of 20 deg/s on each axis
_FILE_NAMES: dict[Quantity, str] = {"accel": "acc", "gyro": "gyr", "other": "magn|gravity|orientation"}


@dataclass(frozen=True)
class Vector:
    """A sensor's x, y and z in SI units, as a sum of `terms`: triples of column indexes, each with its unit."""

    terms: list[tuple[list[int], Unit]]

    @property
    def column_indexes(self) -> list[int]:
        return [index for column_indexes, _ in self.terms for index in column_indexes]

    def convert_to_si(self, values: Float64Array) -> Float64Array:
        """Return an array [rows, 3] from the table `values`. Non-finite cells give non-finite results."""
        total = np.zeros((len(values), len(AXES)))
        with np.errstate(all="ignore"):
            for column_indexes, unit in self.terms:
                for axis, index in enumerate(column_indexes):
                    total[:, axis] += values[:, index] * unit.scale
        return total


class _Triple(NamedTuple):
    quantity: Quantity
    column_indexes: list[int]
    unit: Unit | None
    label: str
    xyz: Float64Array
    """The finite rows of the subsample, of shape [rows, 3]."""


class VectorFinder:
    def __init__(self, table: LogTable, hints: LogHints, notes: list[str], *, is_file_pair: bool = False) -> None:
        """Name the columns of a headerless `table` in place. Each assumption is appended to `notes`."""
        self._table, self._hints, self._notes = table, hints, notes
        self._subsample = table.values[
            np.random.default_rng(0).random(len(table.values)) * len(table.values) < _SUBSAMPLE_ROWS
        ]
        if any(not column.name for column in table.columns):
            self._infer_column_names()
        self._triples = [self._identify_triple(triple, is_file_pair) for triple in self._find_triples()]
        if not any(triple.quantity in ("accel", "gyro") for triple in self._triples):
            raise InputError(f"{table.source} names no accelerometer or gyro. If it has them, give {COLUMNS_EXAMPLE}.")

    def find_gyro(self) -> Vector | None:
        if not (triples := self._get_triples("gyro")):
            return None
        triple = self._select_triple(
            triples, [(bool(candidate.unit), bool(re.search("(?i)gyr", candidate.label))) for candidate in triples]
        )
        if (unit := resolve_unit(self._table.source, triple.unit, self._hints.get_unit("gyro"))) is None:
            raise MissingHintError(self._table.source, {"the gyro's unit": describe_missing_flags("gyro")})
        return Vector([(triple.column_indexes, unit)])

    def find_accel(self) -> Vector | None:
        triples, hinted_unit, source = self._get_triples("accel"), self._hints.get_unit("accel"), self._table.source
        if not triples:
            return None
        gravity_matches = [gravity.is_near_1_g(triple.xyz, triple.unit or hinted_unit) for triple in triples]
        triple = self._select_triple(
            triples,
            [(is_match, bool(candidate.unit)) for is_match, candidate in zip(gravity_matches, triples, strict=True)],
        )
        unit, terms = resolve_unit(source, triple.unit, hinted_unit), self._find_gravity_terms(triple)
        if unit is None and not terms and (unit := gravity.infer_unit(triple.xyz)):
            self._notes.append(f"{source}: gravity shows that the accelerometer is in {unit.name}.")
        if unit is None:
            raise MissingHintError(source, {"the accelerometer's unit": describe_missing_flags("accel")})
        vector = Vector([(triple.column_indexes, unit), *terms])
        values = vector.convert_to_si(self._get_finite_rows(vector.column_indexes))
        magnitude_g = gravity.compute_magnitude_g(values, M_S2) if len(values) >= _MIN_GRAVITY_CHECK_ROWS else 1
        # ROS names its acceleration "linear" although it includes gravity, so check the values as well.
        if re.search("(?i)linear|user|free", triple.label) and not gravity.is_steady(values):
            raise InputError(f"{source}: {triple.label} has a mean near zero. Log the acceleration with gravity.")
        if not gravity.PLAUSIBLE_G[0] < magnitude_g < gravity.PLAUSIBLE_G[1]:
            raise InputError(
                f"{source}: in {unit.name}, {triple.label} reads {magnitude_g:.2g} g, where gravity alone gives 1. "
                "Check --accel-unit and --columns, and log the acceleration with gravity, not the 'linear' one."
            )
        return vector

    def _find_gravity_terms(self, accel: _Triple) -> list[tuple[list[int], Unit]]:
        for triple in self._get_triples("gravity")[:1]:
            rows = self._get_finite_rows(accel.column_indexes + triple.column_indexes)
            unit = triple.unit or gravity.infer_unit(triple.xyz)
            if (
                unit
                and len(rows)
                and not gravity.has_gravity_component(rows[:, accel.column_indexes], rows[:, triple.column_indexes])
            ):
                self._notes.append(f"{self._table.source}: {triple.label} was added back to {accel.label}.")
                return [(triple.column_indexes, unit)]
        return []

    def _get_triples(self, quantity: Quantity) -> list[_Triple]:
        return [triple for triple in self._triples if triple.quantity == quantity]

    def _select_triple(self, triples: list[_Triple], scores: list[tuple[bool, bool]]) -> _Triple:
        selected = triples[scores.index(max(scores))]
        if other_labels := [triple.label for triple in triples if triple is not selected]:
            self._notes.append(f"{self._table.source}: {selected.label} was used, not {' or '.join(other_labels)}.")
        return selected

    def _find_triples(self) -> list[_Triple]:
        groups: dict[tuple[Quantity, str, int], dict[int, int]] = {}
        columns = self._table.columns
        for index, column in enumerate(columns):
            if column.axis is not None:  # a repeated name starts another triple
                repeat_count = sum(
                    (previous.quantity, previous.stem, previous.axis) == (column.quantity, column.stem, column.axis)
                    for previous in columns[:index]
                )
                groups.setdefault((column.quantity, column.stem, repeat_count), {})[column.axis] = index
        complete_quantities = {key[0] for key, group in groups.items() if len(group) == len(AXES)}
        triples = []
        for (quantity, _, _), group in groups.items():
            label = "/".join(columns[index].name for index in group.values())
            if len(group) < len(AXES):
                if quantity in ("accel", "gyro") and quantity not in complete_quantities:
                    raise InputError(
                        f"{self._table.source} has {label}, but not all of x, y and z. "
                        f"Log all three axes, or name the columns: {COLUMNS_EXAMPLE}."
                    )
                continue
            column_indexes = [group[axis] for axis in range(len(AXES))]
            units = {unit for index in column_indexes if (unit := columns[index].unit)}
            if len(units) > 1:
                raise InputError(f"{self._table.source}: {label} differ in their units. Correct the header.")
            triples.append(
                _Triple(
                    quantity, column_indexes, next(iter(units), None), label, self._get_valid_values(column_indexes)
                )
            )
        return triples

    def _get_finite_rows(self, column_indexes: list[int]) -> Float64Array:
        return np.compress(np.isfinite(self._subsample[:, column_indexes]).all(axis=1), self._subsample, axis=0)

    def _get_valid_values(self, column_indexes: list[int]) -> Float64Array:
        values = self._get_finite_rows(column_indexes)[:, column_indexes]
        if not len(values):
            names = (
                "/".join(self._table.columns[index].name for index in column_indexes).strip("/")
                or "the sensor's columns"
            )
            raise InputError(
                f"{self._table.source}: no line has numbers in all of {names}. Save plain numbers, such as -0.25."
            )
        return values

    def _identify_triple(self, triple: _Triple, is_file_pair: bool) -> _Triple:
        """Identify the sensor of bare x, y and z columns from the file name, or else from gravity."""
        if triple.quantity != "unnamed":
            return triple
        stem = PurePath(self._table.source).stem.lower()
        quantities = [quantity for quantity, pattern in _FILE_NAMES.items() if re.search(pattern, stem)]
        if len(quantities) == 1:
            return triple._replace(quantity=quantities[0])
        if any(column.quantity == "accel" for column in self._table.columns):
            return triple._replace(quantity="other")
        is_accel = not is_file_pair or gravity.is_near_1_g(triple.xyz, self._hints.get_unit("accel"))
        return triple._replace(quantity="accel" if is_accel else "gyro")

    def _infer_column_names(self) -> None:
        """Name increasing columns at either end as clocks, the triple near 1 g as accel and its neighbour as gyro."""
        table = self._table
        unnamed_indexes = [index for index, column in enumerate(table.columns) if not column.name]
        for end in (0, -1):
            while len(unnamed_indexes) not in (0, len(AXES), 2 * len(AXES)) and _is_increasing(
                table.values[:, unnamed_indexes[end]]
            ):
                index = unnamed_indexes.pop(end)
                table.columns[index] = Column(f"column {index + 1}", "time")
        roles: list[Quantity] = ["unnamed"] if len(unnamed_indexes) == len(AXES) else []
        if len(unnamed_indexes) >= 2 * len(AXES):
            roles = self._infer_sensor_order(
                self._get_valid_values(unnamed_indexes[:3]), self._get_valid_values(unnamed_indexes[3:6])
            )
        if not roles:
            raise MissingHintError(table.source, {"what its columns are": COLUMNS_EXAMPLE})
        for position, index in enumerate(unnamed_indexes[: len(roles) * len(AXES)]):
            role, axis = roles[position // len(AXES)], position % len(AXES)
            table.columns[index] = Column(role[0].replace("u", "") + AXES[axis], role, axis)
        assumed_names = ",".join("t" if column.quantity == "time" else column.name or "_" for column in table.columns)
        self._notes.append(
            f"{table.source} has no header: its values were taken as {assumed_names}. --columns overrides that."
        )

    def _infer_sensor_order(self, first: Float64Array, second: Float64Array) -> list[Quantity]:
        def compute_gravity_error(xyz: Float64Array) -> float:
            unit = self._hints.get_unit("accel") or gravity.infer_unit(xyz)
            is_match = unit and gravity.is_near_1_g(xyz, unit)
            return (
                abs(math.log(gravity.compute_magnitude_g(xyz, unit))) + gravity.compute_relative_iqr(xyz)
                if unit and is_match
                else math.inf
            )

        errors = compute_gravity_error(first), compute_gravity_error(second)
        if min(errors) == math.inf:
            return []
        accel, gyro = (first, second) if errors[0] <= errors[1] else (second, first)
        # A vector of constant norm is a magnetometer, unless it is the small bias of a stationary gyro.
        unit = self._hints.get_unit("gyro")
        if unit and 0 < gravity.compute_relative_iqr(gyro) < 0.15:
            is_stationary = gravity.compute_magnitude(accel - accel.mean(axis=0)) < 0.1 * gravity.compute_magnitude(
                accel
            )
            if not is_stationary or gravity.compute_magnitude(gyro) * unit.scale > _MAX_GYRO_OFFSET_RAD_S:
                return []
        return ["accel", "gyro"] if accel is first else ["gyro", "accel"]


def _is_increasing(column: Float64Array) -> bool:
    steps = np.diff(column[np.isfinite(column)])
    # Any smooth signal can increase over a few rows, so a short column must also have near-equal steps.
    if len(steps) < 2 or (len(steps) < 100 and np.ptp(np.percentile(steps, [20, 80])) > 0.5 * np.median(steps)):
        return False
    return bool(np.mean(steps > 0) >= 0.3 and np.mean(steps < 0) <= 0.05)
