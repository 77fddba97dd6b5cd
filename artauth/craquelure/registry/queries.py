"""Select the features of a photograph with which to search a registry, cheapest first."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from artauth.craquelure.features.keypoints import WINDOW_SIZE
from artauth.craquelure.model import Features, group_by_window
from artauth.craquelure.photo import Photo
from artauth.craquelure.quality import MIN_CRACK_PIXEL_COUNT
from artauth.imaging.reader import Box

_CENTRAL_WINDOW_COUNT = 4
_CENTRAL_FEATURE_COUNT = 400


class QueryBatch(NamedTuple):
    """Features of the photograph resized by `scale`, in groups that are each one query."""

    scale: float
    queries: list[Features]


def iterate_query_batches(photo: Photo) -> Iterator[QueryBatch]:
    """Yield the center of `photo` at each scale, and then all of its windows that have cracks.

    The first batches find a magnified close-up, and the later ones a reference that covers only a
    part of `photo`.
    """
    center = np.array(photo.shape[::-1]) / 2
    for scale in photo.scales:
        features = photo.model.extract_features(
            photo.gray, scale, select_windows=_select_central_windows
        )
        distances = np.linalg.norm(features["frame"][:, :2] - center, axis=1)
        central_indices = np.sort(distances.argsort()[:_CENTRAL_FEATURE_COUNT])
        yield QueryBatch(scale, [features[central_indices]])
    for scale in sorted(photo.scales):
        if scale * max(photo.shape) > WINDOW_SIZE and np.log2(scale).is_integer():
            select_windows = partial(_select_cracked_windows, photo, scale)
            features = photo.model.extract_features(
                photo.gray, scale, select_windows=select_windows
            )
            yield QueryBatch(scale, group_by_window(features))


def _select_central_windows(windows: list[Box]) -> list[Box]:
    corners = np.array([(window.x, window.y) for window in windows])
    distances = np.linalg.norm(corners - corners.mean(axis=0), axis=1)
    return [windows[index] for index in sorted(distances.argsort()[:_CENTRAL_WINDOW_COUNT])]


def _select_cracked_windows(photo: Photo, scale: float, windows: list[Box]) -> list[Box]:
    """Return the `windows`, which are in the coordinates of `scale`, that contain cracks."""

    def has_cracks(window: Box) -> bool:
        box = Box(*(round(length / scale) for length in window))
        return bool((photo.cracks[box.slices] > 127).sum() >= MIN_CRACK_PIXEL_COUNT)

    return [window for window in windows if has_cracks(window)]
