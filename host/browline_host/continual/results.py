"""Runs a class-incremental experiment in a locked directory, and formats its summary and report."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from browline.evaluation import report
from browline.evaluation.metrics import ConfusionMatrix
from browline_export.features.cache import get_cache_directory
from browline_host.continual.protocol import ContinualExperiment, run_experiment
from browline_host.reproduce import plots
from browline_host.training.processes import run_on_leader
from browline_host.training.run_directory import describe_run, lock_run_directory


def run_resumably(experiment: ContinualExperiment, directory: Path | None) -> dict[str, Any]:
    """If `directory` is None, checkpoints go to a cache directory keyed by the settings, deleted on completion."""
    description = describe_run(experiment.dataset, experiment.settings, **experiment.get_parameters())
    run_directory = (
        directory
        or get_cache_directory() / "continual" / hashlib.sha256(json.dumps(description).encode()).hexdigest()[:16]
    )
    with lock_run_directory(run_directory, description):
        result = run_experiment(experiment, run_directory)
        if directory is None:
            run_on_leader(lambda: shutil.rmtree(run_directory))
    return result


def format_percentage(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def format_summary(result: Mapping[str, Any]) -> str:
    return (
        f"{result['method']}, {len(result['steps'])} steps: average accuracy (A) "
        f"{format_percentage(result['accuracy'])}%, "
        f"average forgetting (F) {format_percentage(result['forgetting'])}%, on {result['clips']} clips, "
        f"in {result['cpu_s']:.0f} s of CPU time."
    )


def get_accuracy_curve(result: Mapping[str, Any]) -> tuple[list[float], list[float]]:
    """Return the cumulative class count and the average accuracy (per cent) after each step."""
    classes = accumulate(len(step["classes"]) for step in result["steps"])
    return list(classes), [np.nan if step["accuracy"] is None else 100 * step["accuracy"] for step in result["steps"]]


def write_experiment_report(directory: Path, dataset_name: str, result: Mapping[str, Any]) -> Path:
    steps = result["steps"]
    rows = [
        [
            f"{step_number}: {', '.join(step['classes'])}",
            *map(format_percentage, [step["accuracy"], step["forgetting"], *step["accuracy_by_step"]]),
        ]
        for step_number, step in enumerate(steps, 1)
    ]
    sections = [
        report.render_paragraph(format_summary(result)),
        plots.render_curves(
            {dataset_name: {result["method"]: get_accuracy_curve(result)}},
            "Classes",
            "A (%)",
            "Average accuracy after each step.",
        ),
        report.render_heading("Steps"),
        report.render_paragraph(
            "After each step: A, F, and the accuracy on the classes of each step so far, in per cent."
        ),
        report.render_table(["Step", "A", "F", *(str(step_number + 1) for step_number in range(len(steps)))], rows),
        report.render_heading("After the last step"),
        *report.render_confusion_sections(ConfusionMatrix(tuple(result["order"]), np.array(result["confusion"]))),
    ]
    return report.write_report(directory, f"Continual learning on {dataset_name}", sections, result)
