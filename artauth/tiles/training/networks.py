"""The two tile classifiers. Each maps uint8 pixels to a grid of logits and a grid of features."""

from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from artauth.models.backbones import StageOutput, StyleFeatures, pool_stages
from artauth.tiles.settings import CNN_OUTPUT_STRIDE

OUTPUT_NAMES = ("logits", "features")
PATCH_OUTPUT_NAME = "patch_logits"
QUADRANT_COUNT = 4

_PATCH_SIZE = 14
_FILTER_COUNTS = (32, 64, 64, 96, 32)
_HIDDEN_UNIT_COUNT = 64
_RECEPTIVE_FIELD = 94
_FEATURE_BLOCK_DEPTH = 2
"""This block's mean describes a tile's appearance. Later ones keep only what separates labels."""


class FiveLayerCnn(nn.Module):
    """Frank and Frank's network, for tiles of `size` pixels.

    Nothing is padded, and the dense layers are written as convolutions. So one pass over an area
    larger than a tile gives exactly the results of the tiles at every 32nd pixel.
    """

    def __init__(self, size: int, output_count: int) -> None:
        super().__init__()
        self._head_kernel_size = (size - _RECEPTIVE_FIELD) // CNN_OUTPUT_STRIDE + 1
        # Pooling before the ReLU is the same function, with a quarter of the values to rectify.
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(in_channels, out_channels, 3),
                nn.MaxPool2d(2),
                nn.ReLU(),
                nn.BatchNorm2d(out_channels),
            )
            for in_channels, out_channels in pairwise((3, *_FILTER_COUNTS))
        )
        self.head = nn.Sequential(
            nn.Dropout(0.25),
            nn.Conv2d(_FILTER_COUNTS[-1], _HIDDEN_UNIT_COUNT, self._head_kernel_size),
            nn.ReLU(),
            nn.Dropout(0.5),
            nn.Conv2d(_HIDDEN_UNIT_COUNT, output_count, 1),
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits and features, (n, channel, row, column), of (n, height, width, 3) pixels.

        In training mode, no features are computed and both results are the logits.
        """
        activations = (pixels.float() / 127.5 - 1).permute(0, 3, 1, 2)
        for depth, block in enumerate(self.blocks, start=1):
            activations = block(activations)
            if depth == _FEATURE_BLOCK_DEPTH and not self.training:
                # The window is the receptive field of one tile's logits within this block.
                stride = CNN_OUTPUT_STRIDE >> depth
                window_size = (self._head_kernel_size + 2) * stride - 2
                features = functional.avg_pool2d(activations, window_size, stride)
        logits = self.head(activations)
        return logits, logits if self.training else features


class BackboneClassifier(nn.Module):
    """A linear head with the given `weight` and `bias`, on frozen, pretrained `features`."""

    def __init__(self, features: StyleFeatures, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.features = features
        self.head = nn.Linear(weight.shape[1], weight.shape[0])
        self.head.load_state_dict({"weight": weight, "bias": bias})

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return logits and features, (n, channel, 1, 1), of (n, size, size, 3) pixels."""
        features = self.features(pixels)
        return self.head(features)[..., None, None], features[..., None, None]


class PatchClassifier(BackboneClassifier):
    """A `BackboneClassifier` with a second linear head, which scores each patch of a tile.

    `patch_weight`, (1, channel), applies to the channels of all pooled stages at one position.
    """

    def __init__(
        self,
        features: StyleFeatures,
        weight: Tensor,
        bias: Tensor,
        patch_weight: Tensor,
        patch_bias: Tensor,
    ) -> None:
        super().__init__(features, weight, bias)
        self.patch_weight, self.patch_bias = nn.Parameter(patch_weight), nn.Parameter(patch_bias)
        self._patches_per_side = max(1, round(features.size / _PATCH_SIZE))

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return the outputs of `BackboneClassifier`, and the (n, row, column) patch logits."""
        stages = self.features.extract_stages(pixels)
        bounds = pairwise(accumulate((grid.shape[1] for grid, _ in stages), initial=0))
        stage_logits = [
            self._pool_to_patch_grid(
                (grid * self.patch_weight[:, start:stop, None, None]).sum(dim=1)
            )
            for (grid, _), (start, stop) in zip(stages, bounds, strict=True)
        ]
        features = pool_stages(stages)
        patch_logits = torch.stack(stage_logits).sum(dim=0) + self.patch_bias
        return self.head(features)[..., None, None], features[..., None, None], patch_logits

    def _pool_to_patch_grid(self, logits: Tensor) -> Tensor:
        """Average a stage's square grid over each patch. ONNX has no adaptive pooling."""
        averaging = functional.adaptive_avg_pool1d(
            torch.eye(logits.shape[-1]), self._patches_per_side
        )
        return averaging.T @ logits @ averaging


def pool_quadrants(stages: list[StageOutput]) -> Tensor:
    """Return the channel means of each quadrant of a tile, as (n, quadrant * channel)."""
    means = [functional.adaptive_avg_pool2d(grid.float(), 2) for grid, _ in stages]
    return torch.cat(means, dim=1).permute(0, 2, 3, 1).flatten(1)
