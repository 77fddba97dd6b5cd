"""Decoder revisions. A file's revision is part of its version, and so of every cache key.

Revision 1 is empty, so a file whose pixels, coordinates and scale are the same in both revisions
keeps its cached results. After a change to decoding, add a revision for the files that it affects.
"""

import io
import re
from contextlib import suppress

import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT

from artauth.imaging.failures import PARSER_ERRORS
from artauth.imaging.formats.heif import HDR_TRANSFER_NAMES, PROFILE_NAMES
from artauth.imaging.formats.tiff import (
    VIPS_CODECS,
    check_gray_channels,
    count_channels,
    is_read_by_vips,
    open_single_tiff_file,
)
from artauth.imaging.formats.tiff_metadata import (
    get_bit_depth,
    get_mpp,
    get_ome_mpp,
    get_rgb_order,
    get_tag_mpp,
    select_levels,
    select_master_series,
)
from artauth.imaging.signatures import HEIF_SUFFIXES, JPEG2000_SUFFIXES, TIFF_SUFFIXES
from artauth.io.storage import StoragePath

_REVISION_1, _REVISION_2 = "", "-r2"
_BOUNDED_SLIDE_SUFFIXES = {".scn", ".mrxs", ".bif", ".czi", ".avs"}
_INSPECTED_SUFFIXES = {*TIFF_SUFFIXES, *HEIF_SUFFIXES, ".svs"}
_BOUNDED_TIFF_FLAGS = {"scn", "bif", "philips", "avs"}
_HEADER_BYTES = 1 << 16
_NCLX_BOX = re.compile(rb"colrnclx\0(.)\0(.)", re.DOTALL)


def get_decoder_revision(file: StoragePath) -> str:
    """Return the suffix for the version of `file`. Reads TIFF, SVS, HEIC and AVIF headers."""
    if file.suffix not in _INSPECTED_SUFFIXES:
        is_affected = file.suffix in JPEG2000_SUFFIXES | _BOUNDED_SLIDE_SUFFIXES
        return _REVISION_2 if is_affected else _REVISION_1
    # A file that is rejected here gets the latest revision, and the decoder reports the cause.
    with suppress(*PARSER_ERRORS), io.BufferedReader(file.open(), _HEADER_BYTES) as stream:
        if file.suffix in HEIF_SUFFIXES:
            return _REVISION_2 if _has_nclx_conversion(stream.read(_HEADER_BYTES)) else _REVISION_1
        with open_single_tiff_file(stream) as tiff:
            return _REVISION_1 if _is_revision_1_tiff(tiff) else _REVISION_2
    return _REVISION_2


def _has_nclx_conversion(header: bytes) -> bool:
    return any(
        ord(primaries) in PROFILE_NAMES or ord(transfer) in HDR_TRANSFER_NAMES
        for primaries, transfer in _NCLX_BOX.findall(header)
    )


def _is_revision_1_tiff(tiff: tifffile.TiffFile) -> bool:
    if not _BOUNDED_TIFF_FLAGS.isdisjoint(tiff.pages.first.flags):
        return False
    series = select_master_series(tiff)
    page = series.keyframe
    if page.is_svs and page.is_tiled:  # OpenSlide reads it.
        return True
    check_gray_channels(series)
    revision_1_mpp = get_ome_mpp(tiff, series, "X") or get_tag_mpp(series)
    if (
        page.treeindex != (0,)
        or get_mpp(tiff, series) != revision_1_mpp
        or get_bit_depth(series) != page.bitspersample
    ):
        return False
    if is_read_by_vips(series):
        return True
    if (channel_count := count_channels(series)) > 1:
        is_same_route = (
            tiff.is_ome
            and channel_count == len(series) == 3
            and get_rgb_order(tiff, series) == [0, 1, 2]
        )
    else:
        is_same_route = (
            page.is_tiled
            or page.compression not in {*VIPS_CODECS, COMPRESSION.OJPEG}
            or EXTRASAMPLE.UNSPECIFIED in page.extrasamples
        )
    return (
        is_same_route
        and len(select_levels(series)) == len(series.levels)
        and (
            page.photometric in {PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB}
            or (page.photometric, page.compression) == (PHOTOMETRIC.YCBCR, COMPRESSION.JPEG)
        )
        and (page.sampleformat, page.bitspersample)
        in {(SAMPLEFORMAT.UINT, 8), (SAMPLEFORMAT.UINT, 16)}
        and page.tags.valueof("Orientation", 1) == 1
        and EXTRASAMPLE.ASSOCALPHA not in page.extrasamples
        and EXTRASAMPLE.UNASSALPHA not in page.extrasamples[1:]
    )
