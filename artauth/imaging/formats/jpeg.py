"""Open JPEG so that missing scan data is an error. libjpeg only warns, and fills in gray."""

import mmap
import re
from collections.abc import Iterator
from pathlib import Path

import pyvips

from artauth.errors import UnreadableImageError
from artauth.imaging.failures import create_unsupported_error
from artauth.imaging.formats.flat import open_with_vips
from artauth.imaging.reader import ImageReader

_MARKER = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")
_SOI, _APP0, _SOS, _EOI = b"\xff\xd8", 0xE0, 0xDA, 0xD9
_SEQUENTIAL_FRAMES = {0xC0, 0xC1, 0xC9}
_PROGRESSIVE_FRAMES = {0xC2, 0xCA}
_LOSSLESS_FRAMES = {0xC3, 0xCB}
_FRAMES = _SEQUENTIAL_FRAMES | _PROGRESSIVE_FRAMES | _LOSSLESS_FRAMES
_SEQUENTIAL_SCAN_PARAMETERS = bytes([0, 63, 0])
"""Ss, Se and Ah/Al, which end an SOS segment. Samsung's cameras write 0 for Se."""
_HARMLESS_WARNING = re.compile("extraneous bytes|Invalid SOS parameters")


def open_jpeg(path: Path, *, strict: bool) -> ImageReader:
    """Open a JPEG. If `strict`, any warning from libjpeg is raised as `pyvips.Error`."""
    source: Path | bytes = path
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        # An interrupted download can leave zeros for the rest of a scan, which decode silently.
        if not any(data[-16:]) and not _has_end_marker(data):
            raise UnreadableImageError("the file is truncated and padded with zeros; copy it again")
        header, scan_offset = _normalize_header(data)
        if header != data[:scan_offset]:
            source = header + data[scan_offset:]
    return open_with_vips(source, fail_on="warning" if strict else "error")


def is_harmless_warning(error: pyvips.Error) -> bool:
    """Return whether `error` is a libjpeg warning that leaves the pixels intact."""
    return bool(_HARMLESS_WARNING.search(error.detail)) and "premature" not in error.detail


def read_jpeg_size(data: bytes) -> tuple[int, int]:
    """Return the width and height in the frame header of `data`, or zeros if it has none."""
    for segment, _ in _iterate_segments(data):
        if segment[1] in _FRAMES:
            return int.from_bytes(segment[7:9]), int.from_bytes(segment[5:7])
    return 0, 0


def _has_end_marker(data: mmap.mmap) -> bool:
    return any(segment[1] == _EOI for segment, _ in _iterate_segments(data))


def _normalize_header(data: mmap.mmap) -> tuple[bytes, int]:
    """Return the header without its harmless anomalies, and the offset of the first scan's data.

    libjpeg reports only a file's first warning, so such an anomaly would hide a later truncation.
    """
    segments, end_offset, is_sequential = [_SOI], len(_SOI), False
    for segment, end_offset in _iterate_segments(data):  # noqa: B007
        marker = segment[1]
        if marker in _LOSSLESS_FRAMES:
            raise create_unsupported_error("lossless JPEG")
        if marker in _SEQUENTIAL_FRAMES | _PROGRESSIVE_FRAMES:
            is_sequential = marker in _SEQUENTIAL_FRAMES
            if segment[4:5] == bytes([12]):
                raise create_unsupported_error("12-bit JPEG")
        if marker == _APP0 and segment[4:9] == b"JFIF\0":
            segment = segment[:9] + b"\1" + segment[10:]  # The major version.
        elif marker == _SOS and is_sequential:
            segment = segment[:-3] + _SEQUENTIAL_SCAN_PARAMETERS
        segments.append(segment)
        if marker == _SOS:
            break
    return b"".join(segments), end_offset


def _iterate_segments(data: bytes | mmap.mmap) -> Iterator[tuple[bytes, int]]:
    """Yield each complete segment up to EOI, and its end offset. Skip scan data and stray bytes."""
    offset = len(_SOI)
    while match := _MARKER.search(data, offset):
        if match[0][1] == _EOI:
            yield match[0], match.end()
            return
        offset = match.end() + int.from_bytes(data[match.end() : match.end() + 2])
        if offset > len(data):
            return
        yield data[match.start() : offset], offset
