import json
import shutil
from operator import itemgetter

import numpy as np
import openslide
import pyarrow.parquet as pq
import pytest
import shapely
import tifffile
from PIL import Image
from skimage.measure import shannon_entropy

from artauth import InputError, RunOptions, read_image, tile_images
from artauth.datasets.synthetic import STYLES, generate_painting
from artauth.tiles import pipeline, scaled_image, sharding
from tests.support import read_csv


@pytest.fixture(scope="module")
def pixels():
    return generate_painting(STYLES["synthetic-swirls"], 3, width=550, height=450)


@pytest.fixture
def small_bands(monkeypatch):
    """Lower the size limits, so that a tiled file of `pixels` is scanned in four bands."""
    monkeypatch.setattr(scaled_image, "MAX_IN_MEMORY_PIXELS", 1000)
    monkeypatch.setattr(sharding, "MAX_BAND_PIXELS", 70_000)


def read_tiles(output_directory):
    tiles = pq.read_table(output_directory / "tiles").to_pylist()
    return sorted(tiles, key=itemgetter("image", "y", "x"))


@pytest.mark.usefixtures("small_bands")
@pytest.mark.parametrize(
    ("name", "tiff_options", "expected_unit_count"),
    [
        ("flat.png", None, 1),
        ("strips.tif", {"rowsperstrip": 7, "compression": "zlib"}, 1),
        ("tiled.tif", {"tile": (64, 64), "bigtiff": True}, 5),
        ("tiled.ome.tif", {"tile": (144, 144)}, 5),
    ],
)
def test_entropy_is_independent_of_file_layout(
    pixels, tmp_path, name, tiff_options, expected_unit_count
):
    if tiff_options:
        tifffile.imwrite(tmp_path / name, pixels, **tiff_options)
    else:
        Image.fromarray(pixels).save(tmp_path / name)
    record = tile_images(tmp_path / name, tmp_path / "out", size=100, stride=75, min_tiles=0)
    tiles, image_entropy = read_tiles(tmp_path / "out"), shannon_entropy(pixels)
    assert (record.computed, len(tiles)) == (expected_unit_count, 7 * 5)
    for tile in tiles:
        entropy = shannon_entropy(pixels[tile["y"] :, tile["x"] :][:100, :100])
        assert (tile["entropy"], tile["image_entropy"]) == pytest.approx((entropy, image_entropy))
        assert (tile["kept"], tile["size"], tile["image"]) == (entropy >= image_entropy, 100, name)


@pytest.mark.usefixtures("small_bands")
def test_progress_counts_tiles_and_images(pixels, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", pixels, tile=(64, 64))
    updates = []
    options = RunOptions(progress=lambda *update: updates.append(update))
    tile_images(tmp_path / "a.tif", tmp_path / "out", size=100, stride=75, options=options)
    final_counts = {stage: (done, total) for stage, done, total in updates}
    assert final_counts == {"Scanning": (7 * 5, 7 * 5), "Tiling": (1, 1)}


@pytest.mark.slow
@pytest.mark.usefixtures("small_bands")
def test_rerun_reuses_bands_and_images(pixels, tmp_path, monkeypatch):
    (input_directory := tmp_path / "in").mkdir()
    tifffile.imwrite(input_directory / "large.tif", pixels, tile=(64, 64))
    with monkeypatch.context() as patch:
        patch.setattr(pipeline._TilingWorker, "process_batch", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            tile_images(input_directory, tmp_path / "out")

    def rerun_job():
        record = tile_images(input_directory, tmp_path / "out")
        image_ids = {tile["image"] for tile in read_tiles(tmp_path / "out")}
        return record.computed, record.reused, image_ids

    assert rerun_job() == (1, 4, {"large.tif"})
    Image.fromarray(pixels).save(input_directory / "new.png")
    assert rerun_job() == (1, 1, {"large.tif", "new.png"})
    Image.fromarray(pixels).save(input_directory / "deleted.png")
    assert rerun_job() == (1, 2, {"large.tif", "new.png", "deleted.png"})
    (input_directory / "deleted.png").unlink()
    (tmp_path / "out/tiles/_my-notes.txt").touch()
    assert rerun_job() == (0, 2, {"large.tif", "new.png"})
    assert (tmp_path / "out/tiles/_my-notes.txt").exists()


def test_physical_scale_is_applied_and_required(pixels, tmp_path):
    for name in "measured", "swapped", "unknown":
        Image.fromarray(pixels).save(tmp_path / f"{name}.jpg", dpi=(72, 72))
    (tmp_path / "list.csv").write_text(
        "path,width_cm,height_cm\nmeasured.jpg,55,45\nswapped.jpg,45,55\nunknown.jpg,,\n"
    )
    tile_images(tmp_path / "list.csv", tmp_path / "out", size=50, px_per_cm=5, min_tiles=0)
    columns = {(tile["x"], tile["size"]) for tile in read_tiles(tmp_path / "out")}
    assert columns == {(x, 100) for x in range(0, 500, 100)}
    reasons = {row["path"]: row["reason"] for row in read_csv(tmp_path / "out/skipped.csv")}
    assert "45 x 55 cm" in reasons["swapped.jpg"]
    assert "set its width_cm or height_cm" in reasons["unknown.jpg"]
    with pytest.raises(InputError, match=r"unknown\.jpg: .*physical scale is unknown; set its mpp"):
        tile_images(tmp_path / "unknown.jpg", tmp_path / "other", mpp=0.5)


def test_transparent_blank_and_small_images(pixels, tmp_path):
    (input_directory := tmp_path / "in").mkdir()
    rgba = np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])
    rgba[:250, :300, 3] = 0
    Image.fromarray(rgba).save(input_directory / "corner.png")
    Image.new("RGB", (150, 150), "black").save(input_directory / "blank.png")
    Image.fromarray(pixels[:25]).save(input_directory / "strip.png")
    tile_images(input_directory, tmp_path / "out", size=50)
    rules = {row["image"]: row["rule"] for row in read_csv(tmp_path / "out/images.csv")}
    assert (rules["blank.png"], rules["strip.png"]) == ("blank", "smaller-than-tile")
    tiles = read_tiles(tmp_path / "out")
    assert np.isfinite([tile["entropy"] for tile in tiles]).all()
    kept = [tile for tile in tiles if tile["kept"]]
    assert len(kept) >= 10
    assert {tile["image"] for tile in kept} == {"corner.png"}
    assert not any(tile["x"] < 290 and tile["y"] < 240 for tile in kept)
    opaque_entropy = shannon_entropy(pixels[rgba[..., 3] > 0])
    assert kept[0]["image_entropy"] == pytest.approx(opaque_entropy, abs=0.01)


