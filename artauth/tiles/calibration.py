"""Convert the sigmoid outputs of a tile model to calibrated probabilities of its labels."""

from collections.abc import Sequence

import numpy as np

from artauth.models.calibration import PlattCalibration, Probabilities


def calibrate_outputs(
    outputs: Probabilities, calibrations: Sequence[PlattCalibration]
) -> Probabilities:
    """Return (..., output) probabilities, with each output's own calibration applied."""
    calibrated = [calibrate(outputs[..., index]) for index, calibrate in enumerate(calibrations)]
    return np.stack(calibrated, axis=-1)


def compute_label_probabilities(outputs: Probabilities) -> Probabilities:
    """Return (..., label) probabilities that sum to 1. A two-label model has only one output."""
    if outputs.shape[-1] == 1:
        return np.concatenate([outputs, 1 - outputs], axis=-1)
    return np.asarray(outputs / outputs.sum(axis=-1, keepdims=True))
