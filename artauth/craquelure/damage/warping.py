"""Resample any part of a photograph's reference to the photograph's pixel grid, in color."""

from typing import NamedTuple

import numpy as np

from artauth.craquelure.damage.color_image import ColorImage
from artauth.craquelure.filters import Mask
from artauth.craquelure.matching.warp import Warp, compute_bounds, get_corners
from artauth.imaging.reader import Box, RgbArray

_MAX_OVERSAMPLING = 1.25


class ColorPair(NamedTuple):
    """Two aligned images. `overlap_mask` is where `reference` has pixels of its own."""

    reference: RgbArray
    query: RgbArray
    overlap_mask: Mask


def compute_scaled_size(box: Box, scale: float) -> tuple[int, int]:
    """Return the width and height of `box` after resizing by `scale`."""
    return max(1, round(box.width * scale)), max(1, round(box.height * scale))


def warp_reference(
    reference: ColorImage, warp: Warp, box: Box, scale: float
) -> tuple[RgbArray, Mask]:
    """Return `reference` as it appears in `box` of the photograph at `scale`, and its overlap."""
    shape = compute_scaled_size(box, scale)[::-1]
    corners = warp.map_to_reference(get_corners(box))
    zoom = np.linalg.norm(corners[2:] - corners[:2], axis=1).mean() / np.hypot(*shape)
    margin = 12 * max(1, zoom) + 0.03 * np.ptp(corners, axis=0)
    crop_box = compute_bounds(corners, reference.surface.shape, margin)
    if min(crop_box.width, crop_box.height) == 0:
        return np.zeros((*shape, 3), np.uint8), np.zeros(shape, bool)
    crop_size = compute_scaled_size(crop_box, min(1, _MAX_OVERSAMPLING / zoom))
    return warp.resample(reference.read_region(crop_box, crop_size), crop_box, box, shape)
