"""List the files of a DICOM series as one slide."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from artauth.datasets.records import ImageRecord, Skipped
from artauth.imaging.formats.dicom import DicomInstance
from artauth.io.storage import compute_key


class DicomFile(NamedTuple):
    """The record of one DICOM file, with its header."""

    record: ImageRecord
    instance: DicomInstance


def create_series_entries(files: Iterable[DicomFile]) -> Iterator[ImageRecord | Skipped]:
    """Yield one entry for the `files` of each series in each directory.

    Lower levels that are in another directory than their full-resolution level get no entry.
    """
    groups: dict[tuple[str, str], list[DicomFile]] = defaultdict(list)
    complete_series_uids = set()
    for file in files:
        groups[file.record.file.parent.path, file.instance.series_uid].append(file)
        if _is_original_level(file):
            complete_series_uids.add(file.instance.series_uid)
    for (_, series_uid), members in groups.items():
        if any(map(_is_original_level, members)) or series_uid not in complete_series_uids:
            yield create_series_entry(members, posixpath.dirname(members[0].record.id))


def create_series_entry(files: list[DicomFile], directory_id: str) -> ImageRecord | Skipped:
    """Return the entry of one series, named after its full-resolution file in `directory_id`."""
    master = max(files, key=_compute_master_sort_key)
    image_id = posixpath.join(directory_id, master.record.file.name)
    if reason := _find_skip_reason(master, files):
        return Skipped(image_id, f"its DICOM series has {reason}")
    versions = sorted(file.record.version for file in files)
    return replace(master.record, id=image_id, version=compute_key(versions))


def _is_original_level(file: DicomFile) -> bool:
    return file.instance.is_pyramid_level and not file.instance.is_resampled


def _compute_master_sort_key(file: DicomFile) -> tuple[bool, bool, int, str]:
    record, instance = file
    return instance.is_pyramid_level, _is_original_level(file), instance.width, record.id


def _find_skip_reason(master: DicomFile, files: list[DicomFile]) -> str | None:
    if not master.instance.is_pyramid_level:
        return "only label or overview images"
    if master.instance.is_resampled:
        return "only downsampled levels; put its full-resolution file in the same directory"
    levels = [file.instance for file in files if file.instance.is_pyramid_level]
    if len({level.container_id for level in levels} - {""}) > 1:
        return "several container identifiers; put each slide's files in a directory of its own"
    if len({level.image_uid for level in levels if level.width == master.instance.width}) > 1:
        return (
            "several full-resolution images, such as focal planes; put the files of each in a "
            "directory of its own"
        )
    return None
