"""Draw the outline of a canvas for reports."""

import cv2
import numpy as np

from artauth.canvas.geometry import Size
from artauth.canvas.schemas import Corners
from artauth.imaging.reader import RgbArray

_OUTLINE_COLOR = (0, 230, 255)
_PIXELS_PER_LINE_WIDTH = 250


def draw_canvas(preview: RgbArray, corners: Corners | None, image_size: Size) -> RgbArray:
    """Return `preview` with `corners` outlined. They are in pixels of an image of `image_size`."""
    if corners is None:
        return preview
    points = (np.array(corners) * preview.shape[1::-1] / image_size).round().astype(np.int32)
    line_width = max(2, max(preview.shape) // _PIXELS_PER_LINE_WIDTH)
    outlined = preview.copy()
    for color, width in ((0, 0, 0), line_width + 2), (_OUTLINE_COLOR, line_width):
        cv2.polylines(outlined, [points], True, color, width, cv2.LINE_AA)
    return outlined
