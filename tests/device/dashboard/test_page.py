import math
import time
from functools import partial
from itertools import combinations
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from browline.diary.store import DiaryEntry
from browline.errors import BrowlineError
from browline.recordings.reader import open_recording
from browline.service.client import connect_service
from browline.service.endpoint import create_token
from browline.state.action_settings import ActionSettings
from tests.support.cli import invoke_cli, run_cli, run_cli_json
from tests.support.service_fixtures import (
    open_emulated_sensors,
    open_phone_page,
    start_in_process_service,
    start_service_process,
    teach_from_page,
    wait_until,
)

LABEL = "<img src=x onerror=alert(1)>{{token}}" + "ש" * 60
IS_DRAWN = """id => {
    const canvas = document.getElementById(id);
    return new Set(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data).size > 20;
}"""
GET_ENTRY_COLOURS = """() => Object.fromEntries([...document.querySelectorAll("#totals li")].map(row => {
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    context.fillStyle = getComputedStyle(row.querySelector("i"), "::before").backgroundColor;
    context.fillRect(0, 0, 1, 1);
    return [row.firstChild.textContent, [...context.getImageData(0, 0, 1, 1).data]];
}))"""
GET_CLIPPED_ELEMENTS = """() => [...document.querySelectorAll("button, h2, b, li > span, #camera-view")]
    .filter(element => element.scrollWidth > element.clientWidth + 1
        || (element.id === "activity" && element.getBoundingClientRect().top
            < document.querySelector("#camera-view").getBoundingClientRect().top))
    .map(element => element.outerHTML)"""
RECORD_REPETITION_COUNTS = """() => {
    const element = document.querySelector("#repetition-count");
    window.repetitionCounts = new Set();
    new MutationObserver(() => element.textContent && repetitionCounts.add(element.textContent))
        .observe(element, { childList: true });
}"""


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def start_recording(page):
    get_button(page, "Record").click()
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#recording")).to_be_visible()


def test_page_displays_and_controls_the_service_over_https(state_directory):
    with (
        start_in_process_service(state_directory, ("camera", "imu"), https=True) as service,
        open_phone_page(ignore_https_errors=True) as page,
    ):
        service.wearer.activity, requested_urls, toast = "watering-plants", set(), page.locator("#toast")
        page.on("request", lambda request: requested_urls.add(request.url))
        page.goto(service.link)
        expect(page.locator("#connection")).to_have_text("Simulated")
        for canvas in ("camera", "accel", "gyro", "timeline"):
            wait_until(partial(page.evaluate, IS_DRAWN, canvas))

        page.get_by_role("button", name="Undo").click()
        expect(toast).to_contain_text("nothing to undo")
        teach_from_page(page, "never", 1800)
        page.locator("#demonstration").get_by_role("button", name="Cancel").click()
        expect(toast).to_contain_text("nothing was learnt")

        teach_from_page(page, LABEL, 14)
        expect(page.locator("#demonstration-label")).to_have_text(LABEL)
        for selector in ("#toast", "#activity", "#taught", "#ranking"):
            expect(page.locator(selector)).to_contain_text(LABEL)
        assert not page.locator("img").count()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.locator("#taught").get_by_role("button", name="Forget").click()
        page.locator("#forget-dialog").get_by_role("button", name="Forget").click()
        expect(page.locator("#taught")).to_be_empty()
        assert not service.get_status().user_labels and not list(state_directory.rglob("*.mcap"))

        page.get_by_role("button", name="Record").click()
        page.get_by_label("Wearer").fill("me")
        page.get_by_role("button", name="Start").click()
        expect(page.locator("#recording")).to_be_visible()
        page.reload()  # the job outlives the page
        page.get_by_role("button", name="Stop").click()
        expect(toast).to_contain_text("Recorded")
        assert open_recording(next(state_directory.rglob("*.mcap"))).read_labels().subject == "me"

        assert all(url.startswith(service.dashboard_url) for url in requested_urls)
        create_token(state_directory)
        expect(page.locator("#connection")).to_have_text("Link expired")
        assert page.reload().status == 401
        expect(page.get_by_role("heading")).to_contain_text("expired")
        expect(page.get_by_role("paragraph")).to_contain_text("browline service link")


