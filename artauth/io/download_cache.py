"""Cache large objects from buckets on a node's disk, so that its tasks share one download."""

import getpass
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

MIN_CACHED_BYTES = 64_000_000
"""Smaller files are downloaded on each use."""

_MAX_IDLE_SECONDS = 600
_MAX_CACHE_BYTES = 20e9
_COPY_CHUNK_BYTES = 16 << 20


def link_cached_file(key: str, source: BinaryIO, destination: Path) -> None:
    """Hard-link `destination` to the cache entry `key`. On a miss, download it from `source`.

    `destination` must be in the temporary directory, which also holds the cache.
    """
    directory = Path(tempfile.gettempdir(), f"artauth-downloads-{getpass.getuser()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    cached_path = directory / f"{key}.file"
    with FileLock(directory / f"{key[:2]}.lock"):
        try:
            os.link(cached_path, destination)
        except FileNotFoundError:
            _evict_entries(directory)
            with destination.open("wb") as file:
                shutil.copyfileobj(source, file, _COPY_CHUNK_BYTES)
            os.link(destination, cached_path)
        destination.touch()


def _evict_entries(directory: Path) -> None:
    """Delete idle entries, and the least recently used ones that exceed the capacity.

    A task that is reading an evicted entry is unaffected, because it has its own hard link.
    """
    with FileLock(directory / "eviction.lock"):
        stats = {path: path.stat() for path in directory.glob("*.file")}
        remaining_bytes = min(_MAX_CACHE_BYTES, shutil.disk_usage(directory).free)
        for path, stat in sorted(stats.items(), key=lambda item: -item[1].st_mtime):
            remaining_bytes -= stat.st_size
            if remaining_bytes < 0 or time.time() - stat.st_mtime > _MAX_IDLE_SECONDS:
                path.unlink()
