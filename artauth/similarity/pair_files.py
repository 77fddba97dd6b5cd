"""The tasks that workers run: score a block into a Parquet file, and summarize such files."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from artauth.io.storage import StoragePath
from artauth.similarity.kernels.windows import WindowName
from artauth.similarity.metric import Device, Scores, compare_images
from artauth.similarity.thumbnails import ThumbnailBatch

SCHEMA = pa.schema({"a": pa.string(), "b": pa.string(), "ssim": pa.float32(), "mse": pa.float64()})
BIN_COUNT = 200
SSIM_RANGE = (-1, 1)
ROOT_MSE_RANGE = (0, 255)

_READ_BATCH_ROWS = 1 << 18


@dataclass(frozen=True)
class Block:
    """An output file, and its tiles, each as two ranges of rows of the members table."""

    path: StoragePath
    tiles: list[tuple[range, range]]


def score_and_write_block(
    block: Block, *,
    members_path: StoragePath, shard_directory: StoragePath, size: int, window: WindowName,
    device: Device,
) -> None:  # fmt: skip
    """Score `block`, and write its file with the smaller id of each pair in column `a`.

    The table `members` has each image's `id`, its `rank` by id, and its shard (`pack`) and row
    index (`slot`) in the directory `packs`.
    """
    table = members_path.read_table()
    ranks = table["rank"].to_numpy()

    def get_batch(rows: range) -> ThumbnailBatch:
        chunk = table.slice(rows.start, len(rows))
        locations = zip(chunk["pack"].to_pylist(), chunk["slot"].to_pylist(), strict=True)
        return ThumbnailBatch(shard_directory, tuple(locations), size)

    tile_results = []
    for rows, columns in block.tiles:
        is_diagonal = rows == columns
        column_batch = None if is_diagonal else get_batch(columns)
        ssim, mse = _score_tile(get_batch(rows), column_batch, window, device)
        i, j = np.nonzero(~np.tri(len(rows), dtype=bool) if is_diagonal else np.ones_like(mse))
        pairs = np.stack([i + rows.start, j + columns.start])
        first, second = np.where(ranks[pairs[0]] < ranks[pairs[1]], pairs, pairs[::-1])
        tile_results.append((first, second, ssim[i, j], mse[i, j]))
    a, b, ssim, mse = map(np.concatenate, zip(*tile_results, strict=True))
    ids = (_encode_ids(indices, table["id"]) for indices in (a, b))
    block.path.write_table(pa.table([*ids, ssim.astype(np.float32), mse], names=SCHEMA.names))


def _score_tile(
    x: ThumbnailBatch, y: ThumbnailBatch | None, window: WindowName, device: Device
) -> Scores:
    if device == "gpu":
        from artauth.similarity.gpu_cache import compare_cached_images

        return compare_cached_images(x, y, window)
    return compare_images(x.read(), None if y is None else y.read(), window=window)


def _encode_ids(indices: NDArray[np.intp], ids: pa.ChunkedArray) -> pa.DictionaryArray:
    """Return `ids[indices]` dictionary-encoded, which takes two bytes per row in Parquet."""
    encoded = pa.array(indices).dictionary_encode()
    unique_ids = ids.take(encoded.dictionary).combine_chunks()
    return pa.DictionaryArray.from_arrays(encoded.indices, unique_ids)


def _create_empty_histograms() -> NDArray[np.int64]:
    return np.zeros((2, BIN_COUNT), np.int64)


@dataclass
class PairStatistics:
    """Statistics of scored pairs, in constant space.

    `sums_by_artist` maps a label ("" for none) to its pair count and its sums of SSIM and MSE.
    The histograms have one row for pairs of the same artist, and one for all other pairs.
    """

    sums_by_artist: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    ssim_histograms: NDArray[np.int64] = field(default_factory=_create_empty_histograms)
    root_mse_histograms: NDArray[np.int64] = field(default_factory=_create_empty_histograms)

    def __iadd__(self, other: Self) -> Self:
        for label, sums in other.sums_by_artist.items():
            self.sums_by_artist[label] = self.sums_by_artist.get(label, 0) + sums
        self.ssim_histograms += other.ssim_histograms
        self.root_mse_histograms += other.root_mse_histograms
        return self


def summarize_block_files(paths: list[StoragePath], *, members_path: StoragePath) -> PairStatistics:
    """Return the statistics of the block files `paths`, with the current labels in `members`.

    Reading the files keeps the totals correct for reused blocks and for changed labels.
    """
    table = members_path.read_table(["id", "label"]).combine_chunks()
    encoded_labels = table["label"].chunk(0).dictionary_encode()
    labels, total = encoded_labels.dictionary.to_pylist(), PairStatistics()
    is_labeled = np.array([bool(label) for label in labels])

    def get_label_indices(ids: pa.DictionaryArray) -> NDArray[np.int32]:
        label_indices = encoded_labels.indices.take(pc.index_in(ids.dictionary, table["id"]))
        return np.asarray(label_indices.take(ids.indices))

    def summarize_batch(batch: pa.RecordBatch) -> PairStatistics:
        label_indices = get_label_indices(batch["a"])
        is_same_label = label_indices == get_label_indices(batch["b"])
        ssim, mse = batch["ssim"].to_numpy(), batch["mse"].to_numpy()
        sums = np.column_stack(
            [
                np.bincount(label_indices[is_same_label], weights)
                for weights in (None, ssim[is_same_label], mse[is_same_label])
            ]
        )
        is_same_artist = is_same_label & is_labeled[label_indices]
        return PairStatistics(
            {labels[index]: sums[index] for index in np.flatnonzero(sums[:, 0])},
            _compute_histograms(ssim, is_same_artist, SSIM_RANGE),
            _compute_histograms(np.sqrt(mse), is_same_artist, ROOT_MSE_RANGE),
        )

    for path in paths:
        with path.open() as stream:
            parquet_file = pq.ParquetFile(stream, read_dictionary=["a", "b"])
            for batch in parquet_file.iter_batches(_READ_BATCH_ROWS):
                total += summarize_batch(batch)
    return total


def _compute_histograms(
    values: NDArray[np.floating], is_same_artist: NDArray[np.bool_], value_range: tuple[int, int]
) -> NDArray[np.int64]:
    masks = is_same_artist, ~is_same_artist
    return np.stack([np.histogram(values[mask], BIN_COUNT, value_range)[0] for mask in masks])
