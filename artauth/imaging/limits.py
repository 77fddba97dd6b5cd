"""Size limits that are checked against a file's header, before any pixel buffer is allocated."""

import struct

from artauth.errors import TooLargeError

MAX_PIXELS = 100_000_000_000
MAX_UNSTREAMED_PIXELS = 400_000_000
"""For an image, strip or tile that libvips or tifffile holds in memory while it decodes."""
MAX_ARRAY_PIXELS = 178_956_970
"""For formats that are decoded to a single array. Pillow enforces the same limit."""
MAX_ROW_PIXELS = 1_000_000
"""Streaming decoders buffer hundreds of rows, so their memory use is proportional to the width."""
MAX_TILED_SIDE = 10_000_000

_PNG_HEADER = struct.Struct(">16xIIBB")
"""The width, height, bit depth and color type in the IHDR chunk."""
PNG_HEADER_BYTES = _PNG_HEADER.size
_PNG_CHANNEL_COUNTS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_MAX_DEFLATE_RATIO = 1032

# PNG at 1 bit per pixel, and Huffman-coded JPEG at 1 bit per 8 x 8 block, cannot compress further.
# The other codecs have no bound, but only a blank image reaches these ratios.
_MAX_PIXELS_PER_BYTE = {
    "PNG": 8 * _MAX_DEFLATE_RATIO, "JPEG": 8 * 64, "TIFF": 100_000, "uncompressed TIFF": 8,
}  # fmt: skip
_DEFAULT_MAX_PIXELS_PER_BYTE = 10_000
_MAX_UNCHECKED_PIXELS = 1 << 24
_MAX_UNCHECKED_WEBP_PIXELS = 1 << 26
"""Lossless WebP stores a blank image in a few bytes, and decodes to only 4 bytes per pixel."""


def check_claimed_size(width: int, height: int, file_bytes: int, file_format: str) -> None:
    """Raise `TooLargeError` if a file of `file_bytes` cannot plausibly hold `width` x `height`."""
    pixels_per_byte = _MAX_PIXELS_PER_BYTE.get(file_format, _DEFAULT_MAX_PIXELS_PER_BYTE)
    min_limit = _MAX_UNCHECKED_WEBP_PIXELS if file_format == "WEBP" else _MAX_UNCHECKED_PIXELS
    if width * height > max(min_limit, file_bytes * pixels_per_byte):
        raise _create_claimed_size_error(width, height, file_bytes)


def check_png_size(header: bytes, file_bytes: int) -> None:
    """Raise `TooLargeError` if `file_bytes` cannot inflate to the samples that `header` claims."""
    width, height, bit_depth, color_type = _PNG_HEADER.unpack(header)
    sample_bytes = width * height * bit_depth * _PNG_CHANNEL_COUNTS.get(color_type, 1) // 8
    if sample_bytes > max(_MAX_UNCHECKED_PIXELS, file_bytes * _MAX_DEFLATE_RATIO):
        raise _create_claimed_size_error(width, height, file_bytes)


def check_untiled_size(width: int, height: int, file_bytes: int, file_format: str) -> None:
    """Call `check_claimed_size`, and also reject a side that exceeds `MAX_ROW_PIXELS`."""
    check_claimed_size(width, height, file_bytes, file_format)
    if max(width, height) > MAX_ROW_PIXELS:
        raise TooLargeError(
            f"image size {width:,} x {height:,} exceeds {MAX_ROW_PIXELS:,} pixels on a side; "
            "save it as a tiled TIFF"
        )


def _create_claimed_size_error(width: int, height: int, file_bytes: int) -> TooLargeError:
    return TooLargeError(
        f"its header claims {width:,} x {height:,} pixels, but the file has only "
        f"{file_bytes:,} bytes; it is truncated or blank, or the header is wrong"
    )
