"""Simulate a second photograph of a surface: viewpoint, lighting, blur, noise and compression."""

from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from artauth.craquelure.filters import FloatArray, GrayArray, apply_blur
from artauth.craquelure.simulation.surfaces import generate_smooth_noise

Matrix = NDArray[np.floating]

_MIN_ZOOM_WITHOUT_ANTIALIASING = 0.7


def sample_view_matrix(
    rng: Generator, center: tuple[float, float], side: int, zoom: float
) -> Matrix:
    """Return a 2 x 3 affine matrix with a random rotation and a small random shear.

    It scales by `zoom`, and maps `center` (x, y) to the center of a square of `side` pixels.
    """
    linear = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), zoom)[:, :2]
    linear = linear @ (np.eye(2) + rng.uniform(-0.04, 0.04, (2, 2)))
    return np.asarray(np.c_[linear, side / 2 - linear @ center], float)


def render_view(image: NDArray[Any], view_matrix: Matrix, side: int) -> NDArray[Any]:
    """Return `image` warped by `view_matrix` into a square of `side` pixels, without noise."""
    zoom = np.sqrt(abs(np.linalg.det(view_matrix[:, :2])))
    if zoom < _MIN_ZOOM_WITHOUT_ANTIALIASING:
        image = cv2.GaussianBlur(image, (0, 0), 0.35 / zoom)
    return cv2.warpAffine(
        image, view_matrix, (side, side), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )


def simulate_capture(
    rng: Generator, brightness: GrayArray | FloatArray, *, degradation: float = 1
) -> GrayArray:
    """Return `brightness` (0 to 255) with a random gamma, uneven lighting and camera artifacts.

    `harshness` scales the artifacts: blur, sensor noise and JPEG compression.
    """
    height, width = brightness.shape
    gamma = rng.uniform(0.75, 1.25)
    tone_mapped = 255 * (brightness.astype(np.float32).clip(0, 255) / 255) ** gamma
    illumination = 0.95 + 0.07 * generate_smooth_noise(rng, height, width, max(height, width))
    blurred = apply_blur(tone_mapped * illumination, 0.3 + 0.8 * degradation * rng.random())
    noise_std = 2.2 * degradation * rng.random()
    noisy = blurred + noise_std * rng.standard_normal(blurred.shape, np.float32)
    jpeg_options = [cv2.IMWRITE_JPEG_QUALITY, int(98 - 22 * degradation * rng.random())]
    _, jpeg = cv2.imencode(".jpg", noisy.clip(0, 255).round().astype(np.uint8), jpeg_options)
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE), np.uint8)


def simulate_second_photo(
    gray: GrayArray,
    seed: int,
    *,
    side: int,
    zoom: float = 1,
    center: tuple[float, float] | None = None,
) -> GrayArray:
    """Return a square photograph of `side` pixels around `center` (x, y), at a random angle.

    The default `center` is that of `gray`.
    """
    rng = np.random.default_rng(seed)
    height, width = gray.shape
    view_matrix = sample_view_matrix(rng, center or (width / 2, height / 2), side, zoom)
    return simulate_capture(rng, render_view(gray, view_matrix, side))
