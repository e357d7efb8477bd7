"""Missing log properties raise errors that name their flags, and damaged lines never become samples."""
# The tables have one case per line.
# ruff: noqa: E501

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from browline.errors import InputError
from browline.logs import LogHints, describe_imu_log, read_imu_log
from browline.logs.live import LineDecoder
from browline.logs.table import read_numbers
from tests.support.cli import run_cli, run_cli_json
from tests.support.imu_logs import generate_worn_samples, write_imu_log

HEADER, ROW = "time (s),ax,ay,az,gx (rad/s),gy (rad/s),gz (rad/s)", "{s},{a_},{w_}"
CLEAN = write_imu_log(HEADER, ROW)
ZERO_GRAVITY_SAMPLES = np.random.default_rng(1).normal(0, 0.65, (60, 6))


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="log.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_content


def replace_line(text, number, line):
    lines = text.splitlines()
    lines[number - 1] = line
    return "\n".join(lines)


ERROR_CASES = {
    "gyro unit": (write_imu_log("t_s,ax,ay,az,gx,gy,gz", ROW), {}, "--gyro-unit"),
    "ROS's convention": (write_imu_log("t_s,ax,ay,az,angular_velocity.x,angular_velocity.y,angular_velocity.z", ROW), {}, "--gyro-unit"),
    "time unit": (CLEAN.replace(" (s)", ""), {}, "--time-unit"),
    "no clock": (write_imu_log("ax,ay,az", "{a_}"), {}, "--rate"),
    "all at once": (write_imu_log("t,ax,ay,az,gx,gy,gz", ROW, generate_worn_samples() * 3), {}, "--accel-unit.*--gyro-unit.*--time-unit"),
    "1 m/s2 of motion is not 1 g": (write_imu_log(HEADER, ROW, ZERO_GRAVITY_SAMPLES), {}, "--accel-unit"),
    "gravity removed": (write_imu_log(HEADER, ROW, ZERO_GRAVITY_SAMPLES), {"accel_unit": "m/s2"}, "with gravity"),
    "brisk, but gravity removed": (write_imu_log("t_s,Linear X (m/s2),Linear Y (m/s2),Linear Z (m/s2)", "{s},{a_}", ZERO_GRAVITY_SAMPLES * 8), {}, "with gravity"),
    "wrong accel unit": (CLEAN, {"accel_unit": "g"}, "reads 9.7 g"),
    "flag against header": (CLEAN, {"gyro_unit": "deg/s"}, "states rad/s, but --gyro-unit says deg/s"),
    "time flag against header": (CLEAN, {"time_unit": "ms"}, "states s, but --time-unit says ms"),
    "wrong time unit": (write_imu_log("t,ax,ay,az", "{ns},{a_}"), {"time_unit": "s"}, "too large.*--time-unit"),
    "absurd rate": (write_imu_log("t,ax,ay,az", "{ms},{a_}"), {"time_unit": "s"}, "0.05 samples a second"),
    "rounded stamps": (write_imu_log("time (ns),ax,ay,az", "1.7E+18,{a_}"), {}, "spreadsheet"),
    "unreadable clock": (write_imu_log("time,ax,ay,az", "T+{s},{a_}"), {}, "time has no readable times.*--rate"),
    "magnetometer beside": (write_imu_log("", "{a_},20.5,-{g[0]},40.1,{d_}"), {"rate_hz": 50, "gyro_unit": "deg/s"}, "--columns"),
    "missing axis": (write_imu_log("t_s,ax,ay,az,gx,gz", "{s},{a_},{w[0]},{w[2]}"), {}, "gx/gz, but not all"),
    "short header": (write_imu_log("t_s,ax,ay,az", "{n},{s},{a_}"), {}, "names 4 columns, but the rows have 5"),
    "too many names": (CLEAN, {"columns": "t,_,_,ax,ay,az,gx,gy,gz"}, "has 7 columns"),
    "gyro alone": (write_imu_log("t_s,gx_dps,gy_dps,gz_dps", "{s},{d_}"), {}, "only a gyro"),
    "thousands or decimals": ("ax;ay;az\n" + "1.552;48;15.776\n" * 9, {"rate_hz": 50}, "thousands"),
    "backwards": (replace_line(CLEAN, 30, "0.1,2,-3,9,0,0,0"), {}, "line 30: time runs backwards, from 0.54 to 0.1"),
    "many NaNs": (CLEAN + "2,nan,0,9,0,0,0\n" * 9, {}, "line 62: ax is not a usable number. With 9 of 69"),
    "dead gyro": (write_imu_log(HEADER, "{s},{a_},nan,nan,nan"), {}, "no line has numbers in all of gx"),
    "empty": ("", {}, "no content"),
    "header alone": (HEADER, {}, "no rows"),
    "workbook": (b"PK\x03\x04...", {}, "save its sheet as CSV"),
    "cut JSON": ('{"payload": {"values": [[1, 2', {}, "JSON"),
    "endless line": ("1," * 20_000, {}, "line of over"),
}  # fmt: skip


