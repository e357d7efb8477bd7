"""Parses the same synthetic samples in the formats of many programs."""
# The tables have one case per line.
# ruff: noqa: E501

import json
import struct

import numpy as np
import pytest

from browline.logs import LogHints, read_imu_log
from browline.logs.live import LineDecoder
from browline.samples import GRAVITY_M_S2
from tests.support.imu_logs import generate_worn_samples, write_imu_log

RAD, DEG = {"gyro_unit": "rad/s"}, {"gyro_unit": "deg/s"}
RATE, MS = {"rate_hz": 50}, {"time_unit": "ms"}
PHYPHOX = '"Time (s)",' + ",".join(
    f'"{name} {axis} ({unit})"' for name, unit in [("Acceleration", "m/s^2"), ("Gyroscope", "rad/s")] for axis in "xyz"
)


def expand_axes(pattern):
    return ",".join(pattern.replace("?", axis) for axis in "XYZ")


def replace_separators(text, separator, decimal="."):
    return text.replace(",", separator).replace(".", decimal)


SKETCHES = {
    "plotter": (write_imu_log("MPU6050 Found!", "AccelX:{a[0]},AccelY:{a[1]},AccelZ:{a[2]}, GyroX:{w[0]},GyroY:{w[1]},GyroZ:{w[2]}"), RAD | RATE),
    "three lines": (write_imu_log("", "Acceleration X: {a[0]}, Y: {a[1]}, Z: {a[2]} m/s^2\nRotation X: {w[0]}, Y: {w[1]}, Z: {w[2]} rad/s\nTemperature: 24.5 degC\n"), RATE),
    "labelled triples": (write_imu_log("", "Accel (g): {g_}  Gyro (dps): {d_}"), RATE),
    "a/g": (replace_separators(write_imu_log("Testing 1 device", "a/g:,{c_}"), "\t"), {"gyro_unit": 16.4} | RATE),
    "teleplot": (write_imu_log("", ">ax:{g[0]}\n>ay:{g[1]}\n>az:{g[2]}\n>gx:{d[0]}\n>gy:{d[1]}\n>gz:{d[2]}"), DEG | RATE),
    "units on each value": (write_imu_log("", "t={ms} ms ax={g[0]} g ay={g[1]} g az={g[2]} g gx={d[0]} °/s gy={d[1]} °/s gz={d[2]} °/s"), {}),
    "ESP-IDF colours": (write_imu_log("", "\x1b[0;32mI ({ms}) imu: acc_x={g[0]} acc_y={g[1]} acc_z={g[2]} gyro_x={d[0]} gyro_y={d[1]} gyro_z={d[2]}\x1b[0m"), DEG | RATE),
    "JSON lines": (write_imu_log("", '{{"t_ms": {ms}, "accel": [{a_}], "gyro": {{"x": {w[0]}, "y": {w[1]}, "z": {w[2]}}}}}'), RAD),
    "tuples": (write_imu_log("", "({a_},{w_})"), RAD | RATE),
    "no header": (write_imu_log("booting...", "{ms},{g_},{d_},23.5"), DEG | MS),
    "no header, gyro first": (write_imu_log("", "{d_},{g_}"), DEG | RATE),
    "named by flag": (write_imu_log("", "{g[2]},7,{g[1]},{g[0]},{d_}"), DEG | RATE | {"columns": "az,_,ay,ax,gx,gy,gz"}),
    "strange labels": (write_imu_log("", "p={g[0]} q={g[1]} r={g[2]} s={d[0]} u={d[1]} v={d[2]}"), DEG | RATE | {"columns": "ax,ay,az,gx,gy,gz"}),
    "aligned": (replace_separators(write_imu_log("time (ms),ax (mg),ay (mg),az (mg),gx (dps),gy (dps),gz (dps)", "{ms},{mg_},{d_}"), "   "), {}),
}  # fmt: skip
FILES = {
    "phyphox, semicolon": (replace_separators(write_imu_log(PHYPHOX, "{s},{a_},{w_}"), ";", ","), {}),
    "phyphox, tab": (replace_separators(write_imu_log(PHYPHOX, "{s},{a_},{w_}"), "\t", ","), {}),
    "quoted decimal commas": (replace_separators(write_imu_log("t_s,ax,ay,az,gx,gy,gz", "{s},{a_},{w_}"), '";"', ",").replace(";", ",").replace("\n", '"\n"').join('""')[:-2], RAD),
    "EuRoC": (write_imu_log("#timestamp [ns]," + expand_axes("w_RS_S_? [rad s^-1]") + "," + expand_axes("a_RS_S_? [m s^-2]"), "{ns},{w_},{a_}"), {}),
    "Xsens": (replace_separators(write_imu_log("// Update Rate: 50.0Hz\n// Filter Profile: human (46.1)\nPacketCounter,SampleTimeFine," + ",".join(map(expand_axes, ["FreeAcc_?", "Acc_?", "Gyr_?", "Mag_?"])), "{n},,{w_},{a_},{w_},{g_}"), "\t"), RAD | RATE),
    "Shimmer": (replace_separators(write_imu_log('"sep=,"\nShimmer_TimestampSync_Unix_CAL,' + expand_axes("Shimmer_Accel_LN_?_CAL") + "," + expand_axes("Shimmer_Gyro_?_CAL") + ",\nms," + "m/(s^2)," * 3 + "deg/s," * 3, "{ms},{a_},{d_},"), "\t"), {}),
    "SensorLog": (write_imu_log("loggingTime(txt),loggingSample(N),locationTimestamp_since1970(s)," + ",".join(map(expand_axes, ["accelerometerAcceleration?(G)", "gyroRotation?(rad/s)", "motionUserAcceleration?(G)"])), "2024-03-01 {clock} +0100,{n},1709290000.5,{g_},{w_},{w_}"), {}),
    "Movesense": (write_imu_log("Timestamp," + expand_axes("Acc?") + "," + expand_axes("Gyro?"), "{ms},{a_},{d_}"), DEG | MS),
    "WitMotion's program": (replace_separators(write_imu_log("time,DeviceName," + ",".join(map(expand_axes, ["Acc?(g)", "As?(°/s)", "Angle?(°)", "H?(uT)"])), "2024-3-1 {clock},WT901,{g_},{d_},{d_},{a_}"), "\t"), {}),
    "ISO times": (write_imu_log("when,ax_mps2,ay_mps2,az_mps2,gx_rad_s,gy_rad_s,gz_rad_s,label", "2024-03-01T{clock}Z,{a_},{w_},walk"), {}),
    "day first, afternoon": (write_imu_log("Date," + expand_axes("ACC?") + "," + expand_axes("GYRO?"), "31.01.2024 {clock} PM,{a_},{w_}"), RAD),
    "groups over axes over units": (write_imu_log("My walk,,,,,,\n,,,,,,\n,Gyroscope,,,Accelerometer,,\nTime,X,Y,Z,X,Y,Z\n[s],[deg/s],[deg/s],[deg/s],[g],[g],[g]", "{s},{d_},{g_}"), {}),
    "MAVLink": (write_imu_log("time_usec,xacc,yacc,zacc,xgyro,ygyro,zgyro,xmag,ymag,zmag", "{us},{a_},{w_},{g_}"), RAD),
    "PX4": (write_imu_log("timestamp,gyro_rad[0],gyro_rad[1],gyro_rad[2],accelerometer_m_s2[0],accelerometer_m_s2[1],accelerometer_m_s2[2]", "{us},{w_},{a_}"), RAD | {"time_unit": "us"}),
    "pandas": (write_imu_log(",time_s,accel_x_g,accel_y_g,accel_z_g,gyro_x_dps,gyro_y_dps,gyro_z_dps", "{n},{s},{g_},{d_}"), {}),
    "a row for each sensor": (write_imu_log("t (s),ax,ay,az,gx,gy,gz", "{s},{a_},,,\n{s},,,,{w_}"), RAD),
    "serial monitor": (write_imu_log("11:59:59.000 -> ax,ay,az,gx,gy,gz", "{clock} -> {g_},{d_}"), DEG),
    "serial monitor and millis": (write_imu_log("", "{clock} -> {ms},{g_},{d_}"), DEG),
    "ros2 topic echo": (write_imu_log("", "header:\n  stamp:\n    sec: {seconds}\n    nanosec: {nanoseconds}\n  frame_id: imu\norientation:\n  x: 0.0\n  y: 0.0\n  z: 0.0\n  w: 1.0\nangular_velocity:\n  x: {w[0]}\n  y: {w[1]}\n  z: {w[2]}\nlinear_acceleration:\n  x: {a[0]}\n  y: {a[1]}\n  z: {a[2]}\n---"), RAD),
    "ROS's split stamps": (write_imu_log("header.stamp.sec,header.stamp.nanosec,ax,ay,az,gx,gy,gz", "{seconds},{nanoseconds},{a_},{w_}"), RAD),
    "each line in one cell": (write_imu_log('"t_s,ax,ay,az,gx,gy,gz"', '"{s},{a_},{w_}"'), RAD),
    "JSON array": ("[\n" + write_imu_log("", '{{"timestamp": "2024-03-01T{clock}", "ax": {a[0]}, "ay": {a[1]}, "az": {a[2]}, "gx": {w[0]}, "gy": {w[1]}, "gz": {w[2]}}},')[:-2] + "]", RAD),
    "Edge Impulse": (json.dumps({"payload": {"interval_ms": 20, "sensors": [{"name": f"{name}{axis}", "units": unit} for name, unit in [("acc", "m/s2"), ("gyr", "rad/s")] for axis in "XYZ"], "values": generate_worn_samples().tolist()}}, indent=1), {}),
    "the second of two IMUs": (write_imu_log("t_s," + ",".join(map(expand_axes, ["left_a?", "left_g?", "right_a?", "right_g?"])), "{s},0.1,9.8,0.1,0,0,0,{a_},{w_}"), RAD | {"columns": expand_axes("right_a?") + "," + expand_axes("right_g?")}),
    "flags that agree": (write_imu_log(PHYPHOX, "{s},{a_},{w_}"), RAD | RATE | {"accel_unit": "m/s2", "time_unit": "s", "columns": "t,ax,ay,az,gx,gy,gz"}),
    "the rate shows the clock's unit": (write_imu_log("t,ax,ay,az,gx,gy,gz", "{us},{a_},{w_}"), RAD | RATE),
"units in the clock cells": (write_imu_log("time,ax,ay,az,gx,gy,gz", "{s} s,{a_},{w_}"), RAD),
"units in the clock cells, decimal comma": (replace_separators(write_imu_log("time,ax,ay,az,gx,gy,gz,latency", "{s}s,{a_},{w_},3 ms"), ";", ","), RAD),
"units in the clock cells, no header": (write_imu_log("", "{ms}ms,{a_},{w_}"), RAD),
"date column beside the clock": (write_imu_log("date,time (s),ax,ay,az,gx,gy,gz", "2024-03-01,{s},{a_},{w_}"), RAD),
}  # fmt: skip
DIALECTS = SKETCHES | FILES


