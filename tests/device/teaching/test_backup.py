"""A backup is replaced only by one that contains all of its classes and demonstrations."""

import shutil
from pathlib import Path

import pytest

from browline.emulators.wearer import SimulatedWearer
from browline.errors import InputError
from browline.teaching.backup import restore_backup, write_backup
from browline.teaching.class_manager import ClassManager
from browline.teaching.store import FILE_NAME, UNDO_DEPTH, open_transaction
from tests.support.cli import run_cli_json
from tests.support.synthetic_data import make_demonstration


@pytest.fixture
def teach_class(state_directory, default_model):
    def teach_class(label, state=state_directory):
        ClassManager(state, default_model).teach(
            label, make_demonstration(default_model, SimulatedWearer().iter_readings("walking", 14, ("imu",)))
        )

    return teach_class


@pytest.fixture
def backup(teach_class, state_directory, tmp_path):
    teach_class("tea")
    write_backup(state_directory, tmp_path / "backup")
    return tmp_path / "backup"


def assert_backup_rejected(state, backup, cause):
    original_bytes = backup.read_bytes()
    with pytest.raises(InputError, match=cause):
        write_backup(state, backup)
    assert backup.read_bytes() == original_bytes


def test_overwriting_a_class_missing_from_state_requires_replace(backup, teach_class, state_directory):
    (state_directory / FILE_NAME).unlink()
    teach_class("coffee")
    assert_backup_rejected(state_directory, backup, "the class tea")
    assert run_cli_json("backup", backup, "--replace")["classes"] == ["coffee"]


def test_retaught_label_does_not_overwrite_backed_up_demonstrations(backup, teach_class, state_directory):
    (state_directory / FILE_NAME).unlink()
    teach_class("tea")
    teach_class("tea")
    assert_backup_rejected(state_directory, backup, "demonstrations of tea")


def test_undone_demonstration_is_not_overwritten(backup, teach_class, state_directory, default_model):
    teach_class("tea")
    write_backup(state_directory, backup)
    ClassManager(state_directory, default_model).undo()
    assert_backup_rejected(state_directory, backup, "demonstrations of tea")


def test_backup_is_replaced_if_demonstrations_were_only_added(backup, teach_class, tmp_path):
    restore_backup(state := tmp_path / "restored", backup)
    for label in ["tea"] * (UNDO_DEPTH + 1) + ["coffee"]:
        teach_class(label, state)
    assert write_backup(state, backup) == ["tea", "coffee"]


def test_backup_of_version_1_state_is_replaced_after_teaching(teach_class, tmp_path):
    state = shutil.copytree(Path(__file__).parents[2] / "samples" / "state-v1", tmp_path / "old")
    labels = write_backup(state, tmp_path / "backup")
    teach_class(labels[0], state)
    assert write_backup(state, tmp_path / "backup") == labels


def test_state_database_is_not_overwritten_as_a_backup(teach_class, state_directory, tmp_path):
    teach_class("tea")
    copy = shutil.copytree(state_directory, tmp_path / "copy") / FILE_NAME
    assert_backup_rejected(state_directory, copy, "state database")
    with open_transaction(copy) as store:
        assert len(store.history) == 2
