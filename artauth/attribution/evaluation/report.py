"""Write an evaluation's `metrics.json`, tables and HTML report."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from artauth.attribution.evaluation.disputes import LabelCheck
from artauth.attribution.evaluation.plots import render_plots
from artauth.attribution.evaluation.predictions import LabeledPredictions
from artauth.attribution.metric_schemas import ArtistMetrics
from artauth.attribution.model import ArtistModel
from artauth.distributed.run import Run
from artauth.io.storage import StoragePath
from artauth.io.tables import write_csv
from artauth.reports.html import encode_data_uri, write_report

_METRICS_FILE = "metrics.json"
_CONFUSION_FILE = "confusion.csv"
_ARTISTS_FILE = "artists.csv"
EVALUATION_FILES = (_METRICS_FILE, _CONFUSION_FILE, _ARTISTS_FILE)

_MAX_CONFUSED_PAIRS = 6
_PREVIEWS_PER_PAIR = 3

type PreviewReader = Callable[[int], tuple[str, bytes | None]]
"""Takes the index of a prediction, and returns its image's id and a JPEG, if there is one."""


class ConfusedPair(NamedTuple):
    """How many images of one artist were predicted as another, with data URIs of a few by id."""

    true_artist: str
    predicted_artist: str
    image_count: int
    preview_uris: dict[str, str]


def write_evaluation(
    run: Run,
    collection_name: str,
    model: ArtistModel,
    predictions: LabeledPredictions,
    metrics: ArtistMetrics,
    read_preview: PreviewReader,
    disputed: Sequence[LabelCheck] = (),
) -> None:
    """Write `EVALUATION_FILES` and the report."""
    (run.output_directory / _METRICS_FILE).write(json.dumps(metrics, indent=2, allow_nan=False))
    _write_tables(run.output_directory, predictions, metrics)
    write_report(
        run.output_directory,
        "attribution.html",
        name=collection_name,
        skipped=run.skipped,
        manifest=model.bundle.manifest,
        checksum=model.bundle.checksum,
        metrics=metrics,
        plots=render_plots(predictions, metrics, model.bundle.manifest.history),
        confused_pairs=_find_confused_pairs(predictions, read_preview),
        disputed=disputed,
    )


def _write_tables(
    output_directory: StoragePath, predictions: LabeledPredictions, metrics: ArtistMetrics
) -> None:
    artists, matrix = predictions.artists, predictions.confusion_matrix
    matrix_rows = ([artist, *matrix[index].tolist()] for index, artist in enumerate(artists))
    write_csv(output_directory / _CONFUSION_FILE, ["true\\predicted", *artists], matrix_rows)
    columns = [column for column in metrics["artists"][0] if column != "taken_for"]
    artist_rows = map(itemgetter(*columns), metrics["artists"])
    write_csv(output_directory / _ARTISTS_FILE, columns, artist_rows)


def _find_confused_pairs(
    predictions: LabeledPredictions, read_preview: PreviewReader
) -> list[ConfusedPair]:
    """Return the most frequent misclassifications, in descending order of count."""
    images_by_pair = defaultdict(list)
    for index in np.flatnonzero(~predictions.is_correct).tolist():
        true_artist = predictions.artists[predictions.true_labels[index]]
        predicted_artist = predictions.artists[predictions.predicted_labels[index]]
        images_by_pair[true_artist, predicted_artist].append(index)
    ranked_items = sorted(images_by_pair.items(), key=lambda item: len(item[1]), reverse=True)
    confused_pairs = []
    for artists, images in ranked_items[:_MAX_CONFUSED_PAIRS]:
        previews = map(read_preview, images[:_PREVIEWS_PER_PAIR])
        preview_uris = {id_: encode_data_uri(jpeg, "image/jpeg") for id_, jpeg in previews if jpeg}
        confused_pairs.append(ConfusedPair(*artists, len(images), preview_uris))
    return confused_pairs
