"""Publishes decisions, events and gestures to any number of subscribers without blocking."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from browline.decisions import OutputMessage

log = logging.getLogger(__name__)


MAX_BACKLOG = 256  # two minutes of decisions
SHUTDOWN_TIMEOUT_S = 2.0


class Subscription:
    """One subscriber's message queue. When it is full, the oldest message is dropped and counted."""

    def __init__(self, on_message: Callable[[], object]) -> None:
        self.dropped_count = 0
        self._on_message = on_message
        self._queue: deque[OutputMessage] = deque(maxlen=MAX_BACKLOG)

    def put(self, message: OutputMessage) -> None:
        self.dropped_count += len(self._queue) == MAX_BACKLOG
        self._queue.append(message)
        self._on_message()

    def drain_queue(self) -> Iterator[OutputMessage]:
        while self._queue:
            yield self._queue.popleft()


class Broadcast:
    def __init__(self) -> None:
        self._subscriptions: list[Subscription] = []
        self._output_drop_count = 0
        self._lock = threading.Lock()

    def publish(self, message: OutputMessage) -> None:
        with self._lock:
            for subscription in self._subscriptions:
                subscription.put(message)

    @property
    def dropped_count(self) -> int:
        """The number of messages dropped by current subscriptions and by outputs that have their own queue."""
        with self._lock:
            return self._output_drop_count + sum(subscription.dropped_count for subscription in self._subscriptions)

    def count_output_drop(self) -> None:
        with self._lock:
            self._output_drop_count += 1

    @contextmanager
    def subscribe(self, on_message: Callable[[], object]) -> Iterator[Subscription]:
        """`on_message` is called in the publishing thread, and must not block."""
        subscription = Subscription(on_message)
        with self._lock:
            self._subscriptions.append(subscription)
        try:
            yield subscription
        finally:
            with self._lock:
                self._subscriptions.remove(subscription)

    @contextmanager
    def deliver_in_thread(self, name: str, deliver: Callable[[OutputMessage], object]) -> Iterator[None]:
        """Call `deliver` for each message in a dedicated thread, where it may block or raise."""
        message_event, close_event = threading.Event(), threading.Event()

        def run_delivery_loop(subscription: Subscription) -> None:
            has_failed = is_last_iteration = False
            while not is_last_iteration:
                message_event.wait()
                message_event.clear()
                is_last_iteration = close_event.is_set()
                for message in subscription.drain_queue():
                    try:
                        deliver(message)
                    except Exception as error:  # a failing output must not stop recognition
                        if not has_failed:
                            log.warning("The %s fails, and recognition continues without it: %s", name, error)
                        has_failed = True

        with self.subscribe(message_event.set) as subscription:
            thread = threading.Thread(target=run_delivery_loop, args=[subscription], name=name, daemon=True)
            thread.start()
            try:
                yield
            finally:
                close_event.set()
                message_event.set()
                thread.join(SHUTDOWN_TIMEOUT_S)
