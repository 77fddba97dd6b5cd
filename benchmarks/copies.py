"""Simulated copies and photographs of a picture, for the search and duplicate benchmarks."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from numpy.random import Generator

from artauth.features.homography import get_corners
from artauth.imaging.reader import RgbArray


def mirror_picture(pixels: RgbArray, rng: Generator) -> RgbArray:
    """Flip `pixels` horizontally or vertically."""
    return np.flip(pixels, rng.integers(2)).copy()


def rotate_picture(pixels: RgbArray, rng: Generator) -> RgbArray:
    """Rotate by a multiple of 90 degrees, or by any angle onto a black or white background."""
    if rng.random() < 0.5:
        return np.rot90(pixels, rng.integers(1, 4)).copy()
    matrix = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), 1)
    corners = get_corners(pixels.shape) @ matrix[:, :2].T
    matrix[:, 2] = -corners.min(axis=0)
    size = np.ptp(corners, axis=0).astype(int).tolist()
    return cv2.warpAffine(pixels, matrix, size, borderValue=[255 * int(rng.integers(2))] * 3)


def add_border(pixels: RgbArray, rng: Generator) -> RgbArray:
    """Add a white, gray or black border of 3% to 35% on each side."""
    widths = (rng.uniform(0.03, 0.35, 4) * min(pixels.shape[:2])).astype(int).tolist()
    color = [int(rng.choice([0, 128, 255]))] * 3
    return cv2.copyMakeBorder(pixels, *widths, cv2.BORDER_CONSTANT, value=color)


def add_frame(pixels: RgbArray, rng: Generator) -> RgbArray:
    """Add one of three ornamented gilt frames, so that unrelated pictures share a frame."""
    style = np.random.default_rng(rng.integers(3))
    height, width = pixels.shape[:2]
    margin = round(style.uniform(0.08, 0.2) * min(height, width))
    y, x = np.indices((height + 2 * margin, width + 2 * margin))
    depth = np.minimum(np.minimum(x, x[:, ::-1]), np.minimum(y, y[::-1])) / margin
    ornament = cv2.resize(style.normal(0, 0.2, (48, 48)), x.shape[::-1], None, 0, 0, 2)
    shade = 0.65 + 0.2 * np.sin(depth * style.uniform(8, 16)) + ornament
    framed = (shade[..., None] * (215, 170, 80)).clip(0, 255).astype(np.uint8)
    framed[margin:-margin, margin:-margin] = pixels
    return framed


def crop_area(pixels: RgbArray, rng: Generator, area_fraction: float) -> RgbArray:
    """Return a random rectangle with `area_fraction` of the area of `pixels`."""
    exponent = rng.uniform(0.42, 0.58)
    height, width = (pixels.shape[:2] * area_fraction ** np.array([exponent, 1 - exponent])).round()
    top, left = (rng.random(2) * (pixels.shape[:2] - np.array([height, width]))).astype(int)
    return pixels[top : top + int(height), left : left + int(width)].copy()


def convert_to_monochrome(pixels: RgbArray, rng: Generator) -> RgbArray:
    """Mix the channels with random weights, as an old photographic plate does."""
    return np.repeat((pixels @ rng.dirichlet([3, 3, 3])).astype(np.uint8)[..., None], 3, axis=2)


def degrade_picture(pixels: RgbArray, rng: Generator) -> RgbArray:
    """Resize, change the tone and tint, and compress as a JPEG."""
    scale = rng.uniform(0.7, 1.3)
    resized = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    curve = (np.arange(256)[:, None] / 255) ** rng.uniform(0.7, 1.4) * rng.uniform(215, 255, 3)
    graded = cv2.LUT(resized, curve.astype(np.uint8)[None])
    _, jpeg = cv2.imencode(".jpg", graded, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 90))])
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR)


def photograph_wall(paintings: Sequence[RgbArray], rng: Generator) -> RgbArray:
    """Return an oblique photograph of framed `paintings` side by side, with a reflection."""
    cell_size = 600
    wall = np.full((cell_size, cell_size * len(paintings), 3), rng.integers(60, 220, 3), np.uint8)
    for index, painting in enumerate(paintings):
        framed = add_frame(painting, rng)
        scale = rng.uniform(0.5, 0.9) * cell_size / max(framed.shape)
        framed = cv2.resize(framed, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        top, left = (cell_size - np.array(framed.shape[:2])) // 2 + (0, index * cell_size)
        wall[top : top + framed.shape[0], left : left + framed.shape[1]] = framed
    width, height = 1600, 1200
    scale = min(width / wall.shape[1], height / cell_size)
    yaw, roll = rng.uniform(-0.8, 0.8), rng.uniform(-0.15, 0.15)
    x, y = (get_corners(wall.shape) - np.array(wall.shape[1::-1]) / 2).T * scale
    projected = (x * np.cos(yaw) + 1j * y) / (1 + x * np.sin(yaw) / (1.5 * width))
    projected = projected * np.exp(1j * roll) + complex(width, height) / 2
    target = np.stack([projected.real, projected.imag], axis=1)
    matrix = cv2.getPerspectiveTransform(get_corners(wall.shape).astype("f4"), target.astype("f4"))
    photograph = cv2.warpPerspective(wall, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    reflection = cv2.resize((120 * rng.random((4, 5)) ** 4).astype(np.uint8), (width, height))
    return cv2.add(cv2.GaussianBlur(photograph, (0, 0), 1.5), cv2.merge([reflection] * 3))


COPY_KINDS: dict[str, Callable[[RgbArray, Generator], RgbArray]] = {
    "mirrored": mirror_picture,
    "rotated": rotate_picture,
    "bordered": add_border,
    "framed": add_frame,
    "monochrome": convert_to_monochrome,
    "cropped": lambda pixels, rng: crop_area(pixels, rng, rng.uniform(0.5, 0.9)),
    "detail": lambda pixels, rng: crop_area(pixels, rng, rng.uniform(0.2, 0.5)),
    "tenth": lambda pixels, rng: crop_area(pixels, rng, 0.1),
}
