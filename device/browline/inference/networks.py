"""Runs the graphs of a model, independently of the runtime that executes them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from browline.errors import InferenceError
from browline.inference.layout import EncoderSpec, ModelLayout, WindowSpec
from browline.samples import BoolArray, Float32Array

Arrays: TypeAlias = dict[str, NDArray[Any]]
Graph: TypeAlias = Callable[[Arrays], list[Float32Array]]
EmbeddingsByName: TypeAlias = dict[str, Float32Array]
"""Embeddings by name, each [width] for one window or [windows, width] for a batch."""


@contextmanager
def _convert_runtime_errors() -> Iterator[None]:
    try:
        yield
    except Exception as cause:  # onnxruntime's exceptions share no base class other than Exception
        raise InferenceError(f"onnxruntime failed: {cause}") from cause


def load_onnx_graph(serialised: bytes) -> Graph:
    """Create a single-threaded CPU session. Loading and running it raise InferenceError if onnxruntime fails."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # fatal only: failures are reported as exceptions
    # Otherwise idle worker threads busy-wait.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with _convert_runtime_errors():
        session = onnxruntime.InferenceSession(serialised, options, providers=["CPUExecutionProvider"])
    # The exporter removes the inputs that a graph does not use.
    input_names = [graph_input.name for graph_input in session.get_inputs()]
    return _convert_runtime_errors()(lambda inputs: session.run(None, {name: inputs[name] for name in input_names}))


@dataclass(frozen=True)
class Networks:
    layout: ModelLayout
    graphs: Mapping[str, Graph]

    @classmethod
    def from_onnx(cls, layout: ModelLayout, serialised: Mapping[str, bytes]) -> Self:
        return cls(layout, {name: load_onnx_graph(serialised[name]) for name in layout.graph_names})

    def encode(self, encoder: EncoderSpec, steps: NDArray[Any]) -> Float32Array:
        """Return features [n, width] for n frames, or for `receptive_field - 1 + n` steps of a time series."""
        if not encoder.has_graph:
            return steps[encoder.receptive_field - 1 :]
        if encoder.signal == "frames":
            return self.graphs[encoder.name]({"steps": steps})[0]
        features: Float32Array = self.graphs[encoder.name]({"steps": steps[None]})[0][0]
        return features

    def fuse(
        self, window: WindowSpec, features: Mapping[str, Float32Array], masks: Mapping[str, BoolArray]
    ) -> EmbeddingsByName:
        """Return the embeddings of a batch of windows."""
        outputs = self.graphs[window.name](make_window_inputs(window, features, masks))
        return dict(zip(window.embedding_names, outputs, strict=True))


def make_window_inputs(
    window: WindowSpec, features: Mapping[str, Float32Array], masks: Mapping[str, BoolArray]
) -> Arrays:
    inputs: Arrays = {}
    for name in window.encoder_names:
        inputs[name], inputs[f"{name}_mask"] = features[name], masks[name].astype(np.float32)
    return inputs
