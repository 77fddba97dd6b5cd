import io
import struct
import tracemalloc

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from artauth import UnreadableImageError, open_collection, read_image
from artauth.errors import TooLargeError
from artauth.imaging.decoding import open_image
from tests.imaging.writers import PIXELS, encode_png_header, overwrite_tags

PREVIEW = PIXELS[::2, ::2]


def read_mpp(path):
    return open_image(path, lambda reader: reader.mpp)


def write_pages(path, *pages, **options):
    with tifffile.TiffWriter(path) as writer:
        for page in pages:
            writer.write(page, metadata=None, **options)


def encode_with_pillow(file_format, **options):
    Image.fromarray(PIXELS).save(buffer := io.BytesIO(), file_format, **options)
    return bytearray(buffer.getvalue())


@pytest.mark.parametrize("tile", [None, (64, 64)])
@pytest.mark.parametrize(
    ("preview", "options"),
    [
        (PREVIEW, {"subfiletype": 1}),
        (PREVIEW, {"subfiletype": 1, "subifds": 1}),
        (PREVIEW, {"subifds": 1}),
        (PIXELS[::4, ::4], {}),
    ],
)
def test_master_is_read_after_a_preview(tmp_path, preview, options, tile):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        writer.write(preview, metadata=None, **options)
        writer.write(PIXELS, metadata=None, tile=tile, resolution=(5e4, 5e4), resolutionunit=3)
    assert np.array_equal(read_image(path), PIXELS)
    assert read_mpp(path) == 0.2


def test_first_page_of_a_document_is_not_a_preview(tmp_path):
    write_pages(path := tmp_path / "a.tif", PIXELS[:240, :250], PIXELS)
    assert np.array_equal(read_image(path), PIXELS[:240, :250])


@pytest.mark.parametrize("thumbnail", [PREVIEW, PIXELS[:64, :64], PIXELS[:107, :160]])
def test_unflagged_thumbnail_is_not_the_master(tmp_path, thumbnail):
    write_pages(path := tmp_path / "a.tif", thumbnail, PIXELS)
    assert np.array_equal(read_image(path), PIXELS)


def test_first_page_that_may_be_a_preview_is_rejected(tmp_path):
    write_pages(path := tmp_path / "a.tif", PIXELS, np.tile(PIXELS, (2, 2, 1)))
    with pytest.raises(UnreadableImageError, match="320 x 256 pixels and then one of 640 x 512"):
        read_image(path)


def test_transparency_mask_is_not_the_master(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        writer.write(PIXELS[..., 0] > 99, subfiletype=4, photometric="mask", metadata=None)
        writer.write(PIXELS, metadata=None)
    assert np.array_equal(read_image(path), PIXELS)


def test_unflagged_page_of_half_the_size_is_not_a_level(tmp_path):
    write_pages(path := tmp_path / "a.tif", PIXELS, 255 - PREVIEW, tile=(64, 64))
    assert np.abs(read_image(path, size=20) - read_image(PIXELS, size=20).astype(int)).mean() < 2


@pytest.mark.parametrize("suffix", ["avif", "heic", "webp", "gif", "png"])
def test_first_frame_of_an_animation_is_read(tmp_path, suffix):
    first, second = (Image.new("RGB", (64, 48), color) for color in ("red", "blue"))
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=[second])
    assert np.abs(read_image(tmp_path / f"a.{suffix}") - np.asarray(first, int)).max() < 5


@pytest.mark.parametrize("name", ["macro image", "slide1_label", "Overview 1"])
def test_ome_label_image_is_not_the_master(tmp_path, name):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as writer:
        writer.write(PIXELS[:200], metadata={"Name": name, "PhysicalSizeX": 20})
        writer.write(PIXELS, metadata={"Name": "20x", "PhysicalSizeX": 0.25})
    assert np.array_equal(read_image(path), PIXELS)
    assert read_mpp(path) == 0.25


def test_raw_files_are_rejected_whatever_their_name(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        writer.write(PREVIEW, subfiletype=1, subifds=1, metadata=None)
        writer.write(PIXELS[..., 0], photometric="cfa", metadata=None)
    with pytest.raises(UnreadableImageError, match="camera raw"):
        read_image(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"II*\0\x10\0\0\0CR\2\0", "camera raw"),
        (b"\0\0\0\x18ftypcrx \0\0\0\1crx isom", "camera raw"),
        (b"8BPS\0\1", "Photoshop"),
        (imagecodecs.jpegxl_encode(PREVIEW[:8, :8].copy()), "JPEG XL"),
        (b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom", "not an image"),
        (b"BMW, 1929. Oil on canvas.", "not an image"),
    ],
)
def test_valid_files_in_other_formats_are_not_called_corrupt(tmp_path, content, cause):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(UnreadableImageError, match=cause):
        read_image(tmp_path / "a.jpg")


