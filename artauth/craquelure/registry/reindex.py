"""`artauth registry reindex`: build a new index from the files, and then switch to it."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from artauth.craquelure.model import CrackModel
from artauth.craquelure.registry.connection import connect_index, hold_embedded_index_lease
from artauth.craquelure.registry.fingerprint import get_picture_path, write_fingerprint_if_missing
from artauth.craquelure.registry.index import MilvusIndex, resolve_server_uri
from artauth.craquelure.registry.registry import (
    COLLECTION_MARKERS,
    PENDING_SYNC_MARKER,
    Registry,
    create_empty_index,
)
from artauth.craquelure.registry.store import RecordStore, RegistryManifest
from artauth.datasets.records import STATE_DIRECTORY_NAME
from artauth.distributed.executor import Executor
from artauth.distributed.lease import hold_lease
from artauth.distributed.options import DEFAULT_OPTIONS, RunOptions
from artauth.distributed.partitioning import partition_by_cost
from artauth.distributed.units import select_pending_units
from artauth.io.storage import PathOrUri, StoragePath

log = logging.getLogger(__name__)

_SECONDS_PER_REFERENCE = 0.01
_SECONDS_PER_PIXEL = 6e-7
_MAX_BATCH_SECONDS = 5


def reindex_registry(
    address: PathOrUri,
    *,
    milvus: str | None = None,
    model: PathOrUri | None = None,
    options: RunOptions = DEFAULT_OPTIONS,
) -> int:
    """Rebuild the index, embedded or on the server `milvus`, and return its number of references.

    With `model`, that model fingerprints every reference again. The previous index stays in use
    until the new one is complete, and a rerun reuses the fingerprints that are already written.
    """
    store, server_uri = RecordStore(StoragePath.from_uri(address)), resolve_server_uri(milvus)
    previous_manifest = store.read_manifest()
    new_model = CrackModel.open(model or store.get_model_directory(previous_manifest.model))
    lease_path = store.directory / STATE_DIRECTORY_NAME / "reindexing"
    busy_message = f"another process is reindexing {store.directory}; wait for it to finish"
    with ExitStack() as stack:
        store = store.add_write_guard(stack.enter_context(hold_lease(lease_path, busy_message)))
        if server_uri and not previous_manifest.server:
            store = store.add_write_guard(stack.enter_context(hold_embedded_index_lease(store)))
        store, client, _ = stack.enter_context(connect_index(store, server_uri))
        executor = Executor(options, store.directory)
        _drop_abandoned_collections(store, client, previous_manifest)
        manifest = create_empty_index(store, client, new_model, on_server=bool(server_uri))
        registry = Registry(store, client, manifest)
        _index_all_references(registry, executor)
        (store.directory / PENDING_SYNC_MARKER).write("")
        (store.directory / COLLECTION_MARKERS / previous_manifest.index).write("")
        store.write_manifest(manifest)
        # Other clients of a server may have enrolled references during the first pass.
        reference_count = _index_all_references(registry, executor)
        (store.directory / PENDING_SYNC_MARKER).remove()
        _drop_previous_index(store, client, previous_manifest, manifest)
    return reference_count


def _index_all_references(registry: Registry, executor: Executor) -> int:
    """Fingerprint and index the references that need it, and return the number of all."""
    store = registry.store
    keys = store.list_reference_keys()
    get_path = partial(store.get_fingerprint_path, model_checksum=registry.manifest.model)
    pending_keys = select_pending_units(
        keys, lambda key: [get_path(key), get_picture_path(get_path(key))]
    )
    seconds_by_key = {
        reference.key: _SECONDS_PER_REFERENCE
        + _SECONDS_PER_PIXEL * reference.width * reference.height
        for reference in store.directory.map_concurrently(store.find_reference, pending_keys)
        if reference
    }
    threads, gpu = executor.select_device(sum(seconds_by_key.values()), len(seconds_by_key))
    model = replace(registry.model, threads=threads, gpu=gpu)
    batches = partition_by_cost(seconds_by_key, seconds_by_key.__getitem__, _MAX_BATCH_SECONDS)
    executor.map("Fingerprinting", partial(_fingerprint_batch, store, model), batches, gpu=gpu)
    registry.index_missing_references(keys, partial(executor.report_progress, "Indexing"))
    return len(keys)


def _fingerprint_batch(store: RecordStore, model: CrackModel, keys: list[str]) -> None:
    for key in keys:
        write_fingerprint_if_missing(store, model, key)


def _drop_abandoned_collections(
    store: RecordStore, client: MilvusIndex, manifest: RegistryManifest
) -> None:
    """Drop the collections of killed runs. Those of other registries on a server remain."""
    markers = store.directory / COLLECTION_MARKERS
    names = client.list_collections()
    for name in (names if client.is_embedded else names & markers.list_names()) - {manifest.index}:
        client.drop_collection(name)
        (markers / name).remove()


def _drop_previous_index(
    store: RecordStore, client: MilvusIndex, previous: RegistryManifest, current: RegistryManifest
) -> None:
    """Drop the collection that `previous` names, or warn that it remains."""
    # Milvus reports success for a collection that it does not have.
    if previous.server != current.server or (
        current.server and not client.is_reachable(previous.index)
    ):
        cause = "it is not in the Milvus that has the new index"
    else:
        try:
            client.drop_collection(previous.index)
            (store.directory / COLLECTION_MARKERS / previous.index).remove()
            return
        except ConnectionError as error:
            cause = str(error)
    advice = "drop it on its server" if previous.server else "it only takes disk space"
    log.warning(f"The old Milvus collection {previous.index} was not dropped ({cause}); {advice}")
