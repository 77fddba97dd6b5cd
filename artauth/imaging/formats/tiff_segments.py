"""Read boxes of one TIFF level from its segments, the tiles or strips that decode independently."""

import io
import math
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from cachetools import FIFOCache
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION

from artauth.errors import TooLargeError, UnreadableImageError
from artauth.imaging.color import SampleLayout
from artauth.imaging.failures import create_unsupported_error, translate_parser_errors
from artauth.imaging.formats.jpeg import read_jpeg_size
from artauth.imaging.formats.jpeg2000 import read_jpeg2000_size
from artauth.imaging.formats.tiff_metadata import get_channel_page_indices
from artauth.imaging.limits import MAX_UNSTREAMED_PIXELS, check_claimed_size
from artauth.imaging.reader import Box, RgbArray
from artauth.imaging.signatures import detect_format

_CACHE_BYTES = 1 << 26
_MAX_UNCHECKED_STREAM_PIXELS = 1 << 16
"""Encoders may pad the image in a small segment to their block size."""
_MAX_SEGMENT_BYTES = 8 * MAX_UNSTREAMED_PIXELS
BYTE_STREAM_CODECS = {
    *(COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE),
    *(COMPRESSION.PACKBITS, COMPRESSION.LZMA, COMPRESSION.ZSTD),
}
_ORIENTATIONS = {
    1: (False, False, False), 2: (False, True, False), 3: (False, True, True),
    4: (False, False, True), 5: (True, False, False), 6: (True, False, True),
    7: (True, True, True), 8: (True, True, False),
}  # fmt: skip
"""Whether the stored image is transposed, and whether its x and its y axis are reversed."""


