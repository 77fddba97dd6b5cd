"""Benchmark the crack maps and the embeddings of the shipped model."""

from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from artauth.craquelure.features import canny
from artauth.craquelure.filters import apply_blur, dilate_mask
from artauth.craquelure.model import CrackModel
from artauth.craquelure.photo import read_gray_image
from artauth.craquelure.simulation import camera, surfaces
from benchmarks.patches import list_patches


def measure_crack_model(data_directory: Path, scratch_directory: Path) -> dict:
    """Compare the shipped model with the paper's extractor, on images it was not trained on."""
    model, rng = CrackModel.open(), np.random.default_rng(7)
    return _evaluate_detectors(data_directory, model, rng) | {
        "embeddings": _evaluate_embeddings(data_directory, model, rng),
        "against_targets": model.bundle.manifest.metrics,
    }


def _evaluate_detectors(data_directory: Path, model: CrackModel, rng: Generator) -> dict:
    """Return pixel precision and recall, to within 2 pixels, for synthetic cracks on real paint."""
    detectors = {
        "model": lambda gray: model.predict_cracks(gray).cracks > 127,
        "deterministic": lambda gray: canny.extract_cracks(gray).crack_mask,
    }
    pixel_counts = {name: Counter() for name in detectors}
    for path in sorted((data_directory / "paintings").rglob("*.jpg"))[::31]:
        crop = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)[56:168, 56:168]
        paint = cv2.resize(crop, (224, 224), interpolation=cv2.INTER_CUBIC)
        network = surfaces.generate_crack_network(rng, 224, 224, spacing=rng.uniform(20, 50))
        lines = apply_blur(network, 0.5)
        cracked_paint = (paint + 12.0) * np.exp(rng.choice([-0.6, 0.6]) * lines) - 12
        photo = camera.simulate_capture(rng, cracked_paint, degradation=0.5)
        for name, detect_cracks in detectors.items():
            predicted_mask, true_mask = detect_cracks(photo), lines > 0.3
            pixel_counts[name].update(
                predicted=predicted_mask.sum(),
                correct=(predicted_mask & dilate_mask(true_mask, 2)).sum(),
                actual=true_mask.sum(),
                recalled=(true_mask & dilate_mask(predicted_mask, 2)).sum(),
                false_positive=detect_cracks(paint).sum(),
                total=paint.size,
            )
    return {
        name: {
            "precision": round(counts["correct"] / counts["predicted"], 3),
            "recall": round(counts["recalled"] / counts["actual"], 3),
            "marked_on_crackless_paint": round(counts["false_positive"] / counts["total"], 4),
        }
        for name, counts in pixel_counts.items()
    }


def _evaluate_embeddings(data_directory: Path, model: CrackModel, rng: Generator) -> dict:
    """Return the top-1 and top-10 accuracy of retrieving each patch from a second photograph."""
    paths = list_patches(data_directory, is_test=True)
    references = [read_gray_image(path)[:240, :240] for path in paths]
    queries = [
        camera.simulate_second_photo(gray, seed, side=176, zoom=rng.uniform(0.8, 1.25))
        for seed, gray in enumerate(references)
    ]
    reference_embeddings, query_embeddings = (
        np.stack([model.predict_cracks(gray).embedding for gray in images])
        for images in (references, queries)
    )
    similarities = query_embeddings @ reference_embeddings.T
    ranks = (similarities > similarities.diagonal()[:, None]).sum(axis=1)
    return {
        "references": len(references),
        "first": (ranks == 0).mean().round(3),
        "first_ten": (ranks < 10).mean().round(3),
    }
