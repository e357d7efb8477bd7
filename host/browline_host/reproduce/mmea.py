"""Tables III and IV and figures 7 to 9 of the UESTC-MMEA-CL paper."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np

from browline.datasets.dataset import Dataset
from browline.errors import InputError
from browline.evaluation import report
from browline.evaluation.evaluate import evaluate_model
from browline.evaluation.metrics import ConfusionMatrix
from browline.evaluation.report import Html
from browline.model.archive import load_model
from browline_export.training_run import FLOAT_MODEL_FILE_NAME
from browline_host.continual import paper
from browline_host.continual.class_order import resolve_class_order
from browline_host.continual.methods import DEFAULT_EXEMPLAR_BUDGET, DEFAULT_METHOD, METHODS
from browline_host.continual.protocol import ContinualExperiment, run_experiment
from browline_host.continual.results import format_percentage, get_accuracy_curve
from browline_host.reproduce import plots
from browline_host.reproduce.grid import ExperimentGrid, ExperimentReport, format_table
from browline_host.training import fusion
from browline_host.training.architectures import validate_settings
from browline_host.training.settings import COMMON_SETTINGS, TrainSettings
from browline_host.training.tbn.recipe import Schedule, TbnRecipe
from browline_models.tbn.network import TbnConfig

PAPER_METHODS = ("finetune", "icarl", "ewc", "lwf")
_RGB_SETTINGS = ("backbone", "size", "trained_blocks", "learning_rate", "frozen_batch_norm")

RunMetrics = dict[str, Any]


def reproduce_table3(grid: ExperimentGrid) -> ExperimentReport:
    grid.validate_options("combination")
    combinations = _list_combinations(grid)
    results_by_name = {
        name: grid.load_or_run(name, settings, partial(_run_joint_training, grid.dataset, settings))
        for name, settings in combinations.items()
    }
    header = ["Modalities", "Top-1 accuracy (%)", "Average class precision (%)", "Default model's accuracy (%)"]
    rows = []
    for name, result in results_by_name.items():
        settings = _get_default_model_settings(combinations[name])
        result["default_model"] = grid.load_or_run(
            f"{name}-default", settings, partial(_evaluate_default_model, grid.dataset, settings)
        )
        scores = result["accuracy"], result["macro_precision"], result["default_model"]["accuracy"]
        rows.append([name, *map(format_percentage, scores)])
    published = (
        {name: paper.TABLE_III[name] for name in results_by_name} if paper.is_paper_dataset(grid.dataset) else {}
    )
    if published:
        header += ["Published accuracy", "Published precision"]
        rows = [[*row, *map(str, published[row[0]])] for row in rows]

    sections = [
        report.render_heading("Figure 7: confusion matrices"),
        report.render_paragraph("True classes down, predicted across."),
    ]
    counts = {name: np.array(result["confusion"]) for name, result in results_by_name.items()}
    for name, confusion in counts.items():
        sections += [
            report.render_heading(name),
            report.render_confusion_matrix(ConfusionMatrix(grid.dataset.labels, confusion)),
        ]
    for name, confusion in counts.items():
        if name.startswith("rgb+") and "rgb" in counts:
            difference = confusion - counts["rgb"]
            results_by_name[name]["difference_from_rgb"] = difference.tolist()
            intensities = difference / max(np.abs(difference).max(), 1)
            sections += [
                report.render_heading(f"{name} minus rgb"),
                report.render_matrix(grid.dataset.labels, difference, intensities),
            ]
    return _build_report(
        grid, "Table III", header, rows, sections, results_by_name, results_by_name.values(), published
    )


def reproduce_table4(grid: ExperimentGrid) -> ExperimentReport:
    grid.validate_options("combination", "method", "classes_per_step", "memory", "class_order")
    methods = grid.options.get("method", (*PAPER_METHODS, DEFAULT_METHOD))
    step, *extra_steps = grid.options.get("classes_per_step", [paper.TABLE_IV_CLASSES_PER_STEP])
    if extra_steps:
        raise InputError("table IV has one step size. Pass --classes-per-step once.")
    results = _run_continual_grid(grid, methods, [step])
    results_by_name = {
        name: {method: results[name, method, step] for method in methods}
        for name in dict.fromkeys(key[0] for key in results)
    }
    is_comparable = paper.is_paper_dataset(grid.dataset) and step == paper.TABLE_IV_CLASSES_PER_STEP
    published = {name: paper.TABLE_IV[name] for name in results_by_name} if is_comparable else {}
    rows = []
    for name, row_results in results_by_name.items():
        rows.append(
            [
                name,
                *(
                    f"{format_percentage(row_results[method]['accuracy'])} / "
                    f"{format_percentage(row_results[method]['forgetting'])}"
                    for method in methods
                ),
            ]
        )
        if published:
            rows.append(
                ["  published", *(" / ".join(map(str, published[name].get(method, "-"))) for method in methods)]
            )
    panels = {
        name: {method: get_accuracy_curve(result) for method, result in row_results.items()}
        for name, row_results in results_by_name.items()
    }
    sections = [plots.render_curves(panels, "Classes", "A (%)", "Figure 9: average accuracy after each step.")]
    header = [f"A / F (%), {step} classes a step", *methods]
    return _build_report(grid, "Table IV", header, rows, sections, results_by_name, results.values(), published)


def reproduce_figure8(grid: ExperimentGrid) -> ExperimentReport:
    grid.validate_options("combination", "classes_per_step", "class_order")
    steps = grid.options.get("classes_per_step", paper.FIGURE_8_CLASSES_PER_STEP)
    results = _run_continual_grid(grid, ["finetune"], steps)
    names = list(dict.fromkeys(key[0] for key in results))
    results_by_name = {name: {str(step): results[name, "finetune", step] for step in steps} for name in names}
    header = ["Fine-tuning, A / F (%)", *(f"{step} classes a step" for step in steps)]
    rows = [
        [
            name,
            *(
                f"{format_percentage(result['accuracy'])} / {format_percentage(result['forgetting'])}"
                for result in row_results.values()
            ),
        ]
        for name, row_results in results_by_name.items()
    ]
    published = {}
    if paper.is_paper_dataset(grid.dataset) and paper.TABLE_IV_CLASSES_PER_STEP in steps:
        published = {name: paper.TABLE_IV[name]["finetune"] for name in names}
        header.append(f"Published, {paper.TABLE_IV_CLASSES_PER_STEP} a step")
        rows = [[*row, " / ".join(map(str, published[row[0]]))] for row in rows]
    panels = {
        f"{step} classes a step": {name: get_accuracy_curve(results_by_name[name][str(step)]) for name in names}
        for step in steps
    }
    sections = [
        plots.render_curves(panels, "Classes", "A (%)", "Figure 8: fine-tuning's average accuracy after each step.")
    ]
    return _build_report(grid, "Figure 8", header, rows, sections, results_by_name, results.values(), published)


def _list_combinations(grid: ExperimentGrid) -> dict[str, TrainSettings]:
    """Return the settings of each requested or available modality combination, without those that do not affect it."""
    validate_settings(settings := replace(grid.settings, arch="tbn"))
    available = set(grid.dataset.get_modalities(settings.modalities))
    requested = [set(grid.dataset.get_modalities(combination)) for combination in grid.options.get("combination", ())]
    combinations = {}
    for name in paper.TABLE_III:
        modalities: Any = tuple(name.split("+"))
        if (set(modalities) in requested) if requested else (set(modalities) <= available):
            unused_settings: dict[str, Any] = dict.fromkeys(
                _RGB_SETTINGS if "rgb" not in modalities else ["imu_learning_rate"] if name == "rgb" else []
            )
            combinations[name] = replace(settings, modalities=modalities, **unused_settings)
    return combinations


def _run_joint_training(dataset: Dataset, settings: TrainSettings, directory: Path) -> RunMetrics:
    started_s = time.process_time()
    recipe = TbnRecipe(dataset, settings, directory, dataset.labels)
    train, test = (
        recipe.prepare_training_clips(dataset.labels, dataset.splits["train"]),
        recipe.prepare_clips(dataset.splits["test"]),
    )
    recipe.fit("tbn", train)
    confusion = ConfusionMatrix.from_predictions(dataset.labels, [clip.label for clip in test], recipe.classify(test))
    cpu_s = time.process_time() - started_s + recipe.trainer.resumed_cpu_s
    return confusion.to_json() | recipe.get_metadata() | {"cpu_s": cpu_s}


def _evaluate_default_model(dataset: Dataset, settings: TrainSettings, _directory: Path) -> RunMetrics:
    """Fit the default architecture on the TBN's training clips, which exclude `val`, and test it in float."""
    with TemporaryDirectory() as model_directory:  # under torchrun, only the leader has the run directory
        fusion.train_model(replace(dataset, splits=dataset.splits | {"val": []}), settings, Path(model_directory))
        model = load_model(Path(model_directory) / FLOAT_MODEL_FILE_NAME)
        return evaluate_model(model, dataset.splits["test"]).to_json()


