"""Find the image files in a directory tree."""

import errno
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from pyarrow import fs

from artauth.datasets.dicom_series import DicomFile, create_series_entries, create_series_entry
from artauth.datasets.exclusions import exclude_derived_files, is_ignored_name
from artauth.datasets.records import ImageRecord, Skipped
from artauth.errors import UnreadableImageError
from artauth.imaging import signatures
from artauth.imaging.formats.dicom import read_instance_header
from artauth.imaging.revisions import get_decoder_revision
from artauth.imaging.signatures import DICOM_SUFFIXES, UNSUPPORTED_SUFFIXES
from artauth.io.storage import StoragePath

IMAGE_SUFFIXES = signatures.SUPPORTED_SUFFIXES

_KNOWN_SUFFIXES = IMAGE_SUFFIXES | UNSUPPORTED_SUFFIXES
_NON_IMAGE_SUFFIXES = {
    *(".xmp", ".xml", ".json", ".geojson", ".yaml", ".txt", ".md", ".csv", ".tsv", ".parquet"),
    *(".xlsx", ".xls", ".ods", ".pdf", ".doc", ".docx", ".html", ".log", ".ini", ".db", ".zip"),
    *(".md5", ".sha256", ".npy", ".npz", ".py", ".thm", ".dat"),
}
"""Files with any other unknown suffix are identified by content, which costs a read each."""
_SURROGATE = re.compile("[\ud800-\udfff]")
_ZARR_SUFFIX = ".zarr"

type _Entry = ImageRecord | Skipped | DicomFile


def scan_directory(directory: StoragePath) -> Iterator[ImageRecord | Skipped]:
    """Yield an entry for each image under `directory`. A DICOM series is one image."""
    errors: list[OSError] = []
    infos = (
        _walk_directory(directory, errors)
        if directory.is_local
        else directory.list_entries(recursive=True)
    )
    files: dict[PurePosixPath, fs.FileInfo] = {}
    for info in infos:
        path = PurePosixPath(info.path).relative_to(directory.path)
        if info.type != fs.FileType.Directory and not any(map(is_ignored_name, path.parts)):
            # A Zarr image is a directory of chunks. It gets one entry, under its own name.
            stores = (parent for parent in path.parents if parent.suffix.lower() == _ZARR_SUFFIX)
            files[next(stores, path) if _ZARR_SUFFIX in info.path.lower() else path] = info

    def inspect_path(path: PurePosixPath) -> _Entry | None:
        return _create_entry_if_image(str(path), directory / str(path), files[path])

    dicom_files = []
    for entry in directory.map_concurrently(inspect_path, exclude_derived_files(directory, files)):
        if isinstance(entry, DicomFile):
            dicom_files.append(entry)
        elif entry:
            yield entry
    yield from create_series_entries(dicom_files)
    for error in errors:
        name = os.fsencode(os.path.relpath(error.filename, directory.path)).decode(errors="replace")
        yield Skipped(name, str(error.strerror))


def create_entries(
    files: Sequence[tuple[str, StoragePath, fs.FileInfo]],
) -> list[ImageRecord | Skipped]:
    """Return an entry for each id, path and status of a file that was named explicitly.

    A DICOM file gives the entry of its series, so several files may give the same id.
    """

    def inspect_named_file(file: tuple[str, StoragePath, fs.FileInfo]) -> _Entry:
        entry = _create_entry(*file)
        if isinstance(entry, ImageRecord) and _is_dicom(entry.file):
            return _read_dicom_file(entry)
        return entry

    find_series = cache(_group_dicom_files_by_series)
    entries = []
    for entry in files[0][1].map_concurrently(inspect_named_file, files) if files else ():
        if isinstance(entry, DicomFile):
            record, instance = entry
            # The directory listing omits hidden files.
            members = find_series(record.file.parent).get(instance.series_uid)
            directory_id = posixpath.dirname(record.id)
            entries.append(create_series_entry(members or [entry], directory_id))
        else:
            entries.append(entry)
    return entries


