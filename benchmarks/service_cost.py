"""Measures the service's CPU and memory on emulated live sensors, and the gaps in its output during flashes under load.

A class is taught first, so that the camera is in use. The IMU emulator runs in this process and is not counted; the
camera emulator runs in the service's camera process, and is counted. The exit status is 1 if a measurement exceeds
--max-cpu-ms or --max-memory-mb, or if an IMU sample is dropped.
"""

import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import CLI, create_parser, enforce_budget
from browline.decisions import Decision
from browline.recordings.reader import open_recording
from browline.samples import ImuBatch
from browline.service.service import MAINTENANCE_INTERVAL_S
from tests.support.cli import run_cli, run_cli_json
from tests.support.model_files import write_relabelled_model
from tests.support.service_fixtures import open_emulated_sensors, open_phone_page, start_service_process, wait_until
from tests.support.ssh_server import SshServer


def list_process_tree(process):
    return [process, *process.children(recursive=True)]


def read_cpu_ms(process):
    """Read the scheduler's nanosecond counter, because `cpu_times` has a resolution of 10 ms."""
    threads = Path(f"/proc/{process.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e6


def iter_cpu_violations(title, process, budget):
    """Print the CPU time per second of the process tree: the total, then each process, the parent first."""
    processes = list_process_tree(process)
    start_ms = np.array(list(map(read_cpu_ms, processes)))
    time.sleep(budget.seconds)
    cpu_ms = (np.array(list(map(read_cpu_ms, processes))) - start_ms) / budget.seconds
    print(f"{title}: CPU {cpu_ms.sum():.1f} ms/s {cpu_ms.round(1)}")
    if cpu_ms.sum() > budget.max_cpu_ms:
        yield f"{title}: CPU is {cpu_ms.sum():.1f} ms/s; the limit is {budget.max_cpu_ms:g}"


def iter_memory_violations(title, process, budget):
    """PSS is lower when other programs map the same libraries, so the budget applies to PSS with nothing shared."""
    pss_bytes, anonymous_bytes, bytes_by_file = 0, 0, Counter()
    for member in list_process_tree(process):
        for mapping in member.memory_maps():
            if not Path(mapping.path).name.startswith("scene-"):  # the emulated camera's images
                pss_bytes, anonymous_bytes = pss_bytes + mapping.pss, anonymous_bytes + mapping.anonymous
                bytes_by_file[mapping.path] = max(bytes_by_file[mapping.path], mapping.rss - mapping.anonymous)
    unshared_mb = (anonymous_bytes + bytes_by_file.total()) / 1e6
    print(f"{title}: PSS {pss_bytes / 1e6:.0f} MB, or {unshared_mb:.0f} MB with nothing shared")
    if unshared_mb > budget.max_memory_mb:
        yield f"{title}: memory is {unshared_mb:.0f} MB; the limit is {budget.max_memory_mb:g}"


def measure_process(title, process, budget):
    """Print the CPU and memory use, and return the budget violations."""
    return [*iter_cpu_violations(title, process, budget), *iter_memory_violations(title, process, budget)]


def flash_under_load(board, service, directory, flash_count):
    """Return the number of dropped IMU samples."""
    timestamps = []

    def collect_timestamps():
        decisions = (message for message in service.listen() if isinstance(message, Decision))
        timestamps.extend((time.monotonic(), decision.t) for decision in decisions)

    threading.Thread(target=collect_timestamps, daemon=True).start()
    busy_loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(psutil.cpu_count())]
    try:
        service.send_command("record", detach=True, path=str(directory / "recording.mcap"))
        for index in range(flash_count):
            model_path = write_relabelled_model(directory / f"{index}.brow", f"{index} ")
            run_cli("flash", model_path, "--host", board.host, env=board.env)
        time.sleep(2)
        service.send_command("stop", job="record")
        wait_until(lambda: service.get_status()["jobs"]["record"]["outcome"])
    finally:
        for process in busy_loops:
            process.kill()
    readings = open_recording(directory / "recording.mcap").iter_readings()
    samples = ImuBatch.concatenate([reading for reading in readings if isinstance(reading, ImuBatch)])
    arrival_gap_s, t_gap_s = np.diff(timestamps, axis=0).max(axis=0)
    drop_count = service.get_status()["sensors"]["imu"]["drops"]
    print(
        f"{flash_count} flashes over ssh, with a viewer, a recording and {len(busy_loops)} busy loops: "
        f"decisions arrive at most {arrival_gap_s:.2f} s apart, and t steps by at most {t_gap_s:.2f} s; "
        f"{len(samples)} IMU samples, at most {np.diff(samples.t_ns).max() / 1e6:.0f} ms apart (the period is 20), "
        f"{drop_count} dropped"
    )
    return drop_count


def main():
    parser = create_parser(__doc__)
    parser.add_argument("seconds", nargs="?", type=float, default=60, help="the duration of each CPU measurement")
    parser.add_argument("--flashes", type=int, default=3)
    parser.add_argument("--max-cpu-ms", type=float, default=100, help="per second; default: %(default)s")
    parser.add_argument("--max-memory-mb", type=float, default=256, help="default: %(default)s, half the board's RAM")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        SshServer(directory) as board,
        open_emulated_sensors("watering-plants") as sensors,
    ):
        run_cli("teach", "watering", "--imu", "sim", "--camera", "sim", "--state", board.state)
        command = [*CLI, "run", "--json", "--state", board.state, *sensors.options]
        with psutil.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                process.stdout.readline()
                violations = measure_process("`run`, which has no dashboard", process, arguments)
            finally:
                process.terminate()
        with start_service_process(board.state, *sensors.options) as service:
            process = psutil.Process(service.process.pid)
            next(service.listen())
            violations += measure_process("The service with no viewer", process, arguments)
            with open_phone_page() as page:
                page.goto(run_cli_json("service", "link", "--state", board.state)["url"])
                violations += measure_process("The service with one viewer", process, arguments)
                if drop_count := flash_under_load(board, service, Path(directory), arguments.flashes):
                    violations.append(f"{drop_count} IMU samples were dropped; the limit is 0")
                violations += iter_memory_violations("After the flashes", process, arguments)
                time.sleep(MAINTENANCE_INTERVAL_S + 1)
                violations += iter_memory_violations("After releasing free memory", process, arguments)
    enforce_budget(violations)


if __name__ == "__main__":
    main()
