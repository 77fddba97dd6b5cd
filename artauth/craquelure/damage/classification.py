"""Decide whether a changed patch is damage or light.

Light preserves the paint's texture, and hardly changes its hue. A stain preserves the texture and
changes the color. A loss replaces the texture, and has a sharp edge that only one image shows.
"""

import numpy as np

from artauth.craquelure.damage.difference import Noise
from artauth.craquelure.damage.evidence import PatchEvidence
from artauth.craquelure.damage.labels import Label

MIN_BRIGHTNESS_CHANGE = 0.1
BRIGHTNESS_SNR = 8
MIN_CHROMA_CHANGE = 0.08
MIN_LARGE_AREA = 400

_MIN_RELIT_AREA = 100
_MIN_SHADOW_AREA = 1000
_MIN_CHROMA_SNR = 4
_SHADOW_TINT = 0.2
"""The change of chromaticity per unit of log brightness that ambient light in a shadow explains."""
_TINT_PER_RELIEF = 8
_TINT_TOLERANCE = 0.035
_SNR_PER_RELIEF = 700
_MAX_RELIEF_CONTRAST = 1.4
_AREA_PER_RELIEF = 10_000
_MAX_SMALL_PATCH_RELIEF = 0.01
_MAX_SHIFT_DEPENDENCE = 0.5
_MAX_PAINT_DEPENDENCE = 0.48
_DEPENDENCE_PER_RELIEF = 10
_MAX_AMPLIFICATION = 0.75
_MAX_SHARED_EDGE_FRACTION = 0.5
_MAX_BORDER_FRACTION = 0.1
_MIN_SHARPNESS = 0.55
_MIN_COLORED_SHARPNESS = 0.4
_MAX_CLEAN_HALO = 0.12
_MIN_CLEAN_SHARPNESS = 0.3
_MAX_HALO = 0.25
_MAX_SATURATED_FRACTION = 0.1
_MIN_SATURATED_HALO = 0.06
_MIN_TEXTURE_CORRELATION = 0.55
_MIN_TEXTURE_GAIN = 0.3
_MIN_FADING = 0.04
_MIN_CRACK_LENGTH = 36
_MIN_CRACK_ASPECT_RATIO = 5
_MIN_HAIRLINE_ASPECT_RATIO = 3.5


def classify_patch(patch: PatchEvidence, noise: Noise, *, is_smoothed: bool) -> Label:
    """Return the kind of damage, or else the nuisance that explains the patch."""
    if patch.shift_dependence > _MAX_SHIFT_DEPENDENCE:
        return Label.MISALIGNMENT
    tint = (_SHADOW_TINT + _TINT_PER_RELIEF * noise.relief) * abs(patch.brightness)
    min_chroma = max(MIN_CHROMA_CHANGE, _MIN_CHROMA_SNR * noise.chroma)
    if patch.border_fraction > _MAX_BORDER_FRACTION and patch.area < MIN_LARGE_AREA:
        min_chroma *= 3  # Lenses have color fringes there, and the alignment is extrapolated.
    is_colored = patch.chroma > max(min_chroma, tint + _TINT_TOLERANCE)
    keeps_texture = (
        patch.texture_correlation > _MIN_TEXTURE_CORRELATION
        and patch.texture_gain > _MIN_TEXTURE_GAIN
    )
    min_sharpness = _MIN_COLORED_SHARPNESS if is_colored else _MIN_SHARPNESS
    has_clean_edge = patch.halo < _MAX_CLEAN_HALO and patch.sharpness > _MIN_CLEAN_SHARPNESS
    is_sharp = (patch.sharpness > min_sharpness or has_clean_edge) and not is_smoothed
    if _is_glare(patch, noise, is_sharp=is_sharp, keeps_texture=keeps_texture):
        return Label.GLARE
    is_amplified = min(patch.pattern_correlation, patch.paint_dependence) > _MAX_AMPLIFICATION
    if is_amplified or patch.shared_edge_fraction > _MAX_SHARED_EDGE_FRACTION:
        return Label.LIGHTING  # One paint reflects the light differently, as gold leaf does.
    if is_sharp and not keeps_texture:
        return _classify_opaque_patch(patch, noise, is_colored=is_colored)
    if not is_colored:
        return Label.SHADOW
    # Two cameras or lamps can render one paint differently, and relief tints its own shadows.
    max_dependence = max(0.35, _MAX_PAINT_DEPENDENCE - _DEPENDENCE_PER_RELIEF * noise.relief)
    follows_paint = max(patch.paint_dependence, patch.shared_edge_fraction) > max_dependence
    is_relief = (
        noise.relief > 0
        and not keeps_texture
        and patch.chroma < (2 + 100 * noise.relief) * min_chroma
    )
    if is_relief or (follows_paint and not is_sharp):
        return Label.LIGHTING
    return Label.DISCOLORATION if patch.brightness > _MIN_FADING else Label.STAIN


