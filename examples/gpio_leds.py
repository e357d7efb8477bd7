"""Drives two LEDs while the service runs: a nod toggles one, and the other is on during walking.

Connect each LED from its GPIO pin to ground, through a 330 ohm resistor. Then: browline teach nod --gesture
Without a Pi, set GPIOZERO_PIN_FACTORY=mock.
"""

from gpiozero import LED

from browline import Event, Gesture
from browline.service.client import require_service

with LED("GPIO17") as gesture_led, LED("GPIO27") as activity_led:
    for message in require_service().listen(gestures=True):
        if isinstance(message, Gesture) and message.gesture == "nod":
            gesture_led.toggle()
        elif isinstance(message, Event) and message.activity == "walking":
            activity_led.value = message.event == "start"
