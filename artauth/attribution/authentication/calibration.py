"""The held-out scores of genuine works and impostors, and the thresholds that follow from them.

An image's claim score for an artist is in standard deviations from the mean of that artist's
genuine works. Artists share that scale, so one artist's impostors also stand for another's.
"""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from artauth.attribution.calibration import Labels, Scores

AUTHENTICATION_FILE = "authentication.json"

_MAX_LOOKALIKES = 5
_MAX_STORED_SCORES = 1000
_HARDNESS_QUANTILE = 0.9
_PRIOR_WORK_COUNT = 5
"""An artist's mean is shrunk towards the mean of all artists, as if by this many more works."""
_INCONSISTENT_QUANTILE = 0.05
_REFUSED_SCORE = -99.0


class HeldOutScores(NamedTuple):
    """Claim scores of (images, artists), NaN for a refused image, and each image's true label."""

    scores: Scores
    labels: Labels


class ScoreScale(NamedTuple):
    """The mean of each artist's genuine scores, and their common standard deviation."""

    means: list[float]
    deviation: float

    @classmethod
    def fit(cls, genuine: HeldOutScores) -> Self:
        scores = genuine.scores[np.arange(len(genuine.labels)), genuine.labels]
        is_scored, artist_count = ~np.isnan(scores), genuine.scores.shape[1]
        scores, labels = scores[is_scored], genuine.labels[is_scored]
        sums = np.bincount(labels, scores, artist_count) + _PRIOR_WORK_COUNT * scores.mean()
        means = sums / (np.bincount(labels, minlength=artist_count) + _PRIOR_WORK_COUNT)
        return cls(means.tolist(), float(np.std(scores - means[labels])) + 1e-6)

    def standardize_scores(self, scores: Scores) -> NDArray[np.float64]:
        """Return `scores` of (..., artists) on the shared scale. NaN becomes the lowest score."""
        standardized = (scores - np.array(self.means)) / self.deviation
        return np.asarray(np.nan_to_num(standardized, nan=_REFUSED_SCORE))


class ClaimScores(BaseModel):
    """The standardized scores for one artist. `lookalikes` is by class index, hardest first."""

    genuine: list[float]
    lookalikes: dict[int, list[float]]
    imitations: list[float]

    def select_lookalikes(self, min_count: int) -> dict[int, list[float]]:
        """Return the fewest hardest `lookalikes` that have `min_count` works, or else all."""
        selected: dict[int, list[float]] = {}
        for label, scores in self.lookalikes.items():
            if sum(map(len, selected.values())) < min_count:
                selected[label] = scores
        return selected

    def compute_threshold(self, false_accept_rate: float) -> float | None:
        """Return the threshold for the hardest look-alikes, or None if they have too few works."""
        min_count = count_required_impostors(false_accept_rate)
        scores = [score for row in self.select_lookalikes(min_count).values() for score in row]
        return _compute_quantile(scores, false_accept_rate) if len(scores) >= min_count else None


class OperatingPoint(NamedTuple):
    """The score bounds of one claim. `threshold` is None if there are too few impostors."""

    threshold: float | None
    inconsistent_below: float
    genuine_accept_rate: float | None
    genuine_count: int
    impostor_labels: list[int]
    impostor_count: int


