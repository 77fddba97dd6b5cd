"""Tell a new exposure from an edited copy of the reference's file.

Two exposures differ by sensor noise. An edited copy is a function of the reference, up to the
rounding of JPEG, and so has no noise of its own. Noise that is added on purpose is not detected.
"""

from math import ceil
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import Polynomial
from numpy.typing import NDArray
from scipy.fft import dctn

from artauth.craquelure.filters import BLACK_LEVEL, FloatArray, GrayArray, apply_blur, resize_image
from artauth.craquelure.matching.alignment import AlignedImages, Alignment
from artauth.craquelure.matching.warp import (
    build_crop_to_image_matrix,
    compute_bounds,
    get_corners,
    transform_points,
)
from artauth.imaging.reader import Box

_MIN_NOISE = 0.7
"""The least standard deviation of the noise of two exposures together, in gray levels."""
_MAX_SAME_LIGHTING_CHANGE = 0.008
_MAX_SAME_VIEWPOINT_ERROR = 0.001
_MAX_NOISE_BLOCKINESS = 0.1
_MIN_COMPARABLE_ZOOM = 0.7

_PATCH_COUNT = 16
_PATCH_SIDE = 48
_FILTER_RADIUS = 2
_INTERIOR = np.s_[_FILTER_RADIUS:-_FILTER_RADIUS, _FILTER_RADIUS:-_FILTER_RADIUS]
_JPEG_BLOCK_SIDE = 8
_FREQUENCIES = np.indices((_JPEG_BLOCK_SIDE, _JPEG_BLOCK_SIDE)).sum(axis=0)
_LOW_BAND = (_FREQUENCIES >= 1) & (_FREQUENCIES <= 3)
"""Resampling and JPEG change these DCT coefficients least, while sensor noise is white."""
_MAX_QUANTIZATION_STEP = 48
_MIN_JPEG_STEP_COUNT = 4
_MIN_ROUNDING_VARIANCE = 0.3
"""Quantization steps of 1 and 2 are too small to detect, so they are always assumed."""
_ROUNDING_TOLERANCE = 1.35


class _Patch(NamedTuple):
    """A square of the photograph, and the same place in the reference.

    Attributes:
        query: The photograph's pixels, starting at one of its JPEG blocks.
        reference: The reference's pixels, starting at one of its own JPEG blocks.
        resampled: The reference in the grid of `query`, with a margin of `_FILTER_RADIUS`.
        aliased: The same without an anti-aliasing filter, as some editors resize.
    """

    query: GrayArray
    reference: GrayArray
    resampled: FloatArray
    aliased: FloatArray


def is_same_capture(alignment: Alignment) -> bool:
    """Return whether the photograph is the reference's file, edited or not.

    With both another viewpoint and other lighting, it is a new photograph even if compression has
    removed its noise.
    """
    overview = alignment.overview
    lighting_change = measure_lighting_change(overview)
    is_same_lighting = lighting_change < _MAX_SAME_LIGHTING_CHANGE
    viewpoint_error, rotation = _fit_similarity(overview)
    if not is_same_lighting and viewpoint_error > _MAX_SAME_VIEWPOINT_ERROR:
        return False
    zoom = overview.zoom * overview.scale
    is_same_setup = is_same_lighting and abs(np.sin(2 * rotation)) < 2 * _MAX_SAME_VIEWPOINT_ERROR
    if is_same_setup and zoom < _MIN_COMPARABLE_ZOOM:
        return True  # The reference may be a reduced copy, which has lost the photograph's noise.
    if not (patches := _read_patches(alignment)):
        return True  # The overlap is too narrow to measure noise, so nothing shows a new capture.
    residuals = [_compute_residual(patch) for patch in patches]
    noise_variance, gain = _measure_noise(patches, residuals)
    query_steps = _estimate_quantization_steps([patch.query for patch in patches])
    reference_steps = np.zeros_like(query_steps)
    if is_same_lighting:  # Both files may have been saved from one master.
        reference_steps = _estimate_quantization_steps([patch.reference for patch in patches])
    query_rounding, reference_rounding = (
        max(_MIN_ROUNDING_VARIANCE, (1 + np.square(steps[_LOW_BAND]).mean()) / 12)
        for steps in (query_steps, reference_steps)
    )
    rounding_variance = query_rounding + reference_rounding * max(1, gain / zoom) ** 2
    if noise_variance - _ROUNDING_TOLERANCE * rounding_variance < _MIN_NOISE**2:
        return True
    # The rounding of WebP, HEIF or a cropped JPEG cannot be subtracted, so it proves nothing.
    is_jpeg = np.count_nonzero(query_steps) >= _MIN_JPEG_STEP_COUNT
    is_blocky = _measure_blockiness(residuals) > _MAX_NOISE_BLOCKINESS
    return is_same_setup and is_blocky and not is_jpeg


