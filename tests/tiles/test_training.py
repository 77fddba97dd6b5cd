import hashlib
import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from artauth import (
    Collection,
    InputError,
    InputImage,
    RunOptions,
    TilePredictor,
    map_images,
    open_collection,
    train_tiles,
)
from artauth.datasets.synthetic import STYLES, generate_painting
from artauth.io.storage import compute_key
from artauth.models.backbones import StyleFeatures
from artauth.tiles.settings import DEFAULT_BACKBONE, DEFAULT_EPOCH_COUNT, Scale, Tiling
from artauth.tiles.sharding import TileSelector
from artauth.tiles.training import pipeline
from artauth.tiles.training.cross_validation import Trial, list_held_out_folds, predict_held_out
from artauth.tiles.training.networks import FiveLayerCnn, PatchClassifier, pool_quadrants
from artauth.tiles.training.probe import list_mean_columns
from artauth.tiles.training.regions import UNMARKED, compute_label_masks
from artauth.tiles.training.resolution import measure_downscale_tolerance
from tests.support import (
    read_csv,
    read_json,
)

DABS, DUSK, SWIRLS = STYLES


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def train_with_few_tiles(*arguments, **options):
    """Call `train_tiles` with 16 tiles of 64 px per image."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "_MAX_TILES_PER_IMAGE", 16)
        return train_tiles(*arguments, sizes=[64], **options)


def test_bundle_has_its_metadata_and_no_images_or_paths(tile_model, two_style_dataset):
    manifest = read_json(tile_model / "manifest.json")
    assert manifest["labels"] == [SWIRLS, DABS]
    assert manifest["tiling"]["scale"]["unit"] == "side"
    assert len(manifest["picture_calibration"]) == 1
    assert manifest["metrics"]["accuracy"] >= 0.9
    assert {row["size"] for row in manifest["metrics"]["sweep"]} == {64, 96}
    assert manifest["tiling"]["size"] == manifest["metrics"]["sweep"][0]["size"]
    assert len(manifest["data"]) == len(read_csv(tile_model / "predictions.csv")) == 24
    assert {row["image"] for row in read_csv(tile_model / "predictions.csv")} == {
        checksum[:12] for checksum in manifest["data"]
    }
    assert {path.name for path in list_files(tile_model)} == {
        *manifest["files"], "manifest.json", "predictions.csv", "report.html", "run.json",
        "skipped.csv", "inputs.json",
    }  # fmt: skip
    for path in list_files(tile_model):
        for private_path in str(two_style_dataset), sys.prefix, "10.jpg":
            assert private_path.encode() not in path.read_bytes(), path


def test_rerun_reuses_the_model_and_rejects_other_settings(
    tile_model, two_style_dataset, small_backbone
):
    options = {"sizes": [64, 96], **small_backbone}
    expected_mtime = (tile_model / "manifest.json").stat().st_mtime_ns
    record = train_tiles(two_style_dataset, tile_model, target=SWIRLS, **options)
    assert (record.complete, record.computed) == (True, 0)
    with pytest.raises(InputError, match="--overwrite"):
        train_tiles(two_style_dataset, tile_model, target=DABS, **options)
    assert (tile_model / "manifest.json").stat().st_mtime_ns == expected_mtime


@pytest.mark.parametrize("was_trained_on", [True, False])
def test_released_model_is_rejected_only_if_it_was_trained_on_a_testing_row(
    tile_model, two_style_dataset, small_backbone, tmp_path, was_trained_on
):
    """The model's `data` setting is replaced by the key that 0.1.0 computed for this catalogue."""
    model = shutil.copytree(tile_model, tmp_path / "model")
    *images, test_image = open_collection(two_style_dataset).images
    images.append(replace(test_image, split="test", split_text="testing"))
    run_record = read_json(model / "run.json")
    run_record["settings"]["data"] = compute_key(
        *((image.key, image.label, None, None, image.split_text, None) for image in images)
    )
    (model / "run.json").write_text(json.dumps(run_record))
    if not was_trained_on:  # 0.1.0 held it out if its group also had a "test" row.
        manifest = read_json(model / "manifest.json")
        manifest["data"].remove(test_image.file.compute_checksum())
        (model / "manifest.json").write_text(json.dumps(manifest))
    expected_manifest = (model / "manifest.json").read_bytes()

    def rerun_training():
        collection = Collection("catalogue", tuple(images))
        return train_tiles(collection, model, target=SWIRLS, sizes=[64, 96], **small_backbone)

    if was_trained_on:
        with pytest.raises(InputError, match=f"trained on {test_image.id}.*'testing'.*--overwrite"):
            rerun_training()
    else:
        assert rerun_training().computed == 0
    assert (model / "manifest.json").read_bytes() == expected_manifest


