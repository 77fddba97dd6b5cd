"""Add images to a `probe` model, whose bundle stores the features of its training images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import IO, Self

import numpy as np
import safetensors.numpy

from artauth.attribution.evaluation.predictions import LabeledPredictions
from artauth.attribution.manifest import (
    FEATURES_DIRECTORY,
    IMITATIONS_FILE,
    TRAINING_IMAGES_FILE,
    ArtistManifest,
    TrainingImageRecord,
    read_records,
)
from artauth.attribution.metric_schemas import MeanSimilarity
from artauth.attribution.settings import Hyperparameters, Recipe
from artauth.attribution.training.dataset import ArtistDataset, group_images
from artauth.attribution.training.exported_backbone import ExportedBackbone
from artauth.attribution.training.feature_table import FeatureTable
from artauth.attribution.training.feature_worker import FEATURES_KEY
from artauth.attribution.training.features import FeatureSource
from artauth.attribution.training.fitting import FittedModel, fit_probe
from artauth.attribution.training.labels import (
    find_rare_labels,
    is_imitation,
    select_labeled_images,
)
from artauth.attribution.training.training_set import IMITATION_LABEL, TrainingSet
from artauth.datasets.labels import normalize_label
from artauth.datasets.records import Collection, ImageRecord, Skipped
from artauth.datasets.splits import assign_splits
from artauth.distributed.run import Run
from artauth.errors import InputError
from artauth.io.storage import PathOrUri
from artauth.models.bundle import Bundle
from artauth.similarity.hashing import find_nearest_hash, stack_hashes
from artauth.similarity.thumbnails import ThumbnailCache


@dataclass(frozen=True)
class StoredModel:
    """The `bundle` that is updated, and its `records`: genuine works, then imitations."""

    bundle: Bundle[ArtistManifest]
    records: list[TrainingImageRecord]

    @classmethod
    def open(cls, model: PathOrUri) -> Self:
        """Raise `InputError` unless `model` stores its features."""
        bundle = Bundle.open(model, ArtistManifest)
        if (recipe := bundle.manifest.recipe) != "probe":
            raise InputError(f"--update needs a probe model, but {bundle.directory} is {recipe}")
        if not _list_feature_files(bundle):
            raise InputError(
                f"{bundle.directory} stores no features, as artauth {bundle.manifest.artauth} "
                "wrote it; train once on the whole collection without --update"
            )
        files = TRAINING_IMAGES_FILE, IMITATIONS_FILE
        return cls(bundle, [record for name in files for record in read_records(bundle, name)])

    @property
    def feature_count(self) -> int:
        """The length of one image's feature vector."""
        content = self.bundle.read_file(_list_feature_files(self.bundle)[-1])
        return int(safetensors.numpy.load(content)[FEATURES_KEY].shape[1])

    def validate_options(
        self, out: PathOrUri, recipe: Recipe | None, backbone: str | None, *, has_weights: bool
    ) -> None:
        """Raise `InputError` if an option would change the backbone, or overwrite the model."""
        self.bundle.reject_as_output_directory(out)
        conflicts = {
            "--recipe": recipe not in (None, "probe"),
            "--backbone": backbone not in (None, self.bundle.manifest.backbone),
            "--weights and --from-scratch": has_weights,
        }
        if names := " and ".join(name for name, is_given in conflicts.items() if is_given):
            raise InputError(f"--update keeps the model's recipe and backbone; drop {names}")

    def select_trainable_images(
        self, collection: Collection
    ) -> tuple[list[ImageRecord], list[Skipped]]:
        """Return the usable images, with the bundle's spelling of each artist, and the others."""
        images, excluded = select_labeled_images(collection, use_imitations=True)
        spellings = {normalize_label(label): label for label in self.bundle.manifest.labels}
        return [
            replace(image, label=spellings.get(normalize_label(image.label), image.label))
            for image in images
        ], excluded

    def get_similarities(self, predictions: LabeledPredictions) -> dict[int, MeanSimilarity]:
        """Return the stored similarities of the tested artists, whose pixels are not stored."""
        rows = {row["artist"]: row for row in self.bundle.manifest.metrics["artists"]}
        return {
            label: MeanSimilarity(mean_ssim=row["mean_ssim"], mean_mse=row["mean_mse"])
            for label in set(predictions.true_labels.tolist())
            if (row := rows.get(predictions.artists[label]))
        }

    def add_images(
        self,
        run: Run,
        images: Sequence[ImageRecord],
        thumbnails: ThumbnailCache,
        hyperparameters: Hyperparameters,
        feature_file: IO[bytes],
    ) -> FittedModel:
        """Fit a probe to the stored images and the decoded `images`, whose labels prevail."""
        file_checksums = run.output_directory.map_concurrently(
            lambda image: image.file.compute_checksum(), images
        )
        checksums = dict(zip(images, file_checksums, strict=True))
        dataset = self._select_new_images(run, checksums, thumbnails, hyperparameters)
        skipped_ids = {entry.path for entry in run.skipped}
        images_by_checksum = {
            checksum: image for image, checksum in checksums.items() if image.id not in skipped_ids
        }
        backbone = ExportedBackbone.from_bundle(self.bundle)
        source = FeatureSource(run, backbone, thumbnails, feature_file)
        training_set = self._read_training_set(feature_file, images_by_checksum)
        if dataset.images:
            training_set = training_set.concatenate_records(source.create_training_set(dataset))
        elif run.skipped and not images_by_checksum:
            raise InputError(f"there is no image to add; {': '.join(run.skipped[0])}")
        if len(training_set.artists) < 2:
            raise InputError("the new labels leave fewer than two artists; correct them")
        genuine_first = np.argsort(training_set.labels == IMITATION_LABEL, kind="stable")
        return fit_probe(source, training_set.select_records(genuine_first), images_by_checksum)

    def _select_new_images(
        self,
        run: Run,
        checksums: Mapping[ImageRecord, str],
        thumbnails: ThumbnailCache,
        hyperparameters: Hyperparameters,
    ) -> ArtistDataset:
        """Return the decoded images in `checksums` that the bundle lacks, grouped and split.

        An image takes the group and split of a stored image that it duplicates, or that shares its
        `work` or `group` in this collection. `min_works` applies to new artists.
        """
        local_group_ids = group_images(run, [*checksums], thumbnails)
        stored_by_checksum = {record.sha256: record for record in self.records}
        hashes = stack_hashes(bytes.fromhex(record.perceptual_hash) for record in self.records)
        stored_by_group: dict[int, TrainingImageRecord] = {}
        for image, group_id in local_group_ids.items():
            if record := stored_by_checksum.get(checksums[image]):
                stored_by_group[group_id] = record
            elif (
                index := find_nearest_hash(thumbnails.get_gray_thumbnail(image), hashes)
            ) is not None:
                stored_by_group.setdefault(group_id, self.records[index])

        known_labels = set(self.bundle.manifest.labels)
        rare_entries = find_rare_labels(
            {
                image: id_
                for image, id_ in local_group_ids.items()
                if image.label not in known_labels
            },
            hyperparameters.min_works,
        )
        run.record_excluded(rare_entries)
        rare_ids = {entry.path for entry in rare_entries}
        images = [
            image
            for image, checksum in checksums.items()
            if checksum not in stored_by_checksum and image.id not in rare_ids
        ]
        group_ids = np.array([local_group_ids[image] for image in images], np.intp)
        splits = np.array(assign_splits(images, group_ids, hyperparameters.seed), "U10")
        first_new_group_id = 1 + max(record.group_id or 0 for record in self.records)
        for index, image in enumerate(images):
            if record := stored_by_group.get(local_group_ids[image]):
                group_ids[index], splits[index] = record.group_id or 0, record.split
            else:
                group_ids[index] += first_new_group_id
        return ArtistDataset(images, group_ids, splits, thumbnails)

    def _read_training_set(
        self, file: IO[bytes], images_by_checksum: Mapping[str, ImageRecord]
    ) -> TrainingSet:
        """Copy the stored features to `file`. `images_by_checksum` overrides stored metadata."""
        contents = map(self.bundle.read_file, _list_feature_files(self.bundle))
        tables = [
            FeatureTable.append_rows(file, safetensors.numpy.load(content)[FEATURES_KEY])
            for content in contents
        ]
        table = FeatureTable.concatenate_rows(*tables)
        records = [
            _relabel_record(record, image)
            if (image := images_by_checksum.get(record.sha256))
            else record
            for record in self.records
        ]
        row_indices = np.split(np.arange(len(table)), [len(records)])
        return TrainingSet(records, *map(table.select_rows, row_indices))


def _list_feature_files(bundle: Bundle[ArtistManifest]) -> list[str]:
    return [name for name in bundle.manifest.files if name.startswith(f"{FEATURES_DIRECTORY}/")]


def _relabel_record(record: TrainingImageRecord, image: ImageRecord) -> TrainingImageRecord:
    changes = {"image": image.id, "artist": image.label or "", "title": image.title or record.title}
    return record.model_copy(update=changes | {"is_imitation": is_imitation(image)})
