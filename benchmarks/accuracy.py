"""Measures int8 test accuracy on each data set, through `train`, `export` and `eval` with default options.

Every run trains from scratch with an empty feature cache, and replaces OUTPUT_DIRECTORY/NAME.brow.
"""

import os
import resource
import tempfile
from pathlib import Path

from benchmarks.common import create_parser, get_data_path
from tests.support.cli import run_cli_json

# The data set's name, then the options of `train`.
CASES = {
    "glasses-imu": ("glasses-imu",),
    "utd-mhad": ("utd-mhad",),
    "finger-gestures": ("finger-gestures",),
    "kitchen-stills": ("kitchen-stills",),
    "utd-mhad-video": ("utd-mhad", "--modalities", "rgb"),
    "utd-mhad-imu": ("utd-mhad", "--modalities", "acc,gyro"),
}


def get_children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_case(name, model_path, temporary_directory):
    env = os.environ | {"BROWLINE_CACHE": str(temporary_directory / "cache")}

    def run_command(*arguments):
        """Return the command's JSON output and its CPU time in seconds."""
        start_cpu_s = get_children_cpu_s()
        return run_cli_json(*arguments, env=env, timeout=None), get_children_cpu_s() - start_cpu_s

    dataset_name, *options = CASES[name]
    dataset, run_directory = get_data_path(dataset_name), temporary_directory / "run"
    _, train_cpu_s = run_command("train", dataset, "-o", run_directory, *options)
    export, export_cpu_s = run_command("export", run_directory, "-o", model_path)
    print(
        f"{name}: train {train_cpu_s:.0f} s of CPU, export {export_cpu_s:.0f} s; cross-validated "
        f"{export['float_accuracy']:.1%} float, {export['int8_accuracy']:.1%} int8"
    )
    scores, _ = run_command("eval", model_path, dataset)
    low, high = scores["accuracy_interval"]
    print(f"{name}: test {scores['accuracy']:.1%} ({low:.1%} to {high:.1%}) of {scores['clips']} clips", flush=True)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("names", nargs="*", choices=CASES, help="default: all")
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or CASES:
        with tempfile.TemporaryDirectory() as directory:
            measure_case(name, arguments.output_directory / f"{name}.brow", Path(directory))


if __name__ == "__main__":
    main()
