"""Encodes decisions, events and gestures as JSON lines, for stdout, HTTP streams and MQTT."""

import json
import os

from browline.decisions import Decision, OutputMessage


def encode_message(message: OutputMessage, *, probabilities: bool = False) -> bytes:
    """With `probabilities`, a decision has every field that `with_events` needs."""
    fields = message.to_json()
    if probabilities and isinstance(message, Decision):
        fields["probabilities"] = message.probabilities
        fields["groups"] = {name: sorted(classes) for name, classes in message.groups.items()}
    return json.dumps(fields, ensure_ascii=False).encode()


def write_json_line(descriptor: int, message: OutputMessage) -> None:
    """Write without buffering, because a thread blocked on `sys.stdout` would prevent the process from exiting."""
    os.write(descriptor, encode_message(message) + b"\n")