@pytest.fixture(scope="module")
def progress_updates():
    return []


@pytest.fixture(scope="module")
def catalog_model(small_backbone, tmp_path_factory, progress_updates):
    """A strict run on three styles, with groups, duplicates, a test row and an unlabeled row."""
    directory, labels = tmp_path_factory.mktemp("catalog"), list(STYLES)
    rows = []
    for index in range(32):
        label = labels[index % 3]
        image = Image.fromarray(generate_painting(STYLES[label], index, width=320, height=240))
        image.save(directory / f"{index}.jpg")
        if index < 30:
            rows.append(f"{index}.jpg,{label},secret-{index % 15},")
        if index < 6:
            image.crop((3, 3, 317, 238)).save(directory / f"copy{index}.jpg")
            rows.append(f"copy{index}.jpg,{label},,")
    rows += [f"30.jpg,{DABS},,Testing", "31.jpg,,,"]
    (directory / "list.csv").write_text("\n".join(["path,label,patient,split", *rows]))
    options = RunOptions(strict=True, progress=lambda *update: progress_updates.append(update))
    train_with_few_tiles(
        directory / "list.csv",
        directory / "model",
        target=DUSK.replace("-", "_"),
        file_names=True,
        options=options,
        **small_backbone,
    )
    return directory / "model"


@pytest.mark.slow
def test_groups_and_near_duplicates_share_a_fold(catalog_model):
    folds = {row["image"]: row["fold"] for row in read_csv(catalog_model / "predictions.csv")}
    assert len(set(folds.values())) == 4
    assert all(folds[f"{index}.jpg"] == folds[f"{index + 15}.jpg"] for index in range(15))
    assert all(folds[f"{index}.jpg"] == folds[f"copy{index}.jpg"] for index in range(6))


@pytest.mark.slow
def test_three_labels_are_classified(catalog_model):
    summary = read_json(catalog_model / "run.json")["summary"]
    assert len(summary["labels"]) == 3
    assert summary["accuracy"] >= 0.9


@pytest.mark.slow
def test_bundle_has_no_group_names(catalog_model):
    assert not any(b"secret-" in path.read_bytes() for path in list_files(catalog_model))


@pytest.mark.slow
def test_training_omits_test_and_unlabeled_rows(catalog_model):
    paths = [path for path in catalog_model.parent.glob("*.jpg") if path.stem not in {"30", "31"}]
    expected = {hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}
    assert set(read_json(catalog_model / "manifest.json")["data"]) == expected
    assert [row["reason"] for row in read_csv(catalog_model / "skipped.csv")] == ["it has no label"]


@pytest.mark.usefixtures("catalog_model")
@pytest.mark.slow
def test_progress_counts_images_and_tiles(progress_updates):
    final_counts = {stage: (done, total) for stage, done, total in progress_updates}
    assert final_counts["Sampling tiles"] == (36, 36)
    tile_count = 36 * 16 * 2  # Each tile is validated with two regularizations.
    assert final_counts["Validating"] == (tile_count, tile_count)


def test_outer_fold_does_not_affect_its_own_selection_or_calibration():
    folds, targets = np.arange(40) % 4, np.random.default_rng(0).random((40, 1)) > 0.5

    def predict_with_memorizing_models(targets):
        """Each model returns its training labels, and random values for its held-out folds."""
        trials = []
        for random_outputs in np.random.default_rng(1).random((5, 40, 1)):
            outputs = {
                held_out: np.where(np.isin(folds, [*held_out])[:, None], random_outputs, targets)
                for held_out in list_held_out_folds(nested=True)
            }
            trials.append(Trial(np.arange(40), outputs))
        return predict_held_out(trials, targets, folds, nested=True)

    original = predict_with_memorizing_models(targets)
    with_fold_flipped = predict_with_memorizing_models(targets ^ (folds == 2)[:, None])
    assert np.array_equal(original[folds == 2], with_fold_flipped[folds == 2])
    assert not np.array_equal(original[folds != 2], with_fold_flipped[folds != 2])


