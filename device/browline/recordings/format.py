"""The recording format: MCAP with JSON messages in Foxglove's schemas. See docs/recording.md."""

from typing import Any

import msgspec

FORMAT_VERSION = 1
SUFFIX = ".mcap"
METADATA = "browline"
CAMERA, ACCEL, GYRO = "/camera", "/imu/accel", "/imu/gyro"


class Timestamp(msgspec.Struct):
    sec: int
    nsec: int


class CompressedImage(msgspec.Struct):
    timestamp: Timestamp
    frame_id: str
    data: bytes
    format: str


class Vector3(msgspec.Struct):
    x: float
    y: float
    z: float


def _make_schema(title: str, **fields: dict[str, Any]) -> dict[str, Any]:
    return {"title": title, "type": "object", "properties": fields}


_TEXT, _NUMBER, _COUNT = {"type": "string"}, {"type": "number"}, {"type": "integer", "minimum": 0}
_VECTOR = _make_schema("foxglove.Vector3", x=_NUMBER, y=_NUMBER, z=_NUMBER)
SCHEMAS = {
    CAMERA: _make_schema(
        "foxglove.CompressedImage",
        timestamp=_make_schema("time", sec=_COUNT, nsec=_COUNT),
        frame_id=_TEXT,
        data=_TEXT | {"contentEncoding": "base64"},
        format=_TEXT,
    ),
    ACCEL: _VECTOR,
    GYRO: _VECTOR,
}
"""JSON schemas by topic. They are inlined, because viewers do not resolve `$ref`."""
