"""Generate synthetic landscapes in a few styles, for the demo and for tests."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from artauth.imaging.reader import RgbArray
from artauth.io.storage import StoragePath


class Style(NamedTuple):
    """Hex colors from sky to foreground, a stroke's size in pixels and its angle's deviation."""

    palette: tuple[str, ...]
    stroke_length: int
    stroke_width: int
    angle_deviation: float


STYLES = {
    "synthetic-dabs": Style(("a9cbe3", "f3ead2", "8fb58a", "5d8f6b", "d9b66a"), 4, 5, 3.0),
    "synthetic-dusk": Style(("2b2238", "c9703a", "5a3428", "33221d", "1c1512"), 26, 7, 0.08),
    "synthetic-swirls": Style(("1f3f7a", "6f9fd0", "e0b93c", "3f6b3a", "b9822a"), 18, 2, 0.7),
}


def generate_painting(style: Style, seed: int, *, width: int = 480, height: int = 360) -> RgbArray:
    """Return a landscape in `style`, whose hills, sun and trees are positioned by `seed`."""
    rng = np.random.default_rng(seed)
    sky, glow, *lands = (np.array(list(bytes.fromhex(code)), float) for code in style.palette)
    y, x = np.mgrid[:height, :width] / np.array([height, width])[:, None, None]
    sun = np.exp(-np.hypot(x - rng.uniform(), y - rng.uniform(0.05, 0.4)) * 5)[..., None]
    scene = sky + (glow - sky) * sun
    for land, level in zip(lands, np.sort(rng.uniform(0.25, 0.9, len(lands))), strict=True):
        waves = sum(np.sin(k * 3 * x[0] + rng.uniform(0, 7)) / k for k in (1, 2, 5))
        scene[y > level + 0.09 * waves] = land * rng.uniform(0.8, 1.15)
    for _ in range(rng.integers(4, 9)):
        tree_x, tree_y, radius = rng.uniform((0, 0.2, 0.03), (1, 1, 0.12))
        tree = np.hypot((x - tree_x) * 1.8, y - tree_y) < radius
        scene[tree] = lands[rng.integers(len(lands))] * rng.choice([0.45, 1.4])

    canvas: RgbArray = scene.clip(0, 255).astype(np.uint8)
    for _ in range(3 * width * height // (style.stroke_length * style.stroke_width + 20)):
        center = rng.integers((width, height))
        angle = rng.normal(0, style.angle_deviation) + style.angle_deviation * np.sin(
            center[0] / 40
        )
        half_stroke = style.stroke_length / 2 * np.array([np.cos(angle), np.sin(angle)])
        color = scene[center[1], center[0]] * rng.normal(1, 0.07) + rng.normal(0, 5, 3)
        ends = (
            (center - half_stroke).astype(int).tolist(),
            (center + half_stroke).astype(int).tolist(),
        )
        cv2.line(canvas, *ends, color.tolist(), style.stroke_width, cv2.LINE_AA)
    return canvas


def write_collection(output_directory: Path, *, works_per_style: int = 8) -> None:
    """Write a subdirectory per style, and two near-duplicates. Existing files are kept."""
    for seed, name in enumerate([*STYLES] * works_per_style):
        write_image_if_missing(
            output_directory / name / f"landscape-{seed:02}.jpg",
            partial(generate_painting, STYLES[name], seed),
        )
    dabs, dusk, swirls = STYLES
    write_image_if_missing(
        output_directory / dabs / "rephotographed.jpg",
        lambda: _crop_and_tint(generate_painting(STYLES[dabs], 0)),
    )
    write_image_if_missing(
        output_directory / dusk / "misattributed.jpg",
        lambda: _crop_and_tint(generate_painting(STYLES[swirls], 2)),
    )


def write_image_if_missing(file: Path, generate_pixels: Callable[[], RgbArray]) -> Path:
    """Write the result of `generate_pixels` to `file` unless it exists, and return `file`."""
    if not (path := StoragePath.from_uri(file)).exists():
        with path.write_atomically() as temporary_path:
            Image.fromarray(generate_pixels()).save(temporary_path, quality=90)
    return file


def _crop_and_tint(pixels: RgbArray) -> RgbArray:
    return np.asarray(pixels[6:-4, 8:-6] * np.array([0.95, 0.9, 0.78]), np.uint8)