def _is_glare(patch: PatchEvidence, noise: Noise, *, is_sharp: bool, keeps_texture: bool) -> bool:
    """Return whether white light was added to either image."""
    contrast = abs(patch.brightness)
    # Glare lowers the contrast of the texture, which neither a shadow nor a stain does.
    min_gain = np.exp(0.1 + 1.2 * min(contrast, 0.5))
    if patch.brightness < 0:
        return patch.is_whitened and keeps_texture and patch.texture_gain > min_gain
    is_veiled = patch.texture_gain < 1 / min_gain
    if not is_sharp:  # Saturation of one channel can change the hue.
        is_sheen = patch.is_whitened and (bool(noise.relief) or not keeps_texture)
        return is_sheen or (is_veiled and contrast > MIN_BRIGHTNESS_CHANGE)
    has_saturated_halo = (
        patch.saturated_fraction > _MAX_SATURATED_FRACTION
        and patch.halo * contrast > _MIN_SATURATED_HALO
    )
    has_halo = patch.halo > _MAX_HALO or has_saturated_halo
    return patch.is_whitened and (is_veiled if keeps_texture else has_halo)


def _classify_opaque_patch(patch: PatchEvidence, noise: Noise, *, is_colored: bool) -> Label:
    """Classify a patch that has a sharp edge, and shows none of the paint's texture."""
    # Under a moved light, relief casts small shadows and glints with sharp edges.
    is_small = patch.area < max(_MIN_RELIT_AREA, _AREA_PER_RELIEF * noise.relief)
    min_contrast = (BRIGHTNESS_SNR + _SNR_PER_RELIEF * noise.relief) * noise.brightness
    is_shadow_edge = patch.shading_step > 1.5 * abs(patch.brightness)
    # What casts a shadow is out of view. A lighter patch may be a shadow in the reference.
    is_shadow_like = not is_colored and (patch.brightness < 0 or patch.area > _MIN_SHADOW_AREA)
    is_on_border = patch.border_fraction > _MAX_BORDER_FRACTION
    is_cast_shadow = is_shadow_edge or (is_on_border and is_shadow_like)
    if is_colored and not (patch.is_whitened and noise.relief):
        is_light = is_small and noise.relief > _MAX_SMALL_PATCH_RELIEF
    else:
        is_relief = noise.relief > 0 and (is_small or abs(patch.brightness) < min_contrast)
        is_light = is_relief or is_cast_shadow
    is_extreme = abs(patch.brightness) > _MAX_RELIEF_CONTRAST and patch.area >= _MIN_RELIT_AREA
    if is_light and (is_cast_shadow or not is_extreme):
        return Label.LIGHTING if patch.brightness > 0 else Label.SHADOW
    is_long = patch.area * patch.aspect_ratio > _MIN_CRACK_LENGTH**2
    if is_long and patch.aspect_ratio > _MIN_CRACK_ASPECT_RATIO:
        if patch.is_in_query:
            return Label.NEW_CRACK
        is_washed_out = patch.saturated_fraction > _MAX_SATURATED_FRACTION
        return Label.OVEREXPOSURE if is_washed_out else Label.MISSING_CRACK
    if patch.is_hairline and patch.aspect_ratio > _MIN_HAIRLINE_ASPECT_RATIO and not is_colored:
        return Label.LIGHTING  # Unless `label_cracks` finds that it is part of a crack.
    return Label.LOSS
