"""Simulate poor photographs of a preprocessed image, so that a head learns to ignore the defects.

It does not import torch, because feature workers use it.
"""

import zlib

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.attribution.compression import recompress_image
from artauth.imaging.reader import RgbArray

_Pixels = NDArray[np.float32]

_MONOCHROME_PROBABILITY = 0.45
_POOR_LIGHT_PROBABILITY = 0.35
_COMPRESSION_PROBABILITY = 0.5
_MAX_CROP_FRACTION = 0.03


def degrade_image(pixels: RgbArray) -> RgbArray:
    """Return square `pixels` resampled, and at random monochrome, poorly lit and recompressed.

    The result depends only on `pixels`. Resampling always displaces the source's JPEG block grid.
    """
    rng = np.random.default_rng(zlib.crc32(pixels.tobytes()))
    image = _resample_image(pixels.astype(np.float32), rng)
    if rng.random() < _POOR_LIGHT_PROBABILITY:
        image = _apply_poor_light(image, rng)
    if rng.random() < _MONOCHROME_PROBABILITY:
        image = _convert_to_monochrome(image, rng)
    degraded = image.round().clip(0, 255).astype(np.uint8)
    if rng.random() < _COMPRESSION_PROBABILITY:
        return recompress_image(degraded, int(rng.integers(25, 96)))
    return degraded


def _resample_image(image: _Pixels, rng: np.random.Generator) -> _Pixels:
    """Crop the edges slightly, and then blur or sharpen."""
    size = len(image)
    top, bottom, left, right = rng.integers(1, 2 + int(_MAX_CROP_FRACTION * size), 4)
    zoomed = cv2.resize(
        image[top:-bottom, left:-right], (size, size), interpolation=cv2.INTER_CUBIC
    )
    detail = zoomed - cv2.GaussianBlur(zoomed, (0, 0), 0.8)
    return np.asarray(zoomed + rng.uniform(-0.8, 0.6) * detail, np.float32).clip(0, 255)


def _apply_poor_light(image: _Pixels, rng: np.random.Generator) -> _Pixels:
    """Add underexposure, a color cast, a gradient, veiling glare and sensor noise."""
    x, y = np.meshgrid(*[np.linspace(-1, 1, len(image))] * 2)
    gradient = 1 + rng.uniform(-0.25, 0.25) * x + rng.uniform(-0.25, 0.25) * y
    warmth, tint = rng.uniform(-0.1, 0.25), rng.uniform(-0.05, 0.05)
    gains = rng.uniform(0.4, 1) * np.array([1 + warmth, 1 + tint, 1 - warmth])
    image = 255 * (image / 255) ** rng.uniform(0.8, 1.3) * gradient[..., None] * gains
    noise = rng.normal(0, rng.uniform(0, 4), image.shape)
    return np.asarray(image + rng.uniform(0, 15) + noise, np.float32).clip(0, 255)


def _convert_to_monochrome(image: _Pixels, rng: np.random.Generator) -> _Pixels:
    """Mix the channels as various films do. A fifth of the results are sepia."""
    gray = 255 * (image @ rng.dirichlet([9, 18, 4]) / 255) ** rng.uniform(0.85, 1.2)
    tone = [1.1, 1, 0.8] if rng.random() < 0.2 else [1, 1, 1]
    return np.asarray(gray[..., None] * tone, np.float32)
