import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from browline.cli import options, routing, source_options
from browline.errors import InputError
from browline.pipeline.options import PipelineOptions

if TYPE_CHECKING:
    from browline.feeds.feed import Sources


@click.command("run")
@options.model
@source_options.add_source_options
@source_options.fast
@source_options.pipeline_options
@click.option("--seconds", type=source_options.SECONDS, help="Stop after this much sensor time.")
@click.option(
    "--events", is_flag=True, help="With --json, print start and end events, and gestures, among the decisions."
)
@options.state
@options.as_json
def command(
    model: Path | None,
    sources: "Sources",
    fast: bool,
    pipeline_options: PipelineOptions,
    seconds: float | None,
    events: bool,
    state: Path,
    as_json: bool,
) -> None:
    """Recognise activities, twice a second, and gestures."""

    from browline.decisions import Decision, OutputMessage
    from browline.feeds.feed import open_feed
    from browline.outputs.terminal import print_json, print_readable
    from browline.recognition import recognise_feed, with_events
    from browline.registry.installed_models import resolve_model
    from browline.state.settings import load_settings
    from browline.teaching.personalised_model import load_personalised_model

    def print_message(message: OutputMessage) -> None:
        if not as_json:
            print_readable(message)
        elif events or isinstance(message, Decision):
            print_json(message)

    if service := routing.find_sensor_owner(state, sources, model, pipeline_options):
        click.echo("The service has the sensors. These are its decisions, with t counted from its start.", err=True)
        with suppress(KeyboardInterrupt):
            for message in service.listen(seconds, gestures=True):
                print_message(message)
        return
    loaded_model = load_personalised_model(state, resolve_model(state, model))
    message_count, was_stopped = 0, False
    with open_feed(sources, load_settings(state), fast=fast) as feed:

        def stop_feed(*_: object) -> None:
            nonlocal was_stopped
            was_stopped = True
            feed.stop()

        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop_signal, stop_feed)
        messages = recognise_feed(loaded_model, feed, pipeline_options, seconds=seconds)
        for message in with_events(messages):
            print_message(message)
            message_count += 1
    if not (message_count or was_stopped or feed.sources.is_live):
        name = feed.sources.recording or " and ".join(feed.sources.names)
        raise InputError(f"{name}: too short to produce a decision. Give at least 0.5 s.")
