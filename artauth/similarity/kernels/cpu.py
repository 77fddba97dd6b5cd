"""SSIM and MSE for a block of pairs on one CPU core.

Means and variances belong to single images, so a pair needs one filter: that of the product x * y.
The sum of that product gives the MSE. Each image x is compared with `LANES` images y at once, one
per SIMD lane. Images are processed in vertical strips, so that a strip of y stays in cache for
many x.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from artauth.imaging.reader import RgbArray
from artauth.similarity.kernels.loops import (
    BAND_HEIGHT,
    X_GROUP_SIZE,
    accumulate_ssim,
    filter_column,
    filter_row,
)
from artauth.similarity.kernels.simd import LANES
from artauth.similarity.kernels.source_hash import compute_source_hash
from artauth.similarity.kernels.strips import (
    STRIP_WIDTH,
    SeparableFilter,
    StripBuffer,
    allocate_aligned,
    quantize_window,
)
from artauth.similarity.kernels.windows import WindowName

_X_GROUPS_IN_CACHE = 16
_MIN_FLOAT32_SIZE = 96
"""Smaller images have too few rows for float32's rounding errors to average out."""


def sum_ssim_and_products(
    a: RgbArray, b: RgbArray | None, window: WindowName
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return, for each pair, the sums over all pixels of SSIM and of (x - 128) * (y - 128).

    Images are (n, size, size, 3). If `b` is None, `a` is compared with itself, and only the
    entries above the diagonal are valid.
    """
    y_images = a if b is None else b
    size, taps = a.shape[1], quantize_window(window)
    float_type = np.float32 if size >= _MIN_FLOAT32_SIZE else np.float64
    # With x negated, two products add up to -32768 at worst and not +32768: int16 holds that.
    x = StripBuffer(a, taps, float_type, lanes=X_GROUP_SIZE, sign=-1)
    y = StripBuffer(y_images, taps, float_type, lanes=LANES, sign=1)
    sums = np.zeros((2, len(x.pixels), X_GROUP_SIZE, len(y.pixels), LANES))
    weights, scratch = _broadcast_weights(taps, float_type), _allocate_scratch(taps, float_type)
    output_size = size - taps.halo

    # In a flat area every pixel would round the same way, by up to 5e-5 of SSIM. Noise in the last
    # bit of the means and of the filter's input makes those errors cancel instead.
    rng, epsilon = np.random.default_rng(0), np.finfo(float_type).eps
    for channel in range(3):
        for left in range(0, output_size, taps.output_width):
            jitter = 1 + epsilon * rng.standard_normal((output_size, taps.output_width))
            x.load_strip(channel, left, jitter)
            y.load_strip(channel, left, jitter)
            dither = rng.permutation(np.linspace(-4, 4, size))
            biases = sum(taps.row_weights) * taps.covariance_bias + 2**31 * epsilon * dither
            # Strips overlap, so only the last one counts its halo towards the MSE.
            is_last = left + taps.output_width >= output_size
            mse_width = STRIP_WIDTH if is_last else taps.output_width
            _compile_strip_scorer(taps.halo // 2, mse_width)(
                (x.pixels, x.moments), (y.pixels, y.moments), weights, biases.round().astype("i4"),
                b is None, scratch, sums,
            )  # fmt: skip
    padded_sums = sums.reshape(2, len(x.pixels) * X_GROUP_SIZE, -1)
    ssim, products = padded_sums[:, : len(a), : len(y_images)]
    return ssim, products


def _broadcast_weights(taps: SeparableFilter, float_type: type) -> tuple[Any, Any]:
    """Return the weights of `filter_row` and of `filter_column`, as vectors.

    Those of `filter_row` are negated int16 pairs: (1, 1), then each pair of taps in both orders.
    """
    radius = taps.halo // 2
    pairs = np.reshape([*taps.row_weights[:radius], taps.row_weights[radius] // 2], (-1, 2))
    ordered_pairs = np.array([(1, 1), *(order for pair in pairs for order in (pair, pair[::-1]))])
    row_vectors = allocate_aligned((len(ordered_pairs), LANES), "i4")
    column_vectors = allocate_aligned((radius + 1, LANES), float_type)
    row_vectors[:] = (-ordered_pairs).astype(np.int16).view(np.int32)
    column_vectors[:] = np.array(taps.column_weights)[: radius + 1, None]
    return row_vectors, column_vectors


def _allocate_scratch(taps: SeparableFilter, float_type: type) -> tuple[Any, ...]:
    """Return buffers for one group of x: a band of filtered rows, and sums of SSIM and products."""
    band_shape = X_GROUP_SIZE, BAND_HEIGHT + taps.halo, taps.output_width, LANES
    return (
        allocate_aligned(band_shape, float_type),
        allocate_aligned((X_GROUP_SIZE, LANES), float_type),
        allocate_aligned((X_GROUP_SIZE, LANES), np.int32),
    )


@cache
def _compile_strip_scorer(radius: int, mse_width: int) -> Any:
    """Compile the pass over one strip for a window of 2 * `radius` + 1 taps."""
    halo, output_width = 2 * radius, STRIP_WIDTH - 2 * radius
    source_hash = compute_source_hash()

    @numba.njit(nogil=True, cache=True, _nrt=False)
    def score_strip(
        x: Any, y: Any, weights: Any, biases: Any, is_triangular: bool,
        scratch: Any, sums: Any,
    ) -> None:  # fmt: skip
        _ = source_hash  # Captured, so that it is part of Numba's cache key.
        (x_pixels, x_moments), (y_pixels, y_moments) = x, y
        band, ssim, products = scratch
        output_height = x_moments.shape[1]
        for first in range(0, len(x_pixels), _X_GROUPS_IN_CACHE):
            for j in range(len(y_pixels)):
                end = (j + 1) * LANES // X_GROUP_SIZE if is_triangular else len(x_pixels)
                for i in range(first, min(first + _X_GROUPS_IN_CACHE, end, len(x_pixels))):
                    for top in range(0, output_height, BAND_HEIGHT):
                        height = min(BAND_HEIGHT, output_height - top)
                        for n in range(X_GROUP_SIZE):
                            for row in range(halo if top else 0, halo + height):
                                image_row = np.uint64(top + row)
                                x_row = x_pixels[i, image_row, 0, n:]
                                y_row, bias = y_pixels[j, image_row], biases[image_row:]
                                out = band[n, np.uint64(row)]
                                filter_row(
                                    radius, mse_width, x_row, y_row, weights[0], bias, out,
                                    products[n],
                                )  # fmt: skip
                            for column in range(output_width):
                                filter_column(radius, band[n, 0, column], weights[1])
                        for row in range(height):
                            image_row = np.uint64(top + row)
                            accumulate_ssim(
                                radius, band[0, halo + row], x_moments[i, image_row],
                                y_moments[j, image_row], ssim,
                            )  # fmt: skip
                        _flush_sums(ssim, sums[0, i, :, j])
                    _flush_sums(products, sums[1, i, :, j])

    return score_strip


@numba.njit(inline="always")
def _flush_sums(partial: Any, total: Any) -> None:
    """Add `partial` to `total`, and reset it to zero."""
    for n in range(X_GROUP_SIZE):
        for lane in range(LANES):
            total[n, lane] += partial[n, lane]
            partial[n, lane] = 0
