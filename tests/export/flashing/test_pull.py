import pytest

from browline.errors import InputError
from browline.feeds.recorder import Recorder
from browline.recordings.label_file import get_labels_path
from browline_export.flashing.local import LocalTarget
from browline_export.flashing.pull import pull_recordings
from tests.support.cli import run_cli_json
from tests.support.recordings import write_simulated_recording
from tests.support.ssh_server import SshServer


@pytest.fixture
def original(state_directory):
    return write_simulated_recording(state_directory / "recordings", label="walking")


def test_interrupted_pull_resumes_over_ssh(tmp_path):
    with SshServer(tmp_path) as server:
        original = write_simulated_recording(server.state / "recordings", sensors=("camera", "imu"), label="walking")
        content, labels = original.read_bytes(), get_labels_path(original).read_bytes()
        (output_directory := tmp_path / "recordings").mkdir()
        (output_directory / f".{original.name}.part").write_bytes(content[:300_000])
        payload = run_cli_json("pull", "--host", server.host, "--remove", env=server.env, cwd=tmp_path)
    assert (payload["copied"], payload["bytes"]) == ([original.name], len(content) - 300_000)
    assert [path.read_bytes() for path in sorted(output_directory.iterdir())] == [labels, content]
    assert not list(original.parent.iterdir())


def test_corrupt_partial_file_is_copied_again_and_copies_are_private(original, state_directory, tmp_path):
    (output_directory := tmp_path / "local").mkdir()
    (output_directory / f".{original.name}.part").write_bytes(bytes(100))
    pull_recordings(LocalTarget(state_directory), output_directory)
    assert (output_directory / original.name).read_bytes() == original.read_bytes()
    assert {path.stat().st_mode & 0o077 for path in output_directory.iterdir()} == {0}


def test_a_link_with_a_recordings_name_is_kept(original, tmp_path):
    (link := tmp_path / "copies" / original.name).parent.mkdir()
    link.symlink_to(tmp_path / "unmounted" / original.name)
    assert run_cli_json("pull", "-o", link.parent, exit_code=1)["conflicts"] == [original.name]
    assert link.is_symlink()


def test_moved_copies_and_open_recordings_are_skipped(original, state_directory, tmp_path):
    target, output_directory = LocalTarget(state_directory), tmp_path / "local"
    pull_recordings(target, output_directory)
    (output_directory / "walking").mkdir()
    for path in list(output_directory.glob("*.*")):
        path.rename(output_directory / "walking" / path.name)
    recorder = Recorder(original.parent, ["imu"])
    result = pull_recordings(target, output_directory, remove=True)
    assert recorder.get_status().path.exists()
    recorder.finish()
    assert (result.copied, result.removed, len(result.being_recorded)) == ([], [original.name], 1)


@pytest.mark.parametrize("edited", [["local"], ["board"], ["local", "board"]])
def test_no_edit_of_the_labels_is_lost(edited, original, state_directory, tmp_path):
    target, output_directory = LocalTarget(state_directory), tmp_path / "local"
    pull_recordings(target, output_directory)
    files = {"local": get_labels_path(output_directory / original.name), "board": get_labels_path(original)}
    for side in edited:
        files[side].write_text(f"0,end,{side}")
    result = pull_recordings(target, output_directory, remove=True)
    assert files["local"].read_text() == f"0,end,{edited[0]}"
    assert bool(result.conflicts) == files["board"].exists() == original.exists() == (len(edited) == 2)


def test_only_recordings_with_a_verified_copy_are_removed(original, state_directory, tmp_path):
    target = LocalTarget(state_directory)
    with pytest.raises(InputError, match="own recordings"):
        pull_recordings(target, tmp_path, remove=True)
    (output_directory := tmp_path / "local").mkdir()
    (output_directory / original.name).write_bytes(bytes(original.stat().st_size))
    assert pull_recordings(target, output_directory, remove=True).conflicts == [original.name] and original.exists()
