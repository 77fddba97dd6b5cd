"""Files and directories, on a local disk or in an object store, through Arrow's file systems."""

import hashlib
import json
import os
import posixpath
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, Self
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from artauth.errors import InputError
from artauth.io import download_cache

_MAX_CONCURRENT_REQUESTS = 32
_MAX_READ_RETRIES = 4
_LOCAL_FILESYSTEM = fs.LocalFileSystem()
_GENERATED_NAME = re.compile(r"(\.|.*-)?[0-9a-f]{24,32}(-values)?(\.\w+)?")
"""Matches file names that contain a cache key, and those of temporary files."""
_CHECKSUM_CHUNK_BYTES = 16 << 20
"""Arrow does not buffer an object in a bucket, so each read is a request."""
_GCS_RETRY_LIMIT_SECONDS = 30
"""Arrow's default is 15 minutes, which is longer than a lease lasts."""
_CREDENTIALS = re.compile(r"^([^/]*://)(?:[^/]*@|[^/@]*:[^@]*@)")
"""The user information of a URI. A password may contain an unescaped slash."""


def compute_key(*values: object) -> str:
    """Return a 24-digit hash of JSON-serializable `values`. Stored file names depend on it."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def redact_uri(uri: str) -> str:
    """Return `uri` without its credentials and query. A local path is returned unchanged."""
    return _CREDENTIALS.sub(r"\1", uri.partition("?")[0]) if "://" in uri else uri


class WriteGuard(Protocol):
    """A precondition for changing files, such as a lease. It must pickle."""

    def check_write(self) -> None:
        """Raise `OSError` if the caller may not write now."""


@dataclass(frozen=True)
class StoragePath:
    """A path on a file system. It can be pickled and sent to other nodes.

    Each write and deletion first checks `write_guards`, which derived paths inherit.
    """

    filesystem: fs.FileSystem = field(hash=False)
    path: str
    write_guards: tuple[WriteGuard, ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def from_uri(cls, uri: "PathOrUri") -> Self:
        """Parse a local path or a URI."""
        if isinstance(uri, StoragePath):
            return cls(uri.filesystem, uri.path, uri.write_guards)
        text = os.fspath(uri)
        scheme, is_uri, _ = text.partition("://")
        if not is_uri:
            return cls(_LOCAL_FILESYSTEM, os.path.abspath(os.path.expanduser(text)))
        if scheme not in {"s3", "gs", "file"}:
            raise InputError(f"{scheme}:// URIs are not supported; pass a path, s3:// or gs://")
        if scheme == "gs" and "retry_limit_seconds=" not in text:
            text += f"{'&' if '?' in text else '?'}retry_limit_seconds={_GCS_RETRY_LIMIT_SECONDS}"
        try:  # Object keys may contain spaces and accents, which Arrow's parser rejects.
            filesystem, path = fs.FileSystem.from_uri(quote(text, safe="%/:?&=@+"))
        except pa.ArrowInvalid:  # Its message would repeat any credentials.
            raise InputError(f"the {scheme}:// URI is malformed; check its spelling") from None
        return cls(filesystem, path.rstrip("/"))

    def __truediv__(self, relative_path: str) -> Self:
        path = posixpath.normpath(posixpath.join(self.path, relative_path))
        return type(self)(self.filesystem, path, self.write_guards)

    def add_write_guard(self, guard: WriteGuard) -> Self:
        """Return a copy of this path that also checks `guard` before each change."""
        return replace(self, write_guards=(*self.write_guards, guard))

    def __str__(self) -> str:
        return self.path if self.is_local else f"{self.filesystem.type_name}:{self.path}"

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def suffix(self) -> str:
        """The file name's extension, in lower case."""
        return posixpath.splitext(self.path)[1].lower()

    @property
    def parent(self) -> Self:
        return self / ".."

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def map_concurrently[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """Map an I/O-bound `function`, on threads if this path is in a bucket, to hide latency."""
        if self.is_local:
            return [*map(function, items)]
        with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
            return [*pool.map(function, items)]

    def get_info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.get_info().type != fs.FileType.NotFound)

    def list_entries(self, *, recursive: bool = False) -> list[fs.FileInfo]:
        """Return the entries of this directory, or an empty list if it does not exist."""
        if not recursive and self.filesystem.type_name == "gcs":
            return self._list_gcs_children()
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        return list(self.filesystem.get_file_info(selector))

    def _list_gcs_children(self) -> list[fs.FileInfo]:
        """Arrow lists a GCS subdirectory only if it has a marker object, so derive them."""
        children = {}
        for entry in self.list_entries(recursive=True):
            name, separator, _ = entry.path.removeprefix(f"{self.path}/").partition("/")
            directory = fs.FileInfo(f"{self.path}/{name}", fs.FileType.Directory)
            children[name] = directory if separator else entry
        return [*children.values()]

    def list_names(self) -> set[str]:
        """Return the names in this directory, except hidden ones such as temporary files."""
        return {
            entry.base_name for entry in self.list_entries() if not entry.base_name.startswith(".")
        }

    def open(self) -> pa.NativeFile:
        """Open the file for reading at any offset."""
        return self.filesystem.open_input_file(self.path)

    def read(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    def read_and_parse_with_retry[Result](self, parse: Callable[[bytes], Result]) -> Result:
        """Return `parse(content)`, and read again if the object may have changed meanwhile.

        Arrow requests an object's size and then its bytes. If the object is replaced or deleted
        between the two requests, the content is truncated, or the second request fails.
        """
        for _ in range(1 if self.is_local else _MAX_READ_RETRIES):
            try:
                return parse(self.read())
            except FileNotFoundError:
                raise
            except (ValueError, OSError):
                continue
        return parse(self.read())

    def compute_checksum(self) -> str:
        """Return the file's SHA-256, in hexadecimal."""
        sha256 = hashlib.sha256()
        with self.open() as file:
            while chunk := file.read(_CHECKSUM_CHUNK_BYTES):
                sha256.update(chunk)
        return sha256.hexdigest()

    def read_table(self, columns: list[str] | None = None) -> pa.Table:
        with self.open() as file:
            return pq.ParquetFile(file).read(columns)

    @contextmanager
    def open_local_copy(self) -> Iterator[Path]:
        """Yield a local path to the file. A large remote object is downloaded once per node."""
        if self.is_local:
            yield Path(self.path)
            return
        with self.open() as file, tempfile.TemporaryDirectory() as directory:
            local_path = Path(directory, f"copy{self.suffix}")
            if file.size() < download_cache.MIN_CACHED_BYTES:
                local_path.write_bytes(file.read())
            else:
                key = compute_key(str(self), file.size(), self.get_info().mtime_ns)
                download_cache.link_cached_file(key, file, local_path)
            yield local_path

    @contextmanager
    def write_atomically(self) -> Iterator[Path]:
        """Yield a local temporary path, and move its file to this path if the block succeeds."""
        self.check_write()
        directory = Path(self.parent.path if self.is_local else tempfile.gettempdir())
        directory.mkdir(parents=True, exist_ok=True)
        temporary_path = directory / f".{uuid.uuid4().hex}{self.suffix}"
        try:
            yield temporary_path
            self.check_write()  # The caller may have taken minutes to write the content.
            if self.is_local:
                with temporary_path.open("rb") as file:
                    os.fsync(file.fileno())
                temporary_path.replace(self.path)
            else:
                fs.copy_files(
                    str(temporary_path), self.path, destination_filesystem=self.filesystem
                )
        finally:
            temporary_path.unlink(missing_ok=True)

    def write(self, data: bytes | memoryview | str) -> None:
        """Write `data` atomically. Text is encoded as UTF-8."""
        with self.write_atomically() as temporary_path:
            temporary_path.write_bytes(data.encode() if isinstance(data, str) else data)

    def write_table(self, table: pa.Table) -> None:
        """Write Parquet atomically. Dictionary columns are read back as plain ones."""
        string_columns = [
            column.name
            for column in table.schema
            if pa.types.is_dictionary(column.type) or pa.types.is_string(column.type)
        ]
        with self.write_atomically() as temporary_path:
            pq.write_table(table, temporary_path, use_dictionary=string_columns, store_schema=False)

    def remove(self) -> None:
        """Delete the file or directory, if it exists."""
        self.check_write()
        with suppress(FileNotFoundError):
            if self.get_info().type == fs.FileType.Directory:
                self.filesystem.delete_dir(self.path)
            else:
                self.filesystem.delete_file(self.path)

    def delete_stale_files(self, current_names: set[str]) -> None:
        """Delete the entries that have generated names, except `current_names`."""
        for entry in self.list_entries():
            if entry.base_name not in current_names and _GENERATED_NAME.fullmatch(entry.base_name):
                (self / entry.base_name).remove()

    def check_write(self) -> None:
        """Raise `OSError` if one of `write_guards` forbids a change."""
        for guard in self.write_guards:
            guard.check_write()


PathOrUri = str | os.PathLike[str] | StoragePath
"""A local path, an `s3://` or `gs://` URI, or a parsed `StoragePath`."""
