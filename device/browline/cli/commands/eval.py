from pathlib import Path
from typing import TYPE_CHECKING

import click

from browline.cli import options, source_options
from browline.cli.log_options import add_log_hint_options
from browline.logs import LogHints
from browline.pipeline.options import PipelineOptions

if TYPE_CHECKING:
    from browline.datasets.splits import SplitBy
    from browline.evaluation.targets import LabelMap


def _parse_label_map(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> "LabelMap":
    label_map: dict[str, str | None] = {}
    for value in values:
        label, separator, name = map(str.strip, value.rpartition("="))
        if not (label and separator):
            raise click.BadParameter(f"{value!r} is not of the form LABEL=NAME.")
        if label_map.setdefault(label, name or None) != (name or None):
            raise click.BadParameter(f"the label {label!r} is mapped twice.")
    return label_map


@click.command("eval")
@click.argument("model", type=options.PATH)
@click.argument("dataset", type=options.PATH)
@click.option("--split", type=click.Choice(["train", "val", "test", "all"]), default="test")
@options.split_by
@click.option(
    "--map-label",
    "label_map",
    metavar="LABEL=NAME",
    multiple=True,
    callback=_parse_label_map,
    help="Score the data set's LABEL as the model's NAME. With an empty NAME, omit LABEL. May be repeated.",
)
@source_options.pipeline_options
@add_log_hint_options
@options.report_directory
@click.option("--state", type=options.PATH, help="Include the taught classes and gestures of this state directory.")
@options.as_json
def command(
    model: Path,
    dataset: Path,
    split: str,
    split_by: "SplitBy | None",
    label_map: "LabelMap",
    pipeline_options: PipelineOptions,
    hints: LogHints,
    report_directory: Path | None,
    state: Path | None,
    as_json: bool,
) -> None:
    """Score a model, or a training run, on labelled clips or continuous logs, videos and recordings."""
    from browline.evaluation import report
    from browline.evaluation.evaluate import Evaluation, evaluate_dataset, open_evaluation_dataset
    from browline.evaluation.stream_report import format_stream_summary, render_stream_sections
    from browline.host_hooks import load_host_hook
    from browline.model.archive import load_model
    from browline.teaching.personalised_model import load_personalised_model

    if report_directory:
        report.check_report_directory(report_directory, dataset=dataset)
    if model.is_dir():
        if label_map:
            raise click.UsageError("--map-label needs a model file. Export the run, and evaluate the model.")
        result = load_host_hook("evaluate_run")(model, dataset, split, split_by, hints)
    else:
        loaded_model = load_personalised_model(state, load_model(model)) if state else load_model(model)
        opened_dataset = open_evaluation_dataset(loaded_model, dataset, split_by, hints)
        result = evaluate_dataset(loaded_model, opened_dataset, split, label_map, options=pipeline_options)
    stream_score = result.stream if isinstance(result, Evaluation) else None
    lines = format_stream_summary(stream_score) if stream_score else []
    if result.clip_count:
        lines.append(report.format_summary(result))
    if report_directory:
        sections = render_stream_sections(stream_score) if stream_score else []
        if result.clip_count:
            sections += [report.render_heading("Clips")] * bool(sections) + report.render_confusion_sections(result)
        title = f"{model.resolve().name} on {dataset.resolve().name} ({split})"
        lines.append(f"Report: {report.write_report(report_directory, title, sections, result.to_json())}")
    options.print_result(as_json, result.to_json(), "\n".join(lines))
