"""What surrounds a painting: gallery walls, printed pages, labels and color charts."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from artauth.canvas.geometry import Size
from artauth.canvas.simulation.textures import (
    clip_to_uint8,
    sample_color,
    sample_noise,
    scale_brightness,
)
from artauth.imaging.reader import Box, RgbArray


def draw_wall(size: Size, rng: Generator) -> RgbArray:
    """Return a painted, papered, wooden or brick wall, with rails, paneling and a floor."""
    width, height = size
    is_pale = rng.random() < 0.45
    color = sample_color(rng, (0, 1), (0, 0.15), (0.6, 1)) if is_pale else sample_color(rng)
    wall = _create_solid_image(size, color.tolist())
    if rng.random() < 0.15:
        pitch_x, pitch_y = rng.integers(height // 40 + 2, height // 4 + 3, 2)
        joint = clip_to_uint8(color * rng.uniform(0.6, 1.3))
        wall[:, ::pitch_x] = joint
        wall[:: pitch_y if rng.random() < 0.5 else height] = joint
    if rng.random() < 0.5:
        top = round(height * rng.uniform(0.66, 0.85))
        color = sample_color(rng, saturation=(0, 0.3)) if rng.random() < 0.5 else color
        wall[top:] = color
        for y in *rng.integers(top, height, rng.integers(6)), top, rng.integers(height // 4):
            wall[y : y + rng.integers(1, 5)] = clip_to_uint8(color * rng.uniform(0.5, 1.2))
        pitch = round(width * rng.uniform(0.15, 0.4))
        for x in range(0, width * int(rng.random() < 0.5), pitch):
            corner = x + pitch * 4 // 5, top + height // 8
            cv2.rectangle(wall, (x, top + height // 30), corner, (color * 0.7).tolist(), 2)
        floor = round(height * rng.uniform(0.85, 1.1))
        wall[floor:] = sample_color(rng, (0.04, 0.12), (0, 0.7))
    if rng.random() < 0.2:
        x = round(width * rng.uniform(0.7, 0.95))
        wall[:, x : x + rng.integers(3, width // 3)] = sample_color(rng)
    cell_counts = np.exp(rng.uniform(1.5, 5.3, 2)).astype(int)
    texture = sample_noise(rng, size, (cell_counts[0], cell_counts[1]))
    return scale_brightness(wall, 1 + texture * min(0.2, rng.exponential(0.03)))


def draw_page(size: Size, canvas_box: Box, rng: Generator) -> RgbArray:
    """Return a page, a screen or a studio backdrop, with text or a chart beside `canvas_box`."""
    colors = [[255.0] * 3, [0.0] * 3, [rng.uniform(10, 250)] * 3, sample_color(rng).tolist()]
    paper = sample_color(rng, (0.08, 0.17), (0, 0.2), (0.8, 1)).tolist()
    color = [*colors, paper][rng.choice(5, p=[0.27, 0.15, 0.2, 0.08, 0.3])]
    page = _create_solid_image(size, color)
    x, y, width, height = canvas_box
    if rng.random() < 0.5:
        line_height = max(5, round(height * rng.uniform(0.035, 0.09)))
        top = y + height + round(line_height * rng.uniform(0.3, 1.5))
        for area in page[top : top + line_height * rng.integers(1, 9), x:], page[: max(y - 5, 0)]:
            _draw_text(area[:, : width + x // 2], line_height, sum(color) > 300, rng)
            if rng.random() < 0.6:
                break
    for _ in range(rng.choice(3, p=[0.45, 0.45, 0.1])):
        length = round(min(width, height) * rng.uniform(0.3, 1))
        chart = _draw_color_chart(length, rng)
        gap, is_before = round(length * rng.uniform(0, 0.08)), rng.random() < 0.35
        if rng.random() < 0.55:
            top = y - gap - len(chart) if is_before else y + height + gap
            left = x + int(rng.integers(width - length + 1))
        else:
            chart = chart.swapaxes(0, 1)
            left = x - gap - chart.shape[1] if is_before else x + width + gap
            top = y + int(rng.integers(height - length + 1))
        area = page[max(top, 0) : top + len(chart), max(left, 0) : left + chart.shape[1]]
        area[:] = chart[: area.shape[0], : area.shape[1]]
    return page


def draw_label(size: Size, rng: Generator) -> RgbArray:
    """Return a wall label."""
    label = _create_solid_image(
        size, sample_color(rng, saturation=(0, 0.2), value=(0.5, 1)).tolist()
    )
    _draw_text(label[2:-2, 2:-2], max(4, size[1] // 6), True, rng)
    return label


def _create_solid_image(size: Size, color: list[float]) -> RgbArray:
    return np.repeat(np.full((1, size[0], 3), color, np.uint8), size[1], axis=0)


def _draw_text(area: RgbArray, line_height: int, is_dark: bool, rng: Generator) -> None:
    if not area.size:
        return
    alphabet, color = [*string.ascii_lowercase, *" " * 6], (30 if is_dark else 230,) * 3
    for y in range(line_height, len(area) + 1, line_height):
        text = "".join(rng.choice(alphabet, rng.integers(10, 60)))
        cv2.putText(area, text, (0, y - 1), cv2.FONT_HERSHEY_SIMPLEX, line_height / 32, color)


def _draw_color_chart(length: int, rng: Generator) -> RgbArray:
    """Return a grid of color and gray patches, `length` pixels wide."""
    row_count, column_count = [(1, 8), (1, 12), (2, 9), (2, 14), (4, 6), (1, 18)][rng.integers(6)]
    patches = np.array(
        [sample_color(rng, (0, 1), (0.4, 1), (0.4, 1)) for _ in range(row_count * column_count)],
        np.uint8,
    ).reshape(row_count, column_count, 3)
    if rng.random() < (0.7 if row_count > 1 else 0.3):
        patches[-1] = np.linspace(245, 15, column_count)[:, None]
    length = max(length, column_count)
    height = max(4, round(length * min(0.5, row_count / column_count * rng.uniform(0.8, 1.4))))
    chart = cv2.resize(patches, (length, height), interpolation=cv2.INTER_NEAREST)
    if rng.random() < 0.6:
        chart[:, np.linspace(0, length - 1, column_count + 1).astype(int)] = 20
        chart[np.linspace(0, height - 1, row_count + 1).astype(int)] = 20
    return np.asarray(chart, np.uint8)
