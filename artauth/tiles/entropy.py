"""The Shannon entropy of every tile in one pass, from one 256-bin histogram of all channels.

Each pixel is counted once, into the histogram of its grid cell. A tile's histogram is then a
difference of cumulative sums over cells, so overlap adds almost no cost.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from artauth.imaging.reader import Box, RgbArray
from artauth.tiles.grid import Grid
from artauth.tiles.scaled_image import ScaledImage

type Histograms = NDArray[np.int64]
"""The count of each of the 256 sample values, along the last axis."""

_MAX_PREVIEW_SIZE = 900
_MAX_BLACK_VALUE = 12
_MIN_GLASS_VALUE = 200
_GLASS_VALUE_RANGE = 20
_MAX_PIXELS_PER_READ = 1 << 22
_MAX_CELLS_PER_READ = 1 << 16


class EntropyScan(NamedTuple):
    """The statistics of one horizontal band of an image. The field names are stored keys.

    Attributes:
        total: The histogram of the whole band.
        rows: The indices of the tile rows that are entirely inside the band.
        entropy: The entropy of their tiles in bits, (row, column).
        blank: Whether each of their tiles is blank, (row, column).
        open_rows: The indices of the tile rows that cross an edge of the band.
        open_counts: The band's part of their histograms, (row, column, 256).
        preview: The band's pixels, subsampled.
    """

    total: Histograms
    rows: NDArray[np.int64]
    entropy: NDArray[np.float64]
    blank: NDArray[np.bool_]
    open_rows: NDArray[np.int64]
    open_counts: Histograms
    preview: RgbArray


def compute_entropy(histograms: Histograms) -> NDArray[np.float64]:
    """Return the Shannon entropy of each histogram, in bits."""
    frequencies = histograms / histograms.sum(axis=-1, keepdims=True)
    log_frequencies = np.log2(np.where(histograms, frequencies, 1))
    return np.asarray(0 - (frequencies * log_frequencies).sum(axis=-1))  # Unary minus gives -0.


def is_blank(histograms: Histograms) -> NDArray[np.bool_]:
    """Return whether each tile is 90% black or uniform glass, 50% pure white, or a single color."""
    cumulative, total = histograms.cumsum(axis=-1), histograms.sum(axis=-1)
    bright_window_counts = (
        cumulative[..., _MIN_GLASS_VALUE + _GLASS_VALUE_RANGE :]
        - cumulative[..., _MIN_GLASS_VALUE:-_GLASS_VALUE_RANGE]
    )
    background_count = cumulative[..., _MAX_BLACK_VALUE] + bright_window_counts.max(axis=-1)
    is_white_padding = histograms[..., 255] >= total / 2
    is_single_color = (histograms * 3 % total[..., None] == 0).all(axis=-1)
    return np.asarray((background_count >= 0.9 * total) | is_white_padding | is_single_color)


def scan_entropy(
    image: ScaledImage, grid: Grid, top: int = 0, bottom: int | None = None
) -> EntropyScan:
    """Return the statistics of the tiles of `grid` in the pixel rows from `top` to `bottom`."""
    bottom = grid.height if bottom is None else bottom
    column_count = len(grid.x_offsets)
    x_edges, _ = grid.compute_cell_edges()
    left_cells, right_cells = np.searchsorted(x_edges, [grid.x_offsets, grid.x_offsets + grid.size])
    band_rows = np.flatnonzero((grid.y_offsets < bottom) & (grid.y_offsets + grid.size > top))
    row_by_top = dict(zip(grid.y_offsets[band_rows].tolist(), band_rows.tolist(), strict=True))
    preview_step = math.ceil(max(grid.width, grid.height) / _MAX_PREVIEW_SIZE)
    preview_shape = math.ceil(grid.height / preview_step), math.ceil(grid.width / preview_step), 3
    preview = np.zeros(preview_shape, np.uint8)

    band_histogram = np.zeros(256, np.int64)
    column_histograms = np.zeros((column_count, 256), np.int64)  # Cumulative, from `top` down.
    histograms_at_row_top = {row: column_histograms for y, row in row_by_top.items() if y <= top}
    complete_rows, open_rows = {}, {}
    for y, cells in _iterate_cell_rows(image, grid, top, bottom, preview, preview_step):
        cumulative = np.zeros((len(x_edges), 256), np.int64)
        np.cumsum(cells, axis=0, out=cumulative[1:])
        band_histogram += cumulative[-1]
        column_histograms = column_histograms + (cumulative[right_cells] - cumulative[left_cells])
        if (row := row_by_top.get(y - grid.size)) is not None:
            histograms = column_histograms - histograms_at_row_top.pop(row)
            if y - grid.size >= top:
                complete_rows[row] = compute_entropy(histograms), is_blank(histograms)
            else:
                open_rows[row] = histograms
        if y in row_by_top:
            histograms_at_row_top[row_by_top[y]] = column_histograms
    open_rows |= {row: column_histograms - above for row, above in histograms_at_row_top.items()}

    complete_shape = len(complete_rows), column_count
    return EntropyScan(
        band_histogram,
        np.array([*complete_rows], np.int64),
        np.array([entropy for entropy, _ in complete_rows.values()], float).reshape(complete_shape),
        np.array([blank for _, blank in complete_rows.values()], bool).reshape(complete_shape),
        np.array([*open_rows], np.int64),
        np.array([*open_rows.values()], np.int64).reshape(len(open_rows), column_count, 256),
        preview[math.ceil(top / preview_step) : math.ceil(bottom / preview_step)],
    )


def merge_scans(band_scans: Iterable[EntropyScan], grid: Grid) -> EntropyScan:
    """Return the scan of a whole image, from the scans of its bands in top-to-bottom order."""
    entropy, blank = np.zeros(grid.shape), np.zeros(grid.shape, bool)
    band_histograms, previews = [], []
    open_rows: dict[int, Histograms] = {}
    for band in band_scans:
        entropy[band.rows], blank[band.rows] = band.entropy, band.blank
        open_rows = {
            row: histograms + open_rows.get(row, 0)
            for row, histograms in zip(band.open_rows.tolist(), band.open_counts, strict=True)
        }
        for row, histograms in open_rows.items():  # The row's last band writes its final values.
            entropy[row], blank[row] = compute_entropy(histograms), is_blank(histograms)
        band_histograms.append(band.total)
        previews.append(band.preview)
    return EntropyScan(
        total=np.sum(band_histograms, axis=0),
        rows=np.arange(len(grid.y_offsets)),
        entropy=entropy,
        blank=blank,
        open_rows=np.zeros(0, np.int64),
        open_counts=np.zeros(0, np.int64),
        preview=np.concatenate(previews),
    )


def _iterate_cell_rows(
    image: ScaledImage, grid: Grid, top: int, bottom: int, preview: RgbArray, preview_step: int
) -> Iterator[tuple[int, NDArray[np.uint32]]]:
    """Yield the bottom edge and the (cell, 256) histograms of each row of cells.

    Every `preview_step`th pixel is also copied into `preview`.
    """
    x_edges, y_edges = grid.compute_cell_edges()
    read_box = image.create_box_reader()
    box_width, box_height = grid.width, max(16, _MAX_PIXELS_PER_READ // grid.width // 16 * 16)
    if image.reader.tile_size and not image.fits_in_memory:
        # Read whole tiles of the file, and no more of them than its tile cache holds.
        box_width, box_height = (max(1, 512 // side) * side for side in image.reader.tile_size)
        box_width = min(4 * box_width, grid.width)
    box_height = min(box_height, max(1, _MAX_CELLS_PER_READ // len(x_edges)) * grid.stride)

    for y in range(top, bottom, box_height):
        box_bottom = min(y + box_height, bottom)
        row_edges = np.r_[y, y_edges[(y_edges > y) & (y_edges < box_bottom)], box_bottom]
        cells = np.zeros((len(row_edges) - 1, len(x_edges) - 1, 256), np.uint32)
        for x in range(0, grid.width, box_width):
            pixels = read_box(Box(x, y, min(box_width, grid.width - x), box_bottom - y))
            samples = np.ascontiguousarray(pixels).reshape(len(pixels), -1)
            sample_edges = (3 * (x_edges - x)).clip(0, samples.shape[1])
            _accumulate_histograms(samples, sample_edges, row_edges - y, cells)
            subsampled = pixels[
                -y % preview_step :: preview_step, -x % preview_step :: preview_step
            ]
            row, column = math.ceil(y / preview_step), math.ceil(x / preview_step)
            preview[Box(column, row, subsampled.shape[1], subsampled.shape[0]).slices] = subsampled
        yield from zip(row_edges[1:].tolist(), cells, strict=True)


@numba.njit(nogil=True, cache=True)
def _accumulate_histograms(samples: Any, x_edges: Any, y_edges: Any, cells: Any) -> None:
    """Add each uint8 of `samples` to the histogram of its cell in `cells`, (row, column, 256)."""
    # Adjacent samples are often equal, so one counter would serialize their increments. Six
    # interleaved histograms remove that dependency.
    lanes = np.zeros((6, 256), np.uint32)
    for row in range(len(y_edges) - 1):
        for column in range(len(x_edges) - 1):
            left, right = x_edges[column], x_edges[column + 1]
            if left == right:
                continue
            group_count = (right - left) // 6
            for y in range(y_edges[row], y_edges[row + 1]):
                line = samples[y, left:right]
                for group in range(group_count):
                    for lane in range(6):
                        lanes[lane, line[np.uint64(6 * group + lane)]] += 1
                for value in line[6 * group_count :]:
                    lanes[0, value] += 1
            for lane in range(6):
                for value in range(256):
                    cells[row, column, value] += lanes[lane, value]
                    lanes[lane, value] = 0
