"""Short exclusive locks between the threads and processes that write to one registry."""

import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from filelock import FileLock, Timeout

from artauth.datasets.records import STATE_DIRECTORY_NAME
from artauth.distributed.lease import hold_lease
from artauth.errors import BusyError
from artauth.io.storage import StoragePath

_TIMEOUT_SECONDS = 300
_POLL_SECONDS = 0.005
_FILE_MODE = 0o666
"""Every user who can write to the directory must be able to open a lock file for writing."""
_MAX_BACKOFF_SECONDS = 2


@contextmanager
def hold_lock(registry_directory: StoragePath, name: str) -> Iterator[StoragePath]:
    """Wait for the lock `name`, and yield the directory to write through. It is not reentrant.

    On a disk it is an empty file, which needs no free space, and is released if the process dies.
    In a bucket it is a lease.
    """
    path = registry_directory / STATE_DIRECTORY_NAME / "locks" / name
    timeout_error = ConnectionError(
        f"another process has been writing to {registry_directory} for {_TIMEOUT_SECONDS} s"
    )
    with ExitStack() as stack:
        if path.is_local:
            try:
                stack.enter_context(
                    FileLock(
                        path.path,
                        timeout=_TIMEOUT_SECONDS,
                        mode=_FILE_MODE,
                        poll_interval=_POLL_SECONDS,
                    )
                )
            except Timeout:
                raise timeout_error from None
            yield registry_directory
            return
        deadline, backoff_seconds = time.monotonic() + _TIMEOUT_SECONDS, 0.05
        while True:
            try:
                lease = stack.enter_context(hold_lease(path, ""))
                break
            except BusyError:
                if time.monotonic() > deadline:
                    raise timeout_error from None
                time.sleep(random.uniform(0, backoff_seconds))
                backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)
        yield registry_directory.add_write_guard(lease)