def test_png_and_geojson_exports_match_kept_tiles(pixels, tmp_path):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    tile_images(tmp_path / "a.png", tmp_path / "out", size=100, export=True, geojson=True)
    offsets = [(tile["x"], tile["y"]) for tile in read_tiles(tmp_path / "out") if tile["kept"]]
    (png_directory,) = (tmp_path / "out/kept").iterdir()
    assert len(list(png_directory.iterdir())) == len(offsets) >= 10
    for x, y in offsets:
        exported = read_image(png_directory / f"x{x}-y{y}.png")
        assert np.array_equal(exported, pixels[y : y + 100, x : x + 100])
    (geojson_path,) = (tmp_path / "out/geojson").iterdir()
    geojson = geojson_path.read_text()
    bounds = [shape.bounds for shape in shapely.from_geojson(geojson).geoms]
    assert bounds == [(x, y, x + 100, y + 100) for x, y in offsets]
    assert json.loads(geojson)["features"][0]["properties"]["objectType"] == "tile"


@pytest.mark.slow
def test_real_slides_keep_tissue_and_not_glass(data_directory, tmp_path):
    tile_images(data_directory / "slides", tmp_path, size=256)
    assert all(int(row["kept"]) >= 10 for row in read_csv(tmp_path / "images.csv"))
    slide = openslide.OpenSlide(data_directory / "slides/cmu-1-small-region.svs")
    tiles = [tile for tile in read_tiles(tmp_path) if tile["image"].startswith("cmu")]
    assert tiles
    for tile in tiles:
        expected = np.asarray(slide.read_region((tile["x"], tile["y"]), 0, (256, 256)))[..., :3]
        assert tile["entropy"] == pytest.approx(shannon_entropy(expected))
        assert not tile["kept"] or (expected.min(axis=2) < 200).mean() > 0.1


@pytest.mark.slow
def test_real_landscapes_keep_min_tiles(data_directory, tmp_path):
    landscapes = data_directory / "two-hands/turner-constable/William_Turner"
    record = tile_images(landscapes, tmp_path, size=200)
    assert record.summary["rules"]["highest-entropy"] > 5
    assert all(int(row["kept"]) >= 10 for row in read_csv(tmp_path / "images.csv"))


def test_cluster_result_equals_in_process_result(
    pixels, synthetic_directory, cluster, run_cli, tmp_path
):
    input_directory = shutil.copytree(synthetic_directory, tmp_path / "in")
    tifffile.imwrite(input_directory / "large.tif", np.tile(pixels, (18, 15, 1)), tile=(256, 256))
    result = run_cli("tile", input_directory, "--out", tmp_path / "ray", "--json", env=cluster.env)
    assert json.loads(result.stdout)["computed"] == 15 + 4  # Images and bands.
    tile_images(input_directory, tmp_path / "in-process")
    assert read_tiles(tmp_path / "ray") == read_tiles(tmp_path / "in-process")