def test_undo_names_its_target_and_the_list_follows_other_processes(state_directory):
    with start_in_process_service(state_directory) as service, open_phone_page() as page:
        client, dialog = connect_service(state_directory), page.locator("#undo-dialog")
        client.send_command("teach", label="first", seconds=12)
        client.send_command("teach", label="refused", seconds=1, detach=True)
        wait_until(lambda: service.get_status().jobs["teach"]["outcome"])
        page.goto(service.link)
        expect(page.locator("#job-failures")).to_contain_text("Demonstration of refused failed")
        expect(page.locator("#job-failures")).to_contain_text("too short")

        get_button(page, "Undo").click()
        expect(dialog).to_contain_text("Undo a demonstration of first?")
        expect(dialog).to_contain_text("deletes all that was taught of first")
        client.send_command("teach", label="first", seconds=12)
        expect(page.locator("#taught")).to_contain_text("2 demonstrations")
        with page.expect_response("**/api/undo") as response:
            get_button(page, "Delete").click()
        assert response.value.status == 400
        assert client.send_command("classes").payload["taught"][0]["takes"] == 2

        run_cli("undo")
        expect(page.locator("#taught")).to_contain_text("1 demonstration ")
        get_button(page, "Undo").click()
        get_button(page, "Delete").click()
        expect(page.locator("#taught")).to_be_empty()

        get_button(page, "Dismiss").click()
        expect(page.locator("#job-failures")).to_be_empty()
        (state_directory / "taught.sqlite").write_bytes(b"")
        expect(page.locator("#taught-error")).to_contain_text("taught.sqlite")
        expect(page.locator("#connection")).to_have_text("Simulated")


def test_colours_entries_and_layout_on_a_narrow_screen(state_directory):
    long_label = "W" * 100
    with (
        start_in_process_service(state_directory) as service,
        open_phone_page(viewport={"width": 320, "height": 568}) as page,
    ):
        service.wearer.activity = "watering-plants"
        # The wearer first finishes the walk that is already simulated, which is longer on a loaded machine.
        wait_until(lambda: (decision := service.loop.decision) and decision.t > 12 and decision.activity != "walking")
        connect_service(state_directory).send_command("teach", label=long_label, seconds=14)
        labels = [*service.get_status().labels, "forgotten"]
        for label in labels:
            service.diary.diary.add_entry(DiaryEntry(label, time.time() - 1, time.time()))
        page.goto(service.link)
        expect(page.locator("#diary-notice")).to_contain_text("not stored in the diary")
        expect(page.locator("#entries li")).to_have_count(5)
        get_button(page, "Show earlier entries").click()
        expect(page.locator("#entries")).to_contain_text("forgotten")
        colours = page.evaluate(GET_ENTRY_COLOURS)
        assert colours.keys() == set(labels)
        assert min(math.dist(*pair) for pair in combinations(colours.values(), 2)) > 25

        # This entry changes the order of the totals.
        service.diary.diary.add_entry(DiaryEntry(labels[3], time.time() - 3, time.time()))
        page.reload()
        expect(page.locator("#totals li")).to_have_count(len(labels))
        assert page.evaluate(GET_ENTRY_COLOURS) == colours

        for selector in ("#activity", "#taught"):
            expect(page.locator(selector)).to_contain_text(long_label)
        assert page.evaluate(GET_CLIPPED_ELEMENTS) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 320

        get_button(page, "Teach").click()
        field = page.get_by_label("Seconds")
        min_seconds = int(field.get_attribute("min"))
        for name, value in [("Seconds", min_seconds - 1), ("Seconds", 1801), ("Name", " - ")]:
            page.get_by_label(name).fill(str(value))
            assert not page.get_by_label(name).evaluate("input => input.validity.valid")
        with pytest.raises(BrowlineError, match="too short"):
            connect_service(state_directory).send_command("teach", label="short", seconds=min_seconds - 1)
        assert (
            connect_service(state_directory).send_command("teach", label="short", seconds=min_seconds).payload["is_new"]
        )


def test_gesture_is_counted_taught_shown_and_triggers_actions(state_directory):
    actions = (ActionSettings("gesture", command=("true",)), ActionSettings("gesture", command=("false",), name=LABEL))
    with (
        start_in_process_service(state_directory, actions=actions) as service,
        open_phone_page(viewport={"width": 320, "height": 568}) as page,
    ):
        service.wearer.gesture = "nod"
        page.goto(service.link)
        page.evaluate(RECORD_REPETITION_COUNTS)
        get_button(page, "Teach").click()
        page.get_by_label("A gesture").check()
        expect(page.get_by_label("Seconds")).to_be_hidden()
        page.get_by_label("Name").fill(LABEL)
        get_button(page, "Start").click()
        expect(page.locator("#taught")).to_contain_text("repetitions · IMU")
        assert len(page.evaluate("[...repetitionCounts]")) > 1
        for selector in ("#recent-gestures", "#taught", "#actions", "#warning"):
            expect(page.locator(selector)).to_contain_text(LABEL)
        expect(page.locator("#actions li").last).to_contain_text("exited with status 1")
        expect(page.locator("#actions li > span").first).not_to_have_text("0 runs")
        assert not page.locator("img").count() and page.evaluate(GET_CLIPPED_ELEMENTS) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 320

        get_button(page, "Undo").click()
        get_button(page, "Delete").click()
        expect(page.locator("#taught")).to_be_empty()
        expect(page.locator("#recent-gestures")).to_be_empty()


