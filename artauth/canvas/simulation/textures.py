"""Random colors, noise and compositing."""

import colorsys

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from artauth.canvas.geometry import Size

type Floats = NDArray[np.float32]
type Range = tuple[float, float]


def sample_color(
    rng: Generator, hue: Range = (0, 1), saturation: Range = (0, 0.7), value: Range = (0.1, 1)
) -> Floats:
    """Return an RGB color from 0 to 255, uniform in the given HSV ranges."""
    rgb = colorsys.hsv_to_rgb(rng.uniform(*hue), rng.uniform(*saturation), rng.uniform(*value))
    return np.array(rgb, np.float32) * np.float32(255)


def sample_noise(rng: Generator, size: Size, cell_counts: Size) -> Floats:
    """Return Gaussian noise on a grid of `cell_counts`, interpolated to `size`."""
    grid = rng.standard_normal((max(cell_counts[1], 1), max(cell_counts[0], 1)), np.float32)
    return np.asarray(cv2.resize(grid, size), np.float32)


def scale_brightness(pixels: NDArray[np.uint8], gain: Floats) -> NDArray[np.uint8]:
    """Return RGB `pixels` times a per-pixel `gain`, saturated."""
    return np.asarray(cv2.multiply(pixels, cv2.merge([gain] * 3), dtype=cv2.CV_8U), np.uint8)


def clip_to_uint8(values: NDArray[np.floating]) -> NDArray[np.uint8]:
    """Return `values` clipped to 8 bits."""
    return values.clip(0, 255).astype(np.uint8)
