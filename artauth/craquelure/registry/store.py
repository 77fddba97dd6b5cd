"""The registry's files, which are authoritative. A reference exists once its work's history has it.

A history is replaced atomically, under its work's lock, after the files that it names are written.
Directories and files are named by hashes, so no id or title becomes part of a path.
"""

import hashlib
import io
import logging
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from itertools import batched
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, ValidationError

from artauth.craquelure.registry import legacy
from artauth.craquelure.registry.chain import Chain
from artauth.craquelure.registry.entries import (
    ENTRY_ADAPTER,
    Entry,
    FindingsReviewed,
    FlagsResolved,
    StatusChanged,
    replay_entries,
    resolve_flags,
)
from artauth.craquelure.registry.listing import WorkListing, create_listing_row
from artauth.craquelure.registry.locks import hold_lock
from artauth.craquelure.registry.records import (
    Check,
    Decision,
    Reference,
    WorkPage,
    WorkRecord,
    get_current_user,
    get_work_key,
    normalize_reason,
    normalize_work_id,
)
from artauth.craquelure.registry.signing import (
    find_sealed_markers,
    get_signing_key_path,
    load_signing_key,
    write_sealed_markers,
)
from artauth.craquelure.schemas import FlagKind
from artauth.errors import (
    ConflictError,
    CorruptArtifactError,
    InputError,
    NoSuchWorkError,
    WithdrawnError,
)
from artauth.io.storage import PathOrUri, StoragePath, WriteGuard, compute_key

if TYPE_CHECKING:
    from artauth.craquelure.model import CrackModel

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
REGISTRY_MANIFEST_FILE = "registry.json"
HISTORY_FILE = "history.json"
PURGED_HISTORY_FILE = "purging.json"
"""A purge first renames the history to this, and deletes it last."""

_READ_BATCH_SIZE = 256
_LOCK_NAME_LENGTH = 3
"""Works share a lock if this many digits of their keys agree, so no lock file identifies one."""


class RevertedRegistryError(CorruptArtifactError):
    """A registry that was sealed claims to have unsigned records, which must not be signed."""


class RegistryManifest(BaseModel):
    """The contents of `registry.json`.

    `model` is the crack model's checksum, `index` the name of the Milvus collection, and `server`
    whether that collection is on a server instead of embedded. While `migrating`, some works may
    still be in format 1.
    """

    format: int = FORMAT_VERSION
    model: str
    index: str
    server: bool
    migrating: bool = False

    @property
    def has_legacy_records(self) -> bool:
        return self.format < FORMAT_VERSION or self.migrating


