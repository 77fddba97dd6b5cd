"""Label each pixel of a photograph by comparing it with a reference, tile by tile."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, product
from math import ceil
from threading import Lock
from typing import NamedTuple

import cv2
import numpy as np

from artauth.craquelure.damage.color_image import ColorImage
from artauth.craquelure.damage.cracks import label_cracks
from artauth.craquelure.damage.difference import Difference
from artauth.craquelure.damage.illumination import relight_reference
from artauth.craquelure.damage.labels import MIN_FINDING_LABEL, Label, LabelMap, select_labels
from artauth.craquelure.damage.patches import label_patches
from artauth.craquelure.damage.visibility import label_hidden_areas
from artauth.craquelure.damage.warping import ColorPair, compute_scaled_size, warp_reference
from artauth.craquelure.filters import Mask, dilate_mask, erode_mask, resize_mask
from artauth.craquelure.matching.alignment import Alignment
from artauth.imaging.reader import Box

_TILE_SIDE = 1024
_TILE_MARGIN = 64
_PYRAMID_FACTOR = 3
_MIN_COARSE_AREA = 1200
_MIN_LEVEL_SIDE = 96
_MIN_OVERLAP_PIXELS = 32**2
_PATCH_LABELS = Label.DISCOLORATION, Label.STAIN, Label.LOSS
_CRACK_HIDING_LABELS = (
    Label.BLUR,
    Label.OVEREXPOSURE,
    Label.GLARE,
    Label.MISALIGNMENT,
    Label.MISSING_CRACK,
    Label.NEW_CRACK,
    Label.LOSS,
)


class _Tile(NamedTuple):
    """The `core` of the photograph that is labeled by comparing the larger `box` at `scale`."""

    core: Box
    box: Box
    scale: float


def label_photograph(
    query: ColorImage, reference: ColorImage, alignment: Alignment, thread_count: int
) -> LabelMap:
    """Return a label for each pixel of `query`, using `thread_count` threads.

    Only one tile per thread is held in floating point. A patch that is larger than a tile looks
    like a change of light within it, so patches are also searched for at lower resolutions.
    """
    label_map = np.zeros(query.surface.shape, np.uint8)
    lock = Lock()

    def label_tile(tile: _Tile, coarse_labels: LabelMap) -> None:
        is_finest = tile.scale == alignment.scale
        warp = alignment.refine_area(tile.box) if is_finest else alignment.overview.warp
        warped, overlap_mask = warp_reference(reference, warp, tile.box, tile.scale)
        pixels = query.read_region(tile.box, compute_scaled_size(tile.box, tile.scale))
        pair = ColorPair(warped, pixels, overlap_mask)
        changed_mask = resize_mask(select_labels(coarse_labels, _PATCH_LABELS), overlap_mask.shape)
        labels = (label_pair if is_finest else _label_large_patches)(pair, changed_mask)
        with lock:
            _paste_labels(label_map, labels, tile)

    for image in query, reference:
        image.load_chroma()
    with ThreadPoolExecutor(thread_count) as pool:
        for tiles in _generate_tile_levels(alignment.box, alignment.scale):
            # These are copied first, so that the result does not depend on the order of the tiles.
            coarse_labels = [_downsample_tile_labels(label_map, tile) for tile in tiles]
            list(pool.map(label_tile, tiles, coarse_labels))
    return label_map


def label_pair(pair: ColorPair, changed_mask: Mask | None = None) -> LabelMap:
    """Return a label for each pixel of `pair`. `changed_mask` is as for `relight_reference`."""
    if not _has_overlap(pair):
        return np.zeros(pair.overlap_mask.shape, np.uint8)
    label_map = pair.overlap_mask * np.uint8(Label.UNCHANGED)
    relit = relight_reference(pair, changed_mask)
    difference = Difference.from_pair(relit)
    label_hidden_areas(pair, relit, difference, label_map)
    label_patches(difference, label_map)
    hidden_mask = dilate_mask(select_labels(label_map, _CRACK_HIDING_LABELS), 5)
    label_cracks(difference, ~difference.border_mask & ~hidden_mask, label_map)
    return label_map


def _label_large_patches(pair: ColorPair, changed_mask: Mask) -> LabelMap:
    """Label only large patches, since a small one at low resolution shows no texture or edge."""
    label_map = np.zeros(pair.overlap_mask.shape, np.uint8)
    if _has_overlap(pair):
        label_patches(
            Difference.from_pair(relight_reference(pair, changed_mask)), label_map, _MIN_COARSE_AREA
        )
    return label_map * select_labels(label_map, _PATCH_LABELS)


def _has_overlap(pair: ColorPair) -> bool:
    return bool(np.count_nonzero(erode_mask(pair.overlap_mask, 4)) >= _MIN_OVERLAP_PIXELS)


def _generate_tile_levels(bounds: Box, scale: float) -> Iterator[list[_Tile]]:
    """Yield the tiles that cover `bounds` at each resolution, from the lowest up to `scale`."""
    columns = _split_axis(bounds.x, bounds.width, scale)
    rows = _split_axis(bounds.y, bounds.height, scale)
    lower_scale = scale / _PYRAMID_FACTOR
    if len(columns) * len(rows) > 1 and min(bounds[2:]) * lower_scale >= _MIN_LEVEL_SIDE:
        yield from _generate_tile_levels(bounds, lower_scale)
    yield [
        _Tile(Box(x, y, width, height), Box(box_x, box_y, box_width, box_height), scale)
        for (x, width, box_x, box_width), (y, height, box_y, box_height) in product(columns, rows)
    ]


def _split_axis(origin: int, length: int, scale: float) -> list[tuple[int, int, int, int]]:
    """Return the start and the length of each tile's core, and then of its box."""
    edges = np.linspace(origin, origin + length, ceil(length * scale / _TILE_SIDE) + 1)
    margin, spans = round(_TILE_MARGIN / scale), []
    for start, stop in pairwise(edges.round().astype(int).tolist()):
        box_start, box_stop = max(origin, start - margin), min(origin + length, stop + margin)
        spans.append((start, stop - start, box_start, box_stop - box_start))
    return spans


def _downsample_tile_labels(label_map: LabelMap, tile: _Tile) -> LabelMap:
    step = round(_PYRAMID_FACTOR / tile.scale)
    return label_map[tile.box.slices][::step, ::step].copy()


def _paste_labels(label_map: LabelMap, labels: LabelMap, tile: _Tile) -> None:
    """Add the labels of the tile's core, and the findings of its margin, to `label_map`.

    A patch across a seam may be whole in only one of the two tiles.
    """
    core, box, _ = tile
    resized = cv2.resize(labels, (box.width, box.height), interpolation=cv2.INTER_NEAREST_EXACT)
    is_kept = resized >= MIN_FINDING_LABEL
    is_kept[core._replace(x=core.x - box.x, y=core.y - box.y).slices] = True
    np.maximum(label_map[box.slices], resized, out=label_map[box.slices], where=is_kept)
