"""The base class of the emulated serial IMUs: transmission timing, USB latency and fault injection."""

import threading
from collections import deque
from pathlib import Path
from typing import Self, Unpack

import numpy as np

from browline.clock import VirtualClock
from browline.emulators.playback import FOREVER_NS, EmulatedImu, ImuOptions, compute_end_ns
from browline.emulators.wires import HardwarePort, Pty
from browline.samples import SECOND_NS, ImuBatch

BITS_PER_BYTE = 10  # including the start and stop bits
REAL_TIME_STEP_S = 0.004


class SerialOptions(ImuOptions, total=False):
    bunch_ms: float
    port: Path | None


class SerialDevice(EmulatedImu):
    """A context manager that transmits on a pty at `path`, or on the hardware serial `port` if one is set.

    With `bunch_ms`, bytes are delivered only at that interval, like the latency timer of an FTDI adapter.
    """

    baud: int

    def __init__(
        self, log: ImuBatch | None, *, bunch_ms: float = 0, port: Path | None = None, **options: Unpack[ImuOptions]
    ) -> None:
        super().__init__(log, **options)
        self.failure: OSError | None = None
        """The error that stopped transmission on a hardware port."""
        self.open_count = 0
        self._lockstep = isinstance(self.clock, VirtualClock)
        self._hardware_port = port
        self._usb_latency_ns = max(round(bunch_ms * 1e6), 1)
        self._transmit_queue: deque[tuple[float, bytes]] = deque()  # (start time in ns, record)
        self._line_free_ns = 0.0
        self._is_plugged = False
        self._plug_at_ns = FOREVER_NS
        self._last_update_ns = self._muted_until_ns = self._noisy_until_ns = self.clock.now_ns()
        self._byte_error_rate = 0.0
        self._pending_truncation_count = 0
        self._closing = threading.Event()

    @property
    def path(self) -> Path:
        return self._transport.path

    @property
    def source(self) -> str:
        """The value for `--imu`, valid in any process."""
        return f"serial:{self.path}"

    def __enter__(self) -> Self:
        self._transport = HardwarePort(self._hardware_port) if self._hardware_port else Pty(lockstep=self._lockstep)
        self.plug()
        if isinstance(self.clock, VirtualClock):
            self.clock.on_advance.append(self._advance_to_now)
        else:
            self._thread = threading.Thread(target=self._run_in_real_time, name="emulated serial IMU", daemon=True)
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if isinstance(self.clock, VirtualClock):
            self.clock.on_advance.remove(self._advance_to_now)
        else:
            self._closing.set()
            self._thread.join()
        self.unplug()
        if isinstance(self._transport, Pty):
            self._transport.remove()

    def unplug(self, seconds: float | None = None) -> None:
        """Remove the port and the device's power for `seconds`, or until `plug` if it is None."""
        with self._lock:
            if self._is_plugged:
                self._transport.disconnect()
            self._is_plugged, self._plug_at_ns = False, compute_end_ns(self.clock, seconds)

    def plug(self) -> None:
        with self._lock:
            if not self._is_plugged:
                self._transport.connect()
                self._is_plugged = True
                self.brown_out()

    def brown_out(self) -> None:
        """Restart the device while the port stays open."""
        with self._lock:
            self._restart(self.clock.now_ns())

    def fall_silent(self, seconds: float | None = None) -> None:
        """Drop all records while the port stays open, as a loose TX wire does. `fall_silent(0)` clears the fault."""
        self._muted_until_ns = compute_end_ns(self.clock, seconds)

    def garble(self, seconds: float | None = None, *, share: float = 0.05) -> None:
        """Replace the fraction `share` of the bytes with random values. `garble(0)` clears the fault."""
        self._noisy_until_ns, self._byte_error_rate = compute_end_ns(self.clock, seconds), share

    def cut(self, records: int = 1) -> None:
        """Truncate each of the next `records` lines or packet cycles to its first half."""
        self._pending_truncation_count = records

    def inject(self, data: bytes) -> None:
        """Transmit `data` between two records."""
        with self._lock:
            self._transmit(self.clock.now_ns(), data)

    def _run_in_real_time(self) -> None:
        try:
            while not self._closing.wait(REAL_TIME_STEP_S):
                self._advance_to_now()
        except OSError as error:
            self.failure = error

    def _advance_to_now(self) -> None:
        with self._lock:
            now_ns = self.clock.now_ns()
            # Virtual time advances only during sleeps, so any host action occurred at the previous update.
            host_action_ns, self._last_update_ns = self._last_update_ns if self._lockstep else now_ns, now_ns
            if not self._is_plugged:
                if now_ns >= self._plug_at_ns:
                    self.plug()
                return
            if self._transport.poll_open_event():
                self.open_count += 1
                self._on_port_opened(host_action_ns)
            if received := self._transport.receive(self.baud):
                self._on_data_received(received, host_action_ns)
            self._transmit_due_records(now_ns)
            if arrived := self._pop_arrived_bytes(now_ns - now_ns % self._usb_latency_ns):
                self._transport.send(self._add_noise(arrived) if now_ns <= self._noisy_until_ns else arrived, self.baud)

    def _transmit_due_records(self, now_ns: int) -> None:
        if not self._timer:
            return
        first_ns = self._timer.next_ns
        for index, record in enumerate(self._timer.pop_due_records(now_ns)):
            t_ns = first_ns + index * self._timer.period_ns
            if t_ns < self._line_free_ns or t_ns < self._muted_until_ns:
                continue  # the line is muted, or too slow for the sample rate
            if self._pending_truncation_count:
                self._pending_truncation_count -= 1
                record = record[: len(record) // 2 - 1]
            self._transmit(t_ns, record)

    @property
    def _byte_ns(self) -> float:
        return BITS_PER_BYTE * SECOND_NS / self.baud

    def _transmit(self, t_ns: float, data: bytes) -> None:
        start_ns = max(t_ns, self._line_free_ns)
        self._transmit_queue.append((start_ns, data))
        self._line_free_ns = start_ns + len(data) * self._byte_ns

    def _pop_arrived_bytes(self, until_ns: int) -> bytes:
        arrived = b""
        while self._transmit_queue:
            start_ns, data = self._transmit_queue.popleft()
            count = max(int((until_ns - start_ns) / self._byte_ns), 0)
            arrived += data[:count]
            if count < len(data):
                self._transmit_queue.appendleft((start_ns + count * self._byte_ns, data[count:]))
                break
        return arrived

    def _add_noise(self, data: bytes) -> bytes:
        is_corrupted = self._rng.random(len(data)) < self._byte_error_rate
        return np.where(
            is_corrupted, self._rng.integers(256, size=len(data), dtype=np.uint8), bytearray(data)
        ).tobytes()

    def _restart(self, t_ns: int) -> None:
        self._transmit_queue.clear()
        self._line_free_ns = t_ns

    def _on_port_opened(self, t_ns: int) -> None:
        """Handle the DTR pulse that occurs when the host opens the port."""

    def _on_data_received(self, data: bytes, t_ns: int) -> None:
        """Handle `data` that the host sent at `t_ns`."""
