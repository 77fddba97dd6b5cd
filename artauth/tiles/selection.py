"""Select the tiles whose entropy is at least the whole image's, with a minimum count."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.canvas.geometry import transform_points
from artauth.imaging.reader import Box, ImageReader, RgbArray
from artauth.tiles.entropy import EntropyScan, compute_entropy, scan_entropy
from artauth.tiles.grid import Coordinates, Grid
from artauth.tiles.scaled_image import MAX_TILES, ScaledImage

type SelectionRule = Literal[
    "entropy", "more-overlap", "highest-entropy", "blank", "smaller-than-tile"
]
"""How an image's tiles were selected: the paper's rule, one of two fallbacks, or why none were."""

TILE_DTYPE = np.dtype([("x", "i8"), ("y", "i8"), ("entropy", "f8"), ("blank", "?"), ("kept", "?")])
type Tiles = NDArray[np.void]
"""A structured array of `TILE_DTYPE`, with coordinates in the scaled image."""

_MAX_STRIDES_PER_TILE = 8
_TRANSPARENCY_RASTER_SIZE = 2048
_MAX_TILE_TRANSPARENCY = 0.02
_MAX_RESCAN_TILE_RATIO = 100
"""An image with this many times `min_tiles` nonblank tiles is not rescanned at a smaller stride."""


@dataclass(frozen=True)
class TileSelection:
    """An image's `tiles`, sorted by y and x: the whole grid, and any kept tiles that are off it."""

    scaled_image: ScaledImage
    tiles: Tiles
    image_entropy: float
    rule: SelectionRule
    preview: RgbArray

    @property
    def nonblank_tiles(self) -> Tiles:
        """The tiles that a map scores."""
        return self.tiles.compress(~self.tiles["blank"])

    @property
    def kept_tiles(self) -> Tiles:
        """The selected tiles, which training and an image's probability use."""
        return self.tiles.compress(self.tiles["kept"])

    def read_tiles(self, tiles: Tiles, size: int) -> Iterator[RgbArray]:
        """Yield the pixels of each of `tiles`, which must be sorted by y, resized to `size`."""
        for pixels in self.scaled_image.read_boxes(self.get_boxes(tiles)):
            resized = cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA)
            yield np.asarray(resized, np.uint8)

    def get_boxes(self, tiles: Tiles) -> list[Box]:
        """Return the box of each of `tiles` in the scaled image."""
        size = self.scaled_image.grid.size
        return [Box(x, y, size, size) for x, y in tiles[["x", "y"]].tolist()]

    def compute_file_coordinates(self, tiles: Tiles) -> tuple[Coordinates, Coordinates, int]:
        """Return the x, y and size of `tiles` in the upright pixels of the original file.

        A tile of a rectified canvas is not square there, so this is a square with its center.
        """
        image = self.scaled_image
        reader, tile_size = image.file_reader, image.grid.size
        size = max(1, min(round(tile_size / image.enlargement), reader.width, reader.height))
        corners = np.stack([tiles["x"], tiles["y"]], axis=-1).astype(float)
        if image.photograph and len(tiles):
            corners = transform_points(image.to_file, corners + tile_size / 2) - size / 2
        else:
            corners *= image.to_file.diagonal()[:2]
        x, y = np.rint(corners).clip(0, (reader.width - size, reader.height - size)).T
        return x.astype(np.int64), y.astype(np.int64), size


