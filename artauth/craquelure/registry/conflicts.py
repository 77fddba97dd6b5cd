"""Flag a reference that shows the surface of another work."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from artauth.craquelure.matching.registration import AffineEstimate, estimate_affine
from artauth.craquelure.matching.verdict import compare_at_estimate
from artauth.craquelure.model import Features, group_by_window
from artauth.craquelure.photo import Photo
from artauth.craquelure.registry.entries import Entry, FlagsRaised, FlagsResolved
from artauth.craquelure.registry.index import SearchHit
from artauth.craquelure.registry.records import Reference, WorkRecord, get_work_key
from artauth.craquelure.registry.registry import Registry
from artauth.craquelure.registry.store import RecordStore
from artauth.craquelure.schemas import Flag
from artauth.features.vocabulary import compute_visual_words
from artauth.imaging.reader import Box

_PROBES_PER_FEATURE = 6
_HITS_PER_WINDOW = 8
_MIN_SHARED_WORDS = 5
_MAX_COMPARED_CANDIDATES = 3
_MIN_INLIER_COUNT = 6
_CROP_SIZE = 512


class DuplicateCandidate(NamedTuple):
    """The `features` of one window of a new reference, and their `hit` in another work."""

    features: Features
    hit: SearchHit


def find_duplicate_candidates(
    registry: Registry, features_by_key: Mapping[str, Features]
) -> dict[str, list[DuplicateCandidate]]:
    """Return each new reference's above-chance hits in other works, most shared words first."""
    windows = [
        (key, window_features)
        for key, features in features_by_key.items()
        for window_features in group_by_window(features)
    ]
    queries = [
        compute_visual_words(features["code"], _PROBES_PER_FEATURE) for _, features in windows
    ]
    hit_lists = registry.search(queries, _HITS_PER_WINDOW) if queries else []
    candidates_by_key: dict[str, list[DuplicateCandidate]] = {key: [] for key in features_by_key}
    for (key, features), hits in zip(windows, hit_lists, strict=True):
        candidates_by_key[key] += [
            DuplicateCandidate(features, hit)
            for hit in hits
            if hit.shared_word_count >= _MIN_SHARED_WORDS
            and get_work_key(hit.key) != get_work_key(key)
        ]
    for candidates in candidates_by_key.values():
        candidates.sort(key=lambda candidate: -candidate.hit.shared_word_count)
    return candidates_by_key


def find_duplicates(
    registry: Registry, reference: Reference, candidates: Iterable[DuplicateCandidate]
) -> list[Reference]:
    """Return a reference of each other work that shows the surface of `reference`.

    Withdrawn ones are included, because they can be restored.
    """
    find_reference = cache(registry.store.find_reference)  # A large scan has hits in many windows.
    duplicates_by_work: dict[str, Reference] = {}
    compared_count = 0
    for candidate in candidates:
        other = find_reference(candidate.hit.key)
        if other is None or other.work in duplicates_by_work:
            continue
        if _is_same_surface(registry, reference, candidate):
            duplicates_by_work[other.work] = other
        compared_count += 1
        if compared_count == _MAX_COMPARED_CANDIDATES:
            break
    return [*duplicates_by_work.values()]


def create_duplicate_flag(reference: Reference, other: Reference) -> Flag:
    """Return the flag for `reference`, whose surface `other` shows under a different work id.

    It blocks a match, unless it is the first time that a person has named the surface's work.
    """
    is_blocking = other.has_explicit_work_id or not reference.has_explicit_work_id
    return Flag(
        kind="other-work",
        detail=f"its surface was also enrolled as {other.work}",
        rival=other.key if is_blocking else None,
        other_work=other.work,
    )


