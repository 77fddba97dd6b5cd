import io
import struct

import imagecodecs
import numpy as np
import openslide
import pytest
import pyvips
import tifffile
from PIL import Image, ImageCms, ImageOps

from artauth import UnreadableImageError, read_image
from artauth.imaging.decoding import open_image
from artauth.imaging.reader import Box
from tests.imaging.writers import PIXELS


def measure_distance(actual, expected):
    assert actual.shape == expected.shape
    return np.abs(actual.astype(float) - expected).mean()


def decode_with_pillow(path):
    """Return the expected result of `read_image`, from Pillow and its color management."""
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I;16"):
        return np.dstack([np.asarray(image) / 257] * 3)
    profile = image.info.get("icc_profile")
    if profile and image.mode == "RGB":
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        image = ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"))
    image = image.convert("RGB" if image.mode == "LAB" else "RGBA").convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))[..., :3]


@pytest.mark.slow
def test_every_real_format_matches_pillow(data_directory):
    # Pillow has no press profile for CMYK, and ignores 16-bit and sub-byte transparent colors.
    excluded_names = ("cmyk", "tbbn0g04", "tbwn0g16", "tbbn2c16", "tbgn2c16")
    paths = sorted((data_directory / "formats").glob("*/*"))
    assert len(paths) > 80
    for path in paths:
        pixels = read_image(path)
        assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3), path
        assert read_image(path, size=37).shape == (37, 37, 3), path
        if not any(part in path.name for part in excluded_names):
            assert measure_distance(pixels, decode_with_pillow(path)) < 2.5, path


def test_cmyk_correlates_with_its_rgb_original(data_directory):
    original = read_image(data_directory / "formats/pillow/pil_sample_rgb.jpg")
    for path in (data_directory / "formats/pillow").glob("*cmyk*"):
        assert np.corrcoef(read_image(path).ravel(), original.ravel())[0, 1] > 0.95, path


def test_transparent_colors_become_white(data_directory):
    for name in "tbbn0g04", "tbwn0g16", "tbbn2c16", "tbgn2c16":
        assert (
            read_image(data_directory / f"formats/pngsuite/{name}.png")[0, 0].tolist() == [255] * 3
        )


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied(tmp_path, orientation, suffix):
    stored = {
        1: PIXELS, 2: PIXELS[:, ::-1], 3: PIXELS[::-1, ::-1], 4: PIXELS[::-1],
        5: PIXELS.swapaxes(0, 1), 6: np.rot90(PIXELS), 7: np.rot90(PIXELS)[:, ::-1],
        8: np.rot90(PIXELS, -1),
    }[orientation]  # fmt: skip
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save(path := tmp_path / f"turned.{suffix}", exif=exif)
    assert measure_distance(read_image(path), PIXELS) < 6


@pytest.mark.parametrize("suffix", ["png", "tif", "jp2", "heic"])
def test_wide_gamut_profile_is_applied(tmp_path, suffix):
    wide = pyvips.Image.new_from_array(PIXELS, interpretation="srgb").icc_transform("p3")
    profile, path = wide.get("icc-profile-data"), tmp_path / f"wide.{suffix}"
    options = {"quality": -1, "chroma": 444} if suffix == "heic" else {}
    Image.fromarray(wide.numpy()).save(path, icc_profile=profile, **options)
    if suffix == "jp2":  # Pillow writes none, so swap the standard color box for one that has it.
        file = bytearray(path.read_bytes())
        header_offset, color_offset = file.index(b"jp2h") - 4, file.index(b"colr") - 4
        box = struct.pack(">I4s3B", 11 + len(profile), b"colr", 2, 0, 0) + profile
        file[color_offset : color_offset + 15] = box
        struct.pack_into(
            ">I", file, header_offset, int.from_bytes(file[header_offset:][:4]) + len(box) - 15
        )
        path.write_bytes(file)
    assert measure_distance(wide.numpy(), PIXELS) > 3
    assert measure_distance(read_image(path), PIXELS) < 1


def test_sixteen_bits_are_scaled(tmp_path):
    tifffile.imwrite(tmp_path / "deep.tif", PIXELS[..., 0].astype(np.uint16) * 257)
    assert np.array_equal(read_image(tmp_path / "deep.tif")[..., 2], PIXELS[..., 0])


