"""Find the areas in which exposure, blur or a moved light could hide damage."""

import numpy as np

from artauth.craquelure.damage.difference import Difference
from artauth.craquelure.damage.illumination import BLUR_SIGMAS, RelitPair
from artauth.craquelure.damage.labels import Label, LabelMap, apply_label
from artauth.craquelure.damage.warping import ColorPair
from artauth.craquelure.filters import (
    FloatArray,
    Mask,
    apply_band_pass,
    apply_blur,
    compute_correlation,
    convert_to_gray,
    dilate_mask,
    erode_mask,
    find_components,
)

_UNDEREXPOSED_LEVEL = 12
_MAX_BRIGHTNESS_NOISE = 0.07
_NOISE_LEVEL = 0.3
_BLUR_WINDOW_SIGMA = 16
_MAX_BLURRED_ENERGY_RATIO = 0.36
_MIN_COARSE_CORRELATION = 0.75
_MIN_ATTENUATION = 1.2
_MIN_BLURRED_AREA = 40**2


def label_hidden_areas(
    pair: ColorPair, relit: RelitPair, difference: Difference, label_map: LabelMap
) -> None:
    """Add the areas that cannot be assessed to `label_map`."""
    grays = [apply_blur(convert_to_gray(image), 8) for image in (pair.reference, pair.query)]
    darker, lighter = np.minimum(*grays), np.maximum(*grays)
    masks = {
        Label.OVEREXPOSURE: dilate_mask(erode_mask(relit.clipped_mask, 2), 3),
        Label.SHADOW: (darker < _UNDEREXPOSED_LEVEL) & (lighter > 2 * darker + 6),
        Label.LIGHTING: difference.brightness_noise > _MAX_BRIGHTNESS_NOISE,
        Label.BLUR: _detect_blur(difference) | (relit.blur_sigma == BLUR_SIGMAS[-1]),
    }
    for label, mask in masks.items():
        apply_label(label_map, mask & pair.overlap_mask, label)


def _detect_blur(difference: Difference) -> Mask:
    """Return where one image lacks the other's fine detail, because it is out of focus."""
    overlap_mask = difference.overlap_mask
    energies = [
        apply_blur(np.square(apply_band_pass(gray, 0.8, 1.6)) * overlap_mask, _BLUR_WINDOW_SIGMA)
        for gray in difference.log_grays
    ]
    # One image may have more noise or compression artifacts, which are not detail.
    floor = np.square(
        _NOISE_LEVEL * np.exp(-apply_blur(difference.log_grays[1], _BLUR_WINDOW_SIGMA))
    )
    ratio = (np.minimum(*energies) + floor) / (np.maximum(*energies) + floor)
    blurred_mask = np.zeros_like(overlap_mask)
    candidate_mask = overlap_mask & (ratio < _MAX_BLURRED_ENERGY_RATIO)
    for box, mask in find_components(candidate_mask, _MIN_BLURRED_AREA, margin=_BLUR_WINDOW_SIGMA):
        expected, query = difference.log_grays
        if _is_softened(expected[box], query[box], mask):
            blurred_mask[box] |= dilate_mask(mask, _BLUR_WINDOW_SIGMA)
    return blurred_mask


def _is_softened(first: FloatArray, second: FloatArray, mask: Mask) -> bool:
    """Return whether one plane has the other's features in `mask`, with a lower fine contrast.

    Retouching removes the coarse detail too, and a new crack leaves older features unchanged.
    """
    coarse, fine = (
        [apply_band_pass(plane, sigma, 2 * sigma)[mask] for plane in (first, second)]
        for sigma in (3, 1.3)
    )
    softer, sharper = sorted(fine, key=np.std)
    is_attenuated = sharper @ softer > _MIN_ATTENUATION * (softer @ softer)
    return bool(is_attenuated and compute_correlation(*coarse) > _MIN_COARSE_CORRELATION)
