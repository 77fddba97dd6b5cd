"""Pixel statistics that recognize inputs which carry little or no evidence of an artist."""

from enum import StrEnum, auto

import cv2
import numpy as np

from artauth.imaging.reader import RgbArray

_COMPOSITION_SIGMA_FRACTION = 1 / 28
"""The blur that separates an image's composition from its detail, as a fraction of its side."""
_MAX_BLANK_DETAIL = 1.5
_MAX_TEXTURE_COMPOSITION_RATIO = 0.6
_MAX_MONOCHROME_RESIDUAL = 1.5
"""This and `_MAX_BLANK_DETAIL` are standard deviations, in 8-bit levels."""


class Content(StrEnum):
    """What an image's pixel statistics suggest. A painting can also be `TEXTURE`."""

    BLANK = auto()
    MONOCHROME = auto()
    TEXTURE = auto()


def classify_content(pixels: RgbArray) -> list[Content]:
    """Return the properties that a preprocessed image has."""
    image = pixels.astype(np.float32)
    sigma = len(image) * _COMPOSITION_SIGMA_FRACTION
    composition = cv2.GaussianBlur(image, (0, 0), sigma)
    detail = _compute_deviation(image - composition)
    color_variances = np.linalg.eigvalsh(np.cov(image[::4, ::4].reshape(-1, 3).T))
    properties = {
        Content.BLANK: detail < _MAX_BLANK_DETAIL,
        Content.TEXTURE: _compute_deviation(composition) < _MAX_TEXTURE_COMPOSITION_RATIO * detail,
        Content.MONOCHROME: color_variances[1] < _MAX_MONOCHROME_RESIDUAL**2,
    }
    return [content for content, is_present in properties.items() if is_present]


def _compute_deviation(image: cv2.typing.MatLike) -> float:
    """Return the largest standard deviation of the three channels."""
    return float(cv2.meanStdDev(image)[1].max())
