"""A user's file either decodes exactly, or raises an error that names the line and the fix."""

import json

import numpy as np
import pytest

from browline.datasets.dataset import open_dataset
from browline.errors import InputError
from browline.logs import read_imu_log
from browline.recordings.label_file import read_label_file
from browline.text_files import read_lines
from tests.support.imu_logs import generate_worn_samples, write_imu_log
from tests.support.recordings import write_simulated_recording

LABELS = "start_s,end_s,label\n0,1,Gießen\n1,2,Gieäen\n"
HEADER = "t (s),ax (g),ay (g),az (g),gx (°/s),gy (°/s),gz (°/s)"


def expect_encoding_error(name, line_number):
    return pytest.raises(InputError, match=rf"{name}, line {line_number}: .*Save the file as UTF-8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_labels_stay_distinct(tmp_path, encoding):
    (path := tmp_path / "a.labels.txt").write_text(LABELS, encoding)
    assert [span.label for span in read_label_file(path).spans] == ["Gießen", "Gieäen"]


def test_cp1252_label_file_raises(tmp_path):
    (path := tmp_path / "a.labels.txt").write_text(LABELS, "cp1252")
    with expect_encoding_error("a.labels.txt", 2):
        read_label_file(path)


@pytest.mark.parametrize(("name", "text"), [("subjects.csv", "clip,subject\na,Jörg"), ("test.txt", "a\nJörg/a")])
def test_cp1252_dataset_list_raises(tmp_path, name, text):
    write_simulated_recording(tmp_path / "a.mcap", label="walking")
    (tmp_path / name).write_text(text, "cp1252")
    with expect_encoding_error(name, 2):
        open_dataset(tmp_path)


def test_line_number_is_counted_across_blocks(tmp_path):
    (path := tmp_path / "long.txt").write_bytes("€€\r\n".encode() * 100_001 + b"\xdf\n")
    with expect_encoding_error("long.txt", 100_002):
        list(read_lines(path))


@pytest.mark.parametrize(
    ("text", "line_number"),
    [
        (write_imu_log(HEADER, "{s},{g_},{d_}"), 1),
        (write_imu_log("t,ax,ay,az,gx,gy,gz\nµs,g,g,g,°/s,°/s,°/s", "{us},{g_},{d_}"), 2),
        (
            "\n"
            + write_imu_log("", "t={ms} ms ax={g[0]} ay={g[1]} az={g[2]} gx={d[0]} gy={d[1]} gz={d[2]} °/s").strip(),
            2,
        ),
        (json.dumps([{"unit": "°/s"}], indent=1, ensure_ascii=False), 3),
    ],
    ids=["header", "units row", "labelled values", "JSON"],
)
def test_cp1252_log_raises(tmp_path, text, line_number):
    (path := tmp_path / "log.txt").write_text(text, "cp1252")
    with expect_encoding_error("log.txt", line_number):
        read_imu_log(path)


def test_serial_noise_damages_only_its_lines(tmp_path, caplog):
    lines = write_imu_log(HEADER, "{s},{g_},{d_}").encode().splitlines()
    lines[10] = lines[10][:5] + b"\xff" + lines[10][6:]
    (path := tmp_path / "capture.txt").write_bytes(b"\n".join([b"r\x00l\x9c\x9e|\x8cl\xe0", *lines]))
    imu_log = read_imu_log(path)
    np.testing.assert_allclose(imu_log.samples.values, np.delete(generate_worn_samples(), 9, axis=0), atol=3e-3)
    assert imu_log.to_json()["skipped_lines"] == 2
    assert "line 1: it is not valid UTF-8" in caplog.text
