"""Predict how a reference would look with a photograph's focus, light and color rendering."""

from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from artauth.craquelure.damage.warping import ColorPair
from artauth.craquelure.filters import (
    BLACK_LEVEL,
    FloatArray,
    Mask,
    apply_band_pass,
    apply_blur,
    compute_correlation,
    compute_log_brightness,
    convert_to_gray,
)
from artauth.imaging.reader import RgbArray

CLIPPING_LEVEL = 250
BLUR_SIGMAS = (0, 0.6, 0.9, 1.3, 1.8, 2.5, 3.5)

_BLACK_CLIPPING_LEVEL = 2
_MIN_COLOR_VARIATION = 0.03
_BLOCK_SIDE = 80
_MAX_BLOCK_COUNT = 9
_SAMPLE_COUNT = 6000
_MIN_SAMPLE_COUNT = 50
_FIT_ITERATION_COUNT = 6
_MIN_OUTLIER_DISTANCE = 0.12
_RIDGE_PENALTY = 1e-4
_LIGHTING_GRID_SIZE = 48
_LIGHTING_KERNEL_SIZE = 37
_LIGHTING_SIGMA = 3
_MAX_LIGHTING_RESIDUAL = 0.4
_MEDIAN_LEVELS_PER_UNIT = 100


class RelitPair(NamedTuple):
    """Two RGB images from 0 to 255, which differ only by noise where the surface is unchanged.

    Attributes:
        expected: The reference, with the photograph's light and color rendering.
        query: The photograph.
        overlap_mask: Where both have pixels.
        clipped_mask: Where either original is saturated in all channels.
        blur_sigma: The blur that was applied to the sharper image.
    """

    expected: FloatArray
    query: FloatArray
    overlap_mask: Mask
    clipped_mask: Mask
    blur_sigma: float


def relight_reference(pair: ColorPair, changed_mask: Mask | None = None) -> RelitPair:
    """Equalize the sharpness of `pair`, and apply the change of illumination to its reference.

    The illumination is not estimated from `changed_mask`, which is already known to be damaged.
    """
    images, mask = _drop_unshared_color(pair), pair.overlap_mask
    original_reference = images[0]
    clipped_mask = np.maximum(*map(convert_to_gray, images)) >= CLIPPING_LEVEL
    sharper_index, blur_sigma = _estimate_relative_blur(pair)
    if blur_sigma:
        blurred = cv2.GaussianBlur(images[sharper_index], (0, 0), blur_sigma)
        images[sharper_index] = np.asarray(blurred, np.uint8)
    reference, query = map(compute_log_brightness, images)

    fit_mask = mask & ~clipped_mask
    if changed_mask is not None:
        fit_mask &= ~changed_mask
    expected = _fit_and_apply_color_model(reference, query, fit_mask)
    residual = query - expected
    fit_mask &= np.abs(residual[..., 1]) < _MAX_LIGHTING_RESIDUAL
    # This kernel spans most of the image, so that a patch hardly affects it.
    grid_shape = _LIGHTING_GRID_SIZE, _LIGHTING_GRID_SIZE
    lighting = compute_median_grid(residual, fit_mask, grid_shape, _LIGHTING_KERNEL_SIZE)
    expected += cv2.resize(apply_blur(lighting, _LIGHTING_SIGMA), mask.shape[::-1])
    # A clipped channel of the reference is only a bound.
    np.maximum(expected, query, out=expected, where=original_reference >= CLIPPING_LEVEL)
    np.minimum(expected, query, out=expected, where=original_reference <= _BLACK_CLIPPING_LEVEL)
    expected = (np.exp(expected) - BLACK_LEVEL).clip(0, 255)
    return RelitPair(expected, images[1].astype(np.float32), mask, clipped_mask, blur_sigma)


def compute_median_grid(
    residual: FloatArray, mask: Mask, grid_shape: tuple[int, int], kernel_size: int
) -> FloatArray:
    """Reduce `residual`, as 0 outside `mask`, to `grid_shape`, and apply a median filter."""
    masked = cv2.copyTo(residual, mask.view(np.uint8))
    sums, weights = (
        cv2.resize(plane, grid_shape[::-1], interpolation=cv2.INTER_AREA)
        for plane in (masked, mask.astype(np.float32))
    )
    cells = sums / np.maximum(weights, 0.1)[..., None]
    # A large kernel needs 8 bits.
    quantized = (128.5 + _MEDIAN_LEVELS_PER_UNIT * cells).clip(0, 255).astype(np.uint8)
    radius = kernel_size // 2
    padded = cv2.copyMakeBorder(quantized, radius, radius, radius, radius, cv2.BORDER_REFLECT)
    medians = cv2.medianBlur(padded, kernel_size)[radius:-radius, radius:-radius]
    return np.asarray((medians - np.float32(128)) / _MEDIAN_LEVELS_PER_UNIT, np.float32)


