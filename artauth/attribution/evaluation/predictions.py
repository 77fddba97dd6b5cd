"""Compute `ArtistMetrics` from a model's scores on labeled images."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import confusion_matrix

from artauth.attribution.calibration import Labels, Scores
from artauth.attribution.decision import DecisionRule
from artauth.attribution.evaluation import metrics
from artauth.attribution.metric_schemas import (
    ArtistMetrics,
    ClassMetrics,
    Covariate,
    MeanSimilarity,
    MetricsSummary,
)
from artauth.datasets.labels import normalize_label
from artauth.datasets.records import ImageRecord
from artauth.distributed.executor import Executor
from artauth.io.storage import compute_key
from artauth.models.calibration import compute_wilson_interval
from artauth.similarity.metric import compare_images
from artauth.similarity.thumbnails import ThumbnailBatch, ThumbnailCache

_MAX_COMPARED_IMAGES = 128


@dataclass(frozen=True)
class LabeledPredictions:
    """For each image, the index of its true artist in `artists`, and a row of `outputs`."""

    artists: Sequence[str]
    true_labels: Labels
    outputs: Scores
    rule: DecisionRule

    @property
    def scores(self) -> Scores:
        return self.rule.select_artist_scores(self.outputs)

    @cached_property
    def predicted_labels(self) -> Labels:
        """Each image's top class, even if its score is below the rejection threshold."""
        return np.asarray(self.scores.argmax(axis=1))

    @property
    def is_correct(self) -> NDArray[np.bool_]:
        return np.asarray(self.predicted_labels == self.true_labels)

    @cached_property
    def confusion_matrix(self) -> metrics.ConfusionMatrix:
        labels = range(len(self.artists))
        return np.asarray(confusion_matrix(self.true_labels, self.predicted_labels, labels=labels))

    def compute_metrics(
        self, training_counts: Sequence[int], similarities: dict[int, MeanSimilarity]
    ) -> ArtistMetrics:
        """Return all metrics. `similarities` comes from `compute_class_similarities`."""
        probabilities = self.rule.calibration.compute_probabilities(self.scores)
        is_accepted = self.rule.is_named(self.outputs)
        selective_top1 = float(self.is_correct[is_accepted].mean()) if is_accepted.any() else None
        bins = metrics.compute_reliability_bins(probabilities, self.true_labels)
        rows = self._compute_class_metrics(training_counts, similarities)
        # Training adds the keys of imitations.
        return {
            "works": len(self.true_labels),
            **metrics.compute_overall_metrics(self.confusion_matrix),  # type: ignore[typeddict-item]
            "top5": metrics.compute_top5_accuracy(self.scores, self.true_labels),
            "ece": metrics.compute_calibration_error(bins),
            "ece_by_chance": metrics.compute_baseline_calibration_error(bins),
            "named": float(is_accepted.mean()),
            "top1_when_named": selective_top1,
            "intervals": metrics.compute_confidence_intervals(self.confusion_matrix),
            "reliability": bins,
            "artists": rows,
            "correlations": {
                covariate: metrics.compute_correlation(list_recall_points(rows, covariate))
                for covariate in get_args(Covariate)
            },
        }

    def compute_class_similarities(
        self, executor: Executor, thumbnails: ThumbnailCache, images: Sequence[ImageRecord]
    ) -> dict[int, MeanSimilarity]:
        """Return the mean similarity within each class of `true_labels`, by class index.

        It is over the pairs of that artist's `images`, or of a fixed random sample of 128.
        """
        images_by_label = defaultdict(list)
        for image in sorted(images, key=lambda image: compute_key(image.id)):
            images_by_label[normalize_label(image.label)].append(image)
        class_indices = np.unique(self.true_labels).tolist()
        groups = (images_by_label[normalize_label(self.artists[index])] for index in class_indices)
        batches = [thumbnails.get_batch(group[:_MAX_COMPARED_IMAGES]) for group in groups]
        means = executor.map("Comparing each artist's works", _compute_mean_similarity, batches)
        return dict(zip(class_indices, means, strict=True))

    def _compute_class_metrics(
        self, training_counts: Sequence[int], similarities: dict[int, MeanSimilarity]
    ) -> list[ClassMetrics]:
        ratios = metrics.compute_class_ratios(self.confusion_matrix)
        rows: list[ClassMetrics] = []
        for index, similarity in similarities.items():
            artist, matrix_row = self.artists[index], self.confusion_matrix[index].tolist()
            counts = Counter(dict(zip(self.artists, matrix_row, strict=True)))
            image_count = counts.total()
            correct_count = counts.pop(artist)
            recall_low, recall_high = compute_wilson_interval(correct_count, image_count)
            rows.append(
                {
                    "artist": artist,
                    "works": image_count,
                    "right": correct_count,
                    "recall_low": recall_low,
                    "recall_high": recall_high,
                    "taken_for": {name: count for name, count in counts.most_common() if count},
                    "precision": float(ratios["precision"][index]),
                    "recall": float(ratios["recall"][index]),
                    "f1": float(ratios["f1"][index]),
                    "balanced_accuracy": float(ratios["balanced_accuracy"][index]),
                    "learnt": training_counts[index],
                    **similarity,
                }
            )
        return rows


def summarize_metrics(artist_metrics: ArtistMetrics) -> MetricsSummary:
    """Return the metrics that go in `run.json`."""
    return MetricsSummary(
        works=artist_metrics["works"],
        top1=artist_metrics["top1"],
        top5=artist_metrics["top5"],
        ece=artist_metrics["ece"],
        named=artist_metrics["named"],
        top1_interval=artist_metrics["intervals"]["top1"],
    )


def list_recall_points(rows: list[ClassMetrics], covariate: Covariate) -> list[tuple[float, float]]:
    """Return (value of `covariate`, recall) for each of `rows` that has a value."""
    return [(value, row["recall"]) for row in rows if (value := row[covariate]) is not None]


def _compute_mean_similarity(batch: ThumbnailBatch) -> MeanSimilarity:
    if len(batch) < 2:
        return MeanSimilarity(mean_ssim=None, mean_mse=None)
    ssim, mse = compare_images(batch.read())
    pairs = np.triu_indices(len(batch), 1)
    return MeanSimilarity(mean_ssim=float(ssim[pairs].mean()), mean_mse=float(mse[pairs].mean()))
