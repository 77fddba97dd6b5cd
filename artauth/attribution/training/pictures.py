"""Crop training images to their canvas, and render the previews that `--pictures` stores.

It does not import torch, because workers use it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from artauth.attribution.manifest import (
    TRAINING_IMAGES_FILE,
    ArtistManifest,
    TrainingImageRecord,
    read_records,
)
from artauth.attribution.pictures import get_pictures_file, read_pictures, serialize_pictures
from artauth.canvas.finder import read_canvas
from artauth.canvas.schemas import CanvasSetting
from artauth.datasets.records import ImageRecord
from artauth.distributed.executor import Executor
from artauth.imaging.decoding import open_image
from artauth.imaging.encoding import encode_jpeg
from artauth.imaging.reader import ImageReader
from artauth.models.bundle import Bundle

_PICTURE_SIZE = 320


@dataclass(frozen=True)
class CanvasCropper:
    """Crops an image as `setting` says. An image that a catalogue gives an `mpp` is a slide."""

    setting: CanvasSetting

    def __call__(self, image: ImageRecord, reader: ImageReader) -> ImageReader:
        return reader if image.mpp else read_canvas(reader, self.setting)[0]


def generate_picture_files(
    executor: Executor,
    records: Sequence[TrainingImageRecord],
    images_by_checksum: Mapping[str, ImageRecord],
    cropper: CanvasCropper,
    stored_bundle: Bundle[ArtistManifest] | None,
) -> Iterator[tuple[str, bytes]]:
    """Yield bundle files with a picture of each record that `stored_bundle` or an image has."""
    stored_records = read_records(stored_bundle, TRAINING_IMAGES_FILE) if stored_bundle else []
    stored_indices = {record.sha256: index for index, record in enumerate(stored_records)}
    sources: dict[str, dict[int, ImageRecord | int]] = defaultdict(dict)
    for index, record in enumerate(records):
        source = images_by_checksum.get(record.sha256) or stored_indices[record.sha256]
        sources[get_pictures_file(index)][index] = source
    names, render_file = [*sources], partial(_render_file, cropper, stored_bundle)
    for index, content in executor.stream("Storing pictures", render_file, [*sources.values()]):
        yield names[index], content


def _render_file(
    cropper: CanvasCropper,
    stored_bundle: Bundle[ArtistManifest] | None,
    sources: Mapping[int, ImageRecord | int],
) -> bytes:
    """Return one file's content. A source is an image, or a row index in `stored_bundle`."""

    def render_picture(image: ImageRecord, reader: ImageReader) -> bytes:
        painting = cropper(image, reader)
        return encode_jpeg(painting.read_within(_PICTURE_SIZE))

    stored_pictures: dict[int, bytes] = {}
    if stored_bundle:
        for name in {get_pictures_file(row) for row in sources.values() if isinstance(row, int)}:
            stored_pictures |= read_pictures(stored_bundle, name)
    pictures = {}
    for index, source in sources.items():
        if isinstance(source, ImageRecord):
            pictures[index] = open_image(source.file, partial(render_picture, source))
        elif source in stored_pictures:
            pictures[index] = stored_pictures[source]
    return serialize_pictures(pictures)