def _group_dicom_files_by_series(directory: StoragePath) -> dict[str, list[DicomFile]]:
    """Return the DICOM files that are directly in `directory`, by series UID."""

    def inspect_file_info(info: fs.FileInfo) -> _Entry | None:
        file = directory / info.base_name
        if not info.is_file or is_ignored_name(file.name) or not _is_dicom(file):
            return None
        return _create_entry_if_image(file.name, file, info)

    series = defaultdict(list)
    for entry in directory.map_concurrently(inspect_file_info, directory.list_entries()):
        if isinstance(entry, DicomFile):
            series[entry.instance.series_uid].append(entry)
    return series


def _create_entry(
    image_id: str, file: StoragePath, info: fs.FileInfo, label: str | None = None
) -> ImageRecord | Skipped:
    """Return the record of `file`, or the reason to skip it."""
    if not info.is_file:
        return Skipped(image_id, "no such file")
    if file.suffix in UNSUPPORTED_SUFFIXES:
        return Skipped(image_id, f"{file.suffix} files are not read; export it as TIFF")
    # Copying tools can preserve the modification time of a different file, but never its ctime.
    ctime_ns = os.stat(file.path).st_ctime_ns if file.is_local else 0
    version = f"{info.size}-{info.mtime_ns}-{ctime_ns}{get_decoder_revision(file)}"
    return ImageRecord(image_id, file, info.size, version, label)


def _create_entry_if_image(image_id: str, file: StoragePath, info: fs.FileInfo) -> _Entry | None:
    """Return the entry of a file that was found in a directory, or None if it is no image."""
    is_dicom = file.suffix in DICOM_SUFFIXES
    if file.suffix not in _KNOWN_SUFFIXES:
        header = _read_signature(file) if info.is_file else b""
        if not (is_dicom := signatures.is_dicom(header)):
            if file_format := signatures.detect_format(header):
                return Skipped(
                    image_id, f"this {file_format} file has no recognized suffix; rename it"
                )
            return None
    label, separator, _ = image_id.partition("/")
    entry = _create_entry(image_id, file, info, label if separator else None)
    return _read_dicom_file(entry) if is_dicom and isinstance(entry, ImageRecord) else entry


def _is_dicom(file: StoragePath) -> bool:
    if file.suffix in _KNOWN_SUFFIXES:
        return file.suffix in DICOM_SUFFIXES
    return signatures.is_dicom(_read_signature(file))


def _read_dicom_file(record: ImageRecord) -> DicomFile | Skipped:
    try:
        return DicomFile(record, read_instance_header(record.file))
    except PermissionError:
        return Skipped(record.id, "permission denied")
    except UnreadableImageError as error:
        return Skipped(record.id, str(error))


def _read_signature(file: StoragePath) -> bytes:
    """Return the leading bytes of `file`, or nothing if its name shows that it is no image."""
    if file.suffix in _NON_IMAGE_SUFFIXES or file.name == "DICOMDIR":
        return b""
    with suppress(PermissionError), file.open() as stream:
        return bytes(stream.read(signatures.SIGNATURE_BYTES))
    return b""


def _walk_directory(directory: StoragePath, errors: list[OSError]) -> list[fs.FileInfo]:
    """List local files. Unlike Arrow, skip ignored or unreadable directories and symlink loops."""

    def record_error(error: OSError) -> None:
        if not isinstance(error, PermissionError):
            raise error
        errors.append(error)

    paths = []
    for parent, subdirectories, names in os.walk(
        directory.path, onerror=record_error, followlinks=True
    ):
        ancestors = {path.resolve() for path in (Path(parent), *Path(parent).parents)}
        subdirectories[:] = [
            name
            for name in subdirectories
            if not is_ignored_name(name) and Path(parent, name).resolve() not in ancestors
        ]
        for path in (f"{parent}/{name}" for name in names):
            if not _SURROGATE.search(path):
                paths.append(path)
            elif Path(path).suffix.lower() in _KNOWN_SUFFIXES:
                errors.append(OSError(errno.EILSEQ, "its name is not UTF-8; rename it", path))
    return list(directory.filesystem.get_file_info(paths))
