"""Group the images that must share a split: those of one work or group, and duplicates."""

import base64
import math
from collections.abc import Mapping, Sequence
from functools import partial

from artauth.datasets.records import ImageRecord
from artauth.datasets.splits import merge_related_images
from artauth.distributed.executor import Executor
from artauth.distributed.run import Run
from artauth.distributed.stage import SkippedResult, Stage, StageResult, process_images
from artauth.imaging.decoding import open_image
from artauth.imaging.reader import ImageReader
from artauth.similarity.duplicates import find_duplicates
from artauth.similarity.sketches import SKETCH_SOURCE_SIZE, Sketch


class ImageMetadata(StageResult):
    """The properties of an image that training needs before it plans its splits and scale.

    `sketch` is a `Sketch` in base64. `side` is that of a square with the image's area, in pixels.
    `mpp` is the scale that the file states, in micrometres per pixel.
    """

    sketch: str
    sha256: str
    side: float
    mpp: float | None


def read_metadata(run: Run, images: Sequence[ImageRecord]) -> dict[ImageRecord, ImageMetadata]:
    """Return the metadata of each readable image, from a cached stage."""
    stage = Stage[ImageMetadata](run, "Surveying", "sketches")
    return stage.process_pending_images(
        images, _read_metadata_part, lambda image: 0.01 + image.byte_count / 20e6
    )


def compute_group_ids(
    metadata: Mapping[ImageRecord, ImageMetadata], executor: Executor
) -> dict[ImageRecord, int]:
    """Return a group id for each image in the result of `read_metadata`."""
    sketches = [base64.b64decode(entry["sketch"]) for entry in metadata.values()]
    duplicates = [(pair.a, pair.b) for pair in find_duplicates(sketches, executor)]
    return dict(zip(metadata, merge_related_images([*metadata], duplicates).tolist(), strict=True))


def _read_metadata_part(
    part_name: str, images: list[ImageRecord]
) -> list[ImageMetadata | SkippedResult]:
    return process_images(
        images, lambda image: open_image(image.file, partial(_read_image_metadata, image))
    )


def _read_image_metadata(image: ImageRecord, reader: ImageReader) -> ImageMetadata:
    pixels = reader.read(SKETCH_SOURCE_SIZE, SKETCH_SOURCE_SIZE)
    sketch = Sketch.from_square(pixels, reader.width, reader.height)
    return {
        "sketch": base64.b64encode(sketch.to_bytes()).decode(),
        "sha256": image.file.compute_checksum(),
        "side": math.sqrt(reader.width * reader.height),
        "mpp": reader.mpp,
    }
