"""Reduce an image to what the duplicate search needs: a picture of all but its plain border."""

from dataclasses import dataclass
from math import sqrt
from typing import Self

import cv2
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from artauth.features.homography import get_corners, transform_points
from artauth.features.pictures import Gray, Matrix, Picture, compute_resize_matrix
from artauth.imaging.reader import RgbArray

SKETCH_SOURCE_SIZE = 224
"""The side of the square at which to decode an image for its sketch."""

_IMAGE_SIDES = (224, 1200)
_PICTURE_SIDES = (76, 160)
"""The picture's side for each of `_IMAGE_SIDES`. Decoding a large image costs more than SIFT."""
_SIFT_SIGMA = 1.3
_DETAIL_SCALE = 0.38
"""A second, smaller level gives a detail the scale that it has in the whole picture."""
_MAX_ASPECT_RATIO = 8
_BACKGROUND_TOLERANCE = 10
_MIN_CONTENT_SIDE = 16
_MAX_MONOCHROME_SPREAD = 2.5


@dataclass(frozen=True, eq=False)
class Sketch:
    """An image of (height, width) `shape`.

    Attributes:
        picture: The bounding box of `content`.
        matrix: The map from the pixels of `picture` to those of the image.
        content: The convex hull, in the image's pixels, of what is not a plain background.
        is_monochrome: Whether the image has one hue at most, as a gray or sepia print has.
    """

    picture: Picture
    matrix: Matrix
    content: NDArray[np.float64]
    shape: tuple[int, int]
    is_monochrome: bool

    @classmethod
    def from_square(cls, square: RgbArray, width: int, height: int) -> Self:
        """Sketch an image of `width` x `height` from its pixels resized to a `square`."""
        gray = np.asarray(cv2.cvtColor(square, cv2.COLOR_RGB2GRAY), np.uint8)
        hull = _find_content_outline(gray)
        left, top = (hull.min(axis=0) + 0.5).astype(int)
        right, bottom = (hull.max(axis=0) + 1).astype(int)
        crop = gray[top:bottom, left:right]
        extent = np.array(crop.shape[::-1]) / gray.shape[::-1] * (width, height)
        side = float(np.interp(sqrt(width * height), _IMAGE_SIDES, _PICTURE_SIDES))
        side = min(side, sqrt(crop.size))
        stretch = sqrt(np.clip(extent[0] / extent[1], 1 / _MAX_ASPECT_RATIO, _MAX_ASPECT_RATIO))
        size = round(side * stretch), round(side / stretch)
        thumbnail = np.asarray(cv2.resize(crop, size, interpolation=cv2.INTER_AREA), np.uint8)
        side = sqrt(thumbnail.size)
        to_image = compute_resize_matrix(gray.shape, (height, width))
        to_square = compute_resize_matrix(thumbnail.shape, crop.shape)
        to_square[:2, 2] += left, top
        return cls(
            Picture.from_gray(thumbnail, [side, _DETAIL_SCALE * side], _SIFT_SIGMA),
            to_image @ to_square,
            transform_points(to_image, hull),
            (height, width),
            _is_monochrome(square[top:bottom, left:right]),
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Parse the result of `to_bytes`."""
        tensors = safetensors.numpy.load(content)
        height, width, is_monochrome = tensors["properties"].tolist()
        picture = Picture.from_bytes(tensors["picture"].tobytes())
        return cls(
            picture, tensors["matrix"], tensors["content"], (height, width), bool(is_monochrome)
        )

    def to_bytes(self) -> bytes:
        """Return the sketch in safetensors format. Equal images give equal bytes."""
        return safetensors.numpy.save(
            {
                "picture": np.frombuffer(self.picture.to_bytes(), np.uint8),
                "matrix": self.matrix,
                "content": self.content,
                "properties": np.array([*self.shape, self.is_monochrome]),
            }
        )


def _find_content_outline(gray: Gray) -> NDArray[np.float64]:
    """Return the convex hull of what differs from the four corners, or if they differ of all."""
    corner_levels = gray[1 :: len(gray) - 3, 1 :: len(gray) - 3]
    if np.ptp(corner_levels) <= _BACKGROUND_TOLERANCE / 2:
        is_content = np.abs(gray - np.float32(corner_levels.mean())) > _BACKGROUND_TOLERANCE
        mask = cv2.medianBlur(is_content.view(np.uint8), 3)
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        if contours:
            hull = np.asarray(cv2.convexHull(np.concatenate(contours))[:, 0], float)
            if np.ptp(hull, axis=0).min() >= _MIN_CONTENT_SIDE:
                return hull
    return get_corners(gray.shape)


def _is_monochrome(pixels: RgbArray) -> bool:
    """Return whether the colors of `pixels` lie on one line."""
    colors = pixels[2:-2:6, 2:-2:6].reshape(-1, 3)
    return bool(np.linalg.eigvalsh(np.cov(colors.T))[1] < _MAX_MONOCHROME_SPREAD**2)
