"""The interface that the matchers of all signals share."""

from typing import NamedTuple, Protocol

from browline.samples import Float32Array


class Match(NamedTuple):
    """A detection without a timestamp."""

    label: str
    confidence: float


class Matcher(Protocol):
    def push(self, steps: Float32Array) -> list[Match]:
        """There must be no gap between `steps` and those of the previous call."""

    def flush(self) -> list[Match]:
        """Call at a gap and at the end of the stream."""
