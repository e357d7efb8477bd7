from dataclasses import replace
from pathlib import Path

import click

from browline.cli import options
from browline_host.commands.train_options import (
    add_training_options,
    class_order_option,
    is_option_set,
    validate_option,
)
from browline_host.continual.methods import DEFAULT_EXEMPLAR_BUDGET, DEFAULT_METHOD, METHODS
from browline_host.training.settings import TrainSettings


@click.command("continual")
@click.argument("dataset", type=options.PATH)
@click.option("--method", type=click.Choice(list(METHODS), case_sensitive=False), default=DEFAULT_METHOD)
@click.option("--classes-per-step", type=click.IntRange(1), required=True, metavar="N")
@click.option(
    "--memory", type=click.IntRange(0), default=DEFAULT_EXEMPLAR_BUDGET, help="The exemplar budget over all classes."
)
@class_order_option
@click.option(
    "-o", "--output", type=options.PATH, metavar="RUN", help="The directory for checkpoints.  [default: in the cache]"
)
@validate_option
@add_training_options
@options.report_directory
@options.unused_state
@options.as_json
def command(
    dataset: Path,
    method: str,
    classes_per_step: int,
    memory: int,
    class_order: Path | None,
    output: Path | None,
    validate: bool,
    settings: TrainSettings,
    report_directory: Path | None,
    as_json: bool,
) -> None:
    """Run class-incremental training and measure forgetting. Repeat the command to resume it.

    --arch defaults to the architecture that the method supports.
    """
    from browline.evaluation.report import check_report_directory
    from browline.output_paths import check_output_directory

    if output:
        check_output_directory(output, dataset=dataset)
    if report_directory:
        check_report_directory(report_directory, dataset=dataset)
    from browline_host.continual import results
    from browline_host.continual.class_order import resolve_class_order
    from browline_host.continual.protocol import ContinualExperiment
    from browline_host.training.datasets import open_benchmark_dataset
    from browline_host.training.processes import is_leader

    if not is_option_set("arch"):
        settings = replace(settings, arch=METHODS[method][1][0])
    benchmark = open_benchmark_dataset(dataset, settings, validate)
    experiment = ContinualExperiment(
        benchmark,
        settings,
        method,
        resolve_class_order(benchmark, settings.seed, class_order),
        classes_per_step,
        memory,
    )
    result = results.run_resumably(experiment, output)
    if is_leader():
        text = results.format_summary(result)
        if report_directory:
            text += f"\nReport: {results.write_experiment_report(report_directory, dataset.resolve().name, result)}"
        options.print_result(as_json, result, text)
