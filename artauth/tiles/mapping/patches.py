"""Assemble the logits of tiles' patches into one raster, and denoise it without blurring edges."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.imaging.reader import RgbArray
from artauth.tiles.grid import Grid
from artauth.tiles.selection import Tiles

type Logits = NDArray[np.float32]

_SMOOTHING_STRENGTH = 2.0
_EDGE_SENSITIVITY = 1.2
_MIN_EDGE_WEIGHT = 0.1
_ITERATION_COUNT = 100


def average_patch_logits(grid: Grid, tiles: Tiles, patch_logits: Logits) -> Logits:
    """Return the mean of the (tile, row, column) `patch_logits` at each patch of the whole image.

    The result is (row, column), with NaN where no tile covers it.
    """
    side = patch_logits.shape[-1]
    patch_size = grid.size / side
    height, width = round(grid.height / patch_size), round(grid.width / patch_size)
    tops = np.rint(tiles["y"] / patch_size).astype(int).clip(max=height - side)
    lefts = np.rint(tiles["x"] / patch_size).astype(int).clip(max=width - side)
    sums, counts = np.zeros((2, height, width), np.float32)
    for top, left, logits in zip(tops, lefts, patch_logits, strict=True):
        sums[top : top + side, left : left + side] += logits
        counts[top : top + side, left : left + side] += 1
    return np.asarray(sums / np.where(counts > 0, counts, np.nan), np.float32)


def smooth_logits(logits: Logits, pixels: RgbArray) -> Logits:
    """Return `logits` after total variation denoising that is weaker across edges in `pixels`.

    It solves the dual problem by the fast gradient projection of Beck and Teboulle (2009). The
    dual variables are the flows between vertical and between horizontal neighbors.
    """
    is_scored = np.isfinite(logits)
    observed = np.nan_to_num(logits)
    bounds = _SMOOTHING_STRENGTH * _compute_edge_weights(pixels, is_scored)

    def apply_flows(flows: Logits) -> Logits:
        outflows = np.roll(flows[0], 1, 0) + np.roll(flows[1], 1, 1)
        return np.asarray(observed + flows.sum(axis=0) - outflows)

    flows = extrapolated = np.zeros_like(bounds)
    for iteration in range(_ITERATION_COUNT):
        gradient = _compute_differences(apply_flows(extrapolated))
        previous, flows = flows, (extrapolated + gradient / 8).clip(-bounds, bounds)
        extrapolated = flows + iteration / (iteration + 3) * (flows - previous)
    return np.where(is_scored, apply_flows(flows), np.nan)


def _compute_edge_weights(pixels: RgbArray, is_scored: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Return the (axis, row, column) weight between each patch and the next one along an axis.

    It is about 1 at the median color difference, and 0 next to the border or an unscored patch.
    """
    lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB).astype(np.float32)
    colors = cv2.resize(lab, is_scored.shape[::-1], interpolation=cv2.INTER_AREA)
    padded = np.pad(
        np.where(is_scored[..., None], colors, math.nan),
        ((0, 1), (0, 1), (0, 0)),
        constant_values=math.nan,
    )
    distances = np.linalg.norm(_compute_differences(padded), axis=-1)[:, :-1, :-1]
    if np.isnan(distances).all():
        return np.zeros_like(distances)
    contrasts = np.sqrt(distances / (np.nanmedian(distances) + 1))
    weights = np.exp(_EDGE_SENSITIVITY * (1 - contrasts)).clip(min=_MIN_EDGE_WEIGHT)
    return np.asarray(np.nan_to_num(weights), np.float32)


def _compute_differences(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the cyclic forward differences along the first two axes, stacked."""
    return np.stack([np.roll(values, -1, axis) - values for axis in (0, 1)])
