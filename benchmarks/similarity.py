"""All-pairs SSIM at 224 x 224 x 3. Baselines are given decoded images and compute SSIM alone."""

import csv
import itertools
import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from skimage.metrics import structural_similarity

import artauth
from artauth.similarity.kernels.windows import C1, C2
from benchmarks.measure import CORE_COUNT, measure_directory_bytes, run_artauth, run_on_each_core
from benchmarks.paintings import sample_paths

IMAGE_COUNT = 3000
WINDOWS = ("gaussian", "uniform")
BASELINE_SECONDS = 10


def load_images(paths: list[Path]) -> np.ndarray:
    """Return the images as (n, 224, 224, 3)."""
    return np.stack([artauth.read_image(path, size=224) for path in paths])


def measure_kernels(data: Path, scratch: Path) -> dict:
    """Measure pairs per second per core, with every core busy."""
    paths = sample_paths(data, 1024)
    rates = {name: run_on_each_core(_measure_baseline_rate, name, paths) for name in _BASELINES}
    rates |= {
        f"artauth {window}": run_on_each_core(_measure_kernel_rate, window, paths)
        for window in WINDOWS
    }
    return {"pairs_per_core_second": {name: round(np.mean(rate)) for name, rate in rates.items()}}


def measure_command(data: Path, scratch: Path) -> dict:
    """Compare the command from a cold start, Ray included, with Fast-SSIM's loop on all cores."""
    paths = sample_paths(data, IMAGE_COUNT)
    catalog_path = scratch / "catalogue.csv"
    with catalog_path.open("w", newline="") as file:
        csv.writer(file).writerows(
            [("path", "artist"), *((path, path.parent.name) for path in paths)]
        )
    results = {}
    for window in WINDOWS:
        artauth.compare_images(
            load_images(paths[:2]), window=window
        )  # Compiled once per installation.
        baseline_rate = sum(run_on_each_core(_measure_baseline_rate, "Fast-SSIM uniform", paths))
        out = scratch / window
        measurements = run_artauth(
            "similarity", catalog_path, "--pairs", "all", "--window", window, out=out
        )
        measurements |= _read_throughput(out, measurements["seconds"])
        results[window] = measurements | {
            "fast_ssim_pairs_per_second": round(baseline_rate),
            "times_fast_ssim": round(measurements["pairs_per_second"] / baseline_rate, 2),
        }
    return results


def measure_paper_size(data: Path, scratch: Path) -> dict:
    """Measure 45,974 cropped, rotated and tinted paintings, in the paper's group sizes."""
    originals, rng = itertools.cycle(sample_paths(data, 10_000)), np.random.default_rng(0)
    with (data / "dobbs" / "artists90.csv").open() as file:
        for row in csv.DictReader(file):
            directory = scratch / "collection" / row["artist"]
            directory.mkdir(parents=True)
            for index in range(int(row["images"])):
                left, top, right, bottom = rng.integers(1, 40, 4)
                augmented = cv2.imread(str(next(originals)))[top:-bottom, left:-right]
                augmented = np.rot90(augmented, rng.integers(4))[:: rng.choice([1, -1])]
                augmented = cv2.resize(augmented, (224, 224)) * rng.uniform(0.8, 1, 3)
                cv2.imwrite(str(directory / f"{index}.jpg"), augmented.astype(np.uint8))
    out = scratch / "out"
    measurements = run_artauth("similarity", scratch / "collection", out=out)
    return (
        measurements
        | _read_throughput(out, measurements["seconds"])
        | {"result_gb": round(measure_directory_bytes(out) / 1e9, 2)}
    )


def _read_throughput(out: Path, seconds: float) -> dict:
    summary = json.loads((out / "measurements.json").read_text())["summary"]
    rate = round(summary["pairs"] / seconds)
    return {"images": summary["images"], "pairs": summary["pairs"], "pairs_per_second": rate}


def _measure_kernel_rate(core: int, window: str, paths: list[Path]) -> float:
    a, b = np.split(load_images(paths), 2)
    artauth.compare_images(a[:1], b[:1], window=window)
    start = time.perf_counter()
    artauth.compare_images(a, b, window=window)
    return len(a) * len(b) / (time.perf_counter() - start)


def _measure_baseline_rate(core: int, name: str, paths: list[Path]) -> float:
    cv2.setNumThreads(1)
    images = load_images(paths[core::CORE_COUNT])
    start = time.perf_counter()
    for pair_count, _ in enumerate(_score_all_pairs(_BASELINES[name], images), start=1):
        if (elapsed := time.perf_counter() - start) > BASELINE_SECONDS:
            return pair_count / elapsed
    raise ValueError("too few images to run the baseline for BASELINE_SECONDS")


def _score_all_pairs(create_scorer: Callable, images: np.ndarray) -> Iterator[float]:
    for index, reference in enumerate(images):
        yield from map(create_scorer(reference), images[index + 1 :])


def _create_fast_ssim_scorer(reference: np.ndarray) -> Callable:
    import fast_ssim

    return partial(fast_ssim.ssim, reference, data_range=255)


def _create_skimage_scorer(reference: np.ndarray, **options: bool) -> Callable:
    return partial(structural_similarity, reference, channel_axis=2, **options)


def _create_opencv_scorer(reference: np.ndarray) -> Callable:
    """Return a Gaussian SSIM on OpenCV's filters, with the moments of `reference` cached."""
    blur = partial(cv2.GaussianBlur, ksize=(11, 11), sigmaX=1.5)
    x = reference.astype(np.float32)
    mean_x = blur(x)
    luminance_x, variance_x = mean_x**2 + C1, blur(x * x) - mean_x**2 + C2

    def compute_ssim(other: np.ndarray) -> float:
        y = other.astype(np.float32)
        mean_y = blur(y)
        mean_product, mean_y_squared = mean_x * mean_y, mean_y * mean_y
        numerator = (2 * mean_product + C1) * (2 * (blur(x * y) - mean_product) + C2)
        denominator = (luminance_x + mean_y_squared) * (variance_x + blur(y * y) - mean_y_squared)
        return (numerator / denominator)[5:-5, 5:-5].mean()

    return compute_ssim


_GAUSSIAN_OPTIONS = {"gaussian_weights": True, "use_sample_covariance": False}
_BASELINES = {
    "scikit-image gaussian": partial(_create_skimage_scorer, **_GAUSSIAN_OPTIONS),
    "scikit-image uniform": _create_skimage_scorer,
    "OpenCV gaussian": _create_opencv_scorer,
    "Fast-SSIM uniform": _create_fast_ssim_scorer,
}
