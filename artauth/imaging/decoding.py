"""Decode any image source to upright 8-bit sRGB, composited on white."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import openslide
import pyvips
from numpy.typing import NDArray
from PIL import Image

from artauth.errors import UnreadableImageError
from artauth.imaging import signatures
from artauth.imaging.failures import (
    create_decoding_error,
    create_unsupported_error,
    translate_parser_errors,
)
from artauth.imaging.formats.flat import open_with_pillow, open_with_vips
from artauth.imaging.formats.heif import read_nclx_profile
from artauth.imaging.formats.jpeg import is_harmless_warning, open_jpeg
from artauth.imaging.formats.jpeg2000 import open_jpeg2000
from artauth.imaging.formats.memory import open_array, open_pillow_image
from artauth.imaging.formats.slides import (
    is_vendor_slide,
    open_slide,
    reject_multi_file_remote_slide,
)
from artauth.imaging.formats.tiff import open_tiff
from artauth.imaging.limits import MAX_PIXELS
from artauth.imaging.reader import ImageReader, RgbArray
from artauth.io.storage import PathOrUri, StoragePath

logging.getLogger("pyvips").setLevel(logging.ERROR)


type ImageSource = PathOrUri | bytes | Image.Image | NDArray[Any]


def read_image(source: ImageSource, *, size: int | None = None) -> RgbArray:
    """Decode an image as every command does, to an (height, width, 3) array of 8-bit sRGB.

    With `size`, it is Lanczos-resampled to that square, whatever its shape. Raises
    `UnreadableImageError` for a file that is corrupt, truncated or in an unsupported format.
    """
    return open_image(source, lambda image: image.read(size or image.width, size or image.height))


def open_image[Result](source: ImageSource, use: Callable[[ImageReader], Result]) -> Result:
    """Open `source` and return the result of `use` on it. `use` may be called twice.

    Pixels are decoded on demand, so a decoding error can occur anywhere inside `use`. It is raised
    as `UnreadableImageError`, while a storage error stays an `OSError`. So `use` must not let a
    `pyvips.Error` from its own output escape.
    """
    if isinstance(source, np.ndarray | Image.Image):
        try:
            return use(
                open_array(source) if isinstance(source, np.ndarray) else open_pillow_image(source)
            )
        except pyvips.Error as error:
            raise UnreadableImageError(
                f"its colors cannot be converted ({error.detail.strip()})"
            ) from None
    if isinstance(source, bytes):
        if unsupported_format := signatures.detect_unsupported_format(source):
            raise create_unsupported_error(unsupported_format)
        if source and not is_self_contained(source):
            raise UnreadableImageError("not an image in a single-file format that artauth reads")
        with tempfile.TemporaryDirectory(prefix="artauth-image-") as directory:
            (path := Path(directory, "image")).write_bytes(source)
            return _apply_to_file(path, use)
    file = StoragePath.from_uri(source)
    if not file.is_local:
        reject_multi_file_remote_slide(file)
    with file.open_local_copy() as path:
        return _apply_to_file(path, use)


def is_self_contained(content: bytes) -> bool:
    """Return whether `content` is in a single-file format. Some slides reference other files."""
    return signatures.detect_format(content[: signatures.SIGNATURE_BYTES]) is not None


def _apply_to_file[Result](path: Path, use: Callable[[ImageReader], Result]) -> Result:
    try:
        with path.open("rb") as stream:
            header = stream.read(signatures.SIGNATURE_BYTES)
    except PermissionError:
        raise UnreadableImageError("permission denied") from None
    if not header:
        raise UnreadableImageError("the file is empty")
    try:
        try:
            return use(_open_file(path, header, strict_jpeg=True))
        except pyvips.Error as error:
            if not is_harmless_warning(error):
                raise
            return use(_open_file(path, header, strict_jpeg=False))
    except (pyvips.Error, openslide.OpenSlideError) as error:
        raise create_decoding_error(path, error) from None


def _open_file(path: Path, header: bytes, *, strict_jpeg: bool) -> ImageReader:
    if unsupported_format := signatures.detect_unsupported_format(header):
        raise create_unsupported_error(unsupported_format)
    with translate_parser_errors(path):
        match file_format := signatures.detect_format(header):
            case "TIFF" | None if is_vendor_slide(path):
                reader = open_slide(path, is_single_file=file_format == "TIFF")
            case "TIFF":
                reader = open_tiff(path)
            case "JPEG":
                reader = open_jpeg(path, strict=strict_jpeg)
            case "JPEG2000":
                reader = open_jpeg2000(path)
            case "AVIF":
                reader = open_with_vips(path, profile=read_nclx_profile(path))
            case "animated AVIF":
                reader = open_with_pillow(path, "AVIF", profile=read_nclx_profile(path))
            case "HEIF":
                reader = open_with_pillow(path, "HEIF", profile=read_nclx_profile(path))
            case "BMP":
                reader = open_with_pillow(path, "BMP")
            case None if signatures.is_dicom(header):
                raise create_unsupported_error("DICOM other than a whole-slide image")
            case None:
                raise UnreadableImageError("not an image in a format that artauth reads")
            case _:
                reader = open_with_vips(path)
    return reader.check_pixel_limit(MAX_PIXELS, "split it into smaller images")
