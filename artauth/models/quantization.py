"""Quantize an ONNX graph to int8, for CPUs."""

import logging
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from artauth.imaging.reader import RgbArray
from artauth.models.session import Session

_RESNET_OPERATORS = {"Conv", "Relu", "Add"}
_FLOAT_CONVOLUTION_COUNT = 15
"""A ResNet's first convolutions stay in float32: they would cause 75% of the int8 error."""


def quantize_graph(model: onnx.ModelProto, samples: RgbArray) -> onnx.ModelProto | None:
    """Return an int8 copy of `model`, or None if its architecture is not suitable.

    It must consist mostly of matrix products, or of ungrouped convolutions with ReLU. `samples`
    calibrate the ranges of activations. Weights use 7 bits, because AVX2 would saturate with 8.
    """
    from onnxruntime import quantization  # Imported after `session` has disabled telemetry.

    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    operators = [node.op_type for node in model.graph.node]
    convolution_indices = [index for index, name in enumerate(operators) if name == "Conv"]
    convolution_count = len(convolution_indices)
    int8, uint8 = quantization.QuantType.QInt8, quantization.QuantType.QUInt8
    weight_options = {"per_channel": True, "reduce_range": True, "weight_type": int8}
    logging.disable(logging.WARNING)  # The quantizer logs advice to the root logger.
    try:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "int8.onnx")
            if len(_find_weight_products(model)) > convolution_count:
                _apply_smoothquant(copy, samples)
                quantization.quantize_dynamic(copy, path, ["MatMul"], **weight_options)
            elif 2 * operators.count("Relu") > convolution_count and not _has_grouped_conv(model):
                float_count = min(_FLOAT_CONVOLUTION_COUNT, convolution_count // 3)
                float_nodes = model.graph.node[: convolution_indices[float_count]]
                feeds = ({"pixels": sample[None]} for sample in samples)
                quantization.quantize_static(
                    copy, path, SimpleNamespace(get_next=lambda: next(feeds, None)),
                    op_types_to_quantize=[*_RESNET_OPERATORS], activation_type=uint8,
                    calibration_providers=["CPUExecutionProvider"],
                    nodes_to_exclude=[node.name for node in float_nodes], **weight_options,
                )  # fmt: skip
            return onnx.load(path) if path.exists() else None
    finally:
        logging.disable(logging.NOTSET)


def _has_grouped_conv(model: onnx.ModelProto) -> bool:
    attributes = (attribute for node in model.graph.node for attribute in node.attribute)
    return any(attribute.name == "group" and attribute.i > 1 for attribute in attributes)


def _apply_smoothquant(model: onnx.ModelProto, samples: RgbArray) -> None:
    """Move half of each outlier channel's range into the weights (Xiao et al. 2023), in place.

    A few channels of a transformer are 100 times larger than the rest, which would otherwise lose
    all precision.
    """
    graph, products = model.graph, _find_weight_products(model)
    output_count = len(graph.output)
    graph.output.extend(onnx.ValueInfoProto(name=node.input[0]) for node, _ in products)
    session = Session(model.SerializeToString(), threads=0, gpu=False)
    del graph.output[output_count:]
    peaks_by_sample = [
        [_compute_channel_peaks(values) for values in session(sample[None])[output_count:]]
        for sample in samples
    ]
    peaks_by_product = zip(*peaks_by_sample, strict=True)
    for (node, initializer), peaks in zip(products, peaks_by_product, strict=True):
        weight = numpy_helper.to_array(initializer)
        activation_peaks = _clamp_to_median(np.max(peaks, axis=0))
        weight_peaks = _clamp_to_median(np.abs(weight).max(axis=1))
        scale = np.sqrt(activation_peaks / weight_peaks)
        initializer.CopyFrom(numpy_helper.from_array(weight * scale[:, None], initializer.name))

        scaled_name, factor_name = f"{node.output[0]}/smooth", f"{node.output[0]}/smoothing"
        graph.initializer.append(numpy_helper.from_array(1 / scale, factor_name))
        scaling_node = helper.make_node("Mul", [node.input[0], factor_name], [scaled_name])
        node.input[0] = scaled_name
        graph.node.insert(list(graph.node).index(node), scaling_node)


def _compute_channel_peaks(values: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return the largest absolute value for each index of the last axis."""
    return np.asarray(np.abs(values).reshape(-1, values.shape[-1]).max(axis=0))


def _clamp_to_median(peaks: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.asarray(np.maximum(peaks, np.median(peaks) + 1e-6))


def _find_weight_products(model: onnx.ModelProto) -> list[tuple[onnx.NodeProto, onnx.TensorProto]]:
    """Return each `MatMul` node with its weight matrix, if no other node uses that matrix."""
    use_counts = Counter(name for node in model.graph.node for name in node.input)
    matrices = (tensor for tensor in model.graph.initializer if len(tensor.dims) == 2)
    weights = {matrix.name: matrix for matrix in matrices if use_counts[matrix.name] == 1}
    products = (node for node in model.graph.node if node.op_type == "MatMul")
    return [(node, weights[node.input[1]]) for node in products if node.input[1] in weights]
