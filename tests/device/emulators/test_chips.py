"""Checks the emulated chips against their data sheets, through smbus2 and without a driver."""

import errno
from contextlib import contextmanager

import numpy as np
import pytest
from smbus2 import SMBus, i2c_msg

from browline.clock import VirtualClock
from browline.emulators.i2c import I2cBus
from browline.emulators.lsm6ds import Lsm6ds
from browline.emulators.mpu import Mpu
from browline.emulators.playback import Playback
from browline.samples import GRAVITY_M_S2, ImuBatch

# 1, -0.5 and 0.25 g; 100, -50 and 10 deg/s
CONSTANT_MOTION = ImuBatch.from_values(
    np.array([[*np.multiply([1, -0.5, 0.25], GRAVITY_M_S2), *np.radians([100, -50, 10])]])
)
MPU_COUNTS = [8192, -4096, 2048, 1640, -820, 164]
LSM_COUNTS = [1429, -714, 143, 8197, -4098, 2049]


class ChipConnection:
    def __init__(self, chip, smbus):
        self.chip, self.smbus, self.sleep = chip, smbus, chip.clock.sleep

    def write(self, *pairs):
        for register, value in pairs:
            self.smbus.write_byte_data(self.chip.address, register, value)

    def read_byte(self, register):
        return self.smbus.read_byte_data(self.chip.address, register)

    def read(self, register, count, dtype="u1"):
        response = i2c_msg.read(self.chip.address, count * np.dtype(dtype).itemsize)
        self.smbus.i2c_rdwr(i2c_msg.write(self.chip.address, [register]), response)
        return np.frombuffer(bytes(response), dtype).tolist()


@contextmanager
def connect_chip(chip_class, part, log=CONSTANT_MOTION, **options):
    chip = chip_class(log, part, clock=VirtualClock(), **options)
    with I2cBus(chip, speed_hz=1e9) as bus, SMBus(str(bus.path)) as smbus:
        yield ChipConnection(chip, smbus)


@contextmanager
def start_mpu(part="mpu6050", fifo_enable=0xF8, **options):
    with connect_chip(Mpu, part, **options) as mpu:
        mpu.write((0x6B, 0x01), (0x1B, 0x18), (0x1C, 0x08), (0x1A, 5), (0x1D, 5), (0x19, 9), (0x38, 0x10))
        mpu.sleep(0.105)
        mpu.write((0x6A, 0x40), (0x23, fifo_enable))
        yield mpu


@pytest.mark.parametrize(
    ("part", "chip_id", "fifo_enable"), [("mpu6050", 0x68, 0xF8), ("mpu9250", 0x71, 0xF8), ("icm20602", 0x12, 0x18)]
)
def test_mpu_queues_big_endian_frames_at_its_rate(part, chip_id, fifo_enable):
    with start_mpu(part, fifo_enable) as mpu:
        mpu.sleep(0.2)
        assert mpu.read_byte(0x75) == chip_id
        assert mpu.read(0x72, 1, ">u2") == [20 * 14]
        frame = mpu.read(0x74, 7, ">i2")
        assert frame[:3] + frame[4:] == MPU_COUNTS
        assert bytes(mpu.smbus.read_i2c_block_data(0x68, 0x3B, 14)) == np.array(frame, ">i2").tobytes()


def test_mpu_overflow_misaligns_the_axes_and_is_flagged_once():
    with start_mpu() as mpu:
        mpu.sleep(1)
        assert [mpu.read_byte(0x3A) & 0x10, mpu.read_byte(0x3A) & 0x10] == [0x10, 0]
        assert mpu.read(0x72, 1, ">u2") == [1024]
        assert mpu.read(0x74, 2, ">i2") == [164, 8192]


def test_mpu6050_fifo_resets_only_while_disabled_and_repeats_last_byte_when_empty():
    with start_mpu() as mpu:
        mpu.sleep(0.1)
        mpu.write((0x6A, 0x44))
        assert mpu.read(0x74, 1) == [0x20]
        mpu.write((0x6A, 0), (0x6A, 0x04))
        assert mpu.read(0x72, 1, ">u2") == [0]
        assert mpu.read(0x74, 3) == [0x20] * 3


def test_brown_out_leaves_mpu6050_asleep_and_mpu9250_running_at_smallest_range():
    for part, power, accel_x in [("mpu6050", 0x40, 0), ("mpu9250", 0x01, 16384)]:
        with start_mpu(part) as mpu:
            mpu.chip.brown_out()
            mpu.sleep(0.2)
            assert (mpu.read_byte(0x6B), mpu.read(0x3B, 1, ">i2")) == (power, [accel_x])


def test_drift_changes_the_rate():
    with start_mpu(drift=0.02) as mpu:
        mpu.sleep(0.5)
        assert mpu.read(0x72, 1, ">u2") == [51 * 14]


def test_low_pass_filter_delays_accelerometer_and_gyro_separately():
    ramp = ImuBatch.from_values(np.arange(1000)[:, None] / 100 * np.ones(6), 100)  # slope of 1 per second
    with start_mpu("mpu9250", log=ramp) as mpu:
        mpu.sleep(0.9)
        accel, _, _, _, gyro, _, _ = mpu.read(0x3B, 7, ">i2")
        assert accel / 8192 * GRAVITY_M_S2 == pytest.approx(1 - 0.0357, abs=0.002)
        assert np.radians(gyro / 16.4) == pytest.approx(1 - 0.01785, abs=0.002)


