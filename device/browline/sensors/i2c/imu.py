"""The I2C IMU driver: detects a supported chip by its ID, reads its FIFO, and recovers from FIFO errors."""

import errno
import logging
from contextlib import suppress
from typing import Literal

import numpy as np
from smbus2 import SMBus

from browline.clock import SYSTEM_CLOCK, Clock
from browline.errors import SensorError
from browline.samples import SECOND_NS, Float64Array, ImuBatch
from browline.sensors.i2c import invensense, lsm6ds, unsupported
from browline.sensors.i2c.accel_scale import classify_accel_scale
from browline.sensors.i2c.bus import NO_RESPONSE_ERRNOS, Registers, close_bus, open_bus
from browline.sensors.i2c.chip import Chip, FifoCorruptionError
from browline.sensors.i2c.unsupported import OtherDevice
from browline.sensors.polled_imu import PolledImu
from browline.sensors.timestamping import Timestamper

log = logging.getLogger(__name__)

FAMILIES = (invensense, lsm6ds)
ADDRESSES = (*invensense.ADDRESSES, *lsm6ds.ADDRESSES)

NO_DATA_TIMEOUT_S = 0.5
FIFO_TEST_ATTEMPTS = 3
REGISTER_POLL_S = 0.02
SCALE_TIMEOUT_S = 10.0
SCALE_BATCH_SIZE = 10
WIRING_HINT = "Check the wires: SDA to pin 3, SCL to pin 5, 3.3 V to pin 1 and ground to pin 6."


