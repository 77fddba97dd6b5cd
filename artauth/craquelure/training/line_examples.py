"""Sample examples for the line classifier: photographs of cracks, and of lines that resemble them.

Both classes share their paint, their backgrounds and their camera, so only the lines differ.
"""

from functools import cache

import numpy as np
from numpy.random import Generator

from artauth.craquelure.filters import (
    BLACK_LEVEL,
    FloatArray,
    GrayArray,
    apply_blur,
    compute_log_brightness,
    resize_image,
)
from artauth.craquelure.settings import CLASSIFIER_CROP_SIZE as _SIDE
from artauth.craquelure.simulation import camera, drawings
from artauth.craquelure.training import augmentation, backgrounds
from artauth.craquelure.training.dataset import WindowArray
from artauth.craquelure.training.targets import CRACK_LABEL

_DRAWING_KINDS = (*drawings.DRAWING_GENERATORS, "engraving", *["outlines", "figures"] * 2)
"""Prints and drawings are the likeliest look-alikes, so they are listed more than once."""
_MIN_LINE_FRACTION = 0.012
"""A view with fewer line pixels is an example of neither class."""
_DRAWING_COUNT = 165
_BACKGROUND_COUNT = 40


def sample_line_examples(
    rng: Generator, gray: GrayArray, labels: GrayArray, crackless_windows: WindowArray, count: int
) -> list[tuple[GrayArray, bool]]:
    """Return `count` photographs that are derived from the window `gray`, and which have cracks.

    `crackless_windows` are real images without visible cracks. There may be none.
    """
    paint = augmentation.remove_cracks(rng, gray, labels)
    paint -= paint.mean()
    examples: list[tuple[GrayArray, bool]] = []
    while len(examples) < count:
        view = _sample_view(rng, paint, np.exp(rng.triangular(np.log(0.27), -0.2, np.log(2.8))))
        surface = np.float32(rng.choice([0.05, 0.5, 1, 1.5])) * paint
        has_background = rng.random() < 0.4
        if is_cracked := len(examples) % 2 == 0:
            if rng.random() < 0.75:
                gain = np.float32(np.exp(rng.uniform(-0.6, 0.7)) * rng.choice([1, 1, -1]))
                surface = gain * compute_log_brightness(gray)
                crack_map = (labels == CRACK_LABEL).astype(np.float32)
            else:
                crack_map = augmentation.add_synthetic_cracks(rng, surface)
            if camera.render_view(crack_map, view, _SIDE).mean() < _MIN_LINE_FRACTION:
                continue
        crop = camera.render_view(surface, view, _SIDE)
        if not is_cracked and rng.random() < 0.4:
            crop = rng.random() * crop + _sample_picture(rng, crackless_windows, 0.5, 2.2)
            has_background = False
        elif not is_cracked:
            ink = _sample_crop(rng, _generate_drawing(int(rng.integers(_DRAWING_COUNT))), 0.3, 2.2)
            if ink.mean() < _MIN_LINE_FRACTION:
                continue
            crop += np.exp(rng.uniform(-1.6, 1)) * rng.choice([-1, -1, -1, 1]) * ink
        if has_background:
            crop += rng.uniform(0.2, 1) * _sample_picture(rng, crackless_windows, 1.4, 5)
        examples.append((_photograph_crop(rng, crop), is_cracked))
    return examples


def _sample_view(rng: Generator, image: FloatArray, zoom: float) -> camera.Matrix:
    """Return a view of the square `image` at `zoom`, inside it if it is large enough."""
    x, y = len(image) / 2 + max(0, len(image) / 2 - 0.6 * _SIDE / zoom) * rng.uniform(-1, 1, 2)
    return camera.sample_view_matrix(rng, (x, y), _SIDE, zoom)


def _sample_crop(rng: Generator, image: FloatArray, min_zoom: float, max_zoom: float) -> FloatArray:
    zoom = min_zoom * (max_zoom / min_zoom) ** rng.random()
    return camera.render_view(image, _sample_view(rng, image, zoom), _SIDE)


def _sample_picture(
    rng: Generator, crackless_windows: WindowArray, min_zoom: float, max_zoom: float
) -> FloatArray:
    """Return a crop of a real or a generated picture without cracks, in log brightness."""
    if len(crackless_windows) and rng.random() < 0.88:
        picture = compute_log_brightness(crackless_windows[rng.integers(len(crackless_windows))])
    elif rng.random() < 0.5:
        picture = 0.6 * backgrounds.generate_painted_background(
            int(rng.integers(_BACKGROUND_COUNT))
        )
    else:
        picture = 0.6 * backgrounds.generate_cluttered_background(
            int(rng.integers(_BACKGROUND_COUNT))
        )
    return _sample_crop(rng, picture, min_zoom, max_zoom)


def _photograph_crop(rng: Generator, crop: FloatArray) -> GrayArray:
    """Expose the log brightness `crop`. Some are sharpened or stretched, as editors do."""
    brightness = np.exp(crop - np.quantile(crop[::3, ::3], 0.9) + rng.triangular(3.4, 5.3, 5.6))
    brightness -= BLACK_LEVEL
    if rng.random() < 0.3:
        brightness += rng.uniform(0, 1.2) * (brightness - apply_blur(brightness, 1))
    if rng.random() < 0.25:
        brightness = apply_blur(brightness, rng.uniform(0.3, 1))
        black, median, white = np.quantile(brightness, [0.01, 0.5, 0.99])
        if median - black > white - median:  # The lines are dark, so the ground may be clipped.
            white = median + rng.uniform(-0.4, 0.3) * (median - black)
        brightness = ((brightness - black) / (white - black + 1e-3)).clip(0, 1)
        brightness = rng.uniform(0, 50) + rng.uniform(130, 250) * brightness
    return camera.simulate_capture(rng, brightness, degradation=1.3 * rng.random())


@cache
def _generate_drawing(seed: int) -> FloatArray:
    generate_ink = drawings.DRAWING_GENERATORS[_DRAWING_KINDS[seed % len(_DRAWING_KINDS)]]
    ink = generate_ink(np.random.default_rng(seed), 3 * backgrounds.BACKGROUND_SIZE // 2)
    return np.asarray(resize_image(ink, 2 / 3), np.float32)
