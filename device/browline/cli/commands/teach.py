from typing import Any, get_args

import click

from browline.cli import options, routing, source_options
from browline.state.settings import TeachingMethod


@click.command("teach")
@click.argument("label")
@click.argument("clip_paths", metavar="[CLIPS]...", nargs=-1, type=options.PATH)
@click.option("--gesture", is_flag=True, help="Learn a brief movement. Repeat it five times, with pauses.")
@click.option(
    "--seconds", type=source_options.SECONDS, help="The demonstration's length.  [default: 30, or all of a file]"
)
@click.option(
    "--method",
    type=click.Choice(get_args(TeachingMethod)),
    help="stats stores no frames or samples, but is valid only for the current model.  [default: exemplars]",
)
@options.model
@source_options.add_source_options
@source_options.always_fast
@source_options.pipeline_options
@options.state
@options.as_json
def command(gesture: bool, as_json: bool, **arguments: Any) -> None:
    """Learn an activity from a 30-second demonstration, or a gesture from five repetitions.

    With --gesture, CLIPS are files that together hold the repetitions, and replace the sources.
    """
    if arguments["clip_paths"] and not gesture:
        raise click.UsageError(
            "CLIPS need --gesture. Quote a label that has spaces; name a file with --imu or --camera."
        )
    if gesture:  # a service that was started before an upgrade rejects this key
        arguments["gesture"] = True
    options.print_result(as_json, *routing.dispatch_command("teach", **arguments))
