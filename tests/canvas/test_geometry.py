import cv2
import numpy as np
import pytest
import pyvips
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation
from skimage.transform import ProjectiveTransform, warp

from artauth import InputError, UnreadableImageError
from artauth.canvas.finder import locate_canvas, read_canvas
from artauth.canvas.geometry import UNIT_SQUARE, estimate_canvas_size, order_corners
from artauth.canvas.rectification import crop_to_canvas
from artauth.canvas.schemas import format_corners, parse_canvas
from artauth.imaging.decoding import open_image
from artauth.imaging.formats.memory import open_array
from artauth.imaging.reader import Box

CORNERS = (60.0, 40.0), (330.0, 70.0), (310.0, 260.0), (45.0, 240.0)


@pytest.fixture(scope="module")
def pixels():
    noise = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    return cv2.resize(noise, (400, 300), interpolation=cv2.INTER_CUBIC)


@pytest.mark.parametrize(
    "option",
    [format_corners(CORNERS), "60,40 330,70 310,260 45,240", str(CORNERS), np.array(CORNERS)],
)
def test_corner_syntaxes_are_equivalent(option):
    assert parse_canvas(option) == CORNERS


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("", "pass auto, off"),
        ("1,2,3", "pass auto, off"),
        (None, "pass auto, off"),
        ([1, 2, 3, 4, 5, 6, 7, 8], "pass auto, off"),
        ("0,0,nan,0,1,1,0,1", "non-finite"),
        ("-5,0,9,0,9,9,0,9", "negative"),
        ("0,0,0,9,9,9,9,0", "clockwise"),
        ("0,0,9,0,0,9,9,9", "clockwise"),
        ("0,0,0,0,0,0,0,0", "clockwise"),
    ],
)
def test_invalid_option_is_rejected(option, message):
    with pytest.raises(InputError, match=message):
        parse_canvas(option)


def test_manual_corners_are_checked_against_the_image(pixels):
    reader = open_array(pixels)
    location = locate_canvas(reader, parse_canvas("0.1,0.1,1,0.1,1,1,0.1,1"))
    assert location.canvas == ((40, 30), (400, 30), (400, 300), (40, 300))
    assert read_canvas(reader, "off") == (reader, (None, 1))
    with pytest.raises(UnreadableImageError, match="outside its 400 x 300 pixels"):
        locate_canvas(reader, parse_canvas("0,0,401,0,401,300,0,300"))
    with pytest.raises(UnreadableImageError, match="shorter than 8 pixels"):
        locate_canvas(reader, parse_canvas("0,0,2,0,2,2,0,2"))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    aspect_ratio=st.floats(0.5, 2),
    angles=st.tuples(st.floats(-20, 20), st.floats(-45, 45), st.floats(-15, 15)),
    focal_length=st.floats(750, 950),
    order=st.permutations(range(4)),
)
def test_aspect_ratio_is_recovered_from_a_pinhole_view(aspect_ratio, angles, focal_length, order):
    plane = np.c_[(UNIT_SQUARE - 0.5) * [aspect_ratio, 1], np.zeros(4)]
    points = Rotation.from_euler("xyz", angles, degrees=True).apply(plane) + np.array([0.2, 0, 3])
    corners = focal_length * points[:, :2] / points[:, 2:] + [500, 375]
    width, height = estimate_canvas_size(corners, (1000, 750))
    assert width / height == pytest.approx(aspect_ratio, rel=0.07)
    assert order_corners(corners[[*order]]) == pytest.approx(corners)


def test_axis_aligned_crop_is_exact(pixels):
    painting = crop_to_canvas(open_array(pixels), ((50, 20), (350, 20), (350, 220), (50, 220)))
    assert np.array_equal(painting.read(painting.width, painting.height), pixels[20:220, 50:350])


@pytest.mark.parametrize("quarter_turns", [0, 1, 2])
@pytest.mark.parametrize("is_tiled", [False, True])
def test_streamed_bands_match_scikit_image(pixels, tmp_path, is_tiled, quarter_turns):
    corners, size = CORNERS[quarter_turns:] + CORNERS[:quarter_turns], (280, 220)
    path = tmp_path / ("image.tif" if is_tiled else "image.png")
    pyvips.Image.new_from_array(pixels).write_to_file(path, **{"tile": True} if is_tiled else {})

    def read_bands(reader):
        read_box = crop_to_canvas(reader, corners).create_box_reader(*size)
        return np.vstack([read_box(Box(0, y, size[0], 20)) for y in range(0, size[1], 20)])

    transform = ProjectiveTransform.from_estimate(UNIT_SQUARE * size - 0.5, np.array(corners) - 0.5)
    expected = warp(pixels, transform, output_shape=size[::-1], order=3, preserve_range=True)
    assert np.abs(open_image(path, read_bands) - expected).mean() < 1.5


def test_downscaled_canvas_does_not_alias():
    stripes = Image.fromarray(np.tile(np.array([0, 255], np.uint8), (300, 200)))
    thumbnail = open_image(stripes, lambda reader: crop_to_canvas(reader, CORNERS).read(40, 40))
    assert thumbnail.std() < 3
