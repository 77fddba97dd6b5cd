"""Generate lines that are not cracks: engraving, outlines, twigs, brush marks and canvas weave.

Each function returns a square map of ink, from 0 to 1, with lines of about 2 to 6 pixels.
"""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from artauth.craquelure.filters import FloatArray, GrayArray, apply_blur
from artauth.craquelure.simulation.surfaces import generate_smooth_noise

type _Points = NDArray[np.complexfloating]
"""Points as x + yj."""

_SUBPIXEL_BITS = 4


def generate_engraving(rng: Generator, side: int) -> FloatArray:
    """Return overlapping outlined shapes, each blank, hatched, cross-hatched or scribbled."""
    hatchings = [_generate_hatching(rng, side) for _ in range(4)]
    scribbles = generate_outlines(rng, side, density=6)
    fills = [*hatchings, np.maximum(*hatchings[:2]), scribbles, np.zeros_like(scribbles)]
    fill_probabilities = rng.dirichlet([1, 1, 1, 1, 1, 1, 3])
    fill_indices, outlines = _draw_shapes(rng, side, rng.uniform(20, 70), fill_probabilities)
    return np.asarray(np.maximum(np.choose(fill_indices, fills), outlines / 255), np.float32)


def generate_figures(rng: Generator, side: int) -> FloatArray:
    """Return the contours of overlapping shapes. Like cracks, they end where they meet another."""
    _, outlines = _draw_shapes(rng, side, rng.uniform(45, 150), np.ones(1))
    return _add_pencil_grain(rng, outlines)


def generate_outlines(rng: Generator, side: int, *, density: float = 0) -> FloatArray:
    """Return curves, loops and zigzags of a pen, some of them retraced.

    `density` is the number of strokes per 100 x 100 pixels. The default is random.
    """
    canvas = np.zeros((side, side), np.uint8)
    density = density or np.exp(rng.uniform(-0.7, 2))
    thickness, turn_std = int(rng.integers(1, 5)), rng.uniform(0.3, 1.5)
    end_point = _sample_point(rng, side)
    for _ in range(int(density * (side / 100) ** 2)):
        angles = rng.uniform(0, 7) + rng.normal(0, turn_std, rng.integers(2, 9)).cumsum()
        steps = rng.uniform(8, 70) / np.sqrt(density) * np.exp(1j * angles)
        start_point = end_point if rng.random() < 0.4 else _sample_point(rng, side)
        points = start_point + np.r_[0, steps.cumsum()]
        for repeat_index in range(rng.choice([1, 1, 1, 2, 3])):
            jittered = points + repeat_index * (rng.normal(0, 3, (len(points), 2)) @ [1, 1j])
            curve = _interpolate_curve(jittered) if rng.random() < 0.85 else jittered
            _draw_curve(canvas, curve, thickness + int(rng.integers(2)))
        end_point = points[rng.integers(len(points))]
    return _add_pencil_grain(rng, canvas)


def generate_twigs(rng: Generator, side: int) -> FloatArray:
    """Return trees whose branches fork at acute angles, taper, and cross each other."""
    canvas = np.zeros((side, side), np.uint8)
    fork_angle, length = rng.uniform(0.3, 0.7), rng.uniform(50, 120)
    branches = [
        (_sample_point(rng, side), rng.normal(0, 0.5), 5)
        for _ in range(int(rng.uniform(0.2, 0.7) * (side / length) ** 2) + 1)
    ]
    while branches:
        start_point, angle, depth = branches.pop()
        angles = angle + rng.normal(0, 0.2, 3).cumsum()
        steps = length * (depth + 1) / 18 * np.exp(1j * angles)
        points = start_point + np.r_[0, steps.cumsum()]
        _draw_curve(canvas, _interpolate_curve(points), max(1, round(depth**1.3)))
        if depth:
            branches.append((points[-1], angles[-1], depth - 1))
            fork = rng.choice([-1, 1]) * fork_angle
            branches.append((points[rng.integers(1, 4)], angles[-1] + fork, depth - 1))
    return np.asarray(canvas / 255, np.float32)


def generate_brush_marks(rng: Generator, side: int) -> FloatArray:
    """Return overlapping strokes, each with the parallel grooves of its bristles."""
    canvas = np.zeros((side, side), np.uint8)
    stroke_length, angle_std = rng.uniform(30, 120), rng.uniform(0.2, 2)
    for _ in range(int(2 * (side / stroke_length) ** 2)):
        angles = rng.normal(0, angle_std) + rng.normal(0, 0.3, 3).cumsum()
        steps = stroke_length / 2 * np.exp(1j * angles)
        curve = _interpolate_curve(_sample_point(rng, side) + np.r_[0, steps.cumsum()])
        for offset in rng.uniform(1.5, 4, rng.integers(4, 16)).cumsum():
            groove = curve[rng.integers(6) : -rng.integers(1, 8)] + 1j * offset * steps[1] / abs(
                steps[1]
            )
            _draw_curve(canvas, groove, 2, int(rng.integers(256)))
    return np.asarray(canvas / 255, np.float32)


