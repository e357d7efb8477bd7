"""Static int8 quantisation of ONNX graphs, in the QDQ format."""

import logging
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from browline.errors import InputError
from browline.inference.layout import EncoderSpec, ModelLayout
from browline.inference.networks import Arrays
from browline.pipeline.steps import Steps
from browline_export.convert.to_onnx import serialise_graph

CALIBRATION_INPUTS = 96
# Everything between two of these stays in int8. Scaling the input and pooling the output stay in float.
_IMAGE_OPERATORS = ["Conv", "Gemm", "MatMul", "Add", "Relu", "Clip", "MaxPool", "AveragePool", "Concat"]
_SERIES_OPERATORS = ["Conv"]


class _CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, inputs: Iterable[Arrays]) -> None:
        self._inputs = iter(inputs)

    def get_next(self) -> Arrays | None:
        return next(self._inputs, None)


def quantise_graphs(
    layout: ModelLayout, graphs: Mapping[str, bytes], signals: Sequence[Mapping[str, Steps]]
) -> dict[str, bytes]:
    """Quantise the encoders, calibrated on `signals`, one mapping per clip. The small window graphs stay in float."""
    quantised = dict(graphs)
    for encoder in layout.encoders:
        if encoder.has_graph:
            inputs = list(
                _iter_calibration_inputs(encoder, [clip[encoder.source] for clip in signals if encoder.source in clip])
            )
            if not inputs:
                raise InputError(
                    f"no training clip gives {encoder.signal} steps to calibrate on. Train on longer clips."
                )
            operators = _IMAGE_OPERATORS if encoder.signal == "frames" else _SERIES_OPERATORS
            quantised[encoder.name] = quantise_graph(graphs[encoder.name], inputs, operators)
    return quantised


def _iter_calibration_inputs(encoder: EncoderSpec, clips: Sequence[Steps]) -> Iterator[Arrays]:
    for index, steps in enumerate(clips):
        values = steps.values[steps.valid]
        if encoder.signal == "frames":
            yield {"steps": values[None, index % len(values)]}
        else:
            yield {"steps": np.pad(values, ((encoder.receptive_field - 1, 0), (0, 0)), "edge")[None]}


def quantise_graph(graph: bytes, inputs: Iterable[Arrays], operators: Sequence[str] = _IMAGE_OPERATORS) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        source_path, preprocessed_path, target_path = (
            Path(directory, f"{name}.onnx") for name in ("source", "prepared", "target")
        )
        source_path.write_bytes(graph)
        logging.disable(logging.WARNING)  # the quantiser logs advice through the root logger
        try:
            quantization.quant_pre_process(source_path, preprocessed_path, skip_symbolic_shape=True)
            onnx.save(_duplicate_shared_weights(onnx.load(preprocessed_path), operators), preprocessed_path)
            quantization.quantize_static(
                preprocessed_path,
                target_path,
                _CalibrationReader(inputs),
                quant_format=quantization.QuantFormat.QDQ,
                op_types_to_quantize=list(operators),
                per_channel=True,
                # Unsigned, because x86 leaves the convolutions around a residual sum in float if they are signed.
                activation_type=quantization.QuantType.QUInt8,
                # 7-bit weights cannot saturate on x86 without VNNI, so all processors give the same result.
                reduce_range=True,
                weight_type=quantization.QuantType.QInt8,
            )
        finally:
            logging.disable(logging.NOTSET)
        quantised = onnx.load(target_path)
    # The optimiser imports every operator set that it supports, and older runtimes reject unknown versions.
    used_opsets = [
        opset for opset in quantised.opset_import if opset.domain in {node.domain for node in quantised.graph.node}
    ]
    quantised.ClearField("opset_import")
    quantised.opset_import.extend(used_opsets)
    return serialise_graph(quantised)


def _duplicate_shared_weights(model: onnx.ModelProto, operators: Sequence[str]) -> onnx.ModelProto:
    """Copy each weight that several nodes share. The exporter merges equal ones, which onnxruntime rejects in int8."""
    weights, used_names = {tensor.name: tensor for tensor in model.graph.initializer}, set()
    for node_index, node in enumerate(model.graph.node):
        for input_index, name in enumerate(node.input if node.op_type in operators else ()):
            if name in used_names and name in weights:
                copy = model.graph.initializer.add()
                copy.CopyFrom(weights[name])
                copy.name = node.input[input_index] = f"{name}_for_{node_index}"
            used_names.add(name)
    return model
