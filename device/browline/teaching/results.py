"""The results of class management, as text and as JSON."""

from dataclasses import dataclass
from typing import Any

from browline.samples import SensorName

HIGH_SEPARATION, LOW_SEPARATION = 0.6, 0.3


@dataclass(frozen=True)
class ClassSummary:
    label: str
    demonstration_count: int
    seconds: float
    exemplars: int
    sensors: tuple[SensorName, ...]
    view_fraction: float | None
    is_built_in: bool
    inactive_reason: str | None
    """Why this model cannot use the class, which remains stored. None if it is in use."""

    def to_json(self) -> dict[str, Any]:
        return {
            "label": self.label,
            "takes": self.demonstration_count,
            "seconds": self.seconds,
            "exemplars": self.exemplars,
            "sensors": self.sensors,
            "view_fraction": self.view_fraction,
            "is_built_in": self.is_built_in,
            "dormant": self.inactive_reason,
        }

    def text(self) -> str:
        storage = f"{self.exemplars} exemplars" if self.exemplars else "statistics only"
        prefix = "built in, with " if self.is_built_in else ""
        amount = f"{self.demonstration_count} demonstration{'s' * (self.demonstration_count > 1)}, {self.seconds:.0f} s"
        suffix = _format_inactive_suffix(self.inactive_reason)
        return f"{self.label}  ({prefix}{amount}, {' + '.join(self.sensors)}, {storage}){suffix}"


@dataclass(frozen=True)
class GestureSummary:
    label: str
    sensor: SensorName
    repetition_count: int = 0
    demonstration_count: int = 0
    is_built_in: bool = False
    """True for a gesture that was trained into the model. Its counts are 0."""
    inactive_reason: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "label": self.label,
            "sensor": self.sensor,
            "repetitions": self.repetition_count,
            "demonstrations": self.demonstration_count,
            "is_built_in": self.is_built_in,
            "dormant": self.inactive_reason,
        }

    def text(self) -> str:
        origin = "built in" if self.is_built_in else f"{self.repetition_count} repetitions"
        suffix = _format_inactive_suffix(self.inactive_reason)
        return f"{self.label}  (gesture, {origin}, {self.sensor}){suffix}"


@dataclass(frozen=True)
class UndoTarget:
    """The change that the next `undo` reverts."""

    description: str
    """Completes "Undo ...": `a demonstration of NAME`, or `a restore`."""
    revision: int
    """63 bits, so send it to JavaScript as a string."""
    removed_labels: tuple[str, ...]
    """The taught classes that no longer exist after the undo."""


@dataclass(frozen=True)
class ClassList:
    classes: tuple[str, ...]
    """The labels of all activities that can be recognised."""
    taught: tuple[ClassSummary, ...]
    gestures: tuple[GestureSummary, ...] = ()

    @property
    def not_carried_over(self) -> list[str]:
        summaries: list[ClassSummary | GestureSummary] = [*self.taught, *self.gestures]
        return [summary.label for summary in summaries if summary.inactive_reason]

    def to_json(self) -> dict[str, Any]:
        return {
            "classes": self.classes,
            "taught": tuple(summary.to_json() for summary in self.taught),
            "gestures": tuple(summary.to_json() for summary in self.gestures),
            "not_carried_over": self.not_carried_over,
        }

    def text(self) -> str:
        lines = {label: label for label in self.classes} | {summary.label: summary.text() for summary in self.taught}
        return "\n".join([*lines.values(), *(summary.text() for summary in self.gestures)])


@dataclass(frozen=True)
class ChangeResult:
    message: str
    after: ClassList

    @classmethod
    def from_restored_labels(cls, labels: list[str], after: ClassList) -> "ChangeResult":
        return cls(f"Restored {', '.join(labels) or 'no classes'}.", after)

    def to_json(self) -> dict[str, Any]:
        return {"message": self.message, **self.after.to_json()}

    def text(self) -> str:
        return self.message


@dataclass(frozen=True)
class TeachingResult:
    """The result of learning one demonstration."""

    label: str
    is_new: bool
    seconds: float
    sensors: tuple[SensorName, ...]
    closest: str | None
    """The other class with the highest mean probability on the demonstration, before it was learnt."""
    separation: float
    """1 minus the mean probability of `closest`, in which an out-of-distribution window counts as 0."""
    after: ClassList

    def to_json(self) -> dict[str, Any]:
        return {
            "label": self.label,
            "is_new": self.is_new,
            "seconds": self.seconds,
            "sensors": self.sensors,
            "closest": self.closest,
            "separation": self.separation,
            "message": self.text(),
            **self.after.to_json(),
        }

    def text(self) -> str:
        subject = self.label if self.is_new else f"more of {self.label}"
        summary = f"Learnt {subject} from {self.seconds:.0f} s of {' + '.join(self.sensors)}."
        if self.closest is None:
            return f"{summary} No other class is similar."
        if self.separation >= HIGH_SEPARATION:
            return f"{summary} Separation is high ({self.separation:.0%}); the closest class is {self.closest}."
        level = "moderate" if self.separation >= LOW_SEPARATION else "low"
        return (
            f"{summary} Separation from {self.closest} is {level} ({self.separation:.0%}). "
            f"A demonstration of {self.closest} will help."
        )


@dataclass(frozen=True)
class GestureTeachingResult:
    """The result of learning one demonstration of a gesture."""

    label: str
    is_new: bool
    seconds: float
    sensors: tuple[SensorName, ...]
    repetition_count: int
    """The number of repetitions that this demonstration added."""
    total_repetition_count: int
    warnings: tuple[str, ...]
    """The reasons to expect missed or false detections. The gesture is learnt regardless."""
    after: ClassList

    def to_json(self) -> dict[str, Any]:
        return {
            "label": self.label,
            "is_new": self.is_new,
            "seconds": self.seconds,
            "sensors": self.sensors,
            "repetitions": self.repetition_count,
            "total_repetitions": self.total_repetition_count,
            "warnings": self.warnings,
            "message": self.text(),
            **self.after.to_json(),
        }

    def text(self) -> str:
        repetitions = f"{self.repetition_count} repetition{'s' * (self.repetition_count > 1)}"
        summary = (
            f"Learnt the gesture {self.label} from {repetitions} ({' + '.join(self.sensors)})."
            if self.is_new
            else f"Added {repetitions} to the gesture {self.label}, which now has {self.total_repetition_count}."
        )
        return " ".join([summary, *self.warnings])


def _format_inactive_suffix(inactive_reason: str | None) -> str:
    return f". Stored, but not in use: {inactive_reason}" if inactive_reason else ""
