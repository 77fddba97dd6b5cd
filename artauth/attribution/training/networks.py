"""The torch modules of an artist model: backbone poolings and the classification head."""

import re
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor, nn

from artauth.attribution.training.linear import MAX_Z_SCORE, LinearHead
from artauth.models.backbones import Backbone, StyleFeatures, compute_moments

_EMBEDDING_SIZE = 1024
_ACTIVATION_CLASS_NAMES = ("ReLU", "GELU", "SiLU", "Swish", "Mish")
_MAX_ACTIVATION_FEATURES = 45_000
_SKIPPED_LAYER_FRACTION = 0.3
_MIN_TRANSFORMER_STAGES = 12
_CLIP_BLOCK_COUNT = 8


class LastLayerFeatures(Backbone):
    """The pooled output that the backbone's own classifier takes."""

    def forward(self, pixels: Tensor) -> Tensor:
        pooled: Tensor = self.backbone(self.normalize_pixels(pixels))
        return pooled


class ActivationFeatures(StyleFeatures):
    """`StyleFeatures`, and the mean and standard deviation of the activation layers' channels.

    Activations are a wide, sparse code of the image, so a linear head on their statistics matches
    a kernel classifier on one layer's output, and needs no stored training images.
    """

    @property
    def pooled_stage_indices(self) -> list[int]:
        """The pooled stages. A transformer's last blocks encode subject, not style, so are cut."""
        stage_count = len(self.backbone.feature_info)
        if stage_count < _MIN_TRANSFORMER_STAGES:
            return super().pooled_stage_indices
        return [stage_count * sixths // 6 - 1 for sixths in (3, 4, 5)]

    def forward(self, pixels: Tensor) -> Tensor:
        statistics: list[Tensor] = []

        def record_moments(_module: nn.Module, _inputs: object, output: Tensor) -> None:
            statistics.extend(_compute_activation_moments(output))

        hooks = [layer.register_forward_hook(record_moments) for layer in self._pooled_layers]
        try:
            style_features = super().forward(pixels)
        finally:
            for hook in hooks:
                hook.remove()
        return torch.cat([*statistics, style_features], dim=1)

    @cached_property
    def _pooled_layers(self) -> list[nn.Module]:
        """Activation layers, evenly spaced backwards from the last, without the earliest ones."""
        channel_counts = dict(self._trace_activation_layers())
        skipped_count = int(_SKIPPED_LAYER_FRACTION * len(channel_counts))
        layers = [*channel_counts][skipped_count:][::-1]

        def count_features(step: int) -> int:
            return sum(2 * channel_counts[layer] for layer in layers[::step])

        step = 1
        while count_features(step) > _MAX_ACTIVATION_FEATURES and step < len(layers):
            step += 1
        return layers[::step]

    def _trace_activation_layers(self) -> Iterator[tuple[nn.Module, int]]:
        """Yield each spatial activation layer and its channel count, in execution order."""
        calls: list[tuple[nn.Module, Tensor]] = []
        hooks = [
            module.register_forward_hook(lambda layer, _, output: calls.append((layer, output)))
            for module in self.backbone.modules()
            if any(name in type(module).__name__ for name in _ACTIVATION_CLASS_NAMES)
        ]
        with torch.no_grad():
            super().forward(self.mean.new_zeros(1, self.size, self.size, 3))
        for hook in hooks:
            hook.remove()
        for layer, output in calls:
            if output.ndim > 2 and len(output) == 1 and output.numel() > max(output.shape):
                means, _ = _compute_activation_moments(output)
                yield layer, means.shape[1]


class ClipFeatures(Backbone):
    """The activations in the later MLPs of a CLIP transformer: their mean, and the class token's.

    CLIP was trained on captions that name artists, so its last blocks still encode style.
    """

    def forward(self, pixels: Tensor) -> Tensor:
        statistics: list[Tensor] = []

        def record_activations(_module: nn.Module, _inputs: object, output: Tensor) -> None:
            statistics.extend([compute_moments(output)[0], output[:, 0]])

        blocks = [*self.backbone.blocks]
        step = len(blocks) // _MIN_TRANSFORMER_STAGES or 1
        pooled_blocks = blocks[::-step][:_CLIP_BLOCK_COUNT]
        hooks = [block.mlp.act.register_forward_hook(record_activations) for block in pooled_blocks]
        try:
            self.backbone.forward_features(self.normalize_pixels(pixels))
        finally:
            for hook in hooks:
                hook.remove()
        return torch.cat(statistics, dim=1)


def select_pooling(backbone_name: str) -> type[Backbone]:
    """Return the module that computes the features of a linear head on the named timm model."""
    return ClipFeatures if re.match(r"vit_\w+_clip_", backbone_name) else ActivationFeatures


def _compute_activation_moments(output: Tensor) -> list[Tensor]:
    """Return `compute_moments` for either layout. Inputs are square, which identifies NHWC."""
    is_channels_last = output.ndim == 4 and output.shape[2] != output.shape[3]
    return compute_moments(output.flatten(1, 2) if is_channels_last else output)


class Head(nn.Module):
    """Maps features to one score per artist, and to a unit embedding for neighbor search.

    The embedding is a count sketch, so its cosines approximate those of the standardized features.
    The attribute names are the keys of `weights.safetensors`.
    """

    centre: Tensor
    spread: Tensor
    signs: Tensor

    def __init__(self, linear_head: LinearHead) -> None:
        super().__init__()
        self._normalizes_input = linear_head.is_standardized
        self.register_buffer("centre", torch.tensor(linear_head.mean))
        self.register_buffer("spread", torch.tensor(linear_head.std))
        rng = torch.Generator().manual_seed(0)
        self.register_buffer("signs", torch.randn(len(linear_head.mean), generator=rng).sign())
        self.weight = nn.Parameter(torch.tensor(linear_head.weight))
        self.bias = nn.Parameter(torch.tensor(linear_head.bias))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        normalized = nn.functional.normalize(self.standardize_features(features))
        padded = nn.functional.pad(normalized * self.signs, (0, -len(self.signs) % _EMBEDDING_SIZE))
        count_sketch = padded.unflatten(1, (-1, _EMBEDDING_SIZE)).sum(dim=1)
        inputs = normalized if self._normalizes_input else features
        scores = nn.functional.linear(inputs, self.weight, self.bias)
        return scores, nn.functional.normalize(count_sketch)

    def standardize_features(self, features: Tensor) -> Tensor:
        return ((features - self.centre) / self.spread).clamp(-MAX_Z_SCORE, MAX_Z_SCORE)


class OpenSetHead(Head):
    """A `Head` whose first output is `LinearHead.compute_outputs`."""

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        scores, embeddings = super().forward(features)
        distances = self.standardize_features(features).square().mean(dim=1, keepdim=True).sqrt()
        return torch.cat([scores, distances], dim=1), embeddings
