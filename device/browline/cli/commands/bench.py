import dataclasses
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from browline.cli import options, source_options
from browline.pipeline.options import PipelineOptions

if TYPE_CHECKING:
    from browline.feeds.feed import Sources

log = logging.getLogger(__name__)

DEFAULT_LIVE_DURATION_S = 30


@click.command("bench")
@options.model
@source_options.add_source_options
@source_options.always_fast
@source_options.pipeline_options
@click.option("--seconds", type=source_options.SECONDS, help=f"[default: {DEFAULT_LIVE_DURATION_S}, or all of a file]")
@options.state
@options.as_json
def command(
    model: Path | None,
    sources: "Sources",
    pipeline_options: PipelineOptions,
    seconds: float | None,
    state: Path,
    as_json: bool,
) -> None:
    """Measure CPU time against two reference loops. The default input is the simulated wearer."""
    from browline.evaluation.speed import measure_cpu_time
    from browline.feeds.feed import SIMULATED, open_feed
    from browline.host_hooks import HostExtraMissingError, load_host_hook
    from browline.recognition import ValidatedRecogniser, get_imu_source_name, limit_duration
    from browline.registry.installed_models import resolve_model
    from browline.state.settings import load_settings
    from browline.teaching.personalised_model import load_personalised_model

    loaded_model = load_personalised_model(state, resolve_model(state, model))
    if not (sources.names or sources.recording):
        sources = dataclasses.replace(sources, camera=SIMULATED, imu=(SIMULATED,))
    with open_feed(sources, load_settings(state), fast=True) as feed:
        try:
            references = load_host_hook("reference_loops")() if "camera" in feed.sensors else {}
        except HostExtraMissingError as error:
            references = {}
            log.info("The reference loops are skipped: %s", error)
        recogniser = ValidatedRecogniser(loaded_model, feed.sensors, pipeline_options, source=get_imu_source_name(feed))
        readings = limit_duration(feed, seconds or (DEFAULT_LIVE_DURATION_S if sources.is_live else None))
        timings = measure_cpu_time(recogniser, references, readings)
    suffix = " (simulated)" if sources.is_simulated else ""
    lines = [f"Browline    {timings['cpu']:7.2f} ms of CPU a second, over {timings['seconds']:.0f} s{suffix}"]
    lines += [
        f"{name} loop  {timings[name]:7.2f} ms, {timings[name] / timings['cpu']:.1f} times as much"
        for name in references
    ]
    payload = {f"{name}_ms_per_s": timings.get(name) for name in ("cpu", "plain", "paper")}
    options.print_result(
        as_json, {**payload, "seconds": timings["seconds"], "simulated": sources.is_simulated}, "\n".join(lines)
    )
