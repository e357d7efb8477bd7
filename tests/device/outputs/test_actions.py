import base64
import json
import socket
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import psutil
import pytest
from msgspec.structs import replace

from browline.decisions import Decision, Event, Gesture
from browline.errors import InputError
from browline.outputs.actions import MAX_QUEUED_MESSAGES, ActionRunner
from browline.state.action_settings import ActionSettings
from browline.state.settings import FILE_NAME, load_settings, save_settings
from tests.support.cli import invoke_cli
from tests.support.service_fixtures import make_route_url, send_request, start_in_process_service, wait_until

LABEL = "a/b?c=d&e#f %41+; $(touch x) '\" {t} 水"
NOD = Gesture("nod", 1.5, 0.9)
APPEND_SCRIPT = """
import json, os, sys
with open(sys.argv[1], "a") as file:
    print(json.dumps([*sys.argv[2:], os.environ["BROWLINE_LABEL"]]), file=file)
"""


@contextmanager
def start_webhook_server():
    """Yield the server's host and port, and its requests. A path that ends in a number selects that status."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.path, self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            with suppress(ConnectionError):
                if self.path.endswith("/endless"):
                    self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Endless: ")
                while self.path.endswith("/endless"):
                    self.wfile.write(b"x")
                    threading.Event().wait(0.05)
                self.send_response(int(self.path[-3:]) if self.path[-3:].isdigit() else 204)
                self.send_header("Location", "/redirected")
                self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def run_actions(actions, messages):
    with ActionRunner(actions) as runner:
        for message in messages:
            runner.send(message)
        wait_until(lambda: not any(status["pending"] for status in runner.get_status()))
    return runner.get_status()


def test_command_receives_matching_events_in_order_with_literal_labels(tmp_path):
    def make_action(name, triggers, *arguments, **options):
        return ActionSettings(
            triggers, command=(sys.executable, "-c", APPEND_SCRIPT, str(tmp_path / name), *arguments), **options
        )

    def read_runs(name):
        return list(map(json.loads, (tmp_path / name).read_text().splitlines()))

    actions = [
        make_action("events", ("start", "end"), "{trigger}", "{label}", "{t}"),
        make_action("nods", "gesture", label="NOD"),
        make_action("separator", "gesture", "--", "{label}", label="-rf"),
    ]
    messages = [Event("start", LABEL, 1), NOD, Decision(2, "nod", 1.0, ("imu",), {}), Event("end", LABEL, 2)]
    statuses = run_actions(actions, [*messages, Gesture("-rf", 3, 0.9), Event("start", "-rf", 4)])
    assert read_runs("events") == [["start", LABEL, "1.000", LABEL], ["end", LABEL, "2.000", LABEL]]
    assert read_runs("nods") == [["nod"]] and read_runs("separator") == [["--", "-rf", "-rf"]]
    assert "like an option" in statuses[0]["error"]


def test_post_encodes_the_label_and_sends_the_event():
    with start_webhook_server() as (address, requests):
        action = ActionSettings(
            "gesture", url=f"http://me:p%40ss@{address}/my hook/{{label}}?label={{label}}&on={{trigger}}"
        )
        (status,) = run_actions([action], [Gesture(LABEL, 1.5, 0.9), Gesture("..", 2, 0.9)])
    ((path, headers, body),) = requests
    assert path == f"/my%20hook/{quote(LABEL, safe='')}?label={quote(LABEL, safe='')}&on=gesture"
    assert headers["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert body == {"gesture": LABEL, "t": 1.5, "confidence": 0.9}
    assert "path segment" in status["error"]


def test_failures_name_their_cause_and_omit_urls_and_arguments(tmp_path, caplog):
    with start_webhook_server() as (address, requests), socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        options_by_cause = {
            "status 500": {"url": f"http://secret:secret@{address}/secret/500"},
            "status 307": {"url": f"http://{address}/secret/307"},
            "timed out after 0.5 s": {"url": f"http://{address}/secret/endless", "timeout_s": 0.5},
            "Connection refused": {"url": f"http://127.0.0.1:{closed_socket.getsockname()[1]}/secret"},
            "exited with status 3": {"command": ("sh", "-c", "echo secret >&2; exit 3")},
            "No such file": {"command": (str(tmp_path / "missing"), "secret")},
        }
        statuses = run_actions([ActionSettings("gesture", **options) for options in options_by_cause.values()], [NOD])
    for cause, status in zip(options_by_cause, statuses, strict=True):
        assert cause in status["error"] and cause in caplog.text and status["failures"] == 1
    assert "secret" not in json.dumps(statuses) + caplog.text
    assert "/redirected" not in [path for path, _, _ in requests]


@pytest.mark.parametrize("timeout_s", [2, 600], ids=["timeout", "shutdown"])
def test_blocked_command_has_a_bounded_queue_delays_no_other_action_and_is_killed(tmp_path, timeout_s):
    pid_path = tmp_path / "pid"
    command = ("sh", "-c", 'sleep 600 & echo $! > "$0"; wait', str(pid_path))
    actions = [
        ActionSettings("gesture", command=command, timeout_s=timeout_s),
        ActionSettings("end", command=("true",)),
    ]
    with ActionRunner(actions) as runner:
        runner.send(NOD)
        child = psutil.Process(int(wait_until(lambda: pid_path.exists() and pid_path.read_text())))
        if timeout_s == 2:
            assert "timed out after 2 s" in wait_until(lambda: runner.get_status()[0]["error"])
        else:
            for message in [NOD] * (MAX_QUEUED_MESSAGES + 3) + [Event("end", "walking", 2)]:
                runner.send(message)
            wait_until(lambda: runner.get_status()[1]["runs"])
            status = runner.get_status()[0]
            assert (status["runs"], status["pending"], status["drops"]) == (0, MAX_QUEUED_MESSAGES + 1, 3)
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [
        ('command = "echo secret"', "must be a list"),
        ("command = []", "must be a list"),
        ('command = ["{label}"]', "whole argument"),
        ('command = ["sh", "-c", "echo secret {label}"]', "BROWLINE_LABEL"),
        ('url = "ftp://127.0.0.1/secret"', "must have the form"),
        ('url = "http://127.0.0.1:secret/"', "must have the form"),
        ('url = "http://{label}/secret"', "path or the query"),
        ('url = "http://127.0.0.1/secret"\ncommand = ["true"]', "exactly one"),
        ("", "exactly one"),
        ('command = ["true"]\ntimeout_s = inf', "timeout_s"),
    ],
)
def test_invalid_action_is_rejected_with_its_index(tmp_path, table, expected_message):
    (tmp_path / FILE_NAME).write_text(f'[[actions]]\non = "start"\n{table}\n')
    with pytest.raises(InputError, match=r"actions\[0\]") as error_info:
        load_settings(tmp_path)
    message = str(error_info.value).replace(str(tmp_path), "")
    assert expected_message in message and "secret" not in message


def test_saving_other_settings_preserves_the_actions(tmp_path):
    text = '[[actions]]\non = "gesture"  # any\ncommand = ["true"]\n\n[[actions]]\non = ["end"]\nurl = "http://127.0.0.1/"\n'
    (tmp_path / FILE_NAME).write_text(text)
    settings = replace(load_settings(tmp_path), imu="i2c:1", exemplar_budget=9).replace_gyro_bias(
        "i2c:1", (0.0, 0.1, 0.0)
    )
    save_settings(tmp_path, settings)
    assert load_settings(tmp_path) == settings and text in (tmp_path / FILE_NAME).read_text()


def test_service_runs_and_reports_actions_and_http_cannot_set_them(state_directory):
    with start_webhook_server() as (address, requests):
        actions = (ActionSettings("start", url=f"http://{address}/secret/503", name="Lamp"),)
        with start_in_process_service(state_directory, actions=actions) as service:
            wait_until(lambda: service.get_status().actions[0]["failures"])
            assert requests[0][2]["event"] == "start"
            assert "Lamp" in (text := invoke_cli("service", "status").stdout) and "status 503" in text
            assert "secret" not in text + invoke_cli("service", "status", "--json").stdout
            body = {"actions": [{"on": "start", "command": ["true"]}]}
            for route, expected_status in [("actions", 404), ("settings", 404), ("refresh", 400)]:
                with send_request(make_route_url(service, f"api/{route}"), "POST", body) as response:
                    assert response.status == expected_status
