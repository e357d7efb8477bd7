"""Records, trains, flashes, teaches and flashes again, with the real service on emulated sensors."""

import json

import numpy as np
from playwright.sync_api import expect

from browline.model.archive import read_members
from tests.support.cli import run_cli, run_cli_json
from tests.support.model_files import write_relabelled_model
from tests.support.service_fixtures import (
    open_emulated_sensors,
    open_phone_page,
    start_service_process,
    teach_from_page,
    wait_until,
)
from tests.support.ssh_server import SshServer

CUSTOM_LABELS = {"walking": "my walk", "running": "my run"}


def test_record_train_flash_and_teach_do_not_interrupt_decisions(tmp_path):
    with (
        SshServer(tmp_path) as board,
        open_phone_page() as page,
        open_emulated_sensors() as sensors,
        (tmp_path / "decisions.jsonl").open("w") as output,
        start_service_process(board.state, *sensors.options, "--json", stdout=output) as service,
    ):

        def run_over_ssh(*args):
            return run_cli_json(*args, "--host", board.host, env=board.env)

        def wait_for_activity(activity):
            wait_until(lambda: (service.get_status()["activity"] or {}).get("activity") == activity)

        for activity, label in CUSTOM_LABELS.items():
            sensors.play_activity(activity)
            for _ in range(2):
                run_cli("record", "--label", label, "--seconds", 3, "--state", board.state)
        run_over_ssh("pull", "-o", tmp_path / "recordings")
        run_cli("train", tmp_path / "recordings", "-o", tmp_path / "run", "--backbone", "sketch", "--window", 2)
        run_cli("export", tmp_path / "run", "-o", tmp_path / "custom.brow")

        assert "my run" not in service.get_status()["classes"]
        assert run_over_ssh("flash", tmp_path / "custom.brow")["checksum"] == service.get_status()["model"]["checksum"]
        wait_for_activity("my run")
        sensors.play_activity("walking")
        wait_for_activity("my walk")

        sensors.play_activity("watering-plants")
        page.goto(run_cli_json("service", "link", "--state", board.state)["url"])
        teach_from_page(page, "watering plants", 6)
        expect(page.locator("#demonstration-phase")).to_have_text("Get ready")
        expect(page.locator("#activity")).to_have_text("watering plants")
        page.close()

        sensors.play_activity("running")
        second_model = write_relabelled_model(tmp_path / "second.brow", "second ")
        assert run_over_ssh("flash", second_model)["carried_over"] == ["watering plants"]
        assert service.get_status()["model"]["checksum"] == read_members(second_model)[0]
        wait_for_activity("second running")
        sensors.play_activity("watering-plants")
        wait_for_activity("watering plants")
        imu_health = service.get_status()["sensors"]["imu"]

    assert (imu_health["drops"], imu_health["errors"], sensors.imu.open_count) == (0, 0, 1)
    lines = map(json.loads, (tmp_path / "decisions.jsonl").read_text().splitlines())
    times = [line["t"] for line in lines if "confidence" in line]
    assert set(np.diff(times[:-1])) == {0.5}  # The last decision is made at shutdown, between two steps.