@pytest.mark.parametrize(("period", "expected"), [(2.2, 1.1), (4, 1.25), (16, 1.5)])
def test_enlargement_limit_follows_the_detail_that_a_model_uses(period, expected):
    """The model's logit is the contrast of stripes with a `period`, in pixels."""
    stripes = np.sin(2 * np.pi * np.arange(96) / period)
    rows = 128 + np.array([0, 20, 40, 60])[:, None] * stripes
    tiles = np.broadcast_to(rows[:, None, :, None], (4, 96, 96, 3)).astype(np.uint8)
    assert measure_downscale_tolerance(lambda batch: [batch.std(axis=(1, 2))], tiles) == expected


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["test_vit", "test_resnet"])
def test_patch_logits_average_to_the_head_on_stored_means(backbone, monkeypatch):
    """The average is exact if the patches divide each stage's grid evenly."""
    monkeypatch.setattr("artauth.tiles.training.networks._PATCH_SIZE", 16)
    torch.manual_seed(0)
    features = StyleFeatures(backbone, 64, weights=None, pretrained=False)
    pixels = torch.from_numpy(generate_painting(STYLES[DABS], 0, width=64, height=64))[None]
    columns = list_mean_columns(features)
    head = torch.zeros(1, features.feature_count), torch.zeros(1)
    weight = torch.linspace(-1, 2, len(columns))[None]
    with torch.inference_mode():
        network = PatchClassifier(features, *head, weight, torch.ones(1))
        _, pooled, patch_logits = network(pixels)
        quadrants = pool_quadrants(features.extract_stages(pixels)).reshape(4, -1)
    means = pooled.flatten()[list(columns)]
    assert torch.allclose(quadrants.mean(dim=0), means, atol=1e-4)
    assert patch_logits.shape == (1, 4, 4)
    assert patch_logits.mean().item() == pytest.approx((weight @ means + 1).item(), abs=1e-3)


def test_region_labels_follow_the_canvas(tmp_path):
    pixels, mask = generate_painting(STYLES[DABS], 0), np.zeros((360, 480), np.uint8)
    mask[:, :340] = 1
    Image.fromarray(pixels).save(tmp_path / "a.png")
    Image.fromarray(mask).save(tmp_path / "mask.png")
    (tmp_path / "list.csv").write_text("path,label,regions\na.png,pupil,mask.png\n")
    (image,) = open_collection(tmp_path / "list.csv").images
    canvas = (240, 0), (480, 0), (480, 360), (240, 360)
    x_offsets, masks = TileSelector(Tiling(60, 60, Scale()), canvas).apply_to_selection(
        image,
        lambda selection: (
            selection.tiles["x"],
            compute_label_masks(image, image.regions, selection),
        ),
    )
    assert x_offsets[masks["pupil"]].max() < 60 < x_offsets[masks[UNMARKED]].min()


def write_slide(path, seed):
    """Write a TIFF at 0.5 mpp with a 200 px wide tumor region, and return the region's x offset."""
    pixels, tumor = (generate_painting(STYLES[style], seed) for style in (DABS, SWIRLS))
    left = 280 * (seed % 2)
    pixels[:, left : left + 200] = tumor[:, left : left + 200]
    Image.fromarray(pixels).save(path, dpi=(50_800, 50_800))
    return left


@pytest.mark.slow
def test_training_on_masks_and_geojson_uses_the_slide_scale(small_backbone, tmp_path):
    rows = ["path,label,regions"]
    for index in range(8):
        left = write_slide(tmp_path / f"{index}.tif", index)
        if index < 4:
            mask = np.zeros((180, 240, 4), np.uint8) if index % 2 else np.zeros((180, 240), "u2")
            mask[:, left // 2 : left // 2 + 100] = 1
            Image.fromarray(mask).save(tmp_path / f"{index}.png")
            rows.append(f"{index}.tif,tumour,{index}.png")
        else:
            ring = [[left, 0], [left + 200, 0], [left + 200, 360], [left, 360], [left, 0]]
            feature = {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [ring]},
                "properties": {"objectType": "annotation", "classification": {"name": "Tumour"}},
            }
            (tmp_path / f"{index}.geojson").write_text(json.dumps([feature]))
            rows.append(f"{index}.tif,,{index}.geojson")
    (catalog := tmp_path / "list.csv").write_text("\n".join([*rows, "patient-17.tif,tumour,"]))
    model = tmp_path / "model"
    record = train_with_few_tiles(
        catalog, model, target="tumour", unmarked="normal", **small_backbone
    )
    assert [row["works"] for row in record.summary["labels"].values()] == [8, 8]
    assert record.summary["accuracy"] >= 0.9
    assert [row["path"] for row in read_csv(model / "skipped.csv")] == ["file 1"]
    assert not any(b"patient-17" in path.read_bytes() for path in list_files(model))
    assert read_json(model / "manifest.json")["tiling"]["scale"] == {"unit": "mpp", "value": 0.5}

    scaled_path, unscaled_path = tmp_path / "20.tif", tmp_path / "20.jpg"
    write_slide(scaled_path, 20)
    Image.open(scaled_path).save(unscaled_path)
    unscaled, scaled = map_images(
        model, [unscaled_path, scaled_path], tmp_path / "maps", stride=128
    ).rows
    assert unscaled.probability is None
    assert "scale is unknown" in unscaled.reason
    assert 0 < scaled.probability < 1

    pixels = np.asarray(Image.open(scaled_path))
    without_scale, with_scale = TilePredictor(model).predict(
        [pixels, InputImage(pixels, mpp=0.5)], stride=128
    )
    assert (without_scale.probability, without_scale.reason) == (None, unscaled.reason)
    assert with_scale.probability == pytest.approx(scaled.probability, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "Vermeer"}, "no image is labelled 'Vermeer'"),
        ({"architecture": "vit"}, "--architecture vit is unknown"),
        (
            {"architecture": "cnn", "backbone": DEFAULT_BACKBONE},
            "does not use --backbone; remove it",
        ),
        ({"architecture": "cnn", "weights": "missing"}, "does not use --weights; remove it"),
        ({"architecture": "cnn", "epochs": 0}, "--epochs must be at least 1, not 0"),
        ({"epochs": DEFAULT_EPOCH_COUNT}, "does not use --epochs; remove it"),
        ({"workers": 2}, "does not use --workers; remove it"),
        ({"epochs": 2, "workers": 2}, "does not use --epochs or --workers; remove them"),
        ({"canvas": "0,0,1,0,1,1,0,1"}, "pass auto or off"),
        ({"unmarked": DABS}, "remove --unmarked"),
        ({"backbone": "nothing"}, "timm has no model"),
    ],
)
@pytest.mark.slow
def test_invalid_option_is_rejected_before_any_output(
    two_style_dataset, tmp_path, options, message
):
    with pytest.raises(InputError, match=message):
        train_tiles(two_style_dataset, tmp_path / "out", **{"target": DABS, **options})
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_cnn_rejects_a_small_tile_size(two_style_dataset, tmp_path):
    with pytest.raises(InputError, match="the CNN needs 100"):
        train_tiles(two_style_dataset, tmp_path, target=DABS, architecture="cnn", sizes=[64])


