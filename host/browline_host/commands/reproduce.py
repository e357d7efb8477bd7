from pathlib import Path
from typing import Any

import click

from browline.cli import options
from browline_host.commands.train_options import (
    add_training_options,
    class_order_option,
    parse_modalities,
    validate_option,
)
from browline_host.continual.methods import DEFAULT_EXEMPLAR_BUDGET, METHODS
from browline_host.reproduce.experiments import EXPERIMENTS
from browline_host.training.settings import TrainSettings


@click.command("reproduce")
@click.argument("experiment", type=click.Choice(list(EXPERIMENTS)))
@click.argument("dataset", type=options.PATH)
@click.option(
    "-o",
    "--output",
    "--report",
    type=options.PATH,
    metavar="DIR",
    help="The directory for the runs and the report.  [default: EXPERIMENT-DATASET]",
)
@click.option(
    "--combination",
    multiple=True,
    callback=lambda context, option, texts: tuple(parse_modalities(context, option, text) for text in texts),
    metavar="rgb,acc,gyro",
    help="mmea: run only this combination of modalities. May be repeated.  [default: all]",
)
@click.option(
    "--method",
    multiple=True,
    type=click.Choice(list(METHODS), case_sensitive=False),
    help="mmea-table4. May be repeated.  [default: the paper's four, and exemplars]",
)
@click.option(
    "--classes-per-step",
    multiple=True,
    type=click.IntRange(1),
    metavar="N",
    help="[default: 4 for mmea-table4; 2, 4 and 8 for mmea-fig8]",
)
@click.option(
    "--memory", type=click.IntRange(0), help=f"mmea-table4: the exemplar budget.  [default: {DEFAULT_EXEMPLAR_BUDGET}]"
)
@class_order_option
@validate_option
@add_training_options
@options.unused_state
@options.as_json
def command(
    experiment: str,
    dataset: Path,
    output: Path | None,
    validate: bool,
    settings: TrainSettings,
    as_json: bool,
    **experiment_options: Any,
) -> None:
    """Run the experiments of a paper's table or figure and write a report. Repeat the command to resume it."""
    from browline_host.reproduce.grid import ExperimentGrid, reproduce_experiment
    from browline_host.training.datasets import open_benchmark_dataset
    from browline_host.training.processes import is_leader

    directory = output or Path(f"{experiment}-{dataset.resolve().name}")
    overrides = {name: value for name, value in experiment_options.items() if value not in (None, ())}
    grid = ExperimentGrid(directory, open_benchmark_dataset(dataset, settings, validate), settings, overrides, validate)
    report, report_path = reproduce_experiment(experiment, grid)
    if is_leader():
        options.print_result(
            as_json, {**report.metrics, "report": str(report_path)}, f"{report.text}\nReport: {report_path}"
        )
