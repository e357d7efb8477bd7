"""An output path that names another program's file is rejected, and that file is not modified."""

import io
import os
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from browline.diary.formatting import format_csv
from browline.diary.store import DiaryEntry
from browline.evaluation.report import write_report
from browline.model.archive import DEFAULT_MODEL_PATH
from tests.support.cli import invoke_cli

EXAMPLES, SAMPLES = Path(__file__).parents[1] / "examples", Path(__file__).with_name("samples")
LOG = EXAMPLES / "walk-run.csv"
REPLAY = ["replay", LOG, "--via", "file", "--fast"]
WRITERS = {
    "backup": ["backup"],
    "diary": ["diary", "--csv"],
    "junit": [*REPLAY, "--expect", EXAMPLES / "walk-run-labels.csv", "--junit"],
    "reference": [*REPLAY, "--save-reference", "--expect"],
    "export": ["export", "--starter", "--backbone", "sketch", "-o"],
    "unit": ["service", "install", "--imu", "sim", "--user", "nobody", "-o"],
}


def capture_output(*args, exit_code=0):
    return invoke_cli(*args, exit_code=exit_code).output


def make_zip(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "{}")
    return buffer.getvalue()


def make_database(statement):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(statement)
        return database.serialize()


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.fixture
def dataset(tmp_path):
    for name in ("walk/a", "walk/b", "run/c", "run/d"):
        (path := tmp_path / "clips" / f"{name}.csv").parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(LOG, path)
    return tmp_path / "clips"


@pytest.mark.parametrize("writer", WRITERS)
def test_output_replaces_only_a_file_of_its_own_format(writer, tmp_path):
    (foreign_path := tmp_path / "foreign").write_bytes(LOG.read_bytes())
    assert "left as it is" in capture_output(*WRITERS[writer], foreign_path, exit_code=2)
    assert foreign_path.read_bytes() == LOG.read_bytes()
    (output_path := tmp_path / "output").touch()
    for _ in range(2):
        capture_output(*WRITERS[writer], output_path)
    assert output_path.stat().st_size


FOREIGN_FILES = {
    "docx": ("export", make_zip("word/document.xml")),
    "browser extension": ("export", make_zip("manifest.json", "manifest.sha256")),
    "pom": ("junit", b"<project><modelVersion>4.0.0</modelVersion></project>"),
    "pytest report": ("junit", b'<testsuites><testsuite name="pytest"><testcase/></testsuite></testsuites>'),
    "merged report": (
        "junit",
        b'<testsuites><testsuite name="browline replay"><testcase classname="browline.replay"/></testsuite>'
        b'<testsuite name="pytest"/></testsuites>',
    ),
    "database": ("backup", make_database("CREATE TABLE history (url)")),
    "database without tables": ("backup", make_database("PRAGMA user_version = 7")),
    "annotated diary": ("diary", '"activity","start","end","seconds"\r\nmy notes\r\n'.encode("utf-8-sig")),
    "other classifier": ("reference", b'{"t": 1, "activity": "walk", "confidence": 1, "annotator": "a"}\n'),
    "mention": ("reference", b'Convert this to "browline-reference" later.\n'),
    "binary": ("reference", make_zip("a")),
    "unit": ("unit", b"[Unit]\nDescription=OpenSSH server\n"),
}


@pytest.mark.parametrize("name", FOREIGN_FILES)
def test_foreign_file_of_the_same_container_format_is_not_replaced(name, tmp_path):
    writer, content = FOREIGN_FILES[name]
    (path := tmp_path / "foreign").write_bytes(content)
    assert "left as it is" in capture_output(*WRITERS[writer], path, exit_code=2)
    assert path.read_bytes() == content


