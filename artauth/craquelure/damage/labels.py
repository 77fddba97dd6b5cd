"""The outcome of the comparison at each pixel."""

from collections.abc import Iterable
from enum import IntEnum, auto

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.craquelure.filters import Mask
from artauth.craquelure.schemas import FindingKind, UnassessedCause

LabelMap = NDArray[np.uint8]
"""One `Label` per pixel, of shape (height, width)."""


class Label(IntEnum):
    """Where two passes over a pixel disagree, the greater label takes precedence."""

    NO_REFERENCE = 0
    UNCHANGED = auto()
    MISALIGNMENT = auto()
    LIGHTING = auto()
    SHADOW = auto()
    BLUR = auto()
    OVEREXPOSURE = auto()
    GLARE = auto()
    DISCOLORATION = auto()
    STAIN = auto()
    MISSING_CRACK = auto()
    NEW_CRACK = auto()
    LOSS = auto()


MIN_FINDING_LABEL = Label.DISCOLORATION
FINDING_LABELS: dict[FindingKind, Label] = {
    "new-crack": Label.NEW_CRACK,
    "missing-crack": Label.MISSING_CRACK,
    "loss": Label.LOSS,
    "stain": Label.STAIN,
    "discolouration": Label.DISCOLORATION,
}
UNASSESSED_LABELS: dict[UnassessedCause, Label] = {
    "no-reference": Label.NO_REFERENCE,
    "glare": Label.GLARE,
    "shadow": Label.SHADOW,
    "overexposure": Label.OVEREXPOSURE,
    "blur": Label.BLUR,
    "lighting": Label.LIGHTING,
    "misalignment": Label.MISALIGNMENT,
}


def select_labels(label_map: LabelMap, labels: Iterable[Label]) -> Mask:
    """Return the mask of the pixels that have one of `labels`."""
    table = np.isin(np.arange(256), list(labels)).view(np.uint8)
    return np.asarray(cv2.LUT(label_map, table)).view(np.bool_)


def apply_label(label_map: LabelMap, mask: Mask, label: Label) -> None:
    """Set the pixels in `mask` to `label`, unless they have a label of higher precedence."""
    np.maximum(label_map, mask * np.uint8(label), out=label_map)
