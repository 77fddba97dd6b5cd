"""Score a box or a polygon of an image, with an interval."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from artauth.canvas.schemas import Point
from artauth.errors import InputError
from artauth.models.calibration import PlattCalibration
from artauth.tiles.mapping.heatmap import Heatmap
from artauth.tiles.mapping.schemas import RegionScore
from artauth.tiles.scaled_image import ScaledImage

type Polygon = tuple[Point, ...]
"""Vertices in pixels of the upright image. Coordinates that are all at most 1 are fractions."""

type RegionOption = str | Iterable[float] | Iterable[Iterable[float]]
"""A box as x, y, width and height, or three or more vertices, as numbers or as text."""

_MAX_VERTEX_COUNT = 10_000
_MAX_COORDINATE = 1e9
_SAMPLES_PER_SIDE = 256
_MIN_SCORED_FRACTION = 0.5
_NORMAL_QUANTILE = 1.96
_NORMAL_INTERQUARTILE_RANGE = 1.349


def parse_regions(regions: str | Iterable[RegionOption]) -> tuple[Polygon, ...]:
    """Validate `regions`, which may be a single string, and return each as a polygon."""
    return tuple(map(_parse_region, [regions] if isinstance(regions, str) else regions))


def _parse_region(region: RegionOption) -> Polygon:
    usage = "pass X,Y,WIDTH,HEIGHT for a box, or X1,Y1,X2,Y2,X3,Y3,... for a polygon"
    if isinstance(region, Real):
        raise InputError(f"regions contains the number {region}; pass a list of regions")
    try:
        items = re.findall(r"[^\s,;()\[\]]+", region) if isinstance(region, str) else [*region]
        array = np.array(items, float)
        points = array.reshape(-1, 2)
    except TypeError, ValueError:
        raise InputError(f"region {region!r:.80} is invalid; {usage}") from None
    if array.shape == (4,):
        points = points[0] + points[1].clip(min=0) * np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
        if array.max() <= 1 < points.round(9).max():
            raise InputError(f"region {region!r:.80} extends outside the image; {usage}")
    if array.shape[1:] not in {(), (2,)} or not 3 <= len(points) <= _MAX_VERTEX_COUNT:
        raise InputError(f"region {region!r:.80} needs 3 to {_MAX_VERTEX_COUNT:,} points; {usage}")
    if not ((points >= 0) & (points < _MAX_COORDINATE)).all():
        raise InputError(f"region {region!r:.80} has a negative or non-finite coordinate; {usage}")
    if np.linalg.matrix_rank(points - points[0]) < 2:
        raise InputError(f"region {region!r:.80} has no area; {usage}")
    return tuple((x, y) for x, y in points.round(9).tolist())


@dataclass(frozen=True)
class RegionScorer:
    """Averages an image's unsmoothed `logits`, so that a region's surroundings add no evidence.

    `logits` has a cell per patch, unless it was made from `tile_logits`.
    """

    image: ScaledImage
    logits: Heatmap
    calibration: PlattCalibration
    tile_logits: NDArray[np.float64] | None = None

    def score_region(self, polygon: Polygon) -> RegionScore:
        """Return the calibrated mean logit inside `polygon`, with its interval."""
        reader, points = self.image.file_reader, np.array(polygon)
        if points.max() <= 1:
            points = points * (reader.width, reader.height)
        vertices = tuple((x, y) for x, y in points.round(1).tolist())
        start, sample_size = points.min(axis=0), np.ptp(points, axis=0) / _SAMPLES_PER_SIDE
        mask = np.zeros((_SAMPLES_PER_SIDE, _SAMPLES_PER_SIDE), np.uint8)
        cv2.fillPoly(mask, [np.rint((points - start) / sample_size - 0.5).astype(np.int32)], 1)
        samples = start + (np.argwhere(mask)[:, ::-1] + 0.5) * sample_size
        logits = self.logits.sample(self.image.transform_to_fractions(samples))
        is_scored = np.isfinite(logits)
        if is_scored.mean() < _MIN_SCORED_FRACTION:
            reason = f"{1 - is_scored.mean():.0%} of the region is blank, or outside the "
            extent = f"image's {reader.width} x {reader.height} pixels"
            return RegionScore(
                polygon=vertices, reason=reason + ("canvas" if self.image.photograph else extent)
            )
        area = is_scored.sum() * sample_size.prod() * self.image.enlargement**2
        margin = _NORMAL_QUANTILE * self._estimate_standard_error(math.sqrt(area))
        mean = logits[is_scored].mean()
        low, probability, high = self.calibration(expit([mean - margin, mean, mean + margin]))
        return RegionScore(polygon=vertices, probability=probability, interval=(low, high))

    def _estimate_standard_error(self, side: float) -> float:
        """Return the standard deviation of the mean logit of a square of `side` scaled pixels.

        Up to a tile's size it is measured on this image, from quartiles, so that an area by another
        artist does not inflate it. A larger square is treated as independent tiles.
        """
        tile_size, means = self.image.grid.size, self.tile_logits
        if means is None:
            cells = self.logits.cells
            window_size = max(
                1, round(min(side, tile_size) * cells.shape[1] / self.image.grid.width)
            )
            is_scored = np.isfinite(cells)
            sums, counts = (
                cv2.blur(values, (window_size, window_size))[is_scored]
                for values in (np.nan_to_num(cells), is_scored.astype(float))
            )
            means = np.divide(sums, counts, dtype=float)
        deviation = np.ptp(np.quantile(means, [0.25, 0.75])) / _NORMAL_INTERQUARTILE_RANGE
        return float(deviation / max(1, side / tile_size))
