"""Measure the properties of a changed patch that distinguish damage from light."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.craquelure.damage.difference import Difference, compute_chroma_distance
from artauth.craquelure.filters import (
    BLACK_LEVEL,
    FloatArray,
    Mask,
    Slices,
    apply_band_pass,
    apply_blur,
    compute_correlation,
)

PATCH_MARGIN = 10

_MIN_TEXTURE_PIXELS = 40
_MIN_TEXTURE_DEPTH = 6
_MIN_PAINT_VARIATION = 0.015
_MAX_HAIRLINE_RADIUS = 4.5
_MAX_SAMPLE_COUNT = 4000
_SATURATED_LOG_LEVEL = np.log(247 + BLACK_LEVEL)
_DILUTION_EXPONENT = 3
"""White light that multiplies the brightness by k divides the saturation by up to k ** 3."""


class PatchEvidence(NamedTuple):
    """The measurements of one patch. Its contrast is the median magnitude of its residual.

    Attributes:
        area: The number of pixels.
        aspect_ratio: The length divided by the width.
        brightness: The change of log brightness.
        chroma: The magnitude of the change of chromaticity.
        sharpness: The fraction of the contrast that appears within 5 pixels across the outline.
        halo: The fraction of the contrast that remains 3 pixels outside the outline.
        shading_step: The range of the change of log brightness there, as at a shadow's edge.
        saturated_fraction: The fraction of the pixels there that the query saturates.
        shared_edge_fraction: The fraction of the outline that is an edge in both images.
        border_fraction: The fraction of the outline on the border of the overlap.
        texture_correlation: The correlation of the fine detail inside, or 0 in a small patch.
        texture_gain: The regression slope of the query's fine detail on the expected detail.
        paint_dependence: The fraction of the residual's variance that the paint's color explains.
        pattern_correlation: The correlation of the two images' brightness in and around the patch.
        shift_dependence: The fraction of the squared residual that a small shift removes.
        is_hairline: Whether it is narrower than 9 pixels throughout.
        is_in_query: Whether the query shows the outline more strongly than the reference.
        is_whitened: Whether white light added to the darker image would give the other's color.
    """

    area: int
    aspect_ratio: float
    brightness: float
    chroma: float
    sharpness: float
    halo: float
    shading_step: float
    saturated_fraction: float
    shared_edge_fraction: float
    border_fraction: float
    texture_correlation: float
    texture_gain: float
    paint_dependence: float
    pattern_correlation: float
    shift_dependence: float
    is_hairline: bool
    is_in_query: bool
    is_whitened: bool


def measure_patch(
    difference: Difference, residual: FloatArray, box: Slices, mask: Mask
) -> PatchEvidence:
    """Measure the patch `mask`. It and `residual` are cropped to `box` of `difference`."""
    overlap_mask = difference.overlap_mask[box]
    expected, query = (color[box] for color in difference.colors)
    depth = _compute_depth(mask) - _compute_depth(~mask)
    radius, area = float(depth.max()), int(mask.sum())
    _, outer_radius = cv2.minEnclosingCircle(cv2.findNonZero(mask.view(np.uint8)))
    is_hairline = radius < _MAX_HAIRLINE_RADIUS
    outline = mask & (depth <= max(1.5, float(depth[mask].min())))
    inner_ring = (depth > min(1, radius - 1)) & (depth <= 3)
    outer_ring = (depth < -2) & (depth >= -4) & overlap_mask

    magnitude = np.linalg.norm(residual, axis=2)
    interior = depth >= min(6, radius / 2)
    contrast = np.median(magnitude[interior])
    core = interior & (magnitude >= contrast)
    inner, outer = (
        float(np.median(magnitude[ring]) / (contrast + 1e-6)) if ring.any() else 1
        for ring in (inner_ring, outer_ring)
    )
    brightness = float(np.median(residual[core][:, 0]))
    darker, lightening = (expected, residual) if brightness > 0 else (query, -residual)
    shading = difference.residual[box][outer_ring][:, 0]
    is_saturated = query[outer_ring][:, 0] > _SATURATED_LOG_LEVEL
    shared_edge_fraction, is_in_query = _measure_edge_evidence(
        [expected, query], residual, depth, outline
    )
    correlation, gain = _measure_texture_correlation_and_gain(
        difference, box, depth >= _MIN_TEXTURE_DEPTH
    )
    patterns = expected[overlap_mask][:, 0], query[overlap_mask][:, 0]
    return PatchEvidence(
        area=area,
        aspect_ratio=(2 * outer_radius) ** 2 / area if is_hairline else area / (2 * radius) ** 2,
        brightness=brightness,
        chroma=float(np.median(compute_chroma_distance(residual[core]))),
        sharpness=inner - outer,
        halo=outer,
        shading_step=float(np.ptp(np.quantile(shading, [0.15, 0.85]))) if shading.size else 0,
        saturated_fraction=float(is_saturated.sum() / max(1, is_saturated.size)),
        shared_edge_fraction=shared_edge_fraction,
        border_fraction=float(difference.border_mask[box][outline].mean()),
        texture_correlation=correlation,
        texture_gain=gain,
        paint_dependence=_measure_paint_dependence(expected[overlap_mask], residual[overlap_mask]),
        pattern_correlation=compute_correlation(*(values - values.mean() for values in patterns)),
        shift_dependence=_measure_shift_dependence(difference.colors[0], query, box),
        is_hairline=is_hairline,
        is_in_query=is_in_query,
        is_whitened=_is_desaturated(darker[core], lightening[core], abs(brightness)),
    )


def _compute_depth(mask: Mask) -> FloatArray:
    """Return each pixel's distance to the nearest pixel outside `mask`."""
    distance = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3)
    return np.asarray(distance.clip(0, max(mask.shape)), np.float32)


