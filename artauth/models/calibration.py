"""Calibrate scores into probabilities, and compute confidence intervals for accuracy."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Probabilities = NDArray[np.float64]


class PlattCalibration(NamedTuple):
    """A linear map from the log-odds of a raw probability to those of the calibrated one."""

    slope: float = 1
    offset: float = 0

    @classmethod
    def fit(cls, raw_probabilities: Probabilities, is_positive: NDArray[np.bool_]) -> Self:
        """Fit by Platt's method. Smoothed targets keep the slope finite on separable data."""
        from scipy.optimize import minimize

        log_odds = _compute_log_odds(raw_probabilities)
        positive_count, negative_count = is_positive.sum(), (~is_positive).sum()
        targets = np.where(is_positive, 1 - 1 / (positive_count + 2), 1 / (negative_count + 2))

        def compute_loss(parameters: NDArray[np.float64]) -> float:
            slope, offset = parameters
            logits = slope * log_odds + offset
            return float(np.mean(np.logaddexp(0, logits) - targets * logits))

        return cls(*minimize(compute_loss, [1, 0], bounds=[(0, None), (None, None)]).x.tolist())

    def __call__(self, raw_probabilities: ArrayLike) -> Probabilities:
        logits = self.slope * _compute_log_odds(raw_probabilities) + self.offset
        return sigmoid(logits)


def sigmoid(logits: ArrayLike) -> Probabilities:
    """Return the probabilities of `logits`, without overflow."""
    return np.asarray(np.exp(-np.logaddexp(0, -np.asarray(logits, float))))


def softmax(scores: ArrayLike) -> Probabilities:
    """Return the softmax along the last axis. Importing SciPy's would add 20% to a cold start."""
    scores = np.asarray(scores, float)
    exponentials = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=-1, keepdims=True))


def fit_temperature(scores: NDArray[np.floating], true_labels: NDArray[np.intp]) -> float:
    """Return the divisor of held-out `scores` that minimizes the label-smoothed cross-entropy."""
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    smoothing = 1 / (len(true_labels) + 2)

    def compute_loss(log_temperature: float) -> float:
        log_probabilities = log_softmax(scores / np.exp(log_temperature), axis=1)
        log_likelihood = log_probabilities[np.arange(len(true_labels)), true_labels].mean()
        return -float((1 - smoothing) * log_likelihood + smoothing * log_probabilities.mean())

    return float(np.exp(minimize_scalar(compute_loss, bounds=(-8, 8)).x))


def compute_wilson_interval(correct_count: int, total_count: int) -> tuple[float, float]:
    """Return the 95% confidence interval of the accuracy `correct_count / total_count`."""
    from scipy.stats import binomtest

    low, high = binomtest(correct_count, total_count).proportion_ci(method="wilson")
    return float(low), float(high)


def _compute_log_odds(probabilities: ArrayLike) -> NDArray[np.float64]:
    clipped = np.asarray(probabilities, float).clip(1e-6, 1 - 1e-6)
    return np.asarray(np.log(clipped / (1 - clipped)))
