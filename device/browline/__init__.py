"""Browline: activity recognition for smart glasses. The entry point of the API is `Glasses`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from browline.errors import BrowlineError

if TYPE_CHECKING:
    from browline.api import Decision, Event, Gesture, Glasses, LogHints, with_events

__all__ = ["BrowlineError", "Decision", "Event", "Gesture", "Glasses", "LogHints", "with_events"]


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that only `Glasses` and `with_events` load onnxruntime and OpenCV."""
    if name not in __all__:
        raise AttributeError(name)
    module_name = {"Decision": "decisions", "Event": "decisions", "Gesture": "decisions", "LogHints": "logs"}.get(
        name, "api"
    )
    return getattr(import_module(f"browline.{module_name}"), name)
