"""The dataset of an artist model: decoded once, filtered, grouped and split."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from artauth.attribution.manifest import TrainingImageRecord
from artauth.attribution.settings import Hyperparameters
from artauth.attribution.training.labels import find_rare_labels, is_imitation, require_two_artists
from artauth.attribution.training.recipes import LabeledThumbnails
from artauth.datasets.records import Collection, ImageRecord, Split
from artauth.datasets.splits import assign_splits, has_stated_test_split, merge_related_images
from artauth.distributed.run import Run
from artauth.errors import InputError
from artauth.similarity.duplicates import find_duplicates
from artauth.similarity.hashing import compute_perceptual_hash
from artauth.similarity.thumbnails import ThumbnailCache

log = logging.getLogger(__name__)

_MAX_LOGGED_LABELS = 5


@dataclass(frozen=True)
class ArtistDataset:
    """Genuine works and imitations, with each one's group id and split."""

    images: list[ImageRecord]
    group_ids: NDArray[np.intp]
    splits: NDArray[np.str_]
    thumbnails: ThumbnailCache

    @classmethod
    def from_collection(
        cls,
        run: Run,
        collection: Collection,
        images: list[ImageRecord],
        thumbnails: ThumbnailCache,
        hyperparameters: Hyperparameters,
    ) -> Self:
        """Group and split the decoded `images` of `collection`.

        Artists with too few distinct works go to `skipped.csv`, which does not fail a strict run.
        """
        group_id_by_image = group_images(run, images, thumbnails)
        run.record_excluded(find_rare_labels(group_id_by_image, hyperparameters.min_works))
        images = require_two_artists(
            collection.name, images, run.skipped, hyperparameters.min_works
        )
        _log_excluded_labels(sorted(set(collection.labels) - {image.label for image in images}))

        sparse_group_ids = [group_id_by_image[image] for image in images]
        _, group_ids = np.unique(sparse_group_ids, return_inverse=True)
        splits = np.array(assign_splits(images, group_ids, hyperparameters.seed))
        dataset = cls(images, group_ids, splits, thumbnails)
        trained_artists = {image.label for image in dataset._list_works("train")}
        if untrained_artists := set(dataset.artists) - trained_artists:
            raise InputError(
                f"the training split has no image by {min(untrained_artists)}; "
                "change the catalogue's splits or groups"
            )
        if not dataset._list_works("validation") or not dataset._list_works("test"):
            raise InputError("the validation or test split is empty; add images of other groups")
        return dataset

    @cached_property
    def artists(self) -> list[str]:
        """The class names, sorted."""
        return sorted({str(image.label) for image in self.images if not is_imitation(image)})

    def select_split(self, split: Split) -> LabeledThumbnails:
        """Return the thumbnails and labels of the genuine works in `split`."""
        images = self._list_works(split)
        class_indices = {artist: index for index, artist in enumerate(self.artists)}
        labels = np.array([class_indices[str(image.label)] for image in images])
        return LabeledThumbnails(self.thumbnails.get_batch(images), labels)

    def create_records(self, checksums: Sequence[str]) -> list[TrainingImageRecord]:
        """Return a record per image, without a prediction. A stated test split is held out."""
        is_test_stated = has_stated_test_split(self.images)
        rows = zip(self.images, checksums, self.group_ids.tolist(), self.splits, strict=True)
        return [
            TrainingImageRecord(
                image=image.id,
                artist=image.label or "",
                title=image.title,
                split=str(split),
                sha256=checksum,
                perceptual_hash=compute_perceptual_hash(
                    self.thumbnails.get_gray_thumbnail(image)
                ).hex(),
                in_training_set=not (is_test_stated and split == "test"),
                predicted_artist=None,
                probability=0,
                group_id=group_id,
                is_imitation=is_imitation(image),
            )
            for image, checksum, group_id, split in rows
        ]

    def _list_works(self, split: Split) -> list[ImageRecord]:
        images = (self.images[index] for index in np.flatnonzero(self.splits == split))
        return [image for image in images if not is_imitation(image)]


def group_images(
    run: Run, images: list[ImageRecord], thumbnails: ThumbnailCache
) -> dict[ImageRecord, int]:
    """Return a group id per image, shared by duplicates and by equal `work` or `group` values."""
    duplicates = find_duplicates(thumbnails.get_sketches(images), run.executor) if images else []
    group_ids = merge_related_images(images, (duplicate[:2] for duplicate in duplicates))
    return dict(zip(images, group_ids.tolist(), strict=True))


def _log_excluded_labels(labels: list[str]) -> None:
    if labels:
        omitted_count = len(labels) - _MAX_LOGGED_LABELS
        suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
        names = ", ".join(labels[:_MAX_LOGGED_LABELS])
        log.info(f"Excluded labels (see skipped.csv): {names}{suffix}")
