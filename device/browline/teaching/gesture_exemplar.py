"""Serialises a gesture's repetitions as steps of the IMU or motion signal, which all models share, and fits them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np
from msgspec import Struct

from browline.gestures.everyday import load_everyday_statistics
from browline.gestures.fitting import CONTEXT_STEPS, GestureWarning, fit_hand_gestures, fit_imu_gestures
from browline.gestures.gesture_set import GestureSet
from browline.gestures.repetitions import STEP_LIMITS, GestureSignal, Repetition
from browline.inference.layout import MOTION_CHANNELS
from browline.teaching.store import StoredGesture, UserClassStore

log = logging.getLogger(__name__)

CHANNEL_COUNTS = {"imu": 6, "motion": len(MOTION_CHANNELS)}


class _StoredRepetition(Struct):
    steps: bytes
    """Little-endian float32 [steps, channels]: the movement, and up to CONTEXT_STEPS on either side."""
    start: int
    stop: int


def encode_repetition(repetition: Repetition) -> bytes:
    first = max(repetition.start - CONTEXT_STEPS, 0)
    steps = repetition.steps[first : repetition.stop + CONTEXT_STEPS].astype("<f4")
    return msgspec.msgpack.encode(_StoredRepetition(steps.tobytes(), repetition.start - first, repetition.stop - first))


def decode_repetition(serialised: bytes, signal: GestureSignal) -> Repetition:
    """Raise ValueError or msgspec's DecodeError if the exemplar is damaged."""
    stored = msgspec.msgpack.decode(serialised, type=_StoredRepetition)
    steps = np.frombuffer(stored.steps, "<f4").reshape(-1, CHANNEL_COUNTS[signal])
    min_length, max_length = STEP_LIMITS[signal]
    if not (stored.start >= 0 and stored.stop <= len(steps) and min_length <= stored.stop - stored.start <= max_length):
        raise ValueError(f"a repetition spans steps {stored.start} to {stored.stop} of {len(steps)}")
    if not np.isfinite(steps).all():
        raise ValueError("a repetition has a value that is not finite")
    return Repetition(steps, stored.start, stored.stop)


def read_repetitions(store: UserClassStore, gesture: StoredGesture) -> list[Repetition]:
    repetitions = []
    for exemplar_id in gesture.exemplar_ids:
        try:
            repetitions.append(decode_repetition(store.read_exemplar(exemplar_id) or b"", gesture.signal))
        except (ValueError, msgspec.DecodeError) as error:
            log.warning("A repetition of %s is damaged, and is skipped: %s", gesture.label, error)
    return repetitions


def add_taught_gestures(
    trained: GestureSet, taught: Mapping[StoredGesture, Sequence[Repetition]]
) -> tuple[GestureSet, list[GestureWarning]]:
    """Fit `taught` together. Skip a gesture with fewer than two repetitions, which only damage can cause."""

    def select_repetitions(signal: GestureSignal) -> dict[str, Sequence[Repetition]]:
        return {
            gesture.label: items for gesture, items in taught.items() if gesture.signal == signal and len(items) > 1
        }

    if not taught:
        return trained, []
    imu_gestures, imu_warnings = fit_imu_gestures(
        select_repetitions("imu"), load_everyday_statistics(), trained.imu_gestures
    )
    hand_gestures, hand_warnings = fit_hand_gestures(select_repetitions("motion"))
    gestures = replace(trained, imu_gestures=(*trained.imu_gestures, *imu_gestures), hand_gestures=tuple(hand_gestures))
    return gestures, imu_warnings + hand_warnings
