"""Generate training samples: clean images, drawn scenes and augmented real photographs."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.canvas.geometry import (
    UNIT_SQUARE,
    Points,
    Size,
    compute_area,
    compute_homography,
    compute_side_lengths,
    transform_points,
    warp_pixels,
)
from artauth.canvas.network import INPUT_SIZE, ZOOM_FILL, ZOOM_MARGIN
from artauth.canvas.simulation.frames import create_unframed_painting, draw_frame
from artauth.canvas.simulation.scenes import (
    Scene,
    compose_page,
    compose_wall,
    degrade_photograph,
    distort_rectangle,
)
from artauth.canvas.simulation.textures import sample_color, sample_noise
from artauth.canvas.training.sources import GalleryPhotograph
from artauth.imaging.decoding import read_image
from artauth.imaging.reader import RgbArray

UNLABELED = 128
"""The mask value of pixels that may belong to a neighboring painting."""

_CLEAN_FRACTION = 0.25
_CLEAN_MASK_WEIGHT = 0.1
"""It is low because some reproductions have margins, and plain backgrounds resemble walls."""
_REAL_FRACTION = 0.4
_ZOOM_FRACTION = 0.4
_SOURCE_SIZE = 224
_REAL_CANVAS_SIDE = 180
_RENDER_SIZE = 2 * INPUT_SIZE


class Sample(NamedTuple):
    """The network's input, the canvas's coverage of each pixel, and each pixel's loss weight."""

    pixels: RgbArray
    mask: NDArray[np.float32]
    weights: NDArray[np.float32]


