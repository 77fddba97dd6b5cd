"""Write full-size saliency images for the candidates of each attribution, resumably."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

from artauth.attribution.model import ArtistModel
from artauth.attribution.saliency import GRID_SIZE, compute_saliency, render_saliency
from artauth.attribution.schemas import Attribution
from artauth.attribution.scoring import create_predictor
from artauth.canvas.rectification import crop_to_canvas
from artauth.canvas.schemas import Corners
from artauth.datasets.records import ImageRecord
from artauth.distributed.run import Run
from artauth.imaging.decoding import open_image
from artauth.imaging.encoding import encode_jpeg
from artauth.imaging.reader import ImageReader, RgbArray
from artauth.io.storage import StoragePath, compute_key

EVIDENCE_DIRECTORY = "evidence"

_MIN_WIDTH = 640
"""A narrower image is enlarged, so that its legend is legible."""
_MAX_SIDE = 8192
_KEY_LENGTH = 12
_GENERATED_NAME = re.compile(rf".*--[0-9a-f]{{{_KEY_LENGTH}}}\.jpg")

type EvidenceFiles = dict[str, str]
"""One image's saliency files by artist, relative to the output directory."""


class _EvidenceUnit(NamedTuple):
    image: ImageRecord
    canvas: Corners | None
    files: EvidenceFiles


def write_evidence(
    run: Run,
    model: ArtistModel,
    attributions: Mapping[ImageRecord, Attribution],
    artists: Sequence[str],
) -> dict[ImageRecord, EvidenceFiles]:
    """Write each image's saliency for its first candidate and for `artists`. Return the files."""
    units = [
        _EvidenceUnit(image, row.canvas, _name_files(image, row, artists))
        for image, row in attributions.items()
    ]
    directory = run.output_directory
    existing_names = (directory / EVIDENCE_DIRECTORY).list_names()
    existing = {f"{EVIDENCE_DIRECTORY}/{name}" for name in existing_names}
    current = {path for unit in units for path in unit.files.values()}
    for path in filter(_GENERATED_NAME.fullmatch, existing - current):
        (directory / path).remove()
    if pending := [unit for unit in units if not existing.issuperset(unit.files.values())]:
        passes = [unit.image for unit in pending] * GRID_SIZE**2
        model = create_predictor(model, run.executor, passes).model
        write_unit = partial(_write_unit, model, directory)
        run.executor.map("Computing saliency", write_unit, pending, gpu=model.gpu)
    return {unit.image: unit.files for unit in units}


def _name_files(image: ImageRecord, row: Attribution, artists: Sequence[str]) -> EvidenceFiles:
    files = {}
    for artist in row.candidates[0].artist, *artists:
        words = (
            re.sub(r"\W+", "-", text)[:25].strip("-")
            for text in (PurePosixPath(image.id).stem, artist)
        )
        key = compute_key(image.id, image.key, row.canvas, artist)[:_KEY_LENGTH]
        files[artist] = f"{EVIDENCE_DIRECTORY}/{'--'.join([*words, key])}.jpg"
    return files


def _write_unit(model: ArtistModel, directory: StoragePath, unit: _EvidenceUnit) -> None:
    def read_painting(reader: ImageReader) -> tuple[RgbArray, RgbArray]:
        painting = crop_to_canvas(reader, unit.canvas)
        width, height = painting.width, painting.height
        scale = min(max(1, _MIN_WIDTH / width), _MAX_SIDE / max(width, height))
        size = max(_MIN_WIDTH, round(width * scale)), max(1, round(height * scale))
        return model.preprocess_image(painting), painting.read(*size)

    model_input, pixels = open_image(unit.image.file, read_painting)
    saliency = dict(
        zip(model.bundle.manifest.labels, compute_saliency(model, model_input), strict=True)
    )
    for artist, path in unit.files.items():
        (directory / path).write(encode_jpeg(render_saliency(pixels, saliency[artist], artist)))
