import base64
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from mcap.reader import make_reader

from browline.emulators.wearer import SimulatedWearer
from browline.errors import InputError
from browline.feeds.recorder import MAX_QUEUED_FRAMES, Recorder
from browline.recordings import format, store
from browline.recordings.chunks import scan_records
from browline.recordings.reader import open_recording
from browline.recordings.video import decode_image
from browline.recordings.writer import RecordingWriter
from browline.samples import SECOND_NS, Frame, ImuBatch
from tests.support.cli import collect_decisions, run_cli, run_cli_json
from tests.support.recordings import write_recording, write_simulated_recording

RED = np.full((48, 64, 3), (250, 0, 0), np.uint8)


def generate_samples(count, start_ns=0):
    return ImuBatch.from_values(np.random.default_rng(count).normal(size=(count, 6)), 50, start_ns)


@pytest.fixture
def saved_recording(tmp_path):
    """A 3 s recording that was saved every 0.5 s, and its size in bytes after each save."""
    writer, sizes = RecordingWriter(path := tmp_path / "whole.mcap", {}), []
    for start_ns in range(0, 3 * SECOND_NS, SECOND_NS // 2):
        writer.add_frame(Frame(start_ns, RED))
        writer.add_samples(generate_samples(25, start_ns))
        writer.save()
        sizes.append(writer.byte_count)
    writer.finish()
    writer.close()
    return path, sizes


def test_samples_times_gaps_and_colours_round_trip(tmp_path):
    before, after = generate_samples(30, 7 * SECOND_NS), generate_samples(20, 7_620_000_123)
    readings = [before, Frame(7_010_000_000, RED), ImuBatch(after.t_ns, after.values, after_gap=True)]
    recording = open_recording(write_recording(readings, tmp_path))
    sent = ImuBatch.concatenate([before, after])
    assert np.array_equal(recording.read_samples().t_ns, sent.t_ns - 7 * SECOND_NS)
    assert np.array_equal(recording.read_samples().values, sent.values)
    assert [int(batch.t_ns[0]) for batch in recording.iter_batches() if batch.after_gap] == [620_000_123]
    [frame] = recording.iter_frames()
    assert frame.t_ns == 10_000_000
    assert np.abs(frame.rgb.astype(int) - RED).max() < 5


def test_missing_gyro_round_trips_as_nan(tmp_path):
    batch = generate_samples(30)
    batch.values[:, 3:] = np.nan
    recording = open_recording(write_recording([batch], tmp_path))
    assert recording.sensors == {"imu"}
    assert np.array_equal(recording.read_samples().values, batch.values, equal_nan=True)


def test_the_mcap_library_reads_a_complete_recording(state_directory):
    status = run_cli_json(
        "record", "--camera", "sim", "--imu", "sim", "--fast", "--seconds", 2, "--label", "tea", "--subject", "s1"
    )
    [path] = (state_directory / "recordings").glob("*.mcap")
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        messages, [metadata] = list(reader.iter_messages()), reader.iter_metadata()
    by_topic = {
        topic: [message for _, channel, message in messages if channel.topic == topic] for topic in format.SCHEMAS
    }
    assert {schema.name for schema, _, _ in messages} == {"foxglove.CompressedImage", "foxglove.Vector3"}
    assert all(
        json.loads(message.data).keys() == json.loads(schema.data)["properties"].keys()
        for schema, _, message in messages
    )
    assert len(by_topic["/camera"]) == status["frames"] == 50
    assert len(by_topic["/imu/accel"]) == len(by_topic["/imu/gyro"]) == status["samples"] == 100
    image = json.loads(by_topic["/camera"][0].data)
    assert decode_image(base64.b64decode(image["data"])).shape == (480, 640, 3)
    assert abs(image["timestamp"]["sec"] - time.time()) < 600
    assert metadata.metadata.items() >= {"format_version": "1", "label": "tea", "subject": "s1"}.items()
    assert {state_path.stat().st_mode & 0o077 for state_path in [state_directory, *state_directory.rglob("*")]} == {0}


def test_file_truncated_at_any_offset_yields_all_saved_readings(saved_recording, tmp_path):
    path, sizes = saved_recording
    content, random = path.read_bytes(), np.random.default_rng(0)
    for index, length in enumerate([*sizes, *random.integers(sizes[0], len(content), 60)]):
        tail = [b"", bytes(5000), random.bytes(5000)][index % 3]  # stale disk contents after the last write
        (truncated_path := tmp_path / f"{index}.mcap").write_bytes(content[:length] + tail)
        recording, save_count = open_recording(truncated_path), sum(size <= length for size in sizes)
        assert len(recording.read_samples()) >= 25 * save_count
        assert len([frame.rgb for frame in recording.iter_frames()]) >= save_count


def test_the_mcap_library_reads_a_recording_that_was_never_finished(tmp_path):
    writer = RecordingWriter(path := tmp_path / "cut.mcap", {})
    for second in range(3):
        writer.add_samples(generate_samples(50, second * SECOND_NS))
        writer.save()
    writer.close()
    with path.open("rb") as file:
        assert len(list(make_reader(file, validate_crcs=True).iter_messages("/imu/accel"))) == 150
    assert not open_recording(path).is_complete


def test_a_killed_recorder_leaves_its_readings_and_its_label(state_directory):
    command = [sys.executable, "-m", "browline", "record", "--imu", "sim", "--label", "walking"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Recording"))
        [path] = (state_directory / "recordings").glob("*.mcap")
        while not (path.stat().st_size and len(scan_records(path).chunks) >= 3):
            time.sleep(0.1)
        assert store.is_being_written(path)
        process.kill()
    recording = open_recording(path)
    assert not recording.is_complete and not store.is_being_written(path)
    assert len(list(recording.iter_batches())) >= 3
    assert recording.read_labels().spans[0].label == "walking"


def test_sigint_leaves_a_complete_recording(state_directory):
    command = [sys.executable, "-m", "browline", "record", "--imu", "sim"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Recording"))
        [path] = (state_directory / "recordings").glob("*.mcap")
        while not (path.stat().st_size and scan_records(path).chunks):
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 0 and open_recording(path).is_complete


def test_damaged_chunk_is_logged_and_read_as_a_gap(saved_recording, caplog):
    path, _ = saved_recording
    chunk, content = scan_records(path).chunks[5], bytearray(path.read_bytes())
    content[chunk.offset + chunk.length - 20] ^= 0xFF
    path.write_bytes(content)
    assert [batch.after_gap for batch in open_recording(path).iter_batches()] == [False, False, True, False, False]
    assert "damaged at 1.0 s" in caplog.text


def test_any_damage_gives_readings_or_an_input_error(saved_recording, tmp_path):
    original, random, error_count = saved_recording[0].read_bytes(), np.random.default_rng(0), 0
    for index in range(300):
        content = bytearray(original)
        for offset in random.integers(len(content), size=3):
            content[offset] = random.integers(256)
        (path := tmp_path / f"{index}.mcap").write_bytes(content)
        try:
            recording = open_recording(path)
            assert recording.to_json()["duration_s"] < 3
            assert all(np.all(reading.t_ns < 3 * SECOND_NS) for reading in recording.iter_readings())
        except InputError as error:
            error_count += 1
            assert path.name in str(error)
    assert 0 < error_count < 300


def test_invalid_newer_or_missing_file_raises(tmp_path, monkeypatch):
    (tmp_path / "text.mcap").write_text("t,ax,ay,az\n")
    monkeypatch.setattr(format, "FORMAT_VERSION", 2)
    write_simulated_recording(tmp_path / "new.mcap")
    for name, cause in {"text": "not a recording", "new": "Upgrade", "absent": "no such"}.items():
        with pytest.raises(InputError, match=cause):
            open_recording(tmp_path / f"{name}.mcap")


def test_stalled_disk_drops_frames_without_blocking_push(tmp_path, monkeypatch):
    recorder, stalled, resumed = Recorder(tmp_path, ["camera", "imu"]), threading.Event(), threading.Event()
    monkeypatch.setattr(os, "fsync", lambda _: (stalled.set(), resumed.wait()))
    stalled.wait()
    for step in range(100):
        recorder.push(Frame(step * 40_000_000, RED))
        recorder.push(generate_samples(2, step * 40_000_000))
    resumed.set()
    status = recorder.finish()
    assert (status.frames, status.dropped_frames) == (MAX_QUEUED_FRAMES, 100 - MAX_QUEUED_FRAMES)
    assert len(open_recording(status.path).read_samples()) == 200


def test_recorder_stops_before_the_disk_is_full(tmp_path, monkeypatch):
    recorder = Recorder(tmp_path, ["imu"])
    recorder.push(generate_samples(50))
    usage = shutil.disk_usage(tmp_path)._replace(total=32 * 10**9, free=store.RESERVE_BYTES)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    while recorder.get_status().running:
        time.sleep(0.05)
    assert "nearly full" in recorder.get_status().text()
    assert open_recording(recorder.get_status().path).is_complete
    with pytest.raises(InputError, match="nearly full"):
        Recorder(tmp_path, ["imu"])


def test_a_failed_write_is_reported_and_earlier_readings_are_readable(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    arguments = ["record", "--camera", "sim", "--fast", "-o", tmp_path / "a.mcap"]
    assert "could not be written" in run_cli(*arguments, exit_code=1, preexec_fn=limit_file_size).stdout
    assert open_recording(tmp_path / "a.mcap").count_messages(format.CAMERA) > 10


def test_existing_file_is_not_overwritten_and_empty_recording_is_deleted(tmp_path):
    path = write_simulated_recording(tmp_path / "a.mcap")
    with pytest.raises(InputError, match="exists"):
        Recorder(path, ["imu"])
    assert "Nothing was recorded" in Recorder(tmp_path / "empty", ["imu"]).finish().text()
    assert not list((tmp_path / "empty").iterdir())


def test_recording_gives_the_same_decisions_as_its_source(tmp_path):
    log, path = "examples/walk-run.csv", tmp_path / "walk.mcap"
    run_cli("record", "--imu", log, "--fast", "-o", path)
    assert collect_decisions("--recording", path, "--fast") == collect_decisions("--imu", log, "--fast") != []
    assert run_cli_json("inspect", path)["samples"] == run_cli_json("inspect", log)["samples"]
    reference = ["--via", "file", "--fast", "--expect", tmp_path / "reference.jsonl"]
    run_cli("replay", log, *reference, "--save-reference")
    assert run_cli_json("replay", "--recording", path, *reference)["agreement"] == 1
    assert "--recording" in run_cli("run", "--imu", path, exit_code=2).stderr


def test_class_can_be_taught_from_a_recording(tmp_path):
    path = write_recording(SimulatedWearer().iter_readings("watering-plants", 12, ["imu"]), tmp_path, ["imu"])
    assert "watering" in run_cli_json("teach", "watering", "--recording", path)["classes"]
