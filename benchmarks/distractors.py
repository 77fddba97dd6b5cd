"""Fill a registry's picture index cheaply, with all that a search reads and nothing else."""

import hashlib
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from itertools import batched
from pathlib import Path

import cv2
import numpy as np

from artauth import read_image
from artauth.craquelure.registry.chain import Chain
from artauth.craquelure.registry.entries import ReferenceAdded
from artauth.craquelure.registry.fingerprint import (
    REFERENCE_PICTURE_SIDE,
    PictureFile,
    get_picture_path,
    write_picture_file,
)
from artauth.craquelure.registry.records import Reference
from artauth.craquelure.registry.registry import Registry
from artauth.craquelure.registry.store import compute_work_key
from artauth.features.pictures import Gray, Picture

VARIANTS: dict[str, Callable[[Gray], Gray]] = {
    "real": lambda gray: gray,
    "negative": lambda gray: 255 - gray,
    "stretched-negative": lambda gray: cv2.resize(255 - gray, None, fx=2.2, fy=1),
    "solarized": lambda gray: cv2.absdiff(cv2.resize(gray, None, fx=1, fy=2.2), np.median(gray)),
}
"""Each real picture gives three more, whose features differ from its own."""


def list_real_pictures(data_directory: Path, count: int) -> list[Path]:
    """Return `count` paths: the paintings of 44 artists, and then generated pictures."""
    patterns = "paintings/*/*", "other-artists/*/*", "field/generated/*.jpg"
    return [path for pattern in patterns for path in sorted(data_directory.glob(pattern))][:count]


def get_work_id(path: Path) -> str:
    """Return the work id of the real picture at `path`."""
    return f"{path.parent.name}/{path.name}"


def add_pictures(
    registry: Registry, paths: Sequence[Path], variant: str, cache_directory: Path
) -> None:
    """Give one variant of each of `paths` a record, a picture file and a row in Milvus.

    It gets no stored original and no crack fingerprint, and its embedding is constant.
    """
    embedding = registry.model.predict_cracks(np.zeros((64, 64), np.uint8)).embedding
    for batch in batched(paths, 1000):
        files_by_key = {}
        for path in batch:
            picture = describe_variant(path, variant, cache_directory)
            work_id = get_work_id(path) + ("" if variant == "real" else f" {variant}")
            reference = Reference(
                work=work_id,
                image=work_id,
                sha256=hashlib.sha256(picture.gray).hexdigest(),
                width=picture.gray.shape[1],
                height=picture.gray.shape[0],
                enrolled_at=datetime.now(UTC),
                enrolled_by="benchmark",
            )
            files_by_key[reference.key] = picture_file = PictureFile(picture, embedding)
            path = registry.open_fingerprint(reference.key).path
            if not get_picture_path(path).exists():
                entry = ReferenceAdded(record=reference, by=reference.enrolled_by)
                registry.store.write_entries(compute_work_key(work_id), Chain(), [entry])
                write_picture_file(path, picture_file)
        registry.pictures.upsert_references(files_by_key)


def describe_variant(path: Path, variant: str, cache_directory: Path) -> Picture:
    """Return the picture of one variant of `path`, which is cached."""
    cache_path = cache_directory / f"{variant}-{path.parent.name}-{path.name}.picture"
    if not cache_path.exists():
        gray = VARIANTS[variant](cv2.cvtColor(read_image(path), cv2.COLOR_RGB2GRAY))
        cache_path.write_bytes(Picture.from_gray(gray, [REFERENCE_PICTURE_SIDE]).to_bytes())
    return Picture.from_bytes(cache_path.read_bytes())
