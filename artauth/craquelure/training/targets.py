"""Compute training labels from close-ups with a ridge filter. No label is drawn by hand."""

from functools import cache

import cv2
import numpy as np

from artauth.craquelure.filters import (
    FloatArray,
    GrayArray,
    apply_blur,
    compute_log_brightness,
    dilate_mask,
    filter_long_components,
)

CRACK_LABEL = 255
IGNORE_LABEL = 128
TRAINING_WINDOW_SIZE = 224

_DIRECTION_COUNT = 12


def compute_ridge_labels(gray: GrayArray) -> GrayArray:
    """Return `CRACK_LABEL` on long, strong ridges, `IGNORE_LABEL` on weaker ones, and else 0.

    The cracks of one close-up are all dark or all light, so the response of the opposite polarity
    estimates the noise level.
    """
    detail = apply_blur(compute_log_brightness(gray), 0.6) - estimate_background(gray)
    responses = np.stack([cv2.filter2D(detail, -1, kernel) for kernel in _create_line_kernels()])
    light_response, dark_response = responses.max(axis=0), -responses.min(axis=0)
    has_light_cracks = np.power(responses, 3).sum() > 0
    response = light_response if has_light_cracks else dark_response
    noise_level = np.quantile(dark_response if has_light_cracks else light_response, 0.93) + 1e-3

    detail = apply_blur(detail if has_light_cracks else -detail, 0.6)
    ridge_mask = detail > 0.4 * cv2.dilate(detail, np.ones((5, 5), np.uint8))
    high_threshold = max(1.9 * noise_level, 0.35 * np.quantile(response, 0.995))
    low_threshold = max(1.25 * noise_level, 0.4 * high_threshold)
    crack_mask = filter_long_components(
        ridge_mask & (response > low_threshold), 26, response > high_threshold
    )
    faint_mask = filter_long_components(ridge_mask & (response > noise_level), 16)
    ignore_mask = dilate_mask(faint_mask, 1) & ~dilate_mask(crack_mask, 1)
    return np.where(crack_mask, CRACK_LABEL, IGNORE_LABEL * ignore_mask).astype(np.uint8)


def estimate_background(gray: GrayArray) -> FloatArray:
    """Return the log brightness after a median filter that removes lines as thin as cracks."""
    return compute_log_brightness(np.asarray(cv2.medianBlur(gray, 15), np.uint8))


@cache
def _create_line_kernels() -> list[FloatArray]:
    """Return 13 x 13 kernels that each average along a short line in one direction."""
    y, x = np.mgrid[-6:7, -6:7]
    kernels = []
    for direction in range(_DIRECTION_COUNT):
        rotated = (x + 1j * y) * np.exp(1j * np.pi * direction / _DIRECTION_COUNT)
        kernel = np.exp(-((rotated.real / 3) ** 2 + (rotated.imag / 0.5) ** 2) / 2)
        kernels.append((kernel / kernel.sum()).astype(np.float32))
    return kernels
