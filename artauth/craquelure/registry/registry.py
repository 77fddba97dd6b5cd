"""An open registry, which keeps its files, its model and its index consistent.

A reference is stored, then indexed, then recorded. Searches ignore references without a record, so
a crash at any point leaves no reference partly visible.
"""

import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import batched

import numpy as np

from artauth.craquelure.model import CrackModel, Features, group_by_window
from artauth.craquelure.registry.connection import connect_index, hold_creation_lease
from artauth.craquelure.registry.fingerprint import (
    FingerprintFile,
    read_picture_file,
    write_fingerprint_if_missing,
)
from artauth.craquelure.registry.index import MilvusIndex, SearchHit, resolve_server_uri
from artauth.craquelure.registry.picture_index import PictureIndex
from artauth.craquelure.registry.purge import Tombstone, purge_files
from artauth.craquelure.registry.store import RecordStore, RegistryManifest, open_record_store
from artauth.datasets.records import STATE_DIRECTORY_NAME
from artauth.errors import InputError
from artauth.features.vocabulary import VisualWords, compute_visual_words
from artauth.io.storage import PathOrUri, StoragePath
from artauth.models.device import count_local_cpus
from artauth.models.session import has_gpu

STALE_INDEX_MESSAGE = "the registry has been reindexed; open it again"
PENDING_SYNC_MARKER = f"{STATE_DIRECTORY_NAME}/catching-up"
"""While this file exists, a new index may lack references that were enrolled during its build."""
COLLECTION_MARKERS = f"{STATE_DIRECTORY_NAME}/collections"
"""Has an empty file for each collection that this registry created and has not dropped."""

_NAMES_CREATED_BEFORE_MANIFEST = {"index", "models"}
_FINGERPRINT_CACHE_SIZE = 128
_SYNC_BATCH_SIZE = 200
_PROBE_IMAGE_SHAPE = (64, 64)


class Registry:
    """The result of `open_registry`. It is thread-safe."""

    def __init__(self, store: RecordStore, milvus: MilvusIndex, manifest: RegistryManifest) -> None:
        self.store = store
        self.milvus = milvus
        self.manifest = manifest
        self.pictures = PictureIndex(milvus, manifest.index)
        model_directory = store.get_model_directory(manifest.model)
        self.model = CrackModel.open(model_directory, threads=count_local_cpus(), gpu=has_gpu())
        self.check_model(self.model)
        self.write_lock = threading.RLock()
        self.open_fingerprint = lru_cache(_FINGERPRINT_CACHE_SIZE)(
            lambda key: FingerprintFile(store.get_fingerprint_path(key, manifest.model))
        )

    def search(self, queries: Sequence[VisualWords], limit: int) -> list[list[SearchHit]]:
        """Return up to `limit` hits per query, including withdrawn and unrecorded references."""
        self.require_current_index()
        return self.milvus.search(self.manifest.index, queries, limit)

    def add_to_index(self, features_by_key: Mapping[str, Features]) -> None:
        """Index the picture file and the features of each reference."""
        words_by_key = {
            key: [compute_visual_words(window["code"]) for window in group_by_window(features)]
            for key, features in features_by_key.items()
        }
        with self.write_lock:
            self.store.directory.check_write()
            if self.pictures.has_collection():
                paths = [self.open_fingerprint(key).path for key in features_by_key]
                files = self.store.directory.map_concurrently(read_picture_file, paths)
                self.pictures.upsert_references(dict(zip(features_by_key, files, strict=True)))
            self.milvus.upsert_references(self.manifest.index, words_by_key)

    def index_missing_references(
        self, keys: Sequence[str], on_progress: Callable[[int, int], None] | None = None
    ) -> None:
        """Index the recorded references among `keys` that the index lacks.

        `on_progress` receives the number of them that are done, and their total.
        """
        missing_keys = sorted(set(keys) - self.milvus.find_indexed_keys(self.manifest.index, keys))
        done_count = 0
        for batch in batched(missing_keys, _SYNC_BATCH_SIZE, strict=False):
            features = self.store.directory.map_concurrently(self._load_features, batch)
            self.add_to_index(dict(zip(batch, features, strict=True)))
            done_count += len(batch)
            if on_progress:
                on_progress(done_count, len(missing_keys))

    def purge_work(
        self, work_id: str, *, reason: str | None = None, actor: str | None = None
    ) -> Tombstone:
        """Permanently delete a work's files, history and index rows."""
        with self.write_lock:
            tombstone, keys = purge_files(self.store, work_id, reason, actor)
            self.delete_from_index(keys)
        return tombstone

    def delete_from_index(self, keys: Sequence[str]) -> None:
        """Delete the rows of the references `keys`."""
        with self.write_lock:
            for key in keys:
                self.milvus.delete_reference(self.manifest.index, key)
            self.pictures.delete_references(keys)
            self.open_fingerprint.cache_clear()

    def check_model(self, model: CrackModel) -> None:
        """Raise `InputError` unless the index was built with `model`."""
        if model.bundle.checksum != self.manifest.model:
            raise InputError(
                f"{self.store.directory} was indexed by another model than "
                f"{model.bundle.directory}; switch with artauth registry reindex --model"
            )

    def require_current_index(self) -> None:
        """Raise `ConnectionError` if another process has since replaced the index on the server."""
        if self.manifest.server and self.store.read_manifest().index != self.manifest.index:
            raise ConnectionError(STALE_INDEX_MESSAGE)

    def _load_features(self, key: str) -> Features:
        write_fingerprint_if_missing(self.store, self.model, key)
        return self.open_fingerprint(key).features


