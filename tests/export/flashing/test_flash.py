import errno
import hashlib
import io
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import msgspec
import pytest

from browline.errors import BrowlineError, CheckFailedError
from browline.inference import self_test
from browline.model import archive
from browline.model.archive import DEFAULT_MODEL_PATH, load_model
from browline.registry import installed_models, smoke_test
from browline.registry.installed_models import list_installed_models, load_service_model, resolve_model
from browline_export.flashing import rpc
from browline_export.flashing.local import LocalTarget
from tests.support.cli import collect_decisions, run_cli, run_cli_json
from tests.support.model_files import write_relabelled_model
from tests.support.recordings import write_simulated_recording
from tests.support.ssh_server import SshServer


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    return [write_relabelled_model(directory / f"{name}.brow", f"{name} ") for name in "abcd"]


@pytest.fixture
def server(tmp_path):
    with SshServer(tmp_path) as server:
        yield server


def compute_checksum(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def flash_model(state, path, chunks=None):
    return LocalTarget(state).flash(
        path.name, path.stat().st_size, compute_checksum(path), chunks or [path.read_bytes()]
    )


def snapshot_files(state):
    return {path: path.read_bytes() for path in state.rglob("*") if path.is_file()}


def test_over_ssh_a_flash_changes_the_decisions_and_a_rollback_undoes_it(server, models, tmp_path, state_directory):
    (server.home / ".bashrc").write_text("printf 'Welcome'\n")
    quoted_path = shutil.copy(models[0], tmp_path / "it's $(new); -x.brow")
    payload = run_cli_json("flash", quoted_path, "--host", server.host, env=server.env)
    assert (payload["checksum"], payload["running"]) == (compute_checksum(quoted_path), False) and payload[
        "cpu_ms_per_s"
    ] > 0
    activities = {
        decision["activity"]
        for decision in collect_decisions("--imu", "examples/walk-run.csv", "--fast", "--state", server.state)
    }
    assert {activity[:2] for activity in activities - {None}} == {"a "}
    assert run_cli_json("rollback", "--host", server.host, env=server.env)["checksum"] == compute_checksum(
        DEFAULT_MODEL_PATH
    )
    assert "nothing to roll back" in run_cli("rollback", "--host", server.host, env=server.env, exit_code=2).stderr
    assert not state_directory.exists()


def test_remote_paths_are_quoted_and_the_saved_executable_path_is_used(server, models):
    state = server.home / "a b'; touch hit; $(touch hit)"
    hidden = server.home / "deep/down/in/here/browline"
    hidden.parent.mkdir(parents=True)
    hidden.write_text(server.program.read_text().replace("exec", "touch ~/used; exec"))
    hidden.chmod(0o755)
    state.mkdir()
    (state / "program").write_text(f"{hidden}\n")
    run_cli("flash", models[0], "--host", server.host, "--state", state, env=server.env)
    assert list_installed_models(state)[0].checksum == compute_checksum(models[0]) and (server.home / "used").exists()
    missing = run_cli("rollback", "--host", server.host, "--remote-program", "/absent", env=server.env, exit_code=2)
    assert "not found" in missing.stderr


@pytest.mark.parametrize("host", ["-oProxyCommand=touch hit", "a;touch hit", "$(touch hit)", "pi@-x", "a b", "a\n", ""])
def test_a_host_name_is_never_an_option_or_a_command(host, tmp_path):
    assert "is not a host" in run_cli("rollback", f"--host={host}", exit_code=2, env={"PATH": str(tmp_path)}).stderr


def test_unreachable_board_is_named_in_the_error(models, tmp_path):
    with SshServer(tmp_path) as server:
        pass
    assert (
        "cannot reach glasses" in run_cli("flash", models[0], "--host", server.host, env=server.env, exit_code=2).stderr
    )


def test_rollbacks_go_back_in_order_and_only_three_models_are_kept(models, state_directory):
    for model in [*models, models[3]]:
        flash_model(state_directory, model)
    assert len(list(state_directory.rglob("*.brow"))) == 3
    assert {path.stat().st_mode & 0o077 for path in [state_directory, *state_directory.rglob("*")]} == {0}
    for expected in (models[2], models[1], DEFAULT_MODEL_PATH):
        assert (
            LocalTarget(state_directory).rollback().checksum
            == resolve_model(state_directory).checksum
            == compute_checksum(expected)
        )


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("damaged", "damaged"),
        ("too new", "Upgrade"),
        ("oversized", "larger than"),
        ("truncated", "corrupted in transfer"),
        ("wrong outputs", "self-test"),
        ("slow", "would fall behind"),
        ("nearly full", "the disk is full"),
        ("full at the switch", "the disk is full"),
    ],
)
def test_failed_flash_names_the_cause_and_changes_nothing(fault, cause, models, state_directory, tmp_path, monkeypatch):
    def raise_no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    flash_model(state_directory, models[0])
    before, path, chunks = snapshot_files(state_directory), Path(shutil.copy(models[1], tmp_path)), None
    if fault == "damaged":
        path.write_bytes(path.read_bytes()[:-300])
    elif fault == "too new":
        monkeypatch.setattr(archive, "FORMAT_VERSION", 0)
    elif fault == "oversized":
        with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as zip_file:
            zip_file.writestr("../padding", bytes(2**20))
        monkeypatch.setattr(archive, "MAX_MODEL_BYTES", path.stat().st_size + 1000)
    elif fault == "truncated":
        chunks = [path.read_bytes()[:1000]]
    elif fault == "wrong outputs":
        monkeypatch.setattr(
            self_test, "make_test_input", lambda encoder, original=self_test.make_test_input: original(encoder) // 3
        )
    elif fault == "slow":
        monkeypatch.setattr(smoke_test, "MAX_CPU_MS_PER_S", 0.001)
    elif fault == "nearly full":
        usage = shutil.disk_usage(tmp_path)._replace(free=10)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    else:
        monkeypatch.setattr(Path, "write_bytes", raise_no_space)
    with pytest.raises(BrowlineError, match=cause) as raised:
        flash_model(state_directory, path, chunks)
    assert snapshot_files(state_directory) == before and "incoming" not in str(raised.value)


