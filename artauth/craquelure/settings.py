"""Names and defaults that the command line needs. This module imports no large library."""

from typing import Literal

Recipe = Literal["slim", "paper"]

DEFAULT_EPOCH_COUNTS: dict[Recipe, int] = {"slim": 64, "paper": 100}
MAX_PIXELS = 120_000_000
"""The size limit of an image, since it is processed in memory at full resolution."""
CLASSIFIER_CROP_SIZE = 96
"""The side of the squares in which lines are classified as cracks or as drawn."""
