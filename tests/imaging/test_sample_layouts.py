"""Known pixels, stored in every layout, must decode to those pixels or be rejected by name."""

import functools
import io
import itertools
import struct

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import pyvips
import tifffile
from PIL import Image, ImageCms

from artauth import UnreadableImageError, read_image

HEIGHT, WIDTH = 40, 56
Y, X = np.mgrid[:HEIGHT, :WIDTH]
RGB = np.dstack([X / (WIDTH - 1), Y / (HEIGHT - 1), 0.5 + 0.4 * np.sin(X / 9 + Y / 7)])
RGB[:4, :4], RGB[-4:, -4:] = 1, 0
ALPHA = np.clip((X + Y)[..., None] / 50 - 0.3, 0, 1)
RGB8 = np.rint(RGB * 255).astype(np.uint8)
PLANES = RGB8.transpose(2, 0, 1)
SRGB_PROFILE = imagecodecs.cms_profile("srgb")
CMYK_PROFILE = (
    pyvips.Image.new_from_array(RGB8, interpretation="srgb")
    .icc_transform("cmyk")
    .get("icc-profile-data")
)


def transform_with_lcms(values, profile, colorspace):
    """Convert floats from 0 to 1 to sRGB, with imagecodecs' build of Little CMS."""
    samples = np.rint(values * 65535).astype(np.uint16)
    converted = imagecodecs.cms_transform(
        np.ascontiguousarray(samples if samples.shape[2] > 1 else samples[..., 0]),
        profile,
        SRGB_PROFILE,
        colorspace=colorspace,
        outcolorspace="rgb",
        intent=ImageCms.Intent.RELATIVE_COLORIMETRIC,
        flags=ImageCms.Flags.BLACKPOINTCOMPENSATION,
    )
    return converted / 65535


@functools.cache
def convert_unprofiled_cmyk(samples):
    """CMYK without a profile has no defined colors, so libvips's default is the reference."""
    image = pyvips.Image.new_from_memory(samples, WIDTH, HEIGHT, 4, "ushort")
    return image.copy(interpretation="cmyk").colourspace("srgb").numpy() / 255


def quantize_samples(values, bit_depth):
    if isinstance(bit_depth, str):
        return values.astype(bit_depth)
    return np.rint(values * (2**bit_depth - 1)).astype(np.min_scalar_type(2**bit_depth - 1))


def quantize_and_dequantize(values, bit_depth):
    scale = 1 if isinstance(bit_depth, str) else 2**bit_depth - 1
    return quantize_samples(values, bit_depth).astype(float) / scale


def create_case(model, bit_depth, extra=None):
    """Return the samples to store, and the sRGB floats that they stand for."""
    colors = {"rgb": RGB, "cmyk": np.dstack([1 - RGB, RGB[..., 2] / 4])}.get(model, RGB[..., :1])
    colors, alpha = (
        quantize_and_dequantize(colors, bit_depth),
        quantize_and_dequantize(ALPHA, bit_depth),
    )
    if model == "cmyk":
        expected = convert_unprofiled_cmyk(quantize_samples(colors, 16).tobytes())
    else:
        expected = np.broadcast_to(1 - colors if model == "miniswhite" else colors, RGB.shape)
    bands = [colors * alpha if extra == "assocalpha" else colors, *[alpha] * bool(extra)]
    if extra in {"assocalpha", "unassalpha"}:
        expected = expected * alpha + 1 - alpha
    return quantize_samples(np.dstack(bands), bit_depth), expected


def measure_error(path, expected):
    """Return the 99th percentile of the absolute error, in 8-bit levels."""
    pixels = read_image(path)
    assert pixels.shape == expected.shape
    return np.percentile(np.abs(pixels - expected * 255), 99)


def write_tiff(path, samples, photometric, *, planar=False, **options):
    if samples.shape[2] == 1:
        samples = samples[..., 0]
    else:
        options["planarconfig"] = "separate" if planar else "contig"
        samples = samples.transpose(2, 0, 1) if planar else samples
    tifffile.imwrite(path, samples, photometric=photometric, metadata=None, **options)


