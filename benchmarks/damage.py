"""Benchmark the detection of damage on real pairs, and on simulated changes of real surfaces.

Thresholds were chosen on the development items alone. The reported items were held out.
"""

import resource
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import artauth
from artauth.craquelure.damage.assessment import DamageAssessment
from artauth.craquelure.filters import Mask, dilate_mask, find_components
from artauth.craquelure.simulation import color_camera, surfaces
from artauth.craquelure.simulation.damage import DAMAGE, HARMLESS_CHANGES
from artauth.craquelure.verification import assess_images
from artauth.imaging.reader import RgbArray
from benchmarks.patches import list_patches

PAINT_LOSS_BLOCKS = {
    "development": ["Db-2", "Db-3"],
    "reported": ["Db-5"],
    "development, blisters": ["Db-6"],
    "reported, blisters": ["Db-9"],
}
RELIT_ITEMS = {"development": ["door"], "reported": ["icon-michael", "canvas-fattori"]}

_MIN_LOSS_AREA = 100
_MIN_COVERED_FRACTION = 0.25
_SURFACE_COUNT = 10
_PAINTING_SIDE = 400


def measure_real_damage(data_directory: Path, scratch_directory: Path) -> dict:
    """Count the real losses that are found, and the relit pairs in which damage is reported."""
    directory = data_directory / "field"
    return {
        "paint_loss": {
            split: {
                light: count_losses([directory / "paint-loss" / name for name in names], suffix)
                for light, suffix in {"even": "", "side 1": "_side1", "side 7": "_side7"}.items()
            }
            for split, names in PAINT_LOSS_BLOCKS.items()
        },
        "relit": {
            split: {name: count_relit_results(directory / "relit" / name) for name in names}
            for split, names in RELIT_ITEMS.items()
        },
    }


def count_losses(block_directories: list[Path], suffix: str = "") -> dict:
    """Count the masks' losses over 100 pixels, and those that findings cover a quarter of."""
    counts = Counter(losses=0, found=0, findings=0, findings_outside_mask=0)
    for directory in block_directories:
        assessment = assess_images(
            *(directory / f"{name}{suffix}.jpg" for name in ("before", "after"))
        )
        found_mask = assessment.render_change_mask() > 0
        true_mask = artauth.read_image(directory / "mask.png")[..., 0] > 127
        for box, mask in find_components(true_mask, _MIN_LOSS_AREA + 1):
            counts.update(
                losses=1, found=int(found_mask[box][mask].mean() >= _MIN_COVERED_FRACTION)
            )
        near_mask = dilate_mask(true_mask, 3)
        for box, mask in find_components(found_mask, 1):
            counts.update(findings=1, findings_outside_mask=int(not near_mask[box][mask].any()))
    return dict(counts)


def count_relit_results(directory: Path) -> dict:
    """Count the values of `damage` over all pairs of lights, and average the examined fraction."""
    pairs = combinations(sorted(directory.glob("*.jpg")), 2)
    results = [artauth.verify_images(*pair) for pair in pairs]
    counts = Counter(result.damage for result in results)
    return {**counts, "mean_compared": round(np.mean([result.compared for result in results]), 2)}


def measure_simulated_damage(data_directory: Path, scratch_directory: Path) -> dict:
    """Apply each simulated change to held-out surfaces, and count the outcomes."""
    return count_simulated_outcomes(_read_surfaces(data_directory), scratch_directory)


def count_simulated_outcomes(
    grouped_surfaces: Iterable[tuple[str, RgbArray]], scratch_directory: Path
) -> dict:
    """Return `{group: {change: {outcome: count}}}` for squares of paint."""
    changes = {name: function for name, (function, _) in DAMAGE.items()} | HARMLESS_CHANGES
    counts = defaultdict(lambda: defaultdict(Counter))
    for index, (group, pixels) in enumerate(grouped_surfaces):
        for change_index, (name, apply_change) in enumerate(changes.items()):
            rng = np.random.default_rng([index, change_index])
            change = apply_change(rng, pixels.astype(np.float32))
            query, true_mask = photograph_change(rng, pixels, *change)
            paths = _save_pair(scratch_directory, pixels, query)
            counts[group][name][_name_outcome(assess_images(*paths), name, true_mask)] += 1
    return {
        group: {name: dict(row) for name, row in rows.items()} for group, rows in counts.items()
    }


