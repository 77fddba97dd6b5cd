"""Classifier metrics (Sokolova and Lapalme 2009; Grandini et al. 2020) and their uncertainty.

Precision, recall and F1 are computed from counts, because the bootstrap needs them 1,000 times and
`sklearn.metrics` takes only one label per image.
"""

from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest, pearsonr, spearmanr
from sklearn.metrics import top_k_accuracy_score

from artauth.attribution.calibration import Labels, Scores
from artauth.attribution.metric_schemas import (
    Correlation,
    McNemarResult,
    OverallMetrics,
    ReliabilityBin,
)
from artauth.models.calibration import Probabilities, compute_wilson_interval

ConfusionMatrix = NDArray[np.int64]
"""Counts, with a row for each true label and a column for each predicted label."""

_Counts = NDArray[Any]

_BIN_COUNT = 15
_RESAMPLE_COUNT = 1000
_MIN_CORRELATION_POINTS = 3


def compute_class_ratios(matrix: ConfusionMatrix) -> dict[str, NDArray[np.float64]]:
    """Return each class's one-vs-rest precision, recall, F1 and balanced accuracy. 0 / 0 is 0."""
    true_counts, predicted_counts = matrix.sum(axis=1), matrix.sum(axis=0)
    return _compute_ratios(np.diag(matrix), true_counts, predicted_counts, int(matrix.sum()))


def compute_overall_metrics(matrix: ConfusionMatrix) -> OverallMetrics:
    """Return micro averages, which pool the counts, and macro averages over non-empty classes.

    Balanced accuracy is the mean of the true-positive and true-negative rates, so guessing scores
    0.5 for any number of classes.
    """
    averages = _compute_averages(np.diag(matrix), matrix.sum(axis=1), matrix.sum(axis=0))
    return cast(OverallMetrics, averages)


def compute_confidence_intervals(matrix: ConfusionMatrix) -> dict[str, tuple[float, float]]:
    """Return a 95% interval per overall metric: Wilson's for top-1, else by bootstrap of images."""
    true_labels, predicted_labels = np.nonzero(matrix)
    cell_counts, is_correct = matrix[true_labels, predicted_labels], true_labels == predicted_labels
    image_count = cell_counts.sum()
    sum_by_class = partial(np.bincount, minlength=len(matrix))
    rng = np.random.default_rng(0)
    resamples = [
        _compute_averages(
            sum_by_class(true_labels, counts * is_correct),
            sum_by_class(true_labels, counts),
            sum_by_class(predicted_labels, counts),
        )
        for counts in rng.multinomial(image_count, cell_counts / image_count, _RESAMPLE_COUNT)
    ]
    intervals = {}
    for name in resamples[0]:
        low, high = np.quantile([resample[name] for resample in resamples], [0.025, 0.975])
        intervals[name] = float(low), float(high)
    return intervals | {"top1": compute_wilson_interval(int(matrix.trace()), int(image_count))}


def compute_top5_accuracy(scores: Scores, true_labels: Labels) -> float:
    """Return the fraction of images whose true label has one of the five highest `scores`."""
    class_count = scores.shape[1]
    if class_count <= 5:
        return 1.0
    return float(top_k_accuracy_score(true_labels, scores, k=5, labels=range(class_count)))


def compute_reliability_bins(
    probabilities: Probabilities, true_labels: Labels
) -> list[ReliabilityBin]:
    """Return the top-1 accuracy in each non-empty one of 15 equal bins of top probability."""
    confidences, is_correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == true_labels
    bin_indices = np.minimum(confidences * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
    return [
        ReliabilityBin(
            works=int(mask.sum()),
            confidence=float(confidences[mask].mean()),
            accuracy=float(is_correct[mask].mean()),
        )
        for mask in (bin_indices == index for index in np.unique(bin_indices))
    ]


def compute_calibration_error(bins: list[ReliabilityBin]) -> float:
    """Return the expected calibration error: the mean gap between confidence and accuracy."""
    gaps = [abs(row["confidence"] - row["accuracy"]) for row in bins]
    return float(np.average(gaps, weights=[row["works"] for row in bins]))


def compute_baseline_calibration_error(bins: list[ReliabilityBin]) -> float:
    """Return the mean calibration error of a perfectly calibrated model with these bin sizes."""
    image_counts = np.array([row["works"] for row in bins])
    confidences = np.array([row["confidence"] for row in bins])
    rng = np.random.default_rng(0)
    correct_counts = rng.binomial(image_counts, confidences, (_RESAMPLE_COUNT, len(bins)))
    total_gaps = np.abs(correct_counts - image_counts * confidences).sum(axis=1)
    return float(total_gaps.mean() / image_counts.sum())


def run_mcnemar_test(
    is_first_correct: NDArray[np.bool_], is_second_correct: NDArray[np.bool_]
) -> McNemarResult:
    """Return McNemar's exact test of two models that classified the same images."""
    first_count = int((is_first_correct & ~is_second_correct).sum())
    second_count = int((is_second_correct & ~is_first_correct).sum())
    discordant_count = first_count + second_count
    p_value = float(binomtest(first_count, discordant_count).pvalue) if discordant_count else 1.0
    return McNemarResult(
        only_first_right=first_count, only_second_right=second_count, p_value=p_value
    )


def compute_correlation(points: list[tuple[float, float]]) -> Correlation | None:
    """Return the correlation of (x, y) `points`, or None if they are too few or one is constant."""
    if len(points) < _MIN_CORRELATION_POINTS or not np.ptp(points, axis=0).all():
        return None
    x, y = np.transpose(points)
    pearson = pearsonr(x, y)
    return Correlation(
        pearson=float(pearson.statistic),
        p_value=float(pearson.pvalue),
        spearman=float(spearmanr(x, y).statistic),
    )


def _compute_averages(
    correct_counts: _Counts, true_counts: _Counts, predicted_counts: _Counts
) -> dict[str, float]:
    """Return the values of `OverallMetrics` from one count per class."""
    image_count = true_counts.sum()
    decision_count = len(true_counts) * image_count
    micro = _compute_ratios(correct_counts.sum(), image_count, image_count, decision_count)
    class_ratios = _compute_ratios(correct_counts, true_counts, predicted_counts, image_count)
    macro = {name: values[true_counts > 0].mean() for name, values in class_ratios.items()}
    averages = {
        "top1": micro["recall"],
        "error_rate": 1 - micro["recall"],
        "mean_class_accuracy": macro["recall"],
        **{f"micro_{name}": value for name, value in micro.items()},
        **{f"macro_{name}": value for name, value in macro.items()},
    }
    return {name: float(value) for name, value in averages.items()}


def _compute_ratios(
    correct_counts: _Counts, true_counts: _Counts, predicted_counts: _Counts, total_count: float
) -> dict[str, NDArray[np.float64]]:
    recall = correct_counts / np.maximum(true_counts, 1)
    false_positive_counts = predicted_counts - correct_counts
    specificity = 1 - false_positive_counts / np.maximum(total_count - true_counts, 1)
    return {
        "precision": correct_counts / np.maximum(predicted_counts, 1),
        "recall": recall,
        "f1": 2 * correct_counts / np.maximum(true_counts + predicted_counts, 1),
        "balanced_accuracy": (recall + specificity) / 2,
    }