def measure_lighting_change(aligned: AlignedImages) -> float:
    """Return the median relative difference in brightness that no tone curve explains."""
    step = aligned.overlap_mask.size // 10_000 + 1
    reference, query = (apply_blur(gray, 3)[aligned.overlap_mask][::step] for gray in aligned.grays)
    curve, _ = Polynomial.fit(reference, query, 5, domain=(0, 255), full=True)
    errors = np.abs(query - curve(reference)) / (query + BLACK_LEVEL)
    return float(np.median(errors))


def _fit_similarity(aligned: AlignedImages) -> tuple[float, float]:
    """Return the relative error of the similarity that is nearest to the warp, and its angle."""
    corners = get_corners(aligned.box)
    source, target = (
        (points - points.mean(axis=0)) @ np.array([1, 1j])
        for points in (corners, transform_points(aligned.warp.matrix, corners))
    )
    factor = np.vdot(source, target) / np.vdot(source, source)
    error = np.linalg.norm(target - factor * source) / np.linalg.norm(target)
    return float(error), float(np.angle(factor))


def _read_patches(alignment: Alignment) -> list[_Patch]:
    """Return squares across the overlap that start at a JPEG block, at the query's resolution."""
    overview, block_side = alignment.overview, _JPEG_BLOCK_SIDE
    side = _PATCH_SIDE
    kernel = np.ones((ceil((side + 3 * block_side) * overview.scale),) * 2, np.uint8)
    interior_mask = cv2.erode(overview.valid_mask.view(np.uint8), kernel, borderValue=0)
    if not len(indices := np.flatnonzero(interior_mask)):
        return []
    y, x = np.divmod(np.random.default_rng(0).choice(indices, _PATCH_COUNT), interior_mask.shape[1])
    to_photo = build_crop_to_image_matrix(overview.box, interior_mask.shape)
    origins = (transform_points(to_photo, np.c_[x, y]) - side / 2) // block_side * block_side
    return [_read_patch(alignment, Box(x, y, side, side)) for x, y in origins.astype(int).tolist()]


def _read_patch(alignment: Alignment, box: Box) -> _Patch:
    overview, side = alignment.overview, box.width + 2 * _FILTER_RADIUS
    padded_box = Box(box.x - _FILTER_RADIUS, box.y - _FILTER_RADIUS, side, side)
    corners = transform_points(overview.warp.matrix, get_corners(padded_box))
    bounds = compute_bounds(corners, alignment.reference.shape, 2 * _JPEG_BLOCK_SIDE)
    crop = alignment.reference.read_region(bounds)
    to_crop = np.linalg.inv(build_crop_to_image_matrix(bounds, crop.shape)) @ overview.warp.matrix

    def resample(supersampling: int, interpolation: int) -> FloatArray:
        size = supersampling * side, supersampling * side
        matrix = to_crop @ build_crop_to_image_matrix(padded_box, size)
        flags = cv2.WARP_INVERSE_MAP | interpolation
        warped = cv2.warpPerspective(crop.astype(np.float32), matrix, size, None, flags)
        return np.asarray(resize_image(warped, 1 / supersampling) - crop.mean(), np.float32)

    return _Patch(
        query=alignment.query_gray[box.slices],
        reference=crop[-bounds.y % _JPEG_BLOCK_SIDE :, -bounds.x % _JPEG_BLOCK_SIDE :][
            :side, :side
        ],
        resampled=resample(ceil(0.95 * overview.zoom * overview.scale), cv2.INTER_CUBIC),
        aliased=resample(1, cv2.INTER_LINEAR),
    )


