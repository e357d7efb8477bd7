"""Adds camera encoders to a model whose built-in classes use only the IMU, so that user classes can use the camera."""

from pathlib import Path

import msgspec
import numpy as np
import skimage.data

from browline.classifier.discriminant import Discriminant
from browline.emulators.wearer import ACTIVITIES, SimulatedWearer
from browline.errors import InputError
from browline.inference import self_test
from browline.inference.layout import ModelLayout
from browline.model.archive import Provenance, extract_graphs, load_model, read_members, save_model
from browline.pipeline.camera_signals import resize_to_square
from browline.pipeline.steps import Steps
from browline_export.convert.to_int8 import quantise_graphs
from browline_export.convert.to_onnx import export_float_graphs
from browline_models.fusion.assembly import SKETCH, SKETCH_SIZE, FusionConfig, build_fusion_model

MOTION_AMPLITUDE = 3  # the amplitude of real motion channels, relative to the self-test input
SKETCH_SCENE_RADIUS = 1.17  # the squared distance within which two `sketch` embeddings show the same scene


def export_default_model(imu_model: Path, backbone: str, path: Path) -> Provenance:
    """Write the model to `path`. The IMU graphs, classifier and gestures of `imu_model` are copied unchanged."""
    model = load_model(imu_model)
    if model.used_sensors != {"imu"}:
        raise InputError("--starter needs a run on the IMU alone. Train with --modalities acc,gyro.")
    camera_model = build_fusion_model(
        FusionConfig(("rgb",), model.layout.window_s, backbone, SKETCH_SIZE if backbone == SKETCH else 224)
    )
    graphs = quantise_graphs(
        camera_model.layout, export_float_graphs(camera_model), _make_calibration_signals(camera_model.layout)
    )

    encoders = tuple(encoder for encoder in model.layout.encoders if encoder.sensor == "imu")
    windows = tuple(
        window for window in model.layout.windows if window.encoder_names[0] in {encoder.name for encoder in encoders}
    )
    modalities = tuple(dict.fromkeys(camera_model.layout.modalities + model.layout.modalities))
    layout = ModelLayout(
        modalities,
        model.layout.window_s,
        encoders + camera_model.layout.encoders,
        windows + camera_model.layout.windows,
    )
    provenance = msgspec.structs.replace(
        model.manifest.provenance, credits=model.manifest.provenance.credits + camera_model.credits
    )
    original = model.classifier.discriminant
    hyperparameters = msgspec.structs.replace(
        original.hyperparameters, scene_radius=SKETCH_SCENE_RADIUS if backbone == SKETCH else None
    )
    discriminant = Discriminant(original.statistics, hyperparameters, original.centroids)
    graphs = extract_graphs(read_members(imu_model)[2], model.layout) | graphs
    save_model(path, layout, graphs, discriminant, provenance, model.gestures)
    return provenance


def _make_calibration_signals(layout: ModelLayout) -> list[dict[str, Steps]]:
    """Return int8 calibration inputs without a data set: simulated rooms and scikit-image's sample photographs."""
    frame_encoder, motion_encoder = layout.encoders
    photographs = [skimage.data.astronaut(), skimage.data.coffee(), skimage.data.chelsea(), skimage.data.rocket()]  # type: ignore[no-untyped-call]
    rooms = [next(SimulatedWearer().simulate_activity(name, 1)[1]).rgb for name in ACTIVITIES]
    quarters = [
        quarter
        for photograph in photographs
        for half in np.array_split(photograph, 2)
        for quarter in np.array_split(half, 2, 1)
    ]
    images = [
        resize_to_square(np.ascontiguousarray(image), frame_encoder.size) for image in photographs + rooms + quarters
    ]
    motion_values = MOTION_AMPLITUDE * self_test.make_test_input(motion_encoder)
    frames = [{frame_encoder.source: Steps(image[None], np.ones(1, bool))} for image in images]
    return [*frames, {motion_encoder.source: Steps(motion_values, np.ones(len(motion_values), bool))}]