def _run_continual_grid(
    grid: ExperimentGrid, methods: Sequence[str], steps: Sequence[int]
) -> dict[tuple[str, str, int], RunMetrics]:
    """Run every combination of modalities, method and step size. All are validated before the first starts."""
    order = resolve_class_order(grid.dataset, grid.settings.seed, grid.options.get("class_order"))
    exemplar_budget = grid.options.get("memory", DEFAULT_EXEMPLAR_BUDGET)
    experiments = {
        (name, method, step): ContinualExperiment(
            grid.dataset, _get_method_settings(settings, method), method, order, step, exemplar_budget
        )
        for name, settings in _list_combinations(grid).items()
        for method in methods
        for step in steps
    }
    return {
        key: grid.load_or_run(
            "-".join(map(str, key)),
            experiment.settings,
            partial(run_experiment, experiment),
            **experiment.get_parameters(),
        )
        for key, experiment in experiments.items()
    }


def _get_method_settings(settings: TrainSettings, method: str) -> TrainSettings:
    """Return `settings` for the paper's methods, or the default model's settings for the device's methods."""
    return settings if METHODS[method][1][0] == settings.arch else _get_default_model_settings(settings)


def _get_default_model_settings(settings: TrainSettings) -> TrainSettings:
    common_settings = {name: getattr(settings, name) for name in COMMON_SETTINGS - {*_RGB_SETTINGS, "window_s"}}
    return replace(TrainSettings(**common_settings), arch="fusion")