@pytest.mark.parametrize("part", ["lsm6ds3", "lsm6ds3tr-c"])
def test_untagged_lsm_fifo_counts_words_and_reports_pattern_index(part):
    with connect_chip(Lsm6ds, part) as lsm:
        lsm.write((0x10, 0x48), (0x11, 0x4C), (0x08, 0x09), (0x0A, 0x26))
        lsm.sleep(1.001)
        assert lsm.read(0x3A, 2, "<u2") == [104 * 6, 0]
        assert lsm.read(0x3E, 6, "<i2") != LSM_COUNTS  # the first sample after a mode change is invalid
        assert lsm.read(0x3E, 8, "<i2") == LSM_COUNTS + LSM_COUNTS[:2]
        assert lsm.read_byte(0x3C) == 2
        assert lsm.read(0x22, 6, "<i2") == LSM_COUNTS
        lsm.chip.overflow()
        assert lsm.read_byte(0x3B) & 0x40


def test_tagged_lsm_fifo_tags_entries_flags_overrun_and_clears_in_bypass_mode():
    with connect_chip(Lsm6ds, "lsm6dsox") as lsm:
        lsm.write((0x10, 0x48), (0x11, 0x4C), (0x09, 0x44), (0x0A, 0x06))
        lsm.sleep(1.001)
        assert lsm.read(0x3A, 1, "<u2") == [208]
        entries = np.array(lsm.read(0x78, 14), np.uint8).reshape(2, 7)
        assert (entries[:, 0] >> 3).tolist() == [1, 2]
        assert entries[:, 1:].copy().view("<i2").ravel().tolist() == LSM_COUNTS
        lsm.sleep(3)
        assert lsm.read(0x3A, 1, "<u2") == [0x4000 | 512]
        lsm.write((0x0A, 0))
        assert lsm.read(0x3A, 1, "<u2") == [0]


@pytest.mark.parametrize(("range_code", "full_scale_g"), [(0, 4), (1, 32), (2, 8), (3, 16)])
def test_lsm6dso32_has_the_lsm6dso_id_and_twice_its_ranges(range_code, full_scale_g):
    with connect_chip(Lsm6ds, "lsm6dso32") as lsm:
        lsm.write((0x10, 0x40 | range_code << 2))
        lsm.sleep(0.1)
        assert lsm.read_byte(0x0F) == 0x6C
        assert lsm.read(0x28, 1, "<i2")[0] == pytest.approx(32768 / full_scale_g, rel=0.002)


@pytest.mark.parametrize(
    ("chip_class", "part", "control", "busy_bit", "setting"),
    [
        (Lsm6ds, "lsm6dsox", 0x12, 0x01, 0x10),
        (Lsm6ds, "lsm6dsox", 0x12, 0x80, 0x10),
        (Mpu, "mpu9250", 0x6B, 0x80, 0x1B),
    ],
    ids=["lsm reset", "lsm reload", "mpu reset"],
)
def test_a_chip_accepts_writes_as_soon_as_its_reset_bit_clears(chip_class, part, control, busy_bit, setting):
    with connect_chip(chip_class, part) as chip:
        chip.write((control, busy_bit))
        for _ in range(200):
            if not chip.read_byte(control) & busy_bit:
                break
            chip.sleep(0.001)
        chip.write((setting, 0x18))
        assert (chip.read_byte(control) & busy_bit, chip.read_byte(setting)) == (0, 0x18)


def test_bus_faults_raise_the_kernel_errno():
    def get_errno(action, *arguments):
        with pytest.raises(OSError) as raised:
            action(*arguments)
        return raised.value.errno

    with start_mpu() as mpu:
        assert get_errno(mpu.smbus.read_byte_data, 0x69, 0x75) == 121
        assert get_errno(mpu.smbus.read_block_data, 0x68, 0x75) == errno.EOPNOTSUPP
        assert get_errno(mpu.smbus.i2c_rdwr, i2c_msg.read(0x68, 1), i2c_msg.read(0x68, 1)) == errno.EOPNOTSUPP
        mpu.chip.fail(0.5, code=errno.ETIMEDOUT)
        assert get_errno(mpu.read_byte, 0x1B) == errno.ETIMEDOUT
        assert mpu.read_byte(0x1B) == 0x18  # the call blocked for longer than the fault lasted
        mpu.chip.unplug(1)
        assert get_errno(mpu.read_byte, 0x1B) == 121
        mpu.sleep(1.1)
        assert mpu.read_byte(0x1B) == 0


def test_playback_preserves_a_9_hz_sine_and_loops():
    wave = ImuBatch.from_values(np.sin(2 * np.pi * 9 * np.arange(100) / 25)[:, None] * np.ones(6))
    seconds = np.arange(0, 12, 0.013)
    motion = Playback(wave, 0, loop=True).interpolate(seconds * 1e9)
    assert motion[:, 0] == pytest.approx(np.sin(2 * np.pi * 9 * seconds), abs=0.02)
