"""Parses nineteen real logs, and compares each with its known first sample."""

import json
import re

import numpy as np
import pytest

from browline.errors import InputError
from browline.logs import LogHints, describe_imu_log, read_imu_log

# Only the units that the file does not state and gravity does not determine. No log needs --columns.
FLAGS = {
    "arduino-mpu6050-i2cdevlib-ag-tabs.txt": {"gyro_unit": "131"},
    "arduino-mpu6050-AcX-pipes.txt": {"accel_unit": "16384", "gyro_unit": "131"},
    "arduino-mpu6050-adafruit-multiline.txt": {},
    "openlog-artemis-no-header.txt": {"gyro_unit": "deg/s"},
    "arduino-mpu6050-adafruit-si.csv": {"gyro_unit": "rad/s"},
    "arduino-gy521-semicolon-preamble.csv": {"gyro_unit": "deg/s"},
    "esp32-mpu6050-headerless-millis.txt": {"gyro_unit": "deg/s", "time_unit": "ms"},
    "edge-impulse-nano33.csv": {"gyro_unit": "deg/s", "time_unit": "ms"},
    "x-imu3-microseconds.csv": {},
    "pololu-minimu-raw-spaces.txt": {"accel_unit": "16393.44", "gyro_unit": "228.5714", "time_unit": "ms"},
    "pupil-invisible-imu.csv": {},
    "ros1-rostopic-echo-imu.csv": {"gyro_unit": "deg/s", "time_unit": "ns"},
    "physics-toolbox-multi.csv": {"gyro_unit": "rad/s", "time_unit": "s"},
    "sensor-logger-ios-headphone.csv": {"accel_unit": "g", "gyro_unit": "rad/s"},
    "edge-impulse-accel-only.json": {},
    "witmotion-sd-binary.TXT": {},
    "phyphox-comma.accel.csv": {},
    "sensor-logger-android.accel.csv": {"gyro_unit": "rad/s"},
    "metawear-glasses-walking.accel.csv": {},
}


def convert_to_decimal_comma(text, separator):
    if "," not in text or text.startswith("{") or "X: " in text:
        return text
    return re.sub(r"(?<=\d)\.(?=\d)", ",", text.replace(",", separator))


ENCODERS = {
    "as it is": None,
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "German CSV": lambda text: convert_to_decimal_comma(text, ";").replace("\n", "\r\n").encode("cp1252"),
    "German Unicode text": lambda text: convert_to_decimal_comma(text, "\t").encode("utf-16"),
}


@pytest.fixture(params=FLAGS)
def entry(request, real_data):
    index = json.loads((real_data / "imu-logs/index.json").read_text())["logs"]
    assert {log["files"][0] for log in index} == set(FLAGS)
    log_entry = next(log for log in index if log["files"][0] == request.param)
    return log_entry | {
        "paths": [real_data / "imu-logs" / name for name in log_entry["files"]],
        "flags": FLAGS[request.param],
    }


def assert_matches_index(summary, entry):
    first, expected = summary["first_sample"], entry["first_sample"]
    assert summary["samples"] == entry["n_samples"]
    for key in ("accel_m_s2", "gyro_rad_s"):
        assert first[key] == pytest.approx(expected[key], abs=2e-5)
    if expected["t_s"] is not None:
        assert first["t_s"] == pytest.approx(expected["t_s"], abs=2e-6)
        assert summary["rate_hz"] == pytest.approx(entry["sample_rate_hz"], rel=0.03)


@pytest.mark.parametrize("encoder", ENCODERS)
def test_each_log_gives_its_first_sample(entry, encoder, tmp_path):
    paths = entry["paths"]
    if ENCODERS[encoder] and "binary" not in paths[0].name:
        for path in paths:
            (tmp_path / path.name).write_bytes(ENCODERS[encoder](path.read_text()))
        paths = [tmp_path / path.name for path in reversed(paths)]
    assert_matches_index(describe_imu_log(paths, LogHints(**entry["flags"])), entry)


def test_without_flags_a_log_parses_correctly_or_names_each_missing_flag(entry):
    if not entry["flags"]:
        assert_matches_index(describe_imu_log(entry["paths"]), entry)
        return
    with pytest.raises(InputError) as error_info:
        describe_imu_log(entry["paths"])
    requested_dimensions = set(re.findall(r"--(\w+)-unit", str(error_info.value)))
    assert (
        set(entry["flags"]) - {"accel_unit"}
        <= {f"{dimension}_unit" for dimension in requested_dimensions}
        <= set(entry["flags"])
    )


def test_times_increase_and_acceleration_includes_gravity(entry):
    samples = read_imu_log(entry["paths"], LogHints(rate_hz=entry["sample_rate_hz"] or 25, **entry["flags"])).samples
    assert (np.diff(samples.t_ns) > 0).all()
    norm = np.median(np.linalg.norm(samples.values[:, :3], axis=1))
    assert norm == pytest.approx(entry["median_accel_norm_m_s2"], rel=0.01)


def test_corrupt_lines_are_skipped_after_spreadsheet_padding(real_data, tmp_path):
    path = real_data / "imu-logs/arduino-gy521-semicolon-preamble.csv"
    (tmp_path / "padded.csv").write_text(
        "".join(f"{line}{';' * (20 - line.count(';'))}\n" for line in path.read_text().splitlines())
    )
    hints = LogHints(rate_hz=344, gyro_unit="deg/s")
    np.testing.assert_array_equal(
        *(read_imu_log(log_path, hints).samples.values for log_path in (path, tmp_path / "padded.csv"))
    )
