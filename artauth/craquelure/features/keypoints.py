"""Detect SIFT keypoints on a surface's cracks, separately in each window of a pyramid level."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise, product
from math import ceil
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.craquelure.filters import FloatArray, GrayArray, compute_local_contrast, resize_image
from artauth.features.sift import DESCRIPTOR_LENGTH, FRAME_LENGTH, detect_root_sift, rescale_frames
from artauth.imaging.reader import Box

WINDOW_SIZE = 384
"""The maximum side of a window, in the pixels of its level. Each window is one row of the index."""

WindowSelector = Callable[[list[Box]], list[Box]]
"""Takes all windows of a level, and returns those to detect keypoints in."""

_WINDOW_MARGIN = 24
_SIFT_INPUT_SCALE = 0.65
"""SIFT upsamples its input by 2, and would otherwise spend most of its time on sensor noise."""
_MIN_KEYPOINTS_PER_WINDOW = 120
_MAX_KEYPOINTS_PER_WINDOW = 330
_PIXELS_PER_KEYPOINT = 240


class Keypoints(NamedTuple):
    """Keypoints, one per row.

    Attributes:
        frames: x, y and size in pixels, and the angle in radians.
        descriptors: RootSIFT descriptors.
        window_indices: The index of each keypoint's window among the selected windows.
    """

    frames: FloatArray
    descriptors: FloatArray
    window_indices: NDArray[np.int32]


def detect_keypoints(
    gray: GrayArray,
    scale: float,
    *,
    threads: int = 1,
    enhance_cracks: bool = True,
    select_windows: WindowSelector = list,
) -> Keypoints:
    """Return the strongest keypoints of each window of `gray` resized by `scale`.

    Coordinates are in the pixels of `gray`. With `enhance_cracks`, SIFT runs on the local contrast.
    Without it, SIFT runs on the equalized image, to recognize a copy of the same composition.
    """
    level = resize_image(gray, scale)
    windows = select_windows(list(_split_into_windows(level.shape[1], level.shape[0])))
    detect_in_window = partial(_detect_in_window, level, enhance_cracks=enhance_cracks)
    with ThreadPoolExecutor(threads) as pool:
        map_windows = pool.map if threads > 1 and len(windows) > 1 else map
        rows_by_window = list(map_windows(detect_in_window, windows))
    no_rows = np.empty((0, FRAME_LENGTH + DESCRIPTOR_LENGTH), np.float32)
    rows = np.concatenate([no_rows, *rows_by_window])
    keypoint_counts = [len(window_rows) for window_rows in rows_by_window]
    return Keypoints(
        rescale_frames(rows[:, :FRAME_LENGTH], level.shape, gray.shape),
        rows[:, FRAME_LENGTH:],
        np.repeat(np.arange(len(windows), dtype=np.int32), keypoint_counts),
    )


def _split_into_windows(width: int, height: int) -> Iterator[Box]:
    """Yield equal boxes of at most `WINDOW_SIZE` that cover an image, in row-major order."""
    x_edges, y_edges = (
        np.linspace(0, length, ceil(length / WINDOW_SIZE) + 1).astype(int).tolist()
        for length in (width, height)
    )
    for (top, bottom), (left, right) in product(pairwise(y_edges), pairwise(x_edges)):
        yield Box(left, top, right - left, bottom - top)


def _detect_in_window(level: GrayArray, window: Box, *, enhance_cracks: bool) -> FloatArray:
    """Return one row per keypoint in `window`: its frame, followed by its descriptor."""
    left, top = max(0, window.x - _WINDOW_MARGIN), max(0, window.y - _WINDOW_MARGIN)
    right = window.x + window.width + _WINDOW_MARGIN
    bottom = window.y + window.height + _WINDOW_MARGIN
    crop = level[top:bottom, left:right]
    if enhance_cracks:
        contrast = compute_local_contrast(crop, 1.5, 8).clip(-4, 4)
        normalized = cv2.convertScaleAbs(contrast, alpha=31, beta=128)
    else:
        normalized = cv2.equalizeHist(crop)
    sift_input = resize_image(normalized, _SIFT_INPUT_SCALE)
    max_keypoints = np.clip(
        crop.size / _PIXELS_PER_KEYPOINT, _MIN_KEYPOINTS_PER_WINDOW, _MAX_KEYPOINTS_PER_WINDOW
    )
    frames, descriptors = detect_root_sift(sift_input, int(max_keypoints), crop.shape)
    frames[:, :2] += left, top
    offsets = frames[:, :2] - (window.x, window.y)
    is_inside = ((offsets >= 0) & (offsets < (window.width, window.height))).all(axis=1)
    return np.hstack([frames, descriptors])[is_inside]
