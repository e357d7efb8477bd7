"""Measures the commands, the Python API and the dashboard's routes on a typical input and on a larger one.

The inputs are generated. The exit status is 1 if CPU time or peak memory grows faster than the input.
"""

import os
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks.common import CLI, ROOT, create_parser, enforce_budget
from browline.diary.store import Diary, DiaryEntry
from browline.emulators.wearer import SimulatedWearer
from browline.model.archive import DEFAULT_MODEL_PATH
from tests.support.service_fixtures import make_route_url, send_request, start_in_process_service, wait_until
from tests.support.synthetic_data import write_log, write_video_and_log, write_wearer_dataset

API_SCRIPT = "import browline, sys; list(browline.Glasses().recognise(imu=sys.argv[1]))"
ROUTES = ("", "api/status", "api/camera.jpg", "api/imu", "api/diary", "api/diary.csv")
# A child inherits its parent's ru_maxrss, so each command is started from this small intermediate process.
RUSAGE_SCRIPT = """import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)
sys.exit(status != 0)"""


def measure_command(directory, command):
    """Return the CPU time in seconds and the peak memory in MB."""
    env = os.environ | {"BROWLINE_STATE": str(directory / "state"), "BROWLINE_CACHE": str(directory / "cache")}
    wrapped_command = [sys.executable, "-c", RUSAGE_SCRIPT, *map(str, command)]
    result = subprocess.run(wrapped_command, cwd=directory, env=env, capture_output=True, text=True)
    assert not result.returncode, result.stderr
    return tuple(map(float, result.stdout.split()))


def fill_diary(diary, entry_count):
    midnight = time.mktime((*time.localtime()[:3], 0, 0, 0, 0, 0, -1))
    for index in range(entry_count):
        diary.add_entry(DiaryEntry(f"activity {index % 15}", midnight + 10 * index, midnight + 10 * index + 9))


def iter_commands(directory, scale):
    """Write the inputs and yield (title, command). A command may depend on the outputs of earlier ones."""
    log = write_log(directory / "log.csv", SimulatedWearer().simulate_activity("walking", 60 * scale)[0])
    yield "the API, 1 min log", [sys.executable, "-c", API_SCRIPT, log]
    pair = write_video_and_log(directory, "watering-plants", 30 * scale)
    write_wearer_dataset(directory / "set", people=3 * scale)
    with Diary(directory / "state") as diary:
        fill_diary(diary, 500 * scale)
    for title, arguments in {
        "inspect, 1 min log": ["inspect", log],
        "run, 1 min log": ["run", "--imu", log, "--fast"],
        "replay, 1 min log": ["replay", log, "--via", "mpu6050", "--expect", "r.jsonl", "--save-reference", "--fast"],
        "teach, 30 s pair": ["teach", "watering", *pair],
        "run, 30 s pair": ["run", *pair, "--fast"],
        "record, 30 s pair": ["record", *pair, "--fast", "--label", "watering"],
        "calibrate, 30 s pair": ["calibrate", *pair],
        "pull": ["pull", "-o", "pulled"],
        "classes": ["classes"],
        "backup": ["backup", "backup.sqlite"],
        "restore": ["restore", "backup.sqlite"],
        "undo": ["undo"],
        "diary, 500 entries": ["diary", "--csv", "diary.csv"],
        "inspect, 18 clips": ["inspect", "set"],
        "train, 18 clips": ["train", "set", "-o", "run", "--backbone", "sketch"],
        "export": ["export", "run", "-o", "model.brow"],
        "eval": ["eval", "model.brow", "set", "--report", "report"],
        "continual": ["continual", "set", "--classes-per-step", 2, "--backbone", "sketch"],
        "flash": ["flash", "model.brow"],
        "rollback": ["rollback"],
        "forget": ["forget", "watering"],
    }.items():
        yield title, [*CLI, *arguments]


def measure_first_line_s(arguments):
    start_s = time.perf_counter()
    with subprocess.Popen([*CLI, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        line = process.stdout.readline()
        process.kill()
        assert line, f"{arguments} printed nothing"
        return time.perf_counter() - start_s


def print_startup_times(state_directory, repeat_count):
    log = ROOT / "examples" / "walk-run.csv"
    run = ["run", "--imu", log, "--model", DEFAULT_MODEL_PATH, "--state", state_directory, "--json"]
    for title, arguments, count in (
        ("--help", ["--help"], repeat_count),
        ("the first decision, --fast", [*run, "--fast"], repeat_count),
        ("the first decision in real time, with a window of 8 s", run, 1),
    ):
        print(f"{title}: {median(measure_first_line_s(arguments) for _ in range(count)):.2f} s")


def measure_route_ms(service, path):
    start_s = time.perf_counter()
    with send_request(make_route_url(service, path)) as response:
        assert response.read() and response.status == 200, path
    return 1000 * (time.perf_counter() - start_s)


def print_route_times(state_directory, scale, repeat_count):
    with start_in_process_service(state_directory, ("camera", "imu")) as service, Diary(state_directory) as diary:
        wait_until(lambda: service.loop.decision)
        for entry_count in (500, 500 * (scale - 1)):
            fill_diary(diary, entry_count)
            times_ms = {path: median(measure_route_ms(service, path) for _ in range(repeat_count)) for path in ROUTES}
            summary = ", ".join(f"/{path} {time_ms:.1f}" for path, time_ms in times_ms.items())
            print(f"ms with {entry_count} more diary entries: {summary}", flush=True)


def measure_commands(directory, scale, max_count):
    commands = islice(iter_commands(directory, scale), max_count)
    return {title: measure_command(directory, command) for title, command in commands}


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--scale", type=int, default=10, help="the larger input's size over the typical one's")
    parser.add_argument("--repeats", type=int, default=9, help="the samples of each median")
    parser.add_argument("--commands", type=int, help="measure only the first N commands")
    arguments = parser.parse_args()
    scale, violations = arguments.scale, []
    with tempfile.TemporaryDirectory() as directory:
        print_startup_times(directory, arguments.repeats)
        print_route_times(Path(directory, "service"), scale, arguments.repeats)
        typical_costs = measure_commands(Path(directory, "typical"), 1, arguments.commands)
        large_costs = measure_commands(Path(directory, "large"), scale, arguments.commands)
    print(f"| Typical input | CPU s | At {scale} times | Peak MB | At {scale} times |\n|---|---|---|---|---|")
    for title, (cpu_s, peak_mb) in typical_costs.items():
        large_cpu_s, large_peak_mb = large_costs[title]
        print(f"| {title} | {cpu_s:.1f} | {large_cpu_s:.1f} | {peak_mb:.0f} | {large_peak_mb:.0f} |")
        if (growth := max(large_cpu_s / cpu_s, large_peak_mb / peak_mb)) > scale:
            violations.append(f"{title}: the cost grows {growth:.1f} times on {scale} times the input")
    enforce_budget(violations)


if __name__ == "__main__":
    main()
