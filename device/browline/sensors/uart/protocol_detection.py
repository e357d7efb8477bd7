"""Detects an IMU's protocol from the bytes that a serial port receives at one baud rate."""

from browline.logs.hints import LogHints
from browline.protocols.witmotion import CombinedFrameDecoder, PacketDecoder
from browline.sensors.uart.text_lines import MAX_LINE_BYTES, TextDecoder, decode_line

MAX_RECEIVED_BYTES = 1 << 15
MIN_VALID_PACKETS = 4
MIN_GARBAGE_POLLS = 5  # longer than a board's boot message, which often uses a different baud rate
MIN_GARBAGE_BYTES = 100  # enough for MIN_VALID_PACKETS of either packet format
_TEXT_BYTES = bytes([9, 10, 13, *range(32, 127)])


class ProtocolDetector:
    def __init__(self) -> None:
        self.received = b""
        self._packet_decoders = [PacketDecoder(), CombinedFrameDecoder()]
        self._garbage_poll_count = 0

    @property
    def is_garbage(self) -> bool:
        return self._garbage_poll_count >= MIN_GARBAGE_POLLS and len(self.received) >= MIN_GARBAGE_BYTES

    def feed(self, data: bytes) -> None:
        self.received = (self.received + data)[-MAX_RECEIVED_BYTES:]
        for decoder in self._packet_decoders:
            decoder.feed(data)
        self._garbage_poll_count += len(data.translate(None, _TEXT_BYTES)) > len(data) / 5

    def create_decoder(self, source: str, hints: LogHints) -> PacketDecoder | TextDecoder | None:
        """Return a new decoder for `received` and the following bytes, or None if no protocol is detected yet."""
        for decoder in self._packet_decoders:
            if decoder.longest_run >= MIN_VALID_PACKETS:
                return type(decoder)()
        return TextDecoder.from_lines(source, hints, self._split_lines())

    def describe_failure(self, has_received_garbage: bool) -> str:
        text_lines = [line for line in self._split_lines() if len(line) > 3 and line.isascii() and line.isprintable()]
        if text_lines and self._garbage_poll_count < MIN_GARBAGE_POLLS / 2:
            return (
                f"the last line received was {text_lines[-1][:80]!r}. Fix the cause of that message; "
                "the sketch should print accelerometer and gyro values at 50 Hz."
            )
        if has_received_garbage or self.received:
            return (
                "its data is neither WitMotion packets nor lines of numbers at any standard baud rate. "
                "Check that it is the IMU's port, and specify its baud rate, as in serial:/dev/ttyUSB0:74880."
            )
        return "it sends nothing. Check the IMU's power, and that its TX is connected to the board's RX."

    def _split_lines(self) -> list[str]:
        return [decode_line(line) for line in self.received.split(b"\n")[:-1] if len(line) <= MAX_LINE_BYTES]
