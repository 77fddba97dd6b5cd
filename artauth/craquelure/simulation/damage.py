"""Simulate damage and changes of light on a color image, for tests and benchmarks."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from artauth.craquelure.filters import FloatArray, apply_blur
from artauth.craquelure.schemas import FindingKind
from artauth.craquelure.simulation.surfaces import generate_smooth_noise

_GAMMA = 2.2
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


class Change(NamedTuple):
    """A changed square RGB `surface` from 0 to 255, and the change's opacity from 0 to 1."""

    surface: FloatArray
    opacity: FloatArray


type ChangeFunction = Callable[[Generator, FloatArray], Change]


def add_flake(rng: Generator, surface: FloatArray) -> Change:
    """Expose a ground that contrasts with the paint, in a flake of 14 to 40 pixels."""
    opacity = _draw_blob(rng, len(surface), rng.uniform(7, 20), 0.6)
    is_pale = np.average(surface @ _LUMA_WEIGHTS, weights=opacity) > 150
    return _blend_color(surface, (90, 65, 45) if is_pale else (232, 224, 205), opacity)


def add_brown_stain(rng: Generator, surface: FloatArray) -> Change:
    """Multiply a soft patch by the transmittance of weak tea."""
    transmittance = np.power((0.9, 0.8, 0.64), rng.uniform(0.7, 1.3))
    return _blend_color(surface, surface * transmittance, _draw_stain(rng, len(surface)))


def add_blue_stain(rng: Generator, surface: FloatArray) -> Change:
    """Tint a soft patch blue, without changing its luma."""
    tint = np.array([-0.16, 0, 0.42]) * rng.uniform(0.7, 1.3)
    stained = surface + (surface @ _LUMA_WEIGHTS)[..., None] * tint
    return _blend_color(surface, stained, _draw_stain(rng, len(surface)))


def add_crack(rng: Generator, surface: FloatArray) -> Change:
    """Draw one winding hairline crack of varying depth, over half as long as `surface` is wide."""
    side = len(surface)
    angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.06, side // 7).cumsum()
    path = 4 * np.c_[np.cos(angles), np.sin(angles)].cumsum(axis=0)
    points = (16 * (path - path.mean(axis=0) + side / 2)).astype(np.int32)
    line = cv2.polylines(np.zeros((side, side), np.uint8), [points], False, 255, 1, cv2.LINE_AA, 4)
    opacity = apply_blur(line / 255, 0.6)
    depth = (0.6 + 0.15 * generate_smooth_noise(rng, side, side, 20)).clip(0.2, 0.9)
    is_dark = np.average(surface @ _LUMA_WEIGHTS, weights=opacity) < 70
    return Change(_blend_color(surface, 200 if is_dark else 10, opacity * depth).surface, opacity)


def add_shadow(rng: Generator, surface: FloatArray) -> Change:
    """Cast a shadow of one or two stops across `surface`, with a slightly blue ambient light."""
    side, angle = len(surface), rng.uniform(0, 2 * np.pi)
    y, x = np.mgrid[:side, :side] / side - 0.5
    distance = x * np.cos(angle) + y * np.sin(angle) - rng.uniform(0, 0.2)
    opacity = apply_blur((distance > 0) & (distance < rng.choice([0.06, 1])), rng.uniform(1.5, 8))
    stops = -rng.uniform(1, 2) * np.array([1.04, 1, 0.92])
    return Change(change_exposure(surface, stops * opacity[..., None]), opacity)


def add_glare(rng: Generator, surface: FloatArray) -> Change:
    """Add the soft reflection of a lamp, which may saturate."""
    opacity = _draw_stain(rng, len(surface))
    linear = (surface / 255) ** _GAMMA + rng.uniform(0.15, 1.5) * opacity[..., None] ** 2
    return Change(np.asarray(255 * linear ** (1 / _GAMMA), np.float32), opacity)


def add_blur(rng: Generator, surface: FloatArray) -> Change:
    """Defocus one side of `surface`."""
    ramp = np.linspace(-3, 5, len(surface), dtype=np.float32)[::-1] - rng.uniform(1.5, 2.5)
    opacity = np.tile(ramp.clip(0, 1), (len(surface), 1))
    return _blend_color(surface, apply_blur(surface, rng.uniform(2, 4)), opacity)


def change_exposure(surface: FloatArray, stops: float | np.ndarray) -> FloatArray:
    """Multiply the linear light of `surface` by `2 ** stops`."""
    return np.asarray(surface * 2 ** (stops / _GAMMA), np.float32)


DAMAGE: dict[str, tuple[ChangeFunction, FindingKind]] = {
    "flake": (add_flake, "loss"),
    "brown stain": (add_brown_stain, "stain"),
    "blue stain": (add_blue_stain, "stain"),
    "crack": (add_crack, "new-crack"),
}
"""Each function that damages a surface, and the kind of finding that it should cause."""

HARMLESS_CHANGES: dict[str, ChangeFunction] = {
    "unchanged": lambda _, surface: Change(surface, np.zeros_like(surface[..., 0])),
    "one stop more": lambda _, surface: Change(
        change_exposure(surface, 1), np.ones_like(surface[..., 0])
    ),
    "shadow": add_shadow,
    "glare": add_glare,
    "blur": add_blur,
}


def _draw_stain(rng: Generator, side: int) -> FloatArray:
    radius = side * rng.uniform(0.07, 0.13)
    return _draw_blob(rng, side, radius, radius * rng.uniform(0.2, 0.4))


def _draw_blob(rng: Generator, side: int, radius: float, edge_sigma: float) -> FloatArray:
    """Return the opacity of an irregular polygon near the center of a square."""
    angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)
    offsets = radius * rng.uniform(0.8, 1.2, (8, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    corners = (side * rng.uniform(0.4, 0.6, 2) + offsets).astype(np.int32)
    return apply_blur(cv2.fillPoly(np.zeros((side, side), np.uint8), [corners], 1), edge_sigma)


def _blend_color(
    surface: FloatArray, color: float | tuple[int, ...] | np.ndarray, opacity: FloatArray
) -> Change:
    blended = surface + opacity[..., None] * (np.asarray(color) - surface)
    return Change(blended.clip(0).astype(np.float32), opacity)
