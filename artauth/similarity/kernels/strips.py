"""Compute each image's moments, one vertical strip at a time, in the CPU kernel's layout."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike, NDArray

from artauth.imaging.reader import RgbArray
from artauth.similarity.kernels.source_hash import compute_source_hash
from artauth.similarity.kernels.windows import C1, C2, WINDOWS, WindowName

STRIP_WIDTH = 28
"""The width of a strip in pixels, including the window's halo."""

_CACHE_LINE_BYTES = 64


@dataclass(frozen=True)
class SeparableFilter:
    """A window as the kernel applies it: in integers along rows, then in floats down columns.

    `column_weights` has 1 at its ends, which saves a product. `covariance_bias` is C2 as it is
    added to the covariance.
    """

    row_weights: tuple[int, ...]
    column_weights: tuple[float, ...]
    covariance_bias: float

    @property
    def gain(self) -> float:
        return sum(self.row_weights) * sum(self.column_weights)

    @property
    def halo(self) -> int:
        """The number of extra input pixels that a line of outputs needs."""
        return len(self.row_weights) - 1

    @property
    def output_width(self) -> int:
        """The number of columns of a strip that are scored."""
        return STRIP_WIDTH - self.halo


@cache
def quantize_window(name: WindowName) -> SeparableFilter:
    """Return the window at the scale with the least rounding error that cannot overflow int32."""
    window = WINDOWS[name]
    weights = np.array(window.weights)
    # The kernel adds the center tap twice, so its weight must be even.
    multiples = np.where(np.arange(window.tap_count) == window.tap_count // 2, 2, 1)
    candidates = np.rint(np.arange(60_000, 130_000)[:, None] * weights / multiples) * multiples
    errors = np.abs(candidates / candidates.sum(axis=1, keepdims=True) - weights).sum(axis=1)
    return SeparableFilter(
        row_weights=tuple(candidates[errors.argmin()].astype(int).tolist()),
        column_weights=tuple((weights / weights[0]).astype(np.float32).tolist()),
        covariance_bias=C2 / window.correction / 2,
    )


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[np.generic]:
    """Return zeros that start on a cache line, so that no vector spans two lines."""
    byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[offset : offset + byte_count].view(dtype).reshape(shape)


class StripBuffer:
    """One strip of many images, interleaved in groups of `lanes`.

    `pixels` is (group, row, pair of columns, lane): two int16 in an int32, centered on zero and
    multiplied by `sign`. `moments` is (group, row, column, 3, lane): the local mean, and the
    image's terms of SSIM's two denominators, all scaled by the filter's gain.
    """

    def __init__(
        self,
        images: RgbArray,
        taps: SeparableFilter,
        float_type: DTypeLike,
        *,
        lanes: int,
        sign: int,
    ) -> None:
        group_count, size = -(-len(images) // lanes), images.shape[1]
        self.pixels = allocate_aligned((group_count, size, STRIP_WIDTH // 2, lanes), np.int32)
        moments_shape = group_count, size - taps.halo, taps.output_width, 3, lanes
        self.moments = allocate_aligned(moments_shape, float_type)
        self._images = images
        self._load_strip = _compile_strip_loader(taps, lanes, sign)

    def load_strip(self, channel: int, left: int, jitter: NDArray[np.float64]) -> None:
        """Load the strip that starts at column `left`. `jitter` (row, column) scales the means."""
        self._load_strip(self._images, channel, left, jitter, self.pixels, self.moments)


@cache
def _compile_strip_loader(taps: SeparableFilter, lanes: int, sign: int) -> Any:
    """Compile the loader with these values as constants, so that its inner loops vectorize."""
    row_weights = tuple(weight / sum(taps.row_weights) for weight in taps.row_weights)
    column_weights = tuple(weight / sum(taps.column_weights) for weight in taps.column_weights)
    gain, bias, output_width, halo = taps.gain, taps.covariance_bias, taps.output_width, taps.halo
    row_length = output_width * lanes
    source_hash = compute_source_hash()

    @numba.njit(nogil=True, cache=True, fastmath={"contract"})
    def load_strip(
        images: Any, channel: int, left: int, jitter: Any, pixels: Any, moments: Any
    ) -> None:
        _ = source_hash  # Captured, so that it is part of Numba's cache key.
        size = images.shape[1]
        width = min(STRIP_WIDTH, size - left)
        strip = np.full((size, STRIP_WIDTH, lanes), 128, np.uint8)
        values = np.empty((2, STRIP_WIDTH * lanes))
        row_filtered = np.empty((2, size * row_length))
        local_means = np.empty((2, row_length))
        for group in range(len(pixels)):
            for lane in range(lanes):
                source = images[min(group * lanes + lane, len(images) - 1)]
                for row in range(size):
                    for column in range(width):
                        strip[row, column, lane] = source[row, np.uint64(left + column), channel]
            for row in range(size):
                for pair in range(STRIP_WIDTH // 2):
                    for lane in range(lanes):
                        first = sign * (strip[row, 2 * pair, lane] - 128)
                        second = sign * (strip[row, 2 * pair + 1, lane] - 128)
                        pixels[group, row, pair, lane] = (second << 16) | (first & 0xFFFF)
                for i, value in enumerate(strip[row].flat):
                    values[0, i] = value - 128.0
                    values[1, i] = (value - 128.0) ** 2
                for power in range(2):
                    _convolve_line(
                        values[power], row_weights, lanes, row_filtered[power, row * row_length :],
                        row_length,
                    )  # fmt: skip
            for row in range(size - halo):
                for power in range(2):
                    _convolve_line(
                        row_filtered[power, row * row_length :], column_weights, row_length,
                        local_means[power], row_length,
                    )  # fmt: skip
                for column in range(output_width):
                    scale = np.sqrt(gain) * jitter[row, column]
                    # An infinite denominator gives the columns past the edge an SSIM of zero.
                    column_bias = bias if column + halo < width else np.inf
                    for lane in range(lanes):
                        mean = local_means[0, column * lanes + lane]
                        mean_square = local_means[1, column * lanes + lane]
                        out = moments[group, row, column]
                        out[0, lane] = scale * mean
                        out[1, lane] = gain * ((mean + 128) ** 2 + C1 / 2)
                        out[2, lane] = gain / 2 * (mean_square - mean**2 + column_bias)

    return load_strip


@numba.njit(inline="always")
def _convolve_line(
    values: Any, weights: tuple[float, ...], stride: int, out: Any, count: int
) -> None:
    """Write `count` outputs, each from taps that are `stride` elements apart."""
    for i in range(count):
        total = 0.0
        for k in range(len(weights)):
            total += weights[k] * values[np.uint64(i + k * stride)]
        out[i] = total
