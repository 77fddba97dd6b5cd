"""How images are scaled and tiled. A model stores these settings, and inference reuses them."""

import math
from dataclasses import dataclass
from typing import Literal

from artauth.errors import InputError

Architecture = Literal["backbone", "cnn"]

# The defaults of the commands' options.
DEFAULT_TILE_SIZE = 450
DEFAULT_MIN_TILES = 10
DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
DEFAULT_EPOCH_COUNT = 6

DEFAULT_SIDES = {"backbone": 560, "cnn": 400}
"""By default, images are scaled to the area of a square with this side, in pixels."""
MIN_SIDE_IN_TILES = 1.5

MIN_TILE_SIZE = 8
MAX_TILE_SIZE = 16_384
CNN_OUTPUT_STRIDE = 32
"""The five-layer CNN halves its input five times."""


@dataclass(frozen=True)
class Scale:
    """The resolution that images are resampled to.

    "native" keeps the file's pixels. "px_per_cm" and "mpp" (micrometers per pixel) are physical.
    "side" gives every image the area of a square of `value` pixels, and keeps its aspect ratio.
    """

    unit: Literal["native", "px_per_cm", "mpp", "side"] = "native"
    value: float = 1

    def __post_init__(self) -> None:
        if not 0 < self.value < math.inf:
            raise InputError(f"--{self.unit.replace('_', '-')} must be positive, not {self.value}")

    def __str__(self) -> str:
        return {
            "native": "the file's own pixels",
            "px_per_cm": f"{self.value:g} px/cm",
            "mpp": f"{self.value:.3g} µm/px",
            "side": f"the area of a {self.value:.0f} px square",
        }[self.unit]

    def apply_zoom(self, zoom: float) -> Scale:
        """Return the scale that gives `zoom` times as many pixels along each side."""
        return Scale(self.unit, self.value / zoom if self.unit == "mpp" else self.value * zoom)


def parse_physical_scale(px_per_cm: float | None, mpp: float | None) -> Scale | None:
    """Return the scale that `px_per_cm` or `mpp` sets, or None if both are None."""
    if px_per_cm is not None and mpp is not None:
        raise InputError("--px-per-cm and --mpp both set the scale; pass only one")
    if px_per_cm is not None:
        return Scale("px_per_cm", px_per_cm)
    return None if mpp is None else Scale("mpp", mpp)


@dataclass(frozen=True)
class Tiling:
    """Tiles of `size` every `stride` pixels at `scale`, of which `min_tiles` or more are kept.

    `flush` adds tiles that touch the right and bottom edges. The field names are stored keys, and
    the `repr` is part of a cache key.
    """

    size: int
    stride: int
    scale: Scale
    min_tiles: int = DEFAULT_MIN_TILES
    flush: bool = False

    def __post_init__(self) -> None:
        if not MIN_TILE_SIZE <= self.size <= MAX_TILE_SIZE:
            raise InputError(
                f"--size {self.size} is out of range; pass {MIN_TILE_SIZE} to {MAX_TILE_SIZE}"
            )
        if self.stride < 1:
            raise InputError(f"--stride must be at least 1, not {self.stride}")
        if self.min_tiles < 0:
            raise InputError(f"--min-tiles must be at least 0, not {self.min_tiles}")
