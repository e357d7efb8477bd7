"""The gestures that a model detects, and the serialisation of trained ones for the model file."""

from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from browline.gestures.hand_matcher import HandGesture
from browline.gestures.impacts import FEATURE_COUNT, ImpactModel
from browline.gestures.imu_matcher import WINDOW_LENGTHS, ImuGesture
from browline.gestures.imu_template import TANGENT_COUNT, ImuTemplate
from browline.gestures.imu_windows import POINT_COUNT
from browline.samples import SensorName


@dataclass(frozen=True, eq=False)
class GestureSet:
    imu_gestures: tuple[ImuGesture, ...] = ()
    hand_gestures: tuple[HandGesture, ...] = ()
    impact_model: ImpactModel | None = None

    def __bool__(self) -> bool:
        return bool(self.labels)

    @property
    def label_sensors(self) -> dict[str, SensorName]:
        """The sensor that detects each gesture, by label."""
        sensors: dict[str, SensorName] = {gesture.label: "imu" for gesture in self.imu_gestures}
        sensors.update(dict.fromkeys(self.impact_model.labels if self.impact_model else (), "imu"))
        sensors.update({gesture.label: "camera" for gesture in self.hand_gestures})
        return sensors

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.label_sensors)

    @property
    def sensors(self) -> frozenset[SensorName]:
        return frozenset(self.label_sensors.values())


NO_GESTURES = GestureSet()


class _StoredTemplate(Struct, forbid_unknown_fields=True):
    label: str
    threshold: Annotated[float, Meta(gt=0, le=1)]
    amplitude: Annotated[float, Meta(gt=0, le=1e6)]
    length: Annotated[float, Meta(ge=int(WINDOW_LENGTHS[0]), le=int(WINDOW_LENGTHS[-1]))]
    gravity: list[float]
    basis: list[list[float]]


class _StoredImpactModel(Struct, forbid_unknown_fields=True):
    labels: Annotated[tuple[str, ...], Meta(min_length=1)]
    min_strength: float
    coefficients: list[list[float]]


class _StoredGestures(Struct, forbid_unknown_fields=True):
    templates: list[_StoredTemplate]
    impact_model: _StoredImpactModel | None


def encode_gestures(gestures: GestureSet) -> bytes:
    """Return the JSON of trained gestures. Hand gestures are only taught, so a model file has none."""
    if gestures.hand_gestures:
        raise ValueError("a model file cannot store hand gestures")
    templates = [
        _StoredTemplate(
            gesture.label,
            gesture.threshold,
            gesture.template.amplitude,
            gesture.template.length,
            gesture.template.gravity.tolist(),
            gesture.template.basis.tolist(),
        )
        for gesture in gestures.imu_gestures
    ]
    model = gestures.impact_model
    impact_model = _StoredImpactModel(model.labels, model.min_strength, model.coefficients.tolist()) if model else None
    return msgspec.json.encode(_StoredGestures(templates, impact_model))


def decode_gestures(content: bytes) -> GestureSet:
    """Invert `encode_gestures`. Raise ValueError if `content` is invalid."""
    try:
        stored = msgspec.json.decode(content, type=_StoredGestures)
    except msgspec.DecodeError as error:
        raise ValueError(f"invalid gestures: {error}") from error
    imu_gestures = tuple(
        ImuGesture(
            template.label,
            ImuTemplate(
                _convert_array(template.basis, (1 + TANGENT_COUNT, POINT_COUNT * 6), np.float32),
                template.amplitude,
                template.length,
                _convert_array(template.gravity, (3,), np.float32),
            ),
            template.threshold,
        )
        for template in stored.templates
    )
    if (model := stored.impact_model) is None:
        return GestureSet(imu_gestures)
    coefficients = _convert_array(model.coefficients, (FEATURE_COUNT + 1, len(model.labels) + 1), np.float64)
    return GestureSet(imu_gestures, impact_model=ImpactModel(model.labels, model.min_strength, coefficients))


def _convert_array(values: list[Any], shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
    array = np.array(values, np.float64)
    if array.shape != shape or np.abs(array).max() > np.finfo(np.float32).max:
        raise ValueError(f"invalid gestures: expected a float32 array of shape {shape}, got shape {array.shape}")
    return array.astype(dtype)
