"""Erase a work, and its id from the rest of the registry. It needs no free space to begin."""

import errno
import html
import json
import logging
import re
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import BaseModel, ValidationError

from artauth.craquelure.registry.chain import Chain
from artauth.craquelure.registry.entries import TextRedacted
from artauth.craquelure.registry.records import (
    get_current_user,
    normalize_reason,
    normalize_work_id,
)
from artauth.craquelure.registry.signing import load_signing_key
from artauth.craquelure.registry.store import (
    HISTORY_FILE,
    PURGED_HISTORY_FILE,
    RecordStore,
    WorkEditor,
    compute_work_key,
    create_missing_work_error,
)
from artauth.distributed.run_record import SKIPPED_FILE
from artauth.errors import CorruptArtifactError
from artauth.io.storage import StoragePath

log = logging.getLogger(__name__)

TOMBSTONE_DIRECTORY = "tombstones"

_PLACEHOLDER = "[purged]"
_PROSE_KEYS = {"reason", "detail"}
_IMAGE_KEYS = {"image", "reference", "other_references"}
_MIN_DISTINCTIVE_LENGTH = 4


class Tombstone(BaseModel):
    """The record of a purge. `heads` are the hashes of the erased records, as reports cite them."""

    action: str = "purged"
    at: datetime
    by: str
    reason: str | None
    heads: list[str]


def purge_files(
    store: RecordStore, work_id: str, reason: str | None, actor: str | None
) -> tuple[Tombstone, list[str]]:
    """Return the tombstone, and the keys of the work's references. A rerun completes it."""
    reason = reason if reason is None else normalize_reason(reason)
    work_id, work_key = normalize_work_id(work_id), compute_work_key(work_id)
    directory = store.works_directory / work_key
    if not (names := directory.list_names()):
        raise create_missing_work_error(work_id)
    keys = {f"{work_key}/{name[:24]}" for name in names if name[24:25] == "."}
    try:
        _hide_work_history(store, work_key)
    except OSError as error:
        if error.errno not in {errno.ENOSPC, errno.EDQUOT}:
            raise
        _delete_images(directory)
        _hide_work_history(store, work_key)
    _delete_images(directory)

    redactor = _Redactor(work_id, work_key)
    chain = Chain()
    with suppress(CorruptArtifactError):
        chain = store.read_chain(work_key, PURGED_HISTORY_FILE) or chain
        keys |= {reference.key for reference in store.replay_chain(work_key, chain).references}
    tombstone = Tombstone(
        at=datetime.now(UTC),
        by=actor or get_current_user(),
        reason=reason and redactor.replace_id(reason),
        heads=[record.hash for record in chain.records],
    )
    _delete_reports_mentioning(store.directory, work_id)
    _redact_other_works(store, redactor, tombstone.by)
    _redact_tombstones(store, redactor, tombstone.by)
    store.listing.remove_work(work_id, work_key)
    if chain.records:
        signed = Chain()
        signed.append(tombstone.model_dump(mode="json"), load_signing_key(store.directory))
        path = store.directory / TOMBSTONE_DIRECTORY / f"{chain.head[:24]}.json"
        path.write(signed.model_dump_json(indent=1))
    directory.remove()
    return tombstone, sorted(keys)


def _hide_work_history(store: RecordStore, work_key: str) -> None:
    """Rename the history, which hides the work from readers and writers at once."""
    load_signing_key(store.directory)
    with store.lock_works(work_key) as store:
        with suppress(CorruptArtifactError):
            store.seal_legacy_records(work_key)
        history_path = store.works_directory / work_key / HISTORY_FILE
        if history_path.exists():
            history_path.check_write()
            target_path = history_path.parent / PURGED_HISTORY_FILE
            history_path.filesystem.move(history_path.path, target_path.path)


def _delete_images(work_directory: StoragePath) -> None:
    for entry in work_directory.list_entries():
        if not entry.base_name.endswith(".json"):
            (work_directory / entry.base_name).remove()


