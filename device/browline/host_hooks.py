"""Loads host code on demand through entry points, so that device code never imports it."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from typing import Any

from browline.errors import BrowlineError

HOST_LIBRARIES = {"matplotlib", "onnx", "skimage", "timm", "torch", "torchvision", "transformers"}


class HostExtraMissingError(BrowlineError):
    """A host command was called without the `host` extra installed."""


@contextmanager
def require_host_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in HOST_LIBRARIES:
            raise
        raise HostExtraMissingError(
            f"this command needs the host extra, and {error.name} is not installed. "
            "In Browline's source directory, run: pip install '.[host]'"
        ) from error


def load_host_hook(name: str) -> Any:
    with require_host_extra():
        return entry_points(group="browline.hooks")[name].load()
