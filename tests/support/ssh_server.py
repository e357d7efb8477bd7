"""A real sshd on loopback that simulates a board, with temporary keys. The user's ~/.ssh is never read."""

import getpass
import os
import shlex
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.executables import require_executable
from tests.support.service_fixtures import wait_until


class SshServer:
    """`browline flash MODEL --host server.host` connects to it when it runs with `env=server.env`.

    A login has a minimal PATH and its own home directory, with Browline in the venv ~/glasses-env. Its default state
    directory is `server.state`.
    """

    host = "glasses"

    def __init__(self, directory):
        self._directory = Path(directory) / "ssh-server"
        self.home = self._directory / "home"
        self.state = self.home / ".local/state/browline"
        self.program = self.home / "glasses-env/bin/browline"

    @property
    def env(self):
        return os.environ | {"PATH": f"{self._directory / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    def __enter__(self):
        sshd, ssh, keygen = map(require_executable, ("sshd", "ssh", "ssh-keygen"))
        self._directory.mkdir(parents=True)
        for key in ("host_key", "user_key"):
            subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", self._directory / key], check=True)
        _write_script(self.program, sys.executable, "-m", "browline")
        _write_script(self._directory / "bin/ssh", ssh, "-F", self._directory / "ssh_config")
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(
                0o755, exist_ok=True
            )  # sshd needs it as root, and only its systemd unit creates it.
        for _ in range(5):  # Another test may bind the port first.
            if self._start_sshd(sshd):
                return self
        raise RuntimeError((self._directory / "sshd.log").read_text())

    def __exit__(self, *_):
        self.kill_logins()
        self._sshd.kill()
        self._sshd.wait()

    def list_login_processes(self):
        """Return every descendant of sshd, including its session processes."""
        return psutil.Process(self._sshd.pid).children(recursive=True)

    def kill_logins(self):
        for process in reversed(self.list_login_processes()):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _start_sshd(self, sshd):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        directory, log = self._directory, self._directory / "sshd.log"
        (directory / "sshd_config").write_text(f"""
            ListenAddress 127.0.0.1:{port}
            HostKey "{directory}/host_key"
            AuthorizedKeysFile "{directory}/user_key.pub"
            AuthenticationMethods publickey
            StrictModes no
            PermitUserRC no
            DisableForwarding yes
            PidFile none
            SetEnv "HOME={self.home}" PATH=/usr/bin:/bin OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
        """)
        (directory / "known_hosts").write_text(f"[127.0.0.1]:{port} {(directory / 'host_key.pub').read_text()}")
        (directory / "ssh_config").write_text(f"""
            HostName 127.0.0.1
            Port {port}
            User {getpass.getuser()}
            IdentityFile "{directory}/user_key"
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile "{directory}/known_hosts"
            BatchMode yes
        """)
        self._sshd = subprocess.Popen([sshd, "-D", "-f", directory / "sshd_config", "-E", log])
        message = f"Server listening on 127.0.0.1 port {port}"
        wait_until(lambda: self._sshd.poll() is not None or (log.exists() and message in log.read_text()))
        return self._sshd.poll() is None


def _write_script(path, *command):
    path.parent.mkdir(parents=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    path.chmod(0o755)