SEGMENT_OPTIONS = [
    {"rowsperstrip": 7},
    {"tile": (16, 32), "byteorder": ">"},
    {"compression": "lzw", "byteorder": ">"},
    {"compression": "zstd", "rowsperstrip": 16},
]


@pytest.mark.parametrize(
    ("model", "bit_depth"),
    [
        *itertools.product(
            ["minisblack", "miniswhite", "rgb"], [1, 2, 4, 8, 10, 12, 14, 16, "f2", "f4", "f8"]
        ),
        *itertools.product(["cmyk"], [1, 8, 12, 16, "f4"]),
    ],
)
@pytest.mark.slow
def test_tiff_grid(tmp_path, model, bit_depth):
    path, is_packed = tmp_path / "cell.tif", bit_depth in {1, 2, 4, 10, 12, 14}
    extras = [None, "unassalpha", "assocalpha", "unspecified"]
    errors = {}
    segment_options = SEGMENT_OPTIONS[:2] if model == "cmyk" else SEGMENT_OPTIONS  # CMYK is slow.
    for extra, planar, options in itertools.product(extras, [False, True], segment_options):
        if (is_packed and "compression" in options) or (extra and bit_depth in {1, 2, 4}):
            continue  # tifffile cannot write these.
        samples, expected = create_case(model, bit_depth, extra)
        write_tiff(
            path,
            samples.astype(bool) if bit_depth == 1 else samples,
            "separated" if model == "cmyk" else model,
            planar=planar,
            extrasamples=[extra] if extra else None,
            bitspersample=bit_depth if is_packed else None,
            iccprofile=SRGB_PROFILE if isinstance(bit_depth, str) and model != "cmyk" else None,
            **options,
        )
        errors[extra, planar, str(options)] = measure_error(path, expected)
    tolerance = 6 if model == "cmyk" else 2
    assert errors
    assert {cell: error for cell, error in errors.items() if error > tolerance} == {}


@pytest.mark.parametrize("options", SEGMENT_OPTIONS[:2])
@pytest.mark.parametrize("bit_depth", [1, 2, 4, 8, 16])
def test_tiff_palette(tmp_path, bit_depth, options):
    palette = np.random.default_rng(0).integers(0, 256, (max(256, 2**bit_depth), 3))
    indices = quantize_samples(RGB[..., :1], bit_depth)
    colormap = (palette.T * 257).astype(np.uint16)
    write_tiff(path := tmp_path / "a.tif", indices, "palette", colormap=colormap, **options)
    if bit_depth < 8:
        write_tiff(
            path,
            indices,
            "minisblack",
            bitspersample=bit_depth,
            extratags=[(320, "H", 3 * 2**bit_depth, colormap[:, : 2**bit_depth].ravel())],
            **options,
        )
        with tifffile.TiffFile(path, mode="r+") as tiff:
            tiff.pages[0].tags["PhotometricInterpretation"].overwrite(3)
    assert np.array_equal(read_image(path), palette[indices[..., 0]])


@pytest.mark.parametrize("photometric", ["cielab", "icclab"])
@pytest.mark.parametrize("bit_depth", [8, 16])
def test_tiff_lab_has_a_d50_white_point(tmp_path, bit_depth, photometric):
    lab_profile, colors = imagecodecs.cms_profile("lab4"), 0.25 + 0.6 * RGB
    lab = imagecodecs.cms_transform(
        colors.astype(np.float32), SRGB_PROFILE, lab_profile, colorspace="rgb", outcolorspace="lab"
    )
    offset = 128 if photometric == "icclab" else 0
    chroma = np.rint((lab[..., 1:] + offset) * 2 ** (bit_depth - 8)).astype(int)
    lightness = quantize_samples(lab[..., :1] / 100, bit_depth)
    for has_alpha, planar, options in itertools.product([0, 1], [0, 1], SEGMENT_OPTIONS[:3]):
        alpha = ALPHA if has_alpha else 1
        bands = [lightness, chroma.astype(lightness.dtype), quantize_samples(ALPHA, bit_depth)]
        samples, extras = np.dstack(bands[: 2 + has_alpha]), ["unassalpha"] * has_alpha
        path = tmp_path / "lab.tif"
        write_tiff(path, samples, photometric, planar=planar, extrasamples=extras, **options)
        assert measure_error(path, colors * alpha + 1 - alpha) < 3


