"""`artauth evaluate`: measure a model on a labeled collection, alone or against another model."""

import logging
from collections import defaultdict
from typing import TypedDict

import numpy as np

from artauth.attribution.evaluation.metrics import run_mcnemar_test
from artauth.attribution.evaluation.predictions import LabeledPredictions, summarize_metrics
from artauth.attribution.evaluation.report import EVALUATION_FILES, write_evaluation
from artauth.attribution.labels import find_unattributed_images, require_labels
from artauth.attribution.manifest import ArtistManifest
from artauth.attribution.metric_schemas import (
    ArtistMetrics,
    EvaluationMetrics,
    MetricsSummary,
    ModelComparison,
    PairedEvaluationMetrics,
)
from artauth.attribution.model import ArtistModel
from artauth.attribution.predictor import ArtistScores
from artauth.attribution.scoring import score_collection
from artauth.datasets.labels import normalize_label
from artauth.datasets.listing import Sources, open_collection
from artauth.datasets.records import Collection, ImageRecord
from artauth.distributed.options import DEFAULT_OPTIONS, RunOptions
from artauth.distributed.run import open_run
from artauth.distributed.run_record import RunRecord
from artauth.errors import InputError
from artauth.imaging.encoding import encode_jpeg
from artauth.io.storage import PathOrUri
from artauth.similarity.thumbnails import ThumbnailCache

log = logging.getLogger(__name__)


class EvaluateSettings(TypedDict):
    """The `settings` of `run.json`: the checksums of the models."""

    model: str
    against: str | None


class EvaluateSummary(MetricsSummary):
    """The `summary` of `run.json`. `in_training` counts the images in the training set."""

    in_training: int


def evaluate_artists(
    model: PathOrUri,
    collection: Sources,
    out: PathOrUri,
    *,
    against: PathOrUri | None = None,
    options: RunOptions = DEFAULT_OPTIONS,
) -> RunRecord:
    """Write the metrics of `model` on `collection` to `out`.

    Images by unknown artists count only towards `strangers_refused`. Anonymous and qualified
    attributions are skipped. `against` is a second model for a paired test. The record's
    `computed` and `reused` count images.
    """
    first_model, collection = ArtistModel.open(model), open_collection(collection)
    second_model = ArtistModel.open(against) if against else None
    manifest = first_model.bundle.manifest
    require_labels(collection)
    class_indices = _match_classes(collection.labels, manifest.labels)
    attributed_images = tuple(image for image in collection.images if image.authorship.is_autograph)
    if not any(image.label in class_indices for image in attributed_images):
        raise InputError(
            f"no label in {collection.name} is one of the model's artists, such as "
            f"{manifest.labels[0]}; use the same labels, or run artauth attribute"
        )
    first_model.bundle.reject_as_output_directory(out)
    if second_model:
        second_model.bundle.reject_as_output_directory(out)
    with open_run(
        out,
        command="evaluate",
        collection=collection,
        settings=EvaluateSettings(
            model=first_model.bundle.checksum,
            against=second_model.bundle.checksum if second_model else None,
        ),
        outputs=EVALUATION_FILES,
        options=options,
    ) as run:
        run.record_excluded(find_unattributed_images(collection.images))
        attributed = Collection(collection.name, attributed_images)
        results, computed_count = score_collection(run, first_model, attributed)
        images = [image for image in results if image.label in class_indices]
        if not images:
            raise InputError(f"no image of a known artist is readable; {': '.join(run.skipped[0])}")
        predictions = _collect_predictions(images, results, class_indices, manifest)

        thumbnails = ThumbnailCache(run, manifest.input_size)
        decoded_images = thumbnails.decode_images(images)
        similarities = predictions.compute_class_similarities(
            run.executor, thumbnails, decoded_images
        )
        base_metrics = predictions.compute_metrics(manifest.training_counts, similarities)
        metrics = _add_leakage_and_rejection(base_metrics, images, predictions, results)
        if second_model:
            second_results, _ = score_collection(run, second_model, attributed)
            comparison = _compare_models(images, predictions, second_model, second_results)
            metrics = PairedEvaluationMetrics({**metrics, "against": comparison})

        def read_preview(index: int) -> tuple[str, bytes]:
            return images[index].id, encode_jpeg(thumbnails.read_pixels([images[index]])[0])

        write_evaluation(run, collection.name, first_model, predictions, metrics, read_preview)
        thumbnails.close(images)
        summary: EvaluateSummary = {
            **summarize_metrics(metrics),
            "in_training": metrics["in_training"],
        }
        cached_count = len(attributed_images) - computed_count
        return run.finish(computed=computed_count, reused=cached_count, summary=summary)


