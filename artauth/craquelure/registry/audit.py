"""`artauth registry check`: verify a registry's files, hash chains and signatures."""

import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import batched

import cv2
from pydantic import BaseModel

from artauth.craquelure.photo import read_gray_image
from artauth.craquelure.registry import legacy
from artauth.craquelure.registry.chain import Chain
from artauth.craquelure.registry.fingerprint import FingerprintFile
from artauth.craquelure.registry.purge import TOMBSTONE_DIRECTORY, Tombstone
from artauth.craquelure.registry.records import Reference, WorkRecord
from artauth.craquelure.registry.signing import read_trusted_keys
from artauth.craquelure.registry.store import (
    HISTORY_FILE,
    PURGED_HISTORY_FILE,
    REGISTRY_MANIFEST_FILE,
    RecordStore,
    RevertedRegistryError,
    open_record_store,
)
from artauth.errors import CorruptArtifactError, InputError
from artauth.imaging.reader import Box
from artauth.io.storage import PathOrUri, StoragePath, compute_key

_BATCH_SIZE = 64
_MIN_HEAD_LENGTH = 16
_MAX_DECODER_DIFFERENCE = 12
"""The gray levels by which two versions of a decoder may differ on one pixel."""


class Problem(BaseModel):
    """What changed. `file` is relative to the registry, and `work` is null if it is unknown."""

    work: str | None = None
    file: str | None = None
    detail: str


class RegistryAudit(BaseModel):
    """The result of `check_registry`.

    Attributes:
        sealed_record_count: The records that were signed at a migration, and not when written.
        redacted_record_count: The records from whose text a purge removed an id.
        signers: The public keys that signed the records.
        are_signers_authenticated: False if this user trusts no key, so that any was accepted.
        heads: For each of the `heads` that was found, where it was found.
    """

    problems: list[Problem] = []
    work_count: int = 0
    record_count: int = 0
    sealed_record_count: int = 0
    last_sealed_at: datetime | None = None
    redacted_record_count: int = 0
    tombstone_count: int = 0
    signers: list[str] = []
    are_signers_authenticated: bool
    heads: dict[str, str] = {}


def check_registry(
    registry: PathOrUri,
    *,
    heads: Iterable[str] = (),
    trusted_keys: Iterable[str] = (),
    progress: Callable[[str, int, int], None] | None = None,
) -> RegistryAudit:
    """Verify every history, and every file that one names. It does not use the index.

    Each of `heads`, from an earlier report, must still be in a history. Records must be signed by
    this user's key, by one of `trusted_keys`, or by one in the user's `trusted-keys` file.
    """
    heads = ["".join(head.split()).lower() for head in heads]
    for head in heads:
        if not re.fullmatch(f"[0-9a-f]{{{_MIN_HEAD_LENGTH},64}}", head):
            raise InputError(
                f"--head {head[:70]!r} is invalid; pass {_MIN_HEAD_LENGTH} to 64 hexadecimal digits"
            )
    keys = read_trusted_keys(trusted_keys)  # Before a migration can create a key.
    try:
        store = open_record_store(registry)
    except RevertedRegistryError as error:
        problem = Problem(file=REGISTRY_MANIFEST_FILE, detail=str(error))
        return RegistryAudit(problems=[problem], are_signers_authenticated=bool(keys))
    if keys:
        keys |= read_trusted_keys()
    auditor = _Auditor(store, keys, heads, RegistryAudit(are_signers_authenticated=bool(keys)))
    auditor.check_model()
    listed_rows = auditor.read_listing() or {}
    unlisted_work_ids = []
    work_keys = sorted(store.works_directory.list_names() | listed_rows.keys())
    done_count = 0
    for batch in batched(work_keys, _BATCH_SIZE, strict=False):
        results = store.directory.map_concurrently(
            lambda key: auditor.check_work(key, *listed_rows.get(key, (None, 0))), batch
        )
        for chain, work, problems in results:
            auditor.add_result(chain, work, problems)
            if work and compute_key(work.work) not in listed_rows:
                unlisted_work_ids.append(work.work)
        done_count += len(batch)
        if progress:
            progress("Checking works", done_count, len(work_keys))
    auditor.check_unlisted_works(unlisted_work_ids)
    auditor.check_tombstones()
    audit = auditor.audit
    audit.problems += [
        Problem(detail=f"no history has the head {head}: it was rewritten, cut short or deleted")
        for head in heads
        if head not in audit.heads
    ]
    return audit


