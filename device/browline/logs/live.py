"""Decodes the lines that a sketch prints to a serial port, with the same rules as a saved log."""

import logging
from typing import NamedTuple

import numpy as np

from browline.errors import InputError
from browline.logs.hints import COLUMNS_EXAMPLE, NO_HINTS, LogHints
from browline.logs.labelled import extract_values
from browline.logs.layout import LogLayout
from browline.logs.table import PROBE_LINES, read_rows
from browline.logs.text import strip_ansi_colours
from browline.logs.vectors import Vector, VectorFinder
from browline.samples import Float64Array

log = logging.getLogger(__name__)

MIN_DETECTION_SAMPLES = 12


class _LineFormat(NamedTuple):
    layout: LogLayout
    accel: Vector
    gyro: Vector | None


class LineDecoder:
    """Buffers lines until the layout and the units are detected. Any clock column is ignored."""

    def __init__(self, source: str, hints: LogHints = NO_HINTS) -> None:
        self.skipped_count = 0
        """The number of damaged lines so far."""
        self._source, self._hints = source, hints
        self._buffered_lines: list[str] = []
        self._format: _LineFormat | None = None

    def feed(self, line: str) -> list[Float64Array]:
        """Return the samples that the complete `line` yields, each as a row of `ImuBatch.values`."""
        line = strip_ansi_colours(line).strip("\r\n")
        if self._format is None:
            return self._detect_format(line)
        row = self._format.layout.parser.parse_row(line)
        self.skipped_count += row is None
        return self._convert_to_samples(self._format, self._format.layout.parse_values([row])) if row else []

    def _detect_format(self, line: str) -> list[Float64Array]:
        self._buffered_lines.append(line)
        if len(self._buffered_lines) > PROBE_LINES:
            self._buffered_lines.clear()
            raise InputError(f"{self._source} prints no IMU samples. Check the sketch, or give {COLUMNS_EXAMPLE}.")
        if sum(bool(extract_values(buffered_line)) for buffered_line in self._buffered_lines) < MIN_DETECTION_SAMPLES:
            return []
        layout = LogLayout.detect(self._source, self._buffered_lines, self._hints)
        if (
            layout is None
            or len((table := read_rows(self._source, iter(self._buffered_lines), layout)).values)
            < MIN_DETECTION_SAMPLES
        ):
            return []
        notes: list[str] = []
        finder = VectorFinder(table, self._hints, notes)
        accel, gyro = finder.find_accel(), finder.find_gyro()
        if accel is None:
            raise InputError(f"{self._source} prints only a gyro. Make the sketch print the accelerometer too.")
        for note in notes:
            log.info("%s", note)
        self._format, self._buffered_lines = _LineFormat(layout, accel, gyro), []
        self.skipped_count += len(table.errors_by_line)
        return self._convert_to_samples(self._format, table.values)

    def _convert_to_samples(self, line_format: _LineFormat, values: Float64Array) -> list[Float64Array]:
        vectors = [vector for vector in (line_format.accel, line_format.gyro) if vector]
        valid_rows = values[
            np.isfinite(values[:, [index for vector in vectors for index in vector.column_indexes]]).all(axis=1)
        ]
        self.skipped_count += len(values) - len(valid_rows)
        gyro_values = (
            line_format.gyro.convert_to_si(valid_rows) if line_format.gyro else np.full((len(valid_rows), 3), np.nan)
        )
        return list(np.hstack([line_format.accel.convert_to_si(valid_rows), gyro_values]))
