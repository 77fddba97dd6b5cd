"""Cross-validated accuracy of tile models on three real tasks, and how well their maps localize."""

import json
from collections.abc import Iterable, Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path

import cv2
import numpy as np
import openslide
import pyarrow.parquet as pq
import pyvips
import tifffile
from PIL import Image
from sklearn.metrics import roc_auc_score

import artauth
from artauth.models.calibration import compute_wilson_interval
from benchmarks.measure import run_artauth

TASKS = {
    "rembrandt-rubens": ("two-hands/rembrandt-rubens", "Rembrandt"),
    "turner-constable": ("two-hands/turner-constable", "William_Turner"),
    "histology": ("histology/catalogue.csv", "malignant"),
}
"""The collection and the target label of each task."""

MAP_TASKS = TASKS | {"monet-renoir": ("paintings", "Claude_Monet")}
"""The map's settings were chosen on the training works of the first two tasks alone."""

COMPOSITE_COUNT = 24

_IMPRESSIONISTS = "Claude_Monet", "Pierre-Auguste_Renoir"
_WORKS_PER_IMPRESSIONIST = 40
_SMALL_BACKBONE = "resnet18.a1_in1k"
_REPORTED_METRICS = "works", "right", "accuracy", "accuracy_interval", "auc", "brier"


def measure_accuracy(data_directory: Path, scratch_directory: Path, architecture: str) -> dict:
    """Train on each task with default settings, from a cold start. The interval pools all tasks."""
    results = {}
    for name, (source, target) in TASKS.items():
        options = "--target", target, "--architecture", architecture
        model = scratch_directory / name
        run = run_artauth("train", "tiles", data_directory / source, *options, out=model)
        metrics = _read_summary(model)
        results[name] = run | {key: metrics[key] for key in _REPORTED_METRICS}
    correct_count = sum(task["right"] for task in results.values())
    image_count = sum(task["works"] for task in results.values())
    return results | {
        "mean_accuracy": np.mean([task["accuracy"] for task in results.values()]),
        "pooled_interval": compute_wilson_interval(correct_count, image_count),
    }


measure_backbone_accuracy = partial(measure_accuracy, architecture="backbone")
measure_cnn_accuracy = partial(measure_accuracy, architecture="cnn")


def measure_sweep(data_directory: Path, scratch_directory: Path) -> dict:
    """Measure four tile sizes on Rembrandt against Rubens, with a backbone that suits a CPU."""
    source, target = TASKS["rembrandt-rubens"]
    sizes = [f"--size={size}" for size in (100, 200, 400, 600)]
    options = "--target", target, "--backbone", _SMALL_BACKBONE, *sizes
    model = scratch_directory / "model"
    run = run_artauth("train", "tiles", data_directory / source, *options, out=model)
    return run | _read_summary(model)


def measure_gigapixel_map(data_directory: Path, scratch_directory: Path) -> dict:
    """Measure `artauth map` on a 1-gigapixel enlargement of a painting, including its pyramid."""
    source, target = TASKS["turner-constable"]
    options = "--target", target, "--backbone", _SMALL_BACKBONE, "--size", 64
    model, output_directory = scratch_directory / "model", scratch_directory / "out"
    run_artauth("train", "tiles", data_directory / source, *options, out=model)
    painting = pyvips.Image.new_from_file(str(min((data_directory / source / target).iterdir())))
    enlarged = painting.resize((1e9 / painting.width / painting.height) ** 0.5, kernel="nearest")
    path = scratch_directory / "enlarged.tif"
    enlarged.tiffsave(str(path), tile=True, tile_width=256, tile_height=256, compression="jpeg")
    run = run_artauth("map", model, path, out=output_directory)
    (pyramid,) = (path for path in output_directory.glob("maps/*.tif") if "values" not in path.name)
    return run | {"levels": openslide.OpenSlide(pyramid).level_count}


def measure_maps(data_directory: Path, scratch_directory: Path) -> dict:
    """Measure maps of composites of two held-out images, and the rejection of other image types."""
    return {name: measure_task_maps(data_directory, scratch_directory, name) for name in MAP_TASKS}


