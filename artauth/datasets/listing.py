"""Build a `Collection` from directories, catalogues and files, without decoding any image."""

import logging
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from pyarrow import fs

from artauth.datasets.catalog.layout import URL_SCHEMES, has_image_suffix
from artauth.datasets.catalog.reader import CATALOG_SUFFIXES, read_catalog
from artauth.datasets.catalog.rows import CatalogRow, omit_metadata
from artauth.datasets.catalog.sizes import discard_object_size
from artauth.datasets.discovery import create_entries, scan_directory
from artauth.datasets.labels import choose_spellings
from artauth.datasets.records import Collection, ImageRecord, Skipped
from artauth.errors import InputError
from artauth.io.storage import PathOrUri, StoragePath

log = logging.getLogger(__name__)

Sources = Collection | PathOrUri | Sequence[PathOrUri]
PathResolver = Callable[[str], StoragePath]

_MAX_FILE_NAME_BYTES = 255


class _ImageRow(NamedTuple):
    """One image `path` of a catalogue row, with the row's other `fields`."""

    row_number: int
    path: str
    fields: CatalogRow


def open_collection(
    sources: Sources,
    *,
    encoding: str = "utf-8",
    columns: Mapping[str, str] | None = None,
    resolve_path: PathResolver | None = None,
) -> Collection:
    """List the images in a directory, a catalogue or a file, or in several of those.

    With several sources, ids are relative to their common directory. `encoding` is that of a CSV
    or TSV catalogue. `columns` maps a catalogue field to its header, as in `{"artist": "Maker"}`,
    or to "" to ignore the field. `resolve_path` returns the file for a path in a catalogue, and so
    confines an untrusted one. Raises `InputError` if there is no image at all.
    """
    if isinstance(sources, Collection):
        if columns:
            raise InputError("columns cannot be applied to an open Collection; pass its path")
        return sources
    uris = [sources] if isinstance(sources, str | os.PathLike | StoragePath) else sources
    paths = [StoragePath.from_uri(uri) for uri in uris]
    if not paths:
        raise InputError("no sources were passed; pass a directory, a catalogue or image files")
    if columns and not any(map(is_catalog, paths)):
        raise InputError(f"--column applies to a catalogue, but {paths[0]} is not one; remove it")

    entries = _list_entries(paths, encoding, columns, resolve_path)
    images = [entry for entry in entries if isinstance(entry, ImageRecord)]
    skipped = tuple(entry for entry in entries if isinstance(entry, Skipped))
    if not images:
        cause = ": ".join(skipped[0]) if skipped else "pass a directory or catalogue of image files"
        raise InputError(f"{paths[0]} holds no usable images ({cause})")
    spellings = choose_spellings(image.label for image in images if image.label)
    records = tuple(
        image
        if (label := spellings.get(image.label or "")) == image.label
        else replace(image, label=label)
        for image in images
    )
    name = paths[0].name if len(paths) == 1 else f"{len(records)} images"
    return Collection(name, records, skipped)


def is_catalog(source: PathOrUri) -> bool:
    """Return whether `source` has the suffix of a catalogue."""
    return StoragePath.from_uri(source).suffix in CATALOG_SUFFIXES


def _list_entries(
    paths: list[StoragePath],
    encoding: str,
    columns: Mapping[str, str] | None,
    resolver: PathResolver | None,
) -> list[ImageRecord | Skipped]:
    """Return the entries of all `paths`, sorted by their path from the common directory."""
    directories = [
        path if path.get_info().type == fs.FileType.Directory else path.parent for path in paths
    ]
    root = posixpath.commonpath([f"/{directory.path}" for directory in directories])
    prefixes = [posixpath.relpath(f"/{directory.path}", root) for directory in directories]
    entries: dict[str, ImageRecord | Skipped] = {}
    # Image files are listed together, so that the DICOM headers of a directory are read once.
    image_files = []
    for path, directory, prefix in zip(paths, directories, prefixes, strict=True):
        if path is directory:
            entries |= _index_entries(scan_directory(path), prefix)
        elif (info := path.get_info()).type == fs.FileType.NotFound:
            raise InputError(f"{path} does not exist; pass a directory, a catalogue or an image")
        elif is_catalog(path):
            entries |= _index_entries(_list_catalog(path, encoding, columns, resolver), prefix)
        else:
            image_files.append((f"{prefix}/{path.name}", path, info))
    entries = _index_entries(create_entries(image_files), ".") | entries
    return [entries[image_id] for image_id in sorted(entries)]


def _index_entries(
    entries: Iterable[ImageRecord | Skipped], prefix: str
) -> dict[str, ImageRecord | Skipped]:
    """Return `entries` by id, with the directory `prefix` added to each id."""
    indexed: dict[str, ImageRecord | Skipped] = {}
    for entry in entries:
        if isinstance(entry, ImageRecord):
            image_id = posixpath.normpath(f"{prefix}/{entry.id}")
            indexed[image_id] = entry if entry.id == image_id else replace(entry, id=image_id)
        else:
            image_id = posixpath.normpath(f"{prefix}/{entry.path}")
            indexed[image_id] = entry._replace(path=image_id)
    return indexed


