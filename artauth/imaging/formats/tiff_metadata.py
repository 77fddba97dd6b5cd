"""Find a TIFF's master image, the pages that hold its channels, and its stated scale."""

import math
import re
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from artauth.errors import TooLargeError, UnreadableImageError
from artauth.imaging.failures import create_unsupported_error
from artauth.imaging.limits import MAX_TILED_SIDE, check_claimed_size

NON_MICROSCOPY_KINDS = {"generic", "uniform", "shaped", "geotiff"}
"""The kinds of series whose layout tifffile infers from the pages, and not from metadata."""

_PREVIEW_NAME = re.compile(
    r"(?<![a-z])(label|macro|overview|preview|thumbnail)([ _-]?image)?[\W_\d]*$", re.IGNORECASE
)
_MIN_UNFLAGGED_PREVIEW_RATIO = 4
_MAX_THUMBNAIL_SIDE = 256
_MAX_PAGE_AREA_RATIO = 2
"""The pages of one scanned document differ in area by less than this."""
_RAW_PHOTOMETRICS = {PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW}
_PRIMARY_COLORS = [0xFF0000, 0x00FF00, 0x0000FF]

_MICROMETERS_PER_INCH = 25_400
_MICROMETERS_PER_OME_UNIT = {
    "Å": 1e-4, "nm": 1e-3, "µm": 1.0, "μm": 1.0, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6,
    "in": _MICROMETERS_PER_INCH,
}  # fmt: skip
_MICROMETERS_PER_RESOLUTION_UNIT = {2: _MICROMETERS_PER_INCH, 3: 10_000}
_MAX_TRUSTED_TAG_MPP = 5.0
"""Cameras and editors write 72 or 300 dpi whatever the subject; only a microscope writes 5,000."""
_MAX_PIXEL_ANISOTROPY = 0.02
_APERIO_MPP = re.compile(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)")
_METRIC_DPI_FACTOR = 127
"""An inch is 127 x 200 micrometers, so a round metric scale is a multiple of this many dpi."""
_DPI_TOLERANCE = 0.015
"""The rounding error of a print resolution that is stored in hundredths of a pixel per cm."""


def select_master_series(tiff: tifffile.TiffFile) -> tifffile.TiffPageSeries:
    """Return the first series that is no mask, or the largest if that one is its preview.

    Raise `UnreadableImageError` for camera raw, or if either of the two may be the master.
    """
    if not tiff.series:
        raise ValueError("no image file directory")
    if tiff.is_dng or any(s.keyframe.photometric in _RAW_PHOTOMETRICS for s in tiff.series):
        raise create_unsupported_error("camera raw")
    first = tiff.series[0]
    # tifffile falls back to the pages that remain, which would give one channel as gray.
    channel_count = (tiff.imagej_metadata or {}).get("channels", 1)
    if first.kind in NON_MICROSCOPY_KINDS and channel_count > first.keyframe.samplesperpixel:
        raise ValueError("ImageJ channels are missing")
    images = [s for s in tiff.series if s.keyframe.photometric != PHOTOMETRIC.MASK] or tiff.series
    largest = max(images, key=_count_pixels)
    master = largest if _is_preview(images[0], largest) else images[0]
    if _is_much_larger(largest, master):
        sizes = [f"{s.keyframe.imagewidth} x {s.keyframe.imagelength}" for s in (master, largest)]
        raise UnreadableImageError(
            f"it holds an image of {sizes[0]} pixels and then one of {sizes[1]}, and does not mark "
            "either as a preview; save the intended image as a file of its own"
        )
    _check_size(master.keyframe)
    return master


def select_levels(series: tifffile.TiffPageSeries) -> list[tifffile.TiffPageSeries]:
    """Return `series` and the reduced levels that the file marks as such, largest first.

    tifffile also takes any later page of half the size for a level, whatever it shows.
    """
    return [
        level
        for index, level in enumerate(series.levels)
        if index == 0
        or series.kind not in NON_MICROSCOPY_KINDS
        or level.keyframe.is_reduced
        or level.keyframe.is_subifd
    ]


