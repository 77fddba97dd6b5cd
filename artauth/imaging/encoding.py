"""Encode pixel arrays as image files that contain no metadata."""

import numpy as np
import pyvips
from numpy.typing import NDArray


def encode_png(pixels: NDArray[np.uint8]) -> bytes:
    """Return gray or RGB `pixels` as a PNG, at the fastest compression level."""
    return bytes(pyvips.Image.new_from_array(pixels).pngsave_buffer(compression=1, keep="none"))


def encode_jpeg(pixels: NDArray[np.uint8]) -> bytes:
    """Return gray or RGB `pixels` as a JPEG of quality 85."""
    return bytes(pyvips.Image.new_from_array(pixels).jpegsave_buffer(Q=85, keep="none"))
