"""The positions of tiles, in pixels of the scaled image."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Coordinates = NDArray[np.int64]


@dataclass(frozen=True)
class Grid:
    """Square tiles every `stride` pixels from the top left, each entirely inside the image.

    The remainder at the right and the bottom gets no tile, unless `include_edge_tiles` adds a last
    column and row that touch those edges.
    """

    width: int
    height: int
    size: int
    stride: int
    include_edge_tiles: bool = False

    @cached_property
    def x_offsets(self) -> Coordinates:
        """The left edge of each column of tiles."""
        return self._compute_offsets(self.width)

    @cached_property
    def y_offsets(self) -> Coordinates:
        """The top edge of each row of tiles."""
        return self._compute_offsets(self.height)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self.y_offsets), len(self.x_offsets)

    def __len__(self) -> int:
        return len(self.x_offsets) * len(self.y_offsets)

    def compute_cell_edges(self) -> tuple[Coordinates, Coordinates]:
        """Return every x and every y at which a tile or the image begins or ends.

        They divide the image into cells, such that each tile is a whole number of cells.
        """
        return (
            np.unique(np.r_[0, self.x_offsets, self.x_offsets + self.size, self.width]),
            np.unique(np.r_[0, self.y_offsets, self.y_offsets + self.size, self.height]),
        )

    def compute_tile_means(
        self, raster: NDArray[Any], x: Coordinates, y: Coordinates
    ) -> NDArray[np.float64]:
        """Return the mean of `raster` under each tile whose top left corner is at (`x`, `y`).

        `raster` is (height, width). It spans the whole image, at any resolution.
        """
        height, width = raster.shape
        integral = np.pad(raster, ((1, 0), (1, 0))).cumsum(axis=0, dtype=float).cumsum(axis=1)
        left, top = x * width // self.width, y * height // self.height
        right = np.maximum(left + 1, (x + self.size) * width // self.width)
        bottom = np.maximum(top + 1, (y + self.size) * height // self.height)
        tile_sums = (
            integral[bottom, right]
            - integral[top, right]
            - integral[bottom, left]
            + integral[top, left]
        )
        return np.asarray(tile_sums / ((right - left) * (bottom - top)))

    def _compute_offsets(self, length: int) -> Coordinates:
        offsets = np.arange(0, length - self.size + 1, self.stride)
        if self.include_edge_tiles and len(offsets):
            return np.union1d(offsets, [length - self.size])
        return offsets
