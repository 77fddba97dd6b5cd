import json
import shutil

import numpy as np
import openslide
import pyarrow.parquet as pq
import pytest
import tifffile
from PIL import Image

from artauth import RunOptions, map_images
from artauth.canvas.schemas import CanvasLocation
from artauth.datasets.records import ImageRecord
from artauth.datasets.synthetic import STYLES, generate_painting
from artauth.errors import CorruptArtifactError, InputError
from artauth.io.storage import StoragePath
from artauth.tiles import scaled_image, sharding
from artauth.tiles.grid import Grid
from artauth.tiles.mapping import worker
from artauth.tiles.mapping.heatmap import Heatmap
from artauth.tiles.mapping.patches import smooth_logits
from artauth.tiles.mapping.regions import parse_regions
from artauth.tiles.selection import TILE_DTYPE
from tests.support import read_csv

DABS, _, SWIRLS = STYLES


def test_heatmap_pixel_is_the_mean_of_its_tiles():
    rng = np.random.default_rng(0)
    tiles, probabilities = np.zeros(12, TILE_DTYPE), rng.random(12)
    tiles["x"], tiles["y"] = rng.integers(0, 40, 12), rng.integers(0, 25, 12)
    layers = np.ma.masked_all((12, 35, 50))
    for layer, tile, probability in zip(layers, tiles, probabilities, strict=True):
        layer[tile["y"] : tile["y"] + 10, tile["x"] : tile["x"] + 10] = probability
    values = Heatmap.from_tiles(Grid(50, 35, 10, 5), tiles, probabilities).rasterize(50, 35)
    assert np.isnan(values).any()
    assert np.allclose(values, layers.mean(axis=0).filled(np.nan), equal_nan=True, atol=1e-6)


def test_smoothing_removes_noise_and_keeps_a_small_object_and_unscored_patches():
    is_object = np.zeros((40, 30), bool)
    is_object[10:16, 8:14] = True
    pixels = np.where(is_object, 200, 60).astype(np.uint8).repeat(14, 0).repeat(14, 1)
    logits = np.random.default_rng(0).normal(np.where(is_object, 1, -1), 1.5).astype(np.float32)
    logits[30:, 20:] = np.nan
    smoothed = smooth_logits(logits, np.dstack([pixels] * 3))
    assert np.array_equal(np.isnan(smoothed), np.isnan(logits))
    assert np.mean((logits > 0) == is_object) < 0.8
    assert np.array_equal(smoothed > 0, is_object)
    assert np.nanmean(smoothed) == pytest.approx(np.nanmean(logits), abs=1e-4)


def test_region_syntaxes_are_equivalent():
    corners = (10, 20), (40, 20), (40, 60), (10, 60)
    options = ["10,20,30,40", (10, 20, 30, 40), "10,20 40,20 40,60 10,60", np.array(corners)]
    assert set(parse_regions(options)) == {corners} == set(parse_regions(options[0]))


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ("face", "is invalid"),
        ("1,2,3", "is invalid"),
        ("", "needs 3"),
        ([(1, 2), (3, 4)], "needs 3"),
        ("-5,0,10,10", "negative"),
        ("0,0,9,9,nan,2", "non-finite"),
        ("5,5,-2,10", "no area"),
        ("0,0,5,5,9,9", "no area"),
        ("0.5,0.5,0.7,0.7", "extends outside"),
        (10, "pass a list"),
    ],
)
def test_invalid_region_is_rejected(region, message):
    with pytest.raises(InputError, match=message):
        parse_regions([region])


def test_each_image_gets_a_probability_or_a_reason(
    tile_model, composite_pixels, run_main, tmp_path
):
    (input_directory := tmp_path / "in").mkdir()
    images = {
        "dabs": generate_painting(STYLES[DABS], 1),
        "swirls": generate_painting(STYLES[SWIRLS], 2),
        "composite": composite_pixels,
        "noise": np.random.default_rng(0).integers(0, 256, (360, 480, 3), np.uint8),
        "blank": np.zeros((360, 480, 3), np.uint8),
        "thumbnail": composite_pixels[::2, ::2],
    }
    for name, pixels in images.items():
        Image.fromarray(pixels).save(input_directory / f"{name}.png")
    regions = "--region", "300,100,80,80", "--region", "0,0,0.4,0,0.2,1"
    result = run_main(
        "map", tile_model, input_directory, "--out", tmp_path / "out", *regions, "--json"
    )
    rows = {
        row["image"].removesuffix(".png"): row
        for row in map(json.loads, result.stdout.splitlines())
    }
    assert rows["dabs"]["probability"] < 0.3 < 0.7 < rows["swirls"]["probability"]
    for name, reason in (
        ("noise", "out of distribution"),
        ("blank", "blank"),
        ("thumbnail", "needs at least"),
    ):
        assert (rows[name]["probability"], rows[name]["map"]) == (None, None)
        assert reason in rows[name]["reason"]
    values = tifffile.imread(rows["composite"]["values"])
    assert values[:, :180].mean() < 0.3 < 0.7 < values[:, 300:].mean()
    assert Image.open(rows["composite"]["map"]).width == 480
    box, triangle = rows["composite"]["regions"]
    assert triangle["polygon"] == [[0, 0], [192, 0], [96, 360]]
    assert triangle["probability"] < 0.3 < 0.7 < box["probability"]
    table = [
        row for row in read_csv(tmp_path / "out/regions.csv") if row["image"] == "composite.png"
    ]
    assert [[float(row["low"]), float(row["high"])] for row in table] == [
        box["interval"],
        triangle["interval"],
    ]
    report = " ".join((tmp_path / "out/report.html").read_text().split())
    for text in DABS, "evidence of another artist, not proof", "research only", "95% interval":
        assert text in report


