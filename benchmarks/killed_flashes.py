"""Kills flashes through a real sshd at random times, on the host or on the board, and starts the service after each.

Half of the times are uniform over the entire flash, and half over the part after its first write to the board. The
service is running during one kill in five; a kill on the board then kills it too, as a power loss would.
"""

import random
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from itertools import cycle, product
from pathlib import Path

from benchmarks.common import CLI, create_parser
from browline.model.archive import read_members
from browline.registry.installed_models import list_installed_models
from tests.support.cli import run_cli
from tests.support.model_files import write_relabelled_model
from tests.support.recordings import write_simulated_recording
from tests.support.service_fixtures import start_service_process, wait_until
from tests.support.ssh_server import SshServer

NO_OUTPUT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
USER_LABEL = "watering"


def start_service(server):
    return start_service_process(server.state, "--imu", "sim", **NO_OUTPUT)


def start_flash(server, model_path, wait_for_write):
    existing_paths = set(server.state.glob("models/incoming/*"))
    process = subprocess.Popen([*CLI, "flash", model_path, "--host", server.host], env=server.env, **NO_OUTPUT)
    # The write lasts only milliseconds, so this polls faster than `wait_until`.
    while wait_for_write and process.poll() is None and set(server.state.glob("models/incoming/*")) <= existing_paths:
        time.sleep(0.003)
    return process


def kill_flashes(kill_count, directory, server):
    rng, outcomes, durations_s = random.Random(0), Counter(), {}
    paths = [write_relabelled_model(directory / f"{index}.brow", f"{index} ") for index in range(7)]
    checksums, model_paths = {path: read_members(path)[0] for path in paths}, cycle(paths)
    recording = write_simulated_recording(directory, "watering-plants", 20)
    run_cli("teach", USER_LABEL, "--recording", recording, "--state", server.state)

    def select_new_model():
        installed_checksums = {installed.checksum for installed in list_installed_models(server.state)}
        return next(path for path in model_paths if checksums[path] not in installed_checksums)

    for is_serving, wait_for_write in product((False, True), repeat=2):
        with start_service(server) if is_serving else nullcontext():
            flash, start_s = start_flash(server, select_new_model(), wait_for_write), time.monotonic()
            assert flash.wait() == 0
            durations_s[is_serving, wait_for_write] = time.monotonic() - start_s

    while (index := outcomes.total()) < kill_count:
        side, wait_for_write, is_serving = ("host", "board")[index % 2], index % 4 >= 2, index % 5 == 4
        old_checksum, model_path = list_installed_models(server.state)[0].checksum, select_new_model()
        with start_service(server) if is_serving else nullcontext() as service:
            flash = start_flash(server, model_path, wait_for_write)
            time.sleep(rng.uniform(0, durations_s[is_serving, wait_for_write]))
            is_interrupted = flash.poll() is None and (side == "host" or bool(server.list_login_processes()))
            if side == "host":
                flash.kill()
            else:
                server.kill_logins()
                if service:
                    service.process.kill()
            flash.wait()
            wait_until(lambda: not server.list_login_processes())  # The board completes or aborts the flash.
        if is_interrupted:
            with start_service(server) as service:
                status = service.get_status()
            assert USER_LABEL in status["taught"], f"the user class {USER_LABEL!r} is lost"
            outcomes[side, {old_checksum: "old", checksums[model_path]: "new"}[status["model"]["checksum"]]] += 1

    for (side, version), count in sorted(outcomes.items()):
        print(f"{count:3} killed on the {side:5} -> started with the {version} model")
    run_cli("flash", select_new_model(), "--host", server.host, env=server.env)
    print(f"All {kill_count} started with the user class. Files on the board after one more flash:")
    print(*sorted(path.name for path in server.state.glob("models/**/*") if path.is_file()))


def main():
    parser = create_parser(__doc__)
    parser.add_argument("kill_count", nargs="?", type=int, default=100)
    kill_count = parser.parse_args().kill_count
    with tempfile.TemporaryDirectory() as directory, SshServer(directory) as server:
        kill_flashes(kill_count, Path(directory), server)


if __name__ == "__main__":
    main()
