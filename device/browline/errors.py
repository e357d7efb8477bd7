"""User-facing exceptions. Each message states the cause and the remedy."""


class BrowlineError(Exception):
    """An error that the user can correct. The CLI prints the message and exits with `exit_code`."""

    exit_code = 2


class InputError(BrowlineError, ValueError):
    """An invalid file, label or option."""


class SensorError(BrowlineError):
    """A sensor was not detected, disconnected, or does not provide the data that the model requires."""


class CheckFailedError(BrowlineError):
    """The input is valid, but a check on it failed."""

    exit_code = 1


class InferenceError(CheckFailedError):
    """onnxruntime failed to load or to run a graph."""
