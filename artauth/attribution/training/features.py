"""Extract backbone features with the same ONNX graph that inference will run."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from artauth.attribution.training.dataset import ArtistDataset
from artauth.attribution.training.exported_backbone import ExportedBackbone
from artauth.attribution.training.feature_table import FeatureTable
from artauth.attribution.training.feature_worker import (
    FEATURES_KEY,
    FeatureExtractor,
    FeatureResult,
)
from artauth.attribution.training.training_set import TrainingSet
from artauth.datasets.records import ImageRecord
from artauth.distributed.run import Run
from artauth.distributed.stage import Stage
from artauth.errors import InputError
from artauth.io.arrays import read_arrays
from artauth.io.storage import StoragePath
from artauth.models.bundle import GRAPH_FILE, INT8_GRAPH_FILE
from artauth.similarity.thumbnails import ThumbnailCache

_INT8_SPEEDUP = 2
_GPU_SPEEDUP = 100
_MAX_VIEW_COUNT = 700
"""The most images that also get a degraded view. Defects span few directions in feature space."""


@dataclass(frozen=True)
class FeatureSource:
    """Computes features into `file`, resuming from the parts that `run` has stored.

    CPUs use the int8 graph if there is one, so the head is fitted to the inputs that it will get.
    """

    run: Run
    backbone: ExportedBackbone
    thumbnails: ThumbnailCache
    file: IO[bytes]

    def create_training_set(self, dataset: ArtistDataset) -> TrainingSet:
        """Return the records and features of `dataset`, without views."""
        features, checksums = self._extract_features(dataset.images, degrade=False)
        no_views = features.select_rows(np.arange(0))
        return TrainingSet(dataset.create_records(checksums), features, no_views)

    def add_views(
        self, training_set: TrainingSet, images_by_checksum: Mapping[str, ImageRecord]
    ) -> TrainingSet:
        """Return `training_set` with views of a sample of its images outside the test split.

        The sample is those of the lowest checksums, so an update reuses nearly all stored views.
        """
        records = training_set.records
        candidates = (
            (record.sha256, index)
            for index, record in enumerate(records)
            if record.split != "test" and (record.has_view or record.sha256 in images_by_checksum)
        )
        selected = {index for _, index in heapq.nsmallest(_MAX_VIEW_COUNT, candidates)}
        views, sources = training_set.view_features, training_set.view_sources.tolist()
        if missing := sorted(selected.difference(sources)):
            images = [images_by_checksum[records[index].sha256] for index in missing]
            distinct_rows = {image: row for row, image in enumerate(dict.fromkeys(images))}
            new_views, _ = self._extract_features([*distinct_rows], degrade=True)
            new_rows = np.array([distinct_rows[image] for image in images])
            views, sources = (
                views.concatenate_rows(new_views.select_rows(new_rows)),
                sources + missing,
            )
        rows_by_source = {source: row for row, source in enumerate(sources)}
        return replace(
            training_set,
            records=[
                record.model_copy(update={"has_view": index in selected})
                for index, record in enumerate(records)
            ],
            view_features=views.select_rows(
                np.array([rows_by_source[index] for index in sorted(selected)], np.intp)
            ),
        )

    def _extract_features(
        self, images: Sequence[ImageRecord], *, degrade: bool
    ) -> tuple[FeatureTable, list[str]]:
        """Return the features of `images`, or of a degraded view of each, and their SHA-256."""
        backbone, executor = self.backbone, self.run.executor
        thread_count, use_gpu = executor.select_device(
            len(images) * backbone.core_seconds, len(images)
        )
        if use_gpu:
            graph_file, speedup = GRAPH_FILE, _GPU_SPEEDUP
        elif INT8_GRAPH_FILE in backbone.graphs:
            graph_file, speedup = INT8_GRAPH_FILE, _INT8_SPEEDUP
        else:
            graph_file, speedup = GRAPH_FILE, 1
        seconds_per_image = backbone.core_seconds / speedup

        cache_key = backbone.compute_cache_key(graph_file)
        directory = self.run.state_directory / f"features-{cache_key}"
        (directory / GRAPH_FILE).write(backbone.graphs[graph_file].SerializeToString())
        thumbnail_indices = {image.key: index for index, image in enumerate(images)}
        thumbnails = self.thumbnails.get_batch(images)
        extractor = FeatureExtractor(
            directory,
            thumbnails,
            thumbnail_indices,
            thread_count,
            use_gpu,
            degrade,
            backbone.jpeg_quality,
        )
        stage: Stage[FeatureResult] = Stage(
            self.run,
            "Describing degraded copies" if degrade else "Describing",
            cache_key,
            list_outputs=lambda results: {directory / row["part"] for row in results.values()},
        )
        by_image = stage.process_pending_images(
            images, extractor, lambda _: seconds_per_image, gpu=use_gpu
        )
        results = [*by_image.values()]
        return self._copy_parts(directory, results), [result["sha256"] for result in results]

    def _copy_parts(self, directory: StoragePath, results: list[FeatureResult]) -> FeatureTable:
        """Return one row per result, holding only one part in memory at a time."""
        tables, first_rows, row_count = [], {}, 0
        for part_name in dict.fromkeys(result["part"] for result in results):
            rows = read_arrays(directory / part_name)[FEATURES_KEY]
            if not np.isfinite(rows).all():
                raise InputError("the backbone diverged; try another --recipe or --backbone")
            tables.append(FeatureTable.append_rows(self.file, rows))
            first_rows[part_name], row_count = row_count, row_count + len(rows)
        row_indices = np.array([first_rows[result["part"]] + result["row"] for result in results])
        return FeatureTable.concatenate_rows(*tables).select_rows(row_indices)
