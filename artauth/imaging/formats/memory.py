"""Open NumPy arrays and PIL images."""

from functools import partial
from typing import Any

import numpy as np
import pyvips
from numpy.typing import NDArray
from PIL import Image, ImageOps

from artauth.errors import UnreadableImageError
from artauth.imaging.color import ColorModel, SampleLayout, is_in_unit_range
from artauth.imaging.failures import PARSER_ERRORS
from artauth.imaging.formats.heif import create_nclx_profile
from artauth.imaging.reader import ImageReader, create_vips_reader

_MODE_CONVERSIONS = {
    "1": "L", "La": "LA", "P": "RGBA", "PA": "RGBA", "RGBa": "RGBA", "RGBX": "RGB", "YCbCr": "RGB",
    "HSV": "RGB",
}  # fmt: skip
_MODE_MODELS: dict[str, ColorModel] = {"CMYK": "cmyk", "LAB": "lab"}
"""The PIL modes whose color model does not follow from the number of bands."""


def open_array(array: NDArray[Any]) -> ImageReader:
    """Open bool, uint8, uint16 or float (0 to 1) sRGB samples: gray or RGB, then optional alpha."""
    samples = np.asarray(array)[..., None] if array.ndim == 2 else np.asarray(array)
    if samples.ndim != 3 or samples.shape[2] > 4 or not samples.size:
        raise UnreadableImageError(
            f"an array of shape {array.shape} is not an image; pass (height, width) or "
            "(height, width, channels) with at most 4 channels, or a list of such arrays"
        )
    return _create_reader(_convert_samples(samples))


def open_pillow_image(image: Image.Image) -> ImageReader:
    """Open the current frame of `image` with its EXIF orientation and color profile applied."""
    if not image.width or not image.height:
        raise UnreadableImageError(f"a PIL image of size {image.size} has no pixels")
    try:
        return _create_reader(convert_pillow_image(image, create_nclx_profile(image.info)))
    except UnreadableImageError:
        raise
    except (*PARSER_ERRORS, AttributeError) as error:  # Pillow decodes a file on first access.
        raise UnreadableImageError(
            f"the PIL image cannot be loaded ({error}); its file is closed, corrupt or truncated"
        ) from None


def convert_pillow_image(image: Image.Image, profile: bytes | None = None) -> pyvips.Image:
    """Return `image` upright and in sRGB. `profile` replaces the embedded ICC profile."""
    upright = ImageOps.exif_transpose(image)
    transparent_color = upright.info.get("transparency")
    if upright.mode in _MODE_CONVERSIONS:
        upright = upright.convert(_MODE_CONVERSIONS[upright.mode])
    samples = np.atleast_3d(np.asarray(upright))
    if transparent_color is not None and samples.shape[2] in {1, 3} and samples.dtype.kind == "u":
        is_opaque = (samples != transparent_color).any(axis=2)
        alpha = (is_opaque * np.iinfo(samples.dtype).max).astype(samples.dtype)
        samples = np.dstack([samples, alpha])
    profile = profile or image.info.get("icc_profile")
    return _convert_samples(samples, _MODE_MODELS.get(upright.mode), profile)


def _convert_samples(
    samples: NDArray[Any], model: ColorModel | None = None, profile: bytes | None = None
) -> pyvips.Image:
    """Return (height, width, bands) `samples` in sRGB. `model` defaults to gray or RGB."""
    kind, band_count = samples.dtype.kind, samples.shape[2]
    if kind not in "bf" and not (kind == "u" and samples.itemsize <= 2):
        raise UnreadableImageError(
            f"samples of type {samples.dtype} have no defined range; convert them to uint8, "
            "uint16 or floats from 0 to 1"
        )
    if kind == "f" and not is_in_unit_range(samples):
        raise UnreadableImageError(
            f"float samples range from {samples.min():g} to {samples.max():g}; scale them to the "
            "range 0 to 1, or convert them to uint8"
        )
    layout = SampleLayout(
        model or ("gray" if band_count < 3 else "rgb"),
        bit_depth=1 if kind == "b" else 8 * samples.itemsize,
        alpha_index=band_count - 1 if not model and band_count % 2 == 0 else None,
        profile=profile,
    )
    return layout.create_image(samples)


def _create_reader(image: pyvips.Image) -> ImageReader:
    create_box_reader = partial(create_vips_reader, image)
    return ImageReader(image.width, image.height, None, None, create_box_reader)
