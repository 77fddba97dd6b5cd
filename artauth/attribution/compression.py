"""Give every model input the same JPEG artifacts, so that they reveal nothing about its source.

A backbone detects whether an image was compressed at its input size. Without this step, a head
learns to tell small files from large ones, and calls a museum's reproduction an imitation.
"""

import cv2
import numpy as np

from artauth.imaging.reader import RgbArray

_MAX_UNCHANGED_RMS = 1.5


def recompress_image(pixels: RgbArray, quality: int) -> RgbArray:
    """Return `pixels` after a round trip through a JPEG of `quality`."""
    _, jpeg = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB), np.uint8)


def normalize_compression(pixels: RgbArray, quality: int | None) -> RgbArray:
    """Return `pixels` with the artifacts of `quality`, unless it is None or they have them."""
    if quality is None:
        return pixels
    recompressed = recompress_image(pixels, quality)
    mean_squared_change = np.square(recompressed.astype(np.float32) - pixels).mean()
    return recompressed if mean_squared_change > _MAX_UNCHANGED_RMS**2 else pixels
