"""Publishes decisions, events and gestures to an MQTT broker. Labels appear only in payloads, never in topics."""

import logging
import re
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from browline.decisions import Decision, OutputMessage
from browline.errors import InputError
from browline.outputs.home_assistant import make_discovery_messages
from browline.outputs.json_lines import encode_message

log = logging.getLogger(__name__)

PORTS = {"mqtt": 1883, "mqtts": 8883}
KEEPALIVE_S = 30
SEND_TIMEOUT_S = 5.0
FLUSH_TIMEOUT_S = 0.5
CLOSE_TIMEOUT_S = 1.0
MAX_QUEUED_EVENTS = 256
MAX_PREFIX_LENGTH = 200


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    prefix: str
    tls: bool = False
    user: str | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def from_url(cls, url: str) -> Self:
        try:
            parts = urlsplit(url)
            port, host = parts.port or PORTS[parts.scheme], (parts.hostname or "").encode("idna").decode()
            if parts.scheme not in PORTS or not host:
                raise ValueError
        except (KeyError, ValueError):  # the message omits the URL, which may contain a password
            raise InputError(
                "the MQTT broker URL is invalid. Write mqtt://[USER:PASSWORD@]HOST[:PORT][/TOPIC]."
            ) from None
        prefix = unquote(parts.path).strip("/") or f"browline/{sanitise_topic_level(socket.gethostname())}"
        if re.search(r"^\$|[+#]", prefix) or "#" in url or not prefix.isprintable() or len(prefix) > MAX_PREFIX_LENGTH:
            raise InputError(
                f"the MQTT topic must be plain text of {MAX_PREFIX_LENGTH} characters at most, "
                "without +, # or a leading $. In a password, write # as %23."
            )
        user, password = (part and unquote(part) for part in (parts.username, parts.password))
        return cls(host, port, prefix, parts.scheme == "mqtts", user, password)


def sanitise_topic_level(text: str) -> str:
    return re.sub(r"[^\w.-]", "_", text) or "_"


class MqttOutput:
    """Connects and reconnects in the background. While disconnected, events are queued and decisions are dropped.

    paho rejects the newest message when its queue is full, so it gets one event at a time and the backlog is stored
    here. `on_drop` is called whenever the full backlog discards its oldest event. Gestures are queued as events.
    Unless `discovery_prefix` is empty, Home Assistant's discovery messages follow `get_gesture_labels`.
    """

    def __init__(
        self,
        broker: Broker,
        on_drop: Callable[[], object],
        discovery_prefix: str = "",
        get_gesture_labels: Callable[[], Sequence[str]] = tuple,
    ) -> None:
        from paho.mqtt.client import Client
        from paho.mqtt.enums import CallbackAPIVersion

        self._broker = broker
        self._has_warned = False
        self._on_drop = on_drop
        self._discovery_prefix, self._get_gesture_labels = discovery_prefix, get_gesture_labels
        self._announced_labels: Sequence[str] | None = None
        self._backlog: deque[OutputMessage] = deque(maxlen=MAX_QUEUED_EVENTS)
        self._backlog_lock = threading.Lock()  # never acquired in a callback, where paho holds its own locks
        self._wakeup = threading.Event()
        self._is_closing = False
        self._publisher = threading.Thread(target=self._run_publisher, name="MQTT events", daemon=True)
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        client.max_queued_messages_set(1)
        client.reconnect_delay_set(1, 30)
        client.will_set(f"{broker.prefix}/status", "offline", qos=1, retain=True)
        if broker.user:
            client.username_pw_set(broker.user, broker.password)
        if broker.tls:
            client.tls_set()
        client.on_connect = lambda _client, _data, _flags, reason, _properties: self._handle_connack(reason)
        client.on_publish = lambda *_: self._wakeup.set()
        client.on_connect_fail = lambda *_: self._warn_once("cannot be reached")

    def __enter__(self) -> Self:
        self._client.connect_async(self._broker.host, self._broker.port, KEEPALIVE_S)
        self._client.loop_start()
        self._publisher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closing = True
        self._wakeup.set()
        self._publisher.join(CLOSE_TIMEOUT_S)  # paho cannot interrupt a connection attempt

    def send(self, message: OutputMessage) -> None:
        """May block for a stalled broker, which keeps paho's own queue short."""
        if self._client.is_connected() and self._get_gesture_labels() != self._announced_labels:
            self._publish_discovery()
        if not isinstance(message, Decision):
            with self._backlog_lock:
                if len(self._backlog) == MAX_QUEUED_EVENTS:
                    self._on_drop()
                self._backlog.append(message)
            self._wakeup.set()
        elif self._client.is_connected():
            publish_info = self._client.publish(f"{self._broker.prefix}/decision", encode_message(message))
            if not publish_info.rc:
                publish_info.wait_for_publish(SEND_TIMEOUT_S)

    def _handle_connack(self, reason: Any) -> None:
        if reason.is_failure:
            self._warn_once(f"refused the connection ({reason})")
            return
        self._has_warned = False
        log.info("Publishing to %s/ on the MQTT broker %s.", self._broker.prefix, self._broker.host)
        self._publish_discovery()
        self._publish_status("online")
        self._wakeup.set()

    def _warn_once(self, cause: str) -> None:
        if not self._has_warned:
            log.warning("The MQTT broker %s:%d %s. Retrying.", self._broker.host, self._broker.port, cause)
        self._has_warned = True

    def _publish_discovery(self) -> None:
        self._announced_labels = labels = self._get_gesture_labels()
        if self._discovery_prefix:
            for topic, payload in make_discovery_messages(self._discovery_prefix, self._broker.prefix, labels).items():
                self._client.publish(topic, payload, qos=0, retain=True)

    def _publish_status(self, status: str) -> None:
        # QoS 0 bypasses paho's queue, so an unacknowledged event cannot block the status.
        self._client.publish(f"{self._broker.prefix}/status", status, qos=0, retain=True)

    def _publish_backlog(self) -> None:
        from paho.mqtt.enums import MQTTErrorCode

        with self._backlog_lock:
            while self._backlog and self._client.is_connected():
                publish_info = self._client.publish(
                    f"{self._broker.prefix}/event", encode_message(self._backlog[0]), qos=1
                )
                if publish_info.rc == MQTTErrorCode.MQTT_ERR_QUEUE_SIZE:
                    return  # the previous event is not acknowledged yet
                self._backlog.popleft()

    def _run_publisher(self) -> None:
        while not self._is_closing:
            self._wakeup.wait()
            self._wakeup.clear()
            self._publish_backlog()
        deadline = time.monotonic() + FLUSH_TIMEOUT_S
        while self._backlog and self._client.is_connected() and time.monotonic() < deadline:
            self._publish_backlog()
            time.sleep(0.005)
        self._publish_status("offline")
        self._client.disconnect()
        self._client.loop_stop()