class AuthenticationCalibration(BaseModel):
    """The contents of `AUTHENTICATION_FILE`. `claims` has an entry per class."""

    scale: ScoreScale
    claims: list[ClaimScores]

    @classmethod
    def fit(
        cls,
        genuine: HeldOutScores,
        imitation_scores: Scores,
        reference: HeldOutScores,
        left_out: HeldOutScores,
    ) -> Self:
        """Calibrate a model from its scores of held-out `genuine` works and imitations.

        `left_out` scores works by heads that never saw their artists, and is empty if there are
        too few artists. `reference` scores the same works with their artists known. Both may come
        from another backbone than `genuine`, because a trained backbone has seen every artist.
        """
        scale = ScoreScale.fit(genuine)
        known_by_label = _group_by_label(scale, genuine)
        left_out_by_label = _group_by_label(ScoreScale.fit(reference), left_out)
        imitations = scale.standardize_scores(imitation_scores)
        imitated_labels = np.nan_to_num(imitation_scores, nan=-np.inf).argmax(axis=1)
        claims = []
        for claimed in range(len(scale.means)):
            impostors = {
                label: _select_harder_scores(rows[:, claimed], known_by_label[label][:, claimed])
                for label, rows in enumerate(left_out_by_label)
                if label != claimed and len(rows)
            }
            hardest = sorted(impostors, key=lambda label: -_get_hardness(impostors[label]))
            is_imitated = (imitated_labels == claimed) & (imitations[:, claimed] > _REFUSED_SCORE)
            claims.append(
                ClaimScores(
                    genuine=_sample_scores(known_by_label[claimed][:, claimed]),
                    lookalikes={
                        label: _sample_scores(impostors[label])
                        for label in hardest[:_MAX_LOOKALIKES]
                    },
                    imitations=_sample_scores(imitations[is_imitated, claimed]),
                )
            )
        return cls(scale=scale, claims=claims)

    def compute_operating_point(self, label: int, false_accept_rate: float) -> OperatingPoint:
        """Return the lowest threshold at which no set of impostors exceeds `false_accept_rate`.

        The sets are the artist's hardest look-alikes, and the imitations that resemble the artist.
        It is also at least the median artist's threshold, because an artist who has no close
        look-alike in the collection may have one outside it. It is never below
        `inconsistent_below`, because distant impostors would let almost any painting pass.
        """
        claim, min_count = self.claims[label], count_required_impostors(false_accept_rate)
        lookalikes = claim.select_lookalikes(min_count)
        all_genuine = [score for other in self.claims for score in other.genuine]
        inconsistent_below = float(np.quantile(all_genuine, _INCONSISTENT_QUANTILE))
        threshold, genuine_accept_rate = claim.compute_threshold(false_accept_rate), None
        if threshold is not None:
            thresholds = (other.compute_threshold(false_accept_rate) for other in self.claims)
            median_threshold = median(value for value in thresholds if value is not None)
            threshold = max(threshold, median_threshold, inconsistent_below)
            if claim.imitations:
                threshold = max(threshold, _compute_quantile(claim.imitations, false_accept_rate))
            if claim.genuine:
                genuine_accept_rate = float(np.mean(np.array(claim.genuine) > threshold))
        return OperatingPoint(
            threshold=threshold,
            inconsistent_below=inconsistent_below,
            genuine_accept_rate=genuine_accept_rate,
            genuine_count=len(claim.genuine),
            impostor_labels=[*lookalikes],
            impostor_count=sum(map(len, lookalikes.values())),
        )


def count_required_impostors(false_accept_rate: float) -> int:
    """Return the fewest impostors whose highest score supports `false_accept_rate`."""
    return math.ceil(round(1 / false_accept_rate, 6)) - 1


def _compute_quantile(impostor_scores: Sequence[float], false_accept_rate: float) -> float:
    """Return the conformal quantile, which a new impostor exceeds at `false_accept_rate` or less.

    With too few scores for that, return the highest.
    """
    rank = math.floor(round(false_accept_rate * (len(impostor_scores) + 1), 6))
    return sorted(impostor_scores)[-max(1, rank)]


def _group_by_label(scale: ScoreScale, held_out: HeldOutScores) -> list[NDArray[np.float64]]:
    scores = scale.standardize_scores(held_out.scores)
    return [scores[held_out.labels == label] for label in range(len(scale.means))]


def _get_hardness(scores: NDArray[np.float64]) -> float:
    return float(np.quantile(scores, _HARDNESS_QUANTILE)) if len(scores) else -math.inf


def _select_harder_scores(
    left_out: NDArray[np.float64], known: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Raise `left_out` to the hardness of `known`, which a poorly trained backbone makes higher."""
    return left_out + max(0.0, _get_hardness(known) - _get_hardness(left_out))


def _sample_scores(scores: NDArray[np.float64]) -> list[float]:
    sample: list[float] = scores[:: 1 + len(scores) // _MAX_STORED_SCORES].round(4).tolist()
    return sample
