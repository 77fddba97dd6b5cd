"""Decode each image once, into shards of square thumbnails that every node can read.

Shards are temporary, and are deleted when the run completes. Each image's record (a checksum of its
pixels, its gray thumbnail and its sketch) is kept, so a later run decodes only what its new blocks
need.

This is not a `Stage`, which recomputes a whole part when one of its files changes and stores its
results as JSON. Here each image is reused individually, its record outlives its shard, and records
are stored as Parquet.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from artauth.datasets.records import ImageRecord, Skipped
from artauth.distributed.run import Run
from artauth.distributed.stage import partition_images
from artauth.distributed.units import select_pending_units
from artauth.errors import UnreadableImageError
from artauth.imaging.decoding import open_image
from artauth.imaging.reader import ImageReader, RgbArray
from artauth.io.storage import StoragePath, compute_key
from artauth.similarity.hashing import (
    GrayThumbnail,
    compute_gray_thumbnail,
    decode_gray_thumbnail,
)
from artauth.similarity.sketches import SKETCH_SOURCE_SIZE, Sketch

_GIL_SECONDS_PER_IMAGE = 0.002
_MAX_SHARD_SECONDS = 2
"""Limits the size of a shard, which is held in memory until it is written."""

_MERGED_RECORDS_FILE = "all.parquet"
_STORED_COLUMNS = ["source", "content", "sketch", "pack", "slot", "picture"]
"""The Parquet column of each field of `ThumbnailRecord`."""

type ImageCropper = Callable[[ImageRecord, ImageReader], ImageReader]
"""Returns a reader of the part of an image that its thumbnails show. It must pickle."""


class ThumbnailRecord(NamedTuple):
    """The SHA-256 of an image's decoded pixels, its gray thumbnail, its shard, and its `Sketch`."""

    image_key: str
    pixel_checksum: str
    gray_thumbnail: bytes
    shard: str
    row_index: int
    sketch: bytes


@dataclass(frozen=True)
class ThumbnailBatch:
    """A picklable reference to decoded images. `locations` has each one's shard and row index."""

    shard_directory: StoragePath
    locations: tuple[tuple[str, int], ...]
    size: int

    def __len__(self) -> int:
        return len(self.locations)

    def read(self, indices: Iterable[int] | None = None) -> RgbArray:
        """Return the images at `indices`, or all of them, as (n, size, size, 3)."""
        locations = self.locations if indices is None else [self.locations[i] for i in indices]
        pixels = np.empty((len(locations), self.size, self.size, 3), np.uint8)
        image_bytes = 3 * self.size**2
        requests: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for output_row, (shard, shard_row) in enumerate(locations):
            requests[shard].append((output_row, shard_row))

        def read_shard(shard: str) -> None:
            path = self.shard_directory / shard
            output_rows, shard_rows = np.array(sorted(requests[shard], key=itemgetter(1))).T
            gaps = np.flatnonzero(np.diff(shard_rows) != 1) + 1  # Adjacent rows take one read.
            ranges = zip(np.split(output_rows, gaps), shard_rows[[0, *gaps]], strict=True)
            with path.open() as file:
                for rows, first_shard_row in ranges:
                    content = file.read_at(len(rows) * image_bytes, first_shard_row * image_bytes)
                    if len(content) != len(rows) * image_bytes:
                        raise OSError(f"{path} is truncated; delete it")
                    pixels[rows] = np.frombuffer(content, np.uint8).reshape(-1, *pixels.shape[1:])

        self.shard_directory.map_concurrently(read_shard, requests)
        return pixels


def estimate_decoding_seconds(image: ImageRecord, size: int) -> float:
    """Estimate the time to decode `image` and resize it to `size`, on one core."""
    return 0.007 + image.byte_count / 30e6 + size**2 / 50e6


