"""Fit a head to a training set, and calibrate its decisions on held-out outputs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from artauth.attribution.authentication.calibration import AuthenticationCalibration, HeldOutScores
from artauth.attribution.calibration import Labels, ScoreCalibration, Scores
from artauth.attribution.decision import (
    DISTANCE_COLUMN,
    IMITATION_COLUMN,
    NAMING_PROBABILITY,
    DecisionRule,
    OpenSetCalibration,
)
from artauth.attribution.training.linear import LinearHead, fit_linear_head, iterate_batches
from artauth.attribution.training.training_set import IMITATION_LABEL, TrainingSet

_MIN_LEFT_OUT_ARTISTS = 3
"""With fewer artists, leaving one out leaves nothing to discriminate."""
_TARGET_COVERAGE = 0.81
_MIN_UNKNOWN_PRIOR = 0.1
_DISTANCE_QUANTILE, _DISTANCE_MARGIN = 0.99, 1.04
_MIN_IMITATIONS = 5
_FALSE_ALARM_RATE, _MISSED_IMITATION_RATE = 0.01, 0.05


class HeldOutOutputs(NamedTuple):
    """A graph's `outputs` for images that the head was not fitted to, and their `labels`."""

    outputs: Scores
    labels: Labels

    def select_genuine(self) -> "HeldOutOutputs":
        is_genuine = self.labels != IMITATION_LABEL
        return HeldOutOutputs(self.outputs[is_genuine], self.labels[is_genuine])


class FittedHead(NamedTuple):
    """A `head`, and outputs for its own training images from heads that lacked them.

    `out_of_fold` lacked each image's group, and has a row per record. `left_out` lacked each
    genuine work's artist, and is empty if there are too few artists. `view_outputs` is out of fold,
    for the degraded views of genuine works.
    """

    head: LinearHead
    out_of_fold: HeldOutOutputs
    left_out: HeldOutOutputs
    view_outputs: Scores

    def calibrate_rule(self) -> DecisionRule:
        """Return the rule for `head`, on a backbone that was not trained on these images."""
        return calibrate_decisions(self.out_of_fold, self.view_outputs, self)


def fit_head(training_set: TrainingSet, mask: NDArray[np.bool_]) -> FittedHead:
    """Fit a head to the records in `mask` and their views. Imitations are its last class."""
    artist_count, indices = len(training_set.artists), np.flatnonzero(mask)
    subset = training_set.select_records(indices)
    sources = np.concatenate([indices, indices[subset.view_sources]])
    labels, features = (
        training_set.labels[sources],
        subset.features.concatenate_rows(subset.view_features),
    )
    fit = fit_linear_head(
        features,
        labels % (artist_count + 1),
        training_set.group_ids[sources],
        artist_count + 1,
        noise_variance=_estimate_noise_variance(subset),
        left_out_class_count=artist_count if artist_count >= _MIN_LEFT_OUT_ARTISTS else 0,
    )
    distances = fit.head.compute_distances(features)[:, None]
    out_of_fold, left_out = (
        np.hstack([fit.out_of_fold, distances]),
        np.hstack([fit.left_out, distances]),
    )
    is_view, is_genuine = np.arange(len(labels)) >= len(indices), labels != IMITATION_LABEL
    is_left_out = ~is_view & is_genuine & (artist_count >= _MIN_LEFT_OUT_ARTISTS)
    return FittedHead(
        fit.head,
        HeldOutOutputs(out_of_fold[~is_view], labels[~is_view]),
        HeldOutOutputs(left_out[is_left_out], labels[is_left_out]),
        out_of_fold[is_view & is_genuine],
    )


def calibrate_decisions(
    held_out: HeldOutOutputs, view_outputs: Scores, reference: FittedHead
) -> DecisionRule:
    """Return the rule for a model with these `held_out` outputs.

    `reference` is the model's own head or, for a trained backbone, that of the frozen one. It shows
    how far the top score falls for an unknown artist.
    """
    outputs, labels = held_out.select_genuine()
    scores = outputs[:, :IMITATION_COLUMN]
    calibration = ScoreCalibration.fit(scores, labels)
    slope, offset = _fit_known_log_odds(scores, calibration, reference)
    genuine_outputs = np.vstack([outputs, view_outputs])
    distances = genuine_outputs[:, DISTANCE_COLUMN]
    margin = _DISTANCE_MARGIN + 2 / len(labels)  # A small set is nearer its own mean.
    imitation_scores = held_out.outputs[held_out.labels == IMITATION_LABEL, IMITATION_COLUMN]
    open_set = OpenSetCalibration(
        slope=slope,
        offset=offset,
        max_distance=margin * float(np.quantile(distances, _DISTANCE_QUANTILE)),
        imitation_threshold=_select_imitation_threshold(
            genuine_outputs[:, IMITATION_COLUMN], imitation_scores
        ),
        imitation_count=len(imitation_scores),
    )
    return DecisionRule(calibration, open_set)


