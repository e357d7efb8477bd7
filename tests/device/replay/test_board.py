"""Replay through a serial port to a board under test."""

import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from browline.errors import SensorError
from browline.replay.board import LATENCY_NS, convert_to_log_time
from browline.replay.check import replay
from browline.replay.decision_reader import DecisionReader, ReceivedDecision
from browline.replay.reference import DecisionRecord
from browline.samples import SECOND_NS
from tests.support.cli import run_cli
from tests.support.null_modem import open_null_modem
from tests.support.service_fixtures import wait_until

EXAMPLES = Path(__file__).parents[3] / "examples"
LOG, LABELS = EXAMPLES / "walk-run.csv", EXAMPLES / "walk-run-labels.csv"
LINE = '{"t": 4.5, "activity": "walking", "confidence": 0.9, "sensors": ["imu"]}\n'
EVENT = '{"event": "start", "t": 4.0, "activity": "walking"}\n'
DECISION = DecisionRecord(4.5, "walking", 0.9)


def test_a_board_that_runs_browline_recognises_the_log(tmp_path):
    lines, reference = tmp_path / "board.jsonl", tmp_path / "reference.jsonl"
    replay(LOG, via="file", expect=reference, save_reference=True)
    with open_null_modem() as (host_port, board_port), lines.open("w") as output:
        arguments = ["--via", f"serial:{host_port}", "--expect", reference, "--decisions-from", lines, "--wait", 120]
        command = [sys.executable, "-m", "browline", "replay", LOG, *arguments, "--min-agreement", 0.5, "--json"]
        with subprocess.Popen(map(str, command), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as player:
            assert "Sending" in player.stderr.readline()
            run = [sys.executable, "-m", "browline", "run", "--json", "--imu", f"serial:{board_port}"]
            with subprocess.Popen(run, stdout=output) as board:
                report, stderr = player.communicate()
                board.terminate()
    # The threshold allows for a busy machine. Decisions that are offset by the lead-in would agree in a third at most.
    assert player.returncode == 0, stderr
    assert json.loads(report)["compared"] > 15


def test_board_without_decisions_fails(tmp_path):
    (tmp_path / "short.csv").write_text("\n".join(LOG.read_text().splitlines()[:20]))
    with open_null_modem() as (host_port, _):
        arguments = ["--via", f"serial:{host_port}", "--expect", LABELS, "--decisions-from", "-"]
        process = run_cli("replay", tmp_path / "short.csv", *arguments, input=EVENT, exit_code=1)
    assert "Nothing was compared" in process.stdout


def test_missing_port_is_named_in_the_error(tmp_path):
    with pytest.raises(SensorError, match=r"Cannot open the serial port .*absent"):
        replay(LOG, via=f"serial:{tmp_path}/absent", expect=LABELS, decisions_from=str(tmp_path / "lines"))


def test_board_uptime_is_subtracted_even_if_most_lines_are_delayed():
    start_ns, uptime_s = 500 * SECOND_NS, 7200
    received = [ReceivedDecision(start_ns - SECOND_NS, DecisionRecord(4, "an earlier run", 1))]
    for t, delay_s in [(4, 0.9), (4.5, 0.4), (5, 0.05), (5.5, 2), (9, 0)]:
        received.append(
            ReceivedDecision(
                start_ns + LATENCY_NS + round((t + delay_s) * SECOND_NS), DecisionRecord(uptime_s + t, "a", 1)
            )
        )
    assert [decision.t for decision in convert_to_log_time(received, start_ns, 6 * SECOND_NS)] == [4, 4.5, 5, 5.5]


def test_decisions_from_before_playback_are_ignored():
    stale = [ReceivedDecision(SECOND_NS, DecisionRecord(t, "walking", 1)) for t in (4, 4.5, 5)]
    assert convert_to_log_time(stale, 2 * SECOND_NS, 5 * SECOND_NS) == []


def test_a_file_is_followed_as_it_appears_and_grows(tmp_path):
    with DecisionReader(str(tmp_path / "lines")) as reader, (tmp_path / "lines").open("wb", buffering=0) as file:
        file.write(f"\xff noise\n{EVENT}{LINE}{LINE[:20]}".encode("latin-1"))
        wait_until(lambda: reader.received)
        file.write(LINE[20:].encode())
        wait_until(lambda: len(reader.received) == 2)
        assert [arrival.decision for arrival in reader.received] == [DECISION] * 2


def test_a_named_pipe_is_read_to_its_end(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with DecisionReader(str(tmp_path / "pipe")) as reader:
        (tmp_path / "pipe").write_text(LINE * 3)
        wait_until(lambda: reader.has_ended)
        assert len(reader.received) == 3


def test_server_sent_events_are_read_and_a_refused_token_is_not_shown():
    class EventHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path.endswith("token=right") else 401)
            self.end_headers()
            self.wfile.write(f": hello\n\nevent: decision\ndata: {LINE}\ndata: {EVENT}\n".encode())

    with HTTPServer(("127.0.0.1", 0), EventHandler) as server:
        url = f"http://127.0.0.1:{server.server_port}/events?token="
        with DecisionReader(url + "right") as admitted, DecisionReader(url + "mistyped") as refused:
            server.handle_request()
            server.handle_request()
            wait_until(lambda: admitted.has_ended and refused.has_ended)
    assert [arrival.decision for arrival in admitted.received] == [DECISION]
    assert "401" in str(refused.error)
    assert "mistyped" not in str(refused.error)
