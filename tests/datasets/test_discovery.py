import json
import re
import threading

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from pyarrow import fs

from artauth import InputError, open_collection
from artauth.datasets import discovery
from artauth.io.storage import StoragePath
from tests.imaging.writers import PIXELS, write_leica_slide


@pytest.fixture(params=["local", "bucket"])
def source(request, tmp_path):
    """`tmp_path`, as a local directory and on a file system that is listed as a bucket is."""
    bucket = fs.SubTreeFileSystem(str(tmp_path.parent), fs.LocalFileSystem())
    return tmp_path if request.param == "local" else StoragePath(bucket, tmp_path.name)


def create_files(directory, *names, content=b"x"):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def list_ids(source):
    collection = open_collection(source)
    return [image.id for image in collection.images], [entry.path for entry in collection.skipped]


def test_recycle_and_snapshot_directories_are_ignored(tmp_path, source):
    ignored = ["#recycle", "@Recycle", "$Recycle.Bin", "$RECYCLE.BIN", "RECYCLER", ".Trash-1000"]
    ignored += ["#snapshot", "@Recently-Snapshot", "A/@eaDir", "Catalog Previews.lrdata"]
    ignored += ["@__thumb", "@Transcode", "@sharesnap", "Recycled", "Recycle Bin", "A/CaptureOne"]
    create_files(tmp_path, "A/a.jpg", "Recycling/a.jpg", *(f"{name}/A/a.jpg" for name in ignored))
    assert list_ids(source) == (["A/a.jpg", "Recycling/a.jpg"], [])


def test_unread_image_files_are_listed_as_skipped(tmp_path, source):
    create_files(tmp_path, "a.jpg", "b.vsi", "c.EXR", "d.zarr/0/0/0", "d.zarr/0/0/1", "LICENSE")
    create_files(tmp_path, "scan", content=imagecodecs.png_encode(PIXELS))
    assert list_ids(source) == (["a.jpg"], ["b.vsi", "c.EXR", "d.zarr", "scan"])


def test_image_with_an_unknown_suffix_is_listed_as_skipped(tmp_path, source):
    names = ["Mr. Smith", "inv.no.12a", "photo.JPG ", "photo.jpg_large", "x.jif"]
    create_files(tmp_path, "a.jpg", "notes.rtf")
    create_files(tmp_path, *names, content=b"\xff\xd8\xff")
    assert list_ids(source) == (["a.jpg"], names)


def test_deep_zoom_tiles_and_qupath_thumbnails_are_not_images(tmp_path, source):
    create_files(tmp_path, "a.dzi", "a_files/9/0_0.jpeg", "b_files/b.jpg")
    create_files(tmp_path, "p/project.qpproj", "p/data/1/thumbnail.jpg", "p/data/1/c.jpg")
    assert list_ids(source) == (["b_files/b.jpg", "p/data/1/c.jpg"], ["a.dzi"])


def test_catalog_reads_headers_in_a_bucket_concurrently(tmp_path, monkeypatch):
    create_files(tmp_path, "a.tif", "b.tif")
    create_files(tmp_path, "c.csv", content=b"path\na.tif\nb.tif\n")
    barrier = threading.Barrier(2, timeout=10)
    monkeypatch.setattr(discovery, "get_decoder_revision", lambda file: barrier.wait())
    bucket = fs.SubTreeFileSystem(str(tmp_path.parent), fs.LocalFileSystem())
    assert list_ids(StoragePath(bucket, f"{tmp_path.name}/c.csv")) == (["a.tif", "b.tif"], [])


def test_parts_of_a_hamamatsu_slide_are_not_images(tmp_path, source):
    index = b"[Virtual Microscope Specimen]\r\nImageFile=a.jpg\r\nImageFile(1,0)=a(1,0).jpg\r\n"
    create_files(tmp_path, "a.vms", content=index + b"MapFile=a_map.jpg\r\nMacroImage=a_macro.jpg")
    create_files(tmp_path, "a.jpg", "a(1,0).jpg", "a_map.jpg", "a_macro.jpg", "b.jpg")
    assert list_ids(source) == (["a.vms", "b.jpg"], [])