def test_sensor_fault_not_worn_and_groups_are_shown_on_the_page_and_in_the_status(state_directory, monkeypatch):
    with start_in_process_service(state_directory, ("camera", "imu")) as service, open_phone_page() as page:
        service.wearer.activity = "watering-plants"
        # The wearer first finishes the walk that is already simulated, which is longer on a loaded machine.
        wait_until(lambda: (decision := service.loop.decision) and decision.t > 12 and decision.activity != "walking")
        connect_service(state_directory).send_command("teach", label="watering", seconds=14)
        service.wearer.is_lens_covered = True
        page.goto(service.link)
        expect(page.locator("#connection")).to_have_text("Camera fault")
        expect(page.locator("#warning")).to_contain_text("The camera is not used: covered")
        expect(page.locator("#activity-source")).to_have_text("Now · imu")
        assert "not used: covered" in invoke_cli("service", "status").stdout
        get_button(page, "Teach").click()
        expect(get_button(page, "Start with IMU only")).to_be_enabled()
        get_button(page, "Cancel").click()

        service.wearer.is_motionless = True
        expect(page.locator("#activity")).to_have_text("Not worn")
        expect(page.locator("#ranking")).to_be_empty()
        assert "(not worn)" in invoke_cli("service", "status").stdout and service.loop.start_event is None

        service.wearer.activity, service.wearer.is_motionless = "walking", False
        service.model_manager.switch_model(Path(__file__).parents[2] / "samples/model-v2.brow")
        # The simulated gaits are too distinct to give their group.
        monkeypatch.setattr(service.loop.model.classifier, "select_name", lambda _: ("moving", 0.9))
        expect(page.locator("#activity-detail")).to_have_text("One of running, walking")
        expect(page.locator("#taught")).to_contain_text("nodGesture · IMUBuilt in")
        assert "moving (one of running, walking)" in invoke_cli("service", "status").stdout


def test_lost_sensors_a_crash_and_a_damaged_diary_are_shown(state_directory):
    with open_emulated_sensors() as sensors, open_phone_page() as page:
        connection = page.locator("#connection")
        with start_service_process(state_directory, *sensors.options) as service:
            url = run_cli_json("service", "link")["url"]
            page.goto(url)
            expect(connection).to_have_text("Live")

            sensors.camera.unplug()
            expect(connection).to_have_text("Camera lost")
            get_button(page, "Teach").click()
            page.get_by_label("Name").fill("no camera")
            page.get_by_label("Seconds").fill(page.get_by_label("Seconds").get_attribute("min"))
            get_button(page, "Start with IMU only").click()
            expect(page.locator("#taught")).to_contain_text("s · IMU")

            start_recording(page)
            wait_until(partial(page.evaluate, IS_DRAWN, "accel"))
            sensors.imu.unplug()
            expect(connection).to_have_text("No sensors")
            expect(page.locator("#activity")).to_have_text("No readings")
            expect(page.locator("#no-imu")).to_be_visible()
            assert not page.evaluate(IS_DRAWN, "accel")
            expect(get_button(page, "Teach")).to_be_disabled()

            service.process.kill()
            expect(connection).to_have_text("Offline")
            expect(page.locator("#activity")).to_have_text("No connection")
            expect(page.locator("nav button:enabled")).to_have_count(0)
            expect(get_button(page, "Stop")).to_have_count(0)
            page.evaluate("scrollTo(0, document.body.scrollHeight)")
            expect(page.locator("#offline-alert")).to_be_in_viewport()

        sensors.camera.plug()
        (state_directory / "diary.sqlite").write_bytes(b"")
        with start_service_process(state_directory, *sensors.options, "--port", str(urlsplit(url).port)):
            expect(page.locator("#job-failures")).to_contain_text("stopped during the recording")
            expect(page.locator("#diary-error")).to_contain_text("diary.sqlite is damaged")
            expect(page.locator("#offline-alert")).to_be_hidden()
