"""The serial IMU driver: detects the baud rate and protocol, and configures or validates the sample rate."""

import logging
from itertools import cycle
from typing import NoReturn

from browline.clock import SYSTEM_CLOCK, Clock
from browline.errors import InputError, SensorError
from browline.logs.hints import LogHints
from browline.protocols.witmotion import CombinedFrameDecoder, PacketDecoder, Sample
from browline.samples import MIN_IMU_RATE_HZ, SECOND_NS, is_rate_too_low
from browline.sensors.polled_imu import PolledImu
from browline.sensors.timestamping import Timestamper
from browline.sensors.uart import witmotion_setup
from browline.sensors.uart.header import add_setup_advice
from browline.sensors.uart.port import BITS_PER_BYTE, Port, PortLostError
from browline.sensors.uart.protocol_detection import ProtocolDetector
from browline.sensors.uart.text_lines import TextDecoder

log = logging.getLogger(__name__)

BAUD_RATES = (115200, 9600, 57600, 38400, 19200, 230400, 460800, 921600)
DETECTION_POLL_S = 0.05
BOOT_S = 4.0  # opening the port restarts an Arduino
DWELL_S = 0.4
START_TIMEOUT_S = 10.0
MEASUREMENT_TIMEOUT_S = 4.0
NO_DATA_TIMEOUT_S = 1.0
MIN_CONFIGURATION_INTERVAL_S = 10.0  # each configuration writes to the unit's flash memory


