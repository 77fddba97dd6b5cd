"""Generate negative examples: crack-free images with edges and lines, in log brightness."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator
from skimage import data

from artauth.craquelure.filters import (
    FloatArray,
    apply_blur,
    compute_log_brightness,
    convert_to_gray,
    resize_image,
)
from artauth.craquelure.simulation.surfaces import generate_brushwork, generate_smooth_noise

BACKGROUND_SIZE = 512

_PHOTOGRAPH_NAMES = (
    *("astronaut", "camera", "chelsea", "coffee", "astronaut", "camera", "coffee", "rocket"),
    *("coins", "grass", "gravel", "text", "brick", "clock", "immunohistochemistry"),
)
"""Public-domain or CC0 images in `skimage.data`. The most detailed ones are listed twice."""


@cache
def generate_painted_background(seed: int) -> FloatArray:
    """Return a close-up of synthetic shapes and brush strokes."""
    return generate_brushwork(np.random.default_rng(seed), BACKGROUND_SIZE)


@cache
def generate_cluttered_background(seed: int) -> FloatArray:
    """Return foliage, a line drawing or a photo collage, like a distant view of a painting."""
    rng = np.random.default_rng(seed)
    if seed % 4 == 1:
        strokes = resize_image(generate_brushwork(rng, 2 * BACKGROUND_SIZE), 0.5)
        return np.asarray(rng.choice([0, 0.6]) * strokes + _generate_foliage(rng), np.float32)
    if seed % 4 == 0:
        base_weight = rng.choice([0.1, 0.6])
        base = generate_painted_background(seed) if seed % 8 else _sample_photograph(rng)
        return np.asarray(base_weight * base + _generate_line_drawing(rng), np.float32)
    first, second = _sample_photograph(rng), _sample_photograph(rng)
    collage_mask = _sample_noise(rng, 70) + 0.3 * _sample_noise(rng, 12) > 0
    collage = first + apply_blur(collage_mask, 0.6) * (second - first)
    lines = rng.choice([0, 0.5]) * _generate_line_drawing(rng)
    overlay = lines + rng.choice([0, 0.4]) * generate_painted_background(seed)
    return np.asarray(collage + overlay, np.float32)


def _sample_noise(
    rng: Generator, cell_width: float, cell_height: float | None = None
) -> FloatArray:
    return generate_smooth_noise(rng, BACKGROUND_SIZE, BACKGROUND_SIZE, cell_width, cell_height)


def _sample_photograph(rng: Generator) -> FloatArray:
    """Return a random photograph with zero mean, downscaled, rotated and tiled by reflection."""
    pixels = getattr(data, rng.choice(_PHOTOGRAPH_NAMES))()
    full_size = pixels if pixels.ndim == 2 else convert_to_gray(pixels)
    gray = resize_image(full_size, rng.uniform(0.18, 0.7))
    brightness = compute_log_brightness(gray) if rng.random() < 0.5 else gray / np.float32(110)
    rotation = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), 1)
    size = BACKGROUND_SIZE, BACKGROUND_SIZE
    tiled = cv2.warpAffine(brightness, rotation, size, None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)
    return np.asarray(tiled - brightness.mean(), np.float32)


def _generate_fractal_noise(rng: Generator) -> FloatArray:
    """Return five octaves of noise, with a standard deviation of 1."""
    spectral_slope, min_cell_size = rng.uniform(0.1, 0.8), rng.uniform(2, 4)
    aspect_ratio = rng.choice([1, 1, 3])
    octaves = [
        2 ** (octave * spectral_slope) * _sample_noise(rng, aspect_ratio * cell_size, cell_size)
        for octave, cell_size in enumerate(min_cell_size * 2.0 ** np.arange(5))
    ]
    noise = np.sum(octaves, axis=0)
    return np.asarray(noise / noise.std(), np.float32)


def _generate_foliage(rng: Generator) -> FloatArray:
    """Return layers of irregular blobs, whose gaps form a network that resembles cracks."""
    image = 0.3 * _generate_fractal_noise(rng)
    for _ in range(rng.integers(4)):
        opacity = (rng.uniform(1, 5) * (_generate_fractal_noise(rng) - 0.3)).clip(0, 1)
        layer = rng.normal(0, 0.5) + 0.15 * _generate_fractal_noise(rng)
        image += opacity * (layer - image)
    return image


def _generate_line_drawing(rng: Generator) -> FloatArray:
    """Return outlines, hatching and twigs. Unlike cracks, they are smooth, tapered and grouped."""
    canvas = np.zeros((2 * BACKGROUND_SIZE, 2 * BACKGROUND_SIZE), np.uint8)
    for _ in range(rng.integers(30, 160)):
        start_point, start_angle = rng.uniform(0, 2 * BACKGROUND_SIZE, 2), rng.uniform(0, 7)
        start_curvature, end_curvature = rng.normal(0, 0.08, 2)
        step_length = np.exp(rng.uniform(0.3, 2.5))
        line_offset, angle_std = rng.normal(0, 7, 2), rng.choice([0.03, 0.3])
        base_thickness, intensity = int(rng.choice([1, 2, 3, 6])), int(rng.integers(70, 256))
        for line_index in range(rng.choice([1, 2, 5, 12])):
            curvatures = np.linspace(start_curvature, end_curvature, rng.integers(8, 24))
            angles = start_angle + rng.normal(0, angle_std) + curvatures.cumsum()
            displacements = step_length * np.c_[np.cos(angles), np.sin(angles)].cumsum(axis=0)
            path = (start_point + line_index * line_offset + displacements).astype(np.int32)
            for points, thickness in (path, 1), (path[: len(path) * 2 // 3], base_thickness):
                cv2.polylines(canvas, [points], False, intensity, thickness, cv2.LINE_AA)
    contrast = rng.uniform(0.4, 1.4) * rng.choice([-1, -1, 1]) / 255
    return np.asarray(contrast * resize_image(canvas, 0.5), np.float32)
