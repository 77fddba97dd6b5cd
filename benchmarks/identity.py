"""Benchmark identity verdicts on real cracked surfaces, with simulated photographs of them."""

import time
import tracemalloc
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import artauth
from artauth.craquelure.matching.verdict import compare_to_reference
from artauth.craquelure.model import CrackModel
from artauth.craquelure.photo import Photo
from artauth.craquelure.registry.registry import Registry
from artauth.craquelure.simulation import camera, surfaces
from benchmarks import trials
from benchmarks.lookalikes import list_crackless_paintings
from benchmarks.patches import list_patches

SEEDS = (602,)
GENUINE_QUERY_KINDS = trials.GENUINE_KINDS

_REPLICAS_PER_PICTURE = 4
_STRANGERS_PER_QUERY = 16
_QUERIES_PER_KIND = 60


def measure_trials(data_directory: Path, scratch_directory: Path) -> dict:
    """Count the verdicts on the test half of the patches, which nothing was fitted to."""
    patches = trials.read_surfaces(list_patches(data_directory, is_test=True))
    painting_paths = list_crackless_paintings(data_directory, is_test=True)
    verdict_counts, reason_counts = Counter(), Counter()
    for seed in SEEDS:
        for kind, query, reference in _generate_pairs(seed, patches, painting_paths):
            comparison = compare_to_reference(query, reference)
            verdict_counts[kind, comparison.verdict] += 1
            if comparison.verdict == "inconclusive":
                reason_counts[kind, comparison.reason_code] += 1
    return {
        "photographs": "simulated",
        "surfaces": len(patches),
        "verdicts": trials.nest_counts(verdict_counts),
        "inconclusive_reasons": trials.nest_counts(reason_counts),
    }


def _generate_pairs(
    seed: int, patches: list[np.ndarray], painting_paths: list[Path]
) -> Iterator[tuple[str, Photo, Photo]]:
    """Yield (kind, query, reference). A `Photo` is in many pairs, and keeps its features."""
    rng, model = np.random.default_rng(seed), CrackModel.open()
    all_trials = list(trials.generate_trials(rng, patches, painting_paths))
    references = [Photo(trial.reference, model) for trial in all_trials]
    for index, trial in enumerate(all_trials):
        query = Photo(trial.query, model)
        yield trial.kind, query, references[index]
        other_indices = rng.permutation(np.delete(np.arange(len(patches)), index))
        for other_index in other_indices[:_STRANGERS_PER_QUERY]:
            yield "stranger", query, references[other_index]
        if trial.picture is not None:
            for other_index in other_indices[-_REPLICAS_PER_PICTURE:]:
                replica = trials.photograph_replica(rng, patches[other_index], trial.picture)
                yield "replica", Photo(replica, model), references[index]


def create_trial(data_directory: Path, output_directory: Path, seed: int) -> list[dict]:
    """Write references to `trial/enrol` and queries to `trial/query`, and return the truth.

    The patches that the model was trained on are enrolled as distractors.
    """
    rng, queries = np.random.default_rng(seed), []

    def write_image(directory_name: str, name: str, gray: np.ndarray) -> str:
        path = output_directory / "trial" / directory_name / f"{name}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), gray)
        return path.name

    def add_query(kind: str, gray: np.ndarray, reference_name: str) -> None:
        name = write_image("query", f"q{len(queries):04}", gray)
        queries.append({"query": name, "kind": kind, "reference": reference_name})

    patches = rng.permutation(trials.read_surfaces(list_patches(data_directory, is_test=True)))
    strangers, donors, enrolled = np.split(patches, [_QUERIES_PER_KIND, 2 * _QUERIES_PER_KIND])
    painting_paths = list_crackless_paintings(data_directory, is_test=True)
    for trial in trials.generate_trials(rng, strangers, painting_paths):
        add_query("stranger", trial.query, "")
    kind_counts = Counter()
    for index, trial in enumerate(trials.generate_trials(rng, enrolled, painting_paths)):
        name = write_image("enrol", f"w{index:04}", trial.reference)
        if (count := kind_counts[trial.kind]) < _QUERIES_PER_KIND:
            kind_counts[trial.kind] += 1
            add_query(trial.kind, trial.query, name)
            if trial.picture is not None:
                add_query(
                    "replica", trials.photograph_replica(rng, donors[count], trial.picture), name
                )
    for index, patch in enumerate(
        trials.read_surfaces(list_patches(data_directory, is_test=False))
    ):
        write_image("enrol", f"d{index:04}", patch[..., ::-1])
    return queries


def measure_identification(data_directory: Path, scratch_directory: Path) -> dict:
    """Measure the verdicts and the latency of `identify` on one trial of 300 queries."""
    queries = create_trial(data_directory, scratch_directory, SEEDS[0])
    trial_directory = scratch_directory / "trial"
    with artauth.open_registry(scratch_directory / "registry", create=True) as registry:
        record = artauth.fingerprint_images(trial_directory / "enrol", registry).record
        verdict_counts, latencies = identify_queries(registry, trial_directory, queries)
    return {
        "photographs": "simulated",
        "references": record.summary["images"],
        "verdicts": trials.nest_counts(verdict_counts),
        "identify_seconds": summarize_latencies(latencies),
    }


def identify_queries(
    registry: Registry, trial_directory: Path, queries: list[dict]
) -> tuple[Counter, list[float]]:
    """Return the counts by (kind, verdict), and each query's seconds after one warm-up call."""
    artauth.identify_images(trial_directory / "query" / queries[0]["query"], registry)
    verdict_counts, latencies = Counter(), []
    for query in queries:
        start = time.perf_counter()
        (result,) = artauth.identify_images(trial_directory / "query" / query["query"], registry)
        latencies.append(time.perf_counter() - start)
        is_wrong_match = result.verdict == "match" and result.reference != query["reference"]
        verdict_counts[query["kind"], "wrong match" if is_wrong_match else result.verdict] += 1
    return verdict_counts, latencies


def summarize_latencies(latencies: list[float]) -> dict:
    """Return the median, the 95th percentile and the maximum of `latencies`."""
    p50, p95, maximum = np.quantile(latencies, [0.5, 0.95, 1]).round(3).tolist()
    return {"p50": p50, "p95": p95, "max": maximum}


def measure_large_photographs(data_directory: Path, scratch_directory: Path) -> dict:
    """Time the identity verdict on generated pairs of 12 and 40 megapixels, after decoding."""
    model, figures = CrackModel.open(), {}
    model.warm_up()
    for megapixels, side in (12, 3464), (40, 6325):
        surface = surfaces.generate_cracked_surface(megapixels, side, side)
        query = camera.simulate_second_photo(surface, 0, side=side, zoom=1.1)
        tracemalloc.start()
        start = time.process_time()
        comparison = compare_to_reference(Photo(query, model), Photo(surface, model))
        figures[f"{megapixels} megapixels"] = {
            "verdict": comparison.verdict,
            "cpu_seconds": round(time.process_time() - start, 2),
            "peak_array_megabytes": round(tracemalloc.get_traced_memory()[1] / 1e6),
        }
        tracemalloc.stop()
    return figures