@pytest.mark.parametrize("options", SEGMENT_OPTIONS[:2])
@pytest.mark.parametrize("planar", [False, True])
def test_tiff_ycbcr(tmp_path, planar, options):
    ycbcr = np.asarray(Image.fromarray(RGB8).convert("YCbCr"))
    write_tiff(tmp_path / "a.tif", ycbcr, "ycbcr", planar=planar, subsampling=(1, 1), **options)
    assert measure_error(tmp_path / "a.tif", RGB) < 4


@pytest.mark.parametrize("tile", [None, (16, 16)])
@pytest.mark.parametrize("compression", ["jpeg", "jpeg2000", "jpegxl", "webp", "png", "packbits"])
def test_tiff_codecs(tmp_path, compression, tile):
    arguments = {"level": 100} if compression == "jpeg" else {}
    options = {"compression": compression, "compressionargs": arguments, "tile": tile}
    smooth = 0.2 + 0.6 * np.dstack([X / WIDTH, Y / HEIGHT, 1 - X / WIDTH])[:32, :48]
    write_tiff(tmp_path / "a.tif", quantize_samples(smooth, 8), "rgb", **options)
    assert measure_error(tmp_path / "a.tif", smooth) < (9 if compression == "jpeg" else 1)


@pytest.mark.parametrize("compression", ["group3", "group4", "tiff_ccitt"])
def test_tiff_fax_codecs(tmp_path, compression):
    Image.fromarray(bilevel := RGB[..., 2] > 0.5).save(tmp_path / "a.tif", compression=compression)
    assert np.array_equal(read_image(tmp_path / "a.tif")[..., 0], bilevel * 255)


@pytest.mark.parametrize("tile", [None, (16, 16)])
@pytest.mark.parametrize(
    ("samples", "photometric", "cause"),
    [
        (RGB8.astype(np.int8), "rgb", "int8"),
        (RGB8.astype(np.int16), "rgb", "int16"),
        (RGB8[..., :1].astype(np.int32), "minisblack", "int32"),
        (RGB8.astype(np.uint32), "rgb", "uint32"),
        (RGB8[..., :1].astype(np.complex64), "minisblack", "complex64"),
        (RGB8.astype(np.float32), "rgb", "outside the range 0 to 1"),
        (np.where(ALPHA, RGB, np.nan).astype(np.float32), "rgb", "outside the range 0 to 1"),
        (RGB8, "itulab", "ITULAB"),
    ],
)
def test_unsupported_tiff_samples_are_rejected_by_name(tmp_path, samples, photometric, cause, tile):
    write_tiff(tmp_path / "a.tif", samples, photometric, tile=tile, iccprofile=SRGB_PROFILE)
    with pytest.raises(UnreadableImageError, match=f"{cause}.* is not supported"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("bit_depth", [8, 16, "f4"])
@pytest.mark.parametrize("profile_name", ["srgb", "adobergb", "linearrgb", "gray"])
def test_tiff_profiles(tmp_path, profile_name, bit_depth):
    model = "gray" if profile_name == "gray" else "rgb"
    profile = imagecodecs.cms_profile(profile_name, gamma=1.8 if model == "gray" else None)
    for extra, options in itertools.product([None, "unassalpha"], SEGMENT_OPTIONS[:2]):
        samples, _ = create_case(model, bit_depth, extra)
        colors = quantize_and_dequantize(RGB[..., : 1 if model == "gray" else 3], bit_depth)
        alpha = ALPHA if extra else 1
        expected = transform_with_lcms(colors, profile, model) * alpha + 1 - alpha
        options = options | {"iccprofile": profile, "extrasamples": [extra] if extra else None}
        write_tiff(tmp_path / "a.tif", samples, model.replace("gray", "minisblack"), **options)
        assert measure_error(tmp_path / "a.tif", expected) < 4, (extra, options)


@pytest.mark.parametrize("options", SEGMENT_OPTIONS[:2])
def test_tiff_cmyk_profile(tmp_path, options):
    samples, _ = create_case("cmyk", 8)
    write_tiff(tmp_path / "a.tif", samples, "separated", iccprofile=CMYK_PROFILE, **options)
    expected = transform_with_lcms(samples / 255, CMYK_PROFILE, "cmyk")
    assert measure_error(tmp_path / "a.tif", expected) < 6


@pytest.mark.parametrize("bit_depth", [8, 16, "f4"])
@pytest.mark.parametrize(
    "options",
    [
        {"ome": True},
        {"ome": True, "tile": (16, 16), "compression": "zlib"},
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"imagej": True, "compression": "zlib"},
    ],
)
def test_channels_stored_as_pages(tmp_path, options, bit_depth):
    path, planes = tmp_path / "a.tif", quantize_samples(RGB, bit_depth).transpose(2, 0, 1)
    stack = np.stack([planes, planes[::-1]])
    cases = {"CYX": planes, "ZCYX": stack} | (
        {"CZYX": stack.swapaxes(0, 1)} if "ome" in options else {}
    )
    for axes, samples in cases.items():
        tifffile.imwrite(
            path, samples, photometric="minisblack", metadata={"axes": axes}, **options
        )
        assert measure_error(path, RGB) < 1.5, axes
    for count in 2, 4:
        samples = planes[[0, 1, 2, 0][:count]]
        tifffile.imwrite(
            path, samples, photometric="minisblack", metadata={"axes": "CYX"}, **options
        )
        with pytest.raises(UnreadableImageError, match=f"{count} separate channels"):
            read_image(path)