def _drop_unshared_color(pair: ColorPair) -> list[RgbArray]:
    """Return the reference and the query, both in gray if only one of them is in color."""
    images, variations = [pair.reference, pair.query], []
    for image in images:
        samples = image[::4, ::4][pair.overlap_mask[::4, ::4]].astype(np.float32)
        chroma = (samples[:, ::2] - samples[:, 1:2]) / (samples[:, 1:2] + 4 * BLACK_LEVEL)
        # A quantile ignores a stain on gray paint.
        variations.append(np.quantile(np.abs(chroma - np.median(chroma, axis=0)), 0.7))
    if min(variations) == 0 and max(variations) > _MIN_COLOR_VARIATION:
        return [np.dstack([convert_to_gray(image)] * 3) for image in images]
    return images


def _estimate_relative_blur(pair: ColorPair) -> tuple[int, float]:
    """Return the index of the sharper image, and the blur at which it correlates best."""
    starts = (range(0, side - _BLOCK_SIDE + 1, _BLOCK_SIDE) for side in pair.overlap_mask.shape)
    blocks = [np.s_[y : y + _BLOCK_SIDE, x : x + _BLOCK_SIDE] for y, x in product(*starts)]
    blocks = [block for block in blocks if pair.overlap_mask[block].all()]
    blocks = blocks or [np.s_[0 : len(pair.query), 0 : pair.query.shape[1]]]
    indices = np.linspace(0, len(blocks) - 1, min(len(blocks), _MAX_BLOCK_COUNT)).astype(int)
    signed_sigmas = [
        _find_best_blur(pair.reference[blocks[index]], pair.query[blocks[index]])
        for index in indices
    ]
    sigma = float(np.quantile(signed_sigmas, 0.5, method="nearest"))
    return int(sigma < 0), abs(sigma)


def _find_best_blur(reference: RgbArray, query: RgbArray) -> float:
    """Return one of `BLUR_SIGMAS` to apply to `reference`, or its negative for `query`."""
    first, second = (
        apply_band_pass(compute_log_brightness(convert_to_gray(image)), 0.6, 3)
        for image in (reference, query)
    )

    def score_blur(sigma: float) -> float:
        sharper, softer = (first, second) if sigma > 0 else (second, first)
        blurred = apply_blur(sharper, abs(sigma)) if sigma else sharper
        return compute_correlation(blurred.ravel(), softer.ravel())

    return max((sign * sigma for sigma in BLUR_SIGMAS for sign in (1, -1)), key=score_blur)


def _fit_and_apply_color_model(reference: FloatArray, query: FloatArray, mask: Mask) -> FloatArray:
    """Map `reference` to `query`, both in log RGB, by a robust fit to the pixels in `mask`.

    The model is a cubic in each channel, for exposure, tone curve and white balance, plus a
    quadratic in the position, for uneven light.
    """
    step = max(2, round(np.sqrt(mask.size / _SAMPLE_COUNT)))
    y, x = np.multiply(np.nonzero(mask[::step, ::step]), step)
    if len(y) < _MIN_SAMPLE_COUNT:
        return reference.copy()
    colors, targets = (apply_blur(image, 1.5)[y, x] for image in (reference, query))
    center = np.median(colors, axis=0)
    differences, colors = targets - colors, colors - center
    position_terms = _compute_position_terms((x + 0.5) / mask.shape[1], (y + 0.5) / mask.shape[0])
    terms = np.c_[colors, colors**2, colors**3, position_terms].astype(float)

    # Starting from a constant offset keeps a changed patch of a unique color an outlier.
    residuals = differences - np.median(differences, axis=0)
    for _ in range(_FIT_ITERATION_COUNT):
        distances = np.linalg.norm(residuals, axis=1)
        cutoff = max(_MIN_OUTLIER_DISTANCE, 3.5 * np.median(distances))
        weights = (1 - (distances / cutoff) ** 2).clip(0) ** 2
        weighted_terms = terms.T * weights / weights.sum()
        penalty = _RIDGE_PENALTY * np.eye(terms.shape[1])
        coefficients = np.linalg.solve(
            weighted_terms @ terms + penalty, weighted_terms @ differences
        )
        residuals = differences - terms @ coefficients

    # The polynomial is not extrapolated beyond the colors that it was fitted to.
    inliers = colors[weights > 0]
    base = (reference - center).clip(inliers.min(axis=0), inliers.max(axis=0))
    axis = (np.arange(_LIGHTING_GRID_SIZE) + 0.5) / _LIGHTING_GRID_SIZE
    lighting = _compute_position_terms(*np.meshgrid(axis, axis)) @ coefficients[9:]
    expected = reference + cv2.resize(lighting.astype(np.float32), mask.shape[::-1])
    power = np.ones_like(base)
    for matrix in np.split(coefficients[:9], 3):
        power *= base
        expected += cv2.transform(power, np.ascontiguousarray(matrix.T))
    return np.asarray(expected, np.float32)


def _compute_position_terms(x: FloatArray, y: FloatArray) -> FloatArray:
    """Return the terms of a quadratic in `x` and `y`, which range from 0 to 1, on a new axis."""
    x, y = 2 * x - 1, 2 * y - 1
    return np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=-1)
