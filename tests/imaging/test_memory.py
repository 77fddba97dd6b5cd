"""Bytes, arrays and PIL images decode to the same pixels as their file, or raise a clear error."""

import io

import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image

from artauth import UnreadableImageError, read_image
from artauth.imaging.encoding import encode_jpeg, encode_png
from tests.imaging.writers import PIXELS

RGB = PIXELS[100:148, 60:124]
GRAY = RGB[..., 0]
GRAY_AS_RGB = np.dstack([GRAY] * 3)
RGBA = np.dstack([RGB, np.broadcast_to(np.arange(64, dtype=np.uint8) * 4, GRAY.shape)])


def measure_difference(actual, expected):
    assert actual.shape == expected.shape
    return np.abs(actual.astype(int) - expected).max()


def assert_pillow_image_matches_file(path):
    with Image.open(path) as image:
        assert measure_difference(read_image(image), read_image(path)) <= 1


@pytest.mark.parametrize(
    "mode", ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "RGBX", "CMYK", "YCbCr", "LAB"]
)
def test_pillow_mode_matches_its_tiff(tmp_path, mode):
    image = Image.fromarray(RGBA if mode.endswith("A") else RGB).convert(mode)
    image.save(path := tmp_path / "a.tif")
    assert measure_difference(read_image(image), read_image(path)) <= 1


@pytest.mark.parametrize(("mode", "base_mode"), [("La", "LA"), ("RGBa", "RGBA"), ("HSV", "RGB")])
def test_pillow_mode_without_a_file_format(mode, base_mode):
    image = Image.fromarray(RGBA).convert(base_mode)
    assert measure_difference(read_image(image.convert(mode)), read_image(image)) <= 5


@pytest.mark.parametrize(
    ("mode", "dtype"), [("I;16", "<u2"), ("I;16L", "<u2"), ("I;16B", ">u2"), ("I;16N", "=u2")]
)
def test_16_bit_pillow_modes_are_scaled(mode, dtype):
    samples = (GRAY.astype(np.uint16) * 256 + 100).astype(dtype)
    image = Image.frombytes(mode, GRAY.shape[::-1], samples.tobytes())
    assert measure_difference(read_image(image), GRAY_AS_RGB) <= 1


def test_float_pillow_image_ranges_from_0_to_1():
    assert np.array_equal(read_image(Image.fromarray(GRAY / np.float32(255))), GRAY_AS_RGB)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "I;16"])
def test_transparent_color_matches_the_file(tmp_path, mode):
    image = Image.fromarray(GRAY if mode == "I;16" else RGB).convert(mode)
    image.save(path := tmp_path / "a.png", transparency=image.getpixel((0, 0)))
    assert read_image(path)[0, 0].tolist() == [255] * 3
    assert_pillow_image_matches_file(path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "heic"])
def test_orientation_and_profile_match_the_file(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    options = {"exif": exif.tobytes(), "icc_profile": imagecodecs.cms_profile("adobergb")}
    Image.fromarray(RGB).save(path := tmp_path / f"a.{suffix}", **options)
    assert read_image(path).shape == (64, 48, 3)
    assert_pillow_image_matches_file(path)


def test_truncated_or_closed_pillow_image_is_rejected():
    content = encode_png(RGB)
    truncated, closed = Image.open(io.BytesIO(content[:900])), Image.open(io.BytesIO(content))
    closed.close()
    for image in truncated, closed:
        with pytest.raises(UnreadableImageError, match="closed, corrupt or truncated"):
            read_image(image)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (RGB, RGB),
        (RGB[::-1, ::2, ::-1], RGB[::-1, ::2, ::-1]),
        (np.asfortranarray(RGB), RGB),
        (np.frombuffer(RGB.tobytes(), np.uint8).reshape(RGB.shape), RGB),
        (np.broadcast_to(RGB[:1, :1], RGB.shape), np.tile(RGB[:1, :1], (48, 64, 1))),
        (RGB[:1, :1], RGB[:1, :1]),
        (GRAY, GRAY_AS_RGB),
        (GRAY[:1], GRAY_AS_RGB[:1]),
        (GRAY[:, :1, None], GRAY_AS_RGB[:, :1]),
        (GRAY > 99, (GRAY_AS_RGB > 99) * 255),
        (RGB.astype(np.uint16) * 257, RGB),
        ((RGB.astype(np.uint16) * 256 + 128).astype(">u2"), RGB),
        (RGB / 255, RGB),
        ((RGB / 255).astype(np.float16), RGB),
    ],
)
def test_array_layouts(array, expected):
    assert measure_difference(read_image(array), expected) == 0


@pytest.mark.parametrize("array", [RGB, RGBA, RGBA[..., 2:]])
def test_array_matches_its_png_when_resampled(array):
    content = imagecodecs.png_encode(np.ascontiguousarray(array))
    assert np.array_equal(read_image(array, size=20), read_image(content, size=20))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (RGB.astype(np.float32), r"range from \d+ to \d+; scale"),
        (RGB / 127.5 - 1, "range from -"),
        (np.full((4, 4), np.nan), "range from nan"),
        (RGB.astype(np.int64), "int64 have no defined range"),
        (RGB.astype(object), "object have no defined range"),
        (RGB.transpose(2, 0, 1), r"shape \(3, 48, 64\)"),
        (RGB[:0], r"shape \(0, 64, 3\)"),
        (Image.fromarray(GRAY).convert("I"), "int32 have no defined range"),
        (Image.fromarray(GRAY).convert("F"), "scale them to the range 0 to 1"),
        (Image.new("RGB", (0, 4)), "no pixels"),
        (b"", "empty"),
        (b"text", "not an image"),
        (b"8BPS\0\1", "Photoshop"),
        (encode_png(RGB)[:900], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_source_is_rejected(source, message):
    with pytest.raises(UnreadableImageError, match=message):
        read_image(source)


@pytest.mark.parametrize(
    "suffix", ["jpg", "png", "tif", "webp", "gif", "bmp", "jp2", "j2k", "heic", "avif"]
)
def test_bytes_match_the_file(tmp_path, suffix):
    Image.fromarray(RGB).save(path := tmp_path / f"a.{suffix}")
    assert np.array_equal(read_image(path.read_bytes()), read_image(path))


@pytest.mark.parametrize("pixels", [RGB, GRAY, RGB[::-1, ::2]])
def test_encoders_write_the_pixels_and_no_metadata(pixels):
    png, jpeg = (Image.open(io.BytesIO(encode(pixels))) for encode in (encode_png, encode_jpeg))
    assert np.array_equal(png, pixels)
    assert np.abs(np.asarray(jpeg, int) - pixels).mean() < 10
    assert (png.format, jpeg.format) == ("PNG", "JPEG")
    assert {"exif", "icc_profile", "xmp"}.isdisjoint(png.info | jpeg.info)
