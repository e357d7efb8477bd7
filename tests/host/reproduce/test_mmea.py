from dataclasses import replace

import numpy as np
import pytest

from browline.datasets.dataset import open_dataset
from browline.errors import InputError
from browline_host.continual import paper
from browline_host.reproduce import mmea
from browline_host.reproduce.grid import ExperimentGrid, reproduce_experiment
from browline_host.training import fusion
from tests.support.cli import run_cli_json
from tests.support.release_clips import TINY_BACKBONE, make_tiny_settings, write_release

SETTINGS = make_tiny_settings("rgb", "acc", "gyro", trained_blocks=0)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return open_dataset(write_release(tmp_path_factory.mktemp("release"), train=2, test=1))


def test_table_iii_has_all_seven_combinations_and_resumes_where_it_stopped(dataset, tmp_path, monkeypatch):
    started_runs, run_joint_training = [], mmea._run_joint_training

    def interrupt_third_run(dataset, settings, directory):
        started_runs.append(settings.modalities)
        if len(started_runs) == 3:
            raise KeyboardInterrupt
        return run_joint_training(dataset, settings, directory)

    monkeypatch.setattr(mmea, "_run_joint_training", interrupt_third_run)
    monkeypatch.setattr(fusion, "DEFAULT_BACKBONE", TINY_BACKBONE)
    grid = ExperimentGrid(tmp_path, dataset, SETTINGS, {})
    with pytest.raises(KeyboardInterrupt):
        reproduce_experiment("mmea-table3", grid)
    report, report_path = reproduce_experiment("mmea-table3", grid)
    results = report.metrics["results"]
    assert (len(started_runs), len(set(started_runs)), len(results)) == (8, 7, 7)
    difference = np.subtract(results["rgb+gyro"]["confusion"], results["rgb"]["confusion"])
    assert results["rgb+gyro"]["difference_from_rgb"] == difference.tolist()
    assert report_path.read_text().count('class="matrix"') == 7 + 3
    assert all(result["default_model"]["clips"] == result["clips"] == 4 for result in results.values())
    default_accuracy = results["acc+gyro"]["default_model"]["accuracy"]
    assert default_accuracy > 0.5
    assert report.text.splitlines()[6].split()[::3] == ["acc+gyro", f"{100 * default_accuracy:.1f}"]
    assert "epochs 1 (the paper: 50)" in report.text
    assert "ublished" not in report.text
    with pytest.raises(InputError, match="other settings"):
        reproduce_experiment("mmea-table3", replace(grid, settings=replace(SETTINGS, seed=1)))


def test_table_iv_has_the_papers_methods_and_figure_9(dataset, tmp_path):
    options = {"combination": [("gyro",)], "classes_per_step": [2]}
    report, report_path = reproduce_experiment("mmea-table4", ExperimentGrid(tmp_path, dataset, SETTINGS, options))
    assert {method: result["method"] for method, result in report.metrics["results"]["gyro"].items()} == {
        method: method for method in ("finetune", "icarl", "ewc", "lwf", "exemplars")
    }
    assert "Figure 9" in report_path.read_text()


@pytest.mark.parametrize(
    ("experiment", "options", "message"),
    [("mmea-fig8", {}, "--classes-per-step 4"), ("mmea-table3", {"memory": 5}, "does not support --memory")],
)
def test_invalid_grid_is_rejected_before_its_first_run(dataset, tmp_path, experiment, options, message):
    with pytest.raises(InputError, match=message):
        reproduce_experiment(experiment, ExperimentGrid(tmp_path / "grid", dataset, SETTINGS, options))
    assert not (tmp_path / "grid").exists()


def test_paper_dataset_uses_paper_order_and_shows_published_results(tmp_path):
    root = write_release(tmp_path / "data", paper.CLASSES, train=1, test=1, video=False)
    flags = ["--combination", "acc", "--epochs", 1, "--classes-per-step", 4, "--classes-per-step", 8]
    metrics = run_cli_json("reproduce", "mmea-fig8", root, *flags, "-o", tmp_path / "figure")
    assert [len(result["steps"]) for result in metrics["results"]["acc"].values()] == [8, 4]
    assert metrics["results"]["acc"]["4"]["steps"][0]["classes"] == [
        "open-close-door",
        "eating",
        "moving-sth",
        "reading",
    ]
    assert metrics["published_per_cent"] == {"acc": [9.0, 86.3]}
    grid = ExperimentGrid(tmp_path / "tables", open_dataset(root), make_tiny_settings("acc"), {})
    assert reproduce_experiment("mmea-table3", grid)[0].text.splitlines()[1].split()[-2:] == ["35.0", "35.1"]
    table = reproduce_experiment("mmea-table4", replace(grid, options={"method": ["icarl"]}))[0]
    assert table.text.splitlines()[2].split() == ["published", "17.0", "/", "67.4"]
