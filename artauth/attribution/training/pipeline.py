"""`artauth train artists`: fit a recipe, evaluate it, and write the bundle and its reports."""

import tempfile
from itertools import chain
from typing import TypedDict

import numpy as np
import torch

from artauth.attribution.evaluation.disputes import (
    DISPUTED_FILE,
    check_training_label,
    filter_disputed_labels,
    write_disputed_csv,
)
from artauth.attribution.evaluation.predictions import LabeledPredictions, summarize_metrics
from artauth.attribution.evaluation.report import EVALUATION_FILES, write_evaluation
from artauth.attribution.manifest import ArtistManifest
from artauth.attribution.metric_schemas import MeanSimilarity, MetricsSummary
from artauth.attribution.model import ArtistModel
from artauth.attribution.settings import INPUT_SIZE, MIN_WORKS, Hyperparameters, Recipe
from artauth.attribution.training.dataset import ArtistDataset
from artauth.attribution.training.export import BUNDLE_FILES, generate_model_files
from artauth.attribution.training.fitting import FittedModel, fit_recipe
from artauth.attribution.training.labels import add_imitations, partition_trainable_images
from artauth.attribution.training.linear import estimate_peak_bytes
from artauth.attribution.training.model_card import MODEL_CARD_FILE, write_model_card
from artauth.attribution.training.networks import select_pooling
from artauth.attribution.training.pictures import CanvasCropper, generate_picture_files
from artauth.attribution.training.training_set import IMITATION_LABEL
from artauth.attribution.training.update import StoredModel
from artauth.canvas.schemas import parse_canvas
from artauth.datasets.listing import Sources, open_collection
from artauth.distributed.options import DEFAULT_OPTIONS, RunOptions
from artauth.distributed.run import Run, open_training_run
from artauth.distributed.run_record import RunRecord
from artauth.errors import InputError
from artauth.io.storage import PathOrUri
from artauth.models.backbones import Backbone, compute_weights_checksum
from artauth.models.bundle import FORMAT_VERSION, write_bundle
from artauth.models.memory import require_memory
from artauth.similarity.thumbnails import ThumbnailCache


class TrainArtistsSettings(TypedDict):
    """The `settings` of `run.json`. `weights` is a checksum, "random", or None for the hub's.

    `update` is the checksum of the updated model. `file_names` and `canvas` are None by default,
    which equals a missing key in a stored run.
    """

    recipe: Recipe
    backbone: str
    epochs: int
    batch_size: int | None
    min_works: int
    seed: int
    weights: str | None
    pictures: bool
    data: str
    update: str | None
    file_names: bool | None
    canvas: str | None


class TrainArtistsSummary(MetricsSummary):
    """The `summary` of `run.json`: the test split's metrics, and the number of disputed labels."""

    disputed: int


