"""Runs a model through the complete pipeline on this machine, and measures its CPU time."""

import time

from browline.emulators.wearer import ROUTINE, SimulatedWearer
from browline.errors import CheckFailedError, InferenceError
from browline.model.archive import Model
from browline.pipeline.options import PROCESS_ALL_FRAMES
from browline.recognition import ValidatedRecogniser, select_decisions

DURATION_AFTER_WINDOW_S = 4.0
MAX_CPU_MS_PER_S = 1000.0


def run_smoke_test(model: Model) -> float:
    """Return the CPU milliseconds per second of simulated input. Raise CheckFailedError if `model` is unusable."""
    model.run_self_test()
    sensors, duration_s = model.layout.sensors, model.layout.window_s + DURATION_AFTER_WINDOW_S
    recogniser, decision_count, cpu_ms = ValidatedRecogniser(model, sensors, PROCESS_ALL_FRAMES), 0, 0.0
    for reading in [*SimulatedWearer().iter_readings(ROUTINE[0][0], duration_s, sensors), None]:
        start_s = time.thread_time()
        try:
            messages = recogniser.finish() if reading is None else recogniser.push(reading)
        except InferenceError as error:
            raise CheckFailedError(f"{model.path}: it fails in the pipeline ({error}). Export it again.") from error
        decision_count += sum(bool(decision.sensors) for decision in select_decisions(messages))
        cpu_ms += (time.thread_time() - start_s) * 1000
        if cpu_ms > MAX_CPU_MS_PER_S * duration_s:
            raise CheckFailedError(
                f"{model.path}: it needs more than {MAX_CPU_MS_PER_S:g} ms of CPU time per second here, and would "
                "fall behind the sensors. Train it with a smaller --backbone or --size."
            )
    if not decision_count:
        raise CheckFailedError(f"{model.path}: it produced no decision in {duration_s:g} s. Export it again.")
    return cpu_ms / duration_s