@dataclass(frozen=True)
class RecordStore:
    """Reads and writes a registry's files. It is stateless, so any process may use one.

    The `actor` of a change defaults to `ARTAUTH_USER`, or else the login name.
    """

    directory: StoragePath

    def add_write_guard(self, guard: WriteGuard) -> Self:
        """Return a store of the same files that checks `guard` before each change."""
        return type(self)(self.directory.add_write_guard(guard))

    def has_manifest(self) -> bool:
        return (self.directory / REGISTRY_MANIFEST_FILE).exists()

    def read_manifest(self) -> RegistryManifest:
        """Return the manifest, or raise `CorruptArtifactError` if it is missing or unusable."""
        path = self.directory / REGISTRY_MANIFEST_FILE
        try:
            manifest = _read_model(RegistryManifest, path)
        except FileNotFoundError, NotADirectoryError:
            raise CorruptArtifactError(
                f"{self.directory} is not a registry; create one with artauth fingerprint"
            ) from None
        if manifest.format > FORMAT_VERSION:
            raise CorruptArtifactError(
                f"{self.directory} has format {manifest.format}, which needs a newer artauth; "
                "upgrade to read it"
            )
        if manifest.has_legacy_records and (markers := find_sealed_markers(self.directory)):
            manifest = _read_model(RegistryManifest, path)  # A migration may just have finished.
            if manifest.has_legacy_records:
                raise RevertedRegistryError(
                    f"{self.directory} was signed and has reverted to format 1, whose unsigned "
                    "records may be forged; restore a signed backup, or if you restored a format-1 "
                    f"backup deliberately, delete {' and '.join(map(str, markers))} to migrate it"
                )
        return manifest

    def write_manifest(self, manifest: RegistryManifest) -> None:
        """Set the model and the index to those of `manifest`. A migration keeps its state."""
        with hold_lock(self.directory, "manifest") as directory:
            if self.has_manifest() and self.read_manifest().has_legacy_records:
                manifest = manifest.model_copy(update={"migrating": True})
            _write_manifest_file(directory, manifest)

    def get_model_directory(self, model_checksum: str) -> StoragePath:
        return self.directory / "models" / model_checksum[:24]

    def open_model(self, *, threads: int, gpu: bool) -> CrackModel:
        """Open the model that built the current index."""
        from artauth.craquelure.model import CrackModel  # Listing works needs no ONNX Runtime.

        model_directory = self.get_model_directory(self.read_manifest().model)
        return CrackModel.open(model_directory, threads=threads, gpu=gpu)

    @property
    def works_directory(self) -> StoragePath:
        return self.directory / "works"

    @property
    def listing(self) -> WorkListing:
        return WorkListing(self.directory, self._replay_work, self._scan_works)

    def get_original_path(self, key: str) -> StoragePath:
        return self.works_directory / f"{key}.original"

    def get_fingerprint_path(self, key: str, model_checksum: str) -> StoragePath:
        return self.works_directory / f"{key}.{model_checksum[:12]}.print"

    def get_check_photograph_path(self, work_id: str, check: Check) -> StoragePath:
        """Return a copy of the file that was checked."""
        name = f"{check.image_sha256[:24]}.original"
        return self.works_directory / compute_work_key(work_id) / "checks" / name

    def get_check_pictures_path(self, work_id: str, check: Check) -> StoragePath:
        name = f"{check.pictures_sha256[:24]}.zip"
        return self.works_directory / compute_work_key(work_id) / "checks" / name

    def read_check_pictures(self, work_id: str, check: Check) -> dict[str, bytes]:
        """Return the JPEG images of `check` by name, as `draft_check` rendered them."""
        path = self.get_check_pictures_path(work_id, check)
        try:
            content = path.read()
            if hashlib.sha256(content).hexdigest() != check.pictures_sha256:
                raise _create_corruption_error(path)
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                return {
                    name.removesuffix(".jpg"): archive.read(name) for name in archive.namelist()
                }
        except zipfile.BadZipFile, FileNotFoundError:
            raise _create_corruption_error(path) from None

    def list_reference_keys(self) -> list[str]:
        """Return the sorted keys of all references, including withdrawn ones."""
        return sorted(reference.key for work in self._scan_works() for reference in work.references)

    def find_reference(self, key: str) -> Reference | None:
        """Return the reference, or None if no history has it."""
        return _select_reference(self.find_work_by_key(get_work_key(key)), key)

    def find_active_reference(self, key: str) -> Reference | None:
        """Return the reference, or None if no history has it, or it or its work is withdrawn."""
        return _select_active_reference(self.find_work_by_key(get_work_key(key)), key)

    def find_work(self, work_id: str) -> WorkRecord | None:
        """Return the work, or None if it is not enrolled."""
        return self.find_work_by_key(compute_work_key(work_id))

    def find_work_by_key(self, work_key: str) -> WorkRecord | None:
        work = self._replay_work(work_key)
        return work and self._resolve_lapsed_flags(work)

    def read_work(self, work_id: str) -> WorkRecord:
        """Return the work. Raise `NoSuchWorkError` if it is not enrolled."""
        if work := self.find_work(work_id):
            return work
        raise create_missing_work_error(work_id)

    def list_works(self, search: str = "", offset: int = 0, limit: int = 50) -> WorkPage:
        """Return one page of the works, including withdrawn ones. It reads only their histories.

        With `search`, a work's id, title and artist must together contain each of its words.
        """
        if offset < 0 or limit < 1:
            raise InputError(
                f"offset {offset} and limit {limit} are invalid; pass at least 0 and at least 1"
            )
        work_ids = self.listing.search_work_ids(search)
        total = len(work_ids)
        page_ids = work_ids[min(offset, total) : min(offset + limit, total)].to_pylist()
        works = self.directory.map_concurrently(self.find_work, page_ids)
        return WorkPage(total=total, works=[*filter(None, works)])

    def iterate_works(self, search: str = "") -> Iterator[WorkRecord]:
        """Yield the works of all pages of `list_works`."""
        work_ids = self.listing.search_work_ids(search).to_pylist()
        for batch in batched(work_ids, _READ_BATCH_SIZE, strict=False):
            yield from filter(None, self.directory.map_concurrently(self.find_work, batch))

    def read_all_works(self) -> list[WorkRecord]:
        """Return all works, including withdrawn ones, sorted by id."""
        return [*self.iterate_works()]

    def read_chain(self, work_key: str, name: str = HISTORY_FILE) -> Chain | None:
        """Return a work's stored history, or None if it has none."""
        try:
            return _read_model(Chain, self.works_directory / work_key / name)
        except FileNotFoundError, NotADirectoryError:
            return None

    def set_withdrawn(
        self,
        work_id: str,
        withdrawn: bool,
        actor: str | None = None,
        *,
        reference: str | None = None,
        reason: str | None = None,
    ) -> WorkRecord:
        """Withdraw or restore a work, or only its `reference`, which needs a `reason`.

        `reference` is an image id or the start of a SHA-256. No file is deleted.
        """
        if reference is not None or reason is not None:
            reason = normalize_reason(reason)
        with self.edit_work(work_id) as editor:
            target = editor.work if reference is None else editor.work.get_reference(reference)
            if target.withdrawn != withdrawn:
                editor.append(
                    StatusChanged(
                        action="withdrawn" if withdrawn else "restored",
                        sha256=target.sha256 if isinstance(target, Reference) else None,
                        reason=reason,
                        by=actor or get_current_user(),
                    )
                )
            return editor.work

    def resolve_flags(
        self,
        work_id: str,
        reference: str,
        reason: str,
        *,
        kind: FlagKind | None = None,
        actor: str | None = None,
    ) -> WorkRecord:
        """Record that a person has accepted `reference` despite its flags, or those of one `kind`.

        The kind "damaged" needs no flag, since format 1 recorded no damage at enrolment.
        """
        reason = normalize_reason(reason)
        with self.edit_work(work_id) as editor:
            target = editor.work.get_reference(reference)
            kinds = {flag.kind for flag in target.flags if kind in {None, flag.kind}}
            if kind == "damaged":
                kinds.add(kind)
            if not kinds:
                raise ConflictError(f"{target.image} has no {kind or 'open'} flag to resolve")
            by = actor or get_current_user()
            return editor.append(
                FlagsResolved(sha256=target.sha256, kinds=sorted(kinds), reason=reason, by=by)
            )

    def review_findings(
        self,
        work_id: str,
        check_number: int,
        finding_numbers: Sequence[int],
        decision: Decision,
        note: str,
        actor: str | None = None,
    ) -> Check:
        """Record a `decision` on findings of a check, and return it. Earlier ones stay on record.

        Once each finding of a new reference has a decision, its "damaged" flag is resolved.
        """
        note, by = normalize_reason(note, "note"), actor or get_current_user()
        if decision not in {"confirmed", "rejected"}:
            raise InputError(f"decision {decision!r} is invalid; pass confirmed or rejected")
        with self.edit_work(work_id) as editor:
            check = editor.work.get_check(check_number)
            valid_numbers = {finding.number for finding in check.verification.findings}
            if not finding_numbers or not valid_numbers.issuperset(finding_numbers):
                raise InputError(
                    f"check {check_number} has {len(valid_numbers)} findings, numbered from 1; "
                    f"{[*finding_numbers]} is not a selection of them"
                )
            entries: list[Entry] = [
                FindingsReviewed(
                    action=decision,
                    check_number=check_number,
                    finding_numbers=sorted({*finding_numbers}),
                    reason=note,
                    by=by,
                )
            ]
            reviewed_numbers = {*finding_numbers, *(review.finding for review in check.reviews)}
            reference = editor.work.find_reference(check.image_sha256)
            if (
                check.kind == "enrolment"
                and reviewed_numbers == valid_numbers
                and reference
                and any(flag.kind == "damaged" for flag in reference.flags)
            ):
                reason = f"each finding of check {check_number} was reviewed"
                entries.append(
                    FlagsResolved(sha256=reference.sha256, kinds=["damaged"], reason=reason, by=by)
                )
            return editor.append(*entries).get_check(check_number)

    @contextmanager
    def lock_works(self, *work_keys: str) -> Iterator[Self]:
        """Lock the works, and yield the store to write through. Calls must not be nested."""
        with ExitStack() as stack:
            directory = self.directory
            for name in sorted({work_key[:_LOCK_NAME_LENGTH] for work_key in work_keys}):
                directory = stack.enter_context(hold_lock(directory, name))
            yield replace(self, directory=directory)

    @contextmanager
    def edit_work(self, work_id: str) -> Iterator[WorkEditor]:
        """Lock a work, and yield the editor of its history."""
        with self.lock_works(compute_work_key(work_id)) as store:
            yield WorkEditor(store, work_id)

    def require_no_purge(self, work_id: str) -> None:
        """Raise `WithdrawnError` if a purge of the work has begun and not finished."""
        if (self.works_directory / compute_work_key(work_id) / PURGED_HISTORY_FILE).exists():
            raise WithdrawnError(f"the purge of {work_id!r} is unfinished; purge it again")

    def migrate(self) -> None:
        """Convert a format-1 registry, one work at a time. A rerun continues after a failure."""
        if not self.read_manifest().has_legacy_records:
            return
        log.info(f"Migrating {self.directory} to format {FORMAT_VERSION}")

        def migrate_work(work_key: str) -> bool:
            try:
                with self.lock_works(work_key) as store:
                    store.seal_legacy_records(work_key)
            except CorruptArtifactError as error:
                log.warning(f"Warning: a work was not migrated: {error}")
                return False
            return True

        if all(self.directory.map_concurrently(migrate_work, self.works_directory.list_names())):
            self.listing.compact()
            self._set_migrating(False)

    def seal_legacy_records(self, work_key: str) -> None:
        """Replace a locked work's format-1 records, if it has any, with a signed history."""
        manifest = self.read_manifest()
        if not manifest.has_legacy_records:
            return
        if manifest.format < FORMAT_VERSION:  # From now on, an older artauth refuses the registry.
            self._set_migrating(True)
        directory = self.works_directory / work_key
        is_sealed = not directory.list_names().isdisjoint({HISTORY_FILE, PURGED_HISTORY_FILE})
        if not is_sealed and (entries := legacy.read_legacy_entries(directory, datetime.now(UTC))):
            self.write_entries(work_key, Chain(), entries)
        for path in legacy.list_legacy_records(directory):
            path.remove()

    def write_entries(self, work_key: str, chain: Chain, entries: Sequence[Entry]) -> None:
        """Sign `entries`, append them to `chain`, and store it as the locked work's history."""
        signing_key = load_signing_key(self.directory)
        for entry in entries:
            values = entry.model_dump(mode="json", exclude_defaults=True)
            chain.append({"action": entry.action, "by": entry.by} | values, signing_key)
        (self.works_directory / work_key / HISTORY_FILE).write(chain.model_dump_json(indent=1))

    def replay_chain(self, work_key: str, chain: Chain) -> WorkRecord:
        """Return the state that `chain` records. It does not verify the chain."""
        try:
            work = replay_entries(
                ENTRY_ADAPTER.validate_python(record.entry) for record in chain.records
            )
        except ValueError:
            work = None
        if not work or not work.work:
            raise _create_corruption_error(self.works_directory / work_key / HISTORY_FILE)
        work.head, work.record_count = chain.head, len(chain.records)
        work.signers = [*dict.fromkeys(record.signer for record in chain.records)]
        return work

    def _set_migrating(self, migrating: bool) -> None:
        with hold_lock(self.directory, "manifest") as directory:
            if (manifest := self.read_manifest()).has_legacy_records:
                manifest.format, manifest.migrating = FORMAT_VERSION, migrating
                _write_manifest_file(directory, manifest)

    def _replay_work(self, work_key: str) -> WorkRecord | None:
        """Return the work with its flags as they are stored."""
        if chain := self.read_chain(work_key):
            return self.replay_chain(work_key, chain)
        entries: list[Entry] = []
        if self.read_manifest().has_legacy_records:
            entries = legacy.read_legacy_entries(self.works_directory / work_key, None)
        if chain := self.read_chain(work_key):  # Another process may just have migrated it.
            return self.replay_chain(work_key, chain)
        if not entries:
            return None
        return replay_entries(entries).model_copy(update={"record_count": len(entries)})

    def _scan_works(self) -> Iterator[WorkRecord]:
        for batch in batched(self.works_directory.list_names(), _READ_BATCH_SIZE, strict=False):
            yield from filter(None, self.directory.map_concurrently(self._replay_work, batch))

    def _resolve_lapsed_flags(self, work: WorkRecord) -> WorkRecord:
        """Resolve, in place, the flags whose rival is withdrawn, moved, purged or contradicted."""
        replay_work = cache(self._replay_work)

        def is_rival_active(key: str) -> bool:
            if own_reference := _select_reference(work, key):
                return not own_reference.withdrawn
            rival = _select_active_reference(replay_work(get_work_key(key)), key)
            return rival is not None and all(flag.kind != "contradicts" for flag in rival.flags)

        for reference in work.references:
            if flags := [
                flag
                for flag in reference.flags
                if flag.conflicting_key and not is_rival_active(flag.conflicting_key)
            ]:
                resolve_flags(reference, flags, "the other reference is no longer in use")
        return work