def train_artists(
    collection: Sources,
    out: PathOrUri,
    *,
    recipe: Recipe | None = None,
    imitations: Sources | None = None,
    update: PathOrUri | None = None,
    backbone: str | None = None,
    weights: PathOrUri | None = None,
    from_scratch: bool = False,
    epochs: int | None = None,
    batch_size: int | None = None,
    min_works: int = MIN_WORKS,
    workers: int | None = None,
    gpu: bool = False,
    seed: int = 0,
    canvas: str = "auto",
    pictures: bool = False,
    file_names: bool = False,
    options: RunOptions = DEFAULT_OPTIONS,
) -> RunRecord:
    """Train a model that predicts an image's artist, or rejects the image as unknown.

    `recipe` defaults to "finetune". The timm `backbone` starts from the hub's weights, from
    `weights`, or `from_scratch`. `imitations`, and rows such as "Workshop of Rubens", are negative
    examples. `update` is a probe model to which `collection` is added. Artists with fewer than
    `min_works` distinct works are excluded. `gpu` waits for GPUs that the cluster does not have
    yet. `canvas` is "auto" or "off". The model holds previews of its training images only with
    `pictures`, and their names only with `file_names`. The record's `summary` holds the metrics of
    the test split.
    """
    stored = StoredModel.open(update) if update is not None else None
    if stored:
        stored.validate_options(out, recipe, backbone, has_weights=bool(weights or from_scratch))
        recipe, backbone = "probe", stored.bundle.manifest.backbone
    hyperparameters = Hyperparameters.from_options(
        recipe or "finetune",
        backbone=backbone,
        epoch_count=epochs,
        batch_size=batch_size,
        min_works=min_works,
        seed=seed,
    )
    recipe = hyperparameters.recipe
    if workers is not None and workers < 1:
        raise InputError(f"--workers {workers} is too small; pass at least 1")
    if weights and from_scratch:
        raise InputError("--weights conflicts with --from-scratch; drop one of them")
    if recipe == "probe" and workers is not None and not gpu:
        raise InputError("the probe recipe trains no network; drop --workers")
    if recipe == "paper" and imitations is not None:
        raise InputError("the paper recipe has no negative examples; drop --imitations")
    if (canvas_mode := parse_canvas(canvas)) not in ("auto", "off"):
        raise InputError("corners cannot apply to a whole collection; pass --canvas auto or off")

    collection, weights_checksum = open_collection(collection), compute_weights_checksum(weights)
    if imitations is not None:
        collection = add_imitations(collection, open_collection(imitations))
    if stored:
        images, excluded = stored.select_trainable_images(collection)
        initial: StoredModel | Backbone = stored
        input_size, feature_count = stored.bundle.manifest.input_size, stored.feature_count
        known_records = stored.records
    else:
        images, excluded = partition_trainable_images(
            collection, min_works, use_imitations=recipe != "paper"
        )
        torch.manual_seed(seed)
        initial = select_pooling(hyperparameters.backbone)(
            hyperparameters.backbone, INPUT_SIZE, weights=weights, pretrained=not from_scratch
        )
        input_size, feature_count, known_records = initial.size, initial.feature_count, []
    image_count = len(images) + len(known_records)
    class_count = len({image.label for image in images} | {row.artist for row in known_records})
    require_memory(image_count, estimate_peak_bytes(image_count, feature_count, class_count))
    settings = TrainArtistsSettings(
        recipe=recipe,
        backbone=hyperparameters.backbone,
        epochs=hyperparameters.epoch_count,
        batch_size=batch_size,
        min_works=min_works,
        seed=seed,
        weights="random" if from_scratch else weights_checksum,
        pictures=pictures,
        data=collection.dataset_key,
        update=stored.bundle.checksum if stored else None,
        file_names=file_names or None,
        canvas="off" if canvas_mode == "off" else None,
    )

    with (
        open_training_run(  # After all validation, because it may delete a previous model.
            out,
            command="train artists",
            collection=collection,
            settings=settings,
            bundle_files=BUNDLE_FILES,
            report_files=[MODEL_CARD_FILE, DISPUTED_FILE, *EVALUATION_FILES],
            gpu_count=(workers or 1) if gpu else 0,
            options=options,
        ) as run,
        tempfile.TemporaryFile() as feature_file,
    ):
        if run.record.complete:
            return run.record
        run.record_excluded(excluded)
        cropper = CanvasCropper(canvas_mode)
        thumbnails = ThumbnailCache(run, input_size, cropper)
        images = thumbnails.decode_images(images)
        if isinstance(initial, StoredModel):
            fitted = initial.add_images(run, images, thumbnails, hyperparameters, feature_file)
        else:
            dataset = ArtistDataset.from_collection(
                run, collection, images, thumbnails, hyperparameters
            )
            fitted = fit_recipe(run, dataset, initial, hyperparameters, workers, feature_file)

        test_indices, predictions = _select_test_predictions(fitted)
        similarities = predictions.compute_class_similarities(run.executor, thumbnails, images)
        if stored:
            similarities |= stored.get_similarities(predictions)
        manifest = _create_manifest(fitted, hyperparameters, input_size, predictions, similarities)
        files = generate_model_files(
            fitted, file_names=file_names, store_features=recipe == "probe"
        )
        if pictures:
            works = [record for record in fitted.training_set.records if not record.is_imitation]
            picture_files = generate_picture_files(
                run.executor,
                works,
                fitted.images_by_checksum,
                cropper,
                stored.bundle if stored else None,
            )
            files = chain(files, picture_files)
        write_bundle(run.output_directory, manifest, files)
        collection_name = collection.name
        if not file_names:
            run.redact_skipped()
            if any(image.file.name == collection_name for image in collection.images):
                collection_name = "1 image"
        summary = _write_reports(run, collection_name, test_indices, predictions)
        stored_checksums = {record.sha256 for record in known_records}
        reused_count = sum(row.sha256 in stored_checksums for row in fitted.training_set.records)
        computed_count = len(fitted.training_set.records) - reused_count
        return run.finish(computed=computed_count, reused=reused_count, summary=summary)


def _select_test_predictions(fitted: FittedModel) -> tuple[list[int], LabeledPredictions]:
    """Return the record indices of the test split's genuine works, and their predictions."""
    training_set, (outputs, rule) = fitted.training_set, fitted.evaluation
    indices = np.flatnonzero(
        (training_set.splits == "test") & (training_set.labels != IMITATION_LABEL)
    )
    labels = training_set.labels[indices]
    return indices.tolist(), LabeledPredictions(
        training_set.artists, labels, outputs[indices], rule
    )


def _create_manifest(
    fitted: FittedModel,
    hyperparameters: Hyperparameters,
    input_size: int,
    predictions: LabeledPredictions,
    similarities: dict[int, MeanSimilarity],
) -> ArtistManifest:
    training_set = fitted.training_set
    is_imitation = training_set.labels == IMITATION_LABEL
    training_labels = training_set.labels[fitted.in_training_set & ~is_imitation]
    training_counts = np.bincount(training_labels, minlength=len(training_set.artists)).tolist()
    metrics = predictions.compute_metrics(training_counts, similarities)
    if is_imitation.any():
        outputs, rule = fitted.evaluation
        metrics["imitations"] = int(is_imitation.sum())
        metrics["imitations_named"] = float(rule.is_named(outputs[is_imitation]).mean())
    return ArtistManifest(
        format=FORMAT_VERSION,
        labels=training_set.artists,
        metrics=metrics,
        data=sorted({record.sha256 for record in training_set.records}),
        recipe=hyperparameters.recipe,
        backbone=hyperparameters.backbone,
        input_size=input_size,
        jpeg_quality=fitted.backbone.jpeg_quality,
        calibration=fitted.rule.calibration,
        open_set=fitted.rule.open_set,
        training_counts=training_counts,
        history=fitted.history,
        core_seconds=fitted.backbone.core_seconds,
    )


def _write_reports(
    run: Run, collection_name: str, test_indices: list[int], predictions: LabeledPredictions
) -> TrainArtistsSummary:
    """Write the files that accompany the finished bundle, from what that bundle stores."""
    model = ArtistModel.open(run.output_directory)
    metrics = model.bundle.manifest.metrics

    def read_preview(index: int) -> tuple[str, bytes | None]:
        record = model.training_images[test_indices[index]]
        return record.image, model.read_picture(record.image)

    disputed = filter_disputed_labels(map(check_training_label, model.training_images))
    write_disputed_csv(run.output_directory, disputed)
    write_model_card(model, collection_name)
    write_evaluation(run, collection_name, model, predictions, metrics, read_preview, disputed)
    return {**summarize_metrics(metrics), "disputed": len(disputed)}
