from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.measure import shannon_entropy

from artauth.imaging.reader import ImageReader
from artauth.tiles import scaled_image
from artauth.tiles.entropy import compute_entropy, merge_scans, scan_entropy
from artauth.tiles.grid import Grid
from artauth.tiles.scaled_image import ScaledImage
from artauth.tiles.selection import select_tiles


def create_scaled_image(
    pixels, size, stride, include_edge_tiles=False, file_tile_size=None, read_log=None
):
    """Return `pixels` as a `ScaledImage` that appends each box that it reads to `read_log`."""

    def read_box(box):
        if read_log is not None:
            read_log.append(box)
        return pixels[box.y : box.y + box.height, box.x : box.x + box.width]

    height, width = pixels.shape[:2]
    reader = ImageReader(width, height, None, file_tile_size, lambda *_: read_box)
    return ScaledImage(reader, Grid(width, height, size, stride, include_edge_tiles))


def generate_noise(height, width, level_count=256):
    return np.random.default_rng(0).integers(0, level_count, (height, width, 3), np.uint8)


def test_grid_adds_edge_tiles_only_if_requested():
    assert Grid(10, 4, 4, 4).x_offsets.tolist() == [0, 4]
    assert Grid(10, 4, 4, 4, include_edge_tiles=True).x_offsets.tolist() == [0, 4, 6]
    assert Grid(10, 4, 4, 4, include_edge_tiles=True).y_offsets.tolist() == [0]
    assert len(Grid(10, 3, 4, 4, include_edge_tiles=True)) == 0


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 200), st.integers(1, 60), st.integers(1, 80), st.booleans())
def test_grid_offsets_are_strided_and_inside_the_image(length, size, stride, include_edge_tiles):
    inside = [x for x in range(length) if x + size <= length]
    expected = [x for x in inside if x % stride == 0 or (include_edge_tiles and x + size == length)]
    assert Grid(length, size, size, stride, include_edge_tiles).x_offsets.tolist() == expected
    assert Grid(size, length, size, stride, include_edge_tiles).y_offsets.tolist() == expected


@pytest.mark.slow
@settings(derandomize=True, deadline=None)
@given(
    width=st.integers(1, 40),
    height=st.integers(1, 40),
    size=st.integers(2, 20),
    stride=st.integers(1, 25),
    include_edge_tiles=st.booleans(),
    band_edges=st.sets(st.integers(1, 39), max_size=6),
)
def test_merged_band_scans_match_scikit_image(
    width, height, size, stride, include_edge_tiles, band_edges
):
    pixels = generate_noise(height, width, level_count=40)
    image = create_scaled_image(pixels, size, stride, include_edge_tiles)
    grid, edges = image.grid, [0, *sorted(y for y in band_edges if y < height), height]
    scan = merge_scans((scan_entropy(image, grid, *band) for band in pairwise(edges)), grid)
    tiles = [pixels[y : y + size, x : x + size] for y in grid.y_offsets for x in grid.x_offsets]
    assert scan.entropy.ravel() == pytest.approx([*map(shannon_entropy, tiles)])
    assert compute_entropy(scan.total) == pytest.approx(shannon_entropy(pixels))
    assert np.array_equal(scan.preview, pixels)


@pytest.mark.parametrize("file_tile_size", [None, (240, 240)])
def test_scan_reads_each_pixel_once_despite_overlap(monkeypatch, file_tile_size):
    monkeypatch.setattr(scaled_image, "MAX_IN_MEMORY_PIXELS", 0)
    pixels, read_log = generate_noise(2300, 2100), []
    image = create_scaled_image(pixels, 450, 75, file_tile_size=file_tile_size, read_log=read_log)
    entropy = scan_entropy(image, image.grid).entropy
    assert len(read_log) > 1
    assert sum(box.width * box.height for box in read_log) == 2300 * 2100
    expected = shannon_entropy(pixels[1800:2250, 1650:2100])
    assert entropy[-1, -1] == pytest.approx(expected, abs=1e-12)


def test_streamed_image_is_read_from_top_to_bottom(monkeypatch):
    monkeypatch.setattr(scaled_image, "MAX_IN_MEMORY_PIXELS", 0)
    pixels, read_log = generate_noise(200, 90), []
    selection = select_tiles(create_scaled_image(pixels, 30, 20), 0)
    boxes = [box for box in selection.get_boxes(selection.tiles) if box.y not in {60, 80, 100}]
    tiles = create_scaled_image(pixels, 30, 20, read_log=read_log).read_boxes(boxes)
    for box, tile in zip(boxes, tiles, strict=True):
        assert np.array_equal(tile, pixels[box.y : box.y + 30, box.x : box.x + 30])
    assert all(previous.y + previous.height <= box.y for previous, box in pairwise(read_log))


def create_textured_image(region):
    """Return a 160 x 160 image with low entropy, except in `region`."""
    pixels = generate_noise(160, 160, level_count=4) + 100
    pixels[region] = generate_noise(*pixels[region].shape[:2], level_count=64) + 80
    return pixels


@pytest.mark.parametrize(
    ("pixels", "min_tiles", "expected_rule"),
    [
        (create_textured_image(np.s_[:40]), 4, "entropy"),
        (create_textured_image(np.s_[20:60, 20:60]), 6, "more-overlap"),
        (
            np.tile(np.arange(40, 200, dtype=np.uint8)[:, None, None], (160, 3)),
            5,
            "highest-entropy",
        ),
    ],
)
def test_selection_keeps_min_tiles(pixels, min_tiles, expected_rule):
    selection = select_tiles(create_scaled_image(pixels, 40, 40), min_tiles)
    assert selection.rule == expected_rule
    assert len(selection.kept_tiles) >= min_tiles
    all_reach_threshold = (selection.kept_tiles["entropy"] >= selection.image_entropy).all()
    assert all_reach_threshold == (expected_rule != "highest-entropy")


@pytest.mark.parametrize(
    ("pixels", "expected_rule"),
    [
        pytest.param(generate_noise(160, 160, level_count=12) + 235, "blank", id="glass"),
        pytest.param(np.full((160, 160, 3), (9, 90, 9), np.uint8), "blank", id="single color"),
        pytest.param(generate_noise(30, 160), "smaller-than-tile", id="strip"),
    ],
)
def test_selection_keeps_nothing_of_a_blank_or_small_image(pixels, expected_rule):
    selection = select_tiles(create_scaled_image(pixels, 40, 40), 5)
    assert (selection.rule, len(selection.kept_tiles)) == (expected_rule, 0)
