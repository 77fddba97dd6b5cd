"""The records of a collection."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from artauth.datasets.authorship import Authorship, parse_authorship
from artauth.io.storage import StoragePath, compute_key

Split = Literal["train", "validation", "test"]

STATE_DIRECTORY_NAME = ".artauth"
"""The subdirectory of a result that holds its resumable state."""


@dataclass(frozen=True)
class ImageRecord:
    """One image file, with the metadata from its directory or catalogue.

    `id` is its path relative to the directory or catalogue. `version` changes with the file.
    `label` is the artist or class. Images that share a `work_id` or `group` stay in one split.
    `regions` is a GeoJSON file or a mask that labels parts of the image. `split_text` is the
    catalogue's spelling of `split`. If `is_object_size`, `width_cm` and `height_cm` are those of
    the whole object, which the image may not show exactly. `area` names the part of the work that
    it shows. `metadata` has the catalogue's other cells, by header.
    """

    id: str
    file: StoragePath
    byte_count: int
    version: str
    label: str | None = None
    work_id: str | None = None
    group: str | None = None
    split: Split | None = None
    title: str | None = None
    captured: str | None = None
    width_cm: float | None = None
    height_cm: float | None = None
    mpp: float | None = None
    regions: StoragePath | None = None
    split_text: str | None = field(default=None, compare=False, repr=False)
    is_object_size: bool = field(default=False, repr=False)
    area: str | None = field(default=None, repr=False)
    metadata: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    @property
    def authorship(self) -> Authorship:
        """The artists that `label` names, and its qualifier, such as "workshop of"."""
        return parse_authorship(self.label)

    @cached_property
    def key(self) -> str:
        """The cache key of results that are computed from this image's pixels."""
        scale = self.width_cm, self.height_cm, self.mpp, *(["object size"] * self.is_object_size)
        return compute_key(self.id, self.version, *scale)

    @property
    def stem(self) -> str:
        """A unique, portable file name stem for this image's output files."""
        prefix = re.sub(r"[^\w-]+", "_", self.id.rpartition("/")[2].rpartition(".")[0])
        return f"{prefix[:48]}-{compute_key(self.id)}"


class Skipped(NamedTuple):
    """A row of `skipped.csv`."""

    path: str
    reason: str


@dataclass(frozen=True)
class Collection:
    """Images in order of id, and the entries that were listed but cannot be opened."""

    name: str
    images: tuple[ImageRecord, ...]
    skipped: tuple[Skipped, ...] = ()

    @property
    def labels(self) -> list[str]:
        """The distinct labels, sorted."""
        return sorted({image.label for image in self.images if image.label is not None})

    @property
    def dataset_key(self) -> str:
        """The cache key of a model that is trained on this collection."""
        rows = [
            (
                image.key,
                image.label,
                image.work_id,
                image.group,
                image.split_text or image.split,
                image.title,
            )
            for image in self.images
        ]
        return compute_key(rows)
