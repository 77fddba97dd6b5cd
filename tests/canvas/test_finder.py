"""These scenes are drawn with Pillow, independently of the simulator that trained the network."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from artauth import read_image
from artauth.canvas.finder import find_canvases, locate_canvas
from artauth.canvas.geometry import UNIT_SQUARE, compute_iou
from artauth.canvas.schemas import is_convex_clockwise
from artauth.canvas.training.sources import list_paintings, read_gallery
from artauth.imaging.decoding import open_image
from artauth.imaging.formats.memory import open_array
from tests.canvas.support import hang_painting


@pytest.fixture(scope="module")
def paintings(data_directory):
    paths = list_paintings(data_directory, held_out=True)[1::116]
    return [Image.open(path).resize((360, 280), box=(15, 15, 209, 209)) for path in paths]


def compute_main_iou(image, expected_corners):
    canvases = open_image(image, find_canvases)
    return compute_iou(canvases[0], expected_corners) if canvases else 0


def draw_framed(painting):
    wall = Image.new("RGB", (700, 560), "#c9c4b8")
    return wall, hang_painting(wall, painting, (160, 130))


def draw_white_margin(painting):
    return ImageOps.expand(painting, 50, "white"), UNIT_SQUARE * painting.size + 50


def draw_book_page(painting):
    page = Image.new("RGB", (480, 640), "#f4efe2")
    page.paste(painting, (60, 70))
    text = "Plate 12. Oil on canvas, signed at the lower left.\n" * 9
    ImageDraw.Draw(page).text((60, 375), text, "black", font_size=15)
    return page, UNIT_SQUARE * painting.size + (60, 70)


def draw_color_chart(painting):
    backdrop = Image.new("RGB", (400, 370), "#303030")
    backdrop.paste(painting, (20, 15))
    for index, color in enumerate(
        ["blue", "cyan", "green", "yellow", "red", "magenta", "white", "gray"]
    ):
        backdrop.paste(color, (50 + 36 * index, 312, 84 + 36 * index, 352))
    return backdrop, UNIT_SQUARE * painting.size + (20, 15)


@pytest.mark.parametrize("draw", [draw_framed, draw_white_margin, draw_book_page, draw_color_chart])
def test_surround_is_removed(paintings, draw):
    ious = [compute_main_iou(*draw(painting)) for painting in paintings]
    assert sum(iou > 0.9 for iou in ious) >= 9, ious


def test_main_painting_is_chosen_among_several(paintings):
    wall = Image.new("RGB", (1200, 700), "#7c8794")
    hang_painting(wall, paintings[0].resize((170, 220)), (90, 230))
    expected = hang_painting(wall, paintings[1], (420, 200))
    hang_painting(wall, paintings[2].resize((190, 170)), (940, 260))
    location = open_image(wall, locate_canvas)
    assert compute_iou(location.canvas, expected) > 0.9
    assert location.describe().startswith("3 paintings are in view")


@pytest.mark.slow
def test_gallery_photographs_match_their_labels(data_directory):
    """A regression test: the network saw these. The `canvas-folds` benchmark is out of fold."""
    ious = [
        compute_main_iou(item.pixels, item.corners) for item in read_gallery(data_directory)[::3]
    ]
    assert sum(iou > 0.9 for iou in ious) >= 15, ious


@pytest.mark.slow
def test_clean_reproductions_are_left_whole(data_directory):
    paths = list_paintings(data_directory, held_out=True)[::6]
    assert sum(bool(open_image(path, find_canvases)) for path in paths) <= len(paths) // 100


def test_synthetic_paintings_are_left_whole(synthetic_directory):
    paths = sorted(synthetic_directory.glob("*/*.jpg"))
    assert paths
    assert [path for path in paths if open_image(path, find_canvases)] == []


@pytest.mark.parametrize("shape", [(1, 1), (3, 5000), (70, 9000), (300, 300)])
@pytest.mark.parametrize("level", [0, 128, 255])
def test_blank_image_is_left_whole(shape, level):
    assert find_canvases(open_array(np.full((*shape, 3), level, np.uint8))) == []


def test_slides_are_never_cropped(paintings):
    reader = open_array(read_image(draw_framed(paintings[1])[0]))
    (corners,) = find_canvases(reader)
    assert is_convex_clockwise(corners)
    assert find_canvases(replace(reader, is_slide=True)) == []
    assert find_canvases(replace(reader, mpp=0.5)) == []
