"""Step 2 of enrolment, in the index's process: index staged references, check and record them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from artauth.craquelure.registry import conflicts
from artauth.craquelure.registry.admission import admit_reference, amend_reference, read_photo
from artauth.craquelure.registry.entries import ReferenceAdded
from artauth.craquelure.registry.placement import (
    MAX_CACHED_OVERVIEWS,
    extract_close_up_features,
    locate_close_up,
)
from artauth.craquelure.registry.records import Reference, WorkRecord
from artauth.craquelure.registry.registry import STALE_INDEX_MESSAGE, Registry
from artauth.craquelure.registry.staging import StagedReference
from artauth.craquelure.registry.store import WorkEditor, compute_work_key


def commit_references(
    registry: Registry, staged_references: Sequence[StagedReference]
) -> list[Reference]:
    """Commit `staged_references`, and return their records in order. All are then searchable."""
    if any(staged.model_checksum != registry.manifest.model for staged in staged_references):
        raise ConnectionError(STALE_INDEX_MESSAGE)
    new_features = {
        staged.reference.key: staged.features
        for staged in staged_references
        if staged.features is not None
    }
    staged_by_work = defaultdict[str, list[StagedReference]](list)
    for staged in sorted(staged_references, key=_get_commit_sort_key):
        staged_by_work[staged.reference.work].append(staged)

    def commit_work(work_id: str) -> None:
        for staged in staged_by_work[work_id]:
            reference = staged.reference
            if staged.features is not None:
                _record_reference(registry, reference, candidates_by_key[reference.key])
            elif staged.amendment:
                with registry.store.edit_work(work_id) as editor:
                    amend_reference(registry, editor, reference.sha256, staged.amendment)

    references = [staged.reference for staged in staged_references]
    with registry.write_lock:
        registry.index_missing_references(
            [reference.key for reference in references if reference.key not in new_features]
        )
        if new_features:
            registry.add_to_index(new_features)
        candidates_by_key = conflicts.find_duplicate_candidates(registry, new_features)
        # A work that may duplicate another must see that one's record, so such works run serially.
        serial_work_ids = [
            work_id
            for work_id, staged_group in staged_by_work.items()
            if any(candidates_by_key.get(staged.reference.key) for staged in staged_group)
        ]
        concurrent_work_ids = sorted(staged_by_work.keys() - serial_work_ids)
        registry.store.directory.map_concurrently(commit_work, concurrent_work_ids)
        for work_id in serial_work_ids:
            commit_work(work_id)
        references = reconcile_references(registry, references)
        registry.require_current_index()
    registry.store.listing.compact_if_needed()
    return references


def reconcile_references(registry: Registry, references: Sequence[Reference]) -> list[Reference]:
    """Settle the conflicts between the works of `references`, and return their current records.

    It is idempotent, so a rerun completes what an interrupted batch left.
    """
    works = _read_works(registry, {reference.work for reference in references})
    changed_work_ids = set[str]()
    for work in works.values():
        changed_work_ids |= conflicts.update_duplicate_flags(registry.store, work)
    works |= _read_works(registry, changed_work_ids)
    return [
        (item.work in works and works[item.work].find_reference(item.sha256)) or item
        for item in references
    ]


def flag_misplaced_references(registry: Registry, references: Sequence[Reference]) -> None:
    """Flag each close-up of a batch that is on another work's overview, and not on its own.

    In a large batch, only the works with the nearest ids are searched.
    """
    works = _read_works(registry, {item.work for item in references if item.area}).values()
    works_with_overviews = [(work, overview) for work in works if (overview := work.overview)]
    keys = {reference.key for reference in references}
    for index, (work, overview) in enumerate(works_with_overviews):
        close_ups = [item for item in work.references if not item.is_overview and item != overview]
        if len(close_ups) > 2 and not any(item.placement for item in close_ups):
            continue  # The overviews are too coarse.
        start = min(
            index - MAX_CACHED_OVERVIEWS // 2, len(works_with_overviews) - MAX_CACHED_OVERVIEWS
        )
        neighbors = works_with_overviews[max(0, start) :][:MAX_CACHED_OVERVIEWS]
        for reference in close_ups:
            if reference.key not in keys or reference.placement or reference.is_disputed:
                continue
            close_up = extract_close_up_features(read_photo(registry, reference).gray)
            for _, other in neighbors:
                if other is not overview and locate_close_up(
                    close_up, registry.open_fingerprint(other.key)
                ):
                    conflicts.add_duplicate_flag(registry.store, reference, other)
                    break


def _get_commit_sort_key(staged: StagedReference) -> tuple[object, ...]:
    return not staged.reference.is_overview, staged.reference.sort_key


def _read_works(registry: Registry, work_ids: Iterable[str]) -> dict[str, WorkRecord]:
    works = registry.store.directory.map_concurrently(registry.store.find_work, sorted(work_ids))
    return {work.work: work for work in works if work}


def _record_reference(
    registry: Registry, reference: Reference, candidates: Sequence[conflicts.DuplicateCandidate]
) -> None:
    with registry.store.lock_works(compute_work_key(reference.work)) as store:
        editor = WorkEditor(store, reference.work, create=True)
        if editor.work.find_reference(reference.sha256):
            return
        if not store.get_original_path(reference.key).exists():
            raise ConnectionError(
                f"the work {reference.work} was purged during enrolment; enrol it again"
            )
        duplicates = conflicts.find_duplicates(registry, reference, candidates)
        flags = [conflicts.create_duplicate_flag(reference, other) for other in duplicates]
        entry = ReferenceAdded(record=reference.with_flags(*flags), by=reference.enrolled_by)
        admit_reference(registry, editor, entry)
