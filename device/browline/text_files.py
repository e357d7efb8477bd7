"""Streams the lines of a text file, with limits on the file size and the line length."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from browline.decoding import decode_chunks
from browline.errors import InputError

MAX_FILE_BYTES = 1_000_000_000
MAX_LINE_LENGTH = 20_000
_CHUNK_BYTES = 1 << 18


@contextmanager
def open_input_file(path: Path) -> Iterator[io.BufferedReader]:
    """Open `path` in binary mode, and convert any OSError to an InputError."""
    try:
        with path.open("rb") as file:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES / 1e9:g} GB. Split it into parts.")
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from error


def read_lines(path: Path, *, errors: str = "strict") -> Iterator[str]:
    with open_input_file(path) as file:
        yield from iter_lines(file, path, errors=errors)


def iter_lines(file: io.BufferedReader, path: Path, *, errors: str = "strict") -> Iterator[str]:
    """Yield the decoded lines of `file` without their line endings. `path` is used in error messages."""
    newline_decoder, partial_line = io.IncrementalNewlineDecoder(None, translate=True), ""
    for text in decode_chunks(iter(lambda: file.read(_CHUNK_BYTES), b""), path, errors=errors):
        *lines, partial_line = (partial_line + newline_decoder.decode(text)).split("\n")
        if max(map(len, [*lines, partial_line])) > MAX_LINE_LENGTH:
            raise InputError(f"{path} has a line of over {MAX_LINE_LENGTH} characters. Save one CSV row per line.")
        yield from lines
    if partial_line:
        yield partial_line
