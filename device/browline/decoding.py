"""Decodes users' files: UTF-8, or UTF-16 with a byte-order mark. No other encoding is guessed."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import webencodings

from browline.errors import InputError

ENCODING_PROBLEM = 'it is not valid UTF-8 or UTF-16. Save the file as UTF-8 ("CSV UTF-8" in a spreadsheet)'


class EncodingError(InputError):
    def __init__(self, source: Path | str, line_number: int) -> None:
        super().__init__(f"{source}, line {line_number}: {ENCODING_PROBLEM}.")


def decode_chunks(chunks: Iterable[bytes], source: Path | str, *, errors: str = "strict") -> Iterator[str]:
    """Yield the text of consecutive `chunks`, without its byte-order mark. `errors` names a codec error handler."""
    line_number = 1
    try:
        for text in webencodings.iter_decode(chunks, "utf-8", errors)[0]:
            line_number += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        valid_prefix = error.object[: error.start].decode(error.encoding)
        raise EncodingError(source, line_number + valid_prefix.count("\n")) from error


def decode_bytes(data: bytes, source: Path | str) -> str:
    """Return the text of a whole file, with its line endings unchanged. `source` names the file in an EncodingError."""
    return "".join(decode_chunks([data], source))