@pytest.mark.slow
def test_physical_scale_requires_measured_images(two_style_dataset, small_backbone, tmp_path):
    with pytest.raises(InputError, match="physical scale is unknown"):
        train_tiles(two_style_dataset, tmp_path, target=DABS, px_per_cm=10, **small_backbone)


def test_catalog_without_labels_gets_a_column_hint(tmp_path):
    (tmp_path / "a.png").touch()
    (tmp_path / "list.csv").write_text("path,diagnosed_as\na.png,tumour\n")
    with pytest.raises(InputError, match=r"no labelled images.*--column artist=HEADER"):
        train_tiles(tmp_path / "list.csv", tmp_path / "out", target="tumour")


def test_mask_without_a_label_is_rejected_unless_it_is_empty(tmp_path):
    (tmp_path / "a.png").touch()
    (tmp_path / "b.png").touch()
    (tmp_path / "list.csv").write_text("path,label,regions\na.png,tumour,\nb.png,,mask.png\n")
    for value, message in (255, "no class; label b.png"), (0, "cross-validation needs"):
        Image.new("L", (8, 8), value).save(tmp_path / "mask.png")
        with pytest.raises(InputError, match=message):
            train_tiles(tmp_path / "list.csv", tmp_path / "out", target="tumour")


def test_label_with_too_few_images_is_rejected(tmp_path):
    for label, image_count in ("common", 4), ("rare", 1):
        (directory := tmp_path / "in" / label).mkdir(parents=True)
        for index in range(image_count):
            Image.new("L", (8, 8)).save(directory / f"{index}.png")
    with pytest.raises(InputError, match="rare has 1 usable"):
        train_tiles(tmp_path / "in", tmp_path / "out", target="common")


@pytest.mark.slow
def test_failed_download_suggests_the_weights_option(two_style_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    with pytest.raises(InputError, match="--weights"):
        train_tiles(two_style_dataset, tmp_path / "out", target=DABS)


@pytest.mark.parametrize("size", [100, 128, 450])
def test_cnn_output_on_an_area_equals_its_output_on_one_tile(size):
    network = FiveLayerCnn(size, 1).eval()
    assert [block[0].out_channels for block in network.blocks] == [32, 64, 64, 96, 32]
    area = torch.randint(256, (1, size + 64, size + 32, 3), dtype=torch.uint8)
    with torch.inference_mode():
        area_outputs, tile_outputs = network(area), network(area[:, 64:, 32:])
    for area_output, tile_output in zip(area_outputs, tile_outputs, strict=True):
        assert tile_output.shape[2:] == (1, 1)
        assert torch.allclose(area_output[..., 2, 1], tile_output[..., 0, 0], atol=1e-5)
