"""Image filters and mask operations that the craquelure modules share. Lengths are in pixels."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.imaging.reader import RgbArray

GrayArray = NDArray[np.uint8]
"""8-bit brightness, of shape (height, width)."""
FloatArray = NDArray[np.float32]
Mask = NDArray[np.bool_]
Slices = tuple[slice, slice]
"""The rows and the columns of a rectangle."""

BLACK_LEVEL = 12
"""Added before taking logarithms, so that noise in the darkest paint is not amplified."""

_LOG_LOOKUP_TABLE = np.log(np.arange(256, dtype=np.float32) + BLACK_LEVEL)


def convert_to_gray(pixels: RgbArray) -> GrayArray:
    """Return the luma of sRGB `pixels`."""
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8)


def compute_log_brightness(gray: GrayArray) -> FloatArray:
    """Return `log(gray + BLACK_LEVEL)`, in which uneven lighting is additive."""
    return np.asarray(cv2.LUT(gray, _LOG_LOOKUP_TABLE), np.float32)


def apply_blur(plane: NDArray[Any], sigma: float) -> FloatArray:
    """Apply a Gaussian blur. For speed, a large `sigma` is applied to a downsampled copy."""
    plane = plane.astype(np.float32, copy=False)
    factor = int(sigma / 2)
    if factor < 2 or min(plane.shape) < 4 * factor:
        kernel_size = 2 * int(np.ceil(3 * sigma)) + 1
        return np.asarray(cv2.GaussianBlur(plane, (kernel_size, kernel_size), sigma), np.float32)
    downsampled = apply_blur(resize_image(plane, 1 / factor), sigma / factor)
    return np.asarray(cv2.resize(downsampled, plane.shape[::-1]), np.float32)


def resize_image(image: NDArray[Any], scale: float) -> NDArray[Any]:
    """Resize by `scale`, with area averaging below 1 and bicubic interpolation above it."""
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    return image if scale == 1 else cv2.resize(image, size, interpolation=interpolation)


def resize_mask(mask: Mask, shape: tuple[int, ...]) -> Mask:
    """Resize `mask` to the (height, width) `shape`."""
    return np.asarray(cv2.resize(mask * np.uint8(255), shape[::-1]) > 127)


def apply_band_pass(plane: FloatArray, fine_sigma: float, coarse_sigma: float) -> FloatArray:
    """Return the difference of two Gaussian blurs of `plane`."""
    return apply_blur(plane, fine_sigma) - apply_blur(plane, coarse_sigma)


def compute_local_contrast(
    gray: GrayArray, fine_sigma: float = 0.8, coarse_sigma: float = 4
) -> FloatArray:
    """Return the band-passed log brightness, normalized to a local RMS of about 1."""
    detail = apply_band_pass(compute_log_brightness(gray), fine_sigma, coarse_sigma)
    local_rms = np.sqrt(apply_blur(detail * detail, 4 * coarse_sigma) + 1e-5)
    return np.asarray(detail / local_rms, np.float32)


def compute_ridge_response(plane: FloatArray, sigma: float) -> FloatArray:
    """Return the response to lines about `2 * sigma` wide: positive if dark, negative if light.

    It is the stronger principal curvature minus the weaker, so a round speck has no response.
    """
    smoothed = apply_blur(plane, sigma)
    xx, yy, xy = (cv2.Sobel(smoothed, cv2.CV_32F, *order) for order in ((2, 0), (0, 2), (1, 1)))
    magnitude = np.minimum(cv2.magnitude(xx - yy, 2 * xy), np.abs(xx + yy))
    return np.asarray(np.copysign(magnitude, xx + yy) * (sigma**2 / 4), np.float32)


def compute_correlation(first: FloatArray, second: FloatArray) -> float:
    """Return the correlation of two zero-mean vectors, or 0 if either is empty or all zero."""
    return float(first @ second / np.sqrt(float(first @ first) * float(second @ second) + 1e-12))


def dilate_mask(mask: Mask, radius: int) -> Mask:
    """Add the pixels within `radius` of `mask`."""
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))
    return np.asarray(cv2.dilate(mask.view(np.uint8), disk)).view(np.bool_)


def erode_mask(mask: Mask, radius: int) -> Mask:
    """Remove the pixels within `radius` of the boundary of `mask`."""
    return ~dilate_mask(~mask, radius)


def find_components(mask: Mask, min_area: int, *, margin: int = 0) -> Iterator[tuple[Slices, Mask]]:
    """Yield the bounding box plus `margin`, and the mask in it, of each connected component."""
    if not mask.any():
        return
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    for label in np.flatnonzero(statistics[1:, cv2.CC_STAT_AREA] >= min_area) + 1:
        x, y, width, height, _ = statistics[label].tolist()
        rows = slice(max(0, y - margin), y + height + margin)
        columns = slice(max(0, x - margin), x + width + margin)
        yield (rows, columns), labels[rows, columns] == label


def filter_long_components(mask: Mask, min_diagonal: float, seeds: Mask | None = None) -> Mask:
    """Keep the components whose bounding box reaches `min_diagonal`, and that overlap `seeds`."""
    label_count, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    diagonals = np.hypot(statistics[:, cv2.CC_STAT_WIDTH], statistics[:, cv2.CC_STAT_HEIGHT])
    is_kept = diagonals >= min_diagonal
    if seeds is not None:
        is_kept &= np.bincount(labels[seeds].astype(np.intp), minlength=label_count) > 0
    is_kept[0] = False  # Label 0 is the background.
    filtered_mask = np.zeros_like(mask)
    filtered_mask[mask] = is_kept[np.asarray(labels[mask], np.intp)]
    return filtered_mask
