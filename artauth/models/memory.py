"""Check that a fit will have enough memory, before the hours of work that precede it."""

from pathlib import Path

import psutil

from artauth.errors import UntrainableDatasetError

_CONTAINER_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")


def require_memory(image_count: int, peak_bytes: int) -> None:
    """Raise `UntrainableDatasetError` if `peak_bytes` exceeds the container's or machine's RAM."""
    limit = _CONTAINER_LIMIT_PATH.read_text().strip() if _CONTAINER_LIMIT_PATH.exists() else ""
    total_bytes = int(limit) if limit.isdecimal() else psutil.virtual_memory().total
    if peak_bytes > total_bytes:
        raise UntrainableDatasetError(
            f"{image_count:,} works need {peak_bytes / 1e9:.0f} GB of memory, and this driver has "
            f"{total_bytes / 1e9:.0f} GB; train on a catalogue of fewer works"
        )