def test_canvas_is_scored_and_reported_in_the_coordinates_of_the_photograph(
    tile_model, composite_pixels, tmp_path
):
    corners = (200, 100), (680, 100), (680, 460), (200, 460)
    photograph = np.full((600, 800, 3), 128, np.uint8)
    photograph[100:460, 200:680] = composite_pixels
    Image.fromarray(photograph).save(tmp_path / "photograph.png")
    Image.fromarray(composite_pixels).save(tmp_path / "clean.png")
    options = {"stride": 64, "canvas": corners, "regions": ["500,200,80,80", "0,0,150,150"]}
    (row,) = map_images(tile_model, tmp_path / "photograph.png", tmp_path / "out", **options).rows
    (expected,) = map_images(
        tile_model, tmp_path / "clean.png", tmp_path / "clean", stride=64, regions="300,100,80,80"
    ).rows
    assert (row.canvas, expected.canvas) == (corners, None)
    assert read_csv(tmp_path / "out/maps.csv")[0]["canvas"] == "200,100,680,100,680,460,200,460"
    assert row.probability == pytest.approx(expected.probability, abs=0.02)
    assert row.regions[0].interval == pytest.approx(expected.regions[0].interval, abs=0.02)
    assert "100% of the region is blank, or outside the canvas" in row.regions[1].reason

    values = tifffile.imread(tmp_path / "out" / row.values)
    expected_values = tifffile.imread(tmp_path / "clean" / expected.values)
    assert np.isfinite(values).sum() == 480 * 360
    assert np.abs(values[100:460, 200:680] - expected_values).mean() < 0.02
    tiles, expected_tiles = (pq.read_table(tmp_path / name / "tiles") for name in ("out", "clean"))
    assert np.array_equal(
        np.unique(tiles["x"])[[0, -1]], np.unique(expected_tiles["x"])[[0, -1]] + 200
    )
    assert Image.open(tmp_path / "out" / row.map).getpixel((400, 100)) == (0, 230, 255)
    with pytest.raises(InputError, match="--overwrite"):
        map_images(tile_model, tmp_path / "photograph.png", tmp_path / "out", stride=64)


def test_shard_scores_of_the_whole_image_are_not_reused_for_a_canvas(tmp_path):
    directory = StoragePath.from_uri(tmp_path)
    image = ImageRecord("a.tif", directory / "a.tif", 1, "1", None)
    paths = set()
    for canvas in None, ((10, 10), (90, 10), (90, 90), (10, 90)):
        layout = sharding.LargeImageLayout(Grid(100, 100, 10, 10), None, CanvasLocation(canvas))
        band_scan = sharding.BandScanResult(sharding.TileSelector(None), {image: layout}, 0, 0)
        (shard,) = worker.plan_shards(band_scan, 0.01, directory)
        paths.add(shard.scores_path.name)
    assert len(paths) == 2


def test_large_image_is_sharded_and_written_as_a_pyramid(
    tile_model, composite_pixels, tmp_path, monkeypatch
):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, composite_pixels.repeat(3, 0).repeat(3, 1), tile=(128, 128))
    arguments = {"stride": 64, "regions": ["0,0,0.3,1", "0.7,0,0.3,1"]}
    (expected,) = map_images(tile_model, path, tmp_path / "whole", **arguments).rows
    monkeypatch.setattr(scaled_image, "MAX_IN_MEMORY_PIXELS", 1000)
    monkeypatch.setattr(sharding, "MAX_BAND_PIXELS", 50_000)
    monkeypatch.setattr(worker, "MAX_PNG_MAP_PIXELS", 1000)
    monkeypatch.setattr(worker, "SHARD_SECONDS", 1)
    updates = []
    options = RunOptions(progress=lambda *update: updates.append(update))
    (row,), record = map_images(
        tile_model, path, tmp_path / "sharded", options=options, **arguments
    )
    assert record.computed > 5
    assert row.probability == pytest.approx(expected.probability, abs=1e-4)
    left, right = row.regions
    assert left.interval[0] < left.probability < 0.3 < 0.7 < right.probability < right.interval[1]
    expected_tiles, tiles = (
        pq.read_table(tmp_path / name / "tiles") for name in ("whole", "sharded")
    )
    assert np.allclose(
        tiles["probability"], expected_tiles["probability"], atol=1e-4, equal_nan=True
    )
    final_counts = {stage: (done, total) for stage, done, total in updates}
    assert final_counts["Scanning"] == final_counts["Scoring"] == (len(tiles), len(tiles))
    assert final_counts["Mapping"] == (1, 1)

    pyramid = openslide.OpenSlide(tmp_path / "sharded" / row.map)
    assert pyramid.dimensions == (1440, 1080)
    assert pyramid.level_count > 2
    red_minus_blue = np.asarray(pyramid.get_thumbnail((480, 360)), float) @ (1, 0, -1)
    assert red_minus_blue[:, :180].mean() < -20 < 20 < red_minus_blue[:, 300:].mean()


@pytest.mark.parametrize(
    ("name", "modify", "message"),
    [
        ("model.onnx", lambda content: content[:-1] + b"!", "does not match its checksum"),
        ("manifest.json", lambda content: content[:99], "is corrupt"),
        ("manifest.json", lambda content: content.replace(b'"format": 1', b'"format": 9'), "newer"),
    ],
)
def test_corrupt_or_newer_model_is_rejected(
    tile_model, two_style_dataset, tmp_path, name, modify, message
):
    model = shutil.copytree(tile_model, tmp_path / "model")
    (model / name).write_bytes(modify((model / name).read_bytes()))
    with pytest.raises(CorruptArtifactError, match=message):
        map_images(model, two_style_dataset, tmp_path / "out")
