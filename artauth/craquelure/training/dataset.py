"""Cut close-ups into labeled training windows, stored as one NPZ file per image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from artauth.craquelure.filters import GrayArray
from artauth.craquelure.photo import read_gray_image
from artauth.craquelure.training.projection import sample_descriptor_pairs
from artauth.craquelure.training.targets import TRAINING_WINDOW_SIZE
from artauth.datasets.records import Collection, ImageRecord
from artauth.datasets.splits import assign_splits
from artauth.distributed.run import Run
from artauth.distributed.stage import (
    SkippedResult,
    Stage,
    StageResult,
    create_exclusion_result,
    process_images,
)
from artauth.distributed.train.task import DatasetSource
from artauth.errors import InputError
from artauth.io.arrays import read_arrays, write_arrays
from artauth.io.storage import StoragePath
from artauth.similarity.groups import compute_group_ids, read_metadata

type WindowArray = NDArray[np.uint8]
"""Gray windows or their labels, of shape (n, side, side)."""

type ColumnName = Literal["grey", "label", "pairs"]
"""The arrays of a window file: pixels, their labels, and pairs of keypoint descriptors."""

type LabelFunction = Callable[[GrayArray], GrayArray]

_MAX_WINDOWS_PER_IMAGE = 100
_WINDOWS_PER_BLOCK = 64
_MAX_CRACKLESS_WINDOWS = 5000


class WindowingResult(StageResult):
    """The name of an image's window `file`, the number of `windows`, and the image's checksum."""

    file: str
    windows: int
    sha256: str


@dataclass(frozen=True)
class WindowDataset:
    """The window files of one split, which are in `directory`."""

    directory: StoragePath
    results: Sequence[WindowingResult]

    @property
    def window_count(self) -> int:
        return sum(result["windows"] for result in self.results)

    def read_column(self, name: ColumnName, max_rows: int | None = None) -> NDArray[Any]:
        """Return up to about `max_rows` rows of one array, with an equal limit for each image."""
        max_rows_per_image = max_rows and ceil(max_rows / len(self.results))
        paths = (self.directory / result["file"] for result in self.results)
        return np.concatenate([read_arrays(path)[name][:max_rows_per_image] for path in paths])

    def read_examples(self, max_rows: int | None = None) -> dict[str, WindowArray]:
        """Return the "grey" and "label" columns."""
        return {
            "grey": self.read_column("grey", max_rows),
            "label": self.read_column("label", max_rows),
        }

    def to_dataset_source(self) -> DatasetSource:
        """Return the examples as blocks of whole images, for the training loop."""
        block_count = min(ceil(self.window_count / _WINDOWS_PER_BLOCK), len(self.results))

        def read_block(index: int) -> dict[str, WindowArray]:
            return replace(self, results=self.results[index::block_count]).read_examples()

        return DatasetSource(block_count, read_block)


def prepare_datasets(
    run: Run, collection: Collection, compute_labels: LabelFunction, seed: int
) -> list[WindowDataset]:
    """Return the training, validation and test datasets. Duplicate images share a split."""
    directory = run.state_directory / "windows"
    results = _cut_windows(run, "Cutting windows", collection.images, directory, compute_labels)
    group_ids = compute_group_ids(read_metadata(run, [*results]), run.executor)
    splits = assign_splits([*group_ids], np.array([*group_ids.values()]), seed)
    results_by_split: dict[str, list[WindowingResult]] = {"train": [], "validation": [], "test": []}
    for image, split in zip(group_ids, splits, strict=True):
        results_by_split[split].append(results[image])
    if empty_splits := [split for split, members in results_by_split.items() if not members]:
        raise InputError(
            f"{collection.name} is too small to validate and test on: its {len(group_ids):,} "
            f"usable images leave the {empty_splits[0]} split empty; add images"
        )
    return [WindowDataset(directory, members) for members in results_by_split.values()]


def read_crackless_windows(run: Run, collection: Collection | None) -> WindowArray:
    """Return windows of up to `_MAX_CRACKLESS_WINDOWS` images that have no visible cracks."""
    if collection is None:
        return np.empty((0, TRAINING_WINDOW_SIZE, TRAINING_WINDOW_SIZE), np.uint8)
    images = collection.images[:: ceil(len(collection.images) / _MAX_CRACKLESS_WINDOWS)]
    directory = run.state_directory / "negatives"
    results = _cut_windows(run, "Cutting negatives", images, directory, None)
    return WindowDataset(directory, [*results.values()]).read_column("grey", _MAX_CRACKLESS_WINDOWS)


def _cut_windows(
    run: Run,
    title: str,
    images: Sequence[ImageRecord],
    directory: StoragePath,
    compute_labels: LabelFunction | None,
) -> dict[ImageRecord, WindowingResult]:
    stage = Stage[WindowingResult](
        run,
        title,
        list_outputs=lambda results: [directory / result["file"] for result in results.values()],
    )
    process_batch = partial(_process_batch, directory, compute_labels)
    return stage.process_pending_images(images, process_batch, _estimate_seconds)


def _estimate_seconds(image: ImageRecord) -> float:
    return 0.03 + image.byte_count / 1e6


def _process_batch(
    directory: StoragePath,
    compute_labels: LabelFunction | None,
    _part: str,
    images: list[ImageRecord],
) -> list[WindowingResult | SkippedResult]:
    return process_images(images, partial(_write_window_file, directory, compute_labels))


def _write_window_file(
    directory: StoragePath, compute_labels: LabelFunction | None, image: ImageRecord
) -> WindowingResult | SkippedResult:
    """Write a random sample of the image's non-overlapping windows, seeded by its checksum."""
    gray, size = read_gray_image(image.file), TRAINING_WINDOW_SIZE
    if min(gray.shape) < size:
        return create_exclusion_result(f"it is smaller than a training window of {size} pixels")
    checksum = image.file.compute_checksum()
    rng = np.random.default_rng(int(checksum, 16))
    grid = sliding_window_view(gray, (size, size))[::size, ::size]
    windows = rng.permutation(grid.reshape(-1, size, size))[:_MAX_WINDOWS_PER_IMAGE]
    columns: dict[str, NDArray[Any]] = {"grey": windows}
    if compute_labels:
        pairs = [sample_descriptor_pairs(window, int(rng.integers(2**32))) for window in windows]
        columns["pairs"] = np.concatenate(pairs)
        columns["label"] = np.stack([compute_labels(window) for window in windows])
    write_arrays(directory / image.key, columns)
    return WindowingResult(file=image.key, windows=len(windows), sha256=checksum)
