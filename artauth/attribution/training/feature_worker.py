"""The worker side of feature extraction. It does not import torch, which would cost seconds."""

from dataclasses import dataclass

from artauth.attribution.compression import normalize_compression
from artauth.attribution.training.degradation import degrade_image
from artauth.datasets.records import ImageRecord
from artauth.distributed.stage import StageResult
from artauth.io.arrays import write_arrays
from artauth.io.storage import StoragePath
from artauth.models.bundle import GRAPH_FILE
from artauth.models.session import get_shared_session
from artauth.similarity.thumbnails import ThumbnailBatch

FEATURES_KEY = "pooled"
"""The name of the backbone graph's output, and of the array in a part's file."""


class FeatureResult(StageResult):
    """An image's `row` in its part's feature array, and the checksum of its file."""

    row: int
    sha256: str


@dataclass(frozen=True)
class FeatureExtractor:
    """Runs the graph in `directory` on one part, and writes the part's features there.

    `thumbnail_indices` maps `ImageRecord.key` to a row of `thumbnails`. With `degrade`, the
    features are those of a simulated poor photograph.
    """

    directory: StoragePath
    thumbnails: ThumbnailBatch
    thumbnail_indices: dict[str, int]
    thread_count: int
    use_gpu: bool
    degrade: bool
    jpeg_quality: int | None

    def __call__(self, part_name: str, images: list[ImageRecord]) -> list[FeatureResult]:
        session = get_shared_session(
            self.directory.name,
            (self.directory / GRAPH_FILE).read,
            threads=self.thread_count,
            gpu=self.use_gpu,
            allow_float16=True,
        )
        pixels = self.thumbnails.read(self.thumbnail_indices[image.key] for image in images)
        for image in pixels:
            source = degrade_image(image) if self.degrade else image
            image[:] = normalize_compression(source, self.jpeg_quality)
        (features,) = session(pixels)
        write_arrays(self.directory / part_name, {FEATURES_KEY: features})
        return [
            FeatureResult(row=row, sha256=image.file.compute_checksum())
            for row, image in enumerate(images)
        ]
