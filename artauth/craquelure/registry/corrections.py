"""The corrections that change the index: move a reference, and purge a work."""

import logging

from artauth.craquelure.registry import conflicts
from artauth.craquelure.registry.admission import admit_reference
from artauth.craquelure.registry.enrolment import reconcile_references
from artauth.craquelure.registry.entries import ReferenceAdded, ReferenceMoved
from artauth.craquelure.registry.purge import Tombstone, purge_files
from artauth.craquelure.registry.records import (
    Reference,
    get_current_user,
    normalize_reason,
    normalize_text,
    normalize_work_id,
)
from artauth.craquelure.registry.registry import Registry, open_or_validate_registry, open_registry
from artauth.craquelure.registry.store import (
    RecordStore,
    WorkEditor,
    compute_work_key,
    open_record_store,
)
from artauth.errors import InputError, WithdrawnError
from artauth.io.storage import PathOrUri, StoragePath

log = logging.getLogger(__name__)

_IMAGE_FLAG_KINDS = {"poor", "amended"}
"""These describe the photograph itself, and so move with it."""


def move_reference(
    registry: Registry | PathOrUri,
    work: str,
    reference: str,
    to_work: str,
    reason: str,
    *,
    area: str | None = None,
    actor: str | None = None,
    milvus: str | None = None,
) -> Reference:
    """Move `reference` from `work` to `to_work`, which is created if needed, and return it.

    It keeps its dates, and is checked as a new reference is. `area` renames its area. The target
    gains it before the source loses it, so a rerun completes an interrupted move.
    """
    reason, to_work = normalize_reason(reason), normalize_work_id(to_work)
    if to_work == normalize_work_id(work):
        raise InputError(f"the reference is already in {to_work!r}; pass another work")
    actor = actor or get_current_user()
    with open_or_validate_registry(registry, milvus) as registry, registry.write_lock:
        with registry.store.lock_works(*map(compute_work_key, (work, to_work))) as store:
            source, target = WorkEditor(store, work), WorkEditor(store, to_work, create=True)
            if target.work.withdrawn:
                raise WithdrawnError(f"the work {to_work!r} is withdrawn; restore it first")
            original = source.work.get_reference(reference)
            moved = original.model_copy(
                update={
                    "work": to_work,
                    "area": normalize_text(area) if area else original.area,
                    "title": target.work.title,
                    "artist": target.work.artist,
                    "metadata": {},
                    "flags": [flag for flag in original.flags if flag.kind in _IMAGE_FLAG_KINDS],
                    "resolved_flags": [],
                    "placement": None,
                    "predecessor_sha256": None,
                    "withdrawn": False,
                }
            )
            if not target.work.find_reference(moved.sha256):
                _copy_files(store, original, moved)
                registry.index_missing_references([moved.key])
                moved = _flag_duplicates(registry, moved, original)
                entry = ReferenceAdded(
                    action="moved-in",
                    record=moved,
                    other_work=original.work,
                    reason=reason,
                    by=actor,
                )
                admit_reference(registry, target, entry)
            source.append(
                ReferenceMoved(sha256=moved.sha256, other_work=to_work, reason=reason, by=actor)
            )
            for path in _list_files(store, original):
                path.remove()
        registry.delete_from_index([original.key])
        return reconcile_references(registry, [moved])[0]


def purge_work(
    registry: Registry | PathOrUri,
    work: str,
    *,
    reason: str | None = None,
    actor: str | None = None,
    milvus: str | None = None,
) -> Tombstone:
    """Permanently delete `work`, and return its tombstone. A rerun completes an interrupted purge.

    The index holds no ids, so it is only a warning if it cannot be opened.
    """
    if isinstance(registry, Registry):
        return registry.purge_work(work, reason=reason, actor=actor)
    tombstone, keys = purge_files(open_record_store(registry, migrate=False), work, reason, actor)
    try:
        with open_registry(registry, milvus=milvus) as opened_registry:
            opened_registry.delete_from_index(keys)
    except (OSError, InputError) as error:
        log.warning(
            "Warning: the work is erased, but the index keeps its features until a reindex "
            f"({error})"
        )
    return tombstone


def _flag_duplicates(registry: Registry, moved: Reference, original: Reference) -> Reference:
    features = {moved.key: registry.open_fingerprint(moved.key).features}
    candidates = conflicts.find_duplicate_candidates(registry, features)[moved.key]
    candidates = [candidate for candidate in candidates if candidate.hit.key != original.key]
    duplicates = conflicts.find_duplicates(registry, moved, candidates)
    return moved.with_flags(*(conflicts.create_duplicate_flag(moved, item) for item in duplicates))


def _copy_files(store: RecordStore, original: Reference, moved: Reference) -> None:
    for path in _list_files(store, original):
        (store.get_original_path(moved.key).parent / path.name).write(path.read())


def _list_files(store: RecordStore, reference: Reference) -> list[StoragePath]:
    """Return the reference's original, and the files that are derived from it."""
    directory = store.get_original_path(reference.key).parent
    prefix = f"{reference.sha256[:24]}."
    return [directory / name for name in directory.list_names() if name.startswith(prefix)]