class SampleGenerator:
    """An endless, seeded source of samples. `photographs` may be empty."""

    def __init__(
        self,
        paintings: Sequence[Path],
        other_clean_images: Sequence[Path],
        photographs: Sequence[GalleryPhotograph],
        seed: int,
    ) -> None:
        self._paintings, self._other_clean_images = paintings, other_clean_images
        self._real_scenes = [*map(_convert_to_scene, photographs)]
        self._rng = np.random.default_rng(seed)

    def generate_sample(self) -> Sample:
        """Return the next sample."""
        rng = self._rng
        if rng.random() < _CLEAN_FRACTION:
            return self._generate_clean_sample()
        is_page = False
        if self._real_scenes and rng.random() < _REAL_FRACTION:
            scene = self._sample_real_scene()
        else:
            is_page = rng.random() < 0.3
            scene = self._sample_drawn_scene(is_page)
        is_zoomed = rng.random() < _ZOOM_FRACTION
        corners = self._sample_zoomed_view() if is_zoomed else self._sample_view(scene, is_page)
        pixels, mask, weights = _render_view(scene, corners)
        if rng.random() < (0.35 if is_page else 0.8):
            pixels = degrade_photograph(pixels, rng)
        pixels = self._vary_sharpness(pixels, rng.uniform(0, 1.5))
        if is_zoomed and rng.random() < 0.5:
            margins = rng.uniform(-0.15, ZOOM_MARGIN, 4) * [1, 1, -1, -1] + [0, 0, 1, 1]
            bounds = UNIT_SQUARE * (margins[2:] - margins[:2]) + margins[:2]
            is_outside = _draw_polygon((bounds + rng.normal(0, 0.01, (4, 2))) * INPUT_SIZE) == 0
            pixels[is_outside], mask[is_outside], weights[is_outside] = ZOOM_FILL, 0, 1
        flip = np.s_[:, :: rng.choice([-1, 1])]
        return Sample(pixels[flip], mask[flip], weights[flip])

    def _generate_clean_sample(self) -> Sample:
        rng, size = self._rng, (INPUT_SIZE, INPUT_SIZE)
        is_painting = rng.random() < 0.82
        paths = self._paintings if is_painting else self._other_clean_images
        pixels = self._sample_image(paths, size, 0 if rng.random() < 0.7 else rng.uniform(0, 0.25))
        if (
            not is_painting and rng.random() < 0.15
        ):  # Irregular specimens on a plain background, as on a slide.
            is_background = sample_noise(rng, size, (5, 5)) < rng.uniform(-0.7, 0.5)
            pixels[is_background] = sample_color(rng, saturation=(0, 0.05), value=(0.85, 1))
        if rng.random() < 0.4:
            pixels = degrade_photograph(pixels, rng)
        pixels = self._vary_sharpness(pixels, rng.uniform(-1, 0.4))
        ones = np.ones(size, np.float32)
        weights = ones * np.float32(_CLEAN_MASK_WEIGHT * is_painting)
        return Sample(pixels[:, :: rng.choice([-1, 1])], ones, weights)

    @staticmethod
    def _vary_sharpness(pixels: RgbArray, amount: float) -> RgbArray:
        """Apply an unsharp mask, so that resampling does not reveal which samples are scenes."""
        blurred = cv2.GaussianBlur(pixels, (3, 3), 0.7)
        return np.asarray(cv2.addWeighted(pixels, 1 + amount, blurred, -amount, 0), np.uint8)

    def _sample_image(self, paths: Sequence[Path], size: Size, max_inset: float) -> RgbArray:
        pixels = _read_source_image(paths[int(self._rng.integers(len(paths)))])
        insets = self._rng.uniform(max_inset / 3, max_inset, 4) * _SOURCE_SIZE
        left, top, right, bottom = insets.astype(int)
        crop = pixels[top : _SOURCE_SIZE - bottom, left : _SOURCE_SIZE - right]
        return np.asarray(cv2.resize(crop, size, interpolation=cv2.INTER_AREA), np.uint8)

    def _sample_painting(self, side: float) -> RgbArray:
        """Return a painting of a random shape, without any border that its reproduction has."""
        stretch = np.exp(self._rng.uniform(-0.25, 0.25))
        size = round(side * stretch), round(side / stretch)
        return self._sample_image(self._paintings, size, 0.12)

    def _sample_drawn_scene(self, is_page: bool) -> Scene:
        rng = self._rng
        painting = self._sample_painting(
            rng.uniform(170, 200) if is_page else rng.uniform(110, 160)
        )
        if rng.random() < (0.2 if is_page else 0.88):
            main = draw_frame(painting, rng, is_shaped=rng.random() < 0.1)
        else:
            main = create_unframed_painting(painting)
        if is_page:
            return compose_page(main, rng)
        if rng.random() < 0.6:
            return compose_wall(main, rng)
        return compose_wall(main, rng, lambda: self._sample_painting(rng.uniform(40, 120)))

    def _sample_real_scene(self) -> Scene:
        """Return a real photograph, usually with another painting in its frame."""
        rng = self._rng
        scene = self._real_scenes[rng.integers(len(self._real_scenes))]
        if rng.random() < 0.45:
            return scene
        painting = self._sample_painting(_REAL_CANVAS_SIDE)
        is_canvas = scene.mask == 255
        exposure = np.sqrt(scene.pixels[is_canvas].mean() / (painting.mean() + 1))
        painting = np.asarray(cv2.convertScaleAbs(painting, alpha=min(exposure, 1.2)), np.uint8)
        to_painting = compute_homography(scene.corners, UNIT_SQUARE * painting.shape[1::-1])
        warped = warp_pixels(painting, to_painting, (scene.mask.shape[1], scene.mask.shape[0]))
        pixels = cv2.copyTo(warped, is_canvas.astype(np.uint8), scene.pixels.copy())
        return scene._replace(pixels=np.asarray(pixels, np.uint8))

    def _sample_view(self, scene: Scene, is_page: bool) -> Points:
        """Return the main canvas's corners in a photograph, as fractions of its size."""
        rng = self._rng
        is_frontal = rng.random() < (0.75 if is_page else 0.2)
        strength = 0 if is_frontal else rng.choice([0.03, 0.08, 0.25], p=[0.55, 0.37, 0.08])
        width, height = compute_side_lengths(scene.corners)[:2]
        if rng.random() < (0.7 if is_page else 0.3):
            size = 1 - rng.uniform(0.06, 0.35) * rng.uniform(0.5, 1.3, 2)
            size[rng.integers(2)] = 1 if is_page and rng.random() < 0.3 else size.max()
        else:
            stretch = np.sqrt(width / height) * np.exp(rng.uniform(-0.3, 0.3))
            size = (rng.uniform(0.15, 0.8) * np.array([stretch, 1 / stretch])).clip(max=0.95)
        overshoot = 0.15 * (rng.random() < 0.25)
        offset = rng.triangular(-1, 0, 1, 2) * ((1 - size) / 2 + overshoot)
        return distort_rectangle(size, rng, float(strength)) + 0.5 + offset

    def _sample_zoomed_view(self) -> Points:
        """Return the corners in a view that was rectified with an inaccurate estimate."""
        rng = self._rng
        error = rng.choice([0.012, 0.035])
        margins = ZOOM_MARGIN + rng.normal(0, error, 4) + rng.normal(0, error)
        corners = UNIT_SQUARE * (1 - margins[:2] - margins[2:]) + margins[:2]
        return np.asarray(corners + rng.normal(0, error / 2, (4, 2)))