def test_unknown_tiff_compression_is_not_called_corrupt(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", PIXELS)
    overwrite_tags(path, Compression=tifffile.COMPRESSION.JBIG)
    with pytest.raises(UnreadableImageError, match="compression JBIG is not supported"):
        read_image(path)


def test_old_style_jpeg_tiff(tmp_path):
    jpeg = bytes(encode_with_pillow("JPEG", quality=95))
    tags = {256: 320, 257: 256, 258: 8, 259: 6, 262: 6, 273: 8, 277: 3, 278: 256, 279: len(jpeg)}
    tags |= {512: 1, 513: 8, 514: len(jpeg)}
    ifd = b"".join(struct.pack("<HHII", code, 4, 1, value) for code, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(jpeg))
    (tmp_path / "a.tif").write_bytes(header + jpeg + struct.pack("<H", len(tags)) + ifd + bytes(4))
    assert np.abs(read_image(tmp_path / "a.tif") - PIXELS.astype(int)).mean() < 5


def test_jpeg2000_with_photoshops_tile_part_count(tmp_path):
    content = encode_with_pillow("JPEG2000", tile_size=(256, 256), no_jp2=True)
    # Each tile gets an empty second part, although every part states that there is one.
    parts = b"".join(struct.pack(">3HIBBH", 0xFF90, 10, n, 14, 1, 1, 0xFF93) for n in range(2))
    (tmp_path / "a.jpf").write_bytes(content[:-2] + parts + content[-2:])
    assert np.array_equal(read_image(tmp_path / "a.jpf"), PIXELS)


@pytest.mark.parametrize("anomaly", ["scan parameters", "stray bytes", "JFIF version"])
def test_jpeg_header_anomaly_does_not_hide_missing_data(tmp_path, anomaly):
    content, path = encode_with_pillow("JPEG"), tmp_path / "a.jpg"
    expected, scan_offset = np.asarray(Image.open(io.BytesIO(content))), content.index(b"\xff\xda")
    if anomaly == "scan parameters":
        content[scan_offset + 12] = 0
    elif anomaly == "stray bytes":
        content[scan_offset:scan_offset] = b"\0\1\2"
    else:
        content[content.index(b"JFIF") + 5] = 2
    path.write_bytes(content)
    assert np.array_equal(read_image(path), expected)
    path.write_bytes(content[: len(content) // 2] + b"\xff\xd9")
    with pytest.raises(UnreadableImageError, match="premature end"):
        read_image(path)


def test_stray_bytes_after_a_jpeg_scan_are_harmless(tmp_path):
    content = encode_with_pillow("JPEG")
    (tmp_path / "a.jpg").write_bytes(content[:-2] + b"\1" * 50 + content[-2:])
    assert np.array_equal(read_image(tmp_path / "a.jpg"), Image.open(io.BytesIO(content)))


@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzw"}, {"compression": "lzw", "predictor": True}]
)
def test_short_tile_is_rejected(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", PIXELS, tile=(64, 64), **options)
    with tifffile.TiffFile(path) as tiff:
        byte_counts = tiff.pages[0].databytecounts
    overwrite_tags(path, TileByteCounts=(byte_counts[0] // 2, *byte_counts[1:]))
    with pytest.raises(UnreadableImageError, match="corrupt"):
        read_image(path)


def test_imagej_file_without_its_last_channels_is_rejected(tmp_path):
    planes, path = PIXELS.transpose(2, 0, 1), tmp_path / "a.tif"
    tifffile.imwrite(path, planes, imagej=True, photometric="minisblack", metadata={"axes": "CYX"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UnreadableImageError, match="truncated"):
        read_image(path)


@pytest.mark.parametrize(("photometric", "band_count"), [("rgb", 3), ("separated", 4)])
def test_sparse_tiles_are_white(tmp_path, photometric, band_count):
    tiles = iter([np.full((16, 16, band_count), 99, np.uint8), None])
    options = {"shape": (16, 32, band_count), "dtype": "u1", "photometric": photometric}
    tifffile.imwrite(tmp_path / "a.tif", tiles, tile=(16, 16), **options)
    pixels = read_image(tmp_path / "a.tif")
    assert pixels[:, :16].max() < pixels[:, 16:].min() == 255


@pytest.mark.parametrize(
    ("unit", "pixels_per_unit", "mpp"),
    [
        ("micron", 4, 0.25),
        ("\u00b5m", 0.1, 10),
        ("nm", 0.002, 0.5),
        ("mm", 20, 50),
        ("cm", 100, 100),
        ("inch", 508, 50),
        ("inch", 300, None),
        ("inch", 220, None),
        ("cm", 118.11, None),
        ("pixel", 1, None),
    ],
)
def test_imagej_calibration(tmp_path, unit, pixels_per_unit, mpp):
    options = {"resolution": (pixels_per_unit, pixels_per_unit), "metadata": {"unit": unit}}
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, imagej=True, **options)
    assert read_mpp(tmp_path / "a.tif") == pytest.approx(mpp)


@pytest.mark.parametrize(
    ("options", "mpp"),
    [
        ({"imagej": True, "resolution": (2, 1), "metadata": {"unit": "um"}}, None),
        ({"resolution": (20_000, 10_000), "resolutionunit": "centimeter"}, None),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 1}}, None),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.502}}, 0.5),
        ({"ome": True, "metadata": {"PhysicalSizeX": -0.5}}, None),
        ({"description": "Aperio Image Library\n320x256 |MPP = 0.5", "metadata": None}, 0.5),
    ],
)
def test_scale_is_one_positive_value_for_both_axes(tmp_path, options, mpp):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, **options)
    assert read_mpp(tmp_path / "a.tif") == mpp


