"""Compare a photograph with a reference: register them, align them, and decide."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np

from artauth.craquelure.matching.alignment import (
    WELL_ALIGNED_INLIER_RATIO,
    Alignment,
    ReferenceSurface,
    find_alignment,
)
from artauth.craquelure.matching.capture import is_same_capture
from artauth.craquelure.matching.decision import Evidence, find_objection
from artauth.craquelure.matching.registration import AffineEstimate, estimate_affine
from artauth.craquelure.model import CrackModel, Features
from artauth.craquelure.photo import Photo
from artauth.craquelure.quality import MAX_GLARE_FRACTION
from artauth.craquelure.reasons import Reason
from artauth.craquelure.sampling import MAX_UNSAMPLED_PIXELS
from artauth.craquelure.schemas import Verdict
from artauth.imaging.reader import Box

MIN_INLIER_COUNT = 4

_CREDIBLE_INLIER_COUNT = 8
_MAX_ALIGNMENT_COUNT = 2
_MIN_OVERLAP_PIXELS = 100**2
_MIN_OVERLAP_FRACTION = 0.2
_SETTLED_MIN_PIXELS = 1000**2
_SETTLED_INLIER_RATIO = 0.8
_COARSE_LEVEL_PIXELS = 800_000
_MIN_KEYPOINT_SIZE = 2.5
"""The size of the smallest keypoints, in the pixels of their pyramid level."""
_MIN_REDUCED_PIXELS = 300**2

_UNCLEAR_REASONS = {
    Reason.FEW_CRACKS,
    Reason.BLURRED,
    Reason.WEAK_AGREEMENT,
    Reason.OTHER_LIGHTING,
    Reason.OTHER_VIEWPOINT,
    Reason.LOW_OVERLAP,
}
"""Moderate glare is the likelier cause of these reasons."""
_SCALE_DEPENDENT_REASONS = _UNCLEAR_REASONS | {Reason.NO_CRAQUELURE}
"""Cracks that are too wide for the model give these reasons, and may match at a lower scale."""
_UNASSESSABLE_REASONS = {
    Reason.DIFFERENT_CRACKS,
    Reason.PARTLY_DIFFERENT,
    Reason.MISSING_CRACKS,
    Reason.SAME_CAPTURE,
    Reason.DISPUTED_REFERENCE,
    Reason.DUPLICATE_SURFACE,
}
"""With these reasons, a difference between the images is no evidence of a change in one object."""


@dataclass(frozen=True)
class Comparison:
    """A verdict, its reason unless it is a match, and the `alignment` if the images align."""

    verdict: Verdict
    score: float = 0
    reason_code: Reason | None = None
    alignment: Alignment | None = field(default=None, repr=False)

    @property
    def reason(self) -> str | None:
        """The message of `reason_code`, for output only."""
        return self.reason_code.format_message() if self.reason_code else None

    @property
    def is_identified(self) -> bool:
        """Whether the photograph shows this reference, as a new photograph or as its own file."""
        return self.verdict == "match" or self.reason_code is Reason.SAME_CAPTURE

    @property
    def is_other_surface(self) -> bool:
        """Whether the photograph clearly shows craquelure, and none of it is in the reference."""
        return self.reason_code is Reason.ALIGNMENT_FAILED

    @property
    def is_assessable(self) -> bool:
        """Whether the images align and may show one object, so that damage can be assessed."""
        return self.alignment is not None and self.reason_code not in _UNASSESSABLE_REASONS

    @property
    def is_verdict_final(self) -> bool:
        """Whether the alignment is so good that no other estimate would change the verdict."""
        if self.alignment is None or self.reason_code is Reason.LOW_OVERLAP:
            return False
        is_large = self.compared_pixel_count * self.alignment.scale**2 > _SETTLED_MIN_PIXELS
        min_ratio = WELL_ALIGNED_INLIER_RATIO if is_large else _SETTLED_INLIER_RATIO
        return self.alignment.inlier_ratio > min_ratio

    @property
    def compared_pixel_count(self) -> float:
        """The compared area, in the photograph's pixels."""
        return self.alignment.compared_pixel_count if self.alignment else 0


def compare_to_reference(photo: Photo, reference: ReferenceSurface) -> Comparison:
    """Try registrations until one is decisive, or else return the highest-scoring comparison."""
    comparisons = []
    for estimate in _generate_estimates(photo, reference):
        if estimate and (comparison := compare_at_estimate(photo, reference, estimate)):
            if comparison.is_identified or comparison.is_verdict_final:
                return comparison
            comparisons.append(comparison)
            if len(comparisons) == _MAX_ALIGNMENT_COUNT:
                break
    if comparisons:
        return max(comparisons, key=lambda comparison: comparison.score)
    return Comparison("inconclusive", 0, photo.quality_issue or Reason.ALIGNMENT_FAILED)


