"""An index of the works' ids, titles and artists, so that a page or a search reads few histories.

It is a snapshot, plus one small update file for each change since. It is derived from the
histories, and is rebuilt if the snapshot is lost.
"""

import errno
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypedDict

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from artauth.craquelure.registry.locks import hold_lock
from artauth.craquelure.registry.records import WorkRecord
from artauth.datasets.labels import normalize_label
from artauth.io.storage import StoragePath

_MAX_UPDATE_COUNT = 64
_SCHEMA = pa.schema({"work": pa.string(), "search_text": pa.string(), "record_count": pa.int64()})


class ListingRow(TypedDict):
    """`record_count` orders the rows of one work, and reveals a history that was rolled back."""

    work: str
    search_text: str
    record_count: int


_ROW_ADAPTER = TypeAdapter(ListingRow)


def create_listing_row(work: WorkRecord) -> ListingRow:
    """Return the row of `work`, whose search text has no case or accents."""
    search_text = "\n".join(
        normalize_label(text) for text in (work.work, work.title, work.artist) if text
    )
    return ListingRow(work=work.work, search_text=search_text, record_count=work.record_count)


@dataclass(frozen=True)
class WorkListing:
    """The listing of the registry in `directory`. The two functions read its histories."""

    directory: StoragePath
    find_work_by_key: Callable[[str], WorkRecord | None]
    scan_works: Callable[[], Iterable[WorkRecord]]

    def begin_update(self, work_key: str, record_count: int) -> None:
        """Write an empty update, which makes readers consult the history if the caller dies."""
        self._get_update_path(work_key, record_count).write("")

    def finish_update(self, work_key: str, row: ListingRow) -> None:
        """Write `row`, after its history. A failure is ignored, since that is already stored."""
        with suppress(OSError):
            self._get_update_path(work_key, row["record_count"]).write(json.dumps(row))

    def search_work_ids(self, search: str) -> pa.ChunkedArray:
        """Return the sorted ids of the works whose id, title and artist have each word."""
        self.compact_if_needed()
        table = self.read_table()
        for word in normalize_label(search).split():
            table = table.filter(pc.match_substring(table["search_text"], word))
        return table["work"]

    def read_table(self) -> pa.Table:
        """Return the current `ListingRow` of each work, sorted by id."""
        return self._merge_updates()[0]

    def compact_if_needed(self) -> None:
        """Merge the updates into the snapshot if there are many, unless storage refuses writes."""
        update_count = len(self._updates_directory.list_names())
        if update_count > _MAX_UPDATE_COUNT or not self._snapshot_path.exists():
            with suppress(OSError):
                self.compact()

    def compact(self, *, purged_work_id: str | None = None) -> None:
        """Merge the updates into the snapshot, and drop the rows of `purged_work_id`."""
        with hold_lock(self.directory, "listing") as directory:
            replace(self, directory=directory)._rewrite_snapshot(purged_work_id)

    def remove_work(self, work_id: str, work_key: str) -> None:
        """Delete every trace of a purged work, including the temporary files of killed writers."""
        spelling = json.dumps(work_id).encode()
        for entry in self._updates_directory.list_entries():
            path = self._updates_directory / entry.base_name
            with suppress(FileNotFoundError):
                is_temporary = entry.base_name.startswith(".")
                if entry.base_name.startswith(work_key) or (
                    is_temporary and spelling in path.read_and_parse_with_retry(bytes)
                ):
                    path.remove()
        self.compact(purged_work_id=work_id)

    def _rewrite_snapshot(self, purged_work_id: str | None) -> None:
        table, merged_paths = self._merge_updates()
        if purged_work_id:
            table = table.filter(pc.not_equal(table["work"], purged_work_id))
        for entry in self._snapshot_path.parent.list_entries():
            if entry.base_name.startswith("."):  # The temporary file of a killed process.
                (self._snapshot_path.parent / entry.base_name).remove()
        try:
            self._snapshot_path.write_table(table)
        except OSError as error:
            if not purged_work_id or error.errno not in {errno.ENOSPC, errno.EDQUOT}:
                raise
            self._snapshot_path.remove()  # The next reader rebuilds it.
        self.directory.map_concurrently(StoragePath.remove, merged_paths)

    def _merge_updates(self) -> tuple[pa.Table, list[StoragePath]]:
        """Return the current table, and the update files that it makes redundant."""
        # The updates are read first: one that disappears meanwhile is in the newer snapshot.
        paths = [self._updates_directory / name for name in self._updates_directory.list_names()]
        updates = self.directory.map_concurrently(self._read_update, paths)
        table = self._read_snapshot()
        rows = [*filter(None, updates)]
        if rows:
            work_ids = pa.array([row["work"] for row in rows], pa.string())
            is_updated = pc.is_in(table["work"], work_ids)
            rows += table.filter(is_updated).to_pylist()
            rows.sort(key=lambda row: row["record_count"])
            latest_rows = pa.Table.from_pylist(
                [*{row["work"]: row for row in rows}.values()], _SCHEMA
            )
            table = pa.concat_tables([table.filter(pc.invert(is_updated)), latest_rows])
            table = table.sort_by("work")
        merged_paths = [
            path
            for path, row in zip(paths, updates, strict=True)
            if row and row["record_count"] >= int(path.name.partition("-")[2])
        ]
        return table, merged_paths

    def _read_update(self, path: StoragePath) -> ListingRow | None:
        try:
            row: ListingRow | None = path.read_and_parse_with_retry(
                lambda content: _ROW_ADAPTER.validate_json(content) if content else None
            )
        except FileNotFoundError:
            return None
        except ValueError:
            row = None
        if row is None and (work := self.find_work_by_key(path.name.partition("-")[0])):
            return create_listing_row(work)  # Its writer has not finished.
        return row

    def _read_snapshot(self) -> pa.Table:
        try:
            return self._snapshot_path.read_and_parse_with_retry(
                lambda content: pq.ParquetFile(pa.BufferReader(content)).read()
            )
        except FileNotFoundError:
            pass
        except ValueError:
            with suppress(OSError):
                self._snapshot_path.remove()
        rows = [*map(create_listing_row, self.scan_works())]
        return pa.Table.from_pylist(rows, _SCHEMA).sort_by("work")

    def _get_update_path(self, work_key: str, record_count: int) -> StoragePath:
        return self._updates_directory / f"{work_key}-{record_count}"

    @property
    def _snapshot_path(self) -> StoragePath:
        return self.directory / "listing" / "works.parquet"

    @property
    def _updates_directory(self) -> StoragePath:
        return self.directory / "listing" / "updates"
