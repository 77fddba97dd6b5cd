"""Load pretrained timm backbones, and pool their activations into features."""

import re
from contextlib import nullcontext
from functools import cached_property
from inspect import signature
from typing import Any, NamedTuple

import timm
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from artauth.errors import InputError
from artauth.io.storage import PathOrUri, StoragePath

_OPENAI_CLIP_NAME = re.compile(r"vit_\w+_clip_\w+\.openai")
_OPEN_CLIP_WEIGHTS_FILE = "open_clip_model.safetensors"
"""The only safetensors file in those models' repositories. timm would download a pickle."""

_POOLED_STAGE_COUNT = 4
_DEFAULT_SIZE = 224
_MAX_PARAMETERS = 500_000_000
_MIN_VARIANCE = 1e-10
_FLOPS_PER_CORE = 65e9


class _ForwardProfile(NamedTuple):
    feature_count: int
    flop_count: int


class StageOutput(NamedTuple):
    """A stage's (n, channels, y, x) `grid`, and its (n, tokens, channels) `prefix_tokens`."""

    grid: Tensor
    prefix_tokens: Tensor | None = None


class Backbone(nn.Module):
    """A timm model without its head. Subclasses differ in pooling, and have the same weights.

    The input is sRGB from 0 to 255 of (n, size, size, 3). `size` is the supported size that is
    nearest to the requested one. Unless `has_fixed_size`, other sizes work too.
    """

    mean: Tensor
    deviation: Tensor
    backbone: Any

    def __init__(
        self, name: str, size: int, *, weights: PathOrUri | None, pretrained: bool
    ) -> None:
        super().__init__()
        meta_model = _create_meta_model(name)
        patch_size = getattr(getattr(meta_model, "patch_embed", None), "patch_size", None)
        patch_size = patch_size if "img_size" in signature(type(meta_model)).parameters else None
        self.size = max(1, round(size / patch_size[0])) * patch_size[0] if patch_size else size
        self.has_fixed_size = bool(patch_size or meta_model.pretrained_cfg.get("fixed_input_size"))
        if self.has_fixed_size and not patch_size:
            self.size = meta_model.pretrained_cfg["input_size"][-1]
        options: dict[str, Any] = {"img_size": self.size} if patch_size else {}
        if _OPENAI_CLIP_NAME.fullmatch(name):
            options["pretrained_cfg_overlay"] = {"hf_hub_filename": _OPEN_CLIP_WEIGHTS_FILE}
        with StoragePath.from_uri(weights).open_local_copy() if weights else nullcontext() as file:
            options |= {"pretrained_cfg_overlay": {"file": str(file)}} if file else {}
            self.backbone = _load_timm_model(name, pretrained=pretrained, **options)
        config = self.backbone.pretrained_cfg
        self.register_buffer("mean", 255 * torch.tensor(config["mean"]))
        self.register_buffer("deviation", 255 * torch.tensor(config["std"]))
        self.eval()

    def normalize_pixels(self, pixels: Tensor) -> Tensor:
        """Return `pixels` normalized as in pretraining, as NCHW in channels-last memory format."""
        return ((pixels.float() - self.mean) / self.deviation).permute(0, 3, 1, 2)

    @property
    def feature_count(self) -> int:
        """The length of one image's feature vector."""
        return self._profile.feature_count

    @property
    def core_seconds(self) -> float:
        """The estimated inference time for one image on one core."""
        return self._profile.flop_count / _FLOPS_PER_CORE

    @cached_property
    def _profile(self) -> _ForwardProfile:
        with FlopCounterMode(display=False) as counter:
            pooled = self(torch.zeros(1, self.size, self.size, 3, dtype=torch.uint8))
        return _ForwardProfile(pooled.shape[1], counter.get_total_flops())