def compare_at_estimate(
    photo: Photo, reference: ReferenceSurface, estimate: AffineEstimate
) -> Comparison | None:
    """Align the images from `estimate` and compare them. Return None if `estimate` is spurious."""
    if estimate.inlier_count < MIN_INLIER_COUNT:
        return None
    if (alignment := find_alignment(photo.gray, reference, estimate)) is None:
        return None
    comparison = _decide_over_scales(alignment, photo.model)
    if alignment.inlier_ratio > WELL_ALIGNED_INLIER_RATIO and is_same_capture(alignment):
        return Comparison("inconclusive", comparison.score, Reason.SAME_CAPTURE, alignment)

    max_overlap = min(photo.gray.size, prod(reference.shape) / estimate.zoom**2)
    min_overlap = max(_MIN_OVERLAP_PIXELS / alignment.scale**2, _MIN_OVERLAP_FRACTION * max_overlap)
    if alignment.compared_pixel_count < min_overlap:
        is_dark = alignment.overview.underexposed_mask.sum() > alignment.overview.valid_pixel_count
        reason_code = Reason.UNDEREXPOSED if is_dark else Reason.LOW_OVERLAP
        comparison = replace(comparison, verdict="inconclusive", reason_code=reason_code)
    is_credible = estimate.inlier_count >= _CREDIBLE_INLIER_COUNT or alignment.inlier_ratio >= 0.6
    if comparison.verdict != "match" and not is_credible:
        return None
    is_unclear = comparison.reason_code in _UNCLEAR_REASONS
    max_glare_fraction = MAX_GLARE_FRACTION / (2.5 if is_unclear else 1)
    if alignment.overview.glare_fraction > max_glare_fraction:
        return replace(comparison, verdict="inconclusive", reason_code=Reason.GLARE)
    return comparison


def _decide_over_scales(alignment: Alignment, model: CrackModel) -> Comparison:
    """Halve the scale until the result is clear. Else return the first one that found cracks."""
    comparisons = [_decide_at_scale(alignment, model)]
    while comparisons[-1].reason_code in _SCALE_DEPENDENT_REASONS:
        alignment = replace(alignment, scale=alignment.scale / 2)
        if alignment.compared_pixel_count * alignment.scale**2 < _MIN_REDUCED_PIXELS:
            break
        comparisons.append(_decide_at_scale(alignment, model))
    return max(
        comparisons,
        key=lambda item: (item.verdict == "match", item.reason_code is not Reason.NO_CRAQUELURE),
    )


def _decide_at_scale(alignment: Alignment, model: CrackModel) -> Comparison:
    evidence = Evidence.from_alignment(alignment, model)
    reason_code = find_objection(evidence)
    verdicts: dict[Reason | None, Verdict] = {None: "match", Reason.DIFFERENT_CRACKS: "mismatch"}
    score = round(max(0, evidence.agreement.score), 3)
    return Comparison(verdicts.get(reason_code, "inconclusive"), score, reason_code, alignment)


def _generate_estimates(
    photo: Photo, reference: ReferenceSurface
) -> Iterator[AffineEstimate | None]:
    """Register by the cracks, cheapest first, and last by the picture, which a replica shares."""
    if min(photo.gray.size, prod(reference.shape)) > MAX_UNSAMPLED_PIXELS:
        yield estimate_affine(_select_coarse_features(photo), _select_coarse_features(reference))
    for scale in photo.scales:
        yield estimate_affine(photo.get_features_at_scale(scale, sample=True), reference.features)
    for scale in sorted(photo.scales):  # A sample can miss a reference that is a small detail.
        if scale**2 * photo.gray.size > max(MAX_UNSAMPLED_PIXELS, 2 * prod(reference.shape)):
            yield estimate_affine(photo.get_features_at_scale(scale), reference.features)
    if not isinstance(reference, Photo):
        reference = Photo(reference.read_region(Box(0, 0, *reference.shape[::-1])), photo.model)
    yield estimate_affine(photo.composition_features, reference.composition_features)


def _select_coarse_features(surface: ReferenceSurface) -> Features:
    """Return the features of the first pyramid level with at most `_COARSE_LEVEL_PIXELS`."""
    scale = 0.5 ** np.ceil(np.log2(prod(surface.shape) / _COARSE_LEVEL_PIXELS) / 2)
    if isinstance(surface, Photo):  # Its finer levels are then never extracted.
        return surface.get_features_at_scale(float(scale))
    is_coarse = surface.features["frame"][:, 2] >= _MIN_KEYPOINT_SIZE / scale
    return np.asarray(surface.features[is_coarse])
