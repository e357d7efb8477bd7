"""Text handling that is specific to IMU logs, which are often captures of a serial port."""

import re

MAX_COLUMNS = 500
LOG_DECODE_ERRORS = "surrogateescape"
"""Serial noise must invalidate one line, not the file: `read_table` counts a line with an escaped byte as damaged."""


def strip_ansi_colours(text: str) -> str:
    return re.sub(r"\x1b\[[\d;]{0,20}m", "", text) if "\x1b" in text else text