def measure_task_maps(data_directory: Path, scratch_directory: Path, name: str) -> dict:
    """Measure one of `MAP_TASKS`. `tiles` is the baseline, a map of whole tiles."""
    source, target = MAP_TASKS[name]
    images = artauth.open_collection(data_directory / source).images
    if name == "monet-renoir":
        by_artist = (
            [image for image in images if image.label == label] for label in _IMPRESSIONISTS
        )
        images = [image for works in by_artist for image in works[:_WORKS_PER_IMPRESSIONIST]]
    training_images, held_out_images = _split_by_group(images)
    model = scratch_directory / f"{name}-model"
    collection = artauth.Collection(name, tuple(training_images))
    training_record = artauth.train_tiles(collection, model, target=target)

    is_tissue, composite_directory = name == "histology", scratch_directory / name
    masks = _write_composites(composite_directory, held_out_images, target, side_by_side=is_tissue)
    output_directory = scratch_directory / f"{name}-maps"
    rows = artauth.map_images(model, composite_directory, output_directory).rows
    tiles = pq.read_table(output_directory / "tiles").to_pylist()
    scores, tile_scores = [], []
    for row in filter(attrgetter("values"), rows):
        mask = masks[row.image]
        scores.append(_score_map(tifffile.imread(output_directory / row.values), mask))
        image_tiles = (tile for tile in tiles if tile["image"] == row.image)
        tile_scores.append(_score_map(_average_tiles(image_tiles, mask.shape), mask))
    out_of_distribution_rows = artauth.map_images(
        model,
        data_directory / ("disputed" if is_tissue else "slides"),
        scratch_directory / f"{name}-out-of-distribution",
    ).rows
    return {
        "training": {key: training_record.summary[key] for key in _REPORTED_METRICS},
        "enlargement_limit": artauth.TilePredictor(model).model.bundle.manifest.max_enlargement,
        "strangers": len(out_of_distribution_rows),
        "strangers_refused": sum(row.probability is None for row in out_of_distribution_rows),
        "composites": len(masks),
        "mapped": len(scores),
        "cropped": sum(row.canvas is not None for row in rows),
        **_summarize_scores(scores),
        "tiles": _summarize_scores(tile_scores),
    }


def train_small_tile_model(image_directory: Path, out: Path) -> artauth.Collection:
    """Train a small model on every fifth image, for other benchmarks. Return those images."""
    collection = artauth.open_collection(image_directory)
    subset = artauth.Collection(collection.name, collection.images[::5])
    artauth.train_tiles(subset, out, target=collection.labels[0], backbone=_SMALL_BACKBONE)
    return subset


def _read_summary(output_directory: Path) -> dict:
    return json.loads((output_directory / "run.json").read_text())["summary"]


def _split_by_group(
    images: Sequence[artauth.ImageRecord],
) -> tuple[list[artauth.ImageRecord], list[artauth.ImageRecord]]:
    """Return the training images and the held-out images, which are 40% of the groups."""
    group_by_image = {image: image.group or image.id for image in images}
    groups = sorted(set(group_by_image.values()))
    held_out = set(np.random.default_rng(1).permutation(groups)[: len(groups) * 2 // 5])
    return (
        [image for image, group in group_by_image.items() if group not in held_out],
        [image for image, group in group_by_image.items() if group in held_out],
    )


def _average_tiles(tiles: Iterable[dict], shape: tuple[int, ...]) -> np.ndarray:
    """Return the mean probability of the rows of `tiles/` that cover each pixel."""
    sums, counts = np.zeros((2, *shape))
    for tile in tiles:
        if not tile["blank"]:
            area = np.s_[tile["y"] : tile["y"] + tile["size"], tile["x"] : tile["x"] + tile["size"]]
            sums[area] += tile["probability"]
            counts[area] += 1
    return sums / np.where(counts > 0, counts, np.nan)


def _summarize_scores(scores: Sequence[tuple[float, float]]) -> dict:
    aucs, accuracies = np.transpose(scores)
    return {
        "mean_pixel_auc": round(aucs.mean(), 3),
        "mean_balanced_pixel_accuracy": round(accuracies.mean(), 3),
        "standard_error": round(accuracies.std(ddof=1) / len(scores) ** 0.5, 3),
    }


def _score_map(values: np.ndarray, target_mask: np.ndarray) -> tuple[float, float]:
    """Return the AUC and the balanced accuracy of the scored pixels of one map."""
    is_scored = np.isfinite(values)
    is_target, probabilities = target_mask[is_scored], values[is_scored]
    is_correct = (probabilities >= 0.5) == is_target
    balanced_accuracy = (is_correct[is_target].mean() + is_correct[~is_target].mean()) / 2
    return roc_auc_score(is_target[::17], probabilities[::17]), balanced_accuracy


def _write_composites(
    directory: Path, images: Sequence[artauth.ImageRecord], target: str, *, side_by_side: bool
) -> dict[str, np.ndarray]:
    """Write composites of a target image and another, and return their target masks by file name.

    The center of one image replaces a quarter of the other, or half of it if `side_by_side`.
    """
    directory.mkdir()
    rng, masks = np.random.default_rng(0), {}
    classes = (
        [image for image in images if image.label == target],
        [image for image in images if image.label != target],
    )
    for index in range(COMPOSITE_COUNT):
        is_background_target = index % 2 == 0
        pair = [
            artauth.read_image(members[rng.integers(len(members))].file.path) for members in classes
        ]
        background, foreground = pair if is_background_target else pair[::-1]
        composite, (height, width) = background.copy(), background.shape[:2]
        foreground = cv2.resize(foreground, (width, height), interpolation=cv2.INTER_AREA)
        patch_height, patch_width = height if side_by_side else height // 2, width // 2
        y_margin, x_margin = height - patch_height, width - patch_width
        top, left = rng.choice([0, y_margin]), rng.choice([0, x_margin])
        patch = np.s_[top : top + patch_height, left : left + patch_width]
        composite[patch] = foreground[y_margin // 2 :, x_margin // 2 :][:patch_height, :patch_width]
        name = f"{index}.png"
        masks[name] = np.full((height, width), is_background_target)
        masks[name][patch] = not is_background_target
        Image.fromarray(composite).save(directory / name)
    return masks