@dataclass
class _Auditor:
    store: RecordStore
    trusted_keys: set[str]
    heads: list[str]
    audit: RegistryAudit
    _model_checksum: str = field(init=False)

    def __post_init__(self) -> None:
        self._model_checksum = self.store.read_manifest().model

    def check_model(self) -> None:
        directory = self.store.get_model_directory(self._model_checksum)
        checksums = {"manifest.json": self._model_checksum}
        if not _describe_change(directory / "manifest.json", self._model_checksum):
            checksums |= self.store.open_model(threads=1, gpu=False).bundle.manifest.files
        self.audit.problems += [
            self._create_problem(None, directory / name, f"the crack model's {name} {change}")
            for name, checksum in checksums.items()
            # A copy of a bundle may omit the weights, which only training needs.
            if (change := _describe_change(directory / name, checksum))
            and (name != "weights.safetensors" or (directory / name).exists())
        ]

    def read_listing(self) -> dict[str, tuple[str | None, int]] | None:
        """Return the id and the number of records of each listed work, by key."""
        try:
            rows = self.store.listing.read_table().to_pylist()
        except CorruptArtifactError:  # `check_work` reports the history that caused it.
            return None
        return {compute_key(row["work"]): (row["work"], row["record_count"]) for row in rows}

    def check_unlisted_works(self, work_ids: list[str]) -> None:
        """Report the works that `list` and `export` omit, unless they were enrolled meanwhile."""
        if not work_ids or (listed_rows := self.read_listing()) is None:
            return
        detail = "it is missing from the list of works; delete this directory to rebuild the list"
        self.audit.problems += [
            self._create_problem(work_id, self.store.directory / "listing", detail)
            for work_id in work_ids
            if compute_key(work_id) not in listed_rows and self.store.find_work(work_id)
        ]

    def check_work(
        self, work_key: str, work_id: str | None, listed_count: int
    ) -> tuple[Chain | None, WorkRecord | None, list[Problem]]:
        directory = self.store.works_directory / work_key
        path, chain, work = directory / HISTORY_FILE, None, None
        details = []
        try:
            if chain := self.store.read_chain(work_key):
                details += self._find_defects(chain)
                work = self.store.replay_chain(work_key, chain)
                work_id = work_id or work.work
        except CorruptArtifactError:
            details.append("the history cannot be parsed")
        if chain and len(chain.records) < listed_count:
            details.append(f"the history has {len(chain.records)} records, but had {listed_count}")
        elif not chain and not details:
            if (directory / PURGED_HISTORY_FILE).exists():
                details.append("its purge is unfinished; purge it again")
            elif legacy.list_legacy_records(directory):
                details.append("it has only unsigned records of format 1")
            elif listed_count or "checks" in directory.list_names():
                details.append("the history was deleted")
        if work and compute_key(work.work) != work_key:
            details.append(f"the history is that of another work, {work.work}")
            work = None
        problems = [self._create_problem(work_id, path, detail) for detail in details]
        if work:
            problems += [
                self._create_problem(work_id, file, detail)
                for file, detail in self._check_files(work)
            ]
        return chain, work, problems

    def add_result(
        self, chain: Chain | None, work: WorkRecord | None, problems: list[Problem]
    ) -> None:
        audit = self.audit
        audit.problems += problems
        if not (chain and work):
            return
        audit.work_count += 1
        audit.record_count += work.record_count
        seal_times = [event.sealed_at for event in work.timeline if event.sealed_at]
        audit.sealed_record_count += len(seal_times)
        audit.last_sealed_at = max(filter(None, (*seal_times, audit.last_sealed_at)), default=None)
        audit.signers = sorted({*audit.signers, *work.signers})
        for number, record in enumerate(chain.records, start=1):
            audit.redacted_record_count += record.text_digest != record.compute_text_digest()
            for head in filter(record.hash.startswith, self.heads):
                audit.heads[head] = f"record {number} of {work.record_count} of {work.work}"

    def check_tombstones(self) -> None:
        directory = self.store.directory / TOMBSTONE_DIRECTORY
        for name in sorted(directory.list_names()):
            self.audit.tombstone_count += 1
            try:
                chain = Chain.model_validate_json((directory / name).read())
                tombstone = Tombstone.model_validate(chain.records[0].entry)
            except ValueError, IndexError:
                details = ["the tombstone cannot be parsed"]
            else:
                details = self._find_defects(chain)
                details += [
                    f"the history with the head {head} was purged on {tombstone.at:%F} "
                    f"by {tombstone.by}"
                    for head in self.heads
                    if any(erased.startswith(head) for erased in tombstone.heads)
                    and self.audit.heads.setdefault(head, "a purged history")
                ]
            self.audit.problems += [
                self._create_problem(None, directory / name, detail) for detail in details
            ]

    def _find_defects(self, chain: Chain) -> list[str]:
        numbers_by_signer: dict[str, list[int]] = {}
        for number, record in enumerate(chain.records, start=1):
            if self.trusted_keys and record.signer not in self.trusted_keys:
                numbers_by_signer.setdefault(record.signer, []).append(number)
        return [*chain.find_defects()] + [
            f"{len(numbers)} records, from record {numbers[0]}, are signed by the untrusted key "
            f"{signer}; if its owner confirms it, pass it as --trust"
            for signer, numbers in numbers_by_signer.items()
        ]

    def _check_files(self, work: WorkRecord) -> Iterator[tuple[StoragePath, str]]:
        for reference in work.references:
            path = self.store.get_original_path(reference.key)
            fingerprint_path = self.store.get_fingerprint_path(reference.key, self._model_checksum)
            if change := _describe_change(path, reference.sha256):
                yield path, f"the original of {reference.image} {change}"
            elif not _is_fingerprint_of(fingerprint_path, path, reference):
                detail = "is missing or not that of its original; delete it, and reindex"
                yield fingerprint_path, f"the fingerprint of {reference.image} {detail}"
        for check in work.checks:
            for name, path, checksum in (
                (
                    "photograph",
                    self.store.get_check_photograph_path(work.work, check),
                    check.image_sha256,
                ),
                (
                    "picture archive",
                    self.store.get_check_pictures_path(work.work, check),
                    check.pictures_sha256,
                ),
            ):
                if change := _describe_change(path, checksum):
                    yield path, f"the {name} of check {check.number} {change}"

    def _create_problem(self, work_id: str | None, path: StoragePath, detail: str) -> Problem:
        file = path.path.removeprefix(f"{self.store.directory.path}/")
        return Problem(work=work_id, file=file, detail=detail)


def _describe_change(path: StoragePath, sha256: str) -> str | None:
    """Return None if the file has the checksum `sha256`."""
    if not path.get_info().is_file:
        return "is missing"
    return None if path.compute_checksum() == sha256 else "was replaced or changed"


def _is_fingerprint_of(path: StoragePath, original_path: StoragePath, reference: Reference) -> bool:
    """Return whether the pixels that verdicts are based on are those of the original."""
    try:
        with path.open() as stream, zipfile.ZipFile(stream) as archive:
            if archive.testzip():
                return False
        fingerprint = FingerprintFile(path)
        if fingerprint.shape != (reference.height, reference.width):
            return False
        stored = fingerprint.read_region(Box(0, 0, reference.width, reference.height))
        difference = cv2.norm(stored, read_gray_image(original_path), cv2.NORM_INF)
    except FileNotFoundError, ValueError, TypeError, zipfile.BadZipFile, cv2.error:
        return False
    return bool(difference <= _MAX_DECODER_DIFFERENCE)
