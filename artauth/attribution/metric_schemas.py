"""The types of `metrics.json` and of a manifest's `metrics`. Their keys are stored, so fixed."""

from typing import Literal, NotRequired, TypedDict

Covariate = Literal["learnt", "mean_ssim", "mean_mse"]
"""A key of `ClassMetrics` that is correlated with recall."""


class ReliabilityBin(TypedDict):
    """The number of images (`works`) in one bin of top probability, and their means."""

    works: int
    confidence: float
    accuracy: float


class MeanSimilarity(TypedDict):
    """The means over pairs of one artist's images, or None for fewer than two images."""

    mean_ssim: float | None
    mean_mse: float | None


class ClassMetrics(MeanSimilarity):
    """One artist's metrics.

    `works`, `right` and `learnt` count evaluated, correctly classified and training images.
    `taken_for` counts the wrong predictions by predicted artist.
    """

    artist: str
    works: int
    right: int
    recall_low: float
    recall_high: float
    taken_for: dict[str, int]
    precision: float
    recall: float
    f1: float
    balanced_accuracy: float
    learnt: int


class Correlation(TypedDict):
    """The correlation of recall with a covariate. `p_value` belongs to `pearson`."""

    pearson: float
    p_value: float
    spearman: float


class OverallMetrics(TypedDict):
    """The metrics that follow from the confusion matrix."""

    top1: float
    error_rate: float
    mean_class_accuracy: float
    micro_precision: float
    micro_recall: float
    micro_f1: float
    micro_balanced_accuracy: float
    macro_precision: float
    macro_recall: float
    macro_f1: float
    macro_balanced_accuracy: float


class ArtistMetrics(OverallMetrics):
    """A model's metrics on `works` images of known artists.

    `named` is the coverage, and `top1_when_named` the accuracy on accepted images. `ece_by_chance`
    is the baseline calibration error, which the earliest bundles lack. `imitations_named` is the
    fraction of the held-out `imitations` that get a name, if training had any.
    """

    works: int
    top5: float
    ece: float
    ece_by_chance: NotRequired[float]
    named: float
    top1_when_named: float | None
    imitations: NotRequired[int]
    imitations_named: NotRequired[float]
    intervals: dict[str, tuple[float, float]]
    reliability: list[ReliabilityBin]
    artists: list[ClassMetrics]
    correlations: dict[Covariate, Correlation | None]


class McNemarResult(TypedDict):
    """The number of images that only one of two models classifies correctly, and the p-value."""

    only_first_right: int
    only_second_right: int
    p_value: float


class ModelComparison(McNemarResult):
    """A second model's checksum, accuracy and number of evaluated images in its training set."""

    model: str
    top1: float
    in_training: int


class EvaluationMetrics(ArtistMetrics):
    """What `evaluate` adds: training set leakage, and the rejection of unknown artists."""

    in_training: int
    top1_unseen: float | None
    strangers: int
    strangers_refused: float | None


class PairedEvaluationMetrics(EvaluationMetrics):
    """What `evaluate --against` adds."""

    against: ModelComparison


class MetricsSummary(TypedDict):
    """The metrics that `run.json` repeats."""

    works: int
    top1: float
    top5: float
    ece: float
    named: float
    top1_interval: tuple[float, float]