def _compute_residual(patch: _Patch) -> FloatArray:
    """Return the query minus its best prediction by a filter, a tone curve and a gradient.

    They explain a residual shift, blur, sharpening and grading.
    """
    window_shape = (2 * _FILTER_RADIUS + 1,) * 2
    windows = sliding_window_view(patch.resampled, window_shape).reshape(patch.query.size, -1)
    powers = np.vander(patch.resampled[_INTERIOR].ravel() / 64, 4)
    ramps = np.indices(patch.query.shape).reshape(2, -1).T / len(patch.query)
    gradients = np.c_[ramps, ramps * powers[:, 2:3]]
    design = np.c_[windows, powers, gradients, patch.aliased[_INTERIOR].ravel()].astype(float)
    gram = design.T @ design + 1e-3 * np.eye(design.shape[1])
    prediction = design @ np.linalg.solve(gram, design.T @ patch.query.ravel())
    return np.asarray(patch.query - prediction.reshape(patch.query.shape), np.float32)


def _measure_noise(patches: list[_Patch], residuals: list[FloatArray]) -> tuple[float, float]:
    """Return the residuals' variance in `_LOW_BAND`, and the query's gain in contrast.

    Errors of prediction grow with the contrast and noise does not, so only the flatter half of the
    blocks is used. Clipped blocks have no noise, and are used last.
    """
    query = _transform_blocks([patch.query for patch in patches])
    reference = _transform_blocks([patch.resampled[_INTERIOR] for patch in patches])
    clipped = _transform_blocks([(patch.query < 2) | (patch.query > 253) for patch in patches])
    contrasts = np.square(reference[:, _FREQUENCIES > 0]).sum(axis=1)
    indices = np.lexsort((contrasts, clipped[:, 0, 0].round()))[: len(contrasts) // 2]
    variances = np.square(_transform_blocks(residuals)[indices][:, _LOW_BAND]).mean(axis=1)
    variance = variances[variances <= 4 * np.median(variances)].mean()  # Ignores retouching.
    return float(variance), float(query[:, _LOW_BAND].std() / (reference[:, _LOW_BAND].std() + 1))


def _measure_blockiness(residuals: list[FloatArray]) -> float:
    """Return how much the residuals' gradient varies with the position in a block of 8 pixels."""
    planes = np.stack(residuals)
    gradients = np.abs(np.diff([planes, planes.swapaxes(1, 2)]))[..., : 1 - _JPEG_BLOCK_SIDE]
    means = gradients.reshape(2, -1, _JPEG_BLOCK_SIDE).mean(axis=1)
    return float(np.ptp(means, axis=1).mean() / (means.mean() + 1e-6))


def _estimate_quantization_steps(patches: list[GrayArray]) -> FloatArray:
    """Return JPEG's 8 x 8 table of quantization steps, with 0 where none is detected.

    The coefficients of a decoded JPEG lie at multiples of their step.
    """
    coefficients = _transform_blocks(patches).reshape(-1, _FREQUENCIES.size)
    steps = np.arange(2, _MAX_QUANTIZATION_STEP, dtype=np.float32)[:, None, None]
    is_nonzero = np.abs(coefficients) > steps / 2
    counts = is_nonzero.sum(axis=1)
    periodicity = (np.cos(2 * np.pi * coefficients / steps) * is_nonzero).sum(axis=1)
    is_step = periodicity > 0.2 * counts + 2.5 * np.sqrt(counts)
    scores = np.where(is_step, periodicity / np.maximum(1, counts), 0)
    best_steps = np.where(is_step.any(axis=0), steps[scores.argmax(axis=0), 0, 0], 0)
    return np.asarray(best_steps.reshape(_FREQUENCIES.shape), np.float32)


def _transform_blocks(planes: list[NDArray[Any]]) -> FloatArray:
    """Return the orthonormal DCT of each whole JPEG block of `planes`, of shape (n, 8, 8)."""
    side = _JPEG_BLOCK_SIDE
    blocks = [
        sliding_window_view(plane, (side, side))[::side, ::side].reshape(-1, side, side)
        for plane in planes
    ]
    return np.asarray(dctn(np.concatenate(blocks), axes=(1, 2), norm="ortho"), np.float32)
