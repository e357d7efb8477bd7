"""Plays a log through a real serial port to a board under test, by emulating a WitMotion IMU.

The board counts time from its own first sample, which may be hours old. So the log's first sample is repeated until
decisions arrive regularly. Their arrival times give the board's time origin, and the log starts on one of its ticks.
"""

import logging
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

from msgspec.structs import replace

from browline.clock import SYSTEM_CLOCK as CLOCK
from browline.decisions import Gesture
from browline.emulators.witmotion import Wt901
from browline.errors import SensorError
from browline.pipeline.align import TICK_NS
from browline.pipeline.imu_signal import LOOKAHEAD_NS
from browline.replay.decision_reader import DecisionReader, ReceivedDecision, ReceivedGesture
from browline.replay.gaps import find_gaps_ns
from browline.replay.reference import DecisionRecord
from browline.samples import SECOND_NS, ImuBatch

log = logging.getLogger(__name__)

DEFAULT_BAUD = 115200
RATES_HZ = {9600: 20, 19200: 50, 38400: 100, 57600: 100, 115200: 100, 230400: 100}  # sample rate by baud rate
ACCEL_AND_GYRO_PACKETS = 0x06
SYNC_DECISION_COUNT = 5
LATENCY_NS = LOOKAHEAD_NS + 10_000_000  # the minimum delay from a window's end to its printed decision
DECISION_TIMEOUT_NS = 3 * SECOND_NS
POLL_INTERVAL_S = 0.02


def play_to_board(
    imu: ImuBatch, port: Path, baud: int, decisions_from: str, wait_s: float
) -> list[DecisionRecord | Gesture]:
    """Return the board's decisions and gestures, with times relative to the first sample of `imu`."""
    device = Wt901(
        imu[:1], port=port, baud=baud, rate_hz=RATES_HZ[baud], content=ACCEL_AND_GYRO_PACKETS, takes_commands=False
    )
    if not imu.has_gyro:
        log.warning("The log has no gyro, so the board is sent a rotation of zero.")
    with device, DecisionReader(decisions_from) as reader:
        received = reader.received

        def wait_until(deadline_ns: int, is_done: Callable[[], bool] = lambda: False) -> None:
            while True:
                is_finished = CLOCK.now_ns() >= deadline_ns or is_done()
                if reader.error:
                    raise reader.error
                if device.failure:
                    raise SensorError(f"The serial port {port} was lost ({device.failure}). Check its cable.")
                if is_finished:
                    return
                CLOCK.sleep(POLL_INTERVAL_S)

        def has_board_stopped() -> bool:
            return reader.has_ended or (
                bool(received) and CLOCK.now_ns() - received[-1].received_ns > DECISION_TIMEOUT_NS
            )

        log.info("Sending as a WitMotion IMU on %s at %d baud, and waiting for the board's decisions.", port, baud)
        wait_until(
            CLOCK.now_ns() + round(wait_s * SECOND_NS), lambda: _is_arrival_regular(received) or has_board_stopped()
        )
        start_ns = CLOCK.now_ns() + TICK_NS // 5
        if _is_arrival_regular(received):
            start_ns += (_estimate_origin_ns(received[-SYNC_DECISION_COUNT:]) - start_ns) % TICK_NS
        device.play(imu, start_ns=start_ns)
        duration_ns = int(imu.t_ns[-1] - imu.t_ns[0])
        log.info("Playing the log, which takes %.0f s.", duration_ns / SECOND_NS)
        for gap_start_ns, gap_end_ns in find_gaps_ns(imu).tolist():
            wait_until(start_ns + gap_start_ns)
            device.fall_silent((gap_end_ns - gap_start_ns) / SECOND_NS)
        wait_until(start_ns + duration_ns)
        last_decision_ns = start_ns + duration_ns + TICK_NS + LATENCY_NS
        wait_until(
            last_decision_ns + DECISION_TIMEOUT_NS,
            lambda: has_board_stopped() or (bool(received) and received[-1].received_ns > last_decision_ns),
        )
    return convert_to_log_time(list(received), start_ns, duration_ns, list(reader.received_gestures))


def convert_to_log_time(
    received: Sequence[ReceivedDecision], start_ns: int, duration_ns: int, gestures: Sequence[ReceivedGesture] = ()
) -> list[DecisionRecord | Gesture]:
    """Return the messages received after `start_ns`, shifted to the log's clock by an integer number of ticks."""
    during_playback = [arrival for arrival in received if arrival.received_ns > start_ns]
    if not during_playback:
        if received:
            log.warning("No decision came while the log played. The %d earlier ones are ignored.", len(received))
        return []
    offset_s = round((start_ns - _estimate_origin_ns(during_playback)) / TICK_NS) * TICK_NS / SECOND_NS
    shifted: list[DecisionRecord | Gesture] = [
        *(replace(decision, t=round(decision.t - offset_s, 3)) for _, decision in during_playback),
        *(
            Gesture(gesture.gesture, round(gesture.t - offset_s, 3), gesture.confidence)
            for received_ns, gesture in gestures
            if received_ns > start_ns
        ),
    ]
    return [message for message in shifted if 0 < message.t <= (duration_ns + TICK_NS / 2) / SECOND_NS]


def _is_arrival_regular(received: Sequence[ReceivedDecision]) -> bool:
    """Whether the latest decisions arrived separately. A burst was buffered, and does not reflect the board's clock."""
    latest = received[-SYNC_DECISION_COUNT:]
    return len(latest) == SYNC_DECISION_COUNT and all(
        later.received_ns - earlier.received_ns > TICK_NS / 5 for earlier, later in pairwise(latest)
    )


def _estimate_origin_ns(received: Sequence[ReceivedDecision]) -> int:
    """Estimate the board's time origin on the local clock from the decision with the lowest latency."""
    return min(arrival.received_ns - round(arrival.decision.t * SECOND_NS) for arrival in received) - LATENCY_NS