def test_zero_padded_trailer_of_a_jpeg_is_harmless():
    content = bytes(encode_with_pillow("JPEG"))
    assert np.array_equal(read_image(content + b"junk\xff\xda" + bytes(100)), read_image(content))


def test_jpeg2000_with_missing_tiles_is_rejected():
    content = encode_with_pillow("JPEG2000", no_jp2=True)
    struct.pack_into(">II", content, 8, 640, 512)
    with pytest.raises(UnreadableImageError, match="1 of its 4 tiles"):
        read_image(bytes(content))


@pytest.mark.parametrize(
    ("compression", "file_format"),
    [("jpeg", "JPEG"), ("jpeg2000", "JPEG2000"), ("png", "PNG"), ("webp", "WEBP")],
)
def test_stream_that_is_larger_than_its_tile_is_rejected(tmp_path, compression, file_format):
    tiles = iter([bytes(encode_with_pillow(file_format))])
    options = {"shape": (16, 16, 3), "dtype": "u1", "tile": (16, 16), "compression": compression}
    tifffile.imwrite(tmp_path / "a.tif", tiles, **options)
    with pytest.raises(UnreadableImageError, match="16 x 16 pixels claims to be 320 x 256"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize(("height", "padding_bytes"), [(16, 0), (800, 100_000)])
def test_png_size_is_checked_at_its_bit_depth(height, padding_bytes):
    content = encode_png_header(1_000_000, height) + bytes(padding_bytes)
    with pytest.raises(TooLargeError, match="header claims"):
        open_image(content, lambda reader: pytest.fail("the file was opened"))


def write_oversized_file(path, width, height):
    """Write a small file whose header claims `width` x `height` pixels."""
    match path.suffix:
        case ".png":
            return path.write_bytes(encode_png_header(width, height))
        case ".tif" | ".tiff" | ".svs":
            options = {"compression": "zlib", "description": "Aperio" * (path.suffix == ".svs")}
            tile = None if path.suffix == ".tif" else (16, 16)
            tifffile.imwrite(path, PIXELS[:16, :16], tile=tile, metadata=None, **options)
            segment = (
                {"TileWidth": width, "TileLength": height} if tile else {"RowsPerStrip": height}
            )
            return overwrite_tags(path, ImageWidth=width, ImageLength=height, **segment)
    Image.new("RGB", (64, 64), "red").save(path, progressive=True, lossless=True)
    content = bytearray(path.read_bytes())
    match path.suffix:
        case ".jpg":
            struct.pack_into(">HH", content, content.index(b"\xff\xc2") + 5, height, width)
        case ".gif":
            struct.pack_into("<HH", content, content.index(b",\0\0\0\0") + 5, width, height)
        case ".bmp":
            struct.pack_into("<II", content, 18, width, height)
        case ".webp":
            struct.pack_into("<I", content, 21, (width - 1) | (height - 1) << 14)
        case ".jp2":
            struct.pack_into(">II", content, content.index(b"\xff\x4f\xff\x51") + 8, width, height)
        case ".heic" | ".avif":
            struct.pack_into(">II", content, content.index(b"ispe") + 8, width, height)
    return path.write_bytes(content)


@pytest.mark.parametrize(
    "suffix", ["png", "jpg", "gif", "bmp", "webp", "jp2", "heic", "avif", "tif", "tiff", "svs"]
)
def test_implausible_size_is_rejected_from_the_header(tmp_path, suffix):
    write_oversized_file(path := tmp_path / f"a.{suffix}", 13_008, 13_008)
    with pytest.raises(TooLargeError, match="header claims"):
        open_image(path, lambda reader: pytest.fail("the file was opened"))


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "jp2"])
@pytest.mark.parametrize(("width", "height"), [(9_000_000, 10), (9_000_000, 1)])
def test_extreme_width_is_rejected_from_the_header(tmp_path, suffix, width, height):
    write_oversized_file(path := tmp_path / f"a.{suffix}", width, height)
    with pytest.raises(TooLargeError, match="9,000,000"):
        open_image(path, lambda reader: pytest.fail("the file was opened"))


def test_listing_does_not_allocate_for_a_claimed_size(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", PIXELS, imagej=True, compression="zlib")
    open_collection(path)  # Imports the modules.
    overwrite_tags(path, ImageWidth=1, ImageLength=20_000_000)
    tracemalloc.start()
    try:
        open_collection(path)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
@pytest.mark.slow
def test_blank_image_at_the_best_compression_is_accepted(tmp_path, suffix):
    options = {"lossless": True, "optimize": True, "compression": "tiff_adobe_deflate"}
    Image.new("L" if suffix == "jpg" else "1", (4200, 4200)).save(
        tmp_path / f"a.{suffix}", **options
    )
    assert read_image(tmp_path / f"a.{suffix}", size=8).max() == 0
