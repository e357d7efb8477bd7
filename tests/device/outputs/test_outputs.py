import getpass
import json
import re
import runpy
import socket
import subprocess
import threading
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from paho.mqtt import subscribe
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from browline.decisions import NOT_WORN, Decision, Event, Gesture
from browline.errors import InputError
from browline.outputs.broadcast import MAX_BACKLOG, Broadcast
from browline.outputs.home_assistant import make_discovery_messages
from browline.outputs.json_lines import encode_message, write_json_line
from browline.outputs.mqtt import MAX_QUEUED_EVENTS, Broker, MqttOutput, sanitise_topic_level
from browline.outputs.terminal import print_json, print_readable
from browline.replay.decision_reader import DecisionReader
from browline.service.client import connect_service
from tests.support.executables import require_executable
from tests.support.model_files import write_relabelled_model
from tests.support.service_fixtures import make_route_url, send_request, start_in_process_service, teach_nod, wait_until

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_stdout_and_file_descriptor_outputs_write_the_same_bytes(capfd):
    decision = Decision(1.5, "Gießen", 0.25, ("camera", "imu"), {})
    print_json(decision)
    write_json_line(1, decision)
    expected = '{"t": 1.5, "activity": "Gießen", "confidence": 0.25, "novelty": 0.0, "sensors": ["camera", "imu"]}\n'
    assert capfd.readouterr().out == 2 * expected


def test_terminal_names_unknown_not_worn_faults_and_gestures(capsys):
    print_readable(Decision(1, None, 0.3, ("imu",), {}, faults={"camera": "covered"}))
    print_readable(Decision(2, NOT_WORN, 1.0, ("imu",), {}))
    print_readable(Gesture("nod", 62.3, 0.93))
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        "0:01.0 (unknown) [camera: covered] 30% imu",
        "0:02.0 (not worn) ########## 100% imu",
        "1:02.3 gesture: nod (93%)",
    ]


def test_blocked_subscriber_drops_its_oldest_messages_and_failing_one_is_logged_once(caplog):
    broadcast, released, delivered = Broadcast(), threading.Event(), []
    messages = [Event("start", "a", t) for t in range(3 * MAX_BACKLOG)]
    with (
        broadcast.deliver_in_thread("stuck", lambda message: released.wait() and delivered.append(message)),
        broadcast.deliver_in_thread("failing output", lambda message: 1 / 0),
        broadcast.subscribe(lambda: None) as subscription,
    ):
        for message in messages:
            broadcast.publish(message)
            assert list(subscription.drain_queue()) == [message]
        assert broadcast.dropped_count >= 2 * MAX_BACKLOG - 1
        released.set()
    assert delivered[-MAX_BACKLOG:] == messages[-MAX_BACKLOG:] and len(delivered) <= MAX_BACKLOG + 1
    assert caplog.text.count("failing output fails") == 1


def test_every_stream_carries_the_same_decisions(state_directory):
    with (
        start_in_process_service(state_directory) as service,
        DecisionReader(make_route_url(service, "api/events")) as replay,
        send_request(make_route_url(service, "api/events")) as events,
        send_request(make_route_url(service, "api/decisions")) as lines,
    ):
        wait_until(lambda: replay.received)
        decisions = list(
            islice(
                (message for message in connect_service(state_directory).listen() if not isinstance(message, Event)), 9
            )
        )
        assert set(np.diff([decision.t for decision in decisions])) == {0.5}
        last = decisions[-1]
        assert last.probabilities[last.activity] == pytest.approx(last.confidence, abs=1e-4)
        assert last.groups == service.loop.model.classifier.taxonomy.groups
        assert events.headers["Content-Type"] == "text/event-stream"
        assert last.to_json() in (json.loads(line[6:]) for line in events if line.startswith(b"data: "))
        assert last.to_json() in (json.loads(line) for line in lines if line.strip())
        wait_until(
            lambda: (
                (last.t, last.activity) in [(entry.decision.t, entry.decision.activity) for entry in replay.received]
            )
        )


def test_the_example_prints_events_until_the_service_stops(state_directory, capsys):
    with start_in_process_service(state_directory) as service:
        example = threading.Thread(target=runpy.run_path, args=[str(EXAMPLES / "listen.py")])
        example.start()
        service.wearer.activity = "running"
        wait_until(lambda: "starts" in capsys.readouterr().out)
    example.join(30)
    assert not example.is_alive()


def test_gpio_example_drives_its_mock_pins(state_directory, monkeypatch):
    gpiozero = pytest.importorskip("gpiozero")
    from gpiozero.pins.mock import MockFactory

    monkeypatch.setattr(gpiozero.Device, "pin_factory", factory := MockFactory())
    gesture_pin, activity_pin = factory.pin("GPIO17"), factory.pin("GPIO27")
    teach_nod(state_directory)
    with start_in_process_service(state_directory) as service:
        service.wearer.activity = "running"
        example = threading.Thread(target=runpy.run_path, args=[str(EXAMPLES / "gpio_leds.py")])
        example.start()
        wait_until(lambda: (event := service.loop.start_event) and event.activity == "running")
        service.wearer.activity = "walking"
        wait_until(lambda: activity_pin.state)
        assert not gesture_pin.state
        service.wearer.gesture = "nod"
        wait_until(lambda: [entry.state for entry in gesture_pin.states[:4]] == [False, True, False, True])
        service.wearer.activity, service.wearer.gesture = "running", None
        wait_until(lambda: not activity_pin.state)
    example.join(30)
    assert not example.is_alive()


