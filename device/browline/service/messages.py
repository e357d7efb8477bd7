"""The message types that the service and its client share."""

from typing import Any, NamedTuple

from msgspec import Struct, field


class CommandResult(NamedTuple):
    """A command's result: `payload` is printed with --json, and `text` without it."""

    payload: dict[str, Any]
    text: str

    def to_json(self) -> dict[str, Any]:
        return {"facts": self.payload, "text": self.text}


class ServiceStatus(Struct, frozen=True, kw_only=True):
    """The body of `GET /api/status`. A service that was started before an upgrade omits the fields with defaults."""

    pid: int = field(name="pid")
    uptime_s: float = field(name="uptime_s")
    model: dict[str, Any] = field(name="model")
    labels: list[str] = field(name="classes")
    user_labels: list[str] = field(name="taught")
    groups: dict[str, list[str]] = field(name="groups", default_factory=dict)
    gesture_labels: list[str] = field(name="gestures", default_factory=list)
    recent_gestures: list[dict[str, Any]] = field(name="recent_gestures", default_factory=list)
    actions: list[dict[str, Any]] = field(name="actions", default_factory=list)
    user_class_revision: str = field(name="taught_revision", default="")
    """A string, because a JavaScript number cannot represent 63 bits."""
    user_class_error: str | None = field(name="taught_error", default=None)
    demonstration_limits: dict[str, Any] = field(name="demonstration_limits", default_factory=dict)
    decision: dict[str, Any] | None = field(name="decision")
    start_event: dict[str, Any] | None = field(name="activity")
    sensors: dict[str, dict[str, Any]] = field(name="sensors")
    imu_sample_count: int = field(name="imu_samples")
    load: float = field(name="load")
    load_shedding: dict[str, Any] = field(name="shedding")
    dropped_message_count: int = field(name="listener_drops")
    board_health: dict[str, Any] = field(name="board")
    jobs: dict[str, dict[str, Any]] = field(name="jobs")
    job_failures: list[dict[str, Any]] = field(name="job_failures", default_factory=list)
    diary: dict[str, Any] = field(name="diary", default_factory=dict)
    dashboard_url: str | None = field(name="dashboard")