def list_deviations(results: Iterable[RunMetrics]) -> list[str]:
    """Describe each setting in `results` that differs from the paper's."""
    deviations: dict[str, None] = {}
    for result in results:
        if "schedule" in result:
            config = msgspec.convert(result["network"], TbnConfig)
            paper_settings = msgspec.structs.asdict(TbnConfig(config.modalities, config.window_s))
            paper_settings |= msgspec.structs.asdict(Schedule.from_paper(config)) | {"memory": DEFAULT_EXEMPLAR_BUDGET}
            actual_settings = (
                result["network"] | result["schedule"] | {"memory": result.get("memory") or DEFAULT_EXEMPLAR_BUDGET}
            )
            for name, value in actual_settings.items():
                if _format_value(value) != _format_value(paper_settings[name]):
                    deviations[
                        f"{name.replace('_', ' ')} {_format_value(value)} (the paper: "
                        f"{_format_value(paper_settings[name])})"
                    ] = None
    return list(deviations)


def _format_value(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or "never"
    return "all" if value is None else str(value)


def _build_report(
    grid: ExperimentGrid,
    name: str,
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    sections: Sequence[Html],
    results_by_name: Mapping[str, Any],
    results: Iterable[RunMetrics],
    published: Mapping[str, Any],
) -> ExperimentReport:
    deviations, splits = list_deviations(results), grid.dataset.splits
    notes = [
        f"Seed {grid.settings.seed}; {len(splits['train'])} training clips; scored on {len(splits['test'])} "
        f"{'held-out training' if grid.is_validation else 'test'} clips.",
        f"Unlike the paper: {'; '.join(deviations)}." if deviations else "The settings are the paper's.",
    ]
    if published:
        notes.append("The published figures are those of Xu et al. (2023), on the release's own split.")
    metrics = {"classes": grid.dataset.labels, "results": results_by_name, "departures": deviations}
    return ExperimentReport(
        f"UESTC-MMEA-CL, {name}, on {grid.dataset.root.resolve().name}",
        [report.render_table(header, rows), *map(report.render_paragraph, notes), *sections],
        metrics | ({"published_per_cent": published} if published else {}),
        "\n".join([format_table(header, rows), *notes]),
    )
