"""The demo: runs a simulated wearer through the pipeline, the default model and teaching."""

import os
import sys
import threading
import webbrowser
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext, suppress
from itertools import chain, cycle
from pathlib import Path
from typing import Any

from browline.decisions import Event, Gesture, OutputMessage
from browline.emulators.wearer import SimulatedWearer
from browline.feeds.feed import SIMULATED, Feed, Sources, play_readings
from browline.model.archive import DEFAULT_MODEL_PATH, load_model
from browline.outputs.terminal import format_activity
from browline.recognition import ValidatedRecogniser, select_decisions
from browline.service.endpoint import read_token
from browline.service.http.server import open_service
from browline.state.settings import DashboardSettings, Settings
from browline.teaching.class_manager import ClassManager
from browline.teaching.demonstration import DEFAULT_DEMONSTRATION_S, DemonstrationRecorder
from browline.teaching.session import teach_from_feed

NEW_ACTIVITY = "watering-plants"
NEW_GESTURE = "nod"
GESTURE_STARTS_S = (3.0, 7.0, 9.0)
ACTIVITY_DURATION_S = 14
LIVE_ACTIVITIES = (NEW_ACTIVITY, "running", "walking", "read_book")


def run_demo(state_directory: Path, print_line: Callable[[str], None]) -> dict[str, Any]:
    """Run faster than real time, and store the taught NEW_ACTIVITY and NEW_GESTURE in `state_directory`."""
    model, wearer = load_model(DEFAULT_MODEL_PATH), SimulatedWearer()
    class_manager = ClassManager(state_directory, model)

    def recognise_activities(*activities: str) -> dict[str, str | None]:
        predictions = {}
        for activity in activities:
            recogniser = ValidatedRecogniser(class_manager.load_personalised_model(), ("camera", "imu"))
            decisions = list(
                select_decisions(recogniser.recognise(wearer.iter_readings(activity, ACTIVITY_DURATION_S)))
            )
            predictions[activity], vote_count = Counter(decision.activity for decision in decisions).most_common(1)[0]
            label = format_activity(predictions[activity])
            print_line(f"  {activity:16} -> {label:20} in {vote_count} of {len(decisions)} decisions")
        return predictions

    print_line(
        "A simulated wearer performs four activities. No sensor is read, and your state directory is not modified."
    )
    before = recognise_activities("walking", "running", "read_book", NEW_ACTIVITY)
    print_line(
        f"The default model has no class {NEW_ACTIVITY}, so the wearer teaches it for {DEFAULT_DEMONSTRATION_S} s."
    )
    recorder = DemonstrationRecorder(model)
    for reading in wearer.iter_readings(NEW_ACTIVITY, DEFAULT_DEMONSTRATION_S):
        recorder.push(reading)
    print_line("  " + class_manager.teach(NEW_ACTIVITY, recorder.finish()).text())
    print_line("The wearer repeats all four.")
    after = recognise_activities(*before)
    gestures = _teach_and_detect_gesture(class_manager, wearer, print_line)
    return {"simulated": True, "before": before, "after": after, "gestures": [item.to_json() for item in gestures]}


def _teach_and_detect_gesture(
    class_manager: ClassManager, wearer: SimulatedWearer, print_line: Callable[[str], None]
) -> list[Gesture]:
    print_line(f"The wearer teaches the gesture {NEW_GESTURE} by repeating it five times.")
    feed = Feed(
        Sources(imu=(SIMULATED,)), frozenset(["imu"]), wearer.iter_gesture_demonstration(NEW_GESTURE), lambda: None
    )
    result = teach_from_feed(
        class_manager, nullcontext(feed), NEW_GESTURE, None, None, gesture=True, report_repetitions=lambda _: None
    )
    print_line("  " + result.text())
    print_line(f"While walking, the wearer starts it at {', '.join(f'{start_s:g} s' for start_s in GESTURE_STARTS_S)}.")
    starts = [(start_s, NEW_GESTURE) for start_s in GESTURE_STARTS_S]
    recogniser = ValidatedRecogniser(class_manager.load_personalised_model(), ["imu"])
    messages = recogniser.recognise(wearer.iter_readings("walking", ACTIVITY_DURATION_S, ["imu"], starts))
    gestures = [message for message in messages if isinstance(message, Gesture)]
    print_line("  Detected: " + (", ".join(f"{item.gesture} at {item.t:.1f} s" for item in gestures) or "nothing"))
    return gestures


def run_live_demo(
    state_directory: Path, seconds: float, print_line: Callable[[str], None], *, opens_browser: bool
) -> dict[str, Any]:
    """Run the service on the simulated wearer in real time, for `seconds` or until Ctrl+C."""
    wearer, stop_event, started_activities = SimulatedWearer(), threading.Event(), list[str]()
    # The first window is filled immediately, so that the page shows a decision when it opens.
    warm_up = wearer.iter_readings(LIVE_ACTIVITIES[0], load_model(DEFAULT_MODEL_PATH).layout.window_s + 2)
    gestures = [(ACTIVITY_DURATION_S - 4.0, NEW_GESTURE)]
    activity_readings = chain.from_iterable(
        wearer.iter_readings(name, ACTIVITY_DURATION_S, gestures=() if name == "running" else gestures)
        for name in cycle(LIVE_ACTIVITIES)
    )
    readings = chain(warm_up, play_readings(activity_readings, stop_event, fast=False))
    feed = Feed(Sources(SIMULATED, (SIMULATED,)), frozenset(["camera", "imu"]), readings, stop_event.set)

    def print_message(message: OutputMessage) -> None:
        if isinstance(message, Event) and message.event == "start":
            started_activities.append(message.activity)
            print_line(f"  now: {message.activity}")
        elif isinstance(message, Gesture):
            print_line(f"  gesture: {message.gesture}")

    with (
        open_service(state_directory, feed, Settings(dashboard=DashboardSettings(port=0))) as service,
        service.broadcast.deliver_in_thread("demo output", print_message),
        suppress(KeyboardInterrupt),
    ):
        link = f"{service.dashboard_url}?token={read_token(state_directory)}"
        print_line(f"The dashboard is live for {seconds:g} s (--seconds changes this): {link}")
        # Without a display, `webbrowser` would start a text browser in the demo's terminal.
        has_display = sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
        if opens_browser and has_display:
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
        timer = threading.Timer(seconds, feed.stop)
        timer.daemon = True
        timer.start()
        service.run()
    return {"dashboard": service.dashboard_url, "activities": started_activities}
