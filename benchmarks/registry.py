"""Enrolment throughput, and the accuracy and latency of a registry with 20,000 references."""

import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import psutil

import artauth
from artauth.craquelure.photo import Photo, read_gray_image
from artauth.craquelure.registry.registry import Registry
from artauth.craquelure.simulation import camera, surfaces
from benchmarks.identity import (
    GENUINE_QUERY_KINDS,
    SEEDS,
    create_trial,
    identify_queries,
    summarize_latencies,
)
from benchmarks.measure import CORE_COUNT, measure_directory_bytes, run_on_each_core

REFERENCE_COUNT = 20_000
SCAN_COUNT = 20
_ZOOMS = (1 / 3, 0.5, 1, 2, 3)


def measure_enrolment_rate(data_directory: Path, scratch_directory: Path) -> dict:
    """Measure enrolment on a running Ray, against decoding and feature extraction alone."""
    create_trial(data_directory, scratch_directory, SEEDS[0])
    reference_directory = scratch_directory / "trial" / "enrol"
    paths = sorted(reference_directory.iterdir())
    extraction_rate = len(paths) / max(run_on_each_core(_time_extraction, paths))
    options = artauth.RunOptions(address="local")
    artauth.fingerprint_images(paths[:40], scratch_directory / "warm-up", options=options)
    start_time = time.perf_counter()
    artauth.fingerprint_images(reference_directory, scratch_directory / "registry", options=options)
    enrolment_rate = len(paths) / (time.perf_counter() - start_time)
    return {
        "references": len(paths),
        "per_second": round(enrolment_rate, 1),
        "extraction_alone": round(extraction_rate, 1),
        "ratio": round(enrolment_rate / extraction_rate, 2),
    }


def measure_large_registry(data_directory: Path, scratch_directory: Path) -> dict:
    """Run the first trial among generated surfaces, of which 20 are 36-megapixel scans."""
    queries = create_trial(data_directory, scratch_directory, SEEDS[0])
    trial_count = len([*(scratch_directory / "trial" / "enrol").iterdir()])
    run_on_each_core(
        _generate_images, scratch_directory, REFERENCE_COUNT - SCAN_COUNT - trial_count
    )
    with artauth.open_registry(scratch_directory / "registry", create=True) as registry:
        enrolment_metrics = _measure_enrolment(registry, scratch_directory, trial_count)
        verdict_counts, latencies = identify_queries(registry, scratch_directory / "trial", queries)
        close_up_metrics = _measure_close_ups(registry, scratch_directory / "close-ups")
        row_counts = [
            int(registry.open_fingerprint(key).features["window"].max(initial=0)) + 1
            for key in registry.store.list_reference_keys()
        ]
        pss_bytes = psutil.Process().memory_full_info().pss
    return {
        **enrolment_metrics,
        "references": len(row_counts),
        "rows": sum(row_counts),
        "rows_of_a_scan": max(row_counts),
        "index_bytes": measure_directory_bytes(scratch_directory / "registry" / "index"),
        "process_gb": round(pss_bytes / 1e9, 2),
        "genuine_matched": sum(verdict_counts[kind, "match"] for kind in GENUINE_QUERY_KINDS),
        "genuine": sum(query["kind"] in GENUINE_QUERY_KINDS for query in queries),
        "false_matches": sum(
            count
            for (kind, verdict), count in verdict_counts.items()
            if verdict == "wrong match" or (verdict == "match" and kind not in GENUINE_QUERY_KINDS)
        ),
        "identify_seconds": summarize_latencies(latencies),
        **close_up_metrics,
    }


def _measure_enrolment(registry: Registry, scratch_directory: Path, trial_count: int) -> dict:
    """Enrol one scan and then all images, and return the times and the bytes per reference."""
    registry_directory = scratch_directory / "registry"
    start_time = time.perf_counter()
    artauth.fingerprint_images(scratch_directory / "scans" / "0.jpg", registry)
    scan_seconds = round(time.perf_counter() - start_time, 1)
    scan_bytes = _sum_bytes_by_suffix(registry_directory)
    metrics = {"scan_seconds": scan_seconds, "scan_bytes": scan_bytes}
    for name in "trial/enrol", "small", "scans":
        record = artauth.fingerprint_images(scratch_directory / name, registry).record
        if name == "trial/enrol":
            metrics["small_bytes"] = {
                suffix: (byte_count - scan_bytes[suffix]) // trial_count
                for suffix, byte_count in _sum_bytes_by_suffix(registry_directory).items()
            }
        metrics[f"{name}: seconds"] = record.seconds
    return metrics


def _measure_close_ups(registry: Registry, close_up_directory: Path) -> dict:
    """Identify the close-ups of the scans, and return the matches per zoom and the latencies."""
    match_counts, latencies = Counter(), []
    for path in sorted(close_up_directory.iterdir()):
        start_time = time.perf_counter()
        (result,) = artauth.identify_images(path, registry)
        latencies.append(time.perf_counter() - start_time)
        scan_index, zoom = path.stem.split("-")
        match_counts[zoom] += result.verdict == "match" and result.work == f"{scan_index}.jpg"
    return {
        f"close_ups_matched_of_{SCAN_COUNT}_by_zoom": dict(match_counts),
        "close_up_seconds": summarize_latencies(latencies),
    }


def _time_extraction(core_index: int, paths: list[Path]) -> float:
    """Return the seconds to compute the features and crack maps of one core's shard of `paths`."""
    cv2.setNumThreads(1)
    model = artauth.CrackModel.open()
    model.predict_cracks(np.zeros((64, 64), np.uint8))
    start_time = time.perf_counter()
    for path in paths[core_index::CORE_COUNT]:
        photo = Photo(read_gray_image(path), model)
        _ = photo.features, photo.cracks
    return time.perf_counter() - start_time


def _generate_images(core_index: int, scratch_directory: Path, small_count: int) -> None:
    """Write one core's shard of the small references, the scans and the scans' close-ups."""
    cv2.setNumThreads(1)
    for name in "small", "scans", "close-ups":
        (scratch_directory / name).mkdir(exist_ok=True)
    # Cutting one large surface into 64 tiles is faster than generating 64 surfaces.
    for first_index in range(core_index, small_count, 64 * CORE_COUNT):
        surface = surfaces.generate_cracked_surface(10**6 + first_index, 8 * 240, 8 * 240)
        tiles = surface.reshape(8, 240, 8, 240).swapaxes(1, 2).reshape(64, 240, 240)
        for index, tile in zip(range(first_index, small_count, CORE_COUNT), tiles, strict=False):
            cv2.imwrite(str(scratch_directory / "small" / f"generated-{index}.jpg"), tile)
    for index in range(core_index, SCAN_COUNT, CORE_COUNT):
        scan = surfaces.generate_cracked_surface(index, 6500, 5500)
        cv2.imwrite(str(scratch_directory / "scans" / f"{index}.jpg"), scan)
        rng = np.random.default_rng(index)
        for zoom in _ZOOMS:
            x, y = rng.integers(1100, (4400, 5400))
            crop = scan[y - 1100 : y + 1100, x - 1100 : x + 1100]
            close_up = camera.simulate_second_photo(crop, int(x), side=512, zoom=zoom)
            cv2.imwrite(str(scratch_directory / "close-ups" / f"{index}-{zoom:.2f}.png"), close_up)


def _sum_bytes_by_suffix(registry_directory: Path) -> dict[str, int]:
    paths = [*(registry_directory / "works").rglob("*.*")]
    return {
        suffix: sum(path.stat().st_size for path in paths if path.suffix == f".{suffix}")
        for suffix in ("original", "print", "json")
    }
