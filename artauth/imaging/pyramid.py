"""Resample boxes of a tiled image, which may have several levels, without seams."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from PIL import Image

from artauth.imaging.reader import Box, BoxReader, RgbArray

_LANCZOS_LOBES = 3
_CHUNK_SIDE = 2048


def create_pyramid_reader(
    sizes: Sequence[tuple[int, int]],
    read_level: Callable[[int, Box], RgbArray],
    width: int,
    height: int,
) -> BoxReader:
    """Read at `width` x `height` from the smallest sufficient level. `sizes` is descending."""
    large_levels = (index for index, (w, h) in enumerate(sizes) if w >= width and h >= height)
    level = max(large_levels, default=0)
    read_source, (level_width, level_height) = partial(read_level, level), sizes[level]
    if sizes[level] == (width, height):
        return read_source
    # Averaging down to twice the target size first bounds the memory, however large the level is.
    factors = max(1, level_width // width // 2), max(1, level_height // height // 2)
    scale_x, scale_y = level_width / factors[0] / width, level_height / factors[1] / height
    limits = -(-level_width // factors[0]), -(-level_height // factors[1])
    margin = math.ceil(_LANCZOS_LOBES * max(scale_x, scale_y, 1))

    def read_box(box: Box) -> RgbArray:
        x0, x1 = box.x * scale_x, min((box.x + box.width) * scale_x, limits[0])
        y0, y1 = box.y * scale_y, min((box.y + box.height) * scale_y, limits[1])
        left, top = max(0, int(x0) - margin), max(0, int(y0) - margin)
        right = min(limits[0], math.ceil(x1) + margin)
        bottom = min(limits[1], math.ceil(y1) + margin)
        outer = Box(left, top, right - left, bottom - top)
        region = _read_downsampled_box(read_source, sizes[level], factors, outer)
        inner = x0 - left, y0 - top, x1 - left, y1 - top
        return np.asarray(region.resize((box.width, box.height), Image.Resampling.LANCZOS, inner))

    return read_box


def _read_downsampled_box(
    read_source: BoxReader, size: tuple[int, int], factors: tuple[int, int], box: Box
) -> Image.Image:
    """Return `box` of a level that is box-filtered by integer `factors`, one chunk at a time."""
    region, (factor_x, factor_y) = Image.new("RGB", (box.width, box.height)), factors
    column_count, row_count = max(1, _CHUNK_SIDE // factor_x), max(1, _CHUNK_SIDE // factor_y)
    for y in range(0, box.height, row_count):
        for x in range(0, box.width, column_count):
            left, top = (box.x + x) * factor_x, (box.y + y) * factor_y
            width = min(min(column_count, box.width - x) * factor_x, size[0] - left)
            height = min(min(row_count, box.height - y) * factor_y, size[1] - top)
            chunk = Image.fromarray(read_source(Box(left, top, width, height)))
            region.paste(chunk.reduce(factors), (x, y))
    return region
