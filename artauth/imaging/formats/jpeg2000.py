"""Open JP2, JPX and raw JPEG 2000 codestreams through imagecodecs."""

import math
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
import pyvips

from artauth.imaging.color import COLOR_BAND_COUNTS, ColorModel, SampleLayout
from artauth.imaging.failures import create_unsupported_error
from artauth.imaging.formats.flat import open_lazily
from artauth.imaging.reader import ImageReader

_CODESTREAM_START = b"\xff\x4f\xff\x51"
_SIZ_SEGMENT = struct.Struct(">8x8IH")
"""The image's end and origin, the tile size and origin, and the number of components."""
_SOT_MARKER = b"\xff\x90"
_SOT_SEGMENT = struct.Struct(">4xHI")
"""The index of the tile, and the length of its tile-part. A length of 0 marks the last one."""
_MAX_COMPONENTS = 8
_SIGNED_FLAG = 0x80
_ENUMERATED_METHOD, _ICC_METHODS = 1, {2, 3}
_ALPHA_CHANNEL, _PREMULTIPLIED_ALPHA_CHANNEL = 1, 2
# imagecodecs converts sYCC (18) to RGB.
_ENUMERATED_MODELS: dict[int, ColorModel] = {
    12: "cmyk", 15: "gray", 16: "rgb", 17: "gray", 18: "rgb",
}  # fmt: skip
_PROFILE_MODELS: dict[bytes, ColorModel] = {b"GRAY": "gray", b"RGB ": "rgb", b"CMYK": "cmyk"}

type _Boxes = list[tuple[bytes, bytes]]


class _Header(NamedTuple):
    """`depth_codes` has a byte for each decoded band: its bit depth minus 1, and `_SIGNED_FLAG`."""

    size: tuple[int, int]
    depth_codes: bytes
    boxes: _Boxes
    codestream_offset: int
    tile_count: int


def open_jpeg2000(path: Path) -> ImageReader:
    """Open a JPEG 2000 file. It is decoded in full when pixels are first read."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        header = _read_header(data)
    layout = _get_sample_layout(header)

    def decode_image() -> pyvips.Image:
        content = path.read_bytes()
        _check_tiles(content, header)
        samples = np.atleast_3d(imagecodecs.jpeg2k_decode(content, planar=False))
        if samples.dtype.kind == "i":  # Signed samples are centered on zero.
            samples = samples.astype(np.int32) + 2 ** (layout.bit_depth - 1)
            samples = samples.astype(np.min_scalar_type(2**layout.bit_depth - 1))
        return layout.create_image(samples)

    return open_lazily(path, "JPEG2000", header.size, decode_image)


def read_jpeg2000_size(data: bytes) -> tuple[int, int]:
    """Return the width and height that `data` claims. Raise `ValueError` if a tile is missing."""
    header = _read_header(data)
    _check_tiles(data, header)
    return header.size


def _check_tiles(data: bytes, header: _Header) -> None:
    """Raise `ValueError` if a tile has no data. OpenJPEG would allocate it and leave it black."""
    if header.tile_count == 1:
        return
    offset, tile_indices = header.codestream_offset + 2, set()
    while offset < len(data) and data[offset : offset + 2] != _SOT_MARKER:
        offset += 2 + int.from_bytes(data[offset + 2 : offset + 4])
    while data[offset : offset + 2] == _SOT_MARKER:
        tile_index, length = _SOT_SEGMENT.unpack_from(data, offset)
        tile_indices.add(tile_index)
        offset += length or len(data)
    if len(tile_indices) < header.tile_count:
        raise ValueError(f"it has {len(tile_indices):,} of its {header.tile_count:,} tiles")


def _read_header(data: bytes | mmap.mmap) -> _Header:
    boxes: _Boxes = []
    offset = 0
    if data[:4] != _CODESTREAM_START:
        for box_type, offset, end in _iterate_boxes(data, 0, len(data)):
            if box_type == b"jp2h":
                children = _iterate_boxes(data, offset, end)
                boxes = [(child_type, data[start:stop]) for child_type, start, stop in children]
            elif box_type == b"jp2c":
                break
    if data[offset : offset + 4] != _CODESTREAM_START:
        raise ValueError("no JPEG 2000 codestream")
    right, bottom, left, top, *tiling, component_count = _SIZ_SEGMENT.unpack_from(data, offset)
    tile_width, tile_height, tile_left, tile_top = tiling
    column_count = math.ceil((right - tile_left) / tile_width)
    row_count = math.ceil((bottom - tile_top) / tile_height)
    if component_count > _MAX_COMPONENTS:
        raise create_unsupported_error(f"JPEG 2000 with {component_count} components")
    start = offset + _SIZ_SEGMENT.size  # Each component has three bytes.
    depth_codes = data[start : start + 3 * component_count : 3]
    if palette := dict(boxes).get(b"pclr"):  # OpenJPEG replaces the indices with its columns.
        depth_codes = palette[3 : 3 + palette[2]]
    return _Header(
        (right - left, bottom - top), depth_codes, boxes, offset, column_count * row_count
    )


def _iterate_boxes(
    data: bytes | mmap.mmap, offset: int, end: int
) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type of each box in a byte range, and the start and end of its content."""
    while offset < end:
        length, box_type = struct.unpack_from(">I4s", data, offset)
        start = offset + 8
        if length == 1:
            length, start = int.from_bytes(data[start : start + 8]), start + 8
        offset = max(start, offset + length) if length else end
        yield box_type, start, offset