class TiffLevel:
    """One resolution of an image. `size`, `tile_size` and boxes are in upright coordinates."""

    def __init__(
        self,
        path: Path,
        series: tifffile.TiffPageSeries,
        layout: SampleLayout,
        band_order: list[int] | None,
        orientation: int,
    ) -> None:
        page = series.keyframe
        self._path, self._page, self._layout, self._band_order = path, page, layout, band_order
        self._is_transposed, self._flips_x, self._flips_y = _ORIENTATIONS.get(
            orientation, _ORIENTATIONS[1]
        )
        self._segment_size = width, height = get_segment_size(page)
        self._column_count = -(-page.imagewidth // width)
        self._row_count = -(-page.imagelength // height)
        self.size, self.tile_size = (page.imagewidth, page.imagelength), (width, height)
        if self._is_transposed:
            self.size, self.tile_size = (page.imagelength, page.imagewidth), (height, width)
        self._decode_segment = partial(page.decode, jpegtables=page.jpegtables)
        self._extents = [
            _get_offsets_and_byte_counts(series, index)
            for index in get_channel_page_indices(series)
        ]

        segment_bytes = width * height * page.shaped[-1] * series.dtype.itemsize
        if width * height > MAX_UNSTREAMED_PIXELS or segment_bytes > _MAX_SEGMENT_BYTES:
            raise TooLargeError(
                f"a strip or tile of {width:,} x {height:,} pixels is too large to decode; save "
                "it in smaller tiles"
            )
        check_claimed_size(width, height, path.stat().st_size, "TIFF")
        capacity = max(len(self._extents) * page.shaped[0], _CACHE_BYTES // segment_bytes)
        self._cache: FIFOCache[tuple[int, int], NDArray[Any] | None] = FIFOCache(capacity)

    def read_box(self, box: Box) -> RgbArray:
        """Return the pixels of `box` in 8-bit sRGB."""
        x, y, width, height = (box.y, box.x, box.height, box.width) if self._is_transposed else box
        x = self._page.imagewidth - x - width if self._flips_x else x
        y = self._page.imagelength - y - height if self._flips_y else y
        pixels = self._read_stored_box(Box(x, y, width, height))
        pixels = pixels[:: -1 if self._flips_y else 1, :: -1 if self._flips_x else 1]
        return np.ascontiguousarray(pixels.swapaxes(0, 1) if self._is_transposed else pixels)

    def _read_stored_box(self, box: Box) -> RgbArray:
        (width, height), page = self._segment_size, self._page
        page_count, plane_count, band_count = len(self._extents), page.shaped[0], page.shaped[-1]
        samples = np.empty((box.height, box.width, page_count, plane_count, band_count), page.dtype)
        empty_regions = []
        for page_index, plane, row, column in product(
            range(page_count),
            range(plane_count),
            range(box.y // height, -(-(box.y + box.height) // height)),
            range(box.x // width, -(-(box.x + box.width) // width)),
        ):
            x, y = column * width - box.x, row * height - box.y
            region = slice(max(0, y), y + height), slice(max(0, x), x + width)
            target = samples[*region, page_index, plane]
            index = (plane * self._row_count + row) * self._column_count + column
            if (segment := self._get_segment(page_index, index)) is None:
                target[:] = 0
                empty_regions.append(region)
            else:
                target[:] = segment[max(0, -y) :, max(0, -x) :][: len(target), : target.shape[1]]
        bands = samples.reshape(box.height, box.width, -1)
        pixels = self._layout.convert_samples(
            bands[..., self._band_order] if self._band_order else bands
        )
        for region in empty_regions:  # Sparse files omit the tiles that were never scanned.
            pixels[region] = 255
        return pixels

    def _get_segment(self, page_index: int, index: int) -> NDArray[Any] | None:
        """Return a cached segment. `lru_cache` would create a cycle that outlives the file."""
        if (page_index, index) not in self._cache:
            with translate_parser_errors(self._path):
                self._cache[page_index, index] = self._read_segment(page_index, index)
        return self._cache[page_index, index]

    def _read_segment(self, page_index: int, index: int) -> NDArray[Any] | None:
        offset, byte_count = (values[index] for values in self._extents[page_index])
        if not byte_count:
            return None
        with self._path.open("rb") as file:
            file.seek(offset)
            data = file.read(byte_count)
        if self._page.compression not in BYTE_STREAM_CODECS:
            self._check_stream_size(data)
        decoded, position, _ = self._decode_segment(data, index)
        segment: NDArray[Any] = np.asarray(decoded)[0]
        self._check_segment_length(data, segment, top=position[2])
        return segment

    def _check_stream_size(self, data: bytes) -> None:
        """Raise if the image in `data` claims to be far larger than the segment that holds it."""
        width, height = _read_stream_size(data)
        if width * height > max(_MAX_UNCHECKED_STREAM_PIXELS, 2 * math.prod(self._segment_size)):
            raise UnreadableImageError(
                f"the file is corrupt (a strip or tile of {self._segment_size[0]:,} x "
                f"{self._segment_size[1]:,} pixels claims to be {width:,} x {height:,})"
            )

    def _check_segment_length(self, data: bytes, segment: NDArray[Any], top: int) -> None:
        """Raise if `data` decompresses to too few bytes. tifffile silently pads it with zeros."""
        page = self._page
        if page.compression not in BYTE_STREAM_CODECS or page.fillorder != 1:
            return
        # Padding ends in 0 or, once a predictor is reversed, in a repeated value.
        tail = segment[-1, -2:, -1]
        if tail[-1] and (page.predictor == 1 or (page.predictor == 2 and tail[0] != tail[-1])):
            return
        row_bytes = math.ceil(segment[0].size * page.bitspersample / 8)
        expected_bytes = min(len(segment), page.imagelength - top) * row_bytes
        if len(tifffile.TIFF.DECOMPRESSORS[page.compression](data)) < expected_bytes:
            raise ValueError("a strip or tile has too few samples")


def _read_stream_size(data: bytes) -> tuple[int, int]:
    """Return the width and height that an embedded image claims, or zeros for another codec."""
    match file_format := detect_format(data):
        case "JPEG":
            return read_jpeg_size(data)
        case "JPEG2000":
            return read_jpeg2000_size(data)
        case "PNG" | "WEBP":
            with Image.open(io.BytesIO(data), formats=[file_format]) as image:
                return image.size
    return 0, 0


def get_segment_size(page: tifffile.TiffPage) -> tuple[int, int]:
    """Return the width and height of the tiles or strips of `page`."""
    return page.tilewidth or page.imagewidth, page.tilelength or page.rowsperstrip


def check_segment_bounds(page: tifffile.TiffPage | tifffile.TiffFrame) -> None:
    """Raise if `page` has a segment that ends after the end of its file."""
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    if max(ends, default=0) > page.parent.filehandle.size:
        raise UnreadableImageError("the file is truncated; copy it again")


def _get_offsets_and_byte_counts(
    series: tifffile.TiffPageSeries, page_index: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the offsets and byte counts of the segments of one page of `series`."""
    if series.is_truncated:  # ImageJ stores a large stack contiguously after a single page header.
        first = series.keyframe
        shift = page_index * first.nbytes
        return tuple(offset + shift for offset in first.dataoffsets), first.databytecounts
    if (page := series[page_index]) is None:
        raise create_unsupported_error("an image with channels that are missing or in other files")
    check_segment_bounds(page)
    return page.dataoffsets, page.databytecounts
