"""Open single-resolution images: through libvips, or as an array where libvips lacks a codec."""

import io
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyvips
from numpy.typing import NDArray
from PIL import ExifTags, Image

from artauth.imaging.color import attach_profile, convert_to_srgb
from artauth.imaging.failures import translate_parser_errors
from artauth.imaging.formats.memory import convert_pillow_image
from artauth.imaging.limits import (
    MAX_ARRAY_PIXELS,
    MAX_UNSTREAMED_PIXELS,
    PNG_HEADER_BYTES,
    check_png_size,
    check_untiled_size,
)
from artauth.imaging.reader import BoxReader, ImageReader, create_vips_reader

# Pillow warns at half of its limit, and still raises at the limit itself.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

_STREAMED_FORMATS = {"JPEG", "PNG", "TIFF"}


def load_vips_image(source: Path | bytes, *, fail_on: str, **options: object) -> pyvips.Image:
    """Read the header of a file or buffer with libvips, and check the size that it claims."""
    if isinstance(source, Path):  # Unlike a file name, a `Source` has no bracketed loader options.
        vips_source, byte_count = pyvips.Source.new_from_file(str(source)), source.stat().st_size
    else:
        vips_source, byte_count = pyvips.Source.new_from_memory(source), len(source)
    image = pyvips.Image.new_from_source(vips_source, "", fail_on=fail_on, **options)
    check_untiled_size(image.width, image.height, byte_count, _get_format(image))
    if _get_format(image) == "PNG":
        with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as stream:
            check_png_size(stream.read(PNG_HEADER_BYTES), byte_count)
    return image


def open_with_vips(
    source: Path | bytes,
    *,
    fail_on: str = "error",
    profile: bytes | None = None,
    options: dict[str, int] | None = None,
) -> ImageReader:
    """Open JPEG, PNG, WebP, GIF, AVIF or TIFF in strips, passing `options` to libvips's loader.

    `profile` replaces the embedded ICC profile.
    """
    load_image = partial(load_vips_image, source, fail_on=fail_on, **options or {})
    header = load_image(access="sequential")
    orientation = int(header.get("orientation")) if header.get_typeof("orientation") else 1
    size = (header.height, header.width) if orientation >= 5 else (header.width, header.height)
    file_format = _get_format(header)
    unread_images = [header]

    def load_upright_image(**shrink_option: Any) -> pyvips.Image:
        if orientation != 1:
            return load_image(access="random", **shrink_option).autorot()
        if unread_images and not shrink_option:
            return unread_images.pop()
        return load_image(access="sequential", **shrink_option)

    def create_reader(width: int, height: int) -> BoxReader:
        # libjpeg can downscale as it decodes. Keep twice the target size, or the result aliases.
        max_shrink = min(size[0] / width, size[1] / height) / 2 if file_format == "JPEG" else 1
        factors = [factor for factor in (2, 4, 8) if factor <= max_shrink]
        image = load_upright_image(shrink=max(factors)) if factors else load_upright_image()
        return create_vips_reader(convert_to_srgb(attach_profile(image, profile)), width, height)

    def read_opacity(width: int, height: int) -> NDArray[np.float32]:
        image = load_upright_image()
        alpha = image[image.bands - 1].cast("float") / (65535 if image.format == "ushort" else 255)
        resized = alpha.resize(width / alpha.width, vscale=height / alpha.height, kernel="linear")
        return np.asarray(resized.numpy(), np.float32).reshape(height, width)

    reader = ImageReader(
        *size, None, None, create_reader, read_opacity if header.hasalpha() else None
    )
    if (
        orientation == 1
        and file_format in _STREAMED_FORMATS
        and not header.get_typeof("interlaced")
    ):
        return reader
    return reader.check_pixel_limit(
        MAX_UNSTREAMED_PIXELS, "save it upright, as a baseline JPEG or a TIFF"
    )


def open_with_pillow(
    path: Path, file_format: str, *, page_index: int | None = None, profile: bytes | None = None
) -> ImageReader:
    """Open HEIF, animated AVIF, BMP or old-style JPEG TIFF. `profile` replaces the embedded one."""

    def open_page() -> Image.Image:
        file = Image.open(path, formats=[file_format])
        if page_index is not None:
            file.seek(page_index)
        return file

    def decode_image() -> pyvips.Image:
        with open_page() as file:
            return convert_pillow_image(file, profile)

    with open_page() as header:
        width, height = header.size
        # Pillow's other plug-ins report the upright size.
        if file_format == "AVIF" and header.getexif().get(ExifTags.Base.Orientation, 1) >= 5:
            width, height = height, width
    return open_lazily(path, file_format, (width, height), decode_image)


def open_lazily(
    path: Path, file_format: str, size: tuple[int, int], decode_image: Callable[[], pyvips.Image]
) -> ImageReader:
    """Return an image of `size` that calls `decode_image` once, when pixels are first read."""
    check_untiled_size(*size, path.stat().st_size, file_format)
    get_image = cache(decode_image)

    def create_reader(width: int, height: int) -> BoxReader:
        with translate_parser_errors(path):
            return create_vips_reader(get_image(), width, height)

    reader = ImageReader(*size, mpp=None, tile_size=None, create_box_reader=create_reader)
    return reader.check_pixel_limit(MAX_ARRAY_PIXELS, "save it as a TIFF")


def _get_format(image: pyvips.Image) -> str:
    """Return the format's name, from a loader name such as `jpegload_source`."""
    return str(image.get("vips-loader")).partition("load")[0].upper()
