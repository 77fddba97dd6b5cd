"""Find where a close-up lies on an overview of its work."""

from functools import lru_cache
from math import dist, sqrt

from artauth.craquelure.filters import GrayArray
from artauth.craquelure.registry.fingerprint import FingerprintFile
from artauth.craquelure.registry.records import Reference
from artauth.features.confirmation import compare_pictures
from artauth.features.homography import project_corners
from artauth.features.pictures import Picture, compute_resize_matrix
from artauth.imaging.reader import Box

type Outline = list[tuple[float, float]]

MAX_CACHED_OVERVIEWS = 32

_OVERVIEW_MAX_SIDE = 1024
_CLOSE_UP_SIDES = (256, 128, 64)
_MIN_RELIABLE_SIDE = 120


def extract_close_up_features(gray: GrayArray) -> Picture:
    """Return a close-up's features at each size that it may have on an overview."""
    return Picture.from_gray(gray, _CLOSE_UP_SIDES)


def locate_close_up(close_up: Picture, overview_file: FingerprintFile) -> Outline | None:
    """Return the corners (x, y) of `close_up` on the overview, clockwise from its top left.

    Return None unless the pixels agree at the position that the features give.
    """
    overview = _extract_overview_features(overview_file)
    comparison = compare_pictures(close_up, overview)
    if not comparison or not comparison.is_same_picture or comparison.registration.is_mirrored:
        return None
    registration = comparison.registration._replace(
        matrix=compute_resize_matrix(overview.gray.shape, overview_file.shape)
        @ comparison.registration.matrix
    )
    corners = project_corners(registration, close_up.gray.shape) + 0.5
    return [(x, y) for x, y in corners.round(1).tolist()]


def is_reliable_size(outline: Outline, overview: Reference) -> bool:
    """Return whether close-ups as large as `outline` are nearly always found on `overview`."""
    scale = min(1, _OVERVIEW_MAX_SIDE / sqrt(overview.width * overview.height))
    side = sqrt(dist(outline[0], outline[1]) * dist(outline[1], outline[2]))
    return scale * side >= _MIN_RELIABLE_SIDE


@lru_cache(MAX_CACHED_OVERVIEWS)
def _extract_overview_features(file: FingerprintFile) -> Picture:
    gray = file.read_region(Box(0, 0, *file.shape[::-1]))
    return Picture.from_gray(gray, [min(_OVERVIEW_MAX_SIDE, sqrt(gray.size))])
