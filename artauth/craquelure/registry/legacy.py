"""Read the records of a format-1 registry, which has one unsigned JSON file for each."""

import re
from datetime import datetime

from artauth.craquelure.registry.entries import Entry, ReferenceAdded, StatusChanged
from artauth.craquelure.registry.records import Reference
from artauth.errors import CorruptArtifactError
from artauth.io.storage import StoragePath

_RECORD_NAME_PATTERN = re.compile(r"([0-9a-f]{24}|event-.*)\.json")
_OTHER_WORK_PREFIX = "its surface was also enrolled as "


def list_legacy_records(work_directory: StoragePath) -> list[StoragePath]:
    """Return the record files of a work: its references, and then its events in order."""
    names = filter(_RECORD_NAME_PATTERN.fullmatch, work_directory.list_names())
    return [work_directory / name for name in sorted(names)]


def read_legacy_entries(work_directory: StoragePath, sealed_at: datetime | None) -> list[Entry]:
    """Return the work's records as entries, or an empty list if it has no references."""
    references, events = [], []
    for path in list_legacy_records(work_directory):
        try:
            if path.name.startswith("event-"):
                events.append(StatusChanged.model_validate_json(path.read()))
            else:
                references.append(Reference.model_validate_json(path.read()))
        except FileNotFoundError:  # Another process has migrated the work.
            return []
        except ValueError:
            raise CorruptArtifactError(f"{path} is corrupt; restore it from a backup") from None
    references.sort(key=lambda reference: reference.sort_key)
    entries: list[Entry] = []
    for reference in references:
        while entries and events and events[0].at < reference.enrolled_at:
            entries.append(events.pop(0))
        for flag in reference.flags:
            if flag.kind == "other-work":
                flag.other_work = flag.detail.removeprefix(_OTHER_WORK_PREFIX)
        entries.append(
            ReferenceAdded(record=reference, at=reference.enrolled_at, by=reference.enrolled_by)
        )
    entries += events if references else []
    return [entry.model_copy(update={"sealed_at": sealed_at}) for entry in entries]
