"""Accuracy of `search` among 5,000 references, and its latency among 20,000."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import artauth
from artauth.craquelure.registry.registry import Registry
from artauth.craquelure.search.predictor import search_photo
from artauth.imaging.decoding import ImageSource
from benchmarks import copies
from benchmarks.distractors import VARIANTS, add_pictures, get_work_id, list_real_pictures

REFERENCE_COUNT = 5000
REPORTED_SEED = 1
"""Settings were chosen with seed 0, which takes the other half of each directory."""
_QUERIES_PER_KIND = 25


class Query(NamedTuple):
    """A photograph, and the ids of the enrolled works in it."""

    kind: str
    source: ImageSource
    works: Sequence[str]


def measure_search(data_directory: Path, scratch_directory: Path) -> dict:
    """Search 5,000 real pictures, and then those and 15,000 distortions of them."""
    visitor_paths = sorted((data_directory / "field/visitor-pairs/reference").iterdir())
    paths = list_real_pictures(data_directory, REFERENCE_COUNT - len(visitor_paths))
    cache_directory = scratch_directory / "cache"
    cache_directory.mkdir(exist_ok=True)
    phone_queries = [*create_phone_queries(visitor_paths)]
    absent_queries = [*create_absent_queries(data_directory)]
    with artauth.open_registry(scratch_directory / "registry", create=True) as registry:
        artauth.fingerprint_images(visitor_paths, registry)
        add_pictures(registry, paths, "real", cache_directory)
        simulated_queries = [*create_simulated_queries(paths, visitor_paths, REPORTED_SEED)]
        queries = [*phone_queries, *simulated_queries, *absent_queries]
        figures = {"5000": run_queries(registry, queries)}
        figures["5000, each phone's work withdrawn"] = run_queries(
            registry, withdraw_each_work(registry, phone_queries)
        )
        for variant in [*VARIANTS][1:]:
            more_paths = list_real_pictures(data_directory, REFERENCE_COUNT)
            add_pictures(registry, more_paths, variant, cache_directory)
    with artauth.open_registry(scratch_directory / "registry") as registry:
        start_seconds = time.process_time()
        reference_count = len(registry.pictures.get_table().keys)
        loading_seconds = time.process_time() - start_seconds
        queries = [*phone_queries, *simulated_queries[::3], *absent_queries[::4]]
        figures[str(reference_count)] = run_queries(registry, queries) | {
            "loading_cpu_seconds": round(loading_seconds, 1),
            "process_gb": round(psutil.Process().memory_full_info().pss / 1e9, 2),
        }
    return figures


def create_phone_queries(visitor_paths: Sequence[Path]) -> Iterator[Query]:
    """Yield the real phone photographs."""
    for index, path in enumerate(visitor_paths):
        kind = "phone, held out" if index % 2 else "phone, development"
        yield Query(kind, path.parents[1] / "phone" / path.name, [path.name])


def create_simulated_queries(
    paths: Sequence[Path], visitor_paths: Sequence[Path], seed: int
) -> Iterator[Query]:
    """Yield copies and wall photographs of enrolled paintings, of 224 pixels unless stated."""
    rng = np.random.default_rng(seed)
    paintings = iter(rng.permutation([p for p in paths[seed::2] if p.parent.name != "generated"]))
    for _ in range(_QUERIES_PER_KIND):
        for kind, create_copy in copies.COPY_KINDS.items():
            path = next(paintings)
            pixels = copies.degrade_picture(create_copy(artauth.read_image(path), rng), rng)
            yield Query(kind, pixels, [get_work_id(path)])
        for painting_count in 1, 3:
            shown = [next(paintings) for _ in range(painting_count)]
            pixels = copies.photograph_wall([*map(artauth.read_image, shown)], rng)
            yield Query(f"wall of {painting_count}", pixels, [*map(get_work_id, shown)])
    for path in visitor_paths[seed::2]:
        pixels = copies.degrade_picture(copies.crop_area(artauth.read_image(path), rng, 0.1), rng)
        yield Query("tenth of a museum's reference", pixels, [path.name])


def create_absent_queries(data_directory: Path) -> Iterator[Query]:
    """Yield real gallery photographs of works that are not enrolled."""
    for path in sorted((data_directory / "field/gallery").glob("*.jpg")):
        yield Query("absent", path, [])


def withdraw_each_work(registry: Registry, queries: Iterable[Query]) -> Iterator[Query]:
    """Yield each query while its work is withdrawn, so that only similar works remain."""
    for _, source, (work,) in queries:
        registry.store.set_withdrawn(work, True)
        yield Query("absent", source, [])
        registry.store.set_withdrawn(work, False)


def run_queries(registry: Registry, queries: Iterable[Query]) -> dict:
    """Return the works found of each kind, every other match, and the CPU time per query."""
    found_counts, expected_counts, query_counts = Counter(), Counter(), Counter()
    other_matches, seconds_by_kind = [], defaultdict(list)
    registry.pictures.get_table()
    for kind, source, works in queries:
        start_seconds = time.process_time()
        result = search_photo(registry, source, kind)
        category = kind.partition(",")[0] if kind.startswith(("phone", "absent")) else "simulated"
        seconds_by_kind[category].append(time.process_time() - start_seconds)
        found_counts[kind] += sum(match.work in works for match in result.matches)
        expected_counts[kind] += len(works)
        query_counts[kind] += 1
        name = source.name if isinstance(source, Path) else " + ".join(works)
        other_matches += [
            f"{kind}: {name} gave {match.work} ({match.inlier_count} inliers, {match.correlation})"
            for match in result.matches
            if match.work not in works
        ]
    return {
        "found": {kind: [found_counts[kind], n] for kind, n in expected_counts.items() if n},
        "absent_queries": query_counts["absent"],
        "other_matches": other_matches,
        "cpu_seconds_median_mean": {
            kind: [round(float(statistic(seconds)), 3) for statistic in (np.median, np.mean)]
            for kind, seconds in seconds_by_kind.items()
        },
    }
