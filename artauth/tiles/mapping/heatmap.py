"""The probability map of an image, and its colors."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.canvas.geometry import Points
from artauth.imaging.reader import RgbArray
from artauth.models.calibration import Probabilities
from artauth.tiles.grid import Grid
from artauth.tiles.scaled_image import ScaledImage
from artauth.tiles.selection import Tiles

_COLOR_STOPS = np.array(
    [(33, 102, 172), (146, 197, 222), (247, 247, 247), (244, 165, 130), (178, 24, 43)]
)
"""Blue through white to red, which readers with color blindness can also distinguish."""

_OVERLAY_OPACITY = 0.55
_MAX_SCORED_LEVEL = 254
_UNSCORED_LEVEL = 255
_HATCH_PERIOD = 16
_MAX_PROJECTED_SIZE = 1024


@dataclass(frozen=True)
class Heatmap:
    """A piecewise constant map, whose size depends on the number of tiles and not of pixels.

    `cells` is (row, column), with NaN where unscored. `x_edges` and `y_edges` are the boundaries
    of the cells, as fractions of the image's width and height.
    """

    x_edges: NDArray[np.float64]
    y_edges: NDArray[np.float64]
    cells: Probabilities

    @classmethod
    def from_tiles(cls, grid: Grid, tiles: Tiles, tile_values: NDArray[np.float64]) -> Self:
        """Return the map in which a pixel is the mean `tile_values` of the tiles that cover it."""
        x_bounds, y_bounds = (np.stack([tiles[axis], tiles[axis] + grid.size]) for axis in "xy")
        x_edges = np.union1d(x_bounds, [0, grid.width])
        y_edges = np.union1d(y_bounds, [0, grid.height])
        columns, rows = np.searchsorted(x_edges, x_bounds), np.searchsorted(y_edges, y_bounds)
        # A difference array: its cumulative sum spreads each tile's four corners over its cells.
        differences = np.zeros((len(y_edges), len(x_edges), 2))
        values = np.stack([tile_values, np.ones(len(tiles))], axis=1)
        for i, j in np.ndindex(2, 2):
            np.add.at(differences, (rows[i], columns[j]), (-1) ** (i + j) * values)
        sums, counts = differences.cumsum(axis=0).cumsum(axis=1)[:-1, :-1].transpose(2, 0, 1)
        cells = np.where(counts > 0, sums / np.maximum(counts, 1), np.nan).clip(
            tile_values.min(), tile_values.max()
        )
        return cls(x_edges / grid.width, y_edges / grid.height, cells)

    @classmethod
    def from_raster(cls, cells: NDArray[np.floating]) -> Self:
        """Return the map whose (row, column) `cells` are all of one size."""
        y_edges, x_edges = (np.linspace(0, 1, count + 1) for count in cells.shape)
        return cls(x_edges, y_edges, cells.astype(float))

    def sample(self, points: Points) -> Probabilities:
        """Return the value at each of `points`, which are fractions, or NaN outside the image."""
        columns = np.searchsorted(self.x_edges, points[:, 0], side="right")
        rows = np.searchsorted(self.y_edges, points[:, 1], side="right")
        return np.asarray(np.pad(self.cells, 1, constant_values=np.nan)[rows, columns])

    def project_to_file(self, image: ScaledImage) -> Self:
        """Return this map of `image` as one of the uncropped file, unscored outside the canvas."""
        if (photograph := image.photograph) is None:
            return self
        width, height = photograph.compute_fit_size(_MAX_PROJECTED_SIZE)
        centers = np.indices((height, width)).reshape(2, -1).T[:, ::-1] + 0.5
        points = centers * (photograph.width / width, photograph.height / height)
        return self.from_raster(
            self.sample(image.transform_to_fractions(points.astype(float))).reshape(height, width)
        )

    def rasterize(self, width: int, height: int) -> NDArray[np.float32]:
        """Return the map as a (`height`, `width`) array of probabilities, NaN where unscored."""
        rows = _find_cell_indices(self.y_edges, height)
        columns = _find_cell_indices(self.x_edges, width)
        return self.cells.astype(np.float32).take(rows, axis=0).take(columns, axis=1)

    def render_overlay(self, pixels: RgbArray, top: int = 0, height: int | None = None) -> RgbArray:
        """Return `pixels` in gray under the map's colors, with unscored areas hatched.

        `pixels` is the whole image at any size, or the rows from `top` of an image of `height`.
        """
        width = pixels.shape[1]
        rows = _find_cell_indices(self.y_edges, height or len(pixels))[top : top + len(pixels)]
        cell_levels = np.nan_to_num(self.cells[rows] * _MAX_SCORED_LEVEL, nan=_UNSCORED_LEVEL)
        columns = _find_cell_indices(self.x_edges, width)
        levels = cell_levels.round().astype(np.uint8).take(columns, axis=1)
        colors = cv2.applyColorMap(levels, _create_color_table())
        stripes = np.arange(width + _HATCH_PERIOD) % _HATCH_PERIOD < 2
        for row, is_unscored in enumerate(levels == _UNSCORED_LEVEL):
            phase = (top + row) % _HATCH_PERIOD
            colors[row, is_unscored & stripes[phase : phase + width]] = 40
        gray = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        blended = cv2.addWeighted(gray, 1 - _OVERLAY_OPACITY, colors, _OVERLAY_OPACITY, 0)
        return np.asarray(blended, np.uint8)


def _find_cell_indices(edges: NDArray[np.float64], length: int) -> NDArray[np.intp]:
    """Return the cell that contains the center of each of `length` pixels along one axis."""
    return np.searchsorted(edges, (np.arange(length) + 0.5) / length, side="right") - 1


@cache
def _create_color_table() -> RgbArray:
    """Return the (256, 1, 3) lookup table from levels to colors."""
    stop_levels = np.linspace(0, _MAX_SCORED_LEVEL, len(_COLOR_STOPS))
    channels = [np.interp(np.arange(256), stop_levels, channel) for channel in _COLOR_STOPS.T]
    table = np.stack(channels, axis=1)
    table[_UNSCORED_LEVEL] = 150
    return table.astype(np.uint8).reshape(256, 1, 3)
