"""Decodes the text lines of Arduino sketches. LineDecoder parses the columns; this module filters corrupt lines.

Text has no checksum, but a sketch prints every line in the same format, and corruption nearly always changes the
labels, separators or decimal counts. Noise occurs in bursts, so the adjacent samples are discarded too.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence

from browline.logs.hints import LogHints
from browline.logs.live import LineDecoder
from browline.protocols.witmotion import Sample
from browline.samples import GRAVITY_M_S2

MAX_LINE_BYTES = 512
MIN_MATCHING_LINES = 8
RESYNC_SAMPLE_COUNT = 3
MAX_ABS_VALUES = (32 * GRAVITY_M_S2,) * 3 + (math.radians(4000),) * 3  # the largest full-scale ranges of common IMUs

_NUMBER = re.compile(r"\s*-?\d+(?:\.(\d+))?(?:[eE][-+]?\d+)?\s*")


def parse_line_format(line: str) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Return the literal strings between the numbers of `line`, and the decimal count of each number."""
    parts = _NUMBER.split(line)
    return tuple(parts[::2]), tuple(len(decimals or "") for decimals in parts[1::2])


def decode_line(line: bytes) -> str:
    return line.decode(errors="replace").strip()


class TextDecoder:
    name = "text lines"

    def __init__(self, source: str, hints: LogHints, formats: dict[tuple[str, ...], tuple[int, ...] | None]) -> None:
        self.pending_sample: Sample | None = None
        self._line_decoder = LineDecoder(source, hints)
        self._formats = formats
        self._buffer = b""
        self._line_count = self._sample_count = self._byte_count = 0
        self._in_banner = True
        self._samples_to_skip = self._decimal_mismatch_count = 0

    @classmethod
    def from_lines(cls, source: str, hints: LogHints, lines: Sequence[str]) -> "TextDecoder | None":
        """Return a decoder for the dominant formats in `lines`, or None if none occurs MIN_MATCHING_LINES times."""
        format_counts = Counter(line_format for line_format in map(parse_line_format, lines) if line_format[1])
        literal_counts = Counter(literals for literals, _ in format_counts.elements())
        max_count = max(literal_counts.values(), default=0)
        if max_count < MIN_MATCHING_LINES:
            return None
        formats: dict[tuple[str, ...], tuple[int, ...] | None] = {
            literals: None for literals, count in literal_counts.items() if count > max_count / 2
        }
        formats |= {
            literals: decimals
            for (literals, decimals), count in format_counts.items()
            if literals in formats and count >= 0.75 * literal_counts[literals]
        }
        return cls(source, hints, formats)

    @property
    def sample_bytes(self) -> float:
        return self._byte_count / max(self._sample_count, 1)

    def restart(self) -> None:
        """Reset the parser state after an interruption of the stream."""
        self._buffer, self.pending_sample, self._samples_to_skip = b"", None, RESYNC_SAMPLE_COUNT

    def feed(self, data: bytes) -> list[Sample | None]:
        """Return samples laid out as in `ImuBatch.values`, with None at each point of corruption."""
        *lines, partial_line = (self._buffer + data).split(b"\n")
        self._buffer = partial_line[: MAX_LINE_BYTES + 1]
        decoded: list[Sample | None] = []
        for line in lines:
            samples = self._decode_samples(line) if len(line) <= MAX_LINE_BYTES else None
            if samples is None:
                if self._samples_to_skip < RESYNC_SAMPLE_COUNT:
                    decoded.append(None)
                self.pending_sample, self._samples_to_skip = None, RESYNC_SAMPLE_COUNT
            elif samples and self._samples_to_skip:
                self._samples_to_skip -= 1
            elif samples:
                decoded += [self.pending_sample, *samples[:-1]] if self.pending_sample else samples[:-1]
                self.pending_sample = samples[-1]
        return decoded

    def _decode_samples(self, raw: bytes) -> list[Sample] | None:
        """Return the samples that the line `raw` completes, or None if it is corrupt."""
        line = decode_line(raw)
        literals, decimals = parse_line_format(line)
        self._line_count += 1
        if literals not in self._formats:
            if self._in_banner and line.replace("\t", " ").isprintable():
                self._line_decoder.feed(line)  # it may be a header with column names and units
            return [] if self._in_banner or self._is_status_line(literals) else None
        self._in_banner = False
        if self._line_count == 1:
            return []  # the first line after the port opens may be truncated
        if not self._check_decimals(literals, decimals):
            return None
        skipped_before = self._line_decoder.skipped_count
        samples = [tuple(sample.tolist()) for sample in self._line_decoder.feed(line)]
        self._byte_count, self._sample_count = self._byte_count + len(raw) + 1, self._sample_count + len(samples)
        is_out_of_range = any(
            abs(value) > limit for sample in samples for value, limit in zip(sample, MAX_ABS_VALUES, strict=True)
        )
        return (
            None
            if is_out_of_range or (self._line_decoder.skipped_count > skipped_before and len(samples) <= 1)
            else samples
        )

    def _is_status_line(self, literals: tuple[str, ...]) -> bool:
        """Match a blank line or a message such as `Battery: 3.7 V`, neither of which indicates sample loss."""
        prefix = literals[0][:3]
        is_text = (
            prefix.isalpha()
            and len(literals) <= 3
            and not any(data_literals[0].startswith(prefix) for data_literals in self._formats)
        )
        return literals == ("",) or is_text

    def _check_decimals(self, literals: tuple[str, ...], decimals: tuple[int, ...]) -> bool:
        matches = self._formats[literals] in (None, decimals)
        self._decimal_mismatch_count = 0 if matches else self._decimal_mismatch_count + 1
        if (
            self._decimal_mismatch_count > MIN_MATCHING_LINES
        ):  # variable precision, which looked fixed while the IMU was stationary
            self._formats[literals] = None
        return matches
