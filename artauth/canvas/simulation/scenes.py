"""Compose paintings, frames and backgrounds into a frontal scene, and photograph it."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from artauth.canvas.geometry import (
    UNIT_SQUARE,
    Points,
    compute_homography,
    round_corners,
    warp_pixels,
)
from artauth.canvas.schemas import Corners
from artauth.canvas.simulation.backgrounds import draw_label, draw_page, draw_wall
from artauth.canvas.simulation.frames import FramedPainting, create_unframed_painting, draw_frame
from artauth.canvas.simulation.textures import (
    clip_to_uint8,
    sample_color,
    sample_noise,
    scale_brightness,
)
from artauth.imaging.reader import Box, RgbArray

_SCENE_SCALE = 2.8
"""The side of a scene, as a multiple of the main painting's long side."""


class Scene(NamedTuple):
    """`pixels`, a `mask` that is 255 on every canvas, and the main canvas's `corners`."""

    pixels: RgbArray
    mask: NDArray[np.uint8]
    corners: Points


def simulate_photograph(painting: RgbArray, rng: Generator) -> tuple[RgbArray, Corners]:
    """Return a simulated photograph of `painting` in a frame on a wall, and the canvas's corners.

    The canvas keeps about its resolution.
    """
    scene = compose_wall(draw_frame(painting, rng), rng)
    height, width = painting.shape[:2]
    size = round(width * rng.uniform(1.5, 2.3)), round(height * rng.uniform(1.5, 2.3))
    corners = distort_rectangle(np.array([width, height]), rng, 0.04) + np.divide(size, 2)
    corners += rng.uniform(-0.05, 0.05, 2) * size
    to_scene = compute_homography(corners, scene.corners)
    pixels = warp_pixels(scene.pixels, to_scene, size, interpolation=cv2.INTER_LANCZOS4)
    return pixels, round_corners(corners)


def distort_rectangle(size: NDArray[np.floating], rng: Generator, strength: float) -> Points:
    """Return a rectangle of `size` about the origin, with a random roll and perspective."""
    corners = UNIT_SQUARE - 0.5
    tilt = rng.normal(0, strength * np.array([2.5, 1.5])).clip(-0.5, 0.5)
    corners = corners * size / (1 + corners @ tilt)[:, None]
    roll = rng.normal(0, strength)
    rotation = np.array([[np.cos(roll), np.sin(roll)], [-np.sin(roll), np.cos(roll)]])
    return np.asarray(corners @ rotation)


