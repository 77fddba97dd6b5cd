"""Translate the decoding libraries' exceptions into errors that name the cause."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import ParseError

from PIL import Image

from artauth.errors import TooLargeError, UnreadableImageError

PARSER_ERRORS = (
    *(Image.DecompressionBombError, ParseError, struct.error, ArithmeticError, AssertionError),
    *(OSError, EOFError, ValueError, LookupError, RuntimeError, SyntaxError, TypeError),
)
"""What Pillow, tifffile and imagecodecs raise for malformed input."""

_LIMIT_EXCEEDED = re.compile(
    r"too large|exceeds? .*(limit|maximum)|security limit|maximum supported|bad dimensions", re.I
)
# Random bytes give libjpeg's "Unsupported marker" and Python's "not supported between instances".
_UNSUPPORTED = re.compile(
    r"unsupported(?! marker)|not (supported(?! between)|implemented|configured)|no decoding plugin",
    re.I,
)


def create_decoding_error(path: Path, error: Exception) -> UnreadableImageError:
    """Classify a decoder's `error`. Raises `OSError` if the bytes at `path` cannot be read.

    Decoders report a storage failure as they do a corrupt file, so the file is read once more.
    """
    with path.open("rb") as stream:
        while stream.read(1 << 24):
            pass
    detail = (getattr(error, "detail", None) or str(error)).strip() or "no detail"
    detail = detail.splitlines()[0].replace(str(path), path.name)
    if isinstance(error, Image.DecompressionBombError) or _LIMIT_EXCEEDED.search(detail):
        return TooLargeError(f"the image is too large ({detail})")
    if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(detail):
        return create_unsupported_error(f"this encoding ({detail})")
    return UnreadableImageError(f"the file is corrupt or truncated ({detail})")


def create_unsupported_error(feature: str) -> UnreadableImageError:
    """Return the error for a valid file that uses `feature`."""
    return UnreadableImageError(f"{feature} is not supported; export it as 8- or 16-bit RGB TIFF")


@contextmanager
def translate_parser_errors(path: Path) -> Iterator[None]:
    """Raise any of `PARSER_ERRORS` as the result of `create_decoding_error`."""
    try:
        yield
    except UnreadableImageError:
        raise
    except PARSER_ERRORS as error:
        raise create_decoding_error(path, error) from None
