"""Decide whether a run resumes the contents of its output directory, replaces them, or fails."""

import json
import os
import re
from typing import NamedTuple

from artauth.datasets.records import STATE_DIRECTORY_NAME, Collection
from artauth.distributed.run_record import (
    FORMAT_VERSION,
    RUN_RECORD_FILE,
    SKIPPED_FILE,
    STATE_PATH,
    RunRecord,
    read_run_record,
)
from artauth.errors import InputError
from artauth.io.storage import StoragePath, compute_key

_HASH_PATTERN = re.compile("[0-9a-f]{24}")
_INPUT_HASHES_PATH = f"{STATE_DIRECTORY_NAME}/inputs.json"


class ResumePlan(NamedTuple):
    """The record of the run to resume, if any, and the paths to delete before starting."""

    previous_record: RunRecord | None
    stale_paths: list[str]


def plan_resume(
    directory: StoragePath, record: RunRecord, collection: Collection, *, overwrite: bool
) -> ResumePlan:
    """Return how the run of `record` may use `directory`, or raise `InputError`. Write nothing."""
    if directory.get_info().is_file:
        raise InputError(f"{directory} is a file; pass a directory for --out")
    previous = read_run_record(directory)
    output_names = {*record.outputs, *(previous.outputs if previous else ())}
    existing_names = directory.list_names() & output_names
    for name in existing_names:
        if _contains_input_images(directory, name, collection):
            raise InputError(f"{directory / name} holds input images; choose another --out")
    conflict = _find_conflict(directory, record, previous, collection)
    if conflict and not overwrite and not _is_empty_result(directory, previous, existing_names):
        raise InputError(f"{directory} holds {conflict}; choose another --out, or pass --overwrite")
    if previous and not conflict and not overwrite:
        return ResumePlan(previous, [])
    return ResumePlan(None, [RUN_RECORD_FILE, STATE_PATH, *existing_names])


def write_input_hashes(directory: StoragePath, collection: Collection) -> None:
    """Record which images the result in `directory` is for, for `plan_resume`."""
    (directory / _INPUT_HASHES_PATH).write(json.dumps(_hash_inputs(collection)))


def _hash_inputs(collection: Collection) -> list[tuple[str, str]]:
    """Return two hashes per image: one survives moving the collection, and one editing the file."""
    return [
        (compute_key(image.id, image.byte_count), compute_key(image.file.path))
        for image in collection.images
    ]


def _find_conflict(
    directory: StoragePath, record: RunRecord, previous: RunRecord | None, collection: Collection
) -> str | None:
    """Describe the contents of `directory` that the run of `record` cannot resume, if any."""
    if previous is None:
        if foreign_names := directory.list_names() & {*record.outputs, RUN_RECORD_FILE}:
            return f"a {min(foreign_names)} that artauth did not write"
        return "the state of a run whose run.json is missing" if _has_state(directory) else None
    if previous.format > FORMAT_VERSION:
        return f"a result of a newer artauth ({previous.artauth})"
    if previous.command != record.command:
        return f"a result of artauth {previous.command}"
    for name, value in record.settings.items():
        if (previous_value := previous.settings.get(name)) != value:
            if _HASH_PATTERN.search(str(previous_value)):
                return f"a result with different {name}"
            return f"a result with {name} {previous_value}"
    if collection.images and not _has_most_previous_inputs(directory, collection):
        return "a result for other images"
    return None


def _has_most_previous_inputs(directory: StoragePath, collection: Collection) -> bool:
    """Return whether `collection`, which may have moved or changed, has most previous inputs."""
    current_hashes = {value for hashes in _hash_inputs(collection) for value in hashes}
    path = directory / _INPUT_HASHES_PATH
    previous_inputs = json.loads(path.read()) if path.exists() else []
    shared_count = sum(not current_hashes.isdisjoint(hashes) for hashes in previous_inputs)
    return 2 * shared_count > len(previous_inputs)


def _contains_input_images(directory: StoragePath, name: str, collection: Collection) -> bool:
    if (directory / name).get_info().is_file:
        return False
    prefix = f"{_resolve_symlinks(directory)}/{name}/"
    return any(_resolve_symlinks(image.file).startswith(prefix) for image in collection.images)


def _is_empty_result(directory: StoragePath, record: RunRecord | None, outputs: set[str]) -> bool:
    """Return whether the run of `record` stopped before it stored any output or state."""
    return (
        record is not None
        and record.format <= FORMAT_VERSION
        and not record.complete
        and outputs <= {SKIPPED_FILE}
        and not _has_state(directory)
    )


def _has_state(directory: StoragePath) -> bool:
    return any(entry.is_file for entry in (directory / STATE_PATH).list_entries(recursive=True))


def _resolve_symlinks(path: StoragePath) -> str:
    return os.path.realpath(path.path) if path.is_local else path.path
