"""Find images of the same picture: a sub-quadratic candidate search, confirmed by geometry.

Candidates share local features, or have a similar layout. The second finds what has few features
in common: stretched copies, smooth pictures and close versions.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import batched
from typing import NamedTuple

import cv2
import numpy as np
from skimage.metrics import structural_similarity

from artauth.distributed.executor import Executor
from artauth.features.confirmation import (
    AlignedPair,
    align_pair,
    compare_pictures,
    measure_agreement,
)
from artauth.features.homography import Registration
from artauth.features.pictures import Matrix, Picture
from artauth.features.signatures import SignatureTable, compute_signatures
from artauth.similarity.layouts import find_layout_neighbors, register_layouts
from artauth.similarity.sketches import Sketch

_BUCKET_SIZE = 8
_PROBE_COUNT = 4
_MAX_HAMMING_DISTANCE = 11
_MIN_SCORE = 2.5
_NEIGHBOR_COUNT = 8
_MIN_LAYOUT_CORRELATION = 0.5
_SSIM_SIDE = 48
_BATCH_SIZE = 256
_SECONDS_PER_CANDIDATE = 0.002


class Duplicate(NamedTuple):
    """The indices of two images, `a` < `b`, and the SSIM of their aligned thumbnails.

    `matrix` maps the pixels of `a` to those of `b`.
    """

    a: int
    b: int
    ssim: float
    matrix: Matrix


class _Candidate(NamedTuple):
    a: int
    b: int
    sketch_a: bytes
    sketch_b: bytes
    shares_features: bool


def find_duplicates(
    sketches: Sequence[bytes], executor: Executor, *, boundary: int | None = None
) -> list[Duplicate]:
    """Return the pairs of serialized `sketches` that show the same picture, highest SSIM first.

    With `boundary`, only pairs of an index below it and an index from it on are returned.
    """
    indices = range(len(sketches))
    sides = [indices] if boundary is None else [indices[:boundary], indices[boundary:]]
    pictures = [Sketch.from_bytes(sketch).picture for sketch in sketches]
    feature_pairs, layout_pairs = set(), set()
    for queries, references in zip(sides, sides[::-1], strict=True):
        feature_pairs |= {*_iterate_feature_neighbors(pictures, queries, references, executor)}
        first_indices = {sketches[index]: index for index in reversed(references)}
        layout_pairs |= {(a, first_indices.get(sketches[a], a)) for a in queries}
    layout_pairs |= {*find_layout_neighbors([picture.gray for picture in pictures])}
    pairs = {(min(pair), max(pair)): False for pair in layout_pairs}
    pairs |= {(min(pair), max(pair)): True for pair in feature_pairs}
    candidates = [
        _Candidate(a, b, sketches[a], sketches[b], shares_features)
        for (a, b), shares_features in sorted(pairs.items())
        if a != b and (boundary is None or a < boundary <= b)
    ]
    seconds = len(candidates) * _SECONDS_PER_CANDIDATE
    executor.start_ray_if_needed(seconds)
    batches = [[*batch] for batch in batched(candidates, _BATCH_SIZE)]
    results = executor.map("Confirming duplicates", _confirm_batch, batches, gil_seconds=seconds)
    confirmed = [pair for batch in results for pair in batch]
    return sorted(confirmed, key=lambda pair: (-pair.ssim, pair.a, pair.b))


def _iterate_feature_neighbors(
    pictures: Sequence[Picture], queries: range, references: range, executor: Executor
) -> Iterator[tuple[int, int]]:
    """Yield each of `queries` with the few `references` that share the most features with it."""
    signatures = [compute_signatures(pictures[index].features) for index in references]
    search_table = partial(
        SignatureTable(signatures, _BUCKET_SIZE).search,
        probe_count=_PROBE_COUNT,
        max_distance=_MAX_HAMMING_DISTANCE,
        min_score=_MIN_SCORE,
        limit=_NEIGHBOR_COUNT + 1,
    )
    batches = [[pictures[i].features for i in batch] for batch in batched(queries, _BATCH_SIZE)]
    results = executor.map("Searching for duplicates", search_table, batches)
    rankings = (ranking for batch in results for ranking in batch)
    for index, ranking in zip(queries, rankings, strict=True):
        yield from ((index, references[entry.picture_index]) for entry in ranking)


def _confirm_batch(candidates: Iterable[_Candidate]) -> list[Duplicate]:
    return [duplicate for candidate in candidates if (duplicate := _confirm_candidate(candidate))]


def _confirm_candidate(candidate: _Candidate) -> Duplicate | None:
    if candidate.sketch_a == candidate.sketch_b:
        return Duplicate(candidate.a, candidate.b, 1.0, np.eye(3))
    a, b = Sketch.from_bytes(candidate.sketch_a), Sketch.from_bytes(candidate.sketch_b)
    alignment = candidate.shares_features and _align_features(a.picture, b.picture)
    if not (alignment := alignment or _align_layouts(a.picture, b.picture)):
        return None
    registration, pair = alignment
    matrix = registration.change_coordinates(a.matrix, b.matrix).matrix
    return Duplicate(candidate.a, candidate.b, _compute_ssim(pair), matrix)


def _align_features(a: Picture, b: Picture) -> tuple[Registration, AlignedPair] | None:
    """Return the alignment if the pictures are the same over much of the smaller one."""
    comparison = compare_pictures(a, b)
    if comparison and comparison.is_same_picture:
        return comparison.registration, comparison.pair
    return None


def _align_layouts(a: Picture, b: Picture) -> tuple[Registration, AlignedPair] | None:
    """Return the alignment if the pictures have the same layout and the same detail."""
    if registration := register_layouts(a.gray, b.gray):
        pair = align_pair(a.gray, b.gray, registration)
        agreement = measure_agreement(pair)
        if min(agreement.overall, agreement.central) >= _MIN_LAYOUT_CORRELATION:
            return registration, pair
    return None


def _compute_ssim(pair: AlignedPair) -> float:
    """Return the SSIM of the overlap, at a low resolution and after histogram equalization."""
    size = _SSIM_SIDE, _SSIM_SIDE
    query, reference, overlap = (
        cv2.resize(plane * np.uint8(1), size, interpolation=cv2.INTER_AREA)
        for plane in (pair.query * pair.overlap, pair.reference * pair.overlap, pair.overlap)
    )
    _, ssim_map = structural_similarity(
        cv2.equalizeHist(query), cv2.equalizeHist(reference), full=True
    )
    return float(ssim_map[overlap > 0].mean())
