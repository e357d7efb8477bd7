"""Sends a command to the running service if that owns the required sensors or model, or else runs it locally."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from browline.errors import BrowlineError, InputError
from browline.pipeline.options import DEFAULT_OPTIONS, PipelineOptions
from browline.service.client import ServiceClient, connect_service
from browline.service.messages import CommandResult

if TYPE_CHECKING:
    from browline.feeds.feed import Sources

STOP_SERVICE_HINT = "stop the service first: sudo systemctl stop browline"
CLASS_EDITING_COMMANDS = ("teach", "forget", "forget-excess-exemplars", "undo", "restore")


def find_sensor_owner(
    state_directory: Path, sources: "Sources", model_path: Path | None, options: PipelineOptions
) -> ServiceClient | None:
    """Return the service if `sources` is empty or names its sensors. Raise InputError on a conflicting option."""
    if (
        sources.recording
        or (sources.names and not sources.is_live)
        or not (service := connect_service(state_directory))
    ):
        return None
    service_sources = [sensor["source"] for sensor in service.get_typed_status().sensors.values()]
    if sources.names and set(service_sources).isdisjoint(sources.names):
        return None
    if not set(service_sources).issuperset(sources.names):
        raise InputError(f"the service has {' and '.join(service_sources)}. Name only those, or {STOP_SERVICE_HINT}")
    if model_path or options != DEFAULT_OPTIONS:
        raise InputError(
            "the service has the sensors, and uses the flashed model and the options that it was started with. "
            f"Leave out {'--model' if model_path else '--no-rest'}, or {STOP_SERVICE_HINT}"
        )
    return service


def dispatch_command(
    name: str,
    *,
    state: Path,
    model: Path | None = None,
    sources: "Sources | None" = None,
    pipeline_options: PipelineOptions = DEFAULT_OPTIONS,
    fast: bool = True,
    register_stop_callback: Callable[[Callable[[], object]], object] = lambda _: None,
    print_line: Callable[[str], object] = lambda _: None,
    clip_paths: Sequence[Path] = (),
    **body: Any,
) -> CommandResult:
    """Run the handler `name` with the request `body`. `sources` is None for a command that reads no sensor."""
    if clip_paths:
        service = None
    elif sources is None:
        service = None if model else connect_service(state)
    else:
        service = find_sensor_owner(state, sources, model, pipeline_options)
        body["sensors"] = [sensor for sensor, source in (("camera", sources.camera), ("imu", sources.imu)) if source]
    if service:
        register_stop_callback(lambda: service.send_command("stop", job=name))
        return service.send_command(name, **body)

    # These imports load onnxruntime and OpenCV, which a command that goes to the service does not need.
    from browline.feeds.feed import Sources
    from browline.service.handlers import COMMAND_HANDLERS, LocalContext

    handler_type: Any = COMMAND_HANDLERS[name]
    context = LocalContext(
        state, model, sources or Sources(), pipeline_options, fast, register_stop_callback, print_line, clip_paths
    )
    result: CommandResult = handler_type(**body).run_locally(context)
    if name in CLASS_EDITING_COMMANDS:
        with suppress(BrowlineError):  # no service runs, or it loads the change at its next periodic check
            ServiceClient(state).send_command("refresh")
    return result