@pytest.mark.parametrize("case", ERROR_CASES)
def test_error_names_the_file_and_the_fix(case, write_file):
    content, flags, message = ERROR_CASES[case]
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        read_imu_log(write_file(content), LogHints(**flags))


@pytest.mark.parametrize("flags", [{"rate_hz": 0}, {"rate_hz": np.nan}, {"gyro_unit": "g"}, {"accel_unit": "-1"}])
def test_invalid_hints_raise(flags):
    with pytest.raises(InputError, match=f"--{next(iter(flags))[:4]}"):
        LogHints(**flags)


@pytest.mark.parametrize(
    "damage",
    [
        "0.56,2.1,-3",
        "0.56,2,-3,nan,0,0,0",
        "0.56,2,-3,9,0,,0",
        "0.56,2,-3,9.19.2,0,0,0",
        "0.56,2,-3,1e30,0,0,0",
        "0.56,(2),-3,9,0,0,0",
    ],
)
@pytest.mark.parametrize("clock", ["time (s)", "unused"])
def test_a_damaged_line_is_counted_and_leaves_a_gap(damage, clock, write_file, caplog):
    log = read_imu_log(write_file(replace_line(CLEAN, 30, damage).replace("time (s)", clock)), LogHints(rate_hz=50))
    np.testing.assert_allclose(log.samples.values, np.delete(generate_worn_samples(), 28, axis=0), atol=1e-4)
    assert log.samples.t_ns.tolist() == [index * 20_000_000 for index in range(60) if index != 28]
    assert log.to_json()["skipped_lines"] == 1
    assert "log.csv, line 30" in caplog.text


def test_a_lost_line_does_not_join_two_samples(write_file):
    lines = write_imu_log("", "Accel: {a_} m/s2\nGyro: {w_} rad/s\n").splitlines()
    del lines[31], lines[0]
    log = read_imu_log(write_file("\n".join(lines)), LogHints(rate_hz=50))
    np.testing.assert_allclose(log.samples.values, np.delete(generate_worn_samples(), [0, 10], axis=0), atol=1e-4)


def test_counter_jump_sets_the_gap_length(write_file):
    lines = write_imu_log("counter,ax,ay,az", "{n},{a_}").splitlines()
    log = read_imu_log(write_file("\n".join(lines[:21] + lines[41:])), LogHints(rate_hz=50))
    assert log.samples.t_ns[19:21].tolist() == [380_000_000, 800_000_000]
    assert not log.samples.has_gyro


def test_a_log_without_a_clock_can_be_described(write_file):
    summary = describe_imu_log(write_file(write_imu_log("ax,ay,az", "{g_}")))
    assert (summary["samples"], summary["rate_hz"], summary["first_sample"]["gyro_rad_s"]) == (60, None, None)
    assert summary["first_sample"]["accel_m_s2"] == pytest.approx(generate_worn_samples()[0, :3], abs=1e-3)


def test_unreadable_clock_is_not_described_as_missing(write_file):
    path = write_file(write_imu_log("time,ax,ay,az", "{s} min,{a_}"))
    with pytest.raises(InputError, match="time has no readable times"):
        describe_imu_log(path)
    assert describe_imu_log(path, LogHints(rate_hz=50))["rate_hz"] == 50


@pytest.mark.parametrize(
    ("timestamps", "milliseconds"),
    [
        (["-0.02", "0", "0.02"], [-20, 0, 20]),
        (["960 ms", "980ms", "1 s", "1.02 sec"], [960, 980, 1000, 1020]),
        (["0", "0", "0.04", "0.04", "5", "5", "5.04"], [0, 20, 40, 60, 5000, 5020, 5040]),
        (["23:59:59.980", "00:00:00.000", "00:00:00.020"], [86_399_980, 86_400_000, 86_400_020]),
    ],
)
def test_times_may_be_negative_repeated_or_past_midnight(timestamps, milliseconds, write_file):
    log = read_imu_log(
        write_file("time (s),ax,ay,az\n" + "".join(f"{timestamp},0.1,0,9.8\n" for timestamp in timestamps))
    )
    assert log.samples.t_ns / 1e6 == pytest.approx(milliseconds, abs=1e-3)