def test_error_during_the_transfer_reaches_the_host(server, tmp_path, models):
    large_model = Path(shutil.copy(models[0], tmp_path))
    with zipfile.ZipFile(large_model, "a") as archive:
        archive.writestr("padding", bytes(20_000_000))
    server.program.write_text(server.program.read_text().replace("exec", "ulimit -f 100; exec"))
    error = run_cli("flash", large_model, "--host", server.host, env=server.env, exit_code=2).stderr
    assert "size limit" in error and "The current model stays" in error and not snapshot_files(server.state)


def test_stalled_host_times_out_and_releases_the_lock(models, state_directory, monkeypatch):
    monkeypatch.setattr(rpc, "RECEIVE_TIMEOUT_S", 1)
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb") as from_host, os.fdopen(write_descriptor, "wb") as to_board:
        host = rpc.Link(io.BytesIO(), to_board, "")
        host.send(rpc.CALL, msgspec.msgpack.encode(["flash", "a.brow", 1000, "0" * 64]))
        host.send(rpc.DATA, bytes(10))
        rpc.serve_calls(LocalTarget(state_directory), from_host, io.BytesIO())
    assert not snapshot_files(state_directory)
    assert flash_model(state_directory, models[0]).checksum == compute_checksum(models[0])


def test_user_classes_are_reencoded_or_reported(models, state_directory, tmp_path):
    for activity, method in {"running": "exemplars", "walking": "stats"}.items():
        recording = write_simulated_recording(tmp_path, activity, 12)
        run_cli("teach", f"my {activity}", "--recording", recording, "--method", method)
    result = flash_model(state_directory, models[0])
    assert (result.carried_over, result.not_carried_over) == (("my running",), ("my walking",))
    assert "Not carried over: my walking" in result.format_text("Flashed")
    assert LocalTarget(state_directory).rollback().carried_over == ("my running", "my walking")


