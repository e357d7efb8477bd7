"""Remote procedure calls to a board over one pair of pipes, so that ssh asks for a passphrase once.

After the board's greeting line, each message is a type byte, a length and the payload. The host sends a CALL, and
the board responds with a RESULT or an ERROR. A file is sent as DATA messages, of which the last is empty.
"""

import signal
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any, TypeVar

import msgspec

from browline.errors import BrowlineError, CheckFailedError
from browline_export.flashing.target import FlashTarget, RemoteRecording, SwitchResult

GREETING, VERSION = b"browline link ", 1
CALL, DATA, RESULT, ERROR = b"C", b"D", b"R", b"E"
MAX_MESSAGE_BYTES = 64 * 2**20
RECEIVE_TIMEOUT_S = 60
_HEADER = struct.Struct("<cI")

Result = TypeVar("Result")


class BrokenLinkError(BrowlineError):
    """The peer has disconnected or timed out."""


class Link:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes], disconnect_message: str) -> None:
        self._incoming, self._outgoing, self._disconnect_message = incoming, outgoing, disconnect_message

    def send(self, message_type: bytes, payload: bytes) -> None:
        self._outgoing.write(_HEADER.pack(message_type, len(payload)) + payload)
        self._outgoing.flush()

    def send_file(self, chunks: Iterable[bytes]) -> None:
        for chunk in chunks:
            self.send(DATA, chunk)
        self.send(DATA, b"")

    def receive(self, expected_type: bytes) -> bytes:
        message_type, length = _HEADER.unpack(self._read_exactly(_HEADER.size))
        if message_type not in (expected_type, ERROR) or length > MAX_MESSAGE_BYTES:
            raise BrokenLinkError(self._disconnect_message)
        payload = self._read_exactly(length)
        if message_type == ERROR:
            message, exit_code = msgspec.msgpack.decode(payload, type=tuple[str, int])
            raise (CheckFailedError if exit_code == CheckFailedError.exit_code else BrowlineError)(message)
        return payload

    def receive_file(self) -> Iterator[bytes]:
        return iter(lambda: self.receive(DATA), b"")

    def _read_exactly(self, length: int) -> bytes:
        if len(payload := self._incoming.read(length)) < length:
            raise BrokenLinkError(self._disconnect_message)
        return payload


class RemoteTarget:
    def __init__(self, link: Link) -> None:
        self._link = link

    def flash(self, name: str, size: int, checksum: str, chunks: Iterable[bytes]) -> SwitchResult:
        self._send_call("flash", name, size, checksum)
        with suppress(BrokenPipeError):  # a board that rejects the model stops reading, and its response says why
            self._link.send_file(chunks)
        return self._receive_result(SwitchResult)

    def rollback(self) -> SwitchResult:
        self._send_call("rollback")
        return self._receive_result(SwitchResult)

    def list_recordings(self) -> list[RemoteRecording]:
        self._send_call("recordings")
        return self._receive_result(list[RemoteRecording])

    def read_recording(self, name: str, offset: int) -> Iterator[bytes]:
        self._send_call("read", name, offset)
        return self._link.receive_file()

    def compute_checksum(self, name: str) -> str:
        self._send_call("checksum", name)
        return self._receive_result(str)

    def remove_recording(self, name: str) -> None:
        self._send_call("remove", name)
        self._link.receive(RESULT)

    def _send_call(self, *call: object) -> None:
        with suppress(BrokenPipeError):  # reading the response reports it
            self._link.send(CALL, msgspec.msgpack.encode(call))

    def _receive_result(self, result_type: type[Result]) -> Result:
        return msgspec.msgpack.decode(self._link.receive(RESULT), type=result_type)


def serve_calls(target: FlashTarget, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
    """Respond to calls on `target` until the host disconnects or a call fails."""
    link = Link(incoming, outgoing, "the connection was closed.")
    outgoing.write(b"\n%s%d\n" % (GREETING, VERSION))
    outgoing.flush()
    try:
        while True:
            _handle_call(target, link, msgspec.msgpack.decode(link.receive(CALL)))
    except (BrokenLinkError, BrokenPipeError):
        return
    except (BrowlineError, OSError) as error:
        exit_code = getattr(error, "exit_code", BrowlineError.exit_code)
        link.send(ERROR, msgspec.msgpack.encode([f"on the board: {error}", exit_code]))


def _handle_call(target: FlashTarget, link: Link, call: list[Any]) -> None:
    result: object = None
    match call:
        case ["flash", name, size, checksum]:
            result = target.flash(name, size, checksum, _iter_with_timeout(link.receive_file()))
        case ["rollback"]:
            result = target.rollback()
        case ["recordings"]:
            result = target.list_recordings()
        case ["read", name, offset]:
            link.send_file(target.read_recording(name, offset))
            return
        case ["checksum", name]:
            result = target.compute_checksum(name)
        case ["remove", name]:
            target.remove_recording(name)
        case _:
            raise BrowlineError("this version of Browline does not support that request. Upgrade it.")
    link.send(RESULT, msgspec.msgpack.encode(result))


def _iter_with_timeout(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield `chunks`, with a timeout on each: a host that leaves the network must not hold the flash lock forever."""

    def raise_timeout(*_: object) -> None:
        raise BrokenLinkError(f"the host sent nothing for {RECEIVE_TIMEOUT_S} s.")

    signal.signal(signal.SIGALRM, raise_timeout)
    try:
        signal.alarm(RECEIVE_TIMEOUT_S)
        for chunk in chunks:
            yield chunk
            signal.alarm(RECEIVE_TIMEOUT_S)
    finally:
        signal.alarm(0)
