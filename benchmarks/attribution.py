"""Artist models on real paintings: accuracy, calibration, rejection rate and inference speed."""

import json
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, product
from pathlib import Path
from statistics import median

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image

import artauth
from artauth.attribution.settings import INPUT_SIZE
from artauth.attribution.training.linear import fit_linear_head
from artauth.attribution.training.networks import ActivationFeatures
from artauth.models.export import export_onnx
from artauth.models.quantization import quantize_graph
from artauth.models.session import Session
from benchmarks.measure import CORE_COUNT, run_artauth

_REPORTED_METRICS = (
    "works", "top1", "top5", "ece", "ece_by_chance", "named", "top1_when_named",
    "micro_balanced_accuracy", "correlations",
)  # fmt: skip
_FOLD_COUNT = 3


def compare_recipes(data_directory: Path, scratch_directory: Path) -> dict:
    """Compare `paper` and `finetune` on ResNet-18 and one split. `finetune` gets no more time."""
    results = {}
    for recipe, epoch_count in {"paper": 1, "finetune": 2}.items():
        options = "--recipe", recipe, "--epochs", epoch_count, "--backbone", "resnet18.a1_in1k"
        model = scratch_directory / recipe
        results[recipe] = measure_training(data_directory / "paintings", model, *options)
    return results


def measure_resnet101(data_directory: Path, scratch_directory: Path) -> dict:
    """Measure the default recipe and architecture on 60 images by each of ten artists."""
    directories = sorted((data_directory / "paintings").iterdir())[::4]
    paths = (path for directory in directories for path in sorted(directory.iterdir())[:60])
    catalog, model = scratch_directory / "works.csv", scratch_directory / "model"
    catalog.write_text(
        "path,artist\n" + "".join(f'"{path}",{path.parent.name}\n' for path in paths)
    )
    weights = _write_resnet101_weights(scratch_directory / "resnet101.safetensors")
    results = measure_training(catalog, model, "--weights", weights, "--epochs", 2)
    return results | {"answers": _measure_inference(model, data_directory)}


def get_resnet101_model(data_directory: Path, scratch_directory: Path) -> Path:
    """Return the directory of the `resnet101` benchmark's model, training it if it is missing."""
    model = scratch_directory / "model"
    if not (model / "manifest.json").exists():
        scratch_directory.mkdir(exist_ok=True)
        measure_resnet101(data_directory, scratch_directory)
    return model


def measure_quantization(data_directory: Path, scratch_directory: Path) -> dict:
    """Measure the three-fold top-1 of a ResNet-50 probe, fitted and run in 32 and in 8 bits."""
    paths = sorted((data_directory / "paintings").rglob("*.jpg"))
    pixels = np.stack([artauth.read_image(path, size=INPUT_SIZE) for path in paths])
    artists, labels = np.unique([path.parent.name for path in paths], return_inverse=True)
    backbone = ActivationFeatures("resnet50.a1_in1k", INPUT_SIZE, weights=None, pretrained=True)
    example = torch.from_numpy(pixels[:2])
    float_graph = export_onnx(backbone, example, "pixels", ["pooled"], dynamic_axes=[0])
    features_by_bits = {}
    for bits, graph in {32: float_graph, 8: quantize_graph(float_graph, pixels[::580])}.items():
        session = Session(graph.SerializeToString(), threads=1, gpu=False)
        with ThreadPoolExecutor(CORE_COUNT) as pool:
            outputs = pool.map(session, np.split(pixels, 40))
            features_by_bits[bits] = np.vstack([features for (features,) in outputs])

    correct_counts, indices = Counter(), np.arange(len(paths))
    for fit_bits, fold in product(features_by_bits, range(_FOLD_COUNT)):
        is_train = indices % _FOLD_COUNT != fold
        head, *_ = fit_linear_head(
            features_by_bits[fit_bits][is_train], labels[is_train], indices[is_train], len(artists)
        )
        for run_bits, features in features_by_bits.items():
            is_correct = head(features[~is_train]).argmax(axis=1) == labels[~is_train]
            correct_counts[f"fitted in {fit_bits}, run in {run_bits}"] += int(is_correct.sum())
    return {name: round(count / len(paths), 4) for name, count in correct_counts.items()}


def measure_training(collection: Path, model: Path, *options: object) -> dict:
    """Run `train artists`, and return its metrics with its time and memory."""
    resource_usage = run_artauth("train", "artists", collection, *options, out=model)
    metrics = json.loads((model / "metrics.json").read_text())
    results = {name: metrics[name] for name in _REPORTED_METRICS}
    return results | {"top1_interval": metrics["intervals"]["top1"]} | resource_usage


def _measure_inference(model: Path, data_directory: Path) -> dict:
    """Return images per second from files to scores, and eager PyTorch's at its best batch size."""
    network, results = timm.create_model("resnet101").eval(), {}
    small_paths = sorted((data_directory / "other-artists").rglob("*.jpg"))
    large_paths = sorted((data_directory / "two-hands").rglob("*.jpg"))[::2]
    artauth.attribute_images(model, small_paths[:CORE_COUNT])  # Loads the graph.
    for name, paths in {"224 px": small_paths, "1,200 px": large_paths}.items():
        start_time = time.perf_counter()
        artauth.attribute_images(model, paths)
        artauth_rate = len(paths) / (time.perf_counter() - start_time)
        eager_rate = max(_measure_eager_rate(network, paths[:32], size) for size in (1, 4, 16))
        results[name] = {
            "artauth": round(artauth_rate, 1),
            "eager": round(eager_rate, 1),
            "ratio": round(artauth_rate / eager_rate, 2),
        }
    return results | {"cold_seconds": measure_cold_start(model, large_paths[0])}


@torch.inference_mode()
def _measure_eager_rate(network: torch.nn.Module, paths: list[Path], batch_size: int) -> float:
    """Return the images per second of Pillow and eager PyTorch."""
    start_time = time.perf_counter()
    for batch in batched(paths, batch_size):
        images = [
            Image.open(path).convert("RGB").resize((INPUT_SIZE, INPUT_SIZE)) for path in batch
        ]
        network(torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).contiguous() / 255)
    return len(paths) / (time.perf_counter() - start_time)


def measure_cold_start(model: Path, image: Path) -> float:
    """Return the median seconds of three `attribute` commands, each in a new process."""
    durations = []
    for _ in range(3):
        start_time = time.perf_counter()
        subprocess.run([sys.executable, "-m", "artauth", "attribute", model, image], check=True)
        durations.append(time.perf_counter() - start_time)
    return round(median(durations), 2)


def _write_resnet101_weights(path: Path) -> Path:
    """Write ResNet-101 weights equivalent to pretrained ResNet-50. Extra blocks are identities."""
    torch.manual_seed(0)
    network = timm.create_model("resnet101", zero_init_last=True)
    pretrained = timm.create_model("resnet50.a1_in1k", pretrained=True)
    network.load_state_dict(pretrained.state_dict(), strict=False)
    safetensors.torch.save_file(network.state_dict(), path)
    return path