def test_corrupt_model_falls_back_to_the_previous_one(models, state_directory):
    for model in models[:2]:
        flash_model(state_directory, model)
    installed_models.get_model_path(state_directory, list_installed_models(state_directory)[0]).write_bytes(b"")
    assert (
        resolve_model(state_directory).checksum == compute_checksum(models[0])
        and len(list_installed_models(state_directory)) == 2
    )
    assert (
        load_service_model(state_directory).checksum == compute_checksum(models[0])
        and len(list_installed_models(state_directory)) == 1
    )
    (state_directory / "models" / installed_models.REGISTRY_FILE_NAME).write_bytes(bytes(50))
    assert load_service_model(state_directory).checksum == compute_checksum(models[0])


@pytest.mark.parametrize(
    ("failure", "start_count"), [(CheckFailedError, 0), (SystemExit, installed_models.MAX_FAILED_STARTS)]
)
def test_a_model_that_fails_or_kills_the_start_is_rolled_back(
    failure, start_count, models, state_directory, monkeypatch
):
    def fail(_):
        raise failure

    flash_model(state_directory, models[0])
    load_service_model(state_directory)
    flash_model(state_directory, models[1])
    monkeypatch.setattr(smoke_test, "run_smoke_test", fail)
    for _ in range(start_count):
        with pytest.raises(SystemExit):
            load_service_model(state_directory)
    assert (
        load_service_model(state_directory).checksum
        == resolve_model(state_directory).checksum
        == compute_checksum(models[0])
    )


def test_files_on_a_mounted_card_belong_to_its_user(models, tmp_path):
    (home := tmp_path / "card/home/pi").mkdir(parents=True)
    owner = (1234, 4321) if os.geteuid() == 0 else (os.getuid(), os.getgid())
    os.chown(home, *owner)
    flash_model(home / ".local/state/browline", models[0])
    assert {(path.stat().st_uid, path.stat().st_gid) for path in home.rglob("*")} == {owner}


KILL_AT_FSYNC_SCRIPT = """
import os, sys
from browline.cli.main import main
remaining, sync = [int(sys.argv.pop(1))], os.fsync
def sync_or_kill(descriptor):
    remaining[0] -= 1
    sync(descriptor) if remaining[0] else os.kill(os.getpid(), 9)
os.fsync = sync_or_kill
main()
"""


def test_a_flash_killed_at_each_of_its_writes_leaves_the_old_model_or_the_new(models, state_directory):
    flash_model(state_directory, models[0])
    start_up_checksums = []
    for sync_count in range(1, 20):
        process = subprocess.run([sys.executable, "-c", KILL_AT_FSYNC_SCRIPT, str(sync_count), "flash", models[1]])
        start_up_checksums.append(load_service_model(state_directory).checksum)
        if not process.returncode:
            break
    assert start_up_checksums == [compute_checksum(models[0])] * 3 + [compute_checksum(models[1])] * 2
    assert len(snapshot_files(state_directory)) == 3


@pytest.mark.parametrize("end", ["host", "board"])
def test_flash_killed_at_either_end_does_not_block_the_next(end, server, models):
    flash_model(server.state, models[0])
    command = [sys.executable, "-m", "browline", "flash", models[1], "--host", server.host]
    with subprocess.Popen(command, env=server.env, stderr=subprocess.PIPE, text=True) as host:
        while host.poll() is None and not list(server.state.glob("models/incoming/*")):
            time.sleep(0.005)
        host.kill() if end == "host" else server.kill_logins()
        assert "Traceback" not in host.stderr.read()
    assert load_service_model(server.state).checksum in map(compute_checksum, models[:2])
    run_cli("flash", models[2], "--host", server.host, env=server.env)
    assert resolve_model(server.state).classifier.labels == load_model(models[2]).classifier.labels
