"""Read regions of a photograph in color, in bounded memory."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.craquelure.matching.alignment import ReferenceSurface
from artauth.errors import CorruptArtifactError, UnreadableImageError
from artauth.imaging.decoding import ImageSource, open_image
from artauth.imaging.reader import Box, ImageReader, RgbArray

_MAX_CHROMA_PIXELS = 8_000_000
_MAX_CHROMA_SIDE = 32_766
"""The limit of OpenCV's `warpAffine`."""


@dataclass(frozen=True, eq=False)
class ColorImage:
    """The luma of `surface`, and the chroma of the `source` that it was decoded from.

    As in a JPEG, the chroma of a large image has a lower resolution. It is decoded on first use.
    """

    surface: ReferenceSurface
    source: ImageSource

    @cached_property
    def chroma(self) -> NDArray[np.uint8]:
        """Cr and Cb, of shape (height, width, 2), with at most `_MAX_CHROMA_PIXELS` pixels."""
        try:
            return open_image(self.source, _read_chroma)
        except UnreadableImageError as error:  # It was readable when `surface` was decoded.
            raise CorruptArtifactError(
                f"{self.source!s}: {error}; restore it from a backup"
            ) from None

    def load_chroma(self) -> None:
        """Decode `chroma` now, so that concurrent threads do not each decode it."""
        _ = self.chroma

    def read_region(self, box: Box, size: tuple[int, int] | None = None) -> RgbArray:
        """Return the pixels in `box`, resized to the (width, height) `size` if it is given."""
        width, height = size or (box.width, box.height)
        interpolation = cv2.INTER_AREA if width < box.width else cv2.INTER_CUBIC
        luma = cv2.resize(self.surface.read_region(box), (width, height), None, 0, 0, interpolation)
        ratio = np.divide(self.chroma.shape[1::-1], self.surface.shape[::-1])
        step = ratio * (box.width / width, box.height / height)
        origin = ratio * (box.x, box.y) + (step - 1) / 2
        matrix = np.c_[np.diag(step), origin]
        flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
        chroma = cv2.warpAffine(
            self.chroma, matrix, (width, height), None, flags, cv2.BORDER_REPLICATE
        )
        return np.asarray(cv2.cvtColor(np.dstack([luma, chroma]), cv2.COLOR_YCrCb2RGB), np.uint8)


def _read_chroma(reader: ImageReader) -> NDArray[np.uint8]:
    scale = min(1, (_MAX_CHROMA_PIXELS / (reader.width * reader.height)) ** 0.5)
    sides = (round(side * scale) for side in (reader.width, reader.height))
    pixels = reader.read(*(min(max(1, side), _MAX_CHROMA_SIDE) for side in sides))
    return np.ascontiguousarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb)[..., 1:], np.uint8)