def _count_pixels(series: tifffile.TiffPageSeries) -> int:
    return series.keyframe.imagewidth * series.keyframe.imagelength


def _has_thumbnail_size(series: tifffile.TiffPageSeries) -> bool:
    return max(series.keyframe.imagewidth, series.keyframe.imagelength) <= _MAX_THUMBNAIL_SIDE


def _is_much_larger(series: tifffile.TiffPageSeries, other: tifffile.TiffPageSeries) -> bool:
    """Return whether `series` is large enough for `other` to be its preview."""
    max_page_pixels = _MAX_PAGE_AREA_RATIO * _count_pixels(other)
    return _count_pixels(series) > max_page_pixels and not _has_thumbnail_size(series)


def _is_preview(series: tifffile.TiffPageSeries, largest: tifffile.TiffPageSeries) -> bool:
    page, largest_page = series.keyframe, largest.keyframe
    ratio = largest_page.imagewidth / page.imagewidth
    is_same_shape = abs(largest_page.imagelength / ratio - page.imagelength) <= 1.5
    return bool(
        page.is_reduced
        or largest_page.is_subifd
        or _PREVIEW_NAME.search(series.name)
        or (is_same_shape and ratio >= _MIN_UNFLAGGED_PREVIEW_RATIO)
        or (_has_thumbnail_size(series) and _is_much_larger(largest, series))
    )


def _check_size(page: tifffile.TiffPage) -> None:
    """Reject an implausible size, before tifffile allocates a coordinate per row and column."""
    is_dense = page.compression == COMPRESSION.NONE and all(page.databytecounts)
    file_format = "uncompressed TIFF" if is_dense else "TIFF"
    check_claimed_size(page.imagewidth, page.imagelength, page.parent.filehandle.size, file_format)
    if max(page.imagewidth, page.imagelength) > MAX_TILED_SIDE:
        raise TooLargeError(
            f"a side exceeds {MAX_TILED_SIDE:,} pixels; split it into smaller images"
        )


def get_channel_page_indices(series: tifffile.TiffPageSeries) -> list[int]:
    """Return the index in `series` of each channel's page, at the first depth and time point."""
    stride = series.size // series.keyframe.size
    for axis, length in zip(series.axes, series.shape, strict=True):
        if stride <= 1:  # The remaining axes are inside a page.
            break
        stride //= length
        if axis == "C":
            return [channel * stride for channel in range(length)]
    return [0]


