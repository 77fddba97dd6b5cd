import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from artauth import ImageRecord, InputError, UnreadableImageError
from artauth.datasets.inputs import InputImage, name_image_in_errors, normalize_inputs
from artauth.datasets.scale import resolve_mpp
from artauth.io.storage import StoragePath

RGB = np.zeros((6, 8, 3), np.uint8)


def create_record(**fields):
    return ImageRecord("a.jpg", StoragePath.from_uri("a.jpg"), 1, "1", **fields)


@pytest.mark.parametrize(
    ("images", "expected_ids"),
    [
        ("a.jpg", ["a.jpg"]),
        (Path("a.jpg"), ["a.jpg"]),
        ("s3://key:secret@bucket/a.jpg", ["s3://bucket/a.jpg"]),
        (b"data", ["0"]),
        (bytearray(b"data"), ["0"]),
        (RGB, ["0"]),
        (RGB[..., 0], ["0"]),
        (Image.fromarray(RGB), ["0"]),
        ([], []),
        (np.array([]), []),
        (np.stack([RGB, RGB]), ["0", "1"]),
        (np.array([RGB, RGB[:2]], object), ["0", "1"]),
        (np.array([b"first", b"second"], object), ["0", "1"]),
        (np.array(["b.jpg", "a.jpg"]), ["b.jpg", "a.jpg"]),
        (pd.Series(["b.jpg", "a.jpg"]), ["b.jpg", "a.jpg"]),
        (iter(["b.jpg", RGB, InputImage(RGB), InputImage(RGB, id="x")]), ["b.jpg", "1", "2", "x"]),
    ],
)
def test_inputs_keep_their_order(images, expected_ids):
    assert [image.id for image in normalize_inputs(images)] == expected_ids


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ({"image": [RGB]}, "dict; pass one of its columns"),
        (pd.DataFrame({"path": ["a.jpg"]}), "DataFrame; pass one of its columns"),
        (io.BytesIO(b"first\nsecond"), "image 0 is a BytesIO"),
        ([RGB, None], "image 1 is a NoneType"),
        (InputImage(7, id="x"), "image 0 is a int"),
    ],
)
def test_invalid_input_is_rejected(images, message):
    with pytest.raises(InputError, match=message):
        normalize_inputs(images)


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf])
def test_invalid_scale_is_rejected(value):
    with pytest.raises(InputError, match="width_cm="):
        InputImage(RGB, width_cm=value)


def test_error_names_the_image():
    image = InputImage(RGB, id="x")
    with pytest.raises(UnreadableImageError, match="image: x"), name_image_in_errors(image):
        raise UnreadableImageError("corrupt")


@pytest.mark.parametrize(
    ("is_object_size", "width", "file_mpp", "expected_mpp"),
    [
        (False, 800, 0.5, 1000),
        (True, 800, 0.5, 0.5),
        (True, 800, None, 1000),
        (True, 600, None, None),
    ],
)
def test_object_size_yields_to_the_image(is_object_size, width, file_mpp, expected_mpp):
    record = create_record(width_cm=80, height_cm=100, is_object_size=is_object_size)
    for image in record, normalize_inputs(record)[0]:
        assert resolve_mpp(image, width, 1000, file_mpp) == expected_mpp


def test_stated_size_with_another_aspect_ratio_is_rejected():
    with pytest.raises(UnreadableImageError, match="not the shape"):
        resolve_mpp(create_record(width_cm=80, height_cm=100), 600, 1000, None)
