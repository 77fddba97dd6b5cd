"""Export torch networks to ONNX and safetensors."""

import logging
import warnings
from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn

from artauth.io.weights import serialize_weights
from artauth.models.bundle import GRAPH_FILE, WEIGHTS_FILE


def export_bundle_files(
    network: nn.Module, size: int, output_names: Sequence[str], *, dynamic_size: bool
) -> dict[str, bytes]:
    """Return the weights and graph files of a `network` that takes uint8 (n, size, size, 3)."""
    example = torch.zeros(2, size, size, 3, dtype=torch.uint8)
    graph = export_onnx(
        network, example, "pixels", output_names, dynamic_axes=[0, 1, 2] if dynamic_size else [0]
    )
    return {WEIGHTS_FILE: serialize_weights(network), GRAPH_FILE: graph.SerializeToString()}


def export_onnx(
    network: nn.Module,
    example: Tensor,
    input_name: str,
    output_names: Sequence[str],
    *,
    dynamic_axes: Sequence[int],
) -> onnx.ModelProto:
    """Export `network` by tracing it on `example`. The `dynamic_axes` may have any length."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(), (example,), input_names=[input_name], output_names=list(output_names),
            dynamic_shapes=[dict.fromkeys(dynamic_axes, torch.export.Dim.AUTO)], verbose=False,
        )  # fmt: skip
    assert program is not None
    graph: onnx.ModelProto = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # These are stack traces, which contain local paths.
    return graph
