"""The two baseline loops of the CPU benchmark. They use random weights, which take the same time as trained ones."""

from collections import deque
from collections.abc import Callable

import cv2
import numpy as np
import torch
import torchvision

from browline.inference.networks import load_onnx_graph
from browline.samples import SECOND_NS, Float32Array, Frame, Image
from browline_export.convert.to_int8 import quantise_graph
from browline_export.convert.to_onnx import trace_module

INPUT_SIZE = 224
BASELINE_PERIOD_NS = SECOND_NS // 5
PAPER_PERIOD_NS, PAPER_FRAMES = SECOND_NS // 2, 8


def _preprocess_image(rgb: Image) -> Float32Array:
    return np.asarray(cv2.dnn.blobFromImage(rgb, 1 / 58, (INPUT_SIZE, INPUT_SIZE), (124, 116, 104)), np.float32)


class _PeriodicTrigger:
    def __init__(self, period_ns: int) -> None:
        self._period_ns, self._last_period = period_ns, -1

    def is_due(self, frame: Frame) -> bool:
        previous_period, self._last_period = self._last_period, frame.t_ns // self._period_ns
        return self._last_period != previous_period


def create_reference_loops() -> dict[str, Callable[[Frame], None]]:
    """Return the loops by name. Each is called with every frame and runs on one thread."""
    torch.manual_seed(0)
    example = {"x": np.random.default_rng(0).normal(size=(1, 3, INPUT_SIZE, INPUT_SIZE)).astype(np.float32)}
    mobilenet = load_onnx_graph(
        quantise_graph(trace_module(_fit_batch_norm(torchvision.models.mobilenet_v2()), example, ["y"], []), [example])
    )
    googlenet = torchvision.models.googlenet(aux_logits=False, init_weights=False)
    inception = load_onnx_graph(trace_module(_fit_batch_norm(googlenet), example, ["y"], [0]))
    baseline_trigger, paper_trigger = _PeriodicTrigger(BASELINE_PERIOD_NS), _PeriodicTrigger(PAPER_PERIOD_NS)
    recent_frames: deque[Image] = deque(maxlen=PAPER_FRAMES)

    def run_baseline_loop(frame: Frame) -> None:
        """A typical hand-written loop: int8 MobileNetV2 at five frames per second."""
        if baseline_trigger.is_due(frame):
            mobilenet({"x": _preprocess_image(frame.rgb)})

    def run_paper_loop(frame: Frame) -> None:
        """The paper's float video network, run on the last eight frames twice per second without feature reuse."""
        recent_frames.append(frame.rgb)
        if paper_trigger.is_due(frame):
            inception(
                {
                    "x": np.concatenate(
                        [_preprocess_image(recent_frames[index % len(recent_frames)]) for index in range(PAPER_FRAMES)]
                    )
                }
            )

    return {"plain": run_baseline_loop, "paper": run_paper_loop}


def _fit_batch_norm(network: torch.nn.Module) -> torch.nn.Module:
    """Fit the batch-norm statistics.

    Otherwise activations decay to denormals, which would slow the baseline unfairly.
    """
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        network.train()(torch.randn(2, 3, INPUT_SIZE, INPUT_SIZE))
    return network
