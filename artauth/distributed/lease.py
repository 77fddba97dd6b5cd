"""Mutual exclusion for writers of one directory, using only the operations of an object store."""

import json
import math
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from artauth.errors import BusyError
from artauth.io.storage import StoragePath

_RENEW_SECONDS = 10
_EXPIRY_SECONDS = 60
_WORKER_CHECK_SECONDS = 1
_VALID_SECONDS = 45
"""How long a holder writes without a renewal. The margin covers clock skew and writes in flight."""


class LeaseLostError(OSError):
    """The lease expired and could not be recovered, so another process may own its directory."""

    def __str__(self) -> str:
        return f"the lease {self.args[0]} expired, and another process may be writing there"


class Lease:
    """An exclusive right to write, recorded in the file `path`. It is a `WriteGuard`.

    A process deletes an expired lease file before it takes over. A holder that was suspended or
    disconnected can therefore continue if its file still exists and no other lease is live.
    """

    def __init__(self, path: StoragePath) -> None:
        self.path = path
        self._valid_until = 0.0
        self._is_lost = False
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type["_WorkerLease"], tuple[StoragePath, float]]:
        return _WorkerLease, (self.path, 0.0 if self._is_lost else self._valid_until)

    def check_write(self) -> None:
        """Raise `LeaseLostError` unless the lease is still held."""
        if self._is_lost or time.time() >= self._valid_until:
            try:
                self.renew()
            except OSError as error:
                raise LeaseLostError(str(self.path)) from error

    def acquire(self) -> bool:
        """Write the lease file, then return whether no other lease is live.

        Each process writes before it lists, so two can never both succeed.
        """
        self._valid_until = self._write_file() + _VALID_SECONDS
        return self._remove_expired_leases()

    def renew(self) -> None:
        """Extend the lease. Raise `LeaseLostError` if it is lost, or another `OSError`."""
        with self._lock:
            started = time.time()
            self._is_lost = self._is_lost or not self.path.exists()
            if not self._is_lost:
                renewed = self._write_file()
                if time.time() >= self._valid_until:
                    # A stalled write can recreate a file that another process has deleted.
                    has_stalled = time.time() - started > _RENEW_SECONDS
                    self._is_lost = has_stalled or not self._remove_expired_leases()
                self._valid_until = renewed + _VALID_SECONDS
            if self._is_lost:
                raise LeaseLostError(str(self.path))

    def release(self) -> None:
        """Delete the lease file. Unless the lease was lost, it stops guarding this process."""
        self._valid_until = math.inf
        self.path.remove()

    def _write_file(self) -> float:
        """Write the lease file, and return the time that it records."""
        renewed = time.time()
        holder = {"machine": _get_machine_id(), "pid": os.getpid(), "renewed": renewed}
        self.path.write(json.dumps(holder))
        return renewed

    def _remove_expired_leases(self) -> bool:
        """Delete the expired leases of other processes. Return False if one is live."""
        directory = self.path.parent
        for name in directory.list_names() - {self.path.name}:
            if _is_lease_live(directory / name):
                return False
            (directory / name).remove()
        return True


@dataclass
class _WorkerLease:
    """A driver's lease as its Ray workers see it: held for as long as its file exists."""

    path: StoragePath
    valid_until: float

    def check_write(self) -> None:
        if (now := time.time()) >= self.valid_until:
            if not self.path.exists():
                raise LeaseLostError(str(self.path))
            self.valid_until = now + _WORKER_CHECK_SECONDS


@contextmanager
def hold_lease(directory: StoragePath, busy_message: str) -> Iterator[Lease]:
    """Acquire and renew a lease in `directory`, or raise `BusyError` with `busy_message`.

    Write through `path.add_write_guard(lease)`. A lease expires as soon as its process is seen to
    be dead, or `_EXPIRY_SECONDS` after its last renewal.
    """
    lease = Lease(replace(directory, write_guards=()) / f"{uuid.uuid4().hex}.json")
    released = threading.Event()

    def renew_periodically() -> None:
        while not released.wait(_RENEW_SECONDS):
            with suppress(OSError):  # `check_write` raises if the failures outlast the lease.
                lease.renew()

    renewal_thread = threading.Thread(target=renew_periodically, daemon=True)
    renewal_thread.start()
    try:
        if not lease.acquire():
            raise BusyError(
                f"{busy_message} (the lease of a process that died on another machine "
                f"expires in {_EXPIRY_SECONDS} s)"
            )
        yield lease
    finally:
        released.set()
        renewal_thread.join()
        lease.release()


def _get_machine_id() -> str:
    """Return the host name and PID namespace. Containers may share a host name but not PIDs."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()}-{namespace.stat().st_ino if namespace.exists() else 0}"


def _is_lease_live(lease_path: StoragePath) -> bool:
    try:
        holder = lease_path.read_and_parse_with_retry(json.loads)
        if holder["machine"] != _get_machine_id():
            return bool(time.time() - holder["renewed"] < _EXPIRY_SECONDS)
        process = psutil.Process(holder["pid"])
        return bool(
            process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= holder["renewed"]
        )
    except (FileNotFoundError, psutil.NoSuchProcess):
        return False