def update_duplicate_flags(store: RecordStore, work: WorkRecord) -> set[str]:
    """Decide, for each shared surface of `work`, whether the other work's reference is at fault.

    Within one batch both references are flagged, and otherwise only the later one, unless exactly
    one of them is corroborated. Return the ids of the works that changed.
    """
    changed_work_ids = set()
    for reference in work.references:
        for flag in reference.flags:
            if flag.kind != "other-work" or not flag.conflicting_key:
                continue
            other_work = store.find_work_by_key(get_work_key(flag.conflicting_key))
            other = store.find_reference(flag.conflicting_key)
            if not (other_work and other and reference.has_explicit_work_id):
                continue
            is_batch = other.enrolled_at == reference.enrolled_at
            is_right, is_other_right = (
                _is_corroborated(work, reference),
                _is_corroborated(other_work, other),
            )
            if (is_right and not is_other_right) or (is_batch and is_right == is_other_right):
                changed_work_ids |= add_duplicate_flag(store, other, reference)
            if is_batch and is_right != is_other_right:
                right, wrong = (reference, other) if is_right else (other, reference)
                changed_work_ids |= _clear_duplicate_flag(store, right, wrong)
    return changed_work_ids


def _is_corroborated(work: WorkRecord, reference: Reference) -> bool:
    """Return whether another photograph of `work` shows a part of `reference`."""
    return bool(reference.placement or reference.predecessor_sha256) or any(
        other.predecessor_sha256 == reference.sha256
        or (other.placement and other.placement.overview_sha256 == reference.sha256)
        for other in work.references
    )


def add_duplicate_flag(store: RecordStore, reference: Reference, rival: Reference) -> set[str]:
    """Flag `reference` because of `rival`, unless it has had that flag."""
    with store.edit_work(reference.work) as editor:
        current = editor.work.find_reference(reference.sha256)
        if current and all(
            flag.conflicting_key != rival.key for flag in (*current.flags, *current.resolved_flags)
        ):
            flags = [create_duplicate_flag(reference, rival)]
            editor.append(FlagsRaised(sha256=reference.sha256, flags=flags, by=rival.enrolled_by))
    return {reference.work}


def _clear_duplicate_flag(store: RecordStore, reference: Reference, rival: Reference) -> set[str]:
    with store.edit_work(reference.work) as editor:
        current = editor.work.find_reference(reference.sha256)
        if current and any(flag.conflicting_key == rival.key for flag in current.flags):
            entry: Entry = FlagsResolved(
                sha256=reference.sha256,
                kinds=["other-work"],
                rival=rival.key,
                reason="only this work has other photographs of the surface",
                by=reference.enrolled_by,
            )
            editor.append(entry)
    return {reference.work}


def _is_same_surface(
    registry: Registry, reference: Reference, candidate: DuplicateCandidate
) -> bool:
    """Return whether the candidate's window of `reference` matches the window that it hit."""
    features, hit = candidate
    other_fingerprint = registry.open_fingerprint(hit.key)
    estimate = estimate_affine(features, other_fingerprint.select_features_near(hit.window))
    if estimate is None or estimate.inlier_count < _MIN_INLIER_COUNT:
        return False
    center = features["frame"][:, :2].mean(axis=0)
    crop, box = _read_crop(registry, reference, center, _CROP_SIZE)
    crop_to_reference = [[1, 0, box.x], [0, 1, box.y], [0, 0, 1]]
    crop_estimate = AffineEstimate(estimate.matrix @ crop_to_reference, estimate.inlier_count)
    comparison = compare_at_estimate(crop, other_fingerprint, crop_estimate)
    return comparison is not None and comparison.is_identified


def _read_crop(
    registry: Registry, reference: Reference, center: ArrayLike, side: int
) -> tuple[Photo, Box]:
    """Return a crop of at most `side` x `side` pixels near `center` (x, y), and its box."""
    image_size = np.array([reference.width, reference.height])
    crop_size = np.minimum(side, image_size)
    corner = np.clip(np.asarray(center) - crop_size / 2, 0, image_size - crop_size).astype(int)
    box = Box(*corner.tolist(), *crop_size.tolist())
    return Photo(registry.open_fingerprint(reference.key).read_region(box), registry.model), box
