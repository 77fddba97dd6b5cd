"""Turn a graph's outputs into probabilities, and into a name or the reason for giving none."""

from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from artauth.attribution.calibration import ScoreCalibration, Scores
from artauth.attribution.content import Content
from artauth.models.calibration import Probabilities, sigmoid

IMITATION_COLUMN, DISTANCE_COLUMN = -2, -1
"""The outputs that follow the artists' scores, in a model that has an `OpenSetCalibration`."""

NAMING_PROBABILITY = 0.5
"""The first candidate is named exactly when its probability exceeds this."""


class Reason(StrEnum):
    """Why an image gets no name."""

    BLANK = "the image is blank"
    CLOSE_UP = "the image looks like a close-up of a surface; photograph the whole work"
    OUTLIER = "the image is unlike all of the model's works, and may not show a painting"
    IMITATION = "the image resembles the imitations that the model was trained on"
    UNKNOWN_ARTIST = "the image is not close enough to the works of any of the model's artists"
    AMBIGUOUS = "no single artist is probable enough"


class OpenSetCalibration(BaseModel, frozen=True):
    """Detects images that are by none of the model's artists.

    The log-odds that the artist is known are `slope * top score + offset`. `imitation_count` is
    the number of imitations in training. `imitation_threshold` is None if they were too few.
    """

    slope: float
    offset: float
    max_distance: float
    imitation_threshold: float | None
    imitation_count: int

    def is_outlier(self, outputs: Scores) -> NDArray[np.bool_]:
        """Return whether each image is too far from the training set for its scores to hold."""
        return np.asarray(outputs[..., DISTANCE_COLUMN] > self.max_distance)

    def compute_imitation_margin(self, outputs: Scores) -> Scores:
        """Return each image's imitation score minus the threshold. Imitations are positive."""
        threshold = np.inf if self.imitation_threshold is None else self.imitation_threshold
        return outputs[..., IMITATION_COLUMN] - np.float32(threshold)


class Decision(NamedTuple):
    """Each artist's probability, that of none of them, and the `reason` if none is named."""

    probabilities: Probabilities
    unknown_probability: float | None
    reason: Reason | None

    @classmethod
    def from_refusal(cls, artist_count: int, reason: Reason) -> Self:
        """Return the decision for an image that is not a work at all."""
        return cls(np.zeros(artist_count), 1.0, reason)


class DecisionRule(NamedTuple):
    """A model's calibrations. `open_set` is None in a format 1 bundle."""

    calibration: ScoreCalibration
    open_set: OpenSetCalibration | None

    def select_artist_scores(self, outputs: Scores) -> Scores:
        """Return the artists' columns of `outputs`."""
        return outputs[..., :IMITATION_COLUMN] if self.open_set else outputs

    def compute_claim_scores(self, outputs: Scores) -> Scores:
        """Return how well each image fits each artist. It is NaN for an outlier or an imitation."""
        scores = self.select_artist_scores(outputs)
        if self.open_set is None:
            return scores
        is_imitation = self.open_set.compute_imitation_margin(outputs) > 0
        is_refused = is_imitation | self.open_set.is_outlier(outputs)
        return np.where(is_refused[..., None], np.float32(np.nan), scores)

    def is_named(self, outputs: Scores) -> NDArray[np.bool_]:
        """Return whether each row of `outputs` gets a name."""
        return np.array([self.decide_image(row).reason is None for row in outputs], bool)

    def decide_image(self, outputs: Scores, content: Collection[str] = ()) -> Decision:
        """Return the decision for one image. `content` is the result of `classify_content`."""
        scores, open_set = self.select_artist_scores(outputs), self.open_set
        probabilities = self.calibration.compute_probabilities(scores)
        if Content.BLANK in content:
            return Decision.from_refusal(len(scores), Reason.BLANK)
        if open_set is None:
            is_accepted = self.calibration.is_accepted(scores)
            return Decision(probabilities, None, None if is_accepted else Reason.UNKNOWN_ARTIST)
        if open_set.is_outlier(outputs):
            reason = Reason.CLOSE_UP if Content.TEXTURE in content else Reason.OUTLIER
            return Decision.from_refusal(len(scores), reason)

        log_odds = open_set.slope * float(scores.max()) + open_set.offset
        reason = Reason.UNKNOWN_ARTIST if log_odds <= 0 else Reason.AMBIGUOUS
        if (margin := float(open_set.compute_imitation_margin(outputs))) > 0:
            log_odds, reason = min(log_odds, -open_set.slope * margin), Reason.IMITATION
        probabilities *= sigmoid(log_odds)
        is_named = probabilities.max() > NAMING_PROBABILITY
        return Decision(probabilities, float(sigmoid(-log_odds)), None if is_named else reason)
