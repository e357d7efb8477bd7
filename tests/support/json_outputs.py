"""Collects the keys of every JSON output, HTTP response and ssh message, through the public interfaces only."""

import json
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import msgspec

from browline.samples import ImuBatch
from tests.support.cli import invoke_cli, invoke_cli_json
from tests.support.service_fixtures import open_emulated_sensors, send_request, start_service_process, wait_until
from tests.support.synthetic_data import write_log, write_wearer_dataset

SAMPLES = Path(__file__).parents[1] / "samples"
MODEL, LOG, VIDEO = SAMPLES / "model-v1.brow", SAMPLES / "walk-run.csv", SAMPLES / "watering.mp4"
MESSAGE_HEADER = struct.Struct("<cI")


def list_key_paths(value, prefix=""):
    """Return each node's path, and `path:type` for each leaf but null. The elements of a list share one path."""
    if isinstance(value, dict):
        return {prefix}.union(*(list_key_paths(child, f"{prefix}.{key}") for key, child in value.items()))
    if isinstance(value, list):
        return {prefix}.union(*(list_key_paths(element, f"{prefix}[]") for element in value))
    type_name = "number" if type(value) in (int, float) else type(value).__name__
    return {prefix} if value is None else {prefix, f"{prefix}:{type_name}"}


def collect_device_outputs(directory):
    state = ["--state", directory / "state"]
    dataset = write_wearer_dataset(directory / "clips", people=2, video=False)
    stationary = ImuBatch.from_values([[0, 0, 9.8, 0.01, 0.02, index % 2 * 1e-3] for index in range(150)])
    wrong_labels = directory / "swapped.labels.csv"
    wrong_labels.write_text("start_s,end_s,label\n0,19,read_book\n")
    commands = {
        "flash": ["flash", MODEL, *state],
        "teach": ["teach", "tea", "--imu", LOG, "--seconds", 8, *state],
        "classes": ["classes", *state],
        "backup": ["backup", directory / "backup", *state],
        "undo": ["undo", *state],
        "restore": ["restore", directory / "backup", *state],
        "rollback": ["rollback", *state],
        "forget": ["forget", "tea", *state],
        "record": ["record", "--imu", LOG, "--fast", "--label", "walking", "--subject", "s1", *state],
        "pull": ["pull", "-o", directory / "pulled", *state],
        "calibrate": ["calibrate", "--imu", write_log(directory / "stationary.csv", stationary), *state],
        "eval": ["eval", MODEL, dataset],
        "inspect model": ["inspect", MODEL],
        "inspect log": ["inspect", LOG],
        "inspect video": ["inspect", VIDEO],
        "inspect recording": ["inspect", SAMPLES / "recording-v1.mcap"],
        "inspect data set": ["inspect", dataset],
        "bench": ["bench", "--imu", LOG, *state],
        "demo": ["demo", "--seconds", 0],
        "service install": ["service", "install", "--imu", "i2c:1", "--user", "nobody", *state],
        "service link": ["service", "link", *state],
    }
    outputs = {name: invoke_cli_json(*arguments) for name, arguments in commands.items()}
    outputs["replay"] = invoke_cli_json("replay", LOG, "--via", "file", "--fast", "--expect", wrong_labels, exit_code=1)
    outputs["service status, stopped"] = invoke_cli_json("service", "status", exit_code=1)
    diary_state = shutil.copytree(SAMPLES / "state-v1", directory / "diary")
    outputs["diary"] = invoke_cli_json("diary", "--day", "2023-11-15", "--days", 3, "--state", diary_state)
    outputs["diary --clear"] = invoke_cli_json("diary", "--clear", "--state", diary_state)
    return outputs


