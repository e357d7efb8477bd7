import errno
import os

import pytest

from browline import atomic
from browline.errors import BrowlineError
from browline.service.client import connect_service
from tests.support.cli import run_cli
from tests.support.service_fixtures import start_in_process_service, wait_until


def get_phases(service):
    return {name: job["phase"] for name, job in service.get_status().jobs.items()}


def test_jobs_interrupted_by_a_shutdown_are_reported_until_dismissed(state_directory):
    with start_in_process_service(state_directory) as service:
        client = connect_service(state_directory)
        client.send_command("teach", label="cancelled", seconds=1800, detach=True)
        client.send_command("stop", job="teach")
        wait_until(lambda: service.get_status().jobs["teach"]["outcome"])
        client.send_command("teach", label="interrupted", seconds=1800, detach=True)
        client.send_command("record", detach=True)
        wait_until(lambda: get_phases(service) == {"teach": "demonstrating", "record": "recording"})
        sample_count = service.subscriptions.imu_sample_count
        wait_until(lambda: service.subscriptions.imu_sample_count > sample_count + 100)
    with start_in_process_service(state_directory) as service:
        failures = {failure["job"]: failure for failure in service.get_status().job_failures}
        assert len(service.get_status().job_failures) == 2
        assert failures["teach"]["label"] == "interrupted" and "not learnt" in failures["teach"]["message"]
        assert str(next(state_directory.rglob("*.mcap"))) in failures["record"]["message"]
        connect_service(state_directory).send_command("dismiss", id=failures["record"]["id"])
    with start_in_process_service(state_directory) as service:
        assert service.get_status().job_failures == [failures["teach"]]


@pytest.mark.parametrize(("code", "cause"), [(errno.EROFS, "read-only"), (errno.ENOSPC, "full")])
def test_an_unwritable_state_directory_is_explained(state_directory, monkeypatch, code, cause):
    def raise_os_error(path):
        raise OSError(code, os.strerror(code), str(path))

    with start_in_process_service(state_directory):
        monkeypatch.setattr(atomic, "sync_path", raise_os_error)
        for command, arguments in [("teach", {"label": "a"}), ("record", {"label": "a"})]:
            with pytest.raises(BrowlineError) as error_info:
                connect_service(state_directory).send_command(command, seconds=12, **arguments)
            message = str(error_info.value)
            assert "Errno" not in message and cause in message.replace(str(state_directory), "")
        assert next(connect_service(state_directory).listen())


def test_restore_replaces_an_empty_state_file(state_directory, tmp_path):
    with start_in_process_service(state_directory) as service:
        connect_service(state_directory).send_command("teach", label="a", seconds=12)
        run_cli("backup", tmp_path / "backup")
    (state_directory / "taught.sqlite").write_bytes(b"")
    with start_in_process_service(state_directory) as service:
        assert "taught.sqlite" in wait_until(lambda: service.get_status().user_class_error)
        connect_service(state_directory).send_command("restore", path=str(tmp_path / "backup"))
        assert service.get_status().user_labels == ["a"]