def _list_catalog(
    file: StoragePath,
    encoding: str,
    columns: Mapping[str, str] | None,
    resolver: PathResolver | None,
) -> Iterator[ImageRecord | Skipped]:
    rows = []
    for row_number, fields in read_catalog(file, encoding=encoding, columns=columns).items():
        paths = _split_paths(fields.pop("path", "").replace("\\", "/"))
        if len(paths) > 1:
            fields.setdefault("work_id", posixpath.splitext(posixpath.basename(paths[0]))[0])
        for path in paths:
            if not path or path.startswith(URL_SCHEMES):
                reason = (
                    "a web address; download the image first" if path else "the row has no path"
                )
                yield Skipped(f"{file.name}, row {row_number}", reason)
            elif "\0" in path or max(map(len, path.encode().split(b"/"))) > _MAX_FILE_NAME_BYTES:
                raise InputError(
                    f"{file}, row {row_number}: the path is not a file name; correct it"
                )
            else:
                rows.append(_ImageRow(row_number, path, fields))
    _discard_shared_object_sizes(file, rows)
    yield from _create_row_entries(file, rows, resolver)


def _split_paths(text: str) -> list[str]:
    """Return the images in a cell that lists several, or else `[text]`."""
    paths = [path.strip() for path in re.split("[|;]", text)]
    return paths if len(paths) > 1 and all(map(has_image_suffix, paths)) else [text]


def _discard_shared_object_sizes(file: StoragePath, rows: list[_ImageRow]) -> None:
    """Remove the object's size from the images of a work that has several: some are details."""
    paths_by_work: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        if "work_id" in row.fields:
            paths_by_work[row.fields["work_id"]].add(row.path)
    work_ids = [
        row.fields["work_id"]
        for row in rows
        if "work_id" in row.fields
        and len(paths_by_work[row.fields["work_id"]]) > 1
        and discard_object_size(row.fields)
    ]
    if work_ids:
        log.warning(
            f"Warning: the object's size is not used for {len(set(work_ids)):,} works of "
            f"{file.name} with several images, such as {work_ids[0]!r}; if the scale is needed, "
            "add a width_cm column with the width that each image shows"
        )


def _create_row_entries(
    file: StoragePath, rows: list[_ImageRow], resolver: PathResolver | None
) -> Iterator[ImageRecord | Skipped]:
    """Yield an entry for each of `rows`. Files in a bucket are inspected concurrently."""
    open_directory = cache(StoragePath.from_uri)  # Opening a bucket costs one request.
    catalog_directory = file.parent

    def resolve_path(path: str) -> StoragePath:
        if "://" not in path:
            return catalog_directory / path
        directory, _, name = path.rpartition("/")
        return (
            StoragePath.from_uri(path)
            if "?" in path
            else open_directory(f"{directory}/") / unquote(name)
        )

    def locate_files(paths: list[str]) -> list[tuple[StoragePath, fs.FileInfo]]:
        files = [(resolver or resolve_path)(path.replace("\\", "/")) for path in paths]
        return files[0].map_concurrently(_locate_file, files) if files else []

    region_paths = list({row.fields["regions"] for row in rows if "regions" in row.fields})
    region_files = {
        path: region_file
        for path, (region_file, _) in zip(region_paths, locate_files(region_paths), strict=True)
    }
    located = locate_files([row.path for row in rows])
    entries = create_entries(
        [(_get_relative_path(image, catalog_directory), image, info) for image, info in located]
    )
    first_rows: dict[str, _ImageRow] = {}
    for row, entry, (image, info) in zip(rows, entries, located, strict=True):
        if not info.is_file and re.match(r"/|\w+:/", row.path):  # Reports omit absolute paths.
            yield Skipped(image.name, f"no such file, in row {row.row_number}")
            continue
        image_id = entry.id if isinstance(entry, ImageRecord) else entry.path
        _check_rows_agree(file, image_id, first_rows.setdefault(image_id, row), row)
        if isinstance(entry, ImageRecord):
            fields: dict[str, Any] = {
                **row.fields,
                "regions": region_files.get(row.fields.get("regions", "")),
            }
            yield ImageRecord(entry.id, entry.file, entry.byte_count, entry.version, **fields)
        else:
            yield entry


def _get_relative_path(file: StoragePath, directory: StoragePath) -> str:
    if file.path.startswith(f"{directory.path}/"):  # Much faster than `relpath`.
        return file.path[len(directory.path) + 1 :]
    return posixpath.relpath(f"/{file.path}", f"/{directory.path}")


def _check_rows_agree(
    file: StoragePath, image_id: str, first: _ImageRow, second: _ImageRow
) -> None:
    """Raise `InputError` if two rows of the catalogue `file` give one image different fields."""
    differences = omit_metadata(first.fields).items() ^ omit_metadata(second.fields).items()
    if not differences:
        return
    name = min(name for name, _ in differences)
    raise InputError(
        f"{file}: rows {first.row_number} and {second.row_number} disagree on the {name} of "
        f"{image_id} ({first.fields.get(name)!r} and {second.fields.get(name)!r}); keep one row"
    )


def _locate_file(file: StoragePath) -> tuple[StoragePath, fs.FileInfo]:
    """Find `file` in either Unicode normalization form, which macOS and Windows differ in."""
    if (info := file.get_info()).is_file:
        return file, info
    spellings = [unicodedata.normalize(form, file.path) for form in ("NFC", "NFD")]
    for candidate in (replace(file, path=path) for path in spellings if path != file.path):
        if (candidate_info := candidate.get_info()).is_file:
            return candidate, candidate_info
    return file, info