def get_rgb_order(tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> list[int]:
    """Return the indices of the red, green and blue channel: as stated, or else as stored."""
    colors = []
    if (pixels := _find_ome_pixels(tiff, series)) is not None:
        channels = pixels.findall("{*}Channel")  # Color is RGBA, in a signed 32-bit integer.
        colors = [int(channel.get("Color", -1)) >> 8 & 0xFFFFFF for channel in channels]
    elif tiff.imagej_metadata:
        tables = tiff.imagej_metadata.get("LUTs", [])
        colors = [int.from_bytes(np.asarray(table, np.uint8)[:, -1].tobytes()) for table in tables]
    if sorted(colors) != sorted(_PRIMARY_COLORS):
        return [0, 1, 2]
    return [colors.index(color) for color in _PRIMARY_COLORS]


def get_bit_depth(series: tifffile.TiffPageSeries) -> int:
    """Return the significant bits per sample, which may be fewer than the 16 that are stored."""
    page = series.keyframe
    if (
        page.dtype != np.uint16
        or page.bitspersample != 16
        or page.photometric not in {PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB}
    ):
        return page.bitspersample
    max_value = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    # Some writers store the largest value that occurs, which is not a bit depth.
    bit_depth = max_value.bit_length() if (max_value + 1).bit_count() == 1 else 0
    if (pixels := _find_ome_pixels(page.parent, series)) is not None:
        bit_depth = int(pixels.get("SignificantBits", bit_depth))
    return bit_depth if 8 < bit_depth < 16 else 16


def get_mpp(tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> float | None:
    """Return the micrometers per pixel of `series`, if the file states one value reliably."""
    mpp, anisotropy = get_ome_mpp(tiff, series, "X"), 1.0
    x_resolution, y_resolution = series.keyframe.resolution
    if mpp is not None:
        anisotropy = mpp / (get_ome_mpp(tiff, series, "Y") or mpp or 1)
    elif series.keyframe.is_svs and (match := _APERIO_MPP.search(series.keyframe.description)):
        mpp = float(match[1].replace(",", "."))
    else:
        mpp = _get_resolution_mpp(tiff, series)
        if "YResolution" in series.keyframe.tags and y_resolution:
            anisotropy = x_resolution / y_resolution
    is_valid = mpp and 0 < mpp < math.inf and abs(anisotropy - 1) <= _MAX_PIXEL_ANISOTROPY
    return mpp if is_valid else None


def get_ome_mpp(
    tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries, axis: str
) -> float | None:
    """Return the OME pixel size along `axis` in micrometers, or 0 if its unit is no length."""
    pixels, attribute = _find_ome_pixels(tiff, series), f"PhysicalSize{axis}"
    if pixels is None or attribute not in pixels.attrib:
        return None
    unit_size = _MICROMETERS_PER_OME_UNIT.get(pixels.get(f"{attribute}Unit", "µm"), 0)
    return float(pixels.attrib[attribute]) * unit_size


def get_tag_mpp(series: tifffile.TiffPageSeries) -> float | None:
    """Return the micrometers per pixel from the resolution tags, if a microscope wrote them."""
    pixels_per_unit = series.keyframe.resolution[0]
    unit_size = _MICROMETERS_PER_RESOLUTION_UNIT.get(series.keyframe.resolutionunit, 0)
    mpp = unit_size / pixels_per_unit if pixels_per_unit else 0
    return mpp if 0 < mpp <= _MAX_TRUSTED_TAG_MPP else None


def _get_resolution_mpp(tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> float | None:
    if tiff.imagej_metadata:
        return _get_imagej_mpp(series, tiff.imagej_metadata.get("unit")) or get_tag_mpp(series)
    if (tag_mpp := get_tag_mpp(series)) or series.kind in NON_MICROSCOPY_KINDS:
        return tag_mpp
    return series.mpp[0] if series.mpp else None


def _get_imagej_mpp(series: tifffile.TiffPageSeries, unit: str | None) -> float | None:
    """Return ImageJ's calibration, unless it is a print resolution copied from an opened file."""
    if unit not in {"inch", "inches", "cm"}:
        return series.mpp[0] if series.mpp else None
    dpi = series.keyframe.resolution[0] * (2.54 if unit == "cm" else 1)
    is_print_resolution = (
        abs(dpi - round(dpi)) <= _DPI_TOLERANCE and round(dpi) % _METRIC_DPI_FACTOR
    )
    return None if dpi <= 0 or is_print_resolution else _MICROMETERS_PER_INCH / dpi


def _find_ome_pixels(
    tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries
) -> ElementTree.Element | None:
    """Return the OME `Pixels` element of `series`.

    tifffile omits images that are in other files, so the index of `series` alone cannot tell.
    """
    if not tiff.ome_metadata:
        return None
    width, height = series.keyframe.imagewidth, series.keyframe.imagelength
    images = ElementTree.fromstring(tiff.ome_metadata).findall(".//{*}Image")
    named_images = [image for image in images if image.get("Name") == series.name]
    path = f"{{*}}Pixels[@SizeX='{width}'][@SizeY='{height}']"
    return next((pixels for image in named_images + images for pixels in image.findall(path)), None)
