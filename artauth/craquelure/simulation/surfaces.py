"""Generate synthetic cracks and paint, for which the ground truth is known.

Tests and benchmarks depend on the exact pixels of each seed, and so on the order of random draws.
"""

import cv2
import numpy as np
from numpy.random import Generator

from artauth.craquelure.filters import FloatArray, GrayArray, apply_blur

_SUBPIXEL_BITS = 4


def generate_crack_network(
    rng: Generator, height: int, width: int, *, spacing: float
) -> FloatArray:
    """Return a map, from 0 to 1, of cracks that are about `spacing` pixels apart.

    Each crack grows in two directions from a random point. As in real paint, it ends where it meets
    an earlier crack.
    """
    canvas = np.zeros((height, width), np.uint8)
    grain_angle, aligned_fraction = rng.uniform(0, np.pi), rng.uniform(0, 1)
    drift_std, jitter_std = rng.uniform(0.04, 0.2), rng.uniform(0.05, 0.45)
    step_count = int(2 * spacing)
    crack_count = int(1.6 * height * width / spacing**2) + 1
    is_aligned = rng.random(crack_count) < aligned_fraction
    grid_angles = grain_angle + np.pi / 2 * rng.integers(2, size=crack_count)
    aligned_angles = grid_angles + rng.normal(0, 0.15, crack_count)
    start_angles = np.where(is_aligned, aligned_angles, rng.uniform(0, np.pi, crack_count))
    start_points = rng.uniform(0, (width, height), (crack_count, 2))
    for start_point, start_angle in zip(start_points, start_angles, strict=True):
        drift = rng.normal(0, drift_std, (2, step_count)).cumsum(axis=1)
        angle_offsets = drift + rng.normal(0, jitter_std, (2, step_count))
        angles = start_angle + angle_offsets + [[0], [np.pi]]
        directions = np.stack([np.cos(angles), np.sin(angles)], axis=2)
        branches = start_point + 2 * directions.cumsum(axis=1)  # (2, step_count, xy)
        x, y = branches.clip(0, (width - 1, height - 1)).astype(int).transpose(2, 0, 1)
        if canvas[max(0, y[0, 0] - 4) : y[0, 0] + 5, max(0, x[0, 0] - 4) : x[0, 0] + 5].any():
            continue  # It would start within 4 pixels of another crack.
        is_on_crack = canvas[y, x] > 0
        lengths = np.where(is_on_crack.any(axis=1), is_on_crack.argmax(axis=1) + 1, step_count)
        path = np.concatenate([branches[0, : lengths[0]][::-1], branches[1, : lengths[1]]])
        points = [(path * 2**_SUBPIXEL_BITS).astype(np.int32)]
        thickness = 2 if lengths.sum() > step_count and rng.random() < 0.1 else 1
        intensity = int(rng.integers(130, 256))
        cv2.polylines(canvas, points, False, intensity, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
    return np.asarray(canvas / np.float32(255), np.float32)


def generate_smooth_noise(
    rng: Generator, height: int, width: int, cell_width: float, cell_height: float | None = None
) -> FloatArray:
    """Return Gaussian noise with a standard deviation near 1, interpolated from a coarse grid.

    The grid's cells are in pixels. They are square unless `cell_height` is passed.
    """
    grid_shape = int(height / (cell_height or cell_width)) + 2, int(width / cell_width) + 2
    noise = rng.standard_normal(grid_shape, np.float32)
    return np.asarray(cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC), np.float32)


def generate_brushwork(rng: Generator, side: int) -> FloatArray:
    """Return a square painting without cracks, in log brightness.

    It has shapes and strokes with sharp and blurred edges, and patches of canvas and brush texture.
    """

    def sample_noise(cell_width: float, cell_height: float | None = None) -> FloatArray:
        return generate_smooth_noise(rng, side, side, cell_width, cell_height)

    def sample_patch_weights(max_weight: float) -> FloatArray:
        return np.asarray(max_weight * (sample_noise(90) - 0.4).clip(0, 1))

    sharp = (_draw_shapes(rng, side).astype(np.float32) - 128) / 70
    blur_weights = (0.5 + sample_noise(60)).clip(0, 1)
    painting = sharp + blur_weights * (apply_blur(sharp, 2) - sharp)

    y, x = np.mgrid[:side, :side] * (2 * np.pi / rng.uniform(3, 9))
    weave = np.sin(x + sample_noise(25)) * np.sin(y + sample_noise(25))
    bristle_marks = sample_noise(rng.uniform(10, 40), rng.uniform(1.2, 3))
    stipple = sample_noise(rng.uniform(1.5, 4))
    for texture, max_weight in (weave, 0.1), (bristle_marks, 0.1), (stipple, 0.25):
        painting = painting + sample_patch_weights(max_weight) * texture
    return np.asarray(painting, np.float32)


def generate_cracked_surface(seed: int, height: int, width: int) -> GrayArray:
    """Return plain paint with a crack pattern that is unique to `seed`, for demos and tests."""
    rng = np.random.default_rng(seed)
    network = generate_crack_network(rng, height, width, spacing=rng.uniform(16, 30))
    cracks = apply_blur(network, 0.6)
    coarse_noise = generate_smooth_noise(rng, height, width, 70)
    fine_noise = generate_smooth_noise(rng, height, width, 2.5)
    paint = 0.06 * coarse_noise + 0.02 * fine_noise
    brightness = rng.uniform(110, 190) * np.exp(paint - rng.uniform(0.4, 0.7) * cracks)
    return np.asarray(brightness.clip(0, 255), np.uint8)


def add_crack(
    gray: GrayArray, start: tuple[int, int], end: tuple[int, int]
) -> tuple[GrayArray, FloatArray]:
    """Return `gray` with a dark crack from `start` to `end` (x, y), and its map from 0 to 1."""
    line = cv2.line(np.zeros(gray.shape, np.uint8), start, end, 255, 1, cv2.LINE_AA)
    crack_map = apply_blur(line / 255, 0.6)
    return (gray * (1 - 0.75 * crack_map)).astype(np.uint8), crack_map


def _draw_shapes(rng: Generator, side: int) -> GrayArray:
    """Return a square of random polygons and curved strokes, drawn from largest to smallest."""
    canvas = np.full((side, side), 128, np.uint8)
    base_intensity = 128 + 30 * generate_smooth_noise(rng, side, side, 150)
    sizes = np.exp(rng.uniform(np.log(3), np.log(110), rng.integers(150, 2500)))
    for size in np.sort(sizes)[::-1]:
        center = rng.integers(side, size=2)
        intensity_offset = rng.normal(0, rng.choice([8, 35]))
        intensity = float(np.clip(base_intensity[center[1], center[0]] + intensity_offset, 0, 255))
        if rng.random() < 0.5:
            corners = center + size * rng.normal(0, 0.5, (rng.integers(3, 7), 2))
            cv2.fillPoly(canvas, [corners.astype(np.int32)], intensity, cv2.LINE_AA)
        else:
            angles = rng.uniform(0, 7) + rng.normal(0, 0.2) * np.arange(8)
            path = center + size / 5 * np.c_[np.cos(angles), np.sin(angles)].cumsum(axis=0)
            thickness = int(max(2 + size / 15, size * rng.uniform(0.05, 0.3)))
            cv2.polylines(canvas, [path.astype(np.int32)], False, intensity, thickness, cv2.LINE_AA)
    return canvas