def assert_matches_source_samples(log):
    np.testing.assert_allclose(log.samples.values, generate_worn_samples(), atol=3e-3)
    np.testing.assert_allclose(np.diff(log.samples.t_ns), 20e6, atol=1e3)
    assert log.rate_hz == pytest.approx(50, rel=1e-4)
    assert log.to_json()["skipped_lines"] == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_samples(dialect, encoding, tmp_path):
    text, flags = DIALECTS[dialect]
    (path := tmp_path / "log.txt").write_text(text, encoding, newline="\n" if encoding == "utf-8" else "\r\n")
    assert_matches_source_samples(read_imu_log(path, LogHints(**flags)))


@pytest.mark.parametrize("dialect", SKETCHES)
def test_live_decoder_gives_the_same_samples(dialect):
    text, flags = SKETCHES[dialect]
    decoder = LineDecoder("serial:/dev/ttyUSB0", LogHints(**flags))
    samples = [sample for line in text.splitlines() for sample in decoder.feed(line)]
    np.testing.assert_allclose(samples, generate_worn_samples(), atol=3e-3)
    assert decoder.skipped_count == 0


@pytest.mark.parametrize("names", [("Accelerometer.csv", "Gyroscope.csv"), ("one.csv", "two.csv")])
@pytest.mark.parametrize("header", ["time (s),z,y,x", ""])
def test_sensors_of_two_files_are_identified_without_column_names(names, header, tmp_path):
    paths = [tmp_path / name for name in names]
    for path, vector_key in zip(paths, "aw", strict=True):
        path.write_text(
            write_imu_log(
                header,
                f"{{s}},{{{vector_key}[2]}},{{{vector_key}[1]}},{{{vector_key}[0]}}"
                if header
                else f"{{s}},{{{vector_key}_}}",
            )
        )
    assert_matches_source_samples(read_imu_log(paths[::-1], LogHints(time_unit="s", **RAD)))


