"""Turn the evidence in two aligned images into a verdict. A false match is the costliest error."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from artauth.craquelure import quality
from artauth.craquelure.filters import Mask
from artauth.craquelure.line_classifier import LineArea, LineEvidence, classify_lines
from artauth.craquelure.matching.agreement import Agreement, CrackMapPair, measure_agreement
from artauth.craquelure.matching.alignment import WELL_ALIGNED_INLIER_RATIO, Alignment
from artauth.craquelure.matching.capture import measure_lighting_change
from artauth.craquelure.matching.line_features import MIN_CRACK_LOG_ODDS, compute_crack_log_odds
from artauth.craquelure.model import CrackModel
from artauth.craquelure.reasons import Reason
from artauth.craquelure.sampling import sample_areas
from artauth.imaging.reader import Box

_MATCH_MIN_SCORE = 0.45
_MATCH_MIN_MARGIN_OVER_BASELINE = 0.3
_MATCH_MIN_MAP_CORRELATION = 0.42
_MATCH_MAX_DISAGREEMENT_RATIO = 0.15
_MATCH_MAX_DIFFERENT_AREA_RATIO = 0.15
_MATCH_MAX_MISSING_RATIO = 0.25
_STRONG_REFERENCE_SCORE = 0.8
_WEAK_MATCH_MIN_MARGIN_OVER_BASELINE = 0.42
_WEAK_MATCH_MIN_CONFIDENCE = 2.5
_MISMATCH_MAX_MAP_CORRELATION = 0.35
_MISMATCH_MIN_DISAGREEMENT_RATIO = 0.35
_PARTIAL_MIN_SAME_AREA_RATIO = 0.2
_PARTIAL_MIN_MAP_CORRELATION = 0.2
_MIN_RELATIVE_SHARPNESS = 0.5
_MAX_FLAT_SHIFT = 0.0008
"""The largest local shift of a flat surface, as a fraction of the overlap's longer side."""
_MIN_RELIT_CHANGE = 0.03


@dataclass(frozen=True)
class Evidence:
    """The cracks in sampled areas of an `alignment`, and measurements that are made on demand."""

    alignment: Alignment
    pairs: Sequence[CrackMapPair]
    model: CrackModel

    @classmethod
    def from_alignment(cls, alignment: Alignment, model: CrackModel) -> Self:
        """Align each sampled area and map its cracks, on the threads of `model`."""

        def map_area(box: Box) -> CrackMapPair:
            return CrackMapPair.from_aligned_images(alignment.align_area(box), model)

        with ThreadPoolExecutor(model.threads) as pool:
            boxes = sample_areas(alignment.box, alignment.scale)
            map_areas = pool.map if model.threads > 1 and len(boxes) > 1 else map
            return cls(alignment, list(map_areas(map_area, boxes)), model)

    @cached_property
    def agreement(self) -> Agreement:
        return measure_agreement(self.pairs)

    @cached_property
    def min_crack_pixels(self) -> float:
        """The number of crack pixels that a verdict on these areas requires."""
        area = sum(pair.aligned.valid_pixel_count for pair in self.pairs)
        return quality.compute_min_crack_pixels(area)

    @cached_property
    def shared_lines(self) -> LineEvidence:
        """The classification of the lines that both images show."""
        return self._classify(slice(2), lambda pair: pair.intersection_mask)

    @cached_property
    def is_reference_cracked(self) -> bool:
        return (
            self.agreement.reference_pixel_count >= self.min_crack_pixels
            and self._classify(slice(1), lambda pair: pair.crack_masks[0]).is_craquelure
        )

    @cached_property
    def is_query_cracked(self) -> bool:
        return (
            self.agreement.query_pixel_count >= self.min_crack_pixels
            and self._classify(slice(1, 2), lambda pair: pair.crack_masks[1]).is_craquelure
        )

    @property
    def is_curved(self) -> bool:
        """Whether even the cracks that agree are far from where one plane would put them."""
        overview, positions = self.alignment.overview, self.shared_lines.positions
        if overview.inlier_ratio > WELL_ALIGNED_INLIER_RATIO or not len(positions):
            return False
        shifts = np.linalg.norm(overview.warp.interpolate_shifts(positions), axis=1)
        return bool(np.median(shifts) > _MAX_FLAT_SHIFT * max(overview.box[2:]))

    def _classify(self, images: slice, get_mask: Callable[[CrackMapPair], Mask]) -> LineEvidence:
        areas = [
            LineArea(list(pair.aligned.grays)[images], get_mask(pair), pair.aligned.box)
            for pair in self.pairs
        ]
        return classify_lines(areas, self.model)


