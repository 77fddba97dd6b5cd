"""The two SSIM windows, and the constants of Wang et al. (2004) for 8-bit images."""

import math
from dataclasses import dataclass
from typing import Literal

WindowName = Literal["gaussian", "uniform"]
Pairing = Literal["within-artist", "all", "none"]

C1 = (0.01 * 255) ** 2
C2 = (0.03 * 255) ** 2


@dataclass(frozen=True)
class Window:
    """A separable window. `weights` sum to one; `correction` scales variances and covariance."""

    weights: tuple[float, ...]
    correction: float

    @property
    def tap_count(self) -> int:
        return len(self.weights)


_GAUSSIAN_WEIGHTS = [math.exp(-(offset**2) / (2 * 1.5**2)) for offset in range(-5, 6)]

WINDOWS: dict[WindowName, Window] = {
    # Wang's 11 x 11, sigma 1.5, with population covariance.
    "gaussian": Window(
        tuple(weight / sum(_GAUSSIAN_WEIGHTS) for weight in _GAUSSIAN_WEIGHTS), correction=1.0
    ),
    # scikit-image's default 7 x 7, with sample covariance.
    "uniform": Window((1 / 7,) * 7, correction=49 / 48),
}