def _measure_edge_evidence(
    colors: list[FloatArray], residual: FloatArray, depth: FloatArray, outline: Mask
) -> tuple[float, bool]:
    """Return `shared_edge_fraction` and `is_in_query`."""

    def sample_gradient(plane: FloatArray) -> NDArray[np.complex64]:
        x, y = (cv2.Sobel(plane, cv2.CV_32F, *order)[outline] for order in ((1, 0), (0, 1)))
        return np.asarray(x + 1j * y, np.complex64)

    rotation = np.exp(-1j * np.angle(sample_gradient(apply_blur(depth, 2))))[:, None]
    gradients = np.array([sample_gradient(plane) * rotation for plane in (*colors, residual)])
    across, along = (np.linalg.norm(part, axis=2) for part in (gradients.real, gradients.imag))
    is_edge = across[:2] > np.maximum(1.7 * along[:2], 0.7 * across[2])
    return float(is_edge.all(axis=0).mean()), bool(across[1].mean() > across[0].mean())


def _measure_texture_correlation_and_gain(
    difference: Difference, box: Slices, mask: Mask
) -> tuple[float, float]:
    """Return `texture_correlation` and `texture_gain`."""
    if mask.sum() < _MIN_TEXTURE_PIXELS:
        return 0, 1
    bands = (apply_band_pass(gray[box], 0.8, 1.6)[mask] for gray in difference.log_grays)
    expected, query = (band - band.mean() for band in bands)
    gain = float(expected @ query / (expected @ expected + 1e-9))
    return compute_correlation(expected, query), gain


def _measure_paint_dependence(colors: FloatArray, residuals: FloatArray) -> float:
    step = len(colors) // _MAX_SAMPLE_COUNT + 1
    colors, residuals = (values[::step] - values.mean(axis=0) for values in (colors, residuals))
    penalty = len(colors) * _MIN_PAINT_VARIATION**2 * np.eye(3)
    explained = colors @ np.linalg.solve(colors.T @ colors + penalty, colors.T @ residuals)
    return float(np.square(explained).sum() / (np.square(residuals).sum() + 1e-9))


def _measure_shift_dependence(whole_expected: FloatArray, query: FloatArray, box: Slices) -> float:
    indices = (
        (axis.start + np.arange(-PATCH_MARGIN, length + PATCH_MARGIN)).clip(0, limit - 1)
        for axis, length, limit in zip(box, query.shape, whole_expected.shape, strict=False)
    )
    padded = whole_expected[np.ix_(*indices)]
    mean = query.mean(axis=(0, 1))
    errors = cv2.matchTemplate(padded - mean, query - mean, cv2.TM_SQDIFF)
    return float(1 - errors.min() / (errors[PATCH_MARGIN, PATCH_MARGIN] + 1e-9))


def _is_desaturated(colors: FloatArray, residuals: FloatArray, brightness: float) -> bool:
    """Return whether `residuals` move `colors` towards gray, by no more than `brightness` can."""
    chroma, change = (values[:, 1] + 1j * values[:, 2] for values in (colors, residuals))
    fraction = -(change * chroma.conj()).real / (np.abs(chroma) ** 2 + 1e-6)
    fraction = fraction.clip(0, 1 - np.exp(-_DILUTION_EXPONENT * brightness))
    error = np.median(np.abs(change + fraction * chroma))
    return bool(error < 0.02 + 0.3 * np.median(np.abs(change)))
