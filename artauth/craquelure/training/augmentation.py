"""Turn a labeled window into a synthetic surface, and photograph that surface twice."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from artauth.craquelure.filters import (
    BLACK_LEVEL,
    FloatArray,
    GrayArray,
    apply_blur,
    compute_log_brightness,
    dilate_mask,
)
from artauth.craquelure.simulation import camera, surfaces
from artauth.craquelure.training.backgrounds import (
    BACKGROUND_SIZE,
    generate_cluttered_background,
    generate_painted_background,
)
from artauth.craquelure.training.targets import (
    CRACK_LABEL,
    IGNORE_LABEL,
    TRAINING_WINDOW_SIZE,
    estimate_background,
)

_CRACK_SOURCES = ("real", "synthetic", "none")
_VIEW_SIZE = 112
_CACHED_IMAGE_COUNT = 240
_MIN_LABELED_FRACTION = 0.004
"""With a smaller fraction of crack pixels, the ridge filter failed and its labels are ignored."""


class TrainingView(NamedTuple):
    """A photograph, its target from 0 to 1, each pixel's loss weight, and 1 if it has cracks."""

    pixels: GrayArray
    target: FloatArray
    weight: FloatArray
    is_cracked: np.float32


def sample_view_pair(rng: Generator, gray: GrayArray, labels: GrayArray) -> list[TrainingView]:
    """Return two simulated photographs of one surface that is derived from the window `gray`.

    The surface has the window's real cracks, synthetic cracks or no cracks. Most surfaces also get
    a background, whose edges and strokes are negative examples.
    """
    crack_source = _CRACK_SOURCES[rng.choice(len(_CRACK_SOURCES), p=[0.36, 0.24, 0.4])]
    target, weight = np.zeros(gray.shape, np.float32), np.ones(gray.shape, np.float32)
    if crack_source == "real":
        polarity = rng.choice([1, 1, -1])
        surface = compute_log_brightness(gray) * polarity * np.exp(rng.uniform(-0.6, 0.8))
        target[labels == CRACK_LABEL] = 1
        weight[labels == IGNORE_LABEL] = 0
        weight *= target.mean() > _MIN_LABELED_FRACTION
    else:
        surface = remove_cracks(rng, gray, labels)
    if crack_source == "synthetic":
        target[add_synthetic_cracks(rng, surface) > 0.3] = 1
    is_cracked = crack_source != "none"
    _add_background(rng, surface, is_cracked=is_cracked)
    brightness = np.exp(surface - surface.mean() + rng.uniform(3.2, 5.6)) - BLACK_LEVEL

    views, zoom = [], np.exp(rng.triangular(np.log(0.36), 0, np.log(2.6)))
    for _ in range(2):
        x, y = TRAINING_WINDOW_SIZE / 2 + rng.uniform(-20, 20, 2)
        matrix = camera.sample_view_matrix(rng, (x, y), _VIEW_SIZE, zoom * rng.uniform(0.85, 1.18))
        view_brightness, view_target, view_weight = (
            camera.render_view(plane, matrix, _VIEW_SIZE) for plane in (brightness, target, weight)
        )
        pixels = camera.simulate_capture(rng, view_brightness, degradation=rng.uniform(0, 1.2))
        # Downscaling averages a thin line with its surroundings, so restore its amplitude.
        view_target = (view_target * max(1, 1 / zoom)).clip(0, 1).astype(np.float32)
        views.append(
            TrainingView(pixels, view_target, view_weight.clip(0, 1), np.float32(is_cracked))
        )
    return views


def remove_cracks(rng: Generator, gray: GrayArray, labels: GrayArray) -> FloatArray:
    """Return the paint's tone and grain in log brightness, with random specks.

    Randomizing the Fourier phases of the grain destroys any lines that remain in it.
    """
    tone = apply_blur(estimate_background(gray), 3)
    grain = np.where(dilate_mask(labels > 0, 1), 0, compute_log_brightness(gray) - tone)
    phases = np.exp(2j * np.pi * rng.random((TRAINING_WINDOW_SIZE, TRAINING_WINDOW_SIZE // 2 + 1)))
    randomized_grain = np.fft.irfft2(np.abs(np.fft.rfft2(grain)) * phases)
    speck_mask = rng.random(gray.shape) < rng.uniform(0, 0.003)
    specks = apply_blur(speck_mask, rng.uniform(0.7, 2))
    paint = tone + rng.uniform(0.3, 1.2) * randomized_grain + rng.normal(0, 3) * specks
    return np.asarray(paint, np.float32)


def add_synthetic_cracks(rng: Generator, surface: FloatArray) -> FloatArray:
    """Add dark or light cracks to `surface` in place, and return their map from 0 to 1."""
    zoom = float(rng.choice([1, 1, 1.6, 2.8]))
    crack_map = apply_blur(_sample_crop(rng, _generate_crack_map, zoom), rng.uniform(0.3, 0.7))
    contrast = np.exp(rng.uniform(-1.9, 0.3 * zoom)) * rng.choice([-1, 1])
    noise = surfaces.generate_smooth_noise(rng, TRAINING_WINDOW_SIZE, TRAINING_WINDOW_SIZE, 12)
    surface += contrast * crack_map * (1 + 0.3 * noise)
    if rng.random() < 0.2:  # Raking light puts a highlight along one edge of a crack.
        surface -= 0.7 * contrast * np.roll(crack_map, rng.choice([-2, 2]), rng.integers(2))
    return crack_map


def _add_background(rng: Generator, surface: FloatArray, *, is_cracked: bool) -> None:
    """Add a random background, or sometimes none, to `surface` in place."""
    if not is_cracked and rng.random() < 0.85:
        surface *= rng.uniform(0, 0.8) ** 2
        weight = np.exp(rng.uniform(-1.6, 0.3))
        surface += weight * _sample_crop(rng, generate_cluttered_background, rng.uniform(0.7, 1.4))
    elif rng.random() < 0.35:
        surface += rng.uniform(0.15, 1) * _sample_crop(rng, generate_painted_background, 1.2)
    elif rng.random() < 0.6:
        background = _sample_crop(rng, generate_cluttered_background, rng.uniform(2.5, 5))
        surface += rng.uniform(0.2, 0.9) * apply_blur(background, rng.uniform(0.5, 2))


def _sample_crop(
    rng: Generator, generate_image: Callable[[int], FloatArray], zoom: float
) -> FloatArray:
    """Return a random window of `generate_image(seed)`, which is slow and so caches a few seeds."""
    x, y = rng.uniform(0.2, 0.8, 2) * BACKGROUND_SIZE
    zoom *= rng.uniform(0.8, 1.25)
    matrix = camera.sample_view_matrix(rng, (x, y), TRAINING_WINDOW_SIZE, zoom)
    image = generate_image(int(rng.integers(_CACHED_IMAGE_COUNT)))
    return camera.render_view(image, matrix, TRAINING_WINDOW_SIZE)


@cache
def _generate_crack_map(seed: int) -> FloatArray:
    rng = np.random.default_rng(seed)
    spacing = np.exp(rng.uniform(1.8, 4.2))
    return surfaces.generate_crack_network(rng, BACKGROUND_SIZE, BACKGROUND_SIZE, spacing=spacing)
