"""Write image files that no installed library can write."""

import struct
import zlib

import numpy as np
import pydicom
import tifffile

from artauth.datasets.synthetic import STYLES, generate_painting

PIXELS = generate_painting(STYLES["synthetic-swirls"], 1, width=320, height=256)
WHOLE_SLIDE_SOP_CLASS = "1.2.840.10008.5.1.4.1.1.77.1.6"


def encode_png_header(width, height):
    """Return a PNG that claims `width` x `height` RGB pixels, and has a few bytes of data."""
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0),
        b"IDAT": zlib.compress(bytes(100)),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4)
        for name, data in chunks.items()
    )


def overwrite_tags(path, **values):
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in values.items():
            tiff.pages[0].tags[name].overwrite(value)


def write_dicom(
    path, pixels, series_uid, image_type, sop_class=WHOLE_SLIDE_SOP_CLASS, container_id=""
):
    """Write `pixels` as one uncompressed frame. `image_type` is the attribute's last two values."""
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SeriesInstanceUID = sop_class, series_uid
    dataset.ContainerIdentifier = container_id
    dataset.ImageType = [
        "DERIVED" if "RESAMPLED" in image_type else "ORIGINAL",
        "PRIMARY",
        *image_type,
    ]
    dataset.set_pixel_data(np.ascontiguousarray(pixels), "RGB", 8)
    dataset.NumberOfFrames, dataset.DimensionOrganizationType = 1, "TILED_FULL"
    dataset.TotalPixelMatrixRows, dataset.TotalPixelMatrixColumns = pixels.shape[:2]
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def write_leica_slide(path, pixels, offset):
    """Write a two-level slide at 0.5 µm per pixel, with `pixels` at `offset` on a larger canvas."""

    def describe_image(levels, size_nm, offset_nm):
        dimensions = "".join(
            f'<dimension sizeX="{level.shape[1]}" sizeY="{level.shape[0]}" '
            f'r="{index}" ifd="{ifd}"/>'
            for index, (ifd, level) in enumerate(levels.items())
        )
        return (
            f"<image><pixels>{dimensions}</pixels>"
            f'<view sizeX="{size_nm[0]}" sizeY="{size_nm[1]}" '
            f'offsetX="{offset_nm[0]}" offsetY="{offset_nm[1]}"/>'
            "<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>"
            "<illuminationSettings><illuminationSource>brightfield"
            "</illuminationSource></illuminationSettings></scanSettings></image>"
        )

    pages, canvas_nm = [np.full((64, 64, 3), 240, np.uint8), pixels, pixels[::2, ::2]], 2048 * 500
    size_nm, offset_nm = np.multiply(pixels.shape[1::-1], 500), np.multiply(offset, 500)
    description = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="{canvas_nm}" sizeY="{canvas_nm}">'
        + describe_image({0: pages[0]}, (canvas_nm, canvas_nm), (0, 0))
        + describe_image({1: pages[1], 2: pages[2]}, size_nm, offset_nm)
        + "</collection></scn>"
    )
    options = {"resolution": (20_000, 20_000), "resolutionunit": "centimeter", "metadata": None}
    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        for page in pages:
            writer.write(
                page, tile=(64, 64), compression="zlib", description=description, **options
            )


def write_qptiff(path, pages):
    """Write a QPTIFF at 0.5 µm per pixel, with one page for each of `pages`, then a thumbnail."""
    options = {
        "software": "PerkinElmer-QPI",
        "description": '<?xml version="1.0"?><PerkinElmer-QPI-ImageDescription/>',
        "resolution": (20_000, 20_000),
        "resolutionunit": "centimeter",
        "metadata": None,
    }
    with tifffile.TiffWriter(path) as writer:
        for page in pages:
            writer.write(page, tile=(64, 64), **options)
        writer.write(PIXELS[::8, ::8], subfiletype=1, **options)