def generate_weave(rng: Generator, side: int) -> FloatArray:
    """Return the gaps between the uneven threads of a plain-weave canvas."""
    period = rng.uniform(6, 22)
    warp_phase, weft_phase = (
        np.pi * coordinates / period / rng.uniform(0.8, 1.25)
        + rng.uniform(0.2, 0.9) * generate_smooth_noise(rng, side, side, *cell_size)
        for coordinates, cell_size in zip(
            np.mgrid[:side, :side], [(90, 2 * period), (2 * period, 90)], strict=True
        )
    )
    gaps = 1 - np.abs(np.sin(warp_phase) * np.sin(weft_phase)) ** rng.uniform(0.3, 1)
    gaps += rng.uniform(0, 0.5) * np.sin(warp_phase) * np.sin(weft_phase)
    wear = 0.7 + 0.25 * generate_smooth_noise(rng, side, side, rng.uniform(5, 40))
    return np.asarray((gaps * wear).clip(0, 1), np.float32)


DRAWING_GENERATORS: dict[str, Callable[[Generator, int], FloatArray]] = {
    "engraving": generate_engraving,
    "outlines": generate_outlines,
    "figures": generate_figures,
    "twigs": generate_twigs,
    "brush marks": generate_brush_marks,
    "weave": generate_weave,
}


def _draw_shapes(
    rng: Generator, side: int, base_size: float, fill_probabilities: NDArray[np.float64]
) -> tuple[GrayArray, GrayArray]:
    """Return the index of each pixel's fill, and the visible outlines, of overlapping shapes."""
    fill_indices, outlines = np.zeros((2, side, side), np.uint8)
    thickness = int(rng.integers(1, 4))
    for _ in range(int(3 * (side / base_size) ** 2)):
        radii = base_size * np.exp(rng.normal(0, 0.5) + rng.normal(0, 0.45, 8))
        points = radii * np.exp(2j * np.pi * np.arange(8) / 8)
        shape = (points.real + 1j * rng.uniform(0.15, 1) * points.imag) * 1j ** rng.uniform(0, 4)
        contour = _interpolate_curve(np.r_[shape, shape[0]] + _sample_point(rng, side))
        fill_index = int(rng.choice(len(fill_probabilities), p=fill_probabilities))
        for canvas, value in (fill_indices, fill_index), (outlines, 0):
            cv2.fillPoly(canvas, [np.c_[contour.real, contour.imag].astype(np.int32)], value)
        _draw_curve(outlines, contour, thickness + int(rng.integers(2)))
    return fill_indices, outlines


def _add_pencil_grain(rng: Generator, canvas: GrayArray) -> FloatArray:
    """Return the ink of `canvas` with uneven pressure, the paper's grain, and a faint sketch."""
    side = len(canvas)
    ink = apply_blur(canvas, rng.uniform(0.3, 1.2)) / 255
    ink *= 1 - rng.uniform(0, 0.3) * np.abs(generate_smooth_noise(rng, side, side, 20))
    ink += rng.choice([0, 0.15]) * np.roll(ink, rng.integers(-6, 7, 2), (0, 1))
    ink *= 1 + rng.uniform(0, 0.35) * generate_smooth_noise(rng, side, side, rng.uniform(1.5, 3))
    return np.asarray(ink.clip(0, 1), np.float32)


def _generate_hatching(rng: Generator, side: int) -> FloatArray:
    """Return curved parallel lines that swell, thin and break."""
    y, x = np.mgrid[:side, :side].astype(np.float32)
    angle, period = rng.uniform(0, np.pi), rng.uniform(5, 14)
    distances = np.cos(angle) * x + np.sin(angle) * y
    distances += rng.uniform(2, 16) * generate_smooth_noise(rng, side, side, 70)
    distances += rng.uniform(0, 0.8) * generate_smooth_noise(rng, side, side, 8)
    threshold = rng.uniform(0.1, 0.8) + 0.35 * generate_smooth_noise(rng, side, side, 30)
    return apply_blur(np.sin(2 * np.pi / period * distances) > threshold.clip(-0.3), 0.5)


def _sample_point(rng: Generator, side: int) -> complex:
    return complex(*rng.uniform(0, side, 2))


def _interpolate_curve(points: _Points) -> _Points:
    """Return a spline through the complex `points`, with 8 samples for each."""
    return _get_spline_basis(len(points)) @ points


@cache
def _get_spline_basis(point_count: int) -> NDArray[np.float64]:
    spline = CubicSpline(np.arange(point_count), np.eye(point_count))
    return np.asarray(spline(np.linspace(0, point_count - 1, 8 * point_count)))


def _draw_curve(canvas: GrayArray, points: _Points, thickness: int, ink: int = 255) -> None:
    path = (np.c_[points.real, points.imag] * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.polylines(canvas, [path], False, ink, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