def _match_classes(labels: list[str], class_names: list[str]) -> dict[str | None, list[int]]:
    """Map each of `labels` that the model knows to its indices in `class_names`.

    A stored bundle may have several classes for one artist, such as "Rembrandt" and "Rembrandt.".
    """
    indices_by_key = defaultdict(list)
    for index, name in enumerate(class_names):
        indices_by_key[normalize_label(name)].append(index)
    return {
        label: indices for label in labels if (indices := indices_by_key[normalize_label(label)])
    }


def _collect_predictions(
    images: list[ImageRecord],
    results: dict[ImageRecord, ArtistScores],
    class_indices: dict[str | None, list[int]],
    manifest: ArtistManifest,
) -> LabeledPredictions:
    """Return the results of `images`. Of an artist's classes, the highest-scoring is true."""
    scores = np.array([results[image]["scores"] for image in images], np.float32)
    true_labels = [
        max(class_indices[image.label], key=image_scores.item)
        for image, image_scores in zip(images, scores, strict=True)
    ]
    return LabeledPredictions(
        manifest.labels, np.array(true_labels), scores, manifest.decision_rule
    )


def _add_leakage_and_rejection(
    metrics: ArtistMetrics,
    images: list[ImageRecord],
    predictions: LabeledPredictions,
    results: dict[ImageRecord, ArtistScores],
) -> EvaluationMetrics:
    """Add the accuracy outside the training set, and the rejection rate of unknown artists."""
    is_leaked = np.array([results[image]["entry"] is not None for image in images])
    if is_leaked.any():
        log.warning(
            f"Warning: {is_leaked.sum():,} of the {len(is_leaked):,} images were in the training "
            "set, so the metrics are optimistic; top1_unseen excludes them"
        )
    unseen_top1 = None if is_leaked.all() else float(predictions.is_correct[~is_leaked].mean())

    known_images = set(images)
    unknown_scores = [row["scores"] for image, row in results.items() if image not in known_images]
    rejection_rate = None
    if unknown_scores:
        is_accepted = predictions.rule.is_named(np.array(unknown_scores))
        rejection_rate = float(1 - is_accepted.mean())
    return {
        **metrics,
        "in_training": int(is_leaked.sum()),
        "top1_unseen": unseen_top1,
        "strangers": len(unknown_scores),
        "strangers_refused": rejection_rate,
    }


def _compare_models(
    images: list[ImageRecord],
    predictions: LabeledPredictions,
    second_model: ArtistModel,
    second_results: dict[ImageRecord, ArtistScores],
) -> ModelComparison:
    """Return the second model's accuracy on `images`, and the paired test."""
    class_keys = [normalize_label(label) for label in second_model.bundle.manifest.labels]
    is_correct = np.array(
        [
            class_keys[np.argmax(second_results[image]["scores"][: len(class_keys)])]
            == normalize_label(image.label)
            for image in images
        ]
    )
    leaked_count = sum(second_results[image]["entry"] is not None for image in images)
    if leaked_count:
        log.warning(
            f"Warning: {leaked_count:,} of the images were in the second model's training set"
        )
    return {
        "model": second_model.bundle.checksum,
        "top1": float(is_correct.mean()),
        "in_training": leaked_count,
        **run_mcnemar_test(predictions.is_correct, is_correct),
    }