def test_separate_gravity_is_added_to_linear_acceleration(tmp_path):
    header = "time (s)," + ",".join(map(expand_axes, ["userAcceleration?", "gravity?", "rotationRate?"]))
    rows = [
        [sample_index / 50, *(sample[:3] - [2, -3, 9.1]) / GRAVITY_M_S2, 2, -3, 9.1, *sample[3:]]
        for sample_index, sample in enumerate(generate_worn_samples())
    ]
    np.savetxt(path := tmp_path / "motion.csv", rows, delimiter=",", header=header)
    assert_matches_source_samples(read_imu_log(path, LogHints(accel_unit="g", **RAD)))


def encode_witmotion_record(kind, sample, sample_index):
    counts = np.rint(sample * np.repeat([2048 / GRAVITY_M_S2, np.degrees(16.384)], 3)).astype(int)
    if kind == "packets":
        bodies = [struct.pack("<2B4h", 0x55, 0x51 + index, *counts[3 * index : 3 * index + 3], 0) for index in (0, 1)]
        return b"".join(body + bytes([sum(body) % 256]) for body in bodies)
    clock = struct.pack("<6BH", 24, 3, 1, 12, 0, *divmod(sample_index * 20, 1000)) if kind == "SD card" else b""
    return struct.pack("<2B9h", 0x55, 0x61, *counts, 0, 0, 0) + clock


@pytest.mark.parametrize("kind", ["packets", "Bluetooth", "SD card"])
def test_witmotion_protocol_units_override_hints(kind, tmp_path):
    records = [
        encode_witmotion_record(kind, sample, sample_index)
        for sample_index, sample in enumerate(generate_worn_samples())
    ]
    (path := tmp_path / "WIT1.TXT").write_bytes(b"".join(records))
    hints = LogHints(rate_hz=None if kind == "SD card" else 50)
    assert_matches_source_samples(read_imu_log(path, hints))
    assert_matches_source_samples(read_imu_log(path, LogHints(50, accel_unit=2048, gyro_unit=16.4, time_unit="ms")))

    records[30] = records[30][:5] + records[30][8:]
    path.write_bytes(b"".join(records))
    remaining_samples = read_imu_log(path, hints).samples
    assert 58 <= len(remaining_samples) < 60
    assert np.abs(remaining_samples.values[:, None] - generate_worn_samples()).max(axis=2).min(axis=1).max() < 3e-3
