"""Calibrate an artist model's probabilities and its rejection threshold on held-out scores."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from artauth.models.calibration import Probabilities, fit_temperature, softmax

Scores = NDArray[np.float32]
"""Logits, with one class per entry of the last axis."""

Labels = NDArray[np.intp]
"""One class index per image."""

_TARGET_COVERAGE = 0.8
"""The fraction of known artists' images that are accepted. Setting it needs no unknown artist."""


class ScoreCalibration(NamedTuple):
    """The softmax `temperature`, and the `threshold` that the top score needs to name an artist."""

    temperature: float
    threshold: float

    @classmethod
    def fit(cls, scores: Scores, true_labels: Labels) -> Self:
        """Return the calibration for held-out `scores` of shape (images, classes)."""
        threshold = np.quantile(scores.max(axis=1), 1 - _TARGET_COVERAGE, method="lower")
        return cls(fit_temperature(scores, true_labels), float(threshold))

    def compute_probabilities(self, scores: Scores) -> Probabilities:
        """Return the calibrated probabilities, in the shape of `scores`."""
        return softmax(scores / self.temperature)

    def is_accepted(self, scores: Scores) -> NDArray[np.bool_]:
        """Return whether each row's top score reaches `threshold`."""
        return np.asarray(scores.max(axis=-1) >= self.threshold)