def _create_meta_model(name: str) -> Any:
    """Return the timm model `name` without allocating weights. Raise if it is unsupported."""
    try:
        with torch.device("meta"):
            model = timm.create_model(name)
    except RuntimeError:
        raise InputError(f"timm has no model {name!r}; pass another --backbone") from None
    if not hasattr(model, "forward_intermediates"):
        raise InputError(f"{name} does not expose its layers; pass another --backbone")
    if sum(parameter.numel() for parameter in model.parameters()) > _MAX_PARAMETERS:
        raise InputError(f"{name} exceeds ONNX's limit of 2 GB; pass a smaller --backbone")
    return model


def _load_timm_model(name: str, **options: Any) -> nn.Module:
    try:
        return timm.create_model(name, num_classes=0, **options)
    except Exception as error:  # The hub's client raises many unrelated exception types.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the weights of {name} could not be loaded ({cause}); pass its safetensors file "
            "with --weights"
        ) from error


def require_weights(name: str, weights: PathOrUri | None) -> None:
    """Raise `InputError` if the backbone cannot be loaded. Call it before any costly stage."""
    Backbone(name, _DEFAULT_SIZE, weights=weights, pretrained=True)


class StyleFeatures(Backbone):
    """The mean and standard deviation of activations at four depths, plus any class tokens.

    The statistics of the middle layers separate styles better than the last layer does.
    """

    @property
    def pooled_stage_indices(self) -> list[int]:
        """The indices of the stages that are pooled. Later stages do not run."""
        stage_count = len(self.backbone.feature_info)
        return sorted(
            {
                round(stage_count * n / _POOLED_STAGE_COUNT) - 1
                for n in range(1, _POOLED_STAGE_COUNT + 1)
            }
        )

    def forward(self, pixels: Tensor) -> Tensor:
        return pool_stages(self.extract_stages(pixels))

    def extract_stages(self, pixels: Tensor) -> list[StageOutput]:
        """Return the activations of each pooled stage."""
        intermediates = self.backbone.forward_intermediates
        has_class_token = getattr(self.backbone, "cls_token", None) is not None
        has_class_token &= "return_prefix_tokens" in signature(intermediates).parameters
        options = {"stop_early": True, "intermediates_only": True}
        options |= {"return_prefix_tokens": True} if has_class_token else {}
        layers = intermediates(self.normalize_pixels(pixels), self.pooled_stage_indices, **options)
        return [StageOutput(*layer) if has_class_token else StageOutput(layer) for layer in layers]


def pool_stages(stages: list[StageOutput]) -> Tensor:
    """Return the concatenated mean, standard deviation and any class token of each stage."""
    statistics = []
    for grid, tokens in stages:
        statistics += compute_moments(grid)
        statistics += [] if tokens is None else [tokens[:, 0]]
    return torch.cat(statistics, dim=1)


def compute_moments(values: Tensor) -> list[Tensor]:
    """Return each channel's mean and standard deviation, as two tensors of (n, channels).

    `values` is (n, channels, y, x) or (n, tokens, channels). Tokens are averaged with a matrix
    product, which ONNX Runtime runs several times faster than a mean.
    """

    def average_positions(tensor: Tensor) -> Tensor:
        if tensor.ndim == 4:
            return nn.functional.adaptive_avg_pool2d(tensor, 1).flatten(1)
        token_count = tensor.shape[1]
        weights = torch.full((1, token_count), 1 / token_count, device=tensor.device)
        return (weights @ tensor).flatten(1)

    with torch.autocast(values.device.type, enabled=False):
        values = values.float()
        mean = average_positions(values)
        variance = average_positions(values * values) - mean * mean
        return [mean, variance.clamp(min=_MIN_VARIANCE).sqrt()]


def compute_weights_checksum(weights: PathOrUri | None) -> str | None:
    """Return the SHA-256 of the file at `weights`, or None if no path is given."""
    if not weights:
        return None
    path = StoragePath.from_uri(weights)
    if not path.get_info().is_file:
        raise InputError(
            f"{path} does not exist; pass the backbone's safetensors file to --weights"
        )
    return path.compute_checksum()
