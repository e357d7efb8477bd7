"""The command rejects input that exceeds a stated limit, under rlimits that are far too low to load that input."""

import os
import re
import resource
import shutil
import struct
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support.cli import run_cli

LOG = Path(__file__).parents[1] / "examples" / "walk-run.csv"
MAX_MEMORY_BYTES, MAX_CPU_S = 400 * 2**20, 20
OVERSIZED_BYTES = 900_000_000


def apply_rlimits():
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_S, MAX_CPU_S))


def run_with_rlimits(*arguments, exit_code=0):
    """Use one thread, because BLAS reserves memory for each thread."""
    env = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return run_cli(*arguments, exit_code=exit_code, preexec_fn=apply_rlimits, env=env)


def run_expecting_error(*arguments):
    return run_with_rlimits(*arguments, exit_code=2).stderr


def write_sparse_file(path, size=OVERSIZED_BYTES):
    """Write a file of `size` bytes with no line break. It is sparse, so it needs almost no disk space."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("1," * 50_000)
    os.truncate(path, size)
    return path


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def clips():
    for name in ("walk/a", "walk/b", "run/c", "run/d"):
        Path("clips", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(LOG, f"clips/{name}.csv")
    return Path("clips")


def test_typical_input_runs_within_the_rlimits():
    assert run_with_rlimits("run", "--imu", LOG, "--fast", "--json").stdout


@pytest.mark.parametrize("command", ["inspect", "flash"])
def test_oversized_model_is_rejected_by_compressed_and_uncompressed_size(command):
    assert "256 MB" in run_expecting_error(command, write_sparse_file(Path("huge.brow")))
    with zipfile.ZipFile("dense.brow", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(write_sparse_file(Path("manifest.json"), MAX_MEMORY_BYTES))
    assert "256 MB" in run_expecting_error(command, "dense.brow")


def test_oversized_log_and_log_line_are_rejected():
    assert "1 GB" in run_expecting_error("run", "--imu", write_sparse_file(Path("huge.csv"), 2 * OVERSIZED_BYTES))
    assert "20000 characters" in run_expecting_error("run", "--imu", write_sparse_file(Path("line.csv")))


def test_oversized_label_is_rejected():
    assert "has 100000 characters. Shorten it to 100 or fewer" in run_expecting_error(
        "teach", "x" * 100_000, "--imu", LOG
    )


def test_too_many_classes_are_rejected():
    for number in range(1001):
        Path(f"many/class{number}x").mkdir(parents=True)
        Path(f"many/class{number}x/clip{number}.csv").symlink_to(LOG)
    assert re.search(r"\b1000\b", run_expecting_error("inspect", "many"))


@pytest.mark.parametrize("name", ["train.txt", "subjects.csv"])
def test_oversized_split_and_subject_files_are_rejected(name, clips):
    write_sparse_file(clips / name)
    assert name in run_expecting_error("inspect", clips)


def test_oversized_image_is_rejected():
    arguments = ["teach", "waving", "--camera", "frames"]
    write_sparse_file(image_path := Path("frames/1.jpg"))
    for number in range(2, 500):
        image_path.with_stem(str(number)).symlink_to(image_path.name)
    assert "100 MB" in run_expecting_error(*arguments)
    small_jpeg = cv2.imencode(".jpg", np.zeros((17, 19, 3), np.uint8))[1].tobytes()
    image_path.write_bytes(small_jpeg.replace(struct.pack(">HH", 17, 19), struct.pack(">HH", 60_000, 60_000), 1))
    assert "damaged" in run_expecting_error(*arguments)


def test_oversized_replay_reference_is_rejected():
    assert "huge.csv" in run_expecting_error(
        "replay", LOG, "--via", "file", "--expect", write_sparse_file(Path("huge.csv"))
    )


def test_oversized_settings_file_is_rejected(state_directory):
    write_sparse_file(state_directory / "settings.toml")
    assert "settings.toml" in run_expecting_error("run", "--imu", LOG, "--fast")


def test_oversized_recording_and_backup_are_rejected():
    assert "huge.mcap" in run_expecting_error("run", "--recording", write_sparse_file(Path("huge.mcap")))
    assert "huge.sqlite" in run_expecting_error("restore", write_sparse_file(Path("huge.sqlite")))
