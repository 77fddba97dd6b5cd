"""Identify the enrolled surface in a photograph: retrieve candidates, then compare their cracks."""

from collections.abc import Iterator
from functools import cache
from itertools import islice

from artauth.craquelure.features.keypoints import WINDOW_SIZE
from artauth.craquelure.matching.registration import AffineEstimate, estimate_affine
from artauth.craquelure.matching.verdict import (
    MIN_INLIER_COUNT,
    compare_at_estimate,
    compare_to_reference,
)
from artauth.craquelure.model import Features
from artauth.craquelure.photo import Photo
from artauth.craquelure.reasons import Reason
from artauth.craquelure.registry.comparisons import (
    ReferenceComparison,
    build_result_fields,
    select_best_comparison,
)
from artauth.craquelure.registry.index import SearchHit
from artauth.craquelure.registry.queries import (
    QueryBatch,
    iterate_query_batches,
)
from artauth.craquelure.registry.records import Reference
from artauth.craquelure.registry.registry import Registry
from artauth.craquelure.schemas import Identification
from artauth.features.vocabulary import compute_visual_words

type _Candidate = tuple[Reference, AffineEstimate]

_MAX_HITS = 24
_MAX_CHECKED_REFERENCES = 8
_MAX_CANDIDATES = 4
_MIN_FRACTION_OF_BEST = 1 / 8
"""Hits and candidates are dropped below this fraction of the best one's words or inliers."""
_WORDS_PER_SEARCH = 12_000
_MIN_PROBES_PER_FEATURE = 6
_MAX_PROBES_PER_FEATURE = 64


def identify_photo(registry: Registry, photo: Photo, image_id: str) -> Identification:
    """Search `registry` with one query batch after another, until a reference is identified."""
    comparisons: list[ReferenceComparison] = []
    for batch in iterate_query_batches(photo):
        settled_keys = {
            reference.key for reference, comparison in comparisons if comparison.is_verdict_final
        }
        for reference, estimate in _iterate_candidates(registry, photo, batch, settled_keys):
            fingerprint = registry.open_fingerprint(reference.key)
            if comparison := compare_at_estimate(photo, fingerprint, estimate):
                comparisons.append((reference, comparison))
        if any(comparison.is_identified for _, comparison in comparisons):
            break
    if not comparisons:
        quality_issue = photo.quality_issue
        return Identification(
            image=image_id,
            verdict="inconclusive" if quality_issue else "mismatch",
            reason=(quality_issue or Reason.NOT_ENROLLED).format_message(),
        )
    comparisons += _compare_contradiction_candidates(registry, photo, comparisons)
    reference, comparison = select_best_comparison(comparisons)
    if comparison.is_identified or comparison.reason_code in {
        Reason.DISPUTED_REFERENCE,
        Reason.DUPLICATE_SURFACE,
    }:
        return Identification(image=image_id, **build_result_fields(reference, comparison))
    return Identification(
        image=image_id,
        verdict=comparison.verdict,
        score=comparison.score,
        reason=f"it resembles {reference.work}, but: {comparison.reason}",
    )


def _compare_contradiction_candidates(
    registry: Registry, photo: Photo, comparisons: list[ReferenceComparison]
) -> list[ReferenceComparison]:
    """Compare `photo` with those of the matched work's first references that could contradict it.

    A search never retrieves them if their cracks differ.
    """
    best_reference, best_comparison = select_best_comparison(comparisons)
    if best_comparison.verdict != "match":
        return []
    work = registry.store.find_work(best_reference.work)
    decided_keys = {
        reference.key
        for reference, comparison in comparisons
        if comparison.verdict != "inconclusive"
    }
    return [
        (reference, compare_to_reference(photo, registry.open_fingerprint(reference.key)))
        for reference in (work.active_references[:_MAX_CHECKED_REFERENCES] if work else ())
        if reference.key not in decided_keys and not best_reference.is_older_than(reference)
    ]


def _iterate_candidates(
    registry: Registry, photo: Photo, batch: QueryBatch, excluded_keys: set[str]
) -> Iterator[_Candidate]:
    """Yield the references that register best with `batch`, each with its best estimate."""
    candidates = _register_hits(registry, batch, excluded_keys)[:_MAX_CANDIDATES]
    if not candidates:
        return
    min_inlier_count = max(MIN_INLIER_COUNT, _MIN_FRACTION_OF_BEST * candidates[0][1].inlier_count)
    for reference, estimate in candidates:
        if estimate.inlier_count < min_inlier_count:
            return
        if batch.scale * max(photo.shape) > 2 * WINDOW_SIZE:
            reference_features = registry.open_fingerprint(reference.key).features
            spread_features = photo.get_features_at_scale(batch.scale, sample=True)
            global_estimate = estimate_affine(spread_features, reference_features)
            if global_estimate and global_estimate.inlier_count > estimate.inlier_count:
                estimate = global_estimate
        yield reference, estimate


def _register_hits(
    registry: Registry, batch: QueryBatch, excluded_keys: set[str]
) -> list[_Candidate]:
    """Return the best estimate for each active reference that `batch` hits, most inliers first."""
    find_active_reference = cache(registry.store.find_active_reference)
    # Evaluated lazily, because reading a record may be a request to a bucket.
    active_hits = (
        (query, hit, reference)
        for query, hit in _search_windows(registry, batch.queries)
        if hit.key not in excluded_keys and (reference := find_active_reference(hit.key))
    )
    candidates_by_key: dict[str, _Candidate] = {}
    max_word_count = 0.0
    for query, hit, reference in islice(active_hits, _MAX_HITS):
        max_word_count = max(max_word_count, hit.shared_word_count)
        if hit.shared_word_count < _MIN_FRACTION_OF_BEST * max_word_count:
            break
        fingerprint = registry.open_fingerprint(hit.key)
        estimate = estimate_affine(query, fingerprint.select_features_near(hit.window))
        previous = candidates_by_key.get(hit.key)
        if estimate and estimate.inlier_count > (previous[1].inlier_count if previous else 0):
            candidates_by_key[hit.key] = reference, estimate
    return sorted(candidates_by_key.values(), key=lambda candidate: -candidate[1].inlier_count)


def _search_windows(
    registry: Registry, queries: list[Features]
) -> list[tuple[Features, SearchHit]]:
    """Return each hit with its query, most shared words first. Fewer features get more probes."""
    queries = [query for query in queries if len(query) >= MIN_INLIER_COUNT]
    if not queries:
        return []
    affordable_count = _WORDS_PER_SEARCH // sum(map(len, queries))
    probe_count = min(max(affordable_count, _MIN_PROBES_PER_FEATURE), _MAX_PROBES_PER_FEATURE)
    query_words = [compute_visual_words(query["code"], probe_count) for query in queries]
    hit_lists = registry.search(query_words, _MAX_HITS)
    query_hits = [
        (query, hit) for query, hits in zip(queries, hit_lists, strict=True) for hit in hits
    ]
    return sorted(query_hits, key=lambda query_hit: -query_hit[1].shared_word_count)
