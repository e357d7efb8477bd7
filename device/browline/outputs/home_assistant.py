"""Home Assistant's MQTT discovery messages: https://www.home-assistant.io/integrations/mqtt/#mqtt-discovery"""

import json
import re
import zlib
from collections.abc import Sequence
from typing import Any

STATE_EXPIRY_S = 10
# Both event entities share one topic. Home Assistant ignores a message whose template renders as empty.
ACTIVITY_EVENT_TEMPLATE = (
    "{% if 'event' in value_json %}"
    "{{ {'event_type': value_json.event, 'activity': value_json.activity} | tojson }}"
    "{% endif %}"
)
GESTURE_TEMPLATE = (
    "{% if 'gesture' in value_json %}"
    "{{ {'event_type': value_json.gesture, 'confidence': value_json.confidence} | tojson }}"
    "{% endif %}"
)


def make_discovery_messages(discovery_prefix: str, topic_prefix: str, gesture_labels: Sequence[str]) -> dict[str, str]:
    """Return the payloads to retain, by topic. An empty payload deletes its entity.

    Labels appear only in `event_types`, never in a topic or a template.
    """
    # The checksum distinguishes prefixes that differ only in characters that an ID cannot contain.
    device_id = f"{re.sub(r'[^a-zA-Z0-9_-]', '_', topic_prefix)}_{zlib.crc32(topic_prefix.encode()):08x}"
    event_options = {"state_topic": f"{topic_prefix}/event", "qos": 1}
    gesture_options = {"name": "Gesture", "event_types": list(gesture_labels), "value_template": GESTURE_TEMPLATE}
    entities: dict[tuple[str, str], dict[str, Any] | None] = {
        ("sensor", "activity"): {
            "name": "Activity",
            "state_topic": f"{topic_prefix}/decision",
            "value_template": "{{ value_json.activity }}",  # null renders as "None", which is the unknown state
            "expire_after": STATE_EXPIRY_S,
        },
        ("event", "activity_event"): event_options
        | {"name": "Activity event", "event_types": ["start", "end"], "value_template": ACTIVITY_EVENT_TEMPLATE},
        ("event", "gesture"): event_options | gesture_options if gesture_labels else None,
    }
    shared_options = {
        "availability_topic": f"{topic_prefix}/status",
        "device": {"identifiers": [device_id], "name": f"Browline {topic_prefix.rpartition('/')[2]}"},
        "origin": {"name": "Browline"},
    }
    return {
        f"{discovery_prefix}/{component}/{device_id}_{name}/config": (
            json.dumps(options | shared_options | {"unique_id": f"{device_id}_{name}"}) if options else ""
        )
        for (component, name), options in entities.items()
    }
