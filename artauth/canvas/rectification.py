"""Present the canvas in a photograph as an image of its own, which is decoded on demand."""

from itertools import product

import cv2
import numpy as np

from artauth.canvas.geometry import (
    UNIT_SQUARE,
    Homography,
    Size,
    compute_homography,
    create_scaling,
    estimate_canvas_size,
    transform_points,
    warp_pixels,
)
from artauth.canvas.schemas import Corners
from artauth.imaging.reader import Box, BoxReader, ImageReader, RgbArray

_CHUNK_SIDE = 1024
_KERNEL_RADIUS = 5
_BAND_PIXELS = 1 << 22


def crop_to_canvas(reader: ImageReader, corners: Corners | None) -> ImageReader:
    """Return a reader of the rectified canvas, or `reader` itself if `corners` is None."""
    if corners is None:
        return reader
    return ImageReader(
        *estimate_canvas_size(corners, (reader.width, reader.height)),
        mpp=reader.mpp,
        tile_size=reader.tile_size,
        create_box_reader=lambda *size: _RectifiedBoxReader(reader, corners, size),
    )


def compute_canvas_transform(corners: Corners, size: Size) -> Homography:
    """Return the homography from a rectified canvas of `size` to the photograph's pixels."""
    return compute_homography(UNIT_SQUARE * size, corners)


class _RectifiedBoxReader:
    """Reads boxes of the rectified canvas at `size`.

    The decoder first resamples the photograph to the output's resolution, so the warp cannot alias.
    """

    def __init__(self, reader: ImageReader, corners: Corners, size: Size) -> None:
        to_photograph = compute_canvas_transform(corners, size)
        steps = np.mean(corners, axis=0) + np.array([[0, 0], [1, 0], [0, 1]])
        center, *neighbors = transform_points(np.linalg.inv(to_photograph).astype(float), steps)
        scale = np.linalg.norm(neighbors - center, axis=1).clip(max=1)
        full_size = np.array([reader.width, reader.height])
        self._source_size = (full_size * scale).round().clip(min=1).astype(int)
        self._to_source = create_scaling(self._source_size / full_size) @ to_photograph
        self._height = size[1]
        self._read_source: BoxReader = reader.create_box_reader(*self._source_size.tolist())
        self._row_buffer = None
        if reader.tile_size is None:
            bounds = self._find_source_box(Box(0, 0, *size))
            row_count = max(1, int(_BAND_PIXELS * scale[1] / reader.width))
            source_width = int(self._source_size[0])
            self._row_buffer = _RowBuffer(self._read_source, source_width, bounds, row_count)
            self._read_source = self._row_buffer.read_box

    def __call__(self, box: Box) -> RgbArray:
        if self._row_buffer:
            remainder = box._replace(height=self._height - box.y)
            self._row_buffer.discard_rows_above(self._find_source_box(remainder).y)
        pixels = np.empty((box.height, box.width, 3), np.uint8)
        for y, x in product(range(0, box.height, _CHUNK_SIDE), range(0, box.width, _CHUNK_SIDE)):
            chunk = pixels[y : y + _CHUNK_SIDE, x : x + _CHUNK_SIDE]
            chunk[:] = self._warp_box(Box(box.x + x, box.y + y, chunk.shape[1], chunk.shape[0]))
        return pixels

    def _warp_box(self, box: Box) -> RgbArray:
        source = self._find_source_box(box)
        to_source = create_scaling(1, (-source.x, -source.y)) @ self._to_source
        return warp_pixels(
            self._read_source(source),
            to_source @ create_scaling(1, box[:2]),
            (box.width, box.height),
            interpolation=cv2.INTER_LANCZOS4,
        )

    def _find_source_box(self, box: Box) -> Box:
        points = transform_points(self._to_source, UNIT_SQUARE * box[2:] + box[:2])
        start = np.floor(points.min(axis=0) - _KERNEL_RADIUS).clip(0, self._source_size - 1)
        stop = np.ceil(points.max(axis=0) + _KERNEL_RADIUS).clip(start + 1, self._source_size)
        return Box(*map(int, start), *map(int, stop - start))


class _RowBuffer:
    """Random access to `bounds` in an image that must be read in whole rows, from the top."""

    def __init__(self, read_rows: BoxReader, width: int, bounds: Box, band_row_count: int) -> None:
        self._read_rows, self._width, self._band_row_count = read_rows, width, band_row_count
        self._bounds = bounds
        self._bands: list[tuple[int, RgbArray]] = []
        self._next_row = 0

    def discard_rows_above(self, row: int) -> None:
        self._bands = [(y, band) for y, band in self._bands if y + len(band) > row]

    def read_box(self, box: Box) -> RgbArray:
        bottom = box.y + box.height
        while self._next_row < bottom:
            y = self._next_row
            self._next_row = min(y + self._band_row_count, bottom)
            band = self._read_rows(Box(0, y, self._width, self._next_row - y))
            if self._next_row > self._bounds.y:
                self._bands.append((y, band))
        return np.concatenate(
            [band[max(box.y - y, 0) : max(bottom - y, 0), box.slices[1]] for y, band in self._bands]
        )