def test_two_files_are_paired_only_where_both_were_measuring(write_file):
    accel = write_file("t_ms,ax,ay,az\n" + "".join(f"{t},0,0,9.8\n" for t in range(0, 2000, 20)), "a.csv")
    times = [*range(110, 1000, 20), *range(1510, 3000, 20)]
    gyro = "t_ms,wx,wy,wz\n" + "".join(f"{t},{t / 1000},0,0\n" for t in times)
    samples = read_imu_log([write_file(gyro, "b.csv"), accel], LogHints(gyro_unit="rad/s")).samples
    assert (samples.t_ns // 10**6).tolist() == [*range(120, 1000, 20), *range(1520, 2000, 20)]
    np.testing.assert_allclose(samples.values[:, 3], samples.t_ns / 1e9, rtol=1e-6)
    with pytest.raises(InputError, match="do not overlap"):
        read_imu_log(
            [write_file(gyro, "b.csv"), write_file("t_ms,ax,ay,az\n1,0,0,9.8\n2,0,0,9.8", "d.csv")],
            LogHints(gyro_unit="rad/s"),
        )
    with pytest.raises(InputError, match="both hold the accelerometer"):
        read_imu_log([accel, accel])


@given(st.lists(st.tuples(st.integers(0, 600), st.integers(0, 40), st.binary(max_size=6)), max_size=4), st.booleans())
def test_noise_gives_finite_ordered_samples_or_an_input_error(tmp_path_factory, edits, labelled):
    data = bytearray((write_imu_log("", "t={ms} ms Acc: {a_} Gyro: {w_} rad/s") if labelled else CLEAN).encode()[:700])
    for offset, length, noise in edits:
        data[offset : offset + length] = noise
    (path := tmp_path_factory.getbasetemp() / "noisy.csv").write_bytes(data)
    try:
        samples = read_imu_log(path).samples
    except InputError as error:
        assert "noisy.csv" in str(error)
    else:
        assert np.isfinite(samples.values[:, :3]).all()
        assert (np.diff(samples.t_ns) > 0).all()


def test_live_decoder_requires_a_unit_and_skips_damaged_lines():
    lines = write_imu_log("", "{g_},{d_}").splitlines()
    decoder = LineDecoder("serial:/dev/ttyUSB0")
    with pytest.raises(InputError, match=r"ttyUSB0.*--gyro-unit"):
        list(map(decoder.feed, lines))
    decoder = LineDecoder("serial:/dev/ttyUSB0", LogHints(gyro_unit="deg/s"))
    assert sum(len(decoder.feed(line)) for line in [*lines, "0.1,0.2,1", "0,0,1,nan,0,0", lines[0]]) == 61
    assert decoder.skipped_count == 2


@pytest.mark.parametrize(
    "text",
    [
        "1,-2.5,3\n4,5,6.25\n",
        "\ufeff1,-2.5,3\r\n\r\n4,5,6.25",
        "Clip 7;;\n;;\nax;ay;az\n1;-2,5;3;\n4;5;6,25;\n;;\n",
        " 1  -2.5   3\n 4   5   6.25\n",
        '"1","-2,5","3"\n"4","5","6,25"\n',
    ],
)
def test_read_numbers_accepts_spreadsheet_formats(text, write_file):
    assert read_numbers(write_file(text)).tolist() == [[1, -2.5, 3], [4, 5, 6.25]]


@pytest.mark.parametrize("line", [1, 3, 5])
@pytest.mark.parametrize("damage", ["1,nan,3", "1,2", "1,2,", "1,2,x", "1,2,3,4", "1,2,1e300"])
def test_read_numbers_rejects_any_damaged_line(line, damage, write_file):
    with pytest.raises(InputError, match=rf"log\.csv, line {line}:"):
        read_numbers(write_file(replace_line("1,2,3\n" * 5, line, damage)))


def test_log_options_import_without_numpy():
    subprocess.run(
        [sys.executable, "-c", "import sys, browline.cli.log_options; assert 'numpy' not in sys.modules"], check=True
    )


def test_truncated_lines_stay_damaged_after_a_spreadsheet_has_padded_them(write_file):
    text = write_imu_log(HEADER + ",pitch,temperature,,", ROW + ",1.5,21.5,,")
    text = replace_line(text, 10, "0.16,2,-3,9,0.1,0.2,1.5,21.5,,,")
    log = read_imu_log(write_file(replace_line(text, 20, "0.36,2,-3,2,-3,9,0.1,0.2,0.3,1.5,21.5")))
    np.testing.assert_allclose(log.samples.values, np.delete(generate_worn_samples(), [8, 18], axis=0), atol=1e-4)


@pytest.mark.parametrize(
    ("row", "numbers"),
    [
        ("0,5;1.588;2.345,5", [0.5, 1588, 2345.5]),
        ("0.5;1,588;1 234.5", [0.5, 1588, 1234.5]),
        ("0,5;1.588;0.25", [0.5, 1.588, 0.25]),
        ("1,500;\u22121,588;9,810", [1.5, -1.588, 9.81]),
    ],
)
def test_a_mark_groups_thousands_only_where_the_other_is_the_decimal_one(row, numbers, write_file):
    assert read_numbers(write_file(f"{row}\n" * 3)).tolist() == [numbers] * 3


def test_contradictory_clocks_raise(write_file):
    with pytest.raises(InputError, match="disagree"):
        read_imu_log(write_file(write_imu_log("epoch (ms),elapsed (s),ax,ay,az", "{s},{s},{a_}")))


def test_documented_example_is_parsed():
    example = Path(__file__).parents[3] / "examples/serial-monitor.txt"
    assert "--gyro-unit" in run_cli("inspect", example, exit_code=2).stderr
    summary = run_cli_json("inspect", example, "--gyro-unit", "deg/s", "--time-unit", "ms")
    assert (summary["samples"], summary["rate_hz"]) == (30, 50)
    assert summary["first_sample"]["gyro_rad_s"] == pytest.approx(generate_worn_samples()[0, 3:], abs=1e-3)
