"""Tables II to V of the SegCodeNet paper, with its figures 5 to 8."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from browline.evaluation.metrics import compute_mcnemar_p
from browline.evaluation.report import Html, render_figure, render_heading, render_paragraph, render_table
from browline_host.reproduce.grid import ExperimentGrid, ExperimentReport, format_table
from browline_host.reproduce.plots import render_bars
from browline_host.reproduce.segcodenet.runs import (
    ATTENTION_IMAGE,
    NO_FRAME_ATTENTION,
    NO_GATES,
    ONE_STREAM,
    TWO_STREAMS,
    ExperimentRunner,
    RunResult,
)

SIZES = (64, 112, 224)
HEADER = ("Network", "Size", "Accuracy", "Macro F1", "McNemar's p")
# The results that the paper's text reports, in percentage points.
PUBLISHED = {
    "II": "two streams gain 10.3 in mean accuracy and 14.4 in mean F1: 26 at 64 px, 17 at 112 and 1 at 224",
    "III": "the gates gain 0.98 in accuracy and 2.14 in F1",
    "IV": "frame attention gains 1.18 in accuracy and 1.34 in F1",
    "V": "two streams reach 90.8 in accuracy and 90.2 in F1, and I3D 88.4 and 85.6",
}

Comparison = dict[int, Sequence[RunResult]]
"""The results by input size: the two-stream network first, then the networks compared with it."""


def reproduce_table2(grid: ExperimentGrid) -> ExperimentReport:
    runner, sizes = ExperimentRunner(grid), [grid.settings.size] if grid.settings.size else SIZES
    comparison: Comparison = {
        size: [runner.run_segcodenet(name, size) for name in (TWO_STREAMS, ONE_STREAM)] for size in sizes
    }
    f1 = {
        name: [_compute_scores(comparison[size][row])["macro_f1"] for size in sizes]
        for row, name in enumerate(_list_network_names(comparison))
    }
    chart = render_bars([f"{size} px" for size in sizes], f1, "Macro F1", "Figure 5: F1 by resolution.")
    return _build_report(grid, "II", "two streams against one", comparison, [chart])


def reproduce_table3(grid: ExperimentGrid) -> ExperimentReport:
    comparison, full_result = _run_ablation(grid, NO_GATES)
    gates = full_result.metrics["gates"]
    series = {stream: [class_gates[stream] for class_gates in gates.values()] for stream in ("rgb", "mask")}
    chart = render_bars(list(gates), series, "Gate", "Figure 7: each stream's mean gate, by class.")
    return _build_report(grid, "III", "stream-wise attention", comparison, [chart], gates=gates)


def reproduce_table4(grid: ExperimentGrid) -> ExperimentReport:
    comparison, full_result = _run_ablation(grid, NO_FRAME_ATTENTION)
    attention, image_path = full_result.metrics["attention"], full_result.directory / ATTENTION_IMAGE
    caption = f"Figure 8: attention along {attention['clip']}, the recognised test clip in which it varies most."
    figures = [render_figure(image_path.read_bytes(), caption)] if image_path.is_file() else []
    return _build_report(grid, "IV", "frame-wise attention", comparison, figures, attention=attention)


def reproduce_table5(grid: ExperimentGrid) -> ExperimentReport:
    runner, size = ExperimentRunner(grid, with_i3d=True), grid.settings.size or SIZES[-1]
    results = [runner.run_segcodenet(TWO_STREAMS, size), runner.run_segcodenet(ONE_STREAM, size), runner.run_i3d(size)]
    return _build_report(grid, "V", "against the baselines", {size: results}, [])


def _run_ablation(grid: ExperimentGrid, variant: str) -> tuple[Comparison, RunResult]:
    runner, size = ExperimentRunner(grid), grid.settings.size or SIZES[-1]
    full_result = runner.run_segcodenet(TWO_STREAMS, size)
    return {size: [full_result, runner.run_segcodenet(variant, size)]}, full_result


def _list_network_names(comparison: Comparison) -> list[str]:
    return [result.name for result in next(iter(comparison.values()))]


def _compute_scores(result: RunResult) -> dict[str, Any]:
    return result.confusion.to_json() | {name: result.metrics[name] for name in ("held_out_accuracy", "cpu_s")}


def _build_report(
    grid: ExperimentGrid,
    table_number: str,
    topic: str,
    comparison: Comparison,
    figures: Sequence[Html],
    **extra_metrics: Any,
) -> ExperimentReport:
    runs = [
        {
            "network": result.name,
            "size": size,
            "mcnemar_p": None if result is results[0] else compute_mcnemar_p(results[0].is_correct, result.is_correct),
            **_compute_scores(result),
        }
        for size, results in comparison.items()
        for result in results
    ]
    means = {
        name: {
            key: float(np.mean([run[key] for run in runs if run["network"] == name]))
            for key in ("accuracy", "macro_f1")
        }
        for name in _list_network_names(comparison)
    }
    rows = [_format_row(run["network"], f"{run['size']} px", run) for run in runs]
    if len(comparison) > 1:
        rows += [_format_row(name, "mean", scores) for name, scores in means.items()]
    by_class = [
        (label, scores["clips"], *(f"{run['per_class'][label]['f1']:.1%}" for run in runs))
        for label, scores in runs[0]["per_class"].items()
    ]
    sections = [
        render_table(HEADER, rows),
        render_paragraph(
            f"On {runs[0]['clips']} clips; p is against two streams. "
            f"The paper reports, on FPV-O, that {PUBLISHED[table_number]}."
        ),
        *figures,
        render_heading("F1 by class"),
        render_table(["Class", "Clips", *(f"{run['network']}, {run['size']} px" for run in runs)], by_class),
    ]
    title = f"SegCodeNet's table {table_number} on {grid.dataset.root.resolve().name}: {topic}"
    return ExperimentReport(
        title, sections, {"runs": runs, "means": means, **extra_metrics}, format_table(HEADER, rows)
    )


def _format_row(name: str, size: str, scores: dict[str, Any]) -> tuple[str, ...]:
    p_value = scores.get("mcnemar_p")
    return (
        name,
        size,
        f"{scores['accuracy']:.1%}",
        f"{scores['macro_f1']:.1%}",
        "" if p_value is None else f"{p_value:.2g}",
    )
