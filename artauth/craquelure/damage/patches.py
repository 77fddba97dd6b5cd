"""Find and outline the areas that differ by more than the noise around them."""

from collections.abc import Iterator

import numpy as np

from artauth.craquelure.damage.classification import (
    BRIGHTNESS_SNR,
    MIN_BRIGHTNESS_CHANGE,
    MIN_CHROMA_CHANGE,
    MIN_LARGE_AREA,
    classify_patch,
)
from artauth.craquelure.damage.difference import Difference, compute_chroma_distance
from artauth.craquelure.damage.evidence import PATCH_MARGIN, measure_patch
from artauth.craquelure.damage.labels import MIN_FINDING_LABEL, Label, LabelMap, apply_label
from artauth.craquelure.filters import (
    FloatArray,
    Mask,
    Slices,
    apply_blur,
    dilate_mask,
    erode_mask,
    filter_long_components,
    find_components,
)

_MIN_GRAY_LEVEL_CHANGE = 12
_CHROMA_SNR = 6
_MIN_STAIN_CHROMA_CHANGE = 0.045
_STAIN_SNR = 4.5
_STAIN_SIGMA = 4

_MIN_SMALL_AREA = 30
_CLOSING_RADIUS = 4


def label_patches(
    difference: Difference, label_map: LabelMap, min_area: int = _MIN_SMALL_AREA
) -> None:
    """Add the losses, stains, shadows and glare of `min_area` pixels or more to `label_map`."""
    level = np.exp(np.maximum(*(color[..., 0] for color in difference.colors)))
    min_brightness = np.maximum(MIN_BRIGHTNESS_CHANGE, _MIN_GRAY_LEVEL_CHANGE / level)
    min_brightness = np.maximum(min_brightness, BRIGHTNESS_SNR * difference.brightness_noise)
    min_chroma = np.maximum(MIN_CHROMA_CHANGE, _CHROMA_SNR * difference.chroma_noise)
    large_area = max(min_area, MIN_LARGE_AREA)
    for residual, area in (difference.residual, large_area), (difference.local_residual, min_area):
        changed_mask = np.abs(residual[..., 0]) > min_brightness
        changed_mask |= compute_chroma_distance(residual) > min_chroma
        changed_mask &= difference.overlap_mask & ~dilate_mask(label_map >= Label.GLARE, 4)
        _label_components(difference, residual, changed_mask, area, label_map)

    # Smoothing reveals a faint stain. Brightness is no evidence of one, since shadows are soft too.
    search_mask = difference.overlap_mask & ~dilate_mask(label_map > Label.STAIN, 4)
    if search_mask[::3, ::3].any():
        residual = apply_blur(difference.residual * search_mask[..., None], _STAIN_SIGMA)
        chroma = compute_chroma_distance(residual)
        noise = float(np.median(chroma[::3, ::3][search_mask[::3, ::3]]))
        changed_mask = search_mask & (chroma > max(_MIN_STAIN_CHROMA_CHANGE, _STAIN_SNR * noise))
        _label_components(
            difference, residual, changed_mask, large_area, label_map, is_smoothed=True
        )


def _label_components(
    difference: Difference,
    residual: FloatArray,
    changed_mask: Mask,
    min_area: int,
    label_map: LabelMap,
    *,
    is_smoothed: bool = False,
) -> None:
    """Classify each component of `changed_mask`, and add it to `label_map`."""
    for box, component, mask in _outline_components(residual, changed_mask, min_area):
        mask &= difference.overlap_mask[box]
        if not mask.any():
            continue
        evidence = measure_patch(difference, residual[box], box, mask)
        label = classify_patch(evidence, difference.measure_noise(box), is_smoothed=is_smoothed)
        is_crack = label in {Label.NEW_CRACK, Label.MISSING_CRACK}
        if is_crack and np.mean(label_map[box][mask] == Label.BLUR) > 0.5:
            continue
        if label < MIN_FINDING_LABEL:  # Light hides damage in its penumbra too.
            mask = component & difference.overlap_mask[box]
        apply_label(label_map[box], mask, label)


def _outline_components(
    residual: FloatArray, changed_mask: Mask, min_area: int
) -> Iterator[tuple[Slices, Mask, Mask]]:
    """Yield each component's box, its mask, and its mask at half of its median contrast."""
    changed_mask = dilate_mask(erode_mask(changed_mask, 2), 2)  # Removes misaligned edges.
    for box, component in find_components(_close_mask(changed_mask), min_area, margin=PATCH_MARGIN):
        contrast = np.linalg.norm(residual[box], axis=2)
        threshold = np.median(contrast[component & changed_mask[box]]) / 2
        seeds = component & changed_mask[box]
        yield box, component, _close_mask(filter_long_components(contrast > threshold, 0, seeds))


def _close_mask(mask: Mask) -> Mask:
    """Fill the gaps where old cracks cross a patch, since those pixels have not changed."""
    return erode_mask(dilate_mask(mask, _CLOSING_RADIUS), _CLOSING_RADIUS)