@pytest.mark.parametrize(
    ("samples", "options", "cause"),
    [
        (RGB.astype(np.float32), {"photometric": "rgb"}, "linear or gamma-encoded"),
        (RGB[..., 0].astype(np.float32), {}, "linear or gamma-encoded"),
        (RGB8, {"photometric": "minisblack", "planarconfig": "contig"}, "marked as grayscale"),
        (PLANES, {"photometric": "minisblack", "planarconfig": "separate"}, "marked as grayscale"),
        (PLANES, {"photometric": "minisblack"}, "3 gray pages"),
        (PLANES, {"photometric": "minisblack", "metadata": None}, "3 gray pages"),
    ],
)
def test_ambiguous_tiff_is_rejected(tmp_path, samples, options, cause):
    tifffile.imwrite(tmp_path / "a.tif", samples, **options)
    with pytest.raises(UnreadableImageError, match=f"{cause}.*export it as"):
        read_image(tmp_path / "a.tif")


def test_photoshop_gray_with_two_selections_is_gray(tmp_path):
    write_tiff(tmp_path / "a.tif", RGB8, "minisblack", extratags=[(34377, "B", 4, b"8BIM")])
    assert np.array_equal(read_image(tmp_path / "a.tif"), RGB8[..., [0, 0, 0]])


@pytest.mark.parametrize("is_tiled", [False, True])
def test_float_lab_from_libvips(tmp_path, is_tiled):
    lab = pyvips.Image.new_from_array(RGB8, interpretation="srgb").colourspace("lab")
    lab.tiffsave(tmp_path / "a.tif", tile=is_tiled)
    assert measure_error(tmp_path / "a.tif", RGB) < 1.5


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"SignificantBits": 12}},
        {"extratags": [(281, "H", 3, (4095,) * 3)]},
    ],
)
def test_stated_bit_depth_is_scaled_and_checked(tmp_path, options):
    tifffile.imwrite(
        path := tmp_path / "a.tif", quantize_samples(RGB, 12), photometric="rgb", **options
    )
    assert measure_error(path, RGB) < 1.5
    tifffile.imwrite(path, quantize_samples(RGB, 16), photometric="rgb", **options)
    with pytest.raises(UnreadableImageError, match="states 12 bits per sample"):
        read_image(path)


