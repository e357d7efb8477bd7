import subprocess
import sys
import time

import pytest

from browline.model.archive import DEFAULT_MODEL_PATH, read_members
from browline.registry.installed_models import list_installed_models
from browline.service.client import connect_service
from tests.support.cli import run_cli_json
from tests.support.model_files import write_relabelled_model


@pytest.fixture
def service(state_directory):
    with subprocess.Popen(
        [sys.executable, "-m", "browline", "service", "run", "--imu", "sim", "--port", "0"]
    ) as process:
        while not (client := connect_service(state_directory)):
            assert process.poll() is None
            time.sleep(0.1)
        yield client
        process.terminate()


def test_the_running_service_reports_a_flash_and_a_rollback(service, state_directory, tmp_path):
    registered, unregistered = (write_relabelled_model(tmp_path / f"{name}.brow", name) for name in "ab")
    payload = run_cli_json("flash", registered)
    assert (
        payload["running"]
        and service.get_status()["model"]["checksum"] == payload["checksum"] == read_members(registered)[0]
    )
    service.switch_model(unregistered)  # the state after a flash that was killed just before its last write
    assert run_cli_json("rollback")["checksum"] == service.get_status()["model"]["checksum"] == payload["checksum"]
    assert (
        run_cli_json("rollback")["checksum"]
        == service.get_status()["model"]["checksum"]
        == read_members(DEFAULT_MODEL_PATH)[0]
    )
    assert not list_installed_models(state_directory)
