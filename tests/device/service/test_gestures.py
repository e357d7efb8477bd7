"""Teaches and receives gestures through the command line, the Python API and the service."""

import json
import logging
from contextlib import closing
from itertools import islice

import numpy as np
import pytest

from browline import BrowlineError, Decision, Event, Gesture, Glasses, with_events
from browline.emulators.wearer import SimulatedWearer
from browline.samples import SECOND_NS, ImuBatch
from browline.service.client import connect_service
from tests.support.cli import invoke_cli, invoke_cli_json, run_cli
from tests.support.service_fixtures import make_route_url, send_request, start_in_process_service


def write_imu_log(path, readings):
    samples = ImuBatch.concatenate(list(readings))
    header = "time_s,ax (m/s^2),ay (m/s^2),az (m/s^2),gx (rad/s),gy (rad/s),gz (rad/s)"
    np.savetxt(
        path, np.column_stack([samples.t_ns / SECOND_NS, samples.values]), "%.5f", ",", header=header, comments=""
    )
    return path


@pytest.fixture(scope="module")
def walking_log(tmp_path_factory):
    readings = SimulatedWearer(2).iter_readings("walking", 16, ["imu"], [(5, "nod"), (11, "nod")])
    return write_imu_log(tmp_path_factory.mktemp("logs") / "walking.csv", readings)


def test_commands_teach_a_gesture_and_print_it_only_with_events(state_directory, tmp_path, walking_log):
    log = write_imu_log(tmp_path / "nods.csv", SimulatedWearer().iter_gesture_demonstration())
    assert "--gesture" in invoke_cli("teach", "nod", log, exit_code=2).output
    assert invoke_cli_json("teach", "nod", "--gesture", "--imu", log)["repetitions"] == 5
    assert invoke_cli_json("teach", "nod", "--gesture", log)["total_repetitions"] == 10
    command = ["run", "--imu", walking_log, "--fast"]
    assert "gesture" not in run_cli(*command, "--json").stdout
    assert run_cli(*command, "--json", "--events").stdout.count('{"gesture": "nod"') == 2


def test_api_yields_gestures_only_on_request(state_directory, tmp_path, walking_log):
    glasses = Glasses(state=state_directory)
    with pytest.raises(BrowlineError, match="not learnt"):
        glasses.teach("nod", imu=walking_log, gesture=True)
    log = write_imu_log(tmp_path / "nods.csv", SimulatedWearer().iter_gesture_demonstration())
    assert glasses.teach("nod", imu=log, gesture=True).repetition_count == 5
    messages = list(with_events(glasses.recognise(imu=walking_log, gestures=True)))
    assert [message.t for message in messages if isinstance(message, Gesture)] == pytest.approx([6.4, 12.4], abs=0.4)
    assert [message for message in messages if isinstance(message, Decision)] == list(
        glasses.recognise(imu=walking_log)
    )
    batches = list(SimulatedWearer().iter_gesture_demonstration())
    assert sum(isinstance(item, Gesture) for item in glasses.recognise_readings(imu=batches, gestures=True)) == 5
    assert all(isinstance(item, Decision) for item in glasses.recognise_readings(imu=batches))


def test_service_counts_repetitions_and_streams_gestures(state_directory, caplog):
    caplog.set_level(logging.INFO)
    with start_in_process_service(state_directory) as service:
        service.wearer.gesture, client = "nod", connect_service(state_directory)
        with closing(client.listen()) as messages:
            next(message for message in messages if message.t > 13)  # the demonstrations have begun
        assert client.send_command("teach", label="nod", gesture=True).payload["repetitions"] >= 5
        assert "Repetitions: 3" in caplog.text and client.get_status()["gestures"] == ["nod"]
        with (
            send_request(make_route_url(service, "api/events")) as events,
            closing(client.listen()) as default_messages,
            closing(client.listen(gestures=True)) as all_messages,
        ):
            assert {type(message) for message in islice(default_messages, 40)} <= {Decision, Event}
            gesture = next(message for message in all_messages if isinstance(message, Gesture))
            assert gesture.to_json() in (json.loads(line[6:]) for line in events if line.startswith(b"data: "))