@pytest.mark.parametrize("writer", WRITERS)
def test_fifo_and_dangling_symlink_are_not_replaced(writer, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (link := tmp_path / "link").symlink_to(tmp_path / "unmounted" / "file")
    assert "left as it is" in capture_output(*WRITERS[writer], link, exit_code=2)
    assert "left as it is" in capture_output(*WRITERS[writer], pipe, exit_code=2)
    assert (pipe.is_fifo(), link.is_symlink()) == (True, True)


@pytest.mark.parametrize(("writer", "sample"), [("export", "model-v1.brow"), ("reference", "reference-v1.jsonl")])
def test_an_output_of_version_1_is_replaced(writer, sample, tmp_path):
    capture_output(*WRITERS[writer], path := shutil.copyfile(SAMPLES / sample, tmp_path / sample))
    assert path.read_bytes() != (SAMPLES / sample).read_bytes()


def test_the_saved_output_of_run_is_replaced_by_a_reference(tmp_path):
    (path := tmp_path / "run.jsonl").write_text(invoke_cli("run", "--imu", LOG, "--fast", "--json", "--events").stdout)
    capture_output(*WRITERS["reference"], path)
    assert "browline-reference" in path.read_text()


def test_a_diary_csv_with_entries_is_recognised(tmp_path):
    entries = [DiaryEntry(label, 1_700_000_000, 1_700_000_012.5) for label in ("walking", '=Gießen, "slowly"')]
    (path := tmp_path / "diary.csv").write_bytes(format_csv(entries))
    capture_output(*WRITERS["diary"], path)
    assert path.read_bytes() == format_csv([])


def test_report_replaces_an_earlier_report(tmp_path):
    for number in range(2):
        write_report(tmp_path, "title", [], {"number": number})
    assert '"number": 1' in (tmp_path / "report.json").read_text()


@pytest.mark.parametrize("name", ["report.html", "report.json"])
@pytest.mark.parametrize("command", ["eval", "continual", "reproduce"])
def test_foreign_report_is_not_replaced(command, name, dataset, tmp_path):
    write_report(directory := tmp_path / "report", "title", [], {"number": 1})
    (directory / name).write_text('{\n "tests": 3\n}' if name.endswith("json") else "<!doctype html><h1>Tests</h1>")
    before = read_tree(directory)
    assert "left as it is" in capture_output(
        *get_dataset_command(f"{command} --report", dataset), directory, exit_code=2
    )
    assert read_tree(directory) == before


def test_a_photo_is_not_replaced_by_a_contact_sheet(dataset, tmp_path):
    (photo := tmp_path / "photo.jpg").write_bytes(b"\xff\xd8\xff\xe0\x00\x10JFIF\x00")
    assert "left as it is" in capture_output("masks", dataset, "--sheet", photo, exit_code=2)


@pytest.mark.parametrize("name", ["settings.json", ".lock"])
def test_a_run_does_not_replace_another_programs_file(name, dataset, tmp_path):
    (directory := tmp_path / ".vscode").mkdir()
    (directory / name).write_text('{"editor.tabSize": 4}')
    before = read_tree(directory)
    capture_output("train", dataset, "-o", directory, exit_code=2)
    assert read_tree(directory) == before


def test_an_empty_state_does_not_replace_a_backup(tmp_path):
    capture_output("teach", "tea", "--imu", "sim", "--fast", "--seconds", 12)
    capture_output("backup", backup := tmp_path / "backup")
    before = backup.read_bytes()
    assert "restore" in capture_output("backup", backup, "--state", tmp_path / "mistyped", exit_code=2)
    assert backup.read_bytes() == before


@pytest.mark.parametrize("invalid_options", [["--expect", "absent"], ["--via", "bmi160"]])
def test_rejected_replay_removes_the_stale_junit_report(invalid_options, tmp_path):
    capture_output(*WRITERS["junit"], result := tmp_path / "result.xml")
    capture_output(*WRITERS["junit"], result, *invalid_options, exit_code=2)
    assert not result.exists()


def get_dataset_command(usage, dataset):
    command, option = usage.split()
    arguments = {
        "continual": [dataset, "--classes-per-step", 1],
        "eval": [DEFAULT_MODEL_PATH, dataset],
        "reproduce": ["mmea-table3", dataset],
    }
    return [command, *arguments.get(command, [dataset]), option]


@pytest.mark.parametrize("output", ["new/out.jpg", "walk/out.jpg"])
@pytest.mark.parametrize(
    "usage", ["train -o", "continual -o", "continual --report", "eval --report", "reproduce -o", "masks --sheet"]
)
def test_output_inside_the_class_directories_is_rejected(usage, output, dataset, tmp_path):
    (dataset / "walk").symlink_to((dataset / "walk").rename(tmp_path / "elsewhere"))
    before = read_tree(tmp_path)
    assert "taken for a class" in capture_output(*get_dataset_command(usage, dataset), dataset / output, exit_code=2)
    assert read_tree(tmp_path) == before


def test_export_inside_the_class_directories_of_the_run_is_rejected(dataset, tmp_path):
    capture_output("train", dataset, "-o", run := tmp_path / "run")
    assert "taken for a class" in capture_output("export", run, "-o", dataset / "models" / "mine.brow", exit_code=2)
    assert not (dataset / "models").exists()


def test_reserved_label_is_rejected_before_training(dataset, tmp_path):
    (dataset / "walk").rename(dataset / "Unknown")
    for usage in ("train -o", "continual -o"):
        assert "reserved" in capture_output(*get_dataset_command(usage, dataset), tmp_path / "run", exit_code=2)