class WorkEditor:
    """Appends to the history of a work whose lock `store` holds.

    It refuses a history that was altered, so that a new signature never vouches for one. With
    `create`, `work` has no records if the work is new.
    """

    def __init__(self, store: RecordStore, work_id: str, *, create: bool = False) -> None:
        self.store = store
        self._work_key = compute_work_key(work_id)
        store.seal_legacy_records(self._work_key)
        if chain := store.read_chain(self._work_key):
            if defect := next(chain.find_defects(verify_signatures=False), None):
                raise CorruptArtifactError(
                    f"in the history of {work_id!r}, {defect}; restore it from a backup"
                )
            self.chain = chain
            self.work = self._replay()
        elif create:
            store.require_no_purge(work_id)
            self.chain, self.work = Chain(), WorkRecord(work=normalize_work_id(work_id))
        else:
            raise create_missing_work_error(work_id)

    def append(self, *entries: Entry) -> WorkRecord:
        """Store `entries`, all or none, and return the new `work`."""
        if entries:
            listing, record_count = self.store.listing, len(self.chain.records) + len(entries)
            listing.begin_update(self._work_key, record_count)
            self.store.write_entries(self._work_key, self.chain, entries)
            self.work = self._replay()
            listing.finish_update(self._work_key, create_listing_row(self.work))
        return self.work

    def _replay(self) -> WorkRecord:
        return self.store._resolve_lapsed_flags(self.store.replay_chain(self._work_key, self.chain))


