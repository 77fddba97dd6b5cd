"""Apply a recipe: turn a dataset and a pretrained backbone into a calibrated classifier."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import IO, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from artauth.attribution.authentication.calibration import AuthenticationCalibration
from artauth.attribution.calibration import Scores
from artauth.attribution.decision import DecisionRule
from artauth.attribution.manifest import TrainingImageRecord
from artauth.attribution.settings import INPUT_SIZE, Hyperparameters
from artauth.attribution.training.dataset import ArtistDataset
from artauth.attribution.training.exported_backbone import ExportedBackbone
from artauth.attribution.training.features import FeatureSource
from artauth.attribution.training.heads import (
    FittedHead,
    HeldOutOutputs,
    calibrate_authentication,
    calibrate_decisions,
    fit_head,
)
from artauth.attribution.training.linear import LinearHead
from artauth.attribution.training.networks import LastLayerFeatures, select_pooling
from artauth.attribution.training.recipes import TRAINING_TASKS
from artauth.attribution.training.training_set import IMITATION_LABEL, TrainingSet
from artauth.datasets.records import ImageRecord
from artauth.distributed.run import Run
from artauth.distributed.train.task import MetricsRecord
from artauth.errors import InputError
from artauth.io.weights import load_weights, serialize_weights
from artauth.models.backbones import Backbone

log = logging.getLogger(__name__)

_LONG_RUN_SECONDS = 15 * 60
_TRAIN_FRACTION = 0.7
_VALIDATION_FRACTION = 0.15


class CalibratedOutputs(NamedTuple):
    """Outputs for every record, and the rule that applies to them."""

    outputs: Scores
    rule: DecisionRule


@dataclass(frozen=True, kw_only=True)
class FittedModel:
    """A calibrated classifier, and two sets of outputs.

    `evaluation` comes from a model that was not fitted to the test split. In `out_of_fold`, each
    training image is scored by a head that was not fitted to its group, on the frozen backbone.
    `images_by_checksum` holds the images that this run was given.
    """

    backbone: ExportedBackbone
    training_set: TrainingSet
    images_by_checksum: Mapping[str, ImageRecord]
    head: LinearHead
    rule: DecisionRule
    authentication: AuthenticationCalibration
    in_training_set: NDArray[np.bool_]
    evaluation: CalibratedOutputs
    out_of_fold: CalibratedOutputs
    history: list[MetricsRecord] = field(default_factory=list)

    def create_predicted_records(self) -> list[TrainingImageRecord]:
        """Return the records, each with the prediction of a model that was not fitted to it."""
        records = []
        for index, record in enumerate(self.training_set.records):
            in_training_set = bool(self.in_training_set[index])
            outputs, rule = self.out_of_fold if in_training_set else self.evaluation
            probabilities, _, reason = rule.decide_image(outputs[index])
            top_artist = self.training_set.artists[probabilities.argmax()]
            prediction = {
                "in_training_set": in_training_set,
                "predicted_artist": None if reason else top_artist,
                "probability": round(float(probabilities.max()), 4),
            }
            records.append(record.model_copy(update=prediction))
        return records


def fit_recipe(
    run: Run,
    dataset: ArtistDataset,
    frozen_backbone: Backbone,
    hyperparameters: Hyperparameters,
    worker_count: int | None,
    feature_file: IO[bytes],
) -> FittedModel:
    """Fit the recipe. Each starts with the frozen backbone, which alone can score out of fold."""

    def extract_features(backbone: Backbone) -> tuple[FeatureSource, TrainingSet]:
        thumbnails = dataset.thumbnails
        exported = ExportedBackbone.from_module(backbone, thumbnails.get_batch(dataset.images))
        source = FeatureSource(run, exported, thumbnails, feature_file)
        return source, source.create_training_set(dataset)

    if hyperparameters.recipe != "probe":
        _log_expected_duration(run, dataset, frozen_backbone, hyperparameters, worker_count or 1)
    source, training_set = extract_features(frozen_backbone)
    checksums = (record.sha256 for record in training_set.records)
    images_by_checksum = dict(zip(checksums, dataset.images, strict=True))
    if hyperparameters.recipe == "probe":
        return fit_probe(source, training_set, images_by_checksum)

    frozen_fit = fit_head(training_set, np.ones(len(dataset.images), bool))
    weights, history = _train_backbone(run, dataset, frozen_backbone, hyperparameters, worker_count)
    keeps_trained_head = hyperparameters.recipe == "paper"
    backbone_class = (
        LastLayerFeatures if keeps_trained_head else select_pooling(hyperparameters.backbone)
    )
    backbone = backbone_class(hyperparameters.backbone, INPUT_SIZE, weights=None, pretrained=False)
    load_weights(backbone, weights, submodule="features")
    source, training_set = extract_features(backbone)

    # The backbone was trained on the genuine works of the training split, but on no imitation.
    is_imitation = training_set.labels == IMITATION_LABEL
    is_fitted = is_imitation | (training_set.splits == "train")
    is_held_out = is_imitation | (training_set.splits == "validation")
    if keeps_trained_head:
        head = _read_trained_head(training_set, weights)
        outputs = head.compute_outputs(training_set.features)
        view_outputs = outputs[:0]
    else:
        training_set = source.add_views(training_set, images_by_checksum)
        fit = fit_head(training_set, is_fitted)
        head, outputs = fit.head, _merge_outputs(training_set, fit, is_fitted)
        view_outputs = fit.view_outputs
    held_out = HeldOutOutputs(outputs[is_held_out], training_set.labels[is_held_out])
    rule = calibrate_decisions(held_out, view_outputs, frozen_fit)
    return FittedModel(
        backbone=source.backbone,
        training_set=training_set,
        images_by_checksum=images_by_checksum,
        head=head,
        rule=rule,
        authentication=calibrate_authentication(rule, held_out, frozen_fit),
        in_training_set=is_fitted,
        evaluation=CalibratedOutputs(outputs, rule),
        out_of_fold=CalibratedOutputs(frozen_fit.out_of_fold.outputs, frozen_fit.calibrate_rule()),
        history=history,
    )


def fit_probe(
    source: FeatureSource, training_set: TrainingSet, images_by_checksum: Mapping[str, ImageRecord]
) -> FittedModel:
    """Evaluate a head without the test split, then refit to all that no catalogue holds out."""
    training_set = source.add_views(training_set, images_by_checksum)
    is_imitation = training_set.labels == IMITATION_LABEL

    def fit_records(mask: NDArray[np.bool_]) -> tuple[FittedHead, CalibratedOutputs]:
        fit = fit_head(training_set, mask)
        return fit, CalibratedOutputs(_merge_outputs(training_set, fit, mask), fit.calibrate_rule())

    is_outside_test = is_imitation | (training_set.splits != "test")
    is_fitted = is_imitation | [record.in_training_set for record in training_set.records]
    fit, out_of_fold = fit_records(is_outside_test)
    evaluation = out_of_fold
    if not np.array_equal(is_fitted, is_outside_test):
        fit, out_of_fold = fit_records(is_fitted)
    return FittedModel(
        backbone=source.backbone,
        training_set=training_set,
        images_by_checksum=images_by_checksum,
        head=fit.head,
        rule=out_of_fold.rule,
        authentication=calibrate_authentication(out_of_fold.rule, fit.out_of_fold, fit),
        in_training_set=is_fitted,
        evaluation=evaluation,
        out_of_fold=out_of_fold,
    )


def _merge_outputs(training_set: TrainingSet, fit: FittedHead, mask: NDArray[np.bool_]) -> Scores:
    """Return each record's outputs: out of fold within `mask`, and by the fitted head outside."""
    outputs = np.empty((len(mask), fit.out_of_fold.outputs.shape[1]), np.float32)
    outputs[mask] = fit.out_of_fold.outputs
    if not mask.all():
        features = training_set.features.select_rows(np.flatnonzero(~mask))
        outputs[~mask] = fit.head.compute_outputs(features)
    return outputs


