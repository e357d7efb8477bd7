import gc
import json
import os
import signal
import subprocess
import sys
import weakref
from contextlib import suppress

import pytest

from browline.errors import BrowlineError, InferenceError
from browline.recordings.reader import open_recording
from browline.service.client import connect_service
from browline.state.settings import load_settings
from browline.teaching.store import FILE_NAME
from tests.support.cli import collect_decisions, run_cli, run_cli_json
from tests.support.model_files import write_relabelled_model
from tests.support.service_fixtures import (
    make_route_url,
    open_emulated_sensors,
    send_request,
    start_in_process_service,
    start_service_process,
    wait_until,
)


def start_cli(*args):
    return subprocess.Popen([sys.executable, "-m", "browline", *args], stdout=subprocess.PIPE, text=True)


@pytest.fixture
def full_pipe():
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(write_descriptor, False)
    with suppress(BlockingIOError):
        while os.write(write_descriptor, bytes(4096)):
            pass
    os.set_blocking(write_descriptor, True)
    yield write_descriptor
    os.close(read_descriptor)
    os.close(write_descriptor)


def get_job_phase(service, job_name):
    return service.get_status()["jobs"].get(job_name, {}).get("phase")


def test_teaching_through_the_service_changes_its_decisions(state_directory, tmp_path):
    with start_in_process_service(state_directory) as service:
        service.wearer.activity = "watering-plants"
        result = run_cli("teach", "Gießen 🌱", "--json")
        assert json.loads(result.stdout)["is_new"] and "now, for 30 s" in result.stderr
        wait_until(lambda: service.loop.decision and service.loop.decision.activity == "Gießen 🌱")
        run_cli("backup", tmp_path / "backup")
        for args, expected_labels in [
            (["forget", "gießen🌱"], []),
            (["restore", "backup"], ["Gießen 🌱"]),
            (["undo"], []),
        ]:
            run_cli(*args, cwd=tmp_path)
            assert service.get_status().user_labels == expected_labels
        assert "never taught" in run_cli("forget", "flying", exit_code=2).stderr
        run_cli("teach", "from a file", "--imu", "sim", "--seconds", 12)
        assert service.get_status().user_labels == ["from a file"]
        assert run_cli_json("forget", "--excess-exemplars")["classes"][-1] == "from a file"
        for arguments in (["run"], ["teach", "a"]):
            assert "Leave out --no-rest" in run_cli(*arguments, "--no-rest", exit_code=2).stderr


def test_rejected_or_interrupted_demonstration_changes_nothing(state_directory):
    with start_in_process_service(state_directory) as service:
        client = connect_service(state_directory)
        with pytest.raises(BrowlineError, match="too short"):
            client.send_command("teach", label="a", seconds=1)
        with start_cli("teach", "a", "--seconds", "1800") as teach:
            wait_until(lambda: service.get_status().jobs.get("teach", {}).get("phase") == "demonstrating")
            with send_request(make_route_url(service, "api/teach"), "POST", {"label": "b"}) as response:
                assert response.status == 409
            teach.kill()
        assert "nothing was learnt" in wait_until(lambda: service.get_status().jobs["teach"]["outcome"])["error"]
        assert not client.send_command("classes").payload["taught"]


def test_corrupt_model_leaves_the_current_model_active(state_directory, tmp_path):
    corrupt_path = tmp_path / "damaged.brow"
    corrupt_path.write_bytes(write_relabelled_model(tmp_path / "new.brow", "new-").read_bytes()[:-999])
    with start_in_process_service(state_directory):
        client = connect_service(state_directory)
        with pytest.raises(BrowlineError, match="damaged"):
            client.switch_model(corrupt_path)
        assert client.get_status()["model"]["name"] == "starter.brow" and next(client.listen())


def test_initial_model_is_released_after_a_switch(state_directory, tmp_path):
    with start_in_process_service(state_directory) as service:
        initial_networks = weakref.ref(service.loop.model.networks)
        connect_service(state_directory).switch_model(write_relabelled_model(tmp_path / "new.brow", "new-"))
        gc.collect()
        assert initial_networks() is None


def test_inference_error_activates_the_previous_model(state_directory, tmp_path, caplog):
    def raise_inference_error(_):
        raise InferenceError("onnxruntime failed")

    run_cli("flash", write_relabelled_model(tmp_path / "new.brow", "new-"))
    with start_in_process_service(state_directory) as service:
        assert service.get_status().labels[0].startswith("new-")
        service.loop.model.classifier.predict = raise_inference_error
        wait_until(lambda: service.get_status().model["name"] == "starter.brow")
        assert next(connect_service(state_directory).listen()) and "instead of the flashed model" in caplog.text


def test_service_starts_with_corrupt_state_files(state_directory, caplog):
    state_directory.mkdir()
    for name in (FILE_NAME, "token", "service.sock"):
        (state_directory / name).write_bytes(b"\xff" * 5000)
    with start_in_process_service(state_directory):
        assert next(connect_service(state_directory).listen()) and "only the built-in classes" in caplog.text


def test_commands_share_live_sensors_and_a_late_camera_connects(state_directory, tmp_path, full_pipe):
    """The service's stdout is a full pipe, which must block neither the decisions nor the shutdown."""
    with open_emulated_sensors() as sensors:
        sensors.camera.unplug()
        sensors.imu.play(None)
        with start_service_process(state_directory, *sensors.options, "--json", stdout=full_pipe) as service:
            assert service.get_status()["sensors"]["camera"]["state"] == "lost"
            with pytest.raises(BrowlineError, match="camera is not delivering"):
                service.send_command("teach", label="a")
            sensors.camera.plug()
            run_cli_json("calibrate", "--imu", sensors.imu.source, "--seconds", 4)
            assert sensors.imu.source in load_settings(state_directory).gyro_bias_rad_s
            wait_until(lambda: service.get_status()["sensors"]["camera"]["state"] == "running")
            assert not list(state_directory.rglob("*.mcap"))

            sensors.play_activity("running")
            with start_cli("record", "--label", "running", "-o", tmp_path / "run.mcap", "--json") as record:
                wait_until(lambda: get_job_phase(service, "record") == "recording")
                checks = {check["check"]: check for check in service.send_command("doctor").payload["checks"]}
                assert {"service", "camera rate"} <= checks.keys() and checks["imu rate"]["status"] == "ok"
                assert collect_decisions("--seconds", 2, *sensors.options)
                record.send_signal(signal.SIGINT)
                assert json.load(record.stdout)["samples"] > 100 and record.wait() == 0
            assert open_recording(tmp_path / "run.mcap").sensors == {"camera", "imu"}
            assert "Leave out --model" in run_cli("run", "--model", "other.brow", exit_code=2).stderr
            wait_until(lambda: service.get_status()["activity"])
            assert sensors.imu.open_count == 1
    assert run_cli_json("diary", "--days", 2)["entries"]
    assert run_cli_json("service", "status", exit_code=1) == {"running": False}
