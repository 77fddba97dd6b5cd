import json

import numpy as np
import pytest
from pyarrow import fs

from artauth import InputError, UnreadableImageError, open_collection, read_image, tile_images
from artauth.imaging.decoding import open_image
from artauth.imaging.reader import Box
from artauth.io.storage import StoragePath
from artauth.tiles.settings import Scale, Tiling
from artauth.tiles.sharding import TileSelector
from artauth.tiles.training.regions import compute_label_masks
from tests.imaging.writers import PIXELS, write_dicom, write_leica_slide, write_qptiff


def test_slide_is_cropped_to_its_bounds_at_every_level(tmp_path):
    write_leica_slide(path := tmp_path / "a.scn", PIXELS, (128, 704))
    assert np.array_equal(read_image(path), PIXELS)
    box = Box(30, 20, 50, 40)
    pixels = open_image(path, lambda reader: reader.create_box_reader(160, 128)(box))
    assert np.array_equal(pixels, PIXELS[::2, ::2][box.slices])


@pytest.mark.slow
def test_exported_geojson_is_relative_to_the_bounds(tmp_path):
    write_leica_slide(tmp_path / "a.scn", PIXELS, (512, 704))
    tile_images(tmp_path / "a.scn", tmp_path / "out", size=64, min_tiles=20, geojson=True)
    features = json.loads(next(tmp_path.glob("out/geojson/*")).read_text())["features"]
    points = np.concatenate([feature["geometry"]["coordinates"][0] for feature in features])
    assert ((points >= 0) & (points <= (320, 256))).all()


def test_imported_regions_are_relative_to_the_bounds(tmp_path):
    write_leica_slide(tmp_path / "a.scn", PIXELS, (64, 128))
    outline = [[128, 128], [256, 128], [256, 192], [128, 192], [128, 128]]
    feature = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [outline]}}
    feature["properties"] = {"classification": {"name": "tumour"}}
    (regions := tmp_path / "a.geojson").write_text(json.dumps([feature]))
    image = open_collection(tmp_path / "a.scn").images[0]

    def read_labeled_tiles(selection):
        is_labeled = compute_label_masks(image, StoragePath.from_uri(regions), selection)["tumour"]
        return np.hstack(list(selection.read_tiles(selection.tiles[is_labeled], 64)))

    tiles = TileSelector(Tiling(size=64, stride=64, scale=Scale(), min_tiles=0)).apply_to_selection(
        image, read_labeled_tiles
    )
    assert np.array_equal(tiles, PIXELS[128:192, 128:256])


def write_dicom_series(directory, names, series_uid):
    write_dicom(directory / names[0], PIXELS, series_uid, ["VOLUME", "NONE"])
    write_dicom(directory / names[1], PIXELS[::2, ::2], series_uid, ["VOLUME", "RESAMPLED"])
    write_dicom(directory / names[2], np.tile(PIXELS, (2, 2, 1)), series_uid, ["OVERVIEW", "NONE"])


def test_dicom_series_is_one_slide(tmp_path):
    write_dicom_series(tmp_path / "case", ["b.dcm", "a.dcm", "c.DCM"], "2.25.1")
    write_dicom_series(tmp_path / "case", ["2.25.21", "2.25.22", "IM0003"], "2.25.2")
    write_dicom(tmp_path / "label.dcm", PIXELS, "2.25.3", ["LABEL", "NONE"])
    write_dicom(tmp_path / "x-ray.dcm", PIXELS, "2.25.4", [], sop_class="1.2.840.10008.5.1.4.1.1.1")
    (tmp_path / "partial.dcm").write_bytes((tmp_path / "label.dcm").read_bytes()[:200])
    collection = open_collection(tmp_path)
    assert [image.id for image in collection.images] == ["case/2.25.21", "case/b.dcm"]
    for image in collection.images:
        assert np.array_equal(read_image(image.file), PIXELS)
    causes = {"label.dcm": "only label", "partial.dcm": "truncated", "x-ray.dcm": "whole-slide"}
    assert [entry.path for entry in collection.skipped] == list(causes)
    assert all(causes[path] in reason for path, reason in collection.skipped)
    with pytest.raises(UnreadableImageError, match="DICOM other than a whole-slide image"):
        read_image(tmp_path / "x-ray.dcm")