class ThumbnailCache:
    """The decoded images of one run, each resized to a square of `size`."""

    def __init__(self, run: Run, size: int, crop_image: ImageCropper | None = None) -> None:
        self.shard_directory = run.state_directory / "pixels"
        self._record_directory = directory = run.state_directory / "sketches"
        self._run, self._size, self._crop_image = run, size, crop_image
        paths = [directory / name for name in directory.list_names()]
        records = [
            record for batch in directory.map_concurrently(_read_records, paths) for record in batch
        ]
        # An image that was decoded again has two records. The one whose shard exists goes last.
        missing_shards = self._find_missing_shards(records)
        records.sort(key=lambda record: record.shard not in missing_shards)
        self._records = {record.image_key: record for record in records}

    def __getitem__(self, image: ImageRecord) -> ThumbnailRecord:
        return self._records[image.key]

    def get_gray_thumbnail(self, image: ImageRecord) -> GrayThumbnail:
        return decode_gray_thumbnail(self[image].gray_thumbnail)

    def get_sketches(self, images: Iterable[ImageRecord]) -> list[bytes]:
        """Return the argument of `find_duplicates` for `images`."""
        return [self[image].sketch for image in images]

    def decode_images(self, images: Sequence[ImageRecord]) -> list[ImageRecord]:
        """Decode the new or changed `images`, and return all the readable ones."""
        new_images = [image for image in images if image.key not in self._records]
        self._run.skip_unreadable(self._decode_to_shards(new_images))
        return [image for image in images if image.key in self._records]

    def restore_missing_shards(self, images: Iterable[ImageRecord]) -> None:
        """Decode again the `images` whose shards were deleted. Each must have a record."""
        records = {image: self[image] for image in images}
        missing_shards = self._find_missing_shards(records.values())
        pending = [image for image, record in records.items() if record.shard in missing_shards]
        for path, reason in self._decode_to_shards(pending):
            raise OSError(f"{path} changed during the run: {reason}")

    def read_pixels(self, images: Sequence[ImageRecord]) -> RgbArray:
        """Return `images` as (n, size, size, 3)."""
        return self.get_batch(images).read()

    def get_batch(self, images: Sequence[ImageRecord]) -> ThumbnailBatch:
        """Return a reference to the pixels of `images`, which can be sent to a worker."""
        self.restore_missing_shards(images)
        locations = tuple((self[image].shard, self[image].row_index) for image in images)
        return ThumbnailBatch(self.shard_directory, locations, self._size)

    def close(self, images: Iterable[ImageRecord]) -> None:
        """Delete all shards, and all records except those of `images`."""
        self.shard_directory.remove()
        records = [self[image] for image in images]
        _write_records(self._record_directory / _MERGED_RECORDS_FILE, records)
        self._record_directory.delete_stale_files({_MERGED_RECORDS_FILE})

    def _find_missing_shards(self, records: Iterable[ThumbnailRecord]) -> set[str]:
        shards = {record.shard for record in records}
        return set(select_pending_units(shards, lambda shard: [self.shard_directory / shard]))

    def _decode_to_shards(self, images: list[ImageRecord]) -> list[Skipped]:
        """Decode `images` in parallel, add their records, and return the unreadable ones."""
        executor, estimate_seconds = (
            self._run.executor,
            partial(estimate_decoding_seconds, size=self._size),
        )
        batches = partition_images(
            executor, images, estimate_seconds, max_batch_seconds=_MAX_SHARD_SECONDS
        )
        write_shard = partial(
            _write_shard, self.shard_directory, self._record_directory, self._size, self._crop_image
        )
        gil_seconds = len(images) * _GIL_SECONDS_PER_IMAGE
        results = executor.map("Decoding", write_shard, batches, gil_seconds=gil_seconds)
        self._records |= {record.image_key: record for records, _ in results for record in records}
        return [entry for _, skipped in results for entry in skipped]


def _write_shard(
    shard_directory: StoragePath,
    record_directory: StoragePath,
    size: int,
    crop_image: ImageCropper | None,
    images: list[ImageRecord],
) -> tuple[list[ThumbnailRecord], list[Skipped]]:
    """Decode `images`, and write one shard and its records. Also return the unreadable ones."""
    shard = compute_key([image.key for image in images])
    pixels = np.zeros((len(images), size, size, 3), np.uint8)
    records, skipped = [], []
    for row, image in enumerate(images):
        try:
            pixels[row], gray, sketch = open_image(
                image.file, partial(_read_thumbnails, image, size, crop_image)
            )
        except UnreadableImageError as error:
            skipped.append(Skipped(image.id, str(error)))
        else:
            checksum = hashlib.sha256(pixels[row].data).hexdigest()
            records.append(ThumbnailRecord(image.key, checksum, gray, shard, row, sketch))
    (shard_directory / shard).write(pixels.data)
    _write_records(record_directory / f"{shard}.parquet", records)
    return records, skipped


def _read_thumbnails(
    image: ImageRecord, size: int, crop_image: ImageCropper | None, reader: ImageReader
) -> tuple[RgbArray, bytes, bytes]:
    """Return the image as an RGB square of `size`, its gray thumbnail, and its sketch."""
    reader = crop_image(image, reader) if crop_image else reader
    pixels = source = reader.read(size, size)
    if size < SKETCH_SOURCE_SIZE:
        source = reader.read(SKETCH_SOURCE_SIZE, SKETCH_SOURCE_SIZE)
    sketch = Sketch.from_square(source, reader.width, reader.height)
    return pixels, compute_gray_thumbnail(source).tobytes(), sketch.to_bytes()


def _read_records(path: StoragePath) -> list[ThumbnailRecord]:
    """Return the records in `path`, or none if an earlier version wrote it without sketches."""
    table = path.read_table()
    if table.column_names != _STORED_COLUMNS:
        return []
    return list(map(ThumbnailRecord, *(table[name].to_pylist() for name in _STORED_COLUMNS)))


def _write_records(path: StoragePath, records: list[ThumbnailRecord]) -> None:
    columns = {name: [record[i] for record in records] for i, name in enumerate(_STORED_COLUMNS)}
    path.write_table(pa.table(columns))