@pytest.mark.parametrize("has_state", [True, False])
def test_outputs_are_not_images(tmp_path, source, has_state):
    record = {"artauth": "0.1.0", "outputs": ["new-cracks.png", "maps"]}
    create_files(tmp_path, "out/run.json", content=json.dumps(record).encode())
    create_files(tmp_path, "out/new-cracks.png", "out/maps/a.png", "out/mine.png")
    create_files(tmp_path, *["out/.artauth/inputs.json"] * has_state)
    assert list_ids(source) == (["out/mine.png"], [])


@pytest.mark.parametrize(
    "content", [b"", b'{"outputs": ["ma', b"\xff\0", b"[]", b"{}", b'{"outputs": [1]}']
)
def test_corrupt_run_record_is_an_input_error(tmp_path, content):
    create_files(tmp_path, "out/maps/a.png")
    create_files(tmp_path, "out/run.json", content=content)
    assert list_ids(tmp_path) == (["out/maps/a.png"], [])  # It is some other program's file.
    create_files(tmp_path, "out/.artauth/inputs.json")
    with pytest.raises(InputError, match=r"out/run\.json is corrupt"):
        open_collection(tmp_path)


@pytest.mark.slow
def test_only_files_that_decode_differently_have_a_new_revision(tmp_path, source):
    for suffix in "jpg", "png", "tif", "heic", "avif":
        Image.fromarray(PIXELS).save(tmp_path / f"same.{suffix}")
    planes = PIXELS.transpose(2, 0, 1)
    channels = {"photometric": "minisblack", "metadata": {"axes": "CYX"}}
    tifffile.imwrite(tmp_path / "same-tiled.tif", PIXELS, tile=(64, 64), compression="jpeg")
    tifffile.imwrite(tmp_path / "same-16-bit.tif", PIXELS.astype(np.uint16), compression="zstd")
    tifffile.imwrite(tmp_path / "same.ome.tif", planes, **channels)

    Image.fromarray(PIXELS).save(tmp_path / "new.jp2")
    (tmp_path / "new.avif").write_bytes(imagecodecs.avif_encode(PIXELS, speed=10, primaries=12))
    write_leica_slide(tmp_path / "new.scn", PIXELS, (64, 64))
    write_leica_slide(tmp_path / "new-leica.tif", PIXELS, (64, 64))
    tifffile.imwrite(tmp_path / "new-float.tif", PIXELS / np.float32(255), photometric="rgb")
    tifffile.imwrite(tmp_path / "new-channels.tif", planes, imagej=True, **channels)
    calibration = {"resolution": (2, 2), "metadata": {"unit": "um"}}
    tifffile.imwrite(tmp_path / "new-scale.tif", PIXELS, imagej=True, **calibration)
    with tifffile.TiffWriter(tmp_path / "new-preview.tif") as writer:
        writer.write(PIXELS[::2, ::2], subfiletype=1, metadata=None)
        writer.write(PIXELS, metadata=None)
    with tifffile.TiffWriter(tmp_path / "new-unflagged-level.tif") as writer:
        for page in PIXELS, PIXELS[::2, ::2]:
            writer.write(page, tile=(64, 64), metadata=None)
    aperio = {"description": "Aperio Image Library\n|MPP = 0.5", "metadata": None}
    tifffile.imwrite(tmp_path / "same.svs", PIXELS, tile=(64, 64), **aperio)
    tifffile.imwrite(tmp_path / "new-strips.svs", PIXELS, **aperio)
    tifffile.imwrite(tmp_path / "new-gray-pages.tif", planes, photometric="minisblack")
    for name, metadata in {
        "same-scale": {"PhysicalSizeX": 0.5},
        "new-anisotropic": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 1},
        "new-12-bit": {"SignificantBits": 12},
    }.items():
        tifffile.imwrite(tmp_path / f"{name}.ome.tif", PIXELS.astype(np.uint16), metadata=metadata)

    images = open_collection(source).images
    assert len(images) == 23
    for image in images:
        is_revision_1 = bool(re.fullmatch(r"\d+-\d+-\d+", image.version))
        assert is_revision_1 == image.id.startswith("same"), image.id