def collect_service_outputs(directory):
    state = ["--state", directory]
    invoke_cli("flash", MODEL, *state)
    with (
        open_emulated_sensors("watering-plants") as sensors,
        start_service_process(directory, *sensors.options) as client,
    ):
        token = invoke_cli_json("service", "link", *state)["token"]

        def request_lines(path, body=None):
            url = f"{client.get_status()['dashboard']}api/{path}"
            with send_request(
                url, "GET" if body is None else "POST", body, Authorization=f"Bearer {token}"
            ) as response:
                return [json.loads(line.removeprefix(b"data:")) for line in response if line.strip(b":\n")]

        def wait_for_job(name):
            wait_until(lambda: client.get_status()["jobs"][name]["outcome"])

        outputs = {"POST record": request_lines("record", {"label": "walking", "seconds": 1})}
        outputs["POST teach, detached"] = request_lines("teach", {"label": "tea", "seconds": 5, "detach": True})
        outputs["GET decisions"] = request_lines("decisions?seconds=3&probabilities=1")
        wait_for_job("teach")
        wait_until(lambda: client.get_status()["activity"])
        outputs["GET events"] = [line for line in request_lines("events?seconds=2") if "confidence" in line]
        outputs["GET status"] = request_lines("status")
        outputs["service status"] = invoke_cli_json("service", "status", *state)
        outputs["GET diary"] = request_lines("diary")
        outputs["GET imu"] = request_lines("imu")
        outputs["doctor"] = json.loads(run_unchecked("doctor", "--json", *state))
        for name, body in {"classes": {}, "stop": {"job": "teach"}, "forget": {"label": "tea"}, "undo": {}}.items():
            outputs[f"POST {name}"] = request_lines(name, body)
        outputs["GET unknown route"] = request_lines("unknown")
    return outputs


def collect_link_outputs(directory):
    """Send the ssh protocol's messages to `browline link`. They are framed here, independently of the product."""
    checksum = invoke_cli_json("inspect", MODEL)["checksum"]
    (directory / "recordings").mkdir(parents=True)
    for name in ("recording-v1.mcap", "recording-v1.labels.txt"):
        shutil.copy(SAMPLES / name, directory / "recordings")
    model = MODEL.read_bytes()
    messages = [(b"C", ["flash", "model.brow", len(model), checksum]), (b"D", model), (b"D", b"")]
    messages += [(b"C", call) for call in (["rollback"], ["recordings"], ["checksum", "recording-v1.mcap"])]
    messages += [(b"C", ["remove", "recording-v1.mcap"]), (b"C", ["read", "recording-v1.mcap", 0])]
    payloads = [(kind, payload if kind == b"D" else msgspec.msgpack.encode(payload)) for kind, payload in messages]
    request = b"".join(MESSAGE_HEADER.pack(kind, len(payload)) + payload for kind, payload in payloads)
    _, greeting, response = run_unchecked("link", "--state", directory, input=request).split(b"\n", 2)
    outputs = {}
    for name in ("flash", "rollback", "recordings", "checksum", "remove", "error"):
        kind, length = MESSAGE_HEADER.unpack_from(response)
        payload, response = response[MESSAGE_HEADER.size :][:length], response[MESSAGE_HEADER.size + length :]
        outputs[f"{greeting.decode()}, {name}"] = {kind.decode(): msgspec.msgpack.decode(payload)}
    return outputs


def collect_host_outputs(directory):
    from tests.support.mask_clips import draw_labelled_scene, invoke_json, write_clips

    dataset = write_wearer_dataset(directory / "clips", people=3, video=False)
    images = write_clips(directory / "images", draw_labelled_scene, people=3, clips=1)
    table = ["reproduce", "mmea-table3", dataset, "--combination", "acc", "--epochs", 1, "-o", directory / "table"]
    return {
        "train": invoke_json("train", dataset, "-o", directory / "run"),
        "export": invoke_json("export", directory / "run", "-o", directory / "model.brow"),
        "continual": invoke_json("continual", dataset, "--classes-per-step", 2),
        "masks": invoke_json("masks", images),
        "reproduce": invoke_json(*table),
    }


def run_unchecked(*arguments, **options):
    command = [sys.executable, "-m", "browline", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, timeout=300, **options).stdout


COLLECTORS = {
    "device": collect_device_outputs,
    "service": collect_service_outputs,
    "link": collect_link_outputs,
    "host": collect_host_outputs,
}
