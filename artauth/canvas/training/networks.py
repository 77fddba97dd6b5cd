"""The segmentation network: a truncated MobileNetV4 with a feature pyramid."""

from typing import Any

import numpy as np
import onnx
import timm
import torch
from torch import Tensor, nn

from artauth.canvas.network import INPUT_SIZE
from artauth.models.export import export_onnx

_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
_STAGE_WIDTHS = 32, 64, 96, 128
_DECODER_WIDTHS = 16, 32, 64, 96
_LAST_STAGE_BLOCK_COUNT = 4
_MIN_FLOAT16_TENSOR_SIZE = 256


class SegmentationNetwork(nn.Module):
    """Maps uint8 (n, y, x, 3) to canvas logits of (n, y / 4, x / 4) and surround logits of (n,).

    The backbone's layers up to a stride of 4 are frozen, which nearly halves the training time.
    """

    def __init__(self, *, pretrained: bool) -> None:
        super().__init__()
        backbone: Any = timm.create_model(_BACKBONE, pretrained=pretrained)
        blocks = backbone.blocks
        self.stem = nn.Sequential(backbone.conv_stem, backbone.bn1, blocks[0]).requires_grad_(False)
        self.stages = nn.ModuleList([blocks[1], blocks[2], blocks[3][:_LAST_STAGE_BLOCK_COUNT]])
        input_widths = *_DECODER_WIDTHS[1:], _DECODER_WIDTHS[-1]
        self.laterals = nn.ModuleList(
            _create_convolution(stage, width, 1)
            for stage, width in zip(_STAGE_WIDTHS, _DECODER_WIDTHS, strict=True)
        )
        self.reductions = nn.ModuleList(
            nn.Conv2d(source, width, 1)
            for source, width in zip(input_widths, _DECODER_WIDTHS, strict=True)
        )
        self.mixers = nn.ModuleList(_create_convolution(n, n, 3) for n in _DECODER_WIDTHS)
        self.context = nn.Sequential(
            _create_convolution(_STAGE_WIDTHS[-1], _DECODER_WIDTHS[-1], 3), nn.AdaptiveAvgPool2d(1)
        )
        self.mask_head = nn.Conv2d(_DECODER_WIDTHS[0], 1, 3, padding=1)
        self.surround_head = nn.Conv2d(_DECODER_WIDTHS[-1], 1, 1)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = [self.stem.eval()((pixels.float().permute(0, 3, 1, 2) - 115) / 58)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        decoded = context = self.context(features[-1])
        for level in reversed(range(len(features))):
            decoded = self.reductions[level](decoded)
            if level < len(features) - 1:
                decoded = nn.functional.interpolate(decoded, scale_factor=2, mode="bilinear")
            decoded = self.mixers[level](decoded + self.laterals[level](features[level]))
        return 4 * self.mask_head(decoded)[:, 0], 4 * self.surround_head(context).flatten()


def _create_convolution(input_width: int, width: int, kernel_size: int) -> nn.Module:
    convolution = nn.Conv2d(input_width, width, kernel_size, padding=kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True))


def export_graph(network: SegmentationNetwork) -> bytes:
    """Return `network` as ONNX. Weights are stored in float16, and widened when the graph loads."""
    example = torch.zeros(1, INPUT_SIZE, INPUT_SIZE, 3, dtype=torch.uint8)
    model = export_onnx(network, example, "pixels", ["mask", "surround"], dynamic_axes=[])
    for tensor in model.graph.initializer:
        values, name = onnx.numpy_helper.to_array(tensor), tensor.name
        if values.dtype == np.float32 and values.size >= _MIN_FLOAT16_TENSOR_SIZE:
            tensor.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            cast = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    return bytes(model.SerializeToString())
