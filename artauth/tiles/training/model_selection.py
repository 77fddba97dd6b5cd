"""Cross-validate all candidates on the same images, and write the best one as a bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from artauth.datasets.records import ImageRecord
from artauth.datasets.splits import assign_folds
from artauth.distributed.executor import Executor
from artauth.distributed.run import Run
from artauth.errors import InputError
from artauth.models.bundle import GRAPH_FILE, write_bundle
from artauth.models.calibration import PlattCalibration
from artauth.models.novelty import NOVELTY_FILE, NoveltyDetector
from artauth.tiles.calibration import calibrate_outputs, compute_label_probabilities
from artauth.tiles.manifest import TileManifest, TileMetrics, TilingMetrics
from artauth.tiles.settings import Tiling
from artauth.tiles.training.cross_validation import (
    FOLD_COUNT,
    HeldOutFolds,
    RankedCandidate,
    Trial,
    list_held_out_folds,
    predict_held_out,
    rank_candidates,
)
from artauth.tiles.training.dataset import require_groups_per_label
from artauth.tiles.training.estimators import TileEstimator, TrainingSet
from artauth.tiles.training.report import Evaluation
from artauth.tiles.training.resolution import measure_enlargement_limit
from artauth.tiles.training.sampling import LabeledImage, TileSamples

_CHECKSUM_PREFIX_LENGTH = 12


class Candidate(NamedTuple):
    """One configuration to cross-validate, with the tiles that were sampled for its tiling."""

    tiling: Tiling
    estimator: TileEstimator
    samples: TileSamples
    regularization: float


@dataclass(frozen=True)
class CrossValidationSplit:
    """The `images` that every candidate has tiles of, with the label, group and fold of each."""

    images: list[LabeledImage]
    labels: list[str]
    label_indices: NDArray[np.intp]
    group_ids: NDArray[np.intp]
    folds: NDArray[np.intp]

    @classmethod
    def from_candidates(
        cls,
        candidates: Sequence[Candidate],
        group_ids: Mapping[ImageRecord, int],
        labels: list[str],
        seed: int,
    ) -> Self:
        """Assign folds that are stratified by label and keep each group together."""
        common = set.intersection(*({*candidate.samples.row_ranges} for candidate in candidates))
        images = sorted(common, key=lambda labeled: (labeled.image.id, labeled.label))
        require_groups_per_label(images, group_ids, labels)
        label_indices = np.array([labels.index(label) for _, label in images])
        image_group_ids = np.array([group_ids[image] for image, _ in images])
        folds = assign_folds(label_indices, image_group_ids, FOLD_COUNT, seed)
        for label_index, label in enumerate(labels):
            if len(set(folds[label_indices == label_index])) < FOLD_COUNT - 1:
                raise InputError(f"{label} has too few groups to cross-validate; add other groups")
        return cls(images, labels, label_indices, image_group_ids, folds)

    @property
    def targets(self) -> NDArray[np.bool_]:
        """The one-hot labels, (image, output). Two labels have only one output."""
        output_count = len(self.labels) if len(self.labels) > 2 else 1
        return np.asarray(self.label_indices[:, None] == np.arange(output_count))

    def create_training_set(self, samples: TileSamples, held_out: HeldOutFolds) -> TrainingSet:
        """Weight `samples` so that all classes are equal, as are all images within a class."""
        image_indices = samples.compute_image_indices(self.images)
        is_used = ~np.isin(self.folds, list(held_out))
        class_sizes = np.bincount(self.label_indices, is_used)[self.label_indices]
        tile_counts = np.bincount(image_indices[image_indices >= 0])
        weight_by_image = is_used / class_sizes / tile_counts
        weights = np.where(image_indices >= 0, weight_by_image[image_indices], 0)
        weights = weights / weights[weights > 0].mean()
        return TrainingSet(samples.paths, self.targets[image_indices], weights)


def train_best_candidate(
    run: Run,
    collection_name: str,
    split: CrossValidationSplit,
    candidates: Sequence[Candidate],
    checksums: Mapping[ImageRecord, str],
    *,
    file_names: bool,
) -> TileMetrics:
    """Write the bundle and the report of the best of `candidates`, and return its metrics.

    Unless `file_names`, they identify each image by the start of its entry in `checksums`.
    """
    targets, folds, nested = split.targets, split.folds, len(candidates) > 1
    trials = _run_trials(run.executor, split, candidates, nested=nested)
    ranking = rank_candidates(trials, targets, folds)
    best = ranking[0]
    tiling, estimator, samples, regularization = candidates[best.trial_index]
    training_set = split.create_training_set(samples, held_out=frozenset())
    fold_sets = [
        split.create_training_set(samples, held_out)
        for held_out in list_held_out_folds(nested=False)
    ]
    model = estimator.fit_final_model(training_set, regularization, fold_sets)

    held_out_outputs = predict_held_out(trials, targets, folds, nested=nested)
    evaluation = Evaluation(
        names=[
            image.id if file_names else checksums[image][:_CHECKSUM_PREFIX_LENGTH]
            for image, _ in split.images
        ],
        canvases=[samples.canvases.get(image) for image, _ in split.images],
        labels=split.labels,
        true_labels=split.label_indices,
        folds=folds,
        probabilities=compute_label_probabilities(held_out_outputs),
        sweep=_compute_sweep_metrics(split, candidates, trials, ranking),
    )
    best_trial = trials[best.trial_index]
    manifest = TileManifest(
        labels=split.labels,
        architecture=run.record.settings["architecture"],
        backbone=run.record.settings.get("backbone"),
        tiling=tiling,
        input_size=estimator.input_size,
        image_calibration=best.calibration,
        tile_calibration=PlattCalibration.fit(
            best_trial.get_held_out_tile_outputs(folds)[:, 0], targets[best_trial.image_indices, 0]
        ),
        patch_calibration=model.patch_calibration,
        enlargement_limit=measure_enlargement_limit(model.files[GRAPH_FILE], samples),
        metrics=evaluation.compute_metrics(),
        data=sorted({checksums[image] for image, _ in split.images}),
    )
    if not file_names:
        run.redact_skipped()
    evaluation.write_files(run, collection_name if file_names else split.labels[0], manifest)
    image_indices = samples.compute_image_indices(split.images)
    novelty = NoveltyDetector.fit(model.features, image_indices, split.group_ids)
    write_bundle(run.output_directory, manifest, model.files | {NOVELTY_FILE: novelty.to_bytes()})
    return manifest.metrics


def _run_trials(
    executor: Executor,
    split: CrossValidationSplit,
    candidates: Sequence[Candidate],
    *,
    nested: bool,
) -> list[Trial]:
    """Train each candidate's cross-validation models. Progress counts the candidates' tiles."""
    held_out_sets = list_held_out_folds(nested=nested)
    done_count, total_count = 0, sum(candidate.samples.tile_count for candidate in candidates)
    trials = []
    for _, estimator, samples, regularization in candidates:
        training_sets = [split.create_training_set(samples, folds) for folds in held_out_sets]
        outputs = estimator.fit_predict(training_sets, regularization)
        image_indices = samples.compute_image_indices(split.images)
        is_in_split = image_indices >= 0
        tile_outputs = {
            folds: output[is_in_split] for folds, output in zip(held_out_sets, outputs, strict=True)
        }
        trials.append(Trial(image_indices[is_in_split], tile_outputs))
        done_count += samples.tile_count
        executor.report_progress("Validating", done_count, total_count)
    return trials


def _compute_sweep_metrics(
    split: CrossValidationSplit,
    candidates: Sequence[Candidate],
    trials: Sequence[Trial],
    ranking: Sequence[RankedCandidate],
) -> list[TilingMetrics]:
    """Return the metrics of each tiling with its best regularization, in the order of `ranking`."""
    metrics_by_tiling: dict[tuple[int, str], TilingMetrics] = {}
    for loss, index, calibration in ranking:
        size, scale = candidates[index].tiling.size, str(candidates[index].tiling.scale)
        outputs = trials[index].compute_held_out_image_outputs(split.folds)
        is_predicted_target = calibrate_outputs(outputs, calibration)[:, 0] >= 0.5
        accuracy = float(np.mean(is_predicted_target == split.targets[:, 0]))
        metrics = TilingMetrics(size=size, scale=scale, loss=loss, accuracy=accuracy)
        metrics_by_tiling.setdefault((size, scale), metrics)
    return list(metrics_by_tiling.values())