class _Redactor:
    """Removes the id of one work from the text of others.

    An id such as "12" or "Portrait" also occurs by chance. Fields that describe another work, such
    as its title, therefore lose only an id that mixes digits with other characters.
    """

    def __init__(self, work_id: str, work_key: str) -> None:
        self.work_id, self.work_key = work_id, work_key
        self._pattern = re.compile(
            rf"(?<![^\W_])(?<!\d[./-]){re.escape(work_id)}(?![^\W_]|[./-]\d+(?![^\W_]))"
        )
        is_number = re.fullmatch(r"\d+[.,]?\d*", work_id)
        self._is_distinctive = len(work_id) >= _MIN_DISTINCTIVE_LENGTH and not is_number
        self._has_digit = any(map(str.isdigit, work_id))

    def is_mentioned(self, content: bytes) -> bool:
        """Return whether the JSON `content` may contain the id or its key."""
        spellings = json.dumps(self.work_id), json.dumps(self.work_id, ensure_ascii=False)
        return any(text[1:-1].encode() in content for text in (*spellings, f'"{self.work_key}"'))

    def replace_id(self, text: str) -> str:
        return self._pattern.sub(_PLACEHOLDER, text)

    def redact_chain(self, chain: Chain, own_id: str) -> dict[str, str]:
        """Redact the records of the work `own_id`, and return their new digests by number."""
        digests = {}
        for index, record in enumerate(chain.records):
            is_linked = f'"other_work": {json.dumps(self.work_id)}' in json.dumps(record.entry)

            def filter_text(key: str, text: str, is_linked: bool = is_linked) -> str:
                if key == "rival":
                    return _PLACEHOLDER if text.startswith(self.work_key) else text
                if key == "other_work":
                    return _PLACEHOLDER if text == self.work_id else text
                is_prose, is_image = key in _PROSE_KEYS, key in _IMAGE_KEYS
                if not (
                    (is_linked and is_prose)
                    or (self._is_distinctive and (self._has_digit or is_prose))
                    or (self._is_distinctive and is_linked and is_image)
                ):
                    return text
                if self.work_id not in own_id:
                    return self.replace_id(text)
                return own_id.join(map(self.replace_id, text.split(own_id)))

            if digest := chain.redact_record(index, filter_text):
                digests[str(index + 1)] = digest
        return digests


def _redact_other_works(store: RecordStore, redactor: _Redactor, actor: str) -> None:
    has_legacy_records = store.read_manifest().has_legacy_records

    def redact_work(work_key: str) -> None:
        directory = store.works_directory / work_key
        names = directory.list_names() if has_legacy_records else [HISTORY_FILE]
        if not any(
            name.endswith(".json") and redactor.is_mentioned(_read_if_exists(directory / name))
            for name in names
        ):
            return
        try:
            with store.lock_works(work_key) as locked_store:
                if work := locked_store.find_work_by_key(work_key):
                    editor = WorkEditor(locked_store, work.work)
                    if digests := redactor.redact_chain(editor.chain, work.work):
                        editor.append(TextRedacted(digests=digests, by=actor))
                    for entry in directory.list_entries():
                        if entry.base_name.startswith(".") and entry.base_name.endswith(".json"):
                            (directory / entry.base_name).remove()  # Left by a killed writer.
        except CorruptArtifactError as error:
            log.warning(f"Warning: the id may remain in a history that cannot be changed: {error}")

    other_keys = store.works_directory.list_names() - {redactor.work_key}
    store.directory.map_concurrently(redact_work, other_keys)


def _redact_tombstones(store: RecordStore, redactor: _Redactor, actor: str) -> None:
    """Remove the id from the reasons of earlier purges."""
    for name in (store.directory / TOMBSTONE_DIRECTORY).list_names():
        if not redactor.is_mentioned(_read_if_exists(store.directory / TOMBSTONE_DIRECTORY / name)):
            continue
        with store.lock_works(name) as locked_store, suppress(ValidationError):
            path = locked_store.directory / TOMBSTONE_DIRECTORY / name
            chain = Chain.model_validate_json(path.read())
            if not any(chain.find_defects()) and (digests := redactor.redact_chain(chain, "")):
                entry = TextRedacted(digests=digests, by=actor).model_dump(mode="json")
                chain.append(entry, load_signing_key(store.directory))
                path.write(chain.model_dump_json(indent=1))


def _delete_reports_mentioning(directory: StoragePath, work_id: str) -> None:
    """Delete the files of the latest `fingerprint` run that may mention `work_id`."""
    for name in "report.html", SKIPPED_FILE:
        text = _read_if_exists(directory / name).decode(errors="replace")
        if work_id in html.unescape(text) or work_id.replace('"', '""') in text:
            (directory / name).remove()


def _read_if_exists(path: StoragePath) -> bytes:
    try:
        return path.read_and_parse_with_retry(bytes)
    except FileNotFoundError, NotADirectoryError:
        return b""