class SerialImu(PolledImu):
    """An explicit `baud` is tried first. Others follow only if it yields garbage, as after reconfiguring a WT901."""

    max_retry_interval_s = 0.1  # checking for the port is cheaper than a poll, and an Arduino's boot adds delay

    def __init__(self, source: str, path: str, baud: int | None, hints: LogHints, clock: Clock = SYSTEM_CLOCK) -> None:
        super().__init__(source, clock, Timestamper(is_buffered=True))
        self._path, self._baud, self._hints = path, baud, hints
        self._port: Port | None = None
        self._decoder: PacketDecoder | TextDecoder = PacketDecoder()
        self._rate_hz: float | None = None
        self._last_sample_ns = self._last_received_ns = 0
        self._configured_ns: int | None = None
        self._can_reuse_port = False

    def open(self) -> None:
        first_baud = self._baud or BAUD_RATES[0]
        self._port = Port(self._path, first_baud)
        try:
            self._start_stream()
        except InputError:
            if self._open_port.baud == first_baud:
                raise
            # The sketch may have printed its header while the baud rate was wrong. Reopening the port restarts it.
            self._baud = self._open_port.baud
            self.close()
            self.sleep(DETECTION_POLL_S)
            self._port = Port(self._path, self._baud)
            self._start_stream()

    def reopen(self) -> None:
        # Opening the port resets an Arduino, which may already be rebooting, so try the open port first.
        if self._can_reuse_port:
            self._can_reuse_port = False
            self._start_stream()
        else:
            super().reopen()

    def poll(self) -> None:
        self._read_port()
        if self.get_elapsed_s(self._last_sample_ns) > NO_DATA_TIMEOUT_S:
            self._raise_data_timeout()
        if self.timestamper.has_batch:
            self._validate_rate(self.timestamper.rate_hz or 0)

    def close(self) -> None:
        if self._port:
            self._port.close()
        self._port, self._can_reuse_port = None, False

    @property
    def _open_port(self) -> Port:
        if self._port is None:
            raise SensorError(f"{self.source} is not open. Open it first.")
        return self._port

    def _start_stream(self) -> None:
        port = self._open_port
        if isinstance(self._decoder, TextDecoder) and self._rate_hz:
            self._decoder.restart()
            rate_hz = self._measure_rate(b"", self._rate_hz, START_TIMEOUT_S)
        else:
            rate_hz = self._measure_rate(self._detect_protocol(), self._rate_hz, MEASUREMENT_TIMEOUT_S)
        if self._should_configure_rate(rate_hz):
            log.info("Setting the WitMotion unit on %s to %d Hz permanently.", self._path, witmotion_setup.RATE_HZ)
            self._configured_ns = self.clock.now_ns()
            witmotion_setup.configure_rate(port, self.sleep, rate_only=isinstance(self._decoder, CombinedFrameDecoder))
            rate_hz = self._measure_rate(self._detect_protocol(), None, MEASUREMENT_TIMEOUT_S)
        if not rate_hz:
            self._raise_data_timeout()
        self._validate_rate(rate_hz)
        self._baud, self._rate_hz, self._configured_ns, self._can_reuse_port = port.baud, rate_hz, None, True
        self.details = {"device": self._decoder.name, "baud": port.baud}

    def _should_configure_rate(self, rate_hz: float) -> bool:
        is_rate_limited = (
            self._configured_ns is not None and self.get_elapsed_s(self._configured_ns) < MIN_CONFIGURATION_INTERVAL_S
        )
        target_hz = min(self._rate_hz or witmotion_setup.RATE_HZ, witmotion_setup.RATE_HZ)
        return isinstance(self._decoder, PacketDecoder) and rate_hz < 0.8 * target_hz and not is_rate_limited

    def _detect_protocol(self) -> bytes:
        """Set the baud rate and the decoder without transmitting. Return the bytes received at that baud rate."""
        port, started_ns = self._open_port, self.clock.now_ns()
        candidates = (
            BAUD_RATES[:2] if self._rate_hz else BAUD_RATES
        )  # a reconnected unit has the configured or the factory rate
        bauds = cycle(dict.fromkeys([port.baud, self._baud or port.baud, *candidates]))
        next(bauds)
        detector, baud_set_ns, has_received_garbage = ProtocolDetector(), started_ns, False
        while self.get_elapsed_s(started_ns) < START_TIMEOUT_S:
            self.sleep(DETECTION_POLL_S)
            detector.feed(port.drain())
            if decoder := detector.create_decoder(self.source, self._hints):
                self._decoder = decoder
                return detector.received
            is_scanning = has_received_garbage or (self._baud is None and self.get_elapsed_s(started_ns) > BOOT_S)
            dwell_expired = is_scanning and not detector.received and self.get_elapsed_s(baud_set_ns) > DWELL_S
            if detector.is_garbage or dwell_expired:
                has_received_garbage |= detector.is_garbage
                port.set_baud(next(bauds))
                detector, baud_set_ns = ProtocolDetector(), self.clock.now_ns()
        message = f"no IMU was found on {self._path}: {detector.describe_failure(has_received_garbage)}"
        raise SensorError(add_setup_advice(message, self._path))

    def _measure_rate(self, initial_data: bytes, nominal_hz: float | None, timeout_s: float) -> float:
        """Return the sample rate in Hz, or 0 after `timeout_s`. The samples stay in the timestamper."""
        started_ns = self.clock.now_ns()
        self.timestamper.start(started_ns, nominal_hz)
        self._decode_samples(initial_data, started_ns, started_ns)
        while self.get_elapsed_s(started_ns) < timeout_s:
            self.sleep(self.timestamper.get_poll_interval_s())
            self._read_port()
            if self.timestamper.has_batch and self._last_sample_ns > started_ns:
                return self.timestamper.rate_hz or 0
        return 0

    def _read_port(self) -> None:
        poll_start_ns = self.clock.now_ns()
        try:
            data = self._open_port.drain()
        except PortLostError:
            self._can_reuse_port = False
            raise
        if data:
            self._last_received_ns = poll_start_ns
        self._decode_samples(data, poll_start_ns, self.clock.now_ns())

    def _decode_samples(self, data: bytes, poll_start_ns: int, poll_end_ns: int) -> None:
        samples: list[Sample] = []
        for sample in self._decoder.feed(data):
            if sample:
                samples.append(sample)
                self._last_sample_ns = poll_end_ns
                continue
            if self.details:
                self.record_fault(f"corrupt data from {self._path} was skipped")
            self.timestamper.mark_loss(samples)
            samples = []
        self.timestamper.transmission_s = self._decoder.sample_bytes * BITS_PER_BYTE / self._open_port.baud
        self.timestamper.add(
            samples, poll_start_ns, poll_end_ns, pending_count=1 if self._decoder.pending_sample else 0
        )

    def _raise_data_timeout(self) -> NoReturn:
        if self.clock.now_ns() - self._last_received_ns > NO_DATA_TIMEOUT_S * SECOND_NS / 2:
            raise SensorError(f"{self._path} stopped sending data. Check the IMU's power and wires.")
        raise SensorError(
            f"{self._path} sends data, but too few complete accelerometer and gyro samples. "
            "Check the wires, keep them away from motors, and set the IMU to 50 Hz."
        )

    def _validate_rate(self, rate_hz: float) -> None:
        if not is_rate_too_low(rate_hz):
            return
        if isinstance(self._decoder, TextDecoder):
            hint = "In the sketch, shorten delay() to print 50 lines per second, and use Serial.begin(115200)."
        else:
            hint = (
                "Power-cycle the unit: some apply a new rate only at start-up. "
                "If that does not help, set 50 Hz and 115200 baud with WitMotion's own software."
            )
        raise SensorError(
            f"{self._path} sends samples at {rate_hz:.1f} Hz; the model needs at least {MIN_IMU_RATE_HZ} Hz. {hint}"
        )
