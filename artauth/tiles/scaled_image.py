"""An image resampled to a tiling's scale, whose regions can be read in bounded memory."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from artauth.canvas.finder import locate_canvas
from artauth.canvas.geometry import Homography, Points, create_scaling, transform_points
from artauth.canvas.rectification import compute_canvas_transform, crop_to_canvas
from artauth.canvas.schemas import CanvasLocation, CanvasSetting
from artauth.datasets.inputs import InputImage
from artauth.datasets.records import ImageRecord
from artauth.datasets.scale import MICROMETERS_PER_CM, resolve_mpp
from artauth.errors import MissingScaleError, UnreadableImageError
from artauth.imaging.reader import Box, BoxReader, ImageReader, RgbArray
from artauth.tiles.grid import Grid
from artauth.tiles.settings import Tiling

MAX_TILES = 10_000_000
MAX_ENLARGEMENT = 16
MAX_IN_MEMORY_PIXELS = 1 << 24
"""A scaled image up to this size is decoded once and cached. A larger one is streamed."""

WHOLE_IMAGE = CanvasLocation()

_ROUNDING_TOLERANCE = 1.01


class LowResolutionError(UnreadableImageError):
    """An image has too few pixels for a model. The message states how many it needs."""


def locate_painting(
    reader: ImageReader, image: ImageRecord | InputImage, tiling: Tiling, canvas: CanvasSetting
) -> CanvasLocation:
    """Return `locate_canvas`'s result. "auto" never crops if `image` or `tiling` has an `mpp`."""
    is_slide = image.mpp or tiling.scale.unit == "mpp"
    return WHOLE_IMAGE if is_slide and canvas == "auto" else locate_canvas(reader, canvas)


@dataclass(frozen=True)
class ScaledImage:
    """The image of `reader`, resampled to the width and height of `grid`.

    If `photograph` is not None, `reader` is the rectified canvas at `location` in it.
    """

    reader: ImageReader
    grid: Grid
    location: CanvasLocation = WHOLE_IMAGE
    photograph: ImageReader | None = None

    @classmethod
    def from_reader(
        cls,
        reader: ImageReader,
        image: ImageRecord | InputImage,
        tiling: Tiling,
        location: CanvasLocation = WHOLE_IMAGE,
        max_enlargement: float = math.inf,
    ) -> Self:
        """Return the part of the image at `location`, at `tiling.scale`. No pixels are decoded.

        Raises:
            MissingScaleError: The scale is physical, and neither `image` nor its file states one.
            LowResolutionError: The scale would enlarge it more than `max_enlargement` times.
        """
        photograph = None if location.canvas is None else reader
        reader = crop_to_canvas(reader, location.canvas)
        factor = _compute_scale_factor(reader, image, tiling)
        if factor > max_enlargement * _ROUNDING_TOLERANCE:
            sides = reader.width, reader.height
            min_width, min_height = (math.ceil(side * factor / max_enlargement) for side in sides)
            raise LowResolutionError(
                f"the resolution is too low: the {'canvas' if photograph else 'image'} has "
                f"{reader.width} x {reader.height} pixels, and this model needs at least "
                f"{min_width} x {min_height}; use a larger original, not an enlargement"
            )
        if factor > MAX_ENLARGEMENT:
            raise UnreadableImageError(
                f"{tiling.scale} would enlarge the image {factor:,.0f} times, and the limit is "
                f"{MAX_ENLARGEMENT}; check its size and units"
            )
        width, height = (max(1, round(side * factor)) for side in (reader.width, reader.height))
        grid = Grid(width, height, tiling.size, tiling.stride, include_edge_tiles=tiling.flush)
        if len(grid) > MAX_TILES:
            raise UnreadableImageError(
                f"the image has more than {MAX_TILES:,} tiles; pass a larger --stride"
            )
        return cls(reader, grid, location, photograph)

    @property
    def file_reader(self) -> ImageReader:
        """The uncropped image, whose coordinates all results use."""
        return self.photograph or self.reader

    @property
    def enlargement(self) -> float:
        """The number of scaled pixels per pixel of the file, along one axis."""
        return self.grid.width / self.reader.width

    @cached_property
    def to_file(self) -> Homography:
        """The homography from scaled pixels to those of `file_reader`."""
        size = self.grid.width, self.grid.height
        if self.location.canvas is None:
            return create_scaling(np.divide((self.reader.width, self.reader.height), size))
        return compute_canvas_transform(self.location.canvas, size)

    def transform_to_fractions(self, points: Points) -> Points:
        """Return `points` in the file as fractions of the scaled image's width and height."""
        to_unit_square = create_scaling((1 / self.grid.width, 1 / self.grid.height))
        return transform_points(to_unit_square @ np.linalg.inv(self.to_file), points)

    @property
    def fits_in_memory(self) -> bool:
        return self.grid.width * self.grid.height <= MAX_IN_MEMORY_PIXELS

    def create_box_reader(self) -> BoxReader:
        """Return a reader for one pass over the image.

        Unless the image fits in memory or its file is tiled, read full rows from top to bottom.
        """
        if not self.fits_in_memory:
            return self.reader.create_box_reader(self.grid.width, self.grid.height)
        return lambda box: self.pixels[box.slices]

    def read_boxes(self, boxes: Iterable[Box]) -> Iterator[RgbArray]:
        """Yield the pixels of each of `boxes`, which must be sorted by y."""
        read_box, width = self.create_box_reader(), self.grid.width
        if self.fits_in_memory or self.reader.tile_size:
            yield from map(read_box, boxes)
            return
        buffer_top, buffer = 0, np.empty((0, width, 3), np.uint8)
        for box in boxes:
            buffer_bottom, box_bottom = buffer_top + len(buffer), box.y + box.height
            if box_bottom > buffer_bottom:
                start = max(buffer_bottom, box.y)
                new_rows = read_box(Box(0, start, width, box_bottom - start))
                buffer = np.concatenate([buffer[box.y - buffer_top :], new_rows])
                buffer_top = box.y
            yield buffer[box._replace(y=box.y - buffer_top).slices].copy()

    @cached_property
    def pixels(self) -> RgbArray:
        """The whole scaled image. Use it only if it `fits_in_memory`."""
        return self.reader.read(self.grid.width, self.grid.height)


def _compute_scale_factor(
    reader: ImageReader, image: ImageRecord | InputImage, tiling: Tiling
) -> float:
    """Return the number of scaled pixels per pixel of the file, along one axis."""
    unit, value = tiling.scale.unit, tiling.scale.value
    if unit == "native":
        return 1
    if unit == "side":
        min_factor = tiling.size / min(reader.width, reader.height)  # A narrow image fits one tile.
        return max(value / math.sqrt(reader.width * reader.height), min_factor)
    mpp = resolve_mpp(image, reader.width, reader.height, reader.mpp)
    if mpp is None:
        fields = "mpp" if unit == "mpp" else "width_cm or height_cm"
        raise MissingScaleError(
            f"the image's physical scale is unknown; set its {fields}, for example in a catalogue"
        )
    return mpp / (value if unit == "mpp" else MICROMETERS_PER_CM / value)
