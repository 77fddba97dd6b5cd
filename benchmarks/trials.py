"""Simulate references and second photographs of real cracked surfaces."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from artauth.craquelure.filters import GrayArray, apply_blur, convert_to_gray
from artauth.craquelure.simulation import color_camera, surfaces
from artauth.imaging.reader import RgbArray

REFERENCE_SIDE = 240
QUERY_SIDE = 208
GENUINE_KINDS = ("same", "aged", "painted")
"""The same surface, the same with a new crack, and the same under a painted picture."""


class Trial(NamedTuple):
    """Two photographs of one surface. `picture` is painted on it, if `kind` is "painted"."""

    kind: str
    reference: GrayArray
    query: GrayArray
    picture: RgbArray | None


def read_surfaces(paths: Sequence[Path]) -> list[RgbArray]:
    """Return a square of `REFERENCE_SIDE` of each image that is large enough."""
    images = (cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in paths)
    side = REFERENCE_SIDE
    return [image[:side, :side] for image in images if min(image.shape[:2]) >= side]


def generate_trials(
    rng: Generator, patches: Sequence[RgbArray], painting_paths: Sequence[Path]
) -> Iterator[Trial]:
    """Yield one trial for each of `patches`, with the kinds in a random order."""
    for patch, index in zip(patches, rng.permutation(len(patches)), strict=True):
        kind = GENUINE_KINDS[index % len(GENUINE_KINDS)]
        picture = _sample_picture(rng, rng.choice(painting_paths)) if kind == "painted" else None
        surface = patch if picture is None else paint_over(patch, picture)
        relief = color_camera.estimate_relief(rng, patch)
        reference = color_camera.photograph_surface(rng, surface, relief, side=REFERENCE_SIDE)
        if kind == "aged":
            start, end = (tuple(point) for point in rng.integers(60, 180, (2, 2)).tolist())
            channels = [
                surfaces.add_crack(channel, start, end)[0] for channel in cv2.split(surface)
            ]
            surface = np.dstack(channels)
        yield Trial(kind, convert_to_gray(reference), _take_query(rng, surface, relief), picture)


def photograph_replica(rng: Generator, patch: RgbArray, picture: RgbArray) -> GrayArray:
    """Return a photograph of `picture` with the cracks of another surface, `patch`."""
    return _take_query(rng, paint_over(patch, picture), color_camera.estimate_relief(rng, patch))


def paint_over(patch: RgbArray, picture: RgbArray) -> RgbArray:
    """Return `picture` with the cracks and grain of `patch`."""
    gray = patch.mean(axis=2) + 8
    cracks = gray / apply_blur(gray, 4)
    return ((30 + 0.75 * picture) * cracks[..., None]).clip(0, 255).astype(np.uint8)


def nest_counts(counts: Counter) -> dict:
    """Convert counts by (kind, outcome) to `{kind: {outcome: count}}`, with sorted keys."""
    nested = {}
    for (kind, outcome), count in sorted(counts.items()):
        nested.setdefault(kind, {})[outcome] = count
    return nested


def _take_query(rng: Generator, surface: RgbArray, relief: np.ndarray) -> GrayArray:
    zoom, degrees = 1.25 ** rng.uniform(-1, 1), rng.uniform(0, 360)
    return convert_to_gray(
        color_camera.photograph_surface(
            rng, surface, relief, side=QUERY_SIDE, zoom=zoom, degrees=degrees
        )
    )


def _sample_picture(rng: Generator, path: Path) -> RgbArray:
    """Return a random ninth of a painting, enlarged to `REFERENCE_SIDE`."""
    painting = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    side = min(painting.shape[:2]) // 3
    top, left = (rng.integers(length - side) for length in painting.shape[:2])
    detail = cv2.resize(painting[top : top + side, left : left + side], (REFERENCE_SIDE,) * 2)
    return cv2.GaussianBlur(detail, (0, 0), 1.5)