@pytest.mark.parametrize("size", [None, 16])
@pytest.mark.parametrize(
    "suffix", ["jpg", "png", "tif", "webp", "gif", "bmp", "jp2", "heic", "avif"]
)
def test_truncated_file_is_rejected(tmp_path, suffix, size):
    Image.fromarray(PIXELS).save(path := tmp_path / f"half.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UnreadableImageError, match="truncated") as raised:
        read_image(path, size=size)
    assert str(tmp_path) not in str(raised.value)


def test_truncated_jpeg_with_an_end_marker_is_rejected(tmp_path):
    jpeg = imagecodecs.jpeg8_encode(PIXELS)
    (tmp_path / "half.jpg").write_bytes(jpeg[: len(jpeg) // 2] + b"\xff\xd9")
    with pytest.raises(UnreadableImageError, match="premature end"):
        read_image(tmp_path / "half.jpg")


def test_truncated_jpeg_padded_with_zeros_is_rejected_unless_complete(tmp_path):
    jpeg = imagecodecs.jpeg8_encode(PIXELS)
    (tmp_path / "half.jpg").write_bytes(jpeg[: len(jpeg) // 2] + bytes(len(jpeg)))
    with pytest.raises(UnreadableImageError, match="truncated"):
        read_image(tmp_path / "half.jpg")
    (tmp_path / "whole.jpg").write_bytes(jpeg + bytes(500))
    assert read_image(tmp_path / "whole.jpg").shape == PIXELS.shape


@pytest.mark.parametrize("tile", [None, (48, 80)])
@pytest.mark.parametrize("compression", ["zstd", "jpeg2000", "lzma", "zlib"])
def test_tiff_codecs_and_saved_selections(tmp_path, compression, tile):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, compression=compression, tile=tile)
    assert np.array_equal(read_image(tmp_path / "a.tif"), PIXELS)
    selection = np.dstack([PIXELS, np.zeros(PIXELS.shape[:2], np.uint8)])
    tifffile.imwrite(tmp_path / "b.tif", selection, photometric="rgb", extrasamples=[0], tile=tile)
    assert np.array_equal(read_image(tmp_path / "b.tif"), PIXELS)
    small = Image.fromarray(PIXELS).resize((30, 30), Image.Resampling.LANCZOS)
    assert measure_distance(read_image(tmp_path / "b.tif", size=30), np.asarray(small)) < 1.5


def test_corrupt_tile_is_rejected(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", PIXELS, compression="zlib", tile=(64, 64))
    content, middle = path.read_bytes(), path.stat().st_size // 2
    path.write_bytes(content[:middle] + bytes(3000) + content[middle + 3000 :])
    with pytest.raises(UnreadableImageError, match="corrupt"):
        read_image(path)


def test_stray_bytes_in_a_complete_jpeg_are_harmless(tmp_path):
    jpeg = imagecodecs.jpeg8_encode(PIXELS)
    (tmp_path / "stray[1].jpg").write_bytes(jpeg.replace(b"\xff\xda", b"\0\1\2\xff\xda", 1))
    assert np.array_equal(read_image(tmp_path / "stray[1].jpg"), imagecodecs.jpeg8_decode(jpeg))


@pytest.mark.parametrize(("content", "reason"), [(b"", "empty"), (b"<svg/>", "not an image")])
def test_other_files_are_rejected(tmp_path, content, reason):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(UnreadableImageError, match=reason):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("layout", ["pages", "subifds", "ome"])
def test_pyramid_is_read_from_the_next_finer_level(tmp_path, layout):
    path = tmp_path / "pyramid.tif"
    base_options = {"metadata": {"PhysicalSizeX": 0.44} if layout == "ome" else None}
    base_options |= {"subifds": 2} if layout != "pages" else {}
    with tifffile.TiffWriter(path, bigtiff=True, ome=layout == "ome") as tiff:
        for side, gray in (512, 10), (256, 20), (128, 30):
            options = base_options if side == 512 else {"subfiletype": 1, "metadata": None}
            tiff.write(np.full((side, side, 3), gray, np.uint8), tile=(64, 64), **options)
    assert [read_image(path, size=size).mean() for size in (450, 256, 200, 50)] == [10, 20, 20, 30]
    mpp = open_image(path, lambda reader: reader.mpp)
    assert mpp == (0.44 if layout == "ome" else None)


def test_ome_channels_in_separate_pages_are_joined(tmp_path):
    planes = PIXELS.transpose(2, 0, 1)
    options = {"photometric": "minisblack", "metadata": {"axes": "CYX"}, "tile": (64, 64)}
    tifffile.imwrite(tmp_path / "planes.ome.tif", planes, **options)
    assert np.array_equal(read_image(tmp_path / "planes.ome.tif"), PIXELS)


@pytest.mark.parametrize(("dpi", "mpp"), [(72, None), (300, None), (50_800, 0.5)])
def test_only_a_microscopes_resolution_tag_is_trusted(tmp_path, dpi, mpp):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, resolution=(dpi, dpi), resolutionunit="INCH")
    assert open_image(tmp_path / "a.tif", lambda reader: reader.mpp) == mpp


@pytest.mark.slow
def test_slide_matches_openslide_and_resamples_without_seams(data_directory):
    path = data_directory / "slides/cmu-1-small-region.svs"
    expected = openslide.OpenSlide(path).read_region((900, 800), 0, (300, 200)).convert("RGB")

    def check_reader(reader):
        assert reader.mpp == 0.499
        assert np.array_equal(
            reader.create_box_reader(2220, 2967)(Box(900, 800, 300, 200)), expected
        )
        part = reader.create_box_reader(1000, 1336)(Box(400, 500, 100, 100))
        assert measure_distance(part, reader.read(1000, 1336)[500:600, 400:500]) < 0.01

    open_image(path, check_reader)
