import pytest
from msgspec.structs import replace

from browline.errors import InputError
from browline.state.settings import FILE_NAME, Calibration, DashboardSettings, Settings, load_settings, save_settings

BIAS = (0.01, -0.02, 0.03)
CALIBRATED_SETTINGS = (
    Settings(camera="picamera2", imu="i2c:1")
    .replace_gyro_bias("i2c:1", BIAS)
    .replace_offset("picamera2", "i2c:1", -12.5)
)


def test_settings_round_trip_with_private_file_modes(state_directory):
    assert load_settings(state_directory) == Settings()
    assert not state_directory.exists()
    save_settings(state_directory, CALIBRATED_SETTINGS)
    assert load_settings(state_directory) == CALIBRATED_SETTINGS
    assert not any(path.stat().st_mode & 0o077 for path in [state_directory, *state_directory.iterdir()])


def test_calibration_is_keyed_by_source():
    assert CALIBRATED_SETTINGS.get_calibration("picamera2", "i2c:1") == Calibration(BIAS, -12.5)
    assert (
        CALIBRATED_SETTINGS.get_calibration("usb:0", "i2c:1")
        == CALIBRATED_SETTINGS.get_calibration(None, "i2c:1")
        == Calibration(BIAS, 0)
    )
    assert CALIBRATED_SETTINGS.get_calibration("picamera2", "serial:/dev/ttyUSB0") == Calibration()


def test_calibration_does_not_apply_to_a_replaced_file(tmp_path, monkeypatch):
    (log := tmp_path / "imu.csv").write_text("first")
    settings = Settings().replace_gyro_bias([log], BIAS)
    monkeypatch.chdir(tmp_path)
    assert settings.get_calibration(None, "imu.csv").gyro_bias_rad_s == BIAS
    log.write_text("another")
    assert settings.get_calibration(None, "imu.csv") == Calibration()


@pytest.mark.parametrize(
    "corrupt_bytes",
    [lambda _: b"", lambda data: bytes(len(data)), lambda data: data[:30], lambda data: data[:-2] + b"\0\0"],
)
def test_incomplete_write_falls_back_to_last_good_copy(corrupt_bytes, state_directory, caplog):
    save_settings(state_directory, CALIBRATED_SETTINGS)
    path = state_directory / FILE_NAME
    path.write_bytes(corrupt_bytes(path.read_bytes()))
    assert load_settings(state_directory) == CALIBRATED_SETTINGS
    assert "last good settings" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_edited_file_is_loaded_in_each_unicode_encoding(encoding, state_directory):
    save_settings(state_directory, CALIBRATED_SETTINGS)
    (state_directory / FILE_NAME).write_text('imu = "i2c:0"\r\n', encoding)
    assert load_settings(state_directory) == Settings(imu="i2c:0")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('camra = "usb:0"', "camra.*Its keys are: camera"),
        ("imu = i2c:1\n", "line 1"),
        ("offset_ms.a.b = nan", "offset_ms"),
    ],
)
def test_invalid_edit_raises_an_error_naming_the_cause(text, cause, state_directory):
    save_settings(state_directory, CALIBRATED_SETTINGS)
    (state_directory / FILE_NAME).write_text(text)
    with pytest.raises(InputError, match=f"{FILE_NAME}.*{cause}"):
        load_settings(state_directory)


@pytest.mark.parametrize("has_last_good", [False, True])
def test_cp1252_file_is_refused_with_its_line_and_not_overwritten(has_last_good, state_directory):
    state_directory.mkdir()
    if has_last_good:
        save_settings(state_directory, CALIBRATED_SETTINGS)
    (state_directory / FILE_NAME).write_bytes(data := 'memory = 6\nimu = "Gießen.csv"\n'.encode("cp1252"))
    for action in (lambda: load_settings(state_directory), lambda: save_settings(state_directory, CALIBRATED_SETTINGS)):
        with pytest.raises(InputError, match=f"{FILE_NAME}, line 2.*UTF-8"):
            action()
    assert (state_directory / FILE_NAME).read_bytes() == data


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "offset_lines",
    [
        [],
        ["offset_ms = { picamera2 = { 'i2c:0' = 1.5 } }  # inline"],
        ["offset_ms.picamera2.'i2c:0' = 1.5  # dotted"],
        ["[offset_ms.picamera2]  # header", "'i2c:0' = 1.5"],
    ],
)
def test_saving_preserves_comments_and_explicit_defaults(offset_lines, newline, state_directory):
    lines = [
        "# Brille für Gießen",
        "memory = 320  # the default",
        *offset_lines,
        "[dashboard]  # for the phone",
        "port = 8765",
        "[gyro_bias_rad_s]",
        "# measured on the desk",
    ]
    state_directory.mkdir()
    (state_directory / FILE_NAME).write_text(
        newline.join([*lines, "'i2c:1' = [0.0, 0.0, 0.5]  # left temple"]), newline=""
    )
    expected = (
        load_settings(state_directory).replace_gyro_bias("i2c:1", BIAS).replace_offset("picamera2", "i2c:1", -12.5)
    )
    expected = replace(
        expected.replace_offset("usb:0", "i2c:1", 3.0), imu="i2c:1", dashboard=DashboardSettings(https=True)
    )
    save_settings(state_directory, expected)
    text = (state_directory / FILE_NAME).read_text()
    assert load_settings(state_directory) == expected
    assert all(line[max(line.find("#"), 0) :] in text for line in [*lines, "# left temple"])
    assert "memory = 320" in text
    save_settings(state_directory, Settings())
    assert load_settings(state_directory) == Settings()


def test_camera_rotation_must_be_a_right_angle(state_directory):
    save_settings(state_directory, Settings(camera_rotation=270))
    assert load_settings(state_directory).camera_rotation == 270
    (state_directory / FILE_NAME).write_text("camera_rotation = 45\n")
    with pytest.raises(InputError, match=r"45.*camera_rotation"):
        load_settings(state_directory)
