"""The endpoint of a state directory's service: its Unix socket and its access token."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from browline import atomic
from browline.state.directory import create_private_directory

SOCKET_NAME = "service.sock"
TOKEN_NAME = "token"
TOKEN_BYTES = 24
MAX_SOCKET_PATH_BYTES = 100  # the kernel's limit is 108 bytes on Linux and 104 on macOS


@contextmanager
def open_socket_path(state_directory: Path) -> Iterator[str]:
    """Yield a path to the socket that fits `sun_path`. A longer path is shortened through a directory descriptor."""
    if len(os.fsencode(state_directory / SOCKET_NAME)) <= MAX_SOCKET_PATH_BYTES:
        yield str(state_directory / SOCKET_NAME)
        return
    descriptor = os.open(state_directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET_NAME}"
    finally:
        os.close(descriptor)


def read_token(state_directory: Path) -> str | None:
    """Return None if the file is missing or truncated, so that corruption cannot make the token guessable."""
    with suppress(FileNotFoundError):
        token = (state_directory / TOKEN_NAME).read_text("ascii", "replace").strip()
        if len(token) >= 2 * TOKEN_BYTES and token.isascii() and token.isalnum():
            return token
    return None


def ensure_token(state_directory: Path) -> str:
    return read_token(state_directory) or create_token(state_directory)


def create_token(state_directory: Path) -> str:
    """Replace the token, which invalidates every existing link."""
    token = secrets.token_hex(TOKEN_BYTES)
    atomic.write_file(create_private_directory(state_directory) / TOKEN_NAME, token, private=True)
    return token
