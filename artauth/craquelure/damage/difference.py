"""The difference of a relit pair in brightness and in chromaticity, and its noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import cv2
import numpy as np

from artauth.craquelure.damage.illumination import RelitPair, compute_median_grid
from artauth.craquelure.filters import (
    BLACK_LEVEL,
    FloatArray,
    Mask,
    Slices,
    apply_blur,
    dilate_mask,
)

_SMOOTHING_SIGMA = 1.1
_LOCAL_CELL_SIDE = 4
_LOCAL_KERNEL_SIZE = 15
_MAX_STEADY_NOISE = 0.012
_NOISE_MARGIN = 40
_CHROMA_NOISE_LEVEL = 20
_OPPONENT_AXES = np.array([[1, -1, 0] / np.sqrt(2), [1, 1, -2] / np.sqrt(6)])
_LUMA_WEIGHTS = np.array([[0.299, 0.587, 0.114]])


class Noise(NamedTuple):
    """The typical magnitudes of a residual where the surface is unchanged."""

    brightness: float
    chroma: float

    @property
    def relief(self) -> float:
        """The excess of `brightness` over a camera's noise, from relief under a moved light."""
        return max(0, self.brightness - _MAX_STEADY_NOISE)


@dataclass(frozen=True)
class Difference:
    """Each array of three channels holds log brightness and two axes of chromaticity.

    A shadow changes only the first channel. Each pair is (expected, query).

    Attributes:
        log_grays: The log brightness, without smoothing.
        colors: The smoothed colors.
        residual: The query's color minus the expected color.
        local_residual: `residual` minus its median over about 60 pixels.
        brightness_noise: The typical magnitude of the first channel of `local_residual` nearby.
        chroma_noise: The same for the other two channels.
    """

    log_grays: tuple[FloatArray, FloatArray]
    colors: tuple[FloatArray, FloatArray]
    residual: FloatArray
    local_residual: FloatArray
    brightness_noise: FloatArray
    chroma_noise: FloatArray
    overlap_mask: Mask

    @classmethod
    def from_pair(cls, pair: RelitPair) -> Self:
        """Subtract the images of `pair`."""
        images, mask = (pair.expected, pair.query), pair.overlap_mask
        smoothed = [apply_blur(image, _SMOOTHING_SIGMA) for image in images]
        means = [cv2.transform(image, np.full((1, 3), 1 / 3)) + 1 for image in smoothed]
        darker = np.minimum(*means)
        chroma_weight = darker / (darker + _CHROMA_NOISE_LEVEL)
        expected, query = (
            _convert_color(image, chroma_weight / mean)
            for image, mean in zip(smoothed, means, strict=True)
        )
        residual = query - expected
        rows, columns = (max(1, side // _LOCAL_CELL_SIDE) for side in mask.shape)
        medians = compute_median_grid(residual, mask, (rows, columns), _LOCAL_KERNEL_SIZE)
        local_residual = residual - cv2.resize(medians, mask.shape[::-1])
        return cls(
            (_compute_log_luma(pair.expected), _compute_log_luma(pair.query)),
            (expected, query),
            residual,
            local_residual,
            _estimate_noise(np.abs(local_residual[..., 0]), mask),
            _estimate_noise(compute_chroma_distance(local_residual), mask),
            mask,
        )

    @cached_property
    def border_mask(self) -> Mask:
        """The pixels outside the overlap, or within 4 of its border."""
        return dilate_mask(np.pad(~self.overlap_mask, 1, constant_values=True), 4)[1:-1, 1:-1]

    def measure_noise(self, box: Slices) -> Noise:
        """Return the noise around `box`. A change raises it within `box`, so a quartile is used."""
        rows, columns = (
            slice(max(0, axis.start - _NOISE_MARGIN), axis.stop + _NOISE_MARGIN, 4) for axis in box
        )
        mask = self.overlap_mask[rows, columns]
        planes = self.brightness_noise, self.chroma_noise
        samples = (plane[rows, columns][mask if mask.any() else ~mask] for plane in planes)
        return Noise(*(float(np.quantile(values, 0.25)) for values in samples))


def compute_chroma_distance(residual: FloatArray) -> FloatArray:
    """Return the magnitude of the two chromaticity channels of `residual`."""
    return np.sqrt(residual[..., 1] ** 2 + residual[..., 2] ** 2)


def _convert_color(image: FloatArray, chroma_gain: FloatArray) -> FloatArray:
    chroma = (cv2.transform(image, axis[None]) * chroma_gain for axis in _OPPONENT_AXES)
    return np.asarray(cv2.merge([_compute_log_luma(image), *chroma]), np.float32)


def _compute_log_luma(image: FloatArray) -> FloatArray:
    return np.asarray(np.log(cv2.transform(image, _LUMA_WEIGHTS) + BLACK_LEVEL), np.float32)


def _estimate_noise(magnitude: FloatArray, mask: Mask) -> FloatArray:
    """Return the mean of `magnitude` around each pixel, without the outliers that are damage."""
    median = np.median(magnitude[::3, ::3][mask[::3, ::3]]) + 1e-4
    filled = np.where(mask, magnitude, median)
    return apply_blur(filled.clip(median, 5 * median), 20)