def test_stated_channel_colors_set_the_order(tmp_path):
    planes, ramp = RGB8.transpose(2, 0, 1)[[2, 0, 1]], np.arange(256, dtype=np.uint8)
    tables = [np.outer(np.eye(3, dtype=np.uint8)[band], ramp) for band in (2, 0, 1)]
    for options, metadata in [
        ({"ome": True}, {"Channel": {"Color": [0x0000FFFF, -0x00FFFF01, 0x00FF00FF]}}),
        ({"imagej": True}, {"LUTs": tables}),
    ]:
        options |= {"photometric": "minisblack", "metadata": metadata | {"axes": "CYX"}}
        tifffile.imwrite(tmp_path / "a.tif", planes, **options)
        assert np.array_equal(read_image(tmp_path / "a.tif"), RGB8)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiled_tiff_orientation_matches_strips(tmp_path, orientation):
    tags = [(274, "H", 1, orientation)]
    write_tiff(tmp_path / "strips.tif", RGB8, "rgb", extratags=tags)
    write_tiff(tmp_path / "tiles.tif", RGB8, "rgb", extratags=tags, tile=(16, 32))
    assert np.array_equal(read_image(tmp_path / "tiles.tif"), read_image(tmp_path / "strips.tif"))


@pytest.mark.parametrize(
    ("model", "bit_depth"),
    [*itertools.product(["gray", "rgb"], [1, 4, 8, 10, 12, 16, 20]), ("cmyk", 8), ("cmyk", 16)],
)
def test_jpeg2000_grid(tmp_path, model, bit_depth):
    path = tmp_path / "cell.jp2"
    for codec, extra, is_signed in itertools.product(
        ["jp2", "j2k"], [None, "unassalpha", "unspecified"], [False, True]
    ):
        if codec == "j2k" and (model == "cmyk" or extra == "unspecified"):
            continue  # A raw codestream cannot state these.
        if (model, extra) == ("cmyk", "unspecified"):
            continue  # OpenJPEG writes no channel definitions for CMYK.
        samples, expected = create_case(model, bit_depth, extra)
        if is_signed:
            samples = (samples.astype(int) - 2 ** (bit_depth - 1)).astype(f"i{samples.itemsize}")
        options = {"colorspace": model.replace("rgb", "srgb"), "bitspersample": bit_depth}
        content = bytearray(imagecodecs.jpeg2k_encode(samples, codecformat=codec, **options))
        if extra == "unspecified":  # Change the type of the last channel definition.
            struct.pack_into(">HH", content, content.index(b"jp2c") - 8, 0xFFFF, 0xFFFF)
        path.write_bytes(content)
        tolerance = 6 if model == "cmyk" else 2
        assert measure_error(path, expected) < tolerance, (codec, extra, is_signed)


def test_jpeg2000_sycc(tmp_path):
    ycbcr = np.asarray(Image.fromarray(RGB8).convert("YCbCr"))
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(ycbcr, colorspace="sycc"))
    assert measure_error(tmp_path / "a.jp2", RGB) < 4


def test_jpeg2000_palette(tmp_path):
    palette = np.random.default_rng(0).integers(0, 256, (16, 3), np.uint8)
    indices = quantize_samples(RGB[..., 0], 4)
    content = bytearray(imagecodecs.jpeg2k_encode(indices, bitspersample=4, codecformat="jp2"))
    boxes = struct.pack(">I4sH4B", 62, b"pclr", 16, 3, 7, 7, 7) + palette.tobytes()
    boxes += struct.pack(">I4s" + "HBB" * 3, 20, b"cmap", 0, 1, 0, 0, 1, 1, 0, 1, 2)
    header_offset, end_offset = content.index(b"jp2h") - 4, content.index(b"jp2c") - 4
    struct.pack_into(">I", content, content.index(b"colr") + 7, 16)
    struct.pack_into(">I", content, header_offset, end_offset - header_offset + len(boxes))
    (tmp_path / "a.jp2").write_bytes(content[:end_offset] + boxes + content[end_offset:])
    assert np.array_equal(read_image(tmp_path / "a.jp2"), palette[indices])


