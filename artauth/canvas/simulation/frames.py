"""Draw a frame around a painting: moldings, ornament, liners, mats and shaped openings."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from artauth.canvas.simulation.textures import Floats, clip_to_uint8, sample_color, sample_noise
from artauth.imaging.reader import Box, RgbArray

_PROFILE_LENGTH = 96


class FramedPainting(NamedTuple):
    """`pixels`, the masks of the whole object and of the visible canvas, and the canvas's box."""

    pixels: RgbArray
    object_mask: NDArray[np.bool_]
    canvas_mask: NDArray[np.bool_]
    canvas_box: Box


def create_unframed_painting(painting: RgbArray) -> FramedPainting:
    """Return `painting` as an unframed object."""
    height, width = painting.shape[:2]
    mask = np.ones((height, width), bool)
    return FramedPainting(painting, mask, mask, Box(0, 0, width, height))


def draw_frame(painting: RgbArray, rng: Generator, *, is_shaped: bool = False) -> FramedPainting:
    """Return `painting` in a random frame. With `is_shaped`, the opening is oval or arched."""
    height, width = painting.shape[:2]
    mean_side = (width + height) / 2
    molding_width = mean_side * rng.choice([rng.uniform(0.015, 0.07), *rng.uniform(0.06, 0.24, 3)])
    mat_width = mean_side * rng.uniform(0.04, 0.55) * (rng.random() < 0.22)
    margin = max(2, round(molding_width + mat_width))
    box, size = Box(margin, margin, width, height), (width + 2 * margin, height + 2 * margin)
    x = np.arange(size[0], dtype=np.float32)[None] + 0.5 - size[0] / 2
    y = np.arange(size[1], dtype=np.float32)[:, None] + 0.5 - size[1] / 2
    distance_x, distance_y = np.abs(x) - width / 2, np.abs(y) - height / 2
    distance = opening_distance = np.maximum(distance_x, distance_y)
    if is_shaped:
        opening_distance = (np.hypot(2 * x / width, 2 * y / height) - 1) * mean_side / 2
        if rng.random() < 0.4:
            opening_distance = np.where(y < 0, opening_distance, distance)
        distance = opening_distance if rng.random() < 0.5 else distance
    depth = (distance - mat_width) / molding_width
    index = (depth * _PROFILE_LENGTH).astype(np.int32).clip(0, _PROFILE_LENGTH - 1)
    colors, slopes, relief = _sample_profile(rng)

    light_x, light_y = rng.normal(0, 0.4), rng.normal(0.7, 0.4)
    is_upright = distance_x > distance_y
    facing = np.where(is_upright, np.sign(x) * light_x, np.sign(y) * light_y).astype(np.float32)
    period = max(2.0, molding_width * rng.uniform(0.12, 0.6))
    carving = sample_noise(rng, size, (round(size[0] / period), round(size[1] / period)))
    if rng.random() < 0.5:
        carving = np.sin(np.where(is_upright, y, x) * (np.pi / period)) + carving / 2
    shading = 1 + facing * slopes[index] + carving * relief[index]
    shading += sample_noise(rng, size, (6, 6)) * rng.uniform(0, 0.15)
    pixels = clip_to_uint8(colors[index] * shading[..., None])
    if mat_width:
        pixels[depth < 0] = sample_color(rng, (0.08, 0.17), (0, 0.25), (0.6, 1))

    canvas_mask = opening_distance < 0
    shadow = np.exp(-np.arange(height) / (height * rng.uniform(0.005, 0.05)))
    gain = 1 - shadow * max(0, rng.uniform(-0.5, 0.8))
    shaded = (painting * gain[:, None, None].astype(np.float32)).astype(np.uint8)
    cv2.copyTo(shaded, canvas_mask[box.slices].astype(np.uint8), pixels[box.slices])
    outline = 1.0 - (0.2 + 0.15 * carving) * (rng.random() < 0.25)
    return FramedPainting(pixels, (depth <= outline) | canvas_mask, canvas_mask, box)


def _sample_profile(rng: Generator) -> tuple[Floats, Floats, Floats]:
    """Return the color, slope and depth of ornament across a molding, from the inside."""
    band_count = int(rng.integers(1, 9))
    starts = np.sort(rng.integers(1, _PROFILE_LENGTH, band_count - 1))
    bands = np.searchsorted(starts, np.arange(_PROFILE_LENGTH), side="right")
    main_color, accent = _sample_material(rng), _sample_material(rng)
    colors = np.where(rng.random((band_count, 1)) < 0.25, accent, main_color)
    colors *= rng.lognormal(0, rng.uniform(0.05, 0.35), (band_count, 1))
    ridges = np.sin(np.linspace(0, rng.uniform(3, 25), _PROFILE_LENGTH) + rng.uniform(0, 7))
    slopes = rng.normal(0, 0.3, band_count)[bands] + ridges * rng.uniform(0, 0.3)
    relief = rng.uniform(0, 0.5, band_count) * (rng.random(band_count) < rng.uniform(-0.3, 1.2))
    return (
        (colors[bands] * (1 + ridges[:, None] * rng.uniform(0, 0.25))).astype(np.float32),
        slopes.astype(np.float32),
        relief[bands].astype(np.float32),
    )


def _sample_material(rng: Generator) -> Floats:
    gold, wood = ((0.08, 0.14), (0.3, 0.8), (0.4, 0.9)), ((0.03, 0.1), (0.4, 0.8), (0.15, 0.55))
    black, white = ((0, 1), (0, 0.3), (0.03, 0.18)), ((0.05, 0.2), (0, 0.2), (0.55, 0.95))
    painted = (0, 1), (0, 0.8), (0.2, 0.9)
    materials = gold, wood, black, white, painted
    return sample_color(rng, *materials[rng.choice(5, p=[0.48, 0.17, 0.2, 0.1, 0.05])])
