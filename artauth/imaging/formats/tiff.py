"""Open TIFF in its many layouts: strips, tiles, pyramids, BigTIFF, OME, ImageJ and QPTIFF."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, SAMPLEFORMAT

from artauth.errors import UnreadableImageError
from artauth.imaging.color import COLOR_BAND_COUNTS, ColorModel, SampleLayout
from artauth.imaging.failures import create_unsupported_error
from artauth.imaging.formats.flat import open_with_pillow, open_with_vips
from artauth.imaging.formats.tiff_metadata import (
    NON_MICROSCOPY_KINDS,
    get_bit_depth,
    get_channel_page_indices,
    get_mpp,
    get_rgb_order,
    select_levels,
    select_master_series,
)
from artauth.imaging.formats.tiff_segments import (
    BYTE_STREAM_CODECS,
    TiffLevel,
    check_segment_bounds,
)
from artauth.imaging.pyramid import create_pyramid_reader
from artauth.imaging.reader import ImageReader

logging.getLogger("tifffile").addHandler(logging.NullHandler())

_COLOR_MODELS: dict[int, ColorModel] = {
    PHOTOMETRIC.MINISWHITE: "inverted gray",
    PHOTOMETRIC.MINISBLACK: "gray",
    PHOTOMETRIC.RGB: "rgb",
    PHOTOMETRIC.PALETTE: "palette",
    PHOTOMETRIC.SEPARATED: "cmyk",
    PHOTOMETRIC.CIELAB: "lab",
    PHOTOMETRIC.ICCLAB: "icc lab",
}
VIPS_CODECS = {
    *(COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.JPEG, COMPRESSION.PACKBITS),
    *(COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE),
}
_VIPS_BIT_DEPTHS: dict[int, set[int]] = {
    PHOTOMETRIC.MINISWHITE: {1, 2, 4, 8, 16},
    PHOTOMETRIC.MINISBLACK: {1, 2, 4, 8, 16},
    PHOTOMETRIC.PALETTE: {1, 2, 4, 8},
    PHOTOMETRIC.RGB: {8, 16},
    PHOTOMETRIC.SEPARATED: {8, 16},
    PHOTOMETRIC.YCBCR: {8},
}
_ALPHA_SAMPLES = {EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA}
_CMYK_INK_SET = 1
_PHOTOSHOP_TAG = 34377


def open_single_tiff_file(source: Path | IO[bytes]) -> tifffile.TiffFile:
    """Open `source` alone. An OME-TIFF can reference files that the user did not pass."""
    return tifffile.TiffFile(source, _multifile=False)


def open_tiff(path: Path) -> ImageReader:
    """Open the master image in the file, with its pyramid if it has one.

    libvips streams common layouts in strips. The rest go through tifffile, since libvips returns
    black for a tile that is corrupt or in a codec that it lacks.
    """
    with open_single_tiff_file(path) as tiff:
        series = select_master_series(tiff)
        page = series.keyframe
        check_segment_bounds(page)
        check_gray_channels(series)
        page_index, *subifd_indices = page.treeindex
        if page.compression == COMPRESSION.OJPEG and not subifd_indices:
            reader = open_with_pillow(path, "TIFF", page_index=page_index)
        elif is_read_by_vips(series):
            options = {"page": page_index} if page_index else {}
            options |= {"subifd": subifd_indices[0]} if subifd_indices else {}
            fail_on = "warning" if page.is_tiled else "error"
            reader = open_with_vips(path, fail_on=fail_on, options=options)
        else:
            reader = _open_with_tifffile(path, tiff, series)
        return replace(reader, mpp=get_mpp(tiff, series), is_slide=page.is_svs or tiff.is_ome)


def is_read_by_vips(series: tifffile.TiffPageSeries) -> bool:
    """Return whether libvips decodes the layout of `series`, and does so correctly."""
    page = series.keyframe
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG:
        # libvips converts YCbCr only if it is subsampled, and tifffile decodes only the rest.
        return page.compression in VIPS_CODECS and _is_subsampled(page)
    color_count = COLOR_BAND_COUNTS[_COLOR_MODELS.get(page.photometric, "rgb")]
    has_plain_alpha = (
        page.samplesperpixel == color_count + 1
        and EXTRASAMPLE.UNSPECIFIED not in page.extrasamples
        and (
            page.photometric == PHOTOMETRIC.RGB
            or (page.photometric, page.planarconfig)
            == (PHOTOMETRIC.MINISBLACK, PLANARCONFIG.CONTIG)
        )
        and page.bitspersample >= 8
    )
    return (
        not page.is_tiled
        and page.compression in VIPS_CODECS
        and page.sampleformat == SAMPLEFORMAT.UINT
        and page.bitspersample in _VIPS_BIT_DEPTHS.get(page.photometric, ())
        and (page.samplesperpixel == color_count or has_plain_alpha)
        and page.tags.valueof("InkSet", _CMYK_INK_SET) == _CMYK_INK_SET
        and all(page.databytecounts)
        and count_channels(series) == 1
        and get_bit_depth(series) == page.bitspersample
    )


def check_gray_channels(series: tifffile.TiffPageSeries) -> None:
    """Raise if `series` is marked as gray, but may hold the channels of a color image."""
    page = series.keyframe
    if (
        page.photometric != PHOTOMETRIC.MINISBLACK
        or series.kind not in NON_MICROSCOPY_KINDS
        or count_channels(series) > 1
    ):
        return
    band_count = page.samplesperpixel - sum(kind in _ALPHA_SAMPLES for kind in page.extrasamples)
    if band_count >= 3 and _PHOTOSHOP_TAG not in page.tags:  # Photoshop's are saved selections.
        raise UnreadableImageError(
            f"it has {band_count} bands but is marked as grayscale, so their colors are unknown; "
            "export it as RGB (in GDAL, with -co PHOTOMETRIC=RGB)"
        )
    if (
        page.bitspersample >= 8
        and series.size == 3 * page.size
        and {"Z", "T"}.isdisjoint(series.axes)
    ):
        raise UnreadableImageError(
            "its 3 gray pages may be color channels or separate images; export it as RGB, or save "
            "each page as a file of its own"
        )


def count_channels(series: tifffile.TiffPageSeries) -> int:
    """Return the number of separate channels in a microscopy format. A color image counts as 1."""
    page = series.keyframe
    is_multichannel_page = (
        series.kind in {"ome", "imagej"}
        and page.photometric == PHOTOMETRIC.MINISBLACK
        and _ALPHA_SAMPLES.isdisjoint(page.extrasamples)
    )
    page_count = len(get_channel_page_indices(series))
    return page_count * page.samplesperpixel if page_count > 1 or is_multichannel_page else 1


def _open_with_tifffile(
    path: Path, tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries
) -> ImageReader:
    page, channel_count = series.keyframe, count_channels(series)
    if channel_count not in {1, 3}:
        raise UnreadableImageError(f"it has {channel_count} separate channels; export it as RGB")
    _check_encoding(page)
    if page.sampleformat == SAMPLEFORMAT.IEEEFP:
        _check_transfer_function(series)
    if channel_count == 3:
        layout, band_order = SampleLayout("rgb", get_bit_depth(series)), get_rgb_order(tiff, series)
    else:
        layout, band_order = _get_sample_layout(page, get_bit_depth(series)), None
    orientation = page.tags.valueof("Orientation", 1)
    levels = [
        TiffLevel(path, level, layout, band_order, orientation)
        for level in select_levels(series)
        if _get_sample_key(level) == _get_sample_key(series)
    ]
    sizes = [level.size for level in levels]
    create_reader = partial(
        create_pyramid_reader, sizes, lambda index, box: levels[index].read_box(box)
    )
    return ImageReader(
        *sizes[0], mpp=None, tile_size=levels[0].tile_size, create_box_reader=create_reader
    )


def _get_sample_key(series: tifffile.TiffPageSeries) -> tuple[object, ...]:
    page = series.keyframe
    return page.dtype, page.bitspersample, page.samplesperpixel, count_channels(series)


def _check_encoding(page: tifffile.TiffPage) -> None:
    """Raise if the compression or the sample type of `page` is not supported."""
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise create_unsupported_error(f"TIFF compression {name}")
    if isinstance(page.bitspersample, tuple):
        raise create_unsupported_error("TIFF with channels of different bit depths")
    is_unsigned = page.sampleformat == SAMPLEFORMAT.UINT and page.bitspersample <= 16
    is_float = page.sampleformat == SAMPLEFORMAT.IEEEFP and page.photometric in {
        *(PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.SEPARATED),
        PHOTOMETRIC.CIELAB,
    }
    if not (is_unsigned or is_float):
        raise create_unsupported_error(f"the sample type {page.dtype}, which has no set range,")
    if page.imagedepth > 1:
        raise create_unsupported_error("volumetric TIFF")


def _check_transfer_function(series: tifffile.TiffPageSeries) -> None:
    """Raise if the float samples of `series` may be either linear light or gamma-encoded.

    Microscopy formats are exempt, since their viewers map values directly to display levels.
    """
    page = series.keyframe
    if (
        series.kind in NON_MICROSCOPY_KINDS
        and page.photometric not in {PHOTOMETRIC.SEPARATED, PHOTOMETRIC.CIELAB}
        and not page.iccprofile
    ):
        raise UnreadableImageError(
            "its floating-point samples have no ICC profile, so they may be linear or "
            "gamma-encoded; embed its profile, or export it as 8- or 16-bit RGB TIFF"
        )


def _is_subsampled(page: tifffile.TiffPage) -> bool:
    return tuple(page.tags.valueof("YCbCrSubSampling", (2, 2))) != (1, 1)


def _get_color_model(page: tifffile.TiffPage) -> ColorModel:
    """Return the color model of the samples that tifffile decodes from `page`."""
    if (page.photometric, page.sampleformat) == (PHOTOMETRIC.CIELAB, SAMPLEFORMAT.IEEEFP):
        return "float lab"
    if page.photometric in _COLOR_MODELS:
        return _COLOR_MODELS[page.photometric]
    if page.photometric == PHOTOMETRIC.YCBCR:
        if (page.compression, page.planarconfig) == (COMPRESSION.JPEG, PLANARCONFIG.CONTIG):
            return "rgb"
        black_level = page.tags.valueof("ReferenceBlackWhite", (0,))[0]
        if page.compression in BYTE_STREAM_CODECS and not (black_level or _is_subsampled(page)):
            return "ycbcr"
    name = getattr(page.photometric, "name", page.photometric)
    raise create_unsupported_error(f"the color space {name} in this TIFF layout")


def _get_sample_layout(page: tifffile.TiffPage, bit_depth: int) -> SampleLayout:
    model = _get_color_model(page)
    color_count = COLOR_BAND_COUNTS[model]
    if (
        page.samplesperpixel - len(page.extrasamples) < color_count
        or page.tags.valueof("InkSet", _CMYK_INK_SET) != _CMYK_INK_SET
    ):
        raise create_unsupported_error(f"a TIFF with other channels than those of {model.upper()}")
    # An extra sample that is not alpha, such as a selection saved by Photoshop, is dropped.
    extra_samples = enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples))
    alpha_index = next((index for index, kind in extra_samples if kind in _ALPHA_SAMPLES), None)
    palette = None
    if model == "palette":
        colors = np.asarray(page.colormap).T  # 16-bit by the standard, but 8-bit from some writers.
        palette = (colors >> 8 if colors.max() > 255 else colors).astype(np.uint8)
    return SampleLayout(
        model,
        bit_depth,
        alpha_index=alpha_index,
        is_premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
        profile=page.iccprofile,
        palette=palette,
    )
