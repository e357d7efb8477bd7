"""Teaches an activity, then prints its events. Replace "sim", the simulated wearer, with your own sources."""

import tempfile

from browline import Event, Glasses, with_events

with tempfile.TemporaryDirectory() as state_directory:
    glasses = Glasses(state=state_directory)
    print(glasses.teach("my-stroll", camera="sim", imu="sim", seconds=15).text())
    for message in with_events(glasses.recognise(camera="sim", imu="sim")):
        if isinstance(message, Event):
            print(f"{message.t:5.1f} s  {message.event:5} {message.activity}")
