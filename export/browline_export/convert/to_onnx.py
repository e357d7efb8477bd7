"""Exports an architecture's modules as float ONNX graphs."""

import hashlib
import io
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import torch
from torch import nn

from browline.inference import self_test
from browline.inference.networks import Arrays, Networks, make_window_inputs
from browline_models.deployable import Deployable

# Every supported version of onnxruntime loads these.
IR_VERSION, OPSET = 8, 17


def export_float_graphs(deployable: Deployable) -> dict[str, bytes]:
    layout, graphs = deployable.layout, {}
    features = self_test.encode_test_inputs(deployable.build_networks())
    masks = {name: np.ones(values.shape[:2], bool) for name, values in features.items()}
    for encoder in layout.encoders:
        if encoder.has_graph:
            steps = self_test.make_test_input(encoder)
            steps, dynamic_axes = (steps, [0]) if encoder.signal == "frames" else (steps[None], [0, 1])
            graphs[encoder.name] = trace_module(
                deployable.modules[encoder.name], {"steps": steps}, ["features"], dynamic_axes
            )
    for window in layout.windows:
        graphs[window.name] = trace_module(
            deployable.modules[window.name], make_window_inputs(window, features, masks), window.embedding_names, [0]
        )
    return graphs


def trace_module(module: nn.Module, inputs: Arrays, output_names: Sequence[str], dynamic_axes: Sequence[int]) -> bytes:
    """Trace `module` into a serialised graph. The `dynamic_axes` of each input may have any length."""
    with warnings.catch_warnings(), io.BytesIO() as file:
        # The tracing exporter is deprecated, but only it writes opset 17, and it is much faster.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.cpu().eval(),
            tuple(map(torch.tensor, inputs.values())),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=[f"{name}_out" for name in output_names],
            dynamic_axes={name: {axis: f"free{axis}" for axis in dynamic_axes} for name in inputs},
            opset_version=OPSET,
            dynamo=False,
        )
        return serialise_graph(onnx.load_from_string(file.getvalue()))


def serialise_graph(graph: onnx.ModelProto) -> bytes:
    graph.ir_version = IR_VERSION
    return bytes(graph.SerializeToString())


def hash_frame_encoders(graphs: Mapping[str, bytes], networks: Networks) -> str:
    """Return the SHA-256 of the frame encoders' graphs, which is the cache key of their features."""
    frame_graphs = (graphs[encoder.name] for encoder in networks.layout.encoders if encoder.signal == "frames")
    return hashlib.sha256(b"".join(frame_graphs)).hexdigest()