@contextmanager
def open_registry(
    address: PathOrUri,
    *,
    milvus: str | None = None,
    create: bool = False,
    model: PathOrUri | None = None,
) -> Iterator[Registry]:
    """Open a registry. With `create`, a missing one is created with `model` or the default model.

    `milvus` is a server's URI, and defaults to `ARTAUTH_MILVUS`. Without a server the index is
    embedded, and only one process at a time can open the registry.
    """
    store, server_uri = RecordStore(StoragePath.from_uri(address)), resolve_server_uri(milvus)
    is_new = create and not store.has_manifest()
    if is_new:
        _require_unused_directory(store.directory)
    else:
        store = open_record_store(store.directory)
        _require_index_location(store, on_server=bool(server_uri))
    requested_model = CrackModel.open(model) if model or is_new else None
    with connect_index(store, server_uri) as (store, client, may_be_incomplete):
        if is_new and requested_model:
            _create_registry(store, client, requested_model, on_server=bool(server_uri))
        registry = Registry(store, client, store.read_manifest())
        if model and requested_model:
            registry.check_model(requested_model)
        if not client.load_collection(registry.manifest.index):
            if server_uri:
                raise InputError(
                    f"the Milvus server has no index of {store.directory}; "
                    "check --milvus, or run artauth registry reindex"
                )
            client.drop_collection(registry.manifest.index)
            _create_collections(client, registry.manifest.index, registry.model)
            may_be_incomplete = True
        if may_be_incomplete or (store.directory / PENDING_SYNC_MARKER).exists():
            registry.index_missing_references(store.list_reference_keys())
        yield registry


@contextmanager
def open_or_validate_registry(
    registry: Registry | PathOrUri,
    milvus: str | None,
    *,
    create: bool = False,
    model: PathOrUri | None = None,
) -> Iterator[Registry]:
    """Open the registry at a path, or check the options against one that is already open."""
    if isinstance(registry, Registry):
        if milvus is not None:
            raise InputError("an open registry has its own Milvus; pass milvus to open_registry")
        if model is not None:
            registry.check_model(CrackModel.open(model))
        yield registry
    else:
        with open_registry(registry, milvus=milvus, create=create, model=model) as opened_registry:
            yield opened_registry


def create_empty_index(
    store: RecordStore, milvus: MilvusIndex, model: CrackModel, *, on_server: bool
) -> RegistryManifest:
    """Copy `model` into the registry, create a collection, and return an unwritten manifest."""
    checksum = model.bundle.checksum
    model.bundle.copy_to(store.get_model_directory(checksum))
    collection_name = f"artauth_{uuid.uuid4().hex}"
    (store.directory / COLLECTION_MARKERS / collection_name).write("")
    _create_collections(milvus, collection_name, model)
    return RegistryManifest(model=checksum, index=collection_name, server=on_server)


def _create_collections(milvus: MilvusIndex, index_name: str, model: CrackModel) -> None:
    """Create the picture collection, and then the one whose presence marks a usable index."""
    embedding = model.predict_cracks(np.zeros(_PROBE_IMAGE_SHAPE, np.uint8)).embedding
    PictureIndex(milvus, index_name).create_collection(len(embedding))
    milvus.create_collection(index_name, model.bundle.checksum)


def _create_registry(
    store: RecordStore, milvus: MilvusIndex, model: CrackModel, *, on_server: bool
) -> None:
    with hold_creation_lease(store) as lease:
        if not store.has_manifest():  # Another process may have created it first.
            store = store.add_write_guard(lease)
            store.write_manifest(create_empty_index(store, milvus, model, on_server=on_server))


def _require_unused_directory(directory: StoragePath) -> None:
    if directory.get_info().is_file or directory.list_names() - _NAMES_CREATED_BEFORE_MANIFEST:
        raise InputError(f"{directory} holds other files; pass a new directory as --registry")


def _require_index_location(store: RecordStore, *, on_server: bool) -> None:
    if store.read_manifest().server != on_server:
        location, fix = ("embedded", "remove") if on_server else ("on a Milvus server", "set")
        raise InputError(
            f"the index of {store.directory} is {location}; {fix} --milvus or ARTAUTH_MILVUS, "
            "or move the index with artauth registry reindex"
        )