@contextmanager
def start_mosquitto(directory, port):
    config = directory / "mosquitto.conf"
    config.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nuser {getpass.getuser()}\n")
    with subprocess.Popen([require_executable("mosquitto"), "-c", config], stderr=subprocess.PIPE) as broker:
        try:
            assert any(b" running" in line for line in broker.stderr)
            received, client = [], Client(CallbackAPIVersion.VERSION2)
            client.on_message = lambda _client, _data, message: received.append((message.topic, message.payload))
            subscribed = threading.Event()
            client.on_subscribe = lambda *_: subscribed.set()
            client.connect("127.0.0.1", port)
            client.subscribe("#")
            client.loop_start()
            assert subscribed.wait(60)
            yield received
            client.disconnect()
            client.loop_stop()
        finally:
            broker.kill()


def test_mqtt_waits_for_its_broker_and_keeps_labels_out_of_topics(state_directory, tmp_path, caplog):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        with start_in_process_service(
            state_directory, mqtt=f"mqtt://127.0.0.1:{port}/home/glasses", mqtt_discovery_prefix=""
        ) as service:
            service.wearer.activity = "running"
            connect_service(state_directory).switch_model(write_relabelled_model(tmp_path / "odd.brow", "#/+/"))
            wait_until(lambda: "cannot be reached" in caplog.text and service.loop.start_event)
            reserved.close()
            with start_mosquitto(tmp_path, port) as received:
                wait_until(lambda: "home/glasses/decision" in dict(received))
                service.wearer.activity = "walking"
                wait_until(lambda: b'"#/+/' in dict(received).get("home/glasses/event", b""))
                assert dict(received).keys() == {f"home/glasses/{name}" for name in ("status", "decision", "event")}
                assert dict(received)["home/glasses/status"] == b"online"
                assert "confidence" in json.loads(dict(received)["home/glasses/decision"])


def test_mqtt_goes_online_after_a_long_outage_and_drops_the_oldest_events(tmp_path):
    events = [Event("start", "queued", t) for t in range(MAX_QUEUED_EVENTS + 44)]
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
    with start_mosquitto(tmp_path, port) as received:
        broadcast = Broadcast()
        output = MqttOutput(Broker("127.0.0.1", port, "glasses"), broadcast.count_output_drop)
        for event in events[:-1]:  # not connected yet, as during an outage
            output.send(event)
        with output:
            wait_until(lambda: sum(topic == "glasses/event" for topic, _ in received) == MAX_QUEUED_EVENTS)
            output.send(events[-1])  # the last event before a shutdown is delivered too
        wait_until(lambda: dict(received)["glasses/status"] == b"offline")
    assert [payload for topic, payload in received if topic == "glasses/status"] == [b"online", b"offline"]
    assert [payload for topic, payload in received if topic == "glasses/event"] == list(
        map(encode_message, events[43:])
    )
    assert broadcast.dropped_count == 43


def test_home_assistant_discovery_follows_the_gestures_and_its_templates_parse_the_messages(state_directory, tmp_path):
    jinja2, label = pytest.importorskip("jinja2"), 'a/#+ {{ 1 }} "é"'
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]

    def get_configs():
        payloads = [payload for topic, payload in dict(received).items() if topic.endswith("/config") and payload]
        return {config["name"]: config for config in map(json.loads, payloads)}

    def render_states(name):
        config = get_configs()[name]
        payloads = [payload for topic, payload in received if topic == config["state_topic"]]
        template = jinja2.Template(config["value_template"])
        return [state for payload in payloads if (state := template.render(value_json=json.loads(payload)))]

    with (
        start_mosquitto(tmp_path, port) as received,
        start_in_process_service(state_directory, mqtt=f"mqtt://127.0.0.1:{port}/home/my.glasses") as service,
    ):
        wait_until(lambda: get_configs().keys() == {"Activity", "Activity event"})
        wait_until(lambda: "walking" in render_states("Activity"))
        teach_nod(state_directory, label)
        service.model_manager.refresh_classes()
        service.wearer.gesture = "nod"
        assert wait_until(lambda: get_configs().get("Gesture"))["event_types"] == [label]
        assert {json.loads(state)["event_type"] for state in wait_until(lambda: render_states("Gesture"))} == {label}
        events = list(map(json.loads, render_states("Activity event")))
        assert events[0] == {"event_type": "start", "activity": "walking"}
        assert {event["event_type"] for event in events} <= set(get_configs()["Activity event"]["event_types"])
        assert len({config["unique_id"] for config in get_configs().values()}) == 3
        assert all(dict(received)[config["availability_topic"]] == b"online" for config in get_configs().values())

        retained_message = subscribe.simple("homeassistant/sensor/#", hostname="127.0.0.1", port=port)
        assert retained_message.retain
        connect_service(state_directory).send_command("forget", label=label)
        wait_until(lambda: "Gesture" not in get_configs())
    pattern = r"home/my\.glasses/(status|decision|event)|homeassistant/(sensor|event)/[a-zA-Z0-9_-]+/config"
    assert all(re.fullmatch(pattern, topic) for topic, _ in received)
    assert make_discovery_messages("ha", "a/b", []).keys().isdisjoint(make_discovery_messages("ha", "a_b", []))


def test_broker_url_is_parsed_and_errors_omit_the_password():
    assert Broker.from_url("mqtts://me:p%40ss@hub/a/b/") == Broker("hub", 8883, "a/b", True, "me", "p@ss")
    assert sanitise_topic_level("pi/#+ $é") == "pi_____é"
    for invalid_url in ("hub", "http://hub:1", "mqtt://", "mqtt://me:secret@hub:x", "mqtt://hub/a/+", "mqtt://hub/a/#"):
        with pytest.raises(InputError) as error_info:
            Broker.from_url(invalid_url)
        assert "secret" not in str(error_info.value)