@pytest.mark.parametrize("extra", [None, "unassalpha"])
@pytest.mark.parametrize("model", ["gray", "rgb"])
@pytest.mark.parametrize(
    ("suffix", "bit_depth"),
    [
        *[("png", 8), ("png", 16), ("webp", 8), ("bmp", 8)],
        *[(suffix, bit_depth) for suffix in ("avif", "heic") for bit_depth in (8, 10, 12)],
    ],
)
def test_other_formats_grid(tmp_path, suffix, bit_depth, model, extra):
    path = tmp_path / f"cell.{suffix}"
    samples, expected = create_case(model, bit_depth, extra)
    has_no_gray = suffix == "webp" or (suffix in {"bmp", "heic"} and extra)
    if model == "gray" and has_no_gray:
        samples = samples[..., [0, 0, *range(samples.shape[2])]]
    if suffix == "heic":
        mode = {1: "L", 3: "RGB", 4: "RGBA"}[samples.shape[2]]
        mode += f";{bit_depth}" if bit_depth > 8 else ""
        options = {"quality": -1, "chroma": 444, "matrix_coefficients": 0 if "RGB" in mode else 6}
        pillow_heif.from_bytes(mode, (WIDTH, HEIGHT), samples.tobytes()).save(path, **options)
    else:
        options = {"avif": {"bitspersample": bit_depth, "speed": 10}, "webp": {"lossless": True}}
        encode = getattr(imagecodecs, f"{suffix}_encode")
        path.write_bytes(encode(np.ascontiguousarray(samples.squeeze()), **options.get(suffix, {})))
    assert measure_error(path, expected) < 2.5


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp"])
@pytest.mark.parametrize("mode", ["1", "L", "P"])
def test_bilevel_and_palette_formats(tmp_path, suffix, mode):
    (image := Image.fromarray(RGB8).convert(mode)).save(path := tmp_path / f"a.{suffix}")
    assert np.array_equal(read_image(path), image.convert("RGB"))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("model", ["gray", "rgb", "cmyk"])
def test_jpeg_grid(tmp_path, model, progressive):
    samples, expected = create_case(model, 8)
    mode = {"gray": "L", "rgb": "RGB", "cmyk": "CMYK"}[model]
    image = Image.frombytes(mode, (WIDTH, HEIGHT), samples.tobytes())
    image.save(tmp_path / "a.jpg", quality=100, subsampling=0, progressive=progressive)
    assert measure_error(tmp_path / "a.jpg", expected) < 6


@pytest.mark.parametrize(
    ("options", "cause"), [({"bitspersample": 12}, "12-bit"), ({"lossless": True}, "lossless")]
)
def test_unsupported_jpeg_is_rejected_by_name(tmp_path, options, cause):
    samples = quantize_samples(RGB, options.get("bitspersample", 8))
    (tmp_path / "a.jpg").write_bytes(imagecodecs.jpeg8_encode(samples, **options))
    with pytest.raises(UnreadableImageError, match=f"{cause} JPEG is not supported"):
        read_image(tmp_path / "a.jpg")


def encode_with_nclx(suffix, primaries, transfer):
    if suffix == "avif":
        return imagecodecs.avif_encode(RGB8, speed=10, primaries=primaries, transfer=transfer)
    options = {"color_primaries": primaries, "transfer_characteristics": transfer}
    heif = pillow_heif.from_bytes("RGB", (WIDTH, HEIGHT), RGB8.tobytes())
    heif.save(buffer := io.BytesIO(), quality=-1, chroma=444, matrix_coefficients=0, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("suffix", ["avif", "heic"])
def test_nclx_primaries_are_converted_and_hdr_is_rejected(tmp_path, suffix):
    (path := tmp_path / f"a.{suffix}").write_bytes(encode_with_nclx(suffix, 12, 13))
    p3_profile = imagecodecs.cms_profile("displayp3")
    assert measure_error(path, transform_with_lcms(RGB8 / 255, p3_profile, "rgb")) < 3
    path.write_bytes(encode_with_nclx(suffix, 9, 16))
    with pytest.raises(UnreadableImageError, match="HDR with the PQ"):
        read_image(path)