@cache
def _read_source_image(path: Path) -> RgbArray:
    return read_image(path, size=_SOURCE_SIZE)


def _draw_polygon(points: Points, size: Size = (INPUT_SIZE, INPUT_SIZE)) -> NDArray[np.uint8]:
    """Return a mask that is 255 in the quadrilateral `points`, without a bias at the edges."""
    square = np.full((1024, 1024), 255, np.uint8)
    to_square = compute_homography(points, UNIT_SQUARE * len(square))
    return warp_pixels(square, to_square, size, interpolation=cv2.INTER_NEAREST, fill=0)


def _convert_to_scene(photograph: GalleryPhotograph) -> Scene:
    """Label the main canvas, its frame and any plain wall. The rest is `UNLABELED`."""
    scale = min(1, _REAL_CANVAS_SIDE / np.sqrt(compute_area(photograph.corners)))
    pixels = cv2.resize(photograph.pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    corners, size = photograph.corners * scale, (pixels.shape[1], pixels.shape[0])
    edges = cv2.dilate(cv2.Canny(pixels, 30, 80), np.ones((9, 9), np.uint8))
    busy_regions = cv2.morphologyEx(edges, cv2.MORPH_CLOSE, np.ones((61, 61), np.uint8))
    mask = np.where(busy_regions, UNLABELED, 0).astype(np.uint8)
    frame = transform_points(compute_homography(UNIT_SQUARE, corners), UNIT_SQUARE * 1.6 - 0.3)
    mask[_draw_polygon(frame, size) > 0] = 0
    return Scene(np.asarray(pixels, np.uint8), mask | _draw_polygon(corners, size), corners)


def _render_view(scene: Scene, corners: Points) -> Sample:
    """Return the view of `scene` that has its main canvas at `corners`."""
    to_scene = compute_homography(corners * _RENDER_SIZE, scene.corners)

    def render_layer(layer: NDArray[np.uint8], fill: int | None) -> NDArray[np.uint8]:
        view = warp_pixels(layer, to_scene, (_RENDER_SIZE, _RENDER_SIZE), fill=fill)
        view_size = INPUT_SIZE, INPUT_SIZE
        return np.asarray(cv2.resize(view, view_size, interpolation=cv2.INTER_AREA), np.uint8)

    mask = render_layer((scene.mask == 255) * np.uint8(255), 0)
    weights = render_layer((scene.mask != UNLABELED) * np.uint8(255), None)
    return Sample(
        render_layer(scene.pixels, None),
        np.divide(mask, 255, dtype=np.float32),
        np.divide(weights, 255, dtype=np.float32),
    )