def compose_wall(
    main: FramedPainting, rng: Generator, sample_neighbor: Callable[[], RgbArray] | None = None
) -> Scene:
    """Hang `main` in the middle of a wall, with a label and paintings from `sample_neighbor`."""
    side, box = _compute_scene_layout(main)
    scene = _create_scene(draw_wall((side, side), rng), main, box)
    occupied = np.zeros((side, side), bool)
    shadow = rng.normal([0, 0.012 * side], 0.008 * side).astype(int), rng.uniform(0, 0.6)

    def paste_if_free(item: FramedPainting, x: int, y: int, *, is_painting: bool = True) -> None:
        height, width = item.object_mask.shape
        area = np.s_[max(y - 2, 0) : max(y + height + 2, 0), max(x - 2, 0) : max(x + width + 2, 0)]
        if not occupied[area].any():
            occupied[area] = True
            if is_painting:
                _cast_shadow(scene.pixels, item, x + shadow[0][0], y + shadow[0][1], shadow[1])
            _paste(scene, item, x, y, is_painting=is_painting)

    paste_if_free(main, box.x, box.y)
    for _ in range(rng.integers(1, 5) if sample_neighbor else 0):
        assert sample_neighbor
        neighbor = draw_frame(sample_neighbor(), rng)
        height, width = neighbor.object_mask.shape
        gap, (x, y) = round(side * rng.uniform(0.01, 0.1)), rng.integers(side // 6, side // 2, 2)
        positions = [(box.x - gap - width, y), (box.x + box.width + gap, y)] * 2
        positions += [(x, box.y - gap - height), (x, box.y + box.height + gap)]
        paste_if_free(neighbor, *positions[rng.integers(6)])
    if rng.random() < 0.5:
        width, height = (side * rng.uniform(0.04, 0.12, 2)).astype(int) + 5
        gap, y = int(rng.integers(3, side // 12 + 4)), box.y + int(rng.integers(box.height))
        x = box.x + box.width + gap if rng.random() < 0.6 else box.x - gap - width
        paste_if_free(
            create_unframed_painting(draw_label((width, height), rng)), x, y, is_painting=False
        )
    return scene


def compose_page(main: FramedPainting, rng: Generator) -> Scene:
    """Print `main` in the middle of a page or a backdrop."""
    side, box = _compute_scene_layout(main)
    scene = _create_scene(draw_page((side, side), box, rng), main, box)
    _paste(scene, main, box.x, box.y, is_painting=True)
    return scene


def degrade_photograph(pixels: RgbArray, rng: Generator) -> RgbArray:
    """Return `pixels` with uneven light, glare, a color cast, blur, noise and JPEG artifacts."""
    height, width = pixels.shape[:2]
    light = sample_noise(rng, (width, height), (3, 3)) * rng.uniform(0, 0.22)
    pixels = scale_brightness(pixels, np.exp(light + rng.normal(-0.08, 0.2)).astype(np.float32))
    if rng.random() < 0.2:
        glare = np.zeros_like(pixels)
        start = rng.integers(0, (width, height))
        stop = start + rng.uniform(0.02, 0.25, 2) * width
        color = sample_color(rng, saturation=(0, 0.3), value=(0.2, 1)).tolist()
        cv2.rectangle(glare, start.tolist(), stop.astype(int).tolist(), color, cv2.FILLED)
        glare_size = (int(rng.integers(2, width // 6)),) * 2
        pixels = np.asarray(cv2.add(pixels, cv2.blur(glare, glare_size)), np.uint8)
    tone_curve = 255 * np.linspace(0, 1, 256) ** rng.lognormal(0.05, 0.22)
    pixels = np.asarray(cv2.LUT(pixels, clip_to_uint8(tone_curve)), np.uint8)
    saturation = 0 if rng.random() < 0.08 else rng.uniform(0.6, 1.3)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    haze = rng.uniform(0, 0.4) * (rng.random() < 0.25)
    mixing *= rng.lognormal(0, 0.09 * (saturation > 0), (3, 1)) * (1 - haze)
    pixels = np.asarray(cv2.transform(pixels, np.c_[mixing, [haze * 130] * 3]), np.uint8)
    if rng.random() < 0.3:
        pixels = np.asarray(cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.3, 1.1)), np.uint8)
    if rng.random() < 0.25:
        pixels = clip_to_uint8(pixels + rng.normal(0, rng.uniform(1, 6), (height, width, 1)))
    if rng.random() < 0.25:
        _, data = cv2.imencode(
            ".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 95))]
        )
        pixels = np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR), np.uint8)
    return pixels


def _compute_scene_layout(main: FramedPainting) -> tuple[int, Box]:
    """Return the side of the scene, and the box of `main` in it."""
    side = round(max(main.canvas_box[2:]) * _SCENE_SCALE)
    height, width = main.object_mask.shape
    return side, Box((side - width) // 2, (side - height) // 2, width, height)


def _create_scene(background: RgbArray, main: FramedPainting, box: Box) -> Scene:
    corners = UNIT_SQUARE * main.canvas_box[2:] + main.canvas_box[:2] + box[:2]
    return Scene(background, np.zeros(background.shape[:2], np.uint8), corners)


def _clip_to_scene(side: int, item: FramedPainting, x: int, y: int) -> tuple[Box, Box]:
    """Return the visible part of `item` at (x, y), in the scene's coordinates and in its own."""
    height, width = item.object_mask.shape
    left, right, top, bottom = np.clip([x, x + width, y, y + height], 0, side).tolist()
    box = Box(left, top, right - left, bottom - top)
    return box, box._replace(x=max(left - x, 0), y=max(top - y, 0))


def _paste(scene: Scene, item: FramedPainting, x: int, y: int, *, is_painting: bool) -> None:
    target, source = _clip_to_scene(len(scene.pixels), item, x, y)
    if target.width and target.height:
        mask = item.object_mask[source.slices].astype(np.uint8)
        cv2.copyTo(item.pixels[source.slices], mask, scene.pixels[target.slices])
        scene.mask[target.slices][item.canvas_mask[source.slices]] = 255 * is_painting


def _cast_shadow(wall: RgbArray, item: FramedPainting, x: int, y: int, darkness: float) -> None:
    target, source = _clip_to_scene(len(wall), item, x, y)
    if target.width and target.height:
        mask = item.object_mask[source.slices].astype(np.float32)
        soft_mask = cv2.blur(mask, (len(wall) // 60 + 1,) * 2, borderType=cv2.BORDER_CONSTANT)
        gain = np.asarray(1 - darkness * soft_mask, np.float32)
        wall[target.slices] = scale_brightness(wall[target.slices], gain)