def test_named_files_of_a_dicom_series_are_one_slide(tmp_path):
    names = ["a.dcm", "b.ima", "IM3"]
    write_dicom_series(tmp_path, names, "2.25.1")
    (catalog := tmp_path / "c.csv").write_text("path,label\nb.ima,x\nIM3,x\n")
    expected = [(image.id, image.key) for image in open_collection(tmp_path).images]
    assert [image_id for image_id, _ in expected] == ["a.dcm"]
    for sources in catalog, tmp_path / "b.ima", [tmp_path / name for name in names]:
        assert [(image.id, image.key) for image in open_collection(sources).images] == expected
    catalog.write_text("path,label\na.dcm,x\nb.ima,y\n")
    with pytest.raises(InputError, match=r"rows 2 and 3 disagree on the label of a\.dcm"):
        open_collection(catalog)


def test_dicom_levels_in_separate_directories_are_one_slide(tmp_path):
    write_dicom_series(tmp_path, ["0/a.dcm", "1/a.dcm", "2/a.dcm"], "2.25.1")
    collection = open_collection(tmp_path)
    assert ([image.id for image in collection.images], collection.skipped) == (["0/a.dcm"], ())


def test_dicom_series_without_its_full_resolution_is_skipped(tmp_path):
    write_dicom_series(tmp_path, ["a.dcm", "b.dcm", "c.dcm"], "2.25.1")
    (tmp_path / "a.dcm").write_bytes(b"")
    (tmp_path / "other.jpg").touch()
    for sources in tmp_path, [tmp_path / "b.dcm", tmp_path / "other.jpg"]:
        assert "only downsampled levels" in dict(open_collection(sources).skipped)["b.dcm"]


@pytest.mark.parametrize(
    ("pixels", "container_id", "cause"),
    [(PIXELS, "A", "several full-resolution"), (PIXELS[::2, ::2], "B", "several container")],
)
def test_dicom_series_of_several_images_is_skipped(tmp_path, pixels, container_id, cause):
    write_dicom(tmp_path / "a.dcm", PIXELS, "2.25.1", ["VOLUME", "NONE"], container_id="A")
    write_dicom(tmp_path / "b.dcm", pixels, "2.25.1", ["VOLUME", "NONE"], container_id=container_id)
    with pytest.raises(InputError, match=cause):
        open_collection(tmp_path)


def test_dicom_version_depends_on_every_level(tmp_path):
    write_dicom_series(tmp_path, ["a.dcm", "b.dcm", "c.dcm"], "2.25.1")
    version = open_collection(tmp_path).images[0].version
    (tmp_path / "b.dcm").unlink()
    assert open_collection(tmp_path).images[0].version != version


def test_slide_part_in_a_bucket_is_rejected(tmp_path):
    write_dicom_series(tmp_path, ["a.dcm", "b.dcm", "c.dcm"], "2.25.1")
    (tmp_path / "d.mrxs").write_bytes(b"\xff\xd8\xff")
    bucket = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    assert np.array_equal(read_image(StoragePath(bucket, "a.dcm")), PIXELS)
    for name in "b.dcm", "c.dcm", "d.mrxs":
        with pytest.raises(UnreadableImageError, match="cannot be read from a bucket"):
            read_image(StoragePath(bucket, name))


def test_qptiff(tmp_path):
    write_qptiff(tmp_path / "brightfield.qptiff", [PIXELS])
    write_qptiff(tmp_path / "fluorescence.qptiff", [PIXELS[..., 0]] * 4)
    brightfield, fluorescence = open_collection(tmp_path).images
    assert np.array_equal(read_image(brightfield.file), PIXELS)
    assert open_image(brightfield.file, lambda reader: reader.mpp) == 0.5
    with pytest.raises(UnreadableImageError, match="4 separate channels"):
        read_image(fluorescence.file)
