"""Generated images and result helpers for the registry tests. Cached arrays must not be changed."""

from functools import cache

import pyarrow.parquet as pq

from artauth import identify_images
from artauth.craquelure.registry.entries import ReferenceAdded
from artauth.craquelure.registry.records import Reference
from artauth.craquelure.registry.store import (
    RecordStore,
    RegistryManifest,
    WorkEditor,
    compute_work_key,
)
from artauth.craquelure.simulation import camera, surfaces
from artauth.io.storage import StoragePath
from tests.support import create_painting

get_painting = cache(create_painting)


@cache
def get_surface(seed):
    return surfaces.generate_cracked_surface(seed, 260, 260)


def photograph_painting(seed):
    return camera.simulate_second_photo(get_painting(seed), 0, side=340)


def identify_works(images, registry, **options):
    """Return the (verdict, work) of each image."""
    return [
        (result.verdict, result.work) for result in identify_images(images, registry, **options)
    ]


def read_all_bytes(directory):
    """Return the names and contents of all files under `directory`, with Parquet decompressed."""
    parts = []
    for path in directory.rglob("*"):
        parts.append(path.name.encode())
        if path.name == "works.parquet":
            parts.append(str(pq.read_table(path).to_pylist()).encode())
        elif path.is_file():
            parts.append(path.read_bytes())
    return b"\n".join(parts)


def add_work(store, work_id, **fields):
    """Record a reference of `work_id` that has no files, and return the work."""
    reference = Reference(
        work=work_id,
        image="a.png",
        sha256="0" * 64,
        width=1,
        height=1,
        enrolled_at="2026-01-01T00:00Z",
        enrolled_by="registrar",
    ).model_copy(update=fields)
    with store.lock_works(compute_work_key(work_id)) as locked_store:
        return WorkEditor(locked_store, work_id, create=True).append(
            ReferenceAdded(record=reference)
        )


def create_empty_store(address):
    """Return the store of a new registry that has neither a model nor an index."""
    store = RecordStore(StoragePath.from_uri(address))
    store.write_manifest(RegistryManifest(model="", index="", server=False))
    return store
