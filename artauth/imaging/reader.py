"""The interface to an opened image. Coordinates are (x, y) from the upright top left."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyvips
from numpy.typing import NDArray

from artauth.errors import TooLargeError

RgbArray = NDArray[np.uint8]
"""8-bit sRGB, shaped (height, width, 3) unless a docstring says otherwise."""

_BAND_PIXELS = 1 << 22

# Callers parallelize over images and regions, and read each file once.
pyvips.concurrency_set(1)
pyvips.cache_set_max(0)


class Box(NamedTuple):
    """A rectangle of pixels."""

    x: int
    y: int
    width: int
    height: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """The row slice and the column slice that select this box in an array."""
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)


BoxReader = Callable[[Box], RgbArray]


@dataclass(frozen=True)
class ImageReader:
    """An image whose header has been read, and whose pixels are decoded on demand.

    Attributes:
        width: The upright width at full resolution, in pixels.
        height: The upright height at full resolution, in pixels.
        mpp: Micrometers per pixel, if the file states it reliably.
        tile_size: The width and height of the file's tiles. If it is None, boxes must span whole
            rows and be read from top to bottom.
        create_box_reader: Takes a width and a height, and returns a function that reads boxes of
            the image resampled to that size.
        read_opacity: For an untiled file with an alpha channel, takes a width and a height and
            returns the alpha channel at that size, from 0 to 1.
        is_slide: Whether the file is in a microscope's format.
    """

    width: int
    height: int
    mpp: float | None
    tile_size: tuple[int, int] | None
    create_box_reader: Callable[[int, int], BoxReader]
    read_opacity: Callable[[int, int], NDArray[np.float32]] | None = None
    is_slide: bool = False

    def read(self, width: int, height: int) -> RgbArray:
        """Return the whole image at `width` x `height`, decoding it in bands to bound memory."""
        read_box = self.create_box_reader(width, height)
        streamed_pixels = width * height if self.tile_size else self.width * self.height
        row_count = max(1, _BAND_PIXELS * height // streamed_pixels)
        offsets = range(0, height, row_count)
        bands = [read_box(Box(0, y, width, min(row_count, height - y))) for y in offsets]
        return np.concatenate(bands)

    def check_pixel_limit(self, max_pixels: int, hint: str) -> Self:
        """Return `self`, or raise `TooLargeError` if `width * height` exceeds `max_pixels`."""
        if self.width * self.height > max_pixels:
            raise TooLargeError(f"it has more than {max_pixels:,} pixels; {hint}")
        return self

    def compute_fit_size(self, side: int) -> tuple[int, int]:
        """Return the width and height that fit in a square of `side`, without upscaling."""
        return compute_fit_size(self.width, self.height, side)

    def read_within(self, side: int) -> RgbArray:
        """Return the whole image, reduced to fit in a square of `side`."""
        return self.read(*self.compute_fit_size(side))


def compute_fit_size(width: int, height: int, side: int) -> tuple[int, int]:
    """Return `width` and `height`, reduced to fit in a square of `side`."""
    scale = min(1, side / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def create_vips_reader(image: pyvips.Image, width: int, height: int) -> BoxReader:
    """Return a reader of the sRGB `image`, Lanczos-resampled to `width` x `height` on demand."""
    if (image.width, image.height) != (width, height):
        image = image.resize(width / image.width, vscale=height / image.height)
    region = pyvips.Region.new(image)

    def read_box(box: Box) -> RgbArray:
        return np.frombuffer(region.fetch(*box), np.uint8).reshape(box.height, box.width, 3)

    return read_box
