"""Search a registry's pictures with one photograph. Imports neither Ray nor torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from artauth.canvas.geometry import Points
from artauth.craquelure.model import CrackModel
from artauth.craquelure.photo import read_gray_image
from artauth.craquelure.registry.fingerprint import read_picture_file
from artauth.craquelure.registry.picture_index import PictureTable
from artauth.craquelure.registry.records import Reference
from artauth.craquelure.registry.registry import Registry
from artauth.craquelure.registry.store import RecordStore
from artauth.craquelure.search.schemas import (
    MAX_SIMILAR_WORKS,
    PictureMatch,
    SearchCandidate,
    SearchResult,
    SimilarWork,
)
from artauth.craquelure.search.views import View, iterate_views
from artauth.errors import InputError
from artauth.features.confirmation import compare_pictures
from artauth.features.homography import compute_overlap_fraction, project_corners
from artauth.features.pictures import compute_resize_matrix
from artauth.imaging.decoding import ImageSource, open_image
from artauth.imaging.reader import ImageReader

_PROBE_COUNT = 16
_MAX_HAMMING_DISTANCE = 9
_MAX_RANKED_REFERENCES = 200
_MAX_REJECTIONS_PER_VIEW = 5
_MAX_CONFIRMATIONS_PER_VIEW = 40
_MAX_REPORTED_REJECTIONS = 5
_MAX_EMBEDDING_HITS = 16_384
"""The highest limit that a Milvus server accepts."""


class Prediction(NamedTuple):
    """A result without its `similar` works, and the embedding to find them with, if requested."""

    result: SearchResult
    embedding: NDArray[np.float32] | None


@dataclass(frozen=True)
class PictureSearcher:
    """Searches the references in `table`. It is thread-safe, pickles, and needs no Milvus."""

    store: RecordStore
    model: CrackModel
    table: PictureTable

    @classmethod
    def from_registry(cls, registry: Registry) -> Self:
        """Return a searcher of the references that `registry` has now."""
        registry.require_current_index()
        return cls(registry.store, registry.model, registry.pictures.get_table())

    def predict(self, source: ImageSource, image_id: str, *, with_embedding: bool) -> Prediction:
        """Find the pictures in `source`. With `with_embedding`, also describe its craquelure."""
        candidates = open_image(source, self._rank_candidates)
        matches = _select_distinct_matches(candidates)
        best_fields = {"work", "reference", "inlier_count", "outline"}
        confirmed_count = sum(candidate.confirmed for candidate in candidates)
        result = SearchResult(
            image=image_id,
            matches=matches,
            candidates=[
                SearchCandidate(**candidate.model_dump())
                for candidate in candidates[: confirmed_count + _MAX_REPORTED_REJECTIONS]
            ],
            **(matches[0].model_dump(include=best_fields) if matches else {}),
        )
        if not with_embedding:
            return Prediction(result, None)
        return Prediction(result, self.model.predict_cracks(read_gray_image(source)).embedding)

    def _rank_candidates(self, reader: ImageReader) -> list[SearchCandidate]:
        """Return each compared reference with its best comparison over all views, best first."""
        candidates: list[SearchCandidate] = []

        def get_found_outlines() -> list[Points]:
            return [np.array(match.location) for match in _select_distinct_matches(candidates)]

        for view in iterate_views(reader, get_found_outlines):
            candidates += self._compare_view(view, (reader.height, reader.width))
            candidates.sort(key=lambda entry: (not entry.confirmed, -entry.inlier_count))
        best: dict[tuple[str, str], SearchCandidate] = {}
        for candidate in candidates:
            best.setdefault((candidate.work, candidate.reference), candidate)
        return [*best.values()]

    def _compare_view(self, view: View, shape: tuple[int, int]) -> Iterator[SearchCandidate]:
        """Compare `view` with the best ranked references, until several are not confirmed."""
        (ranking,) = self.table.signatures.search(
            [view.picture.features],
            probe_count=_PROBE_COUNT,
            max_distance=_MAX_HAMMING_DISTANCE,
            min_score=0,
            limit=_MAX_RANKED_REFERENCES,
        )
        keys = (self.table.keys[entry.picture_index] for entry in ranking)
        references = filter(None, map(self.store.find_active_reference, keys))
        rejection_count = 0
        for reference in islice(references, _MAX_CONFIRMATIONS_PER_VIEW):
            candidate = self._compare_reference(view, shape, reference)
            yield candidate
            rejection_count += not candidate.confirmed
            if rejection_count == _MAX_REJECTIONS_PER_VIEW:
                return

    def _compare_reference(
        self, view: View, shape: tuple[int, int], reference: Reference
    ) -> SearchCandidate:
        """Compare `view`, of a photograph of (height, width) `shape`, with `reference`."""
        path = self.store.get_fingerprint_path(reference.key, self.model.bundle.checksum)
        picture = read_picture_file(path).picture
        comparison = compare_pictures(view.picture, picture)
        candidate = SearchCandidate(
            work=reference.work,
            reference=reference.image,
            confirmed=bool(comparison and comparison.is_same_picture),
            inlier_count=comparison.registration.inlier_count if comparison else 0,
            correlation=round(comparison.agreement.overall, 3) if comparison else 0,
        )
        if not (comparison and candidate.confirmed):
            return candidate
        reference_shape = reference.height, reference.width
        registration = comparison.registration.change_coordinates(
            view.matrix, compute_resize_matrix(picture.gray.shape, reference_shape)
        )
        return PictureMatch(
            **candidate.model_dump(),
            mirrored=registration.is_mirrored,
            outline=(project_corners(registration, shape) + 0.5).round(1).tolist(),
            location=(project_corners(registration.invert(), reference_shape) + 0.5)
            .round(1)
            .tolist(),
        )


def search_photo(
    registry: Registry, source: ImageSource, image_id: str, *, similar: int = 0
) -> SearchResult:
    """Return the enrolled pictures in `source`, and the `similar` works nearest in craquelure."""
    validate_similar_count(similar)
    searcher = PictureSearcher.from_registry(registry)
    prediction = searcher.predict(source, image_id, with_embedding=similar > 0)
    return add_similar_works(registry, prediction, similar)


def validate_similar_count(similar: int) -> None:
    """Raise `InputError` unless `similar` is from 0 to `MAX_SIMILAR_WORKS`."""
    if not 0 <= similar <= MAX_SIMILAR_WORKS:
        raise InputError(f"similar={similar} is out of range; pass 0 to {MAX_SIMILAR_WORKS}")


def add_similar_works(registry: Registry, prediction: Prediction, work_count: int) -> SearchResult:
    """Return the result of `prediction` with the `work_count` works of nearest embedding."""
    if prediction.embedding is None:
        return prediction.result
    find_reference = cache(registry.store.find_active_reference)
    search_embeddings = partial(registry.pictures.search_embeddings, prediction.embedding)
    limit = 2 * work_count
    while True:  # Withdrawn references, and further references of one work, take up hits.
        works: dict[str, SimilarWork] = {}
        hits = search_embeddings(limit)
        for key, similarity in hits:
            if len(works) < work_count and (reference := find_reference(key)):
                entry = SimilarWork(
                    work=reference.work, reference=reference.image, similarity=round(similarity, 4)
                )
                works.setdefault(reference.work, entry)
        if len(works) == work_count or len(hits) < limit or limit == _MAX_EMBEDDING_HITS:
            return prediction.result.model_copy(update={"similar": [*works.values()]})
        limit = min(4 * limit, _MAX_EMBEDDING_HITS)


def _select_distinct_matches(candidates: list[SearchCandidate]) -> list[PictureMatch]:
    """Return the first confirmed candidate of each work and of each area of the photograph."""
    matches: list[PictureMatch] = []
    for candidate in candidates:
        if isinstance(candidate, PictureMatch) and not any(
            _is_same_painting(candidate, match) for match in matches
        ):
            matches.append(candidate)
    return matches


def _is_same_painting(a: PictureMatch, b: PictureMatch) -> bool:
    first, second = np.array(a.location), np.array(b.location)
    overlap = max(compute_overlap_fraction(first, second), compute_overlap_fraction(second, first))
    return a.work == b.work or overlap > 0.5
