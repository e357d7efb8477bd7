"""The pipeline's output types. This module imports neither onnxruntime nor OpenCV."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from browline.samples import SensorName

NOT_WORN = "not_worn"
SensorFault: TypeAlias = Literal["covered", "frozen", "stuck axis", "no gravity"]


@dataclass(frozen=True, slots=True)
class Decision:
    t: float
    """Seconds from the first sample to the window's end."""
    activity: str | None
    """A class, a group or NOT_WORN. None if no name is probable enough, or the window is out of distribution."""
    confidence: float
    """The probability of `activity`; if that is None, of the most probable class."""
    sensors: tuple[SensorName, ...]
    """The sensors that contributed to this decision."""
    probabilities: Mapping[str, float]
    novelty: float = 0.0
    """The out-of-distribution score. Above 0, `activity` is None."""
    faults: Mapping[SensorName, SensorFault] = field(default_factory=dict)
    """The sensors that deliver readings without information. They are not in `sensors`."""
    groups: Mapping[str, frozenset[str]] = field(default_factory=dict, repr=False)
    """The classes in each of the model's groups."""

    def to_json(self) -> dict[str, Any]:
        return {
            "t": round(self.t, 3),
            "activity": self.activity,
            "confidence": round(self.confidence, 4),
            "novelty": round(self.novelty, 3),
            "sensors": list(self.sensors),
            **({"faults": dict(self.faults)} if self.faults else {}),
        }


@dataclass(frozen=True, slots=True)
class Event:
    event: Literal["start", "end"]
    activity: str
    t: float
    """The time of the decision that caused this event, in seconds."""

    def to_json(self) -> dict[str, Any]:
        return {"event": self.event, "activity": self.activity, "t": round(self.t, 3)}


@dataclass(frozen=True, slots=True)
class Gesture:
    gesture: str
    t: float
    """The time of the last reading that the detection needed, on the clock of `Decision.t`."""
    confidence: float
    """A score from 0 to 1, which is not a calibrated probability."""

    def to_json(self) -> dict[str, Any]:
        return {"gesture": self.gesture, "t": round(self.t, 3), "confidence": round(self.confidence, 4)}


OutputMessage: TypeAlias = Decision | Event | Gesture
