"""The canvas finder: overlap on real photographs, clean images left whole, top-1 and speed."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import artauth
from artauth.canvas.finder import find_canvases
from artauth.canvas.geometry import compute_iou
from artauth.canvas.network import CanvasNetwork
from artauth.canvas.simulation.scenes import degrade_photograph, simulate_photograph
from artauth.canvas.training import fitting
from artauth.canvas.training.networks import export_graph
from artauth.canvas.training.sources import (
    GalleryPhotograph,
    list_other_clean_images,
    list_paintings,
    read_gallery,
)
from artauth.imaging.decoding import open_image
from artauth.io.storage import StoragePath
from artauth.io.tables import write_csv

_PROBE_BACKBONE = "resnet18.a1_in1k"
_PROBE_WORK_COUNT = 400
_ARTIST_INTERVAL = 4


def measure_folds(data_directory: Path, scratch_directory: Path) -> dict:
    """Score each museum's photographs with a network that was trained on the other's."""
    photographs = read_gallery(data_directory)
    pretrained = fitting.pretrain_network(data_directory, fitting.PRETRAINING_STEPS)
    networks = {}
    for museum in sorted({photograph.museum for photograph in photographs}):
        others = [photograph for photograph in photographs if photograph.museum != museum]
        network = fitting.fine_tune_network(
            pretrained, data_directory, others, fitting.FINE_TUNING_STEPS
        )
        networks[museum] = CanvasNetwork(export_graph(network))
    return score_folds(photographs, networks)


def score_folds(
    photographs: Sequence[GalleryPhotograph], networks: dict[str, CanvasNetwork]
) -> dict:
    """Return the IoU of each photograph under the network of its museum, and their summary."""
    ious = {}
    for photograph in photographs:
        find = partial(find_canvases, network=networks[photograph.museum])
        canvases = open_image(photograph.pixels, find)
        ious[photograph.name] = compute_iou(canvases[0], photograph.corners) if canvases else 0
    return _summarize_ious([*ious.values()]) | {"iou": {k: round(v, 3) for k, v in ious.items()}}


def measure_canvas(data_directory: Path, scratch_directory: Path) -> dict:
    """Measure the shipped network on images that it was not trained on, and its CPU time."""
    return measure_detection(data_directory) | {
        "simulated_frames": measure_simulated_frames(data_directory, scratch_directory)
    }


def measure_detection(data_directory: Path) -> dict:
    """Return the clean images that are cropped, and the CPU time per file, with decoding."""
    cv2.setNumThreads(1)
    # The omitted held-out images are the development set.
    two_hands = sorted(data_directory.glob("two-hands/**/*.jpg"))
    clean_sets = {
        "paintings": list_paintings(data_directory, held_out=True)[1::2],
        "other_artists": sorted(data_directory.glob("other-artists/*/*.jpg")),
        "two_hands": two_hands,
        "other_images": list_other_clean_images(data_directory, held_out=True)[1::2],
    }
    open_image(two_hands[0], find_canvases)  # Loads the network.
    results = {}
    for name, paths in clean_sets.items():
        cropped, milliseconds = _time_detection(paths)
        results[name] = {
            "images": len(paths),
            "left_whole": round(1 - len(cropped) / len(paths), 4),
            "cropped": [str(path.relative_to(data_directory)) for path in cropped],
            "cpu_ms": milliseconds,
        }
    _, milliseconds = _time_detection(sorted(data_directory.glob("field/gallery/*.jpg")))
    return {"clean": results, "gallery_cpu_ms": milliseconds}


def measure_simulated_frames(data_directory: Path, scratch_directory: Path) -> dict:
    """Return a ten-artist probe's top-1 on unseen works: clean, framed, and framed uncropped."""
    rng = np.random.default_rng(0)
    directories = sorted((data_directory / "paintings").iterdir())[::_ARTIST_INTERVAL]
    paintings = list_paintings(data_directory, held_out=False)
    training_paths = rng.permutation([path for path in paintings if path.parent in directories])
    catalog, model = scratch_directory / "works.csv", scratch_directory / "model"
    rows = [(str(path), path.parent.name) for path in training_paths[:_PROBE_WORK_COUNT]]
    write_csv(StoragePath.from_uri(catalog), ["path", "artist"], rows)
    artauth.train_artists(catalog, model, recipe="probe", backbone=_PROBE_BACKBONE)
    predictor = artauth.ArtistPredictor(model, threads=1)

    held_out = list_paintings(data_directory, held_out=True)[1::2]
    paths = [path for path in held_out if path.parent in directories]
    clean = [*map(artauth.read_image, paths)]
    framed, corners = zip(*(simulate_photograph(pixels, rng) for pixels in clean), strict=True)
    poorly_lit = [degrade_photograph(pixels, rng) for pixels in framed]
    results = {
        "clean": predictor.predict(clean),
        "framed": predictor.predict(framed),
        "framed_without_crop": predictor.predict(framed, canvas="off"),
    }
    artists = np.array([path.parent.name for path in paths])
    top1 = {
        name: float(np.mean(artists == [row.candidates[0].artist for row in rows]))
        for name, rows in results.items()
    }
    found = (open_image(pixels, find_canvases) for pixels in poorly_lit)
    ious = [compute_iou(a[0], b) if a else 0 for a, b in zip(found, corners, strict=True)]
    return {"top1": top1, "degraded_photographs": _summarize_ious(ious)}


def _time_detection(paths: Sequence[Path]) -> tuple[list[Path], float]:
    start = time.process_time()
    cropped = [path for path in paths if open_image(path, find_canvases)]
    return cropped, round(1000 * (time.process_time() - start) / len(paths), 1)


def _summarize_ious(ious: Sequence[float]) -> dict:
    return {
        "photographs": len(ious),
        "iou_above_0.9": sum(iou > 0.9 for iou in ious),
        "iou_above_0.8": sum(iou > 0.8 for iou in ious),
        "median_iou": round(float(np.median(ious)), 3),
    }