def calibrate_authentication(
    rule: DecisionRule, held_out: HeldOutOutputs, reference: FittedHead
) -> AuthenticationCalibration:
    """Return the claim scores of genuine works and impostors. See `calibrate_decisions`."""
    reference_rule = reference.calibrate_rule()

    def score_claims(scoring_rule: DecisionRule, rows: HeldOutOutputs) -> HeldOutScores:
        return HeldOutScores(scoring_rule.compute_claim_scores(rows.outputs), rows.labels)

    return AuthenticationCalibration.fit(
        score_claims(rule, held_out.select_genuine()),
        rule.compute_claim_scores(held_out.outputs[held_out.labels == IMITATION_LABEL]),
        score_claims(reference_rule, reference.out_of_fold.select_genuine()),
        score_claims(reference_rule, reference.left_out),
    )


def _estimate_noise_variance(training_set: TrainingSet) -> NDArray[np.float32]:
    """Return each feature's mean squared difference between an image and its view."""
    originals = training_set.features.select_rows(training_set.view_sources)
    total = np.zeros(originals.feature_count, np.float32)
    batches = map(iterate_batches, (originals, training_set.view_features))
    for original_rows, view_rows in zip(*batches, strict=True):
        total += np.square(view_rows - original_rows).sum(axis=0)
    total /= max(1, len(originals))
    return total


def _fit_known_log_odds(
    scores: Scores, calibration: ScoreCalibration, reference: FittedHead
) -> tuple[float, float]:
    """Return the slope and offset that map a top score to the log-odds of a known artist.

    The slope is fitted to known and left-out artists. The offset is the prior, which no training
    set shows. It is set to name `_TARGET_COVERAGE` of known works, if the model is accurate enough.
    """
    top_scores = scores.max(axis=1)
    mean, deviation = float(top_scores.mean()), float(top_scores.std()) + 1e-6
    slope, even_offset = (
        1 / calibration.temperature,
        -float(top_scores.min()) / calibration.temperature,
    )
    if len(reference.left_out.labels):
        known, unknown = (
            rows.outputs[:, :IMITATION_COLUMN].max(axis=1)
            for rows in (reference.out_of_fold.select_genuine(), reference.left_out)
        )
        z_scores = (np.concatenate([known, unknown]) - known.mean()) / (known.std() + 1e-6)
        regression = LogisticRegression().fit(
            z_scores[:, None], np.arange(len(z_scores)) < len(known)
        )
        slope = max(1.0, float(regression.coef_[0, 0])) / deviation
        even_offset = float(regression.intercept_[0]) - slope * mean
    top_probabilities = calibration.compute_probabilities(scores).max(axis=1)
    naming_offsets = (
        logit((NAMING_PROBABILITY / top_probabilities).clip(max=1)) - slope * top_scores
    )
    offset = float(np.quantile(naming_offsets, _TARGET_COVERAGE, method="higher")) + 1e-4
    return slope, min(offset, even_offset - float(logit(_MIN_UNKNOWN_PRIOR)))


def _select_imitation_threshold(genuine_scores: Scores, imitation_scores: Scores) -> float | None:
    """Return a score that few genuine works exceed, or None if there are too few imitations.

    In a gap between the two, it is nearer the genuine works: a new kind of imitation scores lower.
    """
    if len(imitation_scores) < _MIN_IMITATIONS:
        return None
    genuine_bound = float(np.quantile(genuine_scores, 1 - _FALSE_ALARM_RATE, method="higher"))
    gap = float(np.quantile(imitation_scores, _MISSED_IMITATION_RATE)) - genuine_bound
    return genuine_bound + max(0.0, gap) / 3