class I2cImu(PolledImu):
    def __init__(self, source: str, bus_path: str, address: int | None = None, clock: Clock = SYSTEM_CLOCK) -> None:
        super().__init__(source, clock, Timestamper(is_buffered=False))
        self._bus_path = bus_path
        self._address = address
        self._bus: SMBus | None = None
        self._chip: Chip | None = None
        self._has_fifo: bool | None = None
        self._accel_scale: Literal["full", "half"] | None = None
        """Detected once, so that a reconnect can neither change it nor wait for it."""
        self._last_received_ns = 0

    def open(self) -> None:
        self._bus = open_bus(self._bus_path)
        chip = self._chip = self._find_chip(self._bus)
        if not chip.is_genuine and not self.details:
            log.warning(
                "%s is not a genuine part. It is used anyway; check it with `browline doctor`.",
                self._device_description,
            )
        self.details |= {"device": chip.name, "bus": self._bus_path, "address": f"{self._address:#04x}"}
        try:
            self._configure_chip(chip)
            if chip.has_ambiguous_scale and self._accel_scale is None:
                self._accel_scale = self._detect_accel_scale(chip)
                if self._accel_scale == "half":
                    self._configure_chip(chip)
            if not self._has_fifo:
                self._has_fifo = self._test_fifo(chip)
            if not self._has_fifo:
                chip.set_max_rate()
            chip.restart_fifo()
        except OSError as error:
            raise self._make_no_response_error(error) from error
        self.details["reading"] = "FIFO" if self._has_fifo else "registers, as its FIFO does not work"
        self._last_received_ns = self.clock.now_ns()
        self.timestamper.start(self._last_received_ns, chip.rate_hz)
        self.timestamper.filter_delay_s = chip.filter_delay_s

    def read(self) -> ImuBatch | None:
        try:
            return super().read() if self._has_fifo else self._read_registers()
        except OSError as error:
            raise self._make_no_response_error(error) from error

    def poll(self) -> None:
        chip = self._open_chip
        try:
            poll_start_ns = self.clock.now_ns()
            count = chip.count_fifo()
            poll_end_ns = self.clock.now_ns()
            values = chip.read_fifo(count) if count else np.empty((0, 6))
        except (FifoCorruptionError, OSError) as error:
            self._check_settings()
            self.record_fault(f"{self._device_description}: {error}")
            self.timestamper.mark_loss()
            chip.restart_fifo()
        else:
            self._check_settings()  # after the read, to confirm the scale of these samples
            self.timestamper.add(values, poll_start_ns, poll_end_ns)
            if len(values):
                self._last_received_ns = poll_end_ns
            elif poll_start_ns - self._last_received_ns > NO_DATA_TIMEOUT_S * SECOND_NS:
                raise SensorError(f"{self._device_description} responds, but sends no samples. Check its 3.3 V supply.")

    def close(self) -> None:
        if self._chip:
            with suppress(OSError):
                self._chip.power_down()
        if self._bus:
            close_bus(self._bus)
        self._chip = self._bus = None

    @property
    def _open_chip(self) -> Chip:
        if self._chip is None:
            raise SensorError(f"{self.source} is not open. Open it first.")
        return self._chip

    @property
    def _device_description(self) -> str:
        return f"the {self._open_chip.name} at {self._address:#04x} on {self._bus_path}"

    def _make_no_response_error(self, error: OSError) -> SensorError:
        return SensorError(
            f"{self._device_description} stopped responding (errno {error.errno}, {error.strerror}). {WIRING_HINT}"
        )

    def _record_retry(self, error: OSError) -> None:
        self.record_fault(f"a transfer on {self._bus_path} failed (errno {error.errno}) and was retried")

    def _check_settings(self) -> None:
        if not self._open_chip.verify_settings():
            raise SensorError(f"{self._device_description} lost its settings, as after a brown-out. Check its supply.")

    def _configure_chip(self, chip: Chip) -> None:
        if chip.has_ambiguous_scale and self._accel_scale == "half":
            chip.select_half_scale_part()
            self.details["device"] = chip.name
        chip.configure(self.sleep)
        if not chip.verify_settings():
            raise SensorError(
                f"{self._device_description} does not retain its settings. Check its 3.3 V supply, or replace it."
            )

    def _detect_accel_scale(self, chip: Chip) -> Literal["full", "half"]:
        started_ns, accel_rows = self.clock.now_ns(), list[Float64Array]()
        while self.get_elapsed_s(started_ns) < SCALE_TIMEOUT_S:
            for _ in range(SCALE_BATCH_SIZE):
                self.sleep(1 / chip.rate_hz)
                accel_rows.append(chip.read_latest()[0, :3])
            self._check_settings()  # after a brown-out the chip outputs zeros, which would lower the mean
            if scale := classify_accel_scale(np.array(accel_rows), chip.rate_hz):
                return scale
        raise SensorError(
            f"{self._device_description} measured no steady gravity in {SCALE_TIMEOUT_S:.0f} s, so its accelerometer "
            "scale is unknown. Hold it still while Browline starts; if it was still, replace the module."
        )

    def _find_chip(self, bus: SMBus) -> Chip:
        """Scan for a supported ID without writing any register, because RTCs and ADCs use these addresses too."""
        addresses = ADDRESSES if self._address is None else (self._address,)
        is_first_scan = self._address is None
        other_devices: list[OtherDevice] = []
        for address in dict.fromkeys([*addresses, *unsupported.ADDRESSES]) if is_first_scan else addresses:
            try:
                device = self._identify_device(bus, address)
            except OSError as error:
                if error.errno == errno.EBUSY:
                    if address in addresses:
                        hint = "remove its dtoverlay from config.txt."
                        other_devices.append(OtherDevice(f"A kernel driver owns {address:#04x}: {hint}"))
                elif error.errno not in NO_RESPONSE_ERRNOS:
                    other_devices.append(OtherDevice(f"The bus failed at {address:#04x} ({error.strerror})."))
                    break
                continue
            if isinstance(device, Chip):
                self._address = address  # a reconnect must not select a different chip on the bus
                return device
            if device:
                other_devices.append(device)
        location = f"{', '.join(f'{address:#04x}' for address in addresses)} on {self._bus_path}"
        if imu_descriptions := [other.description for other in other_devices if other.is_imu]:
            raise SensorError(" ".join([f"no supported IMU was found on {self._bus_path}.", *imu_descriptions]))
        problem = f"no device responds at {location}." if self.details else f"no IMU was found at {location}."
        raise SensorError(" ".join([problem, *(other.description for other in other_devices), WIRING_HINT]))

    def _identify_device(self, bus: SMBus, address: int) -> Chip | OtherDevice | None:
        """Return None for an unknown device at an address that is scanned only for unsupported IMUs."""
        probe = Registers(bus, address)
        # Outside its own addresses, a family's ID register may hold another chip's data and match by chance.
        if address not in ADDRESSES:
            other = unsupported.identify_device(probe, address)
            if other or self._address is None:
                return other
        for family in [family for family in FAMILIES if address in family.ADDRESSES] or FAMILIES:
            chip_id = probe.read_byte(family.WHO_AM_I)
            chip: Chip | None = family.identify(Registers(bus, address, self._record_retry), chip_id)
            if chip:
                return chip
        if other := unsupported.identify_device(probe, address):
            return other
        if chip_id in (0x00, 0xFF):
            return OtherDevice(f"The ID at {address:#04x} reads {chip_id:#04x}, which may mean a fault on the bus.")
        return OtherDevice(
            f"The device at {address:#04x} has the ID {chip_id:#04x}, which is not an MPU-6050 or LSM6DS part."
        )

    def _test_fifo(self, chip: Chip) -> bool:
        for _ in range(FIFO_TEST_ATTEMPTS):
            chip.restart_fifo()
            self.sleep(0.03)
            with suppress(FifoCorruptionError):
                if (count := chip.count_fifo()) and len(chip.read_fifo(count)):
                    return True
        self._check_settings()
        return False

    def _read_registers(self) -> ImuBatch:
        """Poll the output registers. Each timestamp is the read time minus the filter delay and half a period."""
        chip, rows, times_ns = self._open_chip, list[Float64Array](), []
        age_ns = round((chip.filter_delay_s + 0.5 / chip.rate_hz) * SECOND_NS)
        for _ in range(5):
            self.sleep(REGISTER_POLL_S)
            try:
                rows.append(chip.read_latest())
            except FifoCorruptionError as error:
                raise SensorError(f"cannot read {self._device_description}: {error}. {WIRING_HINT}") from error
            times_ns.append(self.clock.now_ns() - age_ns)
        self._check_settings()
        return ImuBatch(np.array(times_ns, np.int64), np.concatenate(rows).astype(np.float32))
