"""Sends SIGKILL to `teach`, `forget` and `undo` at random times, and asserts that each change is atomic."""

import os
import random
import shutil
import signal
import sqlite3
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from benchmarks.common import create_parser
from browline.emulators.wearer import SimulatedWearer
from browline.model.archive import DEFAULT_MODEL_PATH, load_model
from browline.teaching.class_manager import ClassManager
from browline.teaching.store import FILE_NAME, open_transaction
from tests.support.synthetic_data import make_demonstration


def read_observable_state(state_directory, model):
    """Open the state as a command does, which rolls back an incomplete transaction, and return its contents."""
    manager = ClassManager(state_directory, model)
    prediction = manager.load_personalised_model().classifier.predict(model.self_test_reference)
    with open_transaction(state_directory / FILE_NAME) as store:
        exemplars = [
            store.read_exemplar(exemplar_id)
            for stored_class in store.current_snapshot.classes
            for exemplar_id in stored_class.exemplar_ids
        ]
        descriptions = [snapshot.description for snapshot in store.history]
    with closing(sqlite3.connect(state_directory / FILE_NAME)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return manager.list_classes(), prediction.probabilities.tolist(), exemplars, descriptions


def kill_commands(directory, kill_count):
    """Count the kills after which each command is done or rolled back, and those that interrupted a transaction."""
    model, rng = load_model(DEFAULT_MODEL_PATH), random.Random(0)
    demonstrations = [
        make_demonstration(model, SimulatedWearer(seed).iter_readings("watering-plants", 20)) for seed in range(3)
    ]
    template_directory, state_directory = directory / "template", directory / "state"
    ClassManager(template_directory, model).teach("first", demonstrations[0])
    ClassManager(template_directory, model).teach("second", demonstrations[1])
    commands = {
        "teach": lambda: ClassManager(state_directory, model).teach("third", demonstrations[2]),
        "forget": lambda: ClassManager(state_directory, model).forget("first"),
        "undo": lambda: ClassManager(state_directory, model).undo(),
    }

    def fork_command(command):
        """A forked child has no modules to import, so every kill interrupts the command's own work."""
        shutil.rmtree(state_directory, ignore_errors=True)
        shutil.copytree(template_directory, state_directory)
        if not (child_pid := os.fork()):
            try:
                command()
            finally:
                os._exit(0)
        return child_pid, time.monotonic()

    before, outcomes = read_observable_state(template_directory, model), Counter()
    for index, (name, command) in enumerate(commands.items()):
        child_pid, start_s = fork_command(command)
        os.waitpid(child_pid, 0)
        duration_s, after = time.monotonic() - start_s, read_observable_state(state_directory, model)
        assert after != before, f"{name} did not change the state"
        for _ in range(index, kill_count, len(commands)):
            child_pid, _ = fork_command(command)
            time.sleep(rng.uniform(0, duration_s))
            os.kill(child_pid, signal.SIGKILL)
            os.waitpid(child_pid, 0)
            outcomes["with an open journal"] += (state_directory / f"{FILE_NAME}-journal").exists()
            actual = read_observable_state(state_directory, model)
            assert actual in (before, after), f"{name} left a partial change"
            outcomes[f"{name} {'done' if actual == after else 'not done'}"] += 1
    return outcomes


def main():
    parser = create_parser(__doc__)
    parser.add_argument("kill_count", nargs="?", type=int, default=200)
    with tempfile.TemporaryDirectory() as directory:
        print(dict(kill_commands(Path(directory), parser.parse_args().kill_count)))


if __name__ == "__main__":
    main()
