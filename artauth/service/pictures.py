"""Convert any image to a JPEG that a browser can display."""

from artauth.imaging.decoding import ImageSource, open_image
from artauth.imaging.encoding import encode_jpeg

MAX_JPEG_SIDE = 65_500
"""The limit of libjpeg."""


def render_jpeg(source: ImageSource, size: int | None = None) -> bytes:
    """Return `source` upright and without metadata, with sides of at most `size` pixels."""
    side = min(size or MAX_JPEG_SIDE, MAX_JPEG_SIDE)
    return encode_jpeg(open_image(source, lambda image: image.read_within(side)))
