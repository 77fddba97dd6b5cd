"""Compare a photograph with only those references of a work that can affect the result.

Registering stored features takes milliseconds, and tells which part of the photograph each
reference covers. The pixels of the latest and of the first reference of each part are compared.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np

from artauth.craquelure.filters import Mask
from artauth.craquelure.matching.alignment import (
    WELL_ALIGNED_INLIER_RATIO,
    Alignment,
    find_alignment,
)
from artauth.craquelure.matching.capture import is_same_capture
from artauth.craquelure.matching.registration import AffineEstimate, estimate_affine
from artauth.craquelure.matching.verdict import (
    Comparison,
    compare_at_estimate,
    compare_to_reference,
)
from artauth.craquelure.photo import Photo
from artauth.craquelure.reasons import Reason
from artauth.craquelure.registry.comparisons import ReferenceComparison
from artauth.craquelure.registry.fingerprint import (
    REFERENCE_PICTURE_SIDE,
    FingerprintFile,
    get_picture_path,
    read_picture_file,
)
from artauth.craquelure.registry.records import Reference, find_series_root
from artauth.craquelure.registry.store import RecordStore
from artauth.craquelure.sampling import MAX_UNSAMPLED_PIXELS
from artauth.features.homography import get_corners
from artauth.features.pictures import Picture, compute_resize_matrix
from artauth.features.sift import Features
from artauth.imaging.reader import Box

_MIN_INLIER_COUNT = 6
_PICTURE_SIDES = (200, 100)
_GRID_SIDE = 48
_MIN_ADDED_COVERAGE = 0.03
_MIN_RELATIVE_COVERAGE = 0.8
_MIN_RELATIVE_ZOOM = 0.7
_MIN_CLOSE_UP_COVERAGE = 0.4
_MAX_FAILURES_PER_PART = 2


class Candidate(NamedTuple):
    """A registered reference. `footprint` is what it covers of a grid over the photograph."""

    reference: Reference
    estimate: AffineEstimate
    footprint: Mask


class Selection(NamedTuple):
    """The outcome for one photograph.

    Attributes:
        comparisons: Those that decide the verdict.
        latest: Those that can show damage, in the order in which they share the photograph.
        first: The same for the earliest references.
        series: The references that registered, whether or not they were compared.
    """

    comparisons: list[ReferenceComparison]
    latest: list[ReferenceComparison]
    first: list[ReferenceComparison]
    series: list[Reference]


@dataclass
class ReferenceSelector:
    """Compares `photo` with some of `references`, and with none of them twice."""

    store: RecordStore
    photo: Photo
    references: Sequence[Reference]
    _comparisons: dict[str, ReferenceComparison] = field(default_factory=dict)
    _fingerprints: dict[str, FingerprintFile] = field(default_factory=dict)

    def select(self, features: Features | None = None) -> Selection:
        """Register by the cracks, and then by the composition, until a reference is identified.

        `features` replaces the photograph's features at each scale.
        """
        candidates_by_key: dict[str, Candidate] = {}
        selection = Selection([], [], [], [])
        for candidates in self._iterate_candidate_lists(features):
            if new_candidates := [
                item for item in candidates if item.reference.key not in candidates_by_key
            ]:
                for candidate in (*new_candidates, *self._iterate_placed_close_ups(new_candidates)):
                    candidates_by_key.setdefault(candidate.reference.key, candidate)
                selection = self._compare_candidates([*candidates_by_key.values()])
                if any(comparison.is_identified for _, comparison in selection.comparisons):
                    break
        return selection

    def compare(
        self, reference: Reference, estimate: AffineEstimate | None = None
    ) -> ReferenceComparison:
        """Compare at `estimate`, and unless that is decisive, search at every scale."""
        if reference.key not in self._comparisons:
            fingerprint = self.open_fingerprint(reference)
            comparison = estimate and compare_at_estimate(self.photo, fingerprint, estimate)
            if not comparison or not (comparison.is_identified or comparison.is_verdict_final):
                retry = compare_to_reference(self.photo, fingerprint)
                comparison = comparison if comparison and not retry.alignment else retry
            self._comparisons[reference.key] = reference, comparison
        return self._comparisons[reference.key]

    def open_fingerprint(self, reference: Reference) -> FingerprintFile:
        path = self.store.get_fingerprint_path(reference.key, self.photo.model.bundle.checksum)
        return self._fingerprints.setdefault(reference.key, FingerprintFile(path))

    def _iterate_candidate_lists(self, features: Features | None) -> Iterator[list[Candidate]]:
        for query in self._iterate_scaled_features() if features is None else [features]:
            yield [
                self._create_candidate(reference, estimate)
                for reference in self.references
                if (estimate := estimate_affine(query, self.open_fingerprint(reference).features))
                and estimate.inlier_count >= _MIN_INLIER_COUNT
            ]
        picture = Picture.from_gray(self.photo.gray, _PICTURE_SIDES)
        yield [
            self._create_candidate(reference, estimate)
            for reference in self.references
            if (estimate := self._register_composition(picture, reference))
        ]

    def _register_composition(
        self, picture: Picture, reference: Reference
    ) -> AffineEstimate | None:
        """Register what a replica, or a surface without cracks, shares with `reference`."""
        fingerprint = self.open_fingerprint(reference)
        if get_picture_path(fingerprint.path).exists():
            target = read_picture_file(fingerprint.path).picture
        else:  # The registry has not been reindexed since format 1.
            gray = fingerprint.read_region(Box(0, 0, reference.width, reference.height))
            target = Picture.from_gray(gray, [REFERENCE_PICTURE_SIDE])
        estimate = estimate_affine(picture.features, target.features)
        if estimate is None or estimate.inlier_count < _MIN_INLIER_COUNT:
            return None
        return estimate._replace(
            matrix=compute_resize_matrix(target.gray.shape, (reference.height, reference.width))
            @ estimate.matrix
            @ compute_resize_matrix(self.photo.shape, picture.gray.shape)
        )

    def _iterate_scaled_features(self) -> Iterator[Features]:
        photo = self.photo
        yield from (photo.get_features_at_scale(scale, sample=True) for scale in photo.scales)
        for scale in sorted(photo.scales):  # A sample can miss a reference that is a small detail.
            min_pixels = min(reference.width * reference.height for reference in self.references)
            if scale**2 * photo.gray.size > max(MAX_UNSAMPLED_PIXELS, 2 * min_pixels):
                yield photo.get_features_at_scale(scale)

    def _iterate_placed_close_ups(self, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
        """Yield the close-ups that lie where the photograph does on an overview."""
        for overview, estimate, _ in candidates:
            for reference in self.references:
                placement = reference.placement
                if placement and placement.overview_sha256 == overview.sha256:
                    corners = get_corners((reference.height, reference.width))
                    matrix = cv2.getAffineTransform(
                        np.array(placement.outline[:3], np.float32) - 0.5,
                        corners[:3].astype(np.float32),
                    )
                    matrix = np.vstack([matrix, (0, 0, 1)]) @ estimate.matrix
                    derived_estimate = AffineEstimate(matrix, _MIN_INLIER_COUNT)
                    candidate = self._create_candidate(reference, derived_estimate)
                    if candidate.footprint.mean() >= _MIN_CLOSE_UP_COVERAGE:
                        yield candidate

    def _create_candidate(self, reference: Reference, estimate: AffineEstimate) -> Candidate:
        height, width = self.photo.shape
        centers = (np.indices((_GRID_SIDE, _GRID_SIDE)).T + 0.5) / _GRID_SIDE
        points = cv2.perspectiveTransform(centers * (width, height), estimate.matrix)
        footprint = ((points >= 0) & (points < (reference.width, reference.height))).all(axis=2)
        return Candidate(reference, estimate, footprint)

    def _compare_candidates(self, candidates: list[Candidate]) -> Selection:
        oldest_first = sorted(candidates, key=lambda candidate: candidate.reference.recency_key)
        close_ups = [
            item
            for item in oldest_first
            if item.footprint.mean() >= _MIN_CLOSE_UP_COVERAGE and not item.reference.is_disputed
        ]
        best_zoom = min(1, max((item.estimate.zoom for item in close_ups), default=0))

        def is_coarse(candidate: Candidate) -> bool:
            return candidate.estimate.zoom < _MIN_RELATIVE_ZOOM * best_zoom

        # A blurred photograph can match a coarse overview, so a close-up of its area must decide.
        deciding = [
            item for item in oldest_first if not (is_coarse(item) and item.reference.is_overview)
        ]
        preferred = [
            item
            for item in deciding
            if not (item.reference.is_disputed or item.reference.withdrawn or is_coarse(item))
        ]
        max_coverage = max((item.footprint.mean() for item in preferred), default=0)
        preferred_keys = {item.reference.key for item in preferred}
        newest_first = deciding[::-1]
        newest_first.sort(
            key=lambda item: (
                item.reference.key not in preferred_keys,
                item.footprint.mean() < _MIN_RELATIVE_COVERAGE * max_coverage,
            )
        )
        latest = self._compare_until_covered(newest_first)
        first = self._compare_first_references(oldest_first, deciding, *latest[0]) if latest else []
        # A copy of a reference's own file registers best with it, and must not match another one.
        self._align_if_uncompared(
            max(deciding, key=lambda candidate: candidate.estimate.inlier_count)
        )
        keys = {item.reference.key for item in deciding}
        comparisons = [item for key, item in self._comparisons.items() if key in keys]
        return Selection(comparisons, latest, first, [item.reference for item in oldest_first])

    def _compare_first_references(
        self,
        oldest_first: list[Candidate],
        deciding: list[Candidate],
        latest: Reference,
        comparison: Comparison,
    ) -> list[ReferenceComparison]:
        """Cover the photograph with the earliest references. An earlier overview counts."""
        candidates = [item for item in deciding if not item.reference.is_other_view(latest)]
        first = candidates[0].reference
        if comparison.verdict == "match":
            self._inherit_match(candidates[0], latest, comparison)
            earlier = [
                item
                for item in oldest_first
                if item.reference.recency_key < first.recency_key
                and not item.reference.is_other_view(first)
            ]
            candidates = earlier + candidates
        return self._compare_until_covered(candidates)

    def _align_if_uncompared(self, candidate: Candidate) -> Alignment | None:
        """Return a good alignment with a reference that has not been compared.

        If the photograph is that reference's own capture, compare them, and return None.
        """
        reference, estimate, _ = candidate
        if reference.key in self._comparisons:
            return None
        alignment = find_alignment(self.photo.gray, self.open_fingerprint(reference), estimate)
        if alignment is None or alignment.inlier_ratio <= WELL_ALIGNED_INLIER_RATIO:
            return None
        if is_same_capture(alignment):
            self.compare(reference, estimate)
            return None
        return alignment

    def _inherit_match(self, first: Candidate, latest: Reference, match: Comparison) -> None:
        """Only align `first` if comparisons at enrolment connect it with `latest`."""
        roots = {find_series_root(self.references, item).key for item in (first.reference, latest)}
        if (
            len(roots) == 1
            and not first.reference.is_disputed
            and (alignment := self._align_if_uncompared(first))
        ):
            comparison = replace(match, alignment=alignment)
            self._comparisons[first.reference.key] = first.reference, comparison

    def _compare_until_covered(self, candidates: Iterable[Candidate]) -> list[ReferenceComparison]:
        """Compare each candidate that shows a part which the ones before it have not settled."""
        failure_counts = np.zeros((_GRID_SIDE, _GRID_SIDE), int)
        usable: list[ReferenceComparison] = []
        for reference, estimate, footprint in candidates:
            added_count = (footprint & (failure_counts < _MAX_FAILURES_PER_PART)).sum()
            if failure_counts.any() and added_count < _MIN_ADDED_COVERAGE * footprint.size:
                continue
            _, comparison = self.compare(reference, estimate)
            if (comparison.is_identified or comparison.is_assessable) and not reference.is_disputed:
                usable.append((reference, comparison))
            is_crackless = comparison.reason_code is Reason.NO_CRAQUELURE
            if (comparison.is_identified or is_crackless) and not reference.is_disputed:
                failure_counts[footprint] = _MAX_FAILURES_PER_PART
            else:
                failure_counts[footprint] += 1
        matches = [item for item in usable if item[1].is_identified]
        return matches or usable


def get_zoom(comparison: Comparison) -> float:
    """Return the reference's pixels per pixel of the photograph, or 0 if they do not align."""
    alignment = comparison.alignment
    return alignment.zoom * alignment.scale if alignment else 0
