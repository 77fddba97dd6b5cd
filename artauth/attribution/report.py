"""The tables and the HTML report of `artauth attribute`."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

from artauth.attribution.evaluation.disputes import LabelCheck
from artauth.attribution.evidence import EvidenceFiles
from artauth.attribution.model import ArtistModel
from artauth.attribution.schemas import Attribution, Neighbor, format_probability
from artauth.canvas.drawing import draw_canvas
from artauth.canvas.schemas import Corners, format_corners
from artauth.datasets.records import ImageRecord
from artauth.distributed.run import Run
from artauth.imaging.decoding import open_image
from artauth.imaging.reader import ImageReader, RgbArray
from artauth.io.storage import StoragePath
from artauth.io.tables import write_csv
from artauth.reports.html import encode_data_uri, encode_jpeg_uri, write_report

ATTRIBUTIONS_FILE = "attributions.csv"
CANDIDATES_FILE = "candidates.csv"
NEAREST_FILE = "nearest.csv"

_MAX_PREVIEWS = 60
_MAX_SHOWN_NEIGHBORS = 8
_PREVIEW_SIZE = 420
_SALIENCY_PREVIEW_SIZE = 560


class _Card(NamedTuple):
    """One image's part of the report. `saliency` has the artist, the file and its data URI."""

    row: Attribution
    preview_uri: str
    saliency: list[tuple[str, str, str]]
    neighbors: list[tuple[Neighbor, str | None]]


def write_attributions_csv(output_directory: StoragePath, rows: Iterable[Attribution]) -> None:
    """Write `ATTRIBUTIONS_FILE`, with each image's top candidate."""
    header = ["image", "artist", "first_candidate", "probability", "learnt"]
    header += ["unknown_probability", "reason", "notes", "canvas", "painting_count"]
    table = (
        (
            row.image,
            row.artist,
            row.candidates[0].artist,
            row.candidates[0].probability,
            bool(row.learnt),
            row.unknown_probability,
            row.reason,
            "; ".join(row.notes),
            row.canvas and format_corners(row.canvas),
            row.painting_count,
        )
        for row in rows
    )
    write_csv(output_directory / ATTRIBUTIONS_FILE, header, table)


def write_candidates_csv(
    output_directory: StoragePath, rows: Iterable[tuple[Attribution, EvidenceFiles]]
) -> None:
    """Write `CANDIDATES_FILE`, with one row per image and candidate, and any saliency file."""
    table = (
        (row.image, rank, candidate.artist, candidate.probability, files.get(candidate.artist))
        for row, files in rows
        for rank, candidate in enumerate(row.candidates, 1)
    )
    header = ["image", "rank", "artist", "probability", "evidence"]
    write_csv(output_directory / CANDIDATES_FILE, header, table)


def write_nearest_csv(output_directory: StoragePath, rows: Iterable[Attribution]) -> None:
    """Write `NEAREST_FILE`, with one row per image and neighbor."""
    table = (
        (row.image, rank, neighbor.image, neighbor.artist, neighbor.title, neighbor.similarity)
        for row in rows
        for rank, neighbor in enumerate(row.nearest, 1)
    )
    header = ["image", "rank", "neighbor", "artist", "title", "similarity"]
    write_csv(output_directory / NEAREST_FILE, header, table)


def write_attribution_report(
    run: Run,
    collection_name: str,
    model: ArtistModel,
    attributions: Mapping[ImageRecord, Attribution],
    disputed: list[LabelCheck],
    evidence: Mapping[ImageRecord, EvidenceFiles],
) -> None:
    """Write `report.html`, with previews of the first images. Disputed images come first."""
    disputed_ids = {check.image for check in disputed}
    images = sorted(attributions, key=lambda image: image.id not in disputed_ids)[:_MAX_PREVIEWS]
    units = [(image, attributions[image], evidence.get(image, {})) for image in images]
    write_report(
        run.output_directory,
        "attribute.html",
        name=collection_name,
        skipped=run.skipped,
        checksum=model.bundle.checksum,
        rows=[*attributions.values()],
        cards=run.executor.map(
            "Drawing", partial(_render_card, model, run.output_directory), units
        ),
        disputed=disputed,
        format_probability=format_probability,
    )


def _render_card(
    model: ArtistModel, directory: StoragePath, unit: tuple[ImageRecord, Attribution, EvidenceFiles]
) -> _Card:
    image, row, files = unit
    saliency = [
        (artist, path, _render_preview_uri(directory / path, _SALIENCY_PREVIEW_SIZE))
        for artist, path in files.items()
    ]
    neighbors = []
    for neighbor in row.nearest[:_MAX_SHOWN_NEIGHBORS]:
        jpeg = model.read_picture(neighbor.image)
        neighbors.append((neighbor, encode_data_uri(jpeg, "image/jpeg") if jpeg else None))
    return _Card(
        row, _render_preview_uri(image.file, _PREVIEW_SIZE, row.canvas), saliency, neighbors
    )


def _render_preview_uri(file: StoragePath, side: int, canvas: Corners | None = None) -> str:
    def read_preview(reader: ImageReader) -> RgbArray:
        preview = reader.read_within(side)
        return draw_canvas(preview, canvas, (reader.width, reader.height))

    return encode_jpeg_uri(open_image(file, read_preview))