def _get_sample_layout(header: _Header) -> SampleLayout:
    if len(set(header.depth_codes)) > 1:
        raise create_unsupported_error("JPEG 2000 with components of different bit depths")
    band_count = len(header.depth_codes)
    model, profile = _get_color_model(header.boxes, band_count)
    color_count = COLOR_BAND_COUNTS[model]
    if band_count < color_count:
        raise ValueError(f"{band_count} components for the color model {model}")
    if definitions := dict(header.boxes).get(b"cdef"):
        # OpenJPEG moves the color channels to the front.
        channels = sorted(struct.iter_unpack(">3H", definitions[2:]))
        extra_types = [channel_type for _, channel_type, _ in channels if channel_type]
    elif band_count > color_count + 1:
        raise create_unsupported_error(f"JPEG 2000 with {band_count} separate channels")
    else:
        extra_types = [_ALPHA_CHANNEL] * (band_count - color_count)
    alpha_indices = (
        color_count + index
        for index, channel_type in enumerate(extra_types)
        if channel_type in {_ALPHA_CHANNEL, _PREMULTIPLIED_ALPHA_CHANNEL}
    )
    return SampleLayout(
        model,
        bit_depth=(header.depth_codes[0] & ~_SIGNED_FLAG) + 1,
        alpha_index=next(alpha_indices, None),
        is_premultiplied=_PREMULTIPLIED_ALPHA_CHANNEL in extra_types,
        profile=profile,
    )


def _get_color_model(boxes: _Boxes, band_count: int) -> tuple[ColorModel, bytes | None]:
    """Return the color model and the ICC profile. A JPX file may specify both kinds of space."""
    specifications = {content[0]: content[3:] for name, content in boxes[::-1] if name == b"colr"}
    for method in sorted(_ICC_METHODS & specifications.keys(), reverse=True):
        profile = specifications[method]
        if profile[16:20] not in _PROFILE_MODELS:
            raise create_unsupported_error("JPEG 2000 with a profile other than gray, RGB or CMYK")
        return _PROFILE_MODELS[profile[16:20]], profile
    code = int.from_bytes(specifications.get(_ENUMERATED_METHOD, b"")[:4])
    if not code:  # A raw codestream has no code, and OpenJPEG writes 0 for "unspecified".
        return "gray" if band_count < 3 else "rgb", None
    if code not in _ENUMERATED_MODELS:
        raise create_unsupported_error(f"JPEG 2000 in enumerated color space {code}")
    return _ENUMERATED_MODELS[code], None
