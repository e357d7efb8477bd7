"""Executes an experiment's runs in sequence, stores each result, and writes the report."""

import json
import logging
import pkgutil
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from browline import atomic
from browline.datasets.dataset import Dataset
from browline.errors import InputError
from browline.evaluation.report import Html, check_report_directory, write_report
from browline.output_paths import check_output_directory
from browline_host.reproduce.experiments import EXPERIMENTS
from browline_host.training import checkpoints
from browline_host.training.processes import run_on_leader
from browline_host.training.run_directory import describe_run, lock_run_directory
from browline_host.training.settings import TrainSettings

log = logging.getLogger(__name__)

RESULT_FILE = "result.json"


@dataclass(frozen=True)
class ExperimentReport:
    title: str
    sections: Sequence[Html]
    metrics: dict[str, Any]
    text: str
    """The tables as plain text."""


@dataclass(frozen=True)
class ExperimentGrid:
    directory: Path
    dataset: Dataset
    settings: TrainSettings
    """The user's settings. The experiment overrides `arch`."""
    options: dict[str, Any]
    """The experiment-specific options that the user set."""
    is_validation: bool = False
    """Whether held-out training clips replace the test split."""

    def validate_options(self, *supported: str) -> None:
        if unsupported := [name for name in self.options if name not in supported]:
            raise InputError(f"this experiment does not support --{unsupported[0].replace('_', '-')}. Omit it.")

    def load_or_run(
        self, name: str, settings: TrainSettings, execute: Callable[[Path], dict[str, Any]], **parameters: object
    ) -> dict[str, Any]:
        """Return the JSON result of `execute(run_directory)`, or the stored result of a finished run.

        `cpu_s` is added unless the result has it. `parameters` are the inputs other than `settings` and the clips
        that the result depends on.
        """
        directory = self.directory / "runs" / name
        with lock_run_directory(directory, describe_run(self.dataset, settings, **parameters)):
            if (result := run_on_leader(lambda: _load_result(directory / RESULT_FILE))) is not None:
                return result
            log.info("Running %s", name)
            started_s = time.process_time()
            new_result = execute(directory)
            text = json.dumps({"cpu_s": time.process_time() - started_s, **new_result})
            return run_on_leader(lambda: _save_result(directory, text))


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [list(map(str, row)) for row in (header, *rows)]
    name_width, *column_widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, column_widths)]) for name, *cells in lines
    )


def _load_result(path: Path) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, Any]) if path.exists() else None
    except msgspec.DecodeError as error:
        raise InputError(
            f"{path}: this result is damaged. Delete it, and repeat the command to recompute it."
        ) from error


def _save_result(directory: Path, result: str) -> dict[str, Any]:
    atomic.write_file(directory / RESULT_FILE, result)
    shutil.rmtree(directory / checkpoints.DIRECTORY_NAME, ignore_errors=True)
    return dict(json.loads(result))


def reproduce_experiment(experiment: str, grid: ExperimentGrid) -> tuple[ExperimentReport, Path]:
    check_output_directory(grid.directory / "runs", dataset=grid.dataset.root)
    check_report_directory(grid.directory)
    report: ExperimentReport = pkgutil.resolve_name(EXPERIMENTS[experiment])(grid)
    return report, run_on_leader(lambda: write_report(grid.directory, report.title, report.sections, report.metrics))
