"""Benchmark identity verdicts on real pairs of photographs, and on real pictures without cracks."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np

from artauth.craquelure.filters import GrayArray, resize_image
from artauth.craquelure.matching.verdict import compare_to_reference
from artauth.craquelure.model import CrackModel
from artauth.craquelure.photo import Photo, read_gray_image
from artauth.craquelure.simulation import camera
from benchmarks.lookalikes import list_crackless_paintings
from benchmarks.trials import nest_counts

_DEVELOPMENT_NAMES = (
    "pearl",
    "mona",
    "jun-cup",
    "girls",
    "door",
    "Db-2",
    "flagellation",
    "agony",
    "elephant",
    "puppy",
)
"""Thresholds were set with these pictures in view. They are counted apart from the others."""
_IMPRESSION_WIDTHS = (400, 520, 800)

type _Pair = tuple[str, Path, GrayArray, GrayArray]
"""The kind of pair, the query's file, the reference and the query."""


def measure_real_pairs(data_directory: Path, scratch_directory: Path) -> dict:
    """Count the outcomes of pairs in which both photographs are real."""
    return {"photographs": "real"} | _count_outcomes(_generate_real_pairs(data_directory))


def measure_lookalikes(data_directory: Path, scratch_directory: Path) -> dict:
    """Count the outcomes of real pictures without cracks, each against a simulated photograph."""
    return {"photographs": "simulated"} | _count_outcomes(_generate_lookalikes(data_directory))


def _generate_real_pairs(data_directory: Path) -> Iterator[_Pair]:
    def read_pair(kind: str, reference: Path, query: Path, width: int | None = None) -> _Pair:
        grays = (read_gray_image(path) for path in (reference, query))
        return (
            kind,
            query,
            *(resize_image(gray, width / gray.shape[1]) if width else gray for gray in grays),
        )

    def list_pairs(directory: Path) -> list[list[Path]]:
        paths = sorted(directory.glob("*.jpg"))
        return [paths[index : index + 2] for index in range(0, len(paths), 2)]

    field = data_directory / "field"
    for paths in list_pairs(data_directory / "craquelure" / "rephotographed"):
        yield read_pair("same object, with cracks", *paths)
        yield read_pair("same object, with cracks", *paths[::-1])
    for paths in list_pairs(field / "impressions" / "300"):
        yield read_pair("two impressions", *paths)
    for paths in list_pairs(field / "impressions" / "800"):
        yield from (read_pair("two impressions", *paths, width) for width in _IMPRESSION_WIDTHS)
    for paths in combinations(sorted((field / "copies").glob("*.jpg")), 2):
        yield read_pair("painted copies", *paths)
    for directory in sorted((field / "relit").iterdir()):
        first_path, *other_paths = sorted(directory.glob("*.jpg"))
        yield from (read_pair("same object, relit", first_path, path) for path in other_paths)
    for directory in sorted((field / "paint-loss").iterdir()):
        yield read_pair("same object, aged", directory / "before.jpg", directory / "after.jpg")
    for paths in list_pairs(field / "close-ups") + list_pairs(field / "glaze"):
        yield read_pair("same object, hand-held", *paths)


def _generate_lookalikes(data_directory: Path) -> Iterator[_Pair]:
    rng = np.random.default_rng(0)

    def pair_with_photograph(kind: str, path: Path, gray: GrayArray) -> _Pair:
        seed, side = int(rng.integers(2**32)), min(gray.shape) * 7 // 8
        return kind, path, gray, camera.simulate_second_photo(gray, seed, side=side)

    for path in sorted((data_directory / "field" / "drawings").glob("*.png")):
        for scale in 0.35, 0.5, 0.7, 1, 1.4:
            yield pair_with_photograph("drawing", path, resize_image(read_gray_image(path), scale))
    for path in list_crackless_paintings(data_directory, is_test=True):
        painting = read_gray_image(path)
        yield pair_with_photograph("whole painting", path, painting)
        detail = resize_image(painting[52:172, 52:172], 2.5)
        yield pair_with_photograph("enlarged detail", path, detail)


def _count_outcomes(pairs: Iterator[_Pair]) -> dict:
    """Count by split and kind. An outcome is a verdict, with its reason if it is inconclusive."""
    model, counts = CrackModel.open(), {"development": Counter(), "held_out": Counter()}
    for kind, path, reference, query in pairs:
        comparison = compare_to_reference(Photo(query, model), Photo(reference, model))
        outcome = comparison.verdict
        if outcome == "inconclusive":
            outcome += f": {comparison.reason_code}"
        is_development = any(name.startswith(_DEVELOPMENT_NAMES) for name in path.parts[-2:])
        counts["development" if is_development else "held_out"][kind, outcome] += 1
    return {split: nest_counts(split_counts) for split, split_counts in counts.items()}