def find_objection(evidence: Evidence) -> Reason | None:
    """Return why the images do not match, or None if they do. `DIFFERENT_CRACKS` is a mismatch."""
    agreement = evidence.agreement
    min_score = max(_MATCH_MIN_SCORE, agreement.baseline_score + _MATCH_MIN_MARGIN_OVER_BASELINE)
    is_partly_same = agreement.same_area_ratio > _PARTIAL_MIN_SAME_AREA_RATIO
    # Where no area agrees closely, noise alone makes some areas differ.
    max_different_area = _MATCH_MAX_DIFFERENT_AREA_RATIO * (1 if is_partly_same else 2)
    is_partly_different = (
        agreement.disagreement_ratio > _MATCH_MAX_DISAGREEMENT_RATIO
        or agreement.different_area_ratio > max_different_area
    )
    if (
        agreement.score >= min_score
        and agreement.map_correlation >= _MATCH_MIN_MAP_CORRELATION
        and agreement.reference_pixel_count >= evidence.min_crack_pixels
        and not is_partly_different
    ):
        if not evidence.shared_lines.is_certain or not any(
            compute_crack_log_odds(pair, pair.crack_masks[0]) >= MIN_CRACK_LOG_ODDS
            for pair in evidence.pairs
        ):
            return Reason.NO_CRAQUELURE
        if agreement.missing_ratio > _MATCH_MAX_MISSING_RATIO:
            return Reason.MISSING_CRACKS
        # With weaker agreement, the shared lines could be a picture's, among unshared cracks.
        if agreement.reference_score < _STRONG_REFERENCE_SCORE and (
            agreement.score < agreement.baseline_score + _WEAK_MATCH_MIN_MARGIN_OVER_BASELINE
            or evidence.shared_lines.confidence < _WEAK_MATCH_MIN_CONFIDENCE
        ):
            return Reason.WEAK_AGREEMENT
        is_border_only = evidence.shared_lines.is_border_only(evidence.alignment.box)
        return Reason.BORDER_ONLY if is_border_only else None

    if not evidence.is_reference_cracked:
        return Reason.NO_CRAQUELURE
    if (
        agreement.map_correlation < _MISMATCH_MAX_MAP_CORRELATION
        and agreement.disagreement_ratio > _MISMATCH_MIN_DISAGREEMENT_RATIO
        and evidence.is_query_cracked
    ):
        return Reason.DIFFERENT_CRACKS
    if is_partly_same and agreement.map_correlation > _PARTIAL_MIN_MAP_CORRELATION:
        if is_partly_different:
            return Reason.OTHER_VIEWPOINT if evidence.is_curved else Reason.PARTLY_DIFFERENT
        if agreement.missing_ratio > _MATCH_MAX_MISSING_RATIO:
            return Reason.MISSING_CRACKS
    if agreement.relative_sharpness < _MIN_RELATIVE_SHARPNESS:
        return Reason.BLURRED
    if agreement.query_pixel_count < evidence.min_crack_pixels:
        return Reason.FEW_CRACKS
    is_relit = measure_lighting_change(evidence.alignment.overview) > _MIN_RELIT_CHANGE
    is_same_pattern = agreement.map_correlation >= _PARTIAL_MIN_MAP_CORRELATION
    return Reason.OTHER_LIGHTING if is_relit and is_same_pattern else Reason.WEAK_AGREEMENT
