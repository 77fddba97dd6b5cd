"""Choose the areas of a large image on which its identity and its quality are judged."""

from itertools import product

import numpy as np

from artauth.imaging.reader import Box

MAX_UNSAMPLED_PIXELS = 1_300_000

_SAMPLE_COUNT = 16
_SAMPLE_SIDE = 256
_SAMPLED_WINDOW_COUNT = 12


def sample_areas(box: Box, scale: float = 1) -> list[Box]:
    """Return `box`, or if it is large when resized by `scale`, squares that are spread over it.

    Each square is at the center of one cell of a grid, so together they represent the whole area.
    """
    if scale**2 * box.width * box.height <= MAX_UNSAMPLED_PIXELS:
        return [box]
    row_count = int(
        np.clip(round(np.sqrt(_SAMPLE_COUNT * box.height / box.width)), 1, _SAMPLE_COUNT)
    )
    column_count = round(_SAMPLE_COUNT / row_count)
    width, height = (min(side, round(_SAMPLE_SIDE / scale)) for side in box[2:])
    lefts, tops = (
        start + ((np.arange(count) + 0.5) * length / count - side / 2).clip(0, length - side)
        for start, length, count, side in [
            (box.x, box.width, column_count, width),
            (box.y, box.height, row_count, height),
        ]
    )
    return [Box(int(left), int(top), width, height) for top, left in product(tops, lefts)]


def sample_windows(windows: list[Box]) -> list[Box]:
    """Return a fixed random choice of the `windows` in which keypoints can be detected."""
    indices = np.random.default_rng(0).permutation(len(windows))[:_SAMPLED_WINDOW_COUNT]
    return [windows[index] for index in indices]
