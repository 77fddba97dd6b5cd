"""The GPU inference path. It uses CUDA where ONNX Runtime can, and the CPU provider elsewhere."""

from functools import partial

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from artauth.attribution.training.networks import ActivationFeatures
from artauth.datasets.synthetic import STYLES, generate_painting
from artauth.models import session
from artauth.models.export import export_onnx
from artauth.models.float16 import convert_backbone_to_float16
from artauth.models.gpu_runner import GpuRunner

IMAGES = np.stack(
    [generate_painting(STYLES["synthetic-dusk"], seed, width=64, height=64) for seed in range(9)]
)

load_graph = partial(session.load_graph, threads=1, gpu=session.has_gpu())


def export_graph(network):
    example = torch.from_numpy(IMAGES[:2])
    return export_onnx(network, example, "pixels", ["pooled"], dynamic_axes=[0]).SerializeToString()


def load_reference_evaluator(graph):
    """Load `graph` in an evaluator that, unlike the CPU provider, computes in true float16."""
    model = onnx.load_from_string(graph)
    return lambda batch: ReferenceEvaluator(model).run(None, {"pixels": batch})


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_float16_features_match_torch_at_padded_batch_sizes(backbone):
    torch.manual_seed(0)
    network = ActivationFeatures(backbone, 64, weights=None, pretrained=False)
    graph, batch_sizes = export_graph(network), []

    def load_and_record(graph):
        run_batch = load_graph(graph)
        return lambda batch: batch_sizes.append(len(batch)) or run_batch(batch)

    runner = GpuRunner(graph, load_and_record, allow_float16=True)
    with torch.no_grad():
        expected = network(torch.from_numpy(IMAGES)).numpy()
    for image_count in range(1, 10):
        assert runner(IMAGES[:image_count])[0] == pytest.approx(expected[:image_count], abs=5e-3)
    assert runner.uses_float16
    assert set(batch_sizes) == {1, 8, 32}
    converted = convert_backbone_to_float16(graph)
    inferred = onnx.shape_inference.infer_shapes(converted).graph
    types = {value.name: value.type.tensor_type.elem_type for value in inferred.value_info}
    for operator, expected_type in ("Conv", TensorProto.FLOAT16), ("Sqrt", TensorProto.FLOAT):
        nodes = [node for node in inferred.node if node.op_type == operator]
        assert {types[node.output[0]] for node in nodes} == {expected_type}
    assert load_reference_evaluator(converted)(IMAGES[:1])[0] == pytest.approx(
        expected[:1], abs=5e-3
    )


class OverflowingNetwork(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = torch.nn.Conv2d(3, 1, 1, bias=False)
        torch.nn.init.constant_(self.convolution.weight, 1000)

    def forward(self, pixels):
        return self.convolution(pixels.permute(0, 3, 1, 2).float()).mean((2, 3))


@pytest.fixture(scope="module")
def overflowing_graph():
    return export_graph(OverflowingNetwork())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("gray_levels", [[255], [1, 255]])
def test_float16_overflow_reverts_to_float32(overflowing_graph, gray_levels):
    runner = GpuRunner(overflowing_graph, load_reference_evaluator, allow_float16=True)
    for gray in gray_levels:
        assert runner(np.full_like(IMAGES[:1], gray))[0] == pytest.approx(3000 * gray)
        assert runner.uses_float16 == (gray == 1)
