"""Convert decoded samples of any depth and color space to 8-bit sRGB on white."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pyvips
from numpy.typing import NDArray
from PIL import Image

from artauth.errors import UnreadableImageError
from artauth.imaging.failures import create_unsupported_error
from artauth.imaging.reader import RgbArray

type ColorModel = Literal[
    "gray", "inverted gray", "palette", "rgb", "ycbcr", "cmyk", "lab", "icc lab", "float lab"
]

COLOR_BAND_COUNTS: dict[ColorModel, int] = {
    "gray": 1, "inverted gray": 1, "palette": 1, "rgb": 3, "ycbcr": 3, "cmyk": 4, "lab": 3,
    "icc lab": 3, "float lab": 3,
}  # fmt: skip

_PROFILE_FIELD = "icc-profile-data"
_DEVICE_INDEPENDENT_SPACES = {"lab", "labs", "labq", "xyz"}
_INTERPRETATIONS = {1: ("b-w", "grey16"), 3: ("srgb", "rgb16"), 4: ("cmyk", "cmyk")}
"""The libvips interpretations of 8-bit and 16-bit samples, by the number of color bands."""
_FLOAT_TOLERANCE = 0.25
"""Resampling and sharpening overshoot the range 0 to 1 by up to this much."""


@dataclass(frozen=True, eq=False)
class SampleLayout:
    """How to interpret an array of (height, width, bands) samples.

    Attributes:
        model: The color bands come first. Other bands, except `alpha_index`, are dropped.
        bit_depth: The number of significant bits of integer samples. Floats range from 0 to 1.
        palette: For the model "palette", an array of (entries, 3) 8-bit colors.
    """

    model: ColorModel
    bit_depth: int = 8
    alpha_index: int | None = None
    is_premultiplied: bool = False
    profile: bytes | None = None
    palette: RgbArray | None = None

    def create_image(self, samples: NDArray[Any]) -> pyvips.Image:
        """Return `samples` as a libvips image in 8-bit sRGB."""
        colors = samples[..., : COLOR_BAND_COUNTS[self.model]]
        if self.palette is not None:
            colors = self.palette[colors[..., 0].astype(np.uint16)]
        elif self.model == "float lab":
            colors = _convert_float_lab(colors)
        else:
            colors = _scale_samples(colors, self.bit_depth)
        alpha = None
        if self.alpha_index is not None:
            alpha = _scale_samples(samples[..., self.alpha_index, None], self.bit_depth)
            if self.is_premultiplied:
                colors = _unpremultiply_colors(colors, alpha)

        profile = self.profile
        if self.model == "inverted gray":
            colors = ~colors
        elif self.model == "ycbcr":
            colors = _convert_ycbcr(colors)
        elif self.model in {"lab", "icc lab"}:
            colors, profile = _convert_lab(colors, has_signed_chroma=self.model == "lab"), None
        elif self.model == "cmyk" and alpha is not None:  # libvips mis-scales CMYK's 16-bit alpha.
            opaque_layout = SampleLayout("cmyk", 8 * colors.itemsize, profile=profile)
            colors, profile = opaque_layout.convert_samples(colors), None
        interpretation = _INTERPRETATIONS[colors.shape[2]][colors.itemsize - 1]
        if alpha is not None:
            alpha = alpha >> 8 if alpha.itemsize > colors.itemsize else alpha
            colors = np.dstack([colors, alpha.astype(colors.dtype)])
        image = pyvips.Image.new_from_array(colors, interpretation=interpretation)
        return convert_to_srgb(attach_profile(image, profile))

    def convert_samples(self, samples: NDArray[Any]) -> RgbArray:
        """Return `samples` as an array in 8-bit sRGB."""
        if (self.model, self.bit_depth, samples.shape[2], self.profile) == ("rgb", 8, 3, None):
            return samples
        return np.asarray(self.create_image(samples).numpy()).reshape(*samples.shape[:2], 3)


def convert_to_srgb(image: pyvips.Image) -> pyvips.Image:
    """Return three bands of 8-bit sRGB: profile applied, depth scaled, composited on white."""
    space = image.interpretation
    if space in _DEVICE_INDEPENDENT_SPACES or not image.get_typeof(_PROFILE_FIELD):
        image = image if space == "srgb" else image.colourspace("srgb")
    elif space != "srgb" or not _is_srgb(image.get(_PROFILE_FIELD)):
        image = _apply_profile(image)
    if image.bands == 4:
        image = image.flatten(background=255)
    return image if image.bands == 3 else image[:3]


def attach_profile(image: pyvips.Image, profile: bytes | None) -> pyvips.Image:
    """Return `image` with the ICC `profile`, or unchanged if `profile` is None."""
    if profile:
        image = image.copy()
        image.set_type(pyvips.GValue.blob_type, _PROFILE_FIELD, profile)
    return image


def is_in_unit_range(samples: NDArray[Any]) -> bool:
    """Return whether float `samples` are from 0 to 1, within `_FLOAT_TOLERANCE`, and not NaN."""
    return bool(samples.min() >= -_FLOAT_TOLERANCE and samples.max() <= 1 + _FLOAT_TOLERANCE)


def _scale_samples(samples: NDArray[Any], bit_depth: int) -> NDArray[Any]:
    """Return `samples` scaled to the full range of uint8, or of uint16 if `bit_depth` exceeds 8."""
    if samples.dtype.kind == "f":
        if not is_in_unit_range(samples):
            raise create_unsupported_error("a floating-point sample outside the range 0 to 1")
        return np.asarray(np.rint(samples.astype(np.float32).clip(0, 1) * 65535), np.uint16)
    dtype = np.uint8 if bit_depth <= 8 else np.uint16
    if bit_depth in {8, 16}:
        return samples.astype(dtype, copy=False)
    if (max_sample := int(samples.max())) >= 2**bit_depth:
        raise UnreadableImageError(
            f"its header states {bit_depth} bits per sample, but it has the value {max_sample:,}; "
            "export it as 8- or 16-bit RGB TIFF"
        )
    scale = np.float32(np.iinfo(dtype).max / (2**bit_depth - 1))
    return np.asarray(np.rint(samples * scale).clip(0, np.iinfo(dtype).max), dtype)


def _unpremultiply_colors(colors: NDArray[Any], alpha: NDArray[Any]) -> NDArray[Any]:
    max_value = np.iinfo(colors.dtype).max
    straight = colors * (np.float32(max_value) / np.maximum(alpha, 1))
    return np.asarray(np.rint(straight).clip(0, max_value), colors.dtype)


def _convert_ycbcr(samples: NDArray[Any]) -> RgbArray:
    """Convert full-range YCbCr with the coefficients of Rec. 601."""
    data = (samples >> 8 * (samples.itemsize - 1)).astype(np.uint8).tobytes()
    return np.asarray(Image.frombytes("YCbCr", samples.shape[1::-1], data).convert("RGB"))


def _convert_lab(samples: NDArray[Any], *, has_signed_chroma: bool) -> RgbArray:
    """Convert TIFF's Lab, whose white point is D50 as in ICC. `colourspace` would assume D65."""
    chroma_scale = 256 ** (samples.itemsize - 1)
    lightness = samples[..., :1] * np.float32(100 / np.iinfo(samples.dtype).max)
    if has_signed_chroma:
        chroma = samples[..., 1:].astype(f"i{samples.itemsize}") / np.float32(chroma_scale)
    else:
        chroma = samples[..., 1:] / np.float32(chroma_scale) - 128
    lab = pyvips.Image.new_from_array(np.dstack([lightness, chroma]), interpretation="lab")
    srgb = lab.icc_export(output_profile="srgb", pcs="lab", intent="relative")
    return np.asarray(srgb.numpy()).reshape(samples.shape)


def _convert_float_lab(samples: NDArray[Any]) -> RgbArray:
    """Convert unscaled Lab floats with a D65 white point, as libvips writes them."""
    lab = pyvips.Image.new_from_array(samples.astype(np.float32), interpretation="lab")
    return np.asarray(lab.colourspace("srgb").numpy()).reshape(samples.shape)


def _apply_profile(image: pyvips.Image) -> pyvips.Image:
    return image.icc_transform(
        "srgb", embedded=True, intent="relative", black_point_compensation=True, depth=8
    )


@lru_cache(maxsize=32)
def _is_srgb(profile: bytes) -> bool:
    """Return whether `profile` equals sRGB. Applying it would only add time and rounding noise."""
    levels = np.arange(0, 256, 17, dtype=np.uint8)
    colors = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(64, 64, 3)
    chart = attach_profile(pyvips.Image.new_from_array(colors, interpretation="srgb"), profile)
    return bool((_apply_profile(chart) - chart).abs().max() <= 2)
