"""Prints each start and end of an activity while the service runs."""

from browline import Event
from browline.service.client import require_service

for message in require_service().listen():
    if isinstance(message, Event):
        print(f"{message.t:.1f} s: {message.activity} {message.event}s")
