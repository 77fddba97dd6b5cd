"""Nested cross-validation: select among candidates without using the images that are evaluated.

For each outer fold, every candidate is scored and calibrated on the other three folds alone, with
models that were not trained on the outer fold. The best candidate then predicts the outer fold.
`targets` is (image, output) throughout, and `folds` has the fold index of each image.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from artauth.models.calibration import PlattCalibration, Probabilities
from artauth.tiles.calibration import calibrate_outputs

FOLD_COUNT = 4

type HeldOutFolds = frozenset[int]
"""The folds that a model was not trained on. The final model holds out none."""


def list_held_out_folds(*, nested: bool) -> list[HeldOutFolds]:
    """Return the held-out folds of each model that a candidate needs."""
    sizes = (1, 2) if nested else (1,)
    return [frozenset(folds) for size in sizes for folds in combinations(range(FOLD_COUNT), size)]


@dataclass(frozen=True)
class Trial:
    """One candidate's uncalibrated (tile, output) probabilities under each of its models.

    `image_indices` has the image of each tile.
    """

    image_indices: NDArray[np.intp]
    tile_outputs: Mapping[HeldOutFolds, Probabilities]

    def get_held_out_tile_outputs(
        self, folds: NDArray[np.intp], outer_folds: HeldOutFolds = frozenset()
    ) -> Probabilities:
        """Return each tile's outputs from the model that held out its fold and `outer_folds`."""
        by_fold = np.stack([self.tile_outputs[outer_folds | {fold}] for fold in range(FOLD_COUNT)])
        return np.asarray(by_fold[folds[self.image_indices], np.arange(len(self.image_indices))])

    def compute_held_out_image_outputs(
        self, folds: NDArray[np.intp], outer_folds: HeldOutFolds = frozenset()
    ) -> Probabilities:
        """Return the (image, output) means of `get_held_out_tile_outputs`."""
        tile_outputs = self.get_held_out_tile_outputs(folds, outer_folds)
        sums = [np.bincount(self.image_indices, output) for output in tile_outputs.T]
        return np.asarray(np.stack(sums, axis=1) / np.bincount(self.image_indices)[:, None])


class RankedCandidate(NamedTuple):
    """A candidate's log loss after `calibration`, and its index among the trials."""

    loss: float
    trial_index: int
    calibration: list[PlattCalibration]


def rank_candidates(
    trials: Sequence[Trial],
    targets: NDArray[np.bool_],
    folds: NDArray[np.intp],
    outer_folds: HeldOutFolds = frozenset(),
) -> list[RankedCandidate]:
    """Return the candidates by ascending log loss on the images outside `outer_folds`."""
    is_inner = ~np.isin(folds, list(outer_folds))
    inner_targets = targets[is_inner]
    ranking = []
    for index, trial in enumerate(trials):
        outputs = trial.compute_held_out_image_outputs(folds, outer_folds)[is_inner]
        calibration = [
            PlattCalibration.fit(output, target)
            for output, target in zip(outputs.T, inner_targets.T, strict=True)
        ]
        probabilities = calibrate_outputs(outputs, calibration)
        likelihoods = np.where(inner_targets, probabilities, 1 - probabilities)
        loss = -np.log(likelihoods + 1e-12).mean()
        ranking.append(RankedCandidate(float(loss), index, calibration))
    return sorted(ranking)


def predict_held_out(
    trials: Sequence[Trial], targets: NDArray[np.bool_], folds: NDArray[np.intp], *, nested: bool
) -> Probabilities:
    """Return each image's outputs from a model that was selected and trained without its fold.

    Unless `nested`, there is one candidate and no inner folds, so the outputs are uncalibrated.
    """
    if not nested:
        return trials[0].compute_held_out_image_outputs(folds)
    predictions = np.zeros(targets.shape)
    for fold in range(FOLD_COUNT):
        best = rank_candidates(trials, targets, folds, frozenset({fold}))[0]
        outputs = trials[best.trial_index].compute_held_out_image_outputs(folds)[folds == fold]
        predictions[folds == fold] = calibrate_outputs(outputs, best.calibration)
    return predictions