def measure_large_pair(data_directory: Path, scratch_directory: Path) -> dict:
    """Time a pair of 24 megapixels with one flake and one crack of 1,500 pixels."""
    surface = cv2.resize(surfaces.generate_cracked_surface(0, 2000, 3000), None, fx=2, fy=2)
    damaged, _ = surfaces.add_crack(surface, (2000, 1000), (3200, 1900))
    cv2.circle(damaged, (4000, 3000), 20, 240, -1)
    rotation = cv2.getRotationMatrix2D((3000, 2000), 2, 1.04)
    images = [surface, cv2.warpAffine(damaged, rotation, surface.shape[::-1])]
    for image in images:
        cv2.add(image, cv2.randn(np.empty(image.shape, np.int8), 0, 2), image, dtype=cv2.CV_8U)
    paths = _save_pair(scratch_directory, *images)
    start, cpu_start = time.perf_counter(), time.process_time()
    result = artauth.verify_images(*paths)
    return {
        "megapixels": surface.size / 1e6,
        "verdict": result.verdict,
        "findings": [f"{item.kind}, {item.format_size()}" for item in result.findings],
        "seconds": round(time.perf_counter() - start, 1),
        "cpu_seconds": round(time.process_time() - cpu_start, 1),
        "peak_rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def photograph_change(
    rng: np.random.Generator, pixels: RgbArray, surface: np.ndarray, opacity: np.ndarray
) -> tuple[RgbArray, Mask]:
    """Return a photograph of the changed `surface` of `pixels`, and the change's mask in it."""
    relief, seed = color_camera.estimate_relief(rng, pixels), rng.integers(2**32)
    view = {
        "side": len(pixels) * 7 // 8,
        "zoom": rng.uniform(0.95, 1.15),
        "degrees": rng.uniform(-8, 8),
    }
    query, mask_image = (
        color_camera.photograph_surface(np.random.default_rng(seed), image, relief, **view)
        for image in (surface, np.dstack([(opacity > 0.4) * np.uint8(255)] * 3))
    )
    return query, mask_image[..., 1] > 127


def _read_surfaces(data_directory: Path) -> Iterator[tuple[str, RgbArray]]:
    """Yield squares of the test half of the patches, and of paintings by Constable and Rubens."""
    paths = list_patches(data_directory, is_test=True)
    for path in paths[:: len(paths) // _SURFACE_COUNT][:_SURFACE_COUNT]:
        yield "cracked", artauth.read_image(path)[:240, :240]
    patterns = "constable*.jpg", "rubens*.jpg"
    paths = sorted(path for name in patterns for path in (data_directory / "two-hands").rglob(name))
    for path in paths[:: len(paths) // _SURFACE_COUNT][:_SURFACE_COUNT]:
        pixels = artauth.read_image(path)
        side = min(_PAINTING_SIDE, *pixels.shape[:2])
        top, left = ((length - side) // 2 for length in pixels.shape[:2])
        yield "crackless", pixels[top : top + side, left : left + side]


def _save_pair(directory: Path, reference: np.ndarray, query: np.ndarray) -> list[Path]:
    paths = [directory / "reference.jpg", directory / "query.jpg"]
    for path, pixels in zip(paths, (reference, query), strict=True):
        Image.fromarray(pixels).save(path, quality=95)
    return paths


def _name_outcome(assessment: DamageAssessment, change_name: str, true_mask: Mask) -> str:
    result = assessment.verification
    if change_name in HARMLESS_CHANGES or result.damage != "found":
        return result.damage
    if (
        dilate_mask(assessment.render_change_mask() > 0, 2)[true_mask].mean()
        < _MIN_COVERED_FRACTION
    ):
        return "found elsewhere or in small part"
    is_exact = [finding.kind for finding in result.findings] == [DAMAGE[change_name][1]]
    return "one finding of its kind" if is_exact else "found, as several or as another kind"