def open_record_store(address: PathOrUri, *, migrate: bool = True) -> RecordStore:
    """Open a registry's records without its index.

    With `migrate`, a format-1 registry is converted, unless its storage is read-only or full.
    """
    store = RecordStore(StoragePath.from_uri(address))
    if not store.read_manifest().has_legacy_records:
        if get_signing_key_path().exists():  # It may have been moved, or migrated by another user.
            write_sealed_markers(store.directory)
    elif migrate:
        try:
            store.migrate()
        except OSError as error:
            log.warning(f"Warning: the migration will continue on the next use ({error})")
    return store


def compute_work_key(work_id: str) -> str:
    """Return the hash that names the directory of `work_id`."""
    return compute_key(normalize_work_id(work_id))


def create_missing_work_error(work_id: str) -> NoSuchWorkError:
    """Return the error for a `work_id` that is not enrolled."""
    return NoSuchWorkError(
        f"the registry has no work {work_id!r}; check the id in its list of works"
    )


def _select_reference(work: WorkRecord | None, key: str) -> Reference | None:
    if work is None or compute_key(work.work) != get_work_key(key):
        return None
    image_key = key.partition("/")[2]
    return next((item for item in work.references if item.sha256[:24] == image_key), None)


def _select_active_reference(work: WorkRecord | None, key: str) -> Reference | None:
    reference = _select_reference(work, key)
    return reference if work and reference and not (work.withdrawn or reference.withdrawn) else None


def _write_manifest_file(directory: StoragePath, manifest: RegistryManifest) -> None:
    (directory / REGISTRY_MANIFEST_FILE).write(manifest.model_dump_json(indent=2))
    if not manifest.has_legacy_records:
        write_sealed_markers(directory)


def _read_model[Model: BaseModel](model_class: type[Model], path: StoragePath) -> Model:
    try:
        return path.read_and_parse_with_retry(model_class.model_validate_json)
    except ValidationError:
        raise _create_corruption_error(path) from None


def _create_corruption_error(path: StoragePath) -> CorruptArtifactError:
    return CorruptArtifactError(f"{path} is corrupt; restore it from a backup")