def _read_trained_head(training_set: TrainingSet, weights: bytes) -> LinearHead:
    """Return the head that `paper` trained, with a constant score for the class of imitations."""
    tensors = safetensors.numpy.load(weights)
    weight, bias = (
        np.pad(tensors["head.weight"], ((0, 1), (0, 0))),
        np.pad(tensors["head.bias"], (0, 1)),
    )
    return LinearHead.from_features(training_set.features, weight, bias, is_standardized=False)


def _train_backbone(
    run: Run,
    dataset: ArtistDataset,
    backbone: Backbone,
    hyperparameters: Hyperparameters,
    worker_count: int | None,
) -> tuple[bytes, list[MetricsRecord]]:
    """Train on Ray Train. Return the `Classifier`'s safetensors, and the training curves."""
    from artauth.distributed.train.trainer import run_training

    training_set = dataset.select_split("train")
    image_count = len(training_set.labels)
    worker_count = worker_count or run.executor.gpu_count or 1
    if image_count < 2 * worker_count:
        raise InputError(
            f"{image_count} training images are too few for {worker_count} workers; lower --workers"
        )
    initial_weights = run.state_directory / "start.safetensors"
    initial_weights.write(serialize_weights(backbone))
    task = TRAINING_TASKS[hyperparameters.recipe](
        backbone=hyperparameters.backbone,
        initial_weights=initial_weights,
        artist_count=len(dataset.artists),
        image_count=image_count,
        validation_set=dataset.select_split("validation"),
        epoch_count=hyperparameters.epoch_count,
        batch_size=hyperparameters.select_batch_size(
            image_count, worker_count, on_gpu=bool(run.executor.gpu_count)
        ),
        worker_count=worker_count,
        seed=hyperparameters.seed,
    )
    source = training_set.create_dataset_source(hyperparameters.seed)
    directory = run.state_directory / "training"
    (result,) = run_training([task], directory, run.executor, worker_count, source)
    return result.weights.read(), result.history


def _log_expected_duration(
    run: Run,
    dataset: ArtistDataset,
    backbone: Backbone,
    hyperparameters: Hyperparameters,
    worker_count: int,
) -> None:
    """Start Ray, and log an estimate if training has no GPU and exceeds `_LONG_RUN_SECONDS`."""
    run.executor.start_ray()
    from artauth.distributed.cluster import count_cpus_per_worker

    step_cost = TRAINING_TASKS[hyperparameters.recipe].forward_passes_per_step
    passes_per_epoch = _TRAIN_FRACTION * step_cost + _VALIDATION_FRACTION
    pass_count = 2 + hyperparameters.epoch_count * passes_per_epoch  # Two extract features.
    core_count = worker_count * count_cpus_per_worker(worker_count)
    seconds = pass_count * len(dataset.images) * backbone.core_seconds / core_count
    if not run.executor.gpu_count and seconds > _LONG_RUN_SECONDS:
        log.info(
            f"Without a GPU, expect this to take about {seconds / 3600:.1f} hours. "
            "--recipe probe is designed for CPUs, and is at least as accurate on a small collection"
        )
