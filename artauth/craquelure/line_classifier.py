"""Distinguish craquelure from drawn lines, which agree just as well in a copy or another print.

A small network classifies square crops. `artauth train cracks` trains it on real cracks, and on
engraving, outlines, twigs, brush marks and canvas weave.
"""

from collections.abc import Sequence
from itertools import product
from math import ceil
from typing import NamedTuple

import cv2
import numpy as np

from artauth.craquelure.filters import FloatArray, GrayArray, Mask
from artauth.craquelure.model import CrackModel
from artauth.craquelure.settings import CLASSIFIER_CROP_SIZE
from artauth.imaging.reader import Box

_MAX_CROP_COUNT = 48
_MIN_CROP_STRIDE = 40
_MIN_LINE_PIXELS = 60
_MIN_LIKELY_CONFIDENCE = -0.5
_MIN_CONFIDENCE = 0
_MIN_FRAMED_SIDE = 3 * CLASSIFIER_CROP_SIZE


class LineArea(NamedTuple):
    """Aligned `grays` of `box` of a photograph, and the mask of the lines to classify in them."""

    grays: Sequence[GrayArray]
    line_mask: Mask
    box: Box


class LineEvidence(NamedTuple):
    """The classification of the lines in an image.

    Attributes:
        log_odds: The log-odds of craquelure in each classified crop.
        positions: The (x, y) of each crop's lines in the photograph.
        coverage: The fraction of all crops that contain lines.
    """

    log_odds: FloatArray
    positions: FloatArray
    coverage: float

    @property
    def confidence(self) -> float:
        """The mean log-odds of the best quarter of the crops, since the rest may show paint."""
        best = np.sort(self.log_odds)[::-1][: ceil(len(self.log_odds) / 4)]
        return float(best.mean()) if len(best) else -np.inf

    @property
    def is_craquelure(self) -> bool:
        """Whether the lines are probably cracks. A match needs `is_certain`."""
        return self.confidence >= _MIN_LIKELY_CONFIDENCE

    @property
    def is_certain(self) -> bool:
        """Whether the evidence for cracks suffices for a match.

        If few crops have lines, the crack map has selected those that look most like cracks, so the
        odds are multiplied by the coverage.
        """
        return bool(self.coverage and self.confidence + np.log(self.coverage) >= _MIN_CONFIDENCE)

    def is_border_only(self, box: Box) -> bool:
        """Return whether cracks surround the middle of `box`, as on a frame, and none is in it."""
        if min(box.width, box.height) < _MIN_FRAMED_SIDE:
            return False
        offsets = (
            2 * (self.positions[self.log_odds > _MIN_LIKELY_CONFIDENCE] - box[:2]) / box[2:] - 1
        )
        side_count = np.c_[offsets > 0.5, offsets < -0.5].any(axis=0).sum()
        return bool(side_count >= 3 and np.abs(offsets).max(axis=1).min() > 0.5)


def classify_lines(areas: Sequence[LineArea], model: CrackModel) -> LineEvidence:
    """Classify up to `_MAX_CROP_COUNT` crops that contain lines, spread over `areas`."""
    side = CLASSIFIER_CROP_SIZE
    stride = max(_MIN_CROP_STRIDE, np.sqrt(sum(area.line_mask.size for area in areas) / 200))
    crops, positions, crop_count = [], [], 0
    for grays, line_mask, box in areas:
        if min(line_mask.shape) < side:
            continue
        tops, lefts = (
            np.linspace(0, length - side, round((length - side) / stride) + 1).astype(int)
            for length in line_mask.shape
        )
        crop_count += len(tops) * len(lefts)
        for top, left in product(tops, lefts):
            crop = Box(left, top, side, side).slices
            moments = cv2.moments(line_mask[crop].view(np.uint8))
            if moments["m00"] >= _MIN_LINE_PIXELS:
                center = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
                center += left, top
                crops.append([gray[crop] for gray in grays])
                positions.append(center * box.width / line_mask.shape[1] + box[:2])
    if not crops:
        return LineEvidence(np.empty(0, np.float32), np.empty((0, 2), np.float32), 0)
    indices = np.random.default_rng(0).permutation(len(crops))[:_MAX_CROP_COUNT]
    log_odds = model.classify_lines(np.concatenate([crops[index] for index in indices]))
    return LineEvidence(
        log_odds.reshape(len(indices), -1).mean(axis=1),
        np.array(positions, np.float32)[indices],
        len(crops) / crop_count,
    )
