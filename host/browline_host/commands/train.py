from pathlib import Path

import click

from browline.cli import options
from browline_host.commands.train_options import add_training_options, group_option
from browline_host.training.settings import TrainSettings


@click.command("train")
@click.argument("dataset", type=options.PATH)
@click.option("-o", "--output", type=options.PATH, required=True, metavar="RUN", help="The run directory.")
@group_option
@add_training_options
@options.unused_state
@options.as_json
def command(dataset: Path, output: Path, settings: TrainSettings, as_json: bool) -> None:
    """Train a model on labelled clips or logs. Repeat the command to resume a run that was stopped."""
    from browline_export.fitting.threshold import MIN_SUBJECT_COUNT
    from browline_host.training.architectures import train_run
    from browline_host.training.processes import is_leader
    from browline_models.architectures import get_export_error

    result = train_run(dataset, output, settings)
    if not is_leader():
        return
    subject_count = result.held_out_subject_count
    accuracy_on_new_people = result.accuracy if subject_count >= MIN_SUBJECT_COUNT else None
    lines = [f"Trained {len(result.run.labels)} classes."]
    if result.run.gestures:
        lines.append(f"Gestures: {', '.join(result.run.gestures)}. Measure them with `browline eval` after the export.")
    if accuracy_on_new_people is not None:
        lines.append(f"Accuracy on the clips of {subject_count} held-out people: {accuracy_on_new_people:.1%}.")
    elif result.run.labels:
        lines.append(
            f"Accuracy on new people is unknown: it takes {MIN_SUBJECT_COUNT} held-out people, named in subjects.csv, "
            f"and this run has {subject_count}. The model uses a conservative threshold."
        )
        if result.accuracy is not None:
            lines.append(f"On other clips of this data set's own people: {result.accuracy:.1%}. Expect less on others.")
    can_export = not get_export_error(result.run.architecture, result.run.config)
    next_step = f"export {output} -o model.brow" if can_export else f"eval {output} {dataset}"
    options.print_result(
        as_json,
        {
            "run": str(output),
            "classes": list(result.run.labels),
            "groups": {name: list(members) for name, members in result.run.groups.items()},
            "gestures": list(result.run.gestures),
            "held_out_accuracy": result.accuracy,
            "held_out_people": subject_count,
            "accuracy_on_new_people": accuracy_on_new_people,
            **result.run.config,
        },
        "\n".join([*lines, f"Next: browline {next_step}"]),
    )
