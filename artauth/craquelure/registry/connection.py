"""Connect to a registry's Milvus. A lease limits an embedded index to one process."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import NamedTuple

from platformdirs import user_cache_path

from artauth.craquelure.registry.index import MilvusIndex
from artauth.craquelure.registry.store import RecordStore
from artauth.datasets.records import STATE_DIRECTORY_NAME
from artauth.distributed.lease import Lease, hold_lease
from artauth.errors import InputError
from artauth.io.storage import StoragePath, compute_key


class IndexConnection(NamedTuple):
    """A Milvus client, and the `store` to write through, which checks the lease if there is one.

    `may_be_incomplete` means that the index may lack recorded references. That applies to an
    embedded index after a crash, and to the local index of a registry in a bucket.
    """

    store: RecordStore
    milvus: MilvusIndex
    may_be_incomplete: bool


@contextmanager
def connect_index(store: RecordStore, server_uri: str | None) -> Iterator[IndexConnection]:
    """Connect to the server at `server_uri`, or if that is None open the embedded index."""
    if server_uri:
        if "://" not in server_uri:
            raise InputError("--milvus must be a server URI, such as http://milvus:19530")
        with closing(MilvusIndex(server_uri, embedded=False)) as milvus:
            yield IndexConnection(store, milvus, may_be_incomplete=False)
        return
    with hold_embedded_index_lease(store) as lease:
        store = store.add_write_guard(lease)
        index_directory = _get_index_directory(store.directory)
        in_use_marker = index_directory / "in-use"
        may_be_incomplete = in_use_marker.exists() or not store.directory.is_local
        in_use_marker.write("")
        try:
            with closing(
                MilvusIndex((index_directory / "milvus.db").path, embedded=True)
            ) as milvus:
                yield IndexConnection(store, milvus, may_be_incomplete)
            may_be_incomplete = False
        finally:
            if not may_be_incomplete:
                in_use_marker.remove()


def hold_embedded_index_lease(store: RecordStore) -> AbstractContextManager[Lease]:
    """Hold the lease that a process needs to use the registry's embedded index."""
    return _hold_exclusive_lease(store, "leases")


def hold_creation_lease(store: RecordStore) -> AbstractContextManager[Lease]:
    """Hold the lease that a process needs to create the registry."""
    return _hold_exclusive_lease(store, "creating")


def _hold_exclusive_lease(store: RecordStore, name: str) -> AbstractContextManager[Lease]:
    busy_message = (
        f"another process has {store.directory} open; "
        "stop it, or share a Milvus server with --milvus"
    )
    return hold_lease(store.directory / STATE_DIRECTORY_NAME / name, busy_message)


def _get_index_directory(registry_directory: StoragePath) -> StoragePath:
    """Return the embedded index's directory, which for a bucket is in the user's cache."""
    if registry_directory.is_local:
        return registry_directory / "index"
    return StoragePath.from_uri(user_cache_path("artauth") / compute_key(str(registry_directory)))
