"""Exclude the image files in a directory tree that are not part of the collection."""

import json
import re
from collections.abc import Collection
from pathlib import PurePosixPath

from artauth.datasets.records import STATE_DIRECTORY_NAME
from artauth.errors import InputError
from artauth.io.storage import StoragePath

_IGNORED_NAME = re.compile(
    r"""
    \..* | __MACOSX | @eaDir | lost\+found | System\ Volume\ Information  # Hidden, or metadata
    | [$]recycle\.bin | [\#@]recycle | recycle[dr] | recycle\ bin | trashbox
    | Network\ Trash\ Folder | [\#~]snapshot | @Recently-Snapshot | @sharesnap | _gsdata_
    | @__thumb | @Transcode | .*\.lrdata | (?-i:CaptureOne)  # Previews
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_HAMAMATSU_INDEX_SUFFIXES = {".vms", ".vmu"}
_HAMAMATSU_FILE_KEY = re.compile(r"^(?:ImageFile|MapFile|MacroImage)[^=\n]*=(.+)$", re.MULTILINE)
_QUPATH_THUMBNAIL_NAME = "thumbnail.jpg"
_MAX_INDEX_BYTES = 1 << 20


def is_ignored_name(name: str) -> bool:
    """Return whether `name` is hidden, or names a recycle, snapshot or system directory."""
    return bool(_IGNORED_NAME.fullmatch(name))


def exclude_derived_files(
    directory: StoragePath, paths: Collection[PurePosixPath]
) -> list[PurePosixPath]:
    """Return `paths`, relative to `directory`, without outputs, slide parts and thumbnails."""
    excluded: set[PurePosixPath] = set()

    def is_included(path: PurePosixPath) -> bool:
        return not excluded or excluded.isdisjoint([path, *path.parents])

    # Outer results come first: the record of a result that is itself an output is not needed.
    for path in sorted(paths, key=lambda path: len(path.parts)):
        if path.name == "run.json" and is_included(path):
            names = _read_output_names(directory / str(path))
        elif path.suffix.lower() in _HAMAMATSU_INDEX_SUFFIXES:
            names = _read_slide_part_names(directory / str(path))
        elif path.suffix.lower() == ".dzi":
            names = [f"{path.stem}_files"]
        elif path.suffix.lower() == ".qpproj":
            thumbnails = (other for other in paths if other.name == _QUPATH_THUMBNAIL_NAME)
            excluded.update(
                other for other in thumbnails if other.parent.parent == path.parent / "data"
            )
            continue
        else:
            continue
        excluded.update(path.parent / name for name in names)
    return [path for path in paths if is_included(path)]


def _read_output_names(record_file: StoragePath) -> list[str]:
    """Return the outputs that a `run.json` lists, or none if another program wrote it."""
    has_state = (record_file.parent / STATE_DIRECTORY_NAME).exists()
    try:
        record = json.loads(record_file.read())
    except ValueError, RecursionError, FileNotFoundError, PermissionError:
        record = None
    match record:
        # Copying a result with a wildcard omits its hidden state directory.
        case {"outputs": [*names]} if has_state or "artauth" in record:
            if all(isinstance(name, str) for name in names):
                return names
    if has_state:
        raise InputError(
            f"{record_file} is corrupt or unreadable, so that result's outputs cannot be told from "
            "input images; restore it, or delete the result or move it out of the collection"
        )
    return []


def _read_slide_part_names(index_file: StoragePath) -> list[str]:
    """Return the tile, map and macro images that a Hamamatsu index file references."""
    try:
        with index_file.open() as stream:
            text = stream.read(_MAX_INDEX_BYTES).decode(errors="replace")
    except FileNotFoundError, PermissionError:  # The decoder reports these.
        return []
    return [name.strip() for name in _HAMAMATSU_FILE_KEY.findall(text) if name.strip()]