def select_tiles(
    image: ScaledImage, min_tiles: int, cached_scan: EntropyScan | None = None
) -> TileSelection:
    """Return the tiles of `image`, marking as kept those that reach the whole image's entropy.

    If fewer than `min_tiles` do, the stride is halved repeatedly, down to an eighth of a tile. If
    there are still too few, the remaining tiles with the highest entropy are added.
    """
    grid = image.grid
    scan = cached_scan or scan_entropy(image, grid)
    transparency = _read_transparency(image.reader)
    threshold = _compute_opaque_entropy(scan, transparency)
    grid_tiles = _create_tiles(grid, scan, threshold, transparency)
    nonblank_count = np.count_nonzero(~grid_tiles["blank"])
    rule: SelectionRule = "entropy"
    if not nonblank_count:
        rule = "blank" if len(grid) else "smaller-than-tile"

    kept, tiles_by_stride = grid_tiles[grid_tiles["kept"]], [grid_tiles]
    while len(kept) < min_tiles and 0 < nonblank_count < _MAX_RESCAN_TILE_RATIO * min_tiles:
        grid = replace(grid, stride=min(grid.stride, grid.size) // 2)
        if grid.stride < grid.size // _MAX_STRIDES_PER_TILE or len(grid) > MAX_TILES:
            break
        finer_tiles = _create_tiles(grid, scan_entropy(image, grid), threshold, transparency)
        tiles_by_stride.append(finer_tiles)
        kept, rule = _merge_tiles(kept, finer_tiles[finer_tiles["kept"]]), "more-overlap"
    if nonblank_count and len(kept) < min_tiles:
        added = _select_highest_entropy(tiles_by_stride, min_tiles, min_tiles - len(kept))
        kept, rule = _merge_tiles(kept, added), "highest-entropy"
    return TileSelection(image, _merge_tiles(kept, grid_tiles), threshold, rule, scan.preview)


def _read_transparency(reader: ImageReader) -> NDArray[np.float32]:
    """Return a raster that spans the image, from 0 (opaque) to 1 (transparent)."""
    if not reader.read_opacity:
        return np.zeros((1, 1), np.float32)
    opacity = reader.read_opacity(*reader.compute_fit_size(_TRANSPARENCY_RASTER_SIZE))
    return (1 - opacity.round(3)).astype(np.float32)


def _compute_opaque_entropy(scan: EntropyScan, transparency: NDArray[np.float32]) -> float:
    """Return the image's entropy without its transparent pixels, which are decoded as white."""
    histogram = scan.total.copy()
    histogram[255] -= min(histogram[255], round(transparency.mean() * histogram.sum()))
    return float(compute_entropy(histogram)) if histogram.any() else 0.0


def _create_tiles(
    grid: Grid, scan: EntropyScan, threshold: float, transparency: NDArray[np.float32]
) -> Tiles:
    """Return every tile of `grid`. The nonblank ones that reach `threshold` bits are kept."""
    tiles: Any = np.zeros(grid.shape, TILE_DTYPE)
    tiles["x"], tiles["y"] = grid.x_offsets, grid.y_offsets[:, None]
    tiles["entropy"] = scan.entropy
    tile_transparency = grid.compute_tile_means(transparency, tiles["x"], tiles["y"])
    tiles["blank"] = scan.blank | (tile_transparency > _MAX_TILE_TRANSPARENCY)
    tiles["kept"] = (scan.entropy >= threshold) & ~tiles["blank"]
    return np.ravel(tiles)


def _select_highest_entropy(tiles_by_stride: Sequence[Tiles], min_tiles: int, count: int) -> Tiles:
    """Return the `count` unkept, nonblank tiles with the highest entropy, marked as kept.

    They come from the largest stride that has 1.5 times `min_tiles` candidates. At a smaller stride
    they could all be shifted copies of one tile.
    """
    pools = [tiles[~tiles["blank"]] for tiles in tiles_by_stride]
    pool = next((pool for pool in pools if len(pool) >= 1.5 * min_tiles), pools[-1])
    candidates = pool[~pool["kept"]]
    selected: Tiles = candidates[np.argsort(-candidates["entropy"], kind="stable")[:count]]
    selected["kept"] = True
    return selected


def _merge_tiles(preferred: Tiles, others: Tiles) -> Tiles:
    """Return the union of two sets, sorted by y and x. A position in both comes from the first."""
    tiles = np.concatenate([preferred, others])
    _, first_indices = np.unique(tiles["y"] << 32 | tiles["x"], return_index=True)
    return tiles.take(first_indices)
