"""Recall, precision and time of the duplicate search, beside imagededup."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

import artauth
from artauth.imaging.encoding import encode_jpeg
from benchmarks.copies import COPY_KINDS, degrade_picture

REPORTED_SEED = 1
"""Settings were chosen with seed 0, which takes the other half of the paintings."""
REAL_DUPLICATES = {
    *((84, 100), (355, 356), (379, 398), (650, 679), (770, 802)),
    *((1068, 1881), (1349, 1370), (1353, 1386), (1972, 2025), (1989, 1996)),
}
"""Model-labelled: pictures that the source has twice, by index, among the pairs that were found.

Three more pairs may be separate paintings of one view, and count as false.
"""

_COPIES_PER_KIND = 50
_PEER_DISTANCES = (10, 14)


def measure_duplicates(data_directory: Path, scratch_directory: Path) -> dict:
    """Find simulated copies among 2,320 paintings of 224 pixels and 55 larger pictures."""
    from imagededup.methods import PHash

    paths = sorted((data_directory / "paintings").glob("*/*"))[REPORTED_SEED::2]
    large_paths = sorted((data_directory / "field/visitor-pairs/reference").iterdir())
    directory = scratch_directory / "images"
    write_collection(paths, large_paths, directory, REPORTED_SEED)
    names = [path.name for path in directory.iterdir()]
    record = artauth.compare_collection(directory, scratch_directory / "result", pairs="none")
    figures = {
        "images": len(names),
        "artauth": score_pairs(record.duplicates, names),
    }
    peer = PHash(verbose=False)
    hashes = {name: peer.encode_image(str(directory / name)) for name in names}
    neighbors = peer.find_duplicates(
        encoding_map=hashes,
        max_distance_threshold=max(_PEER_DISTANCES),
        scores=True,
        num_dist_workers=1,
    )
    for max_distance in _PEER_DISTANCES:
        pairs = [(a, b) for a in names for b, distance in neighbors[a] if distance <= max_distance]
        figures[f"imagededup PHash, distance {max_distance}"] = score_pairs(pairs, names)
    return figures


def measure_scaling(data_directory: Path, scratch_directory: Path) -> dict:
    """Return the CPU seconds for a tenth of the paintings and for all of them."""
    paths = sorted((data_directory / "paintings").glob("*/*"))
    _time_search(paths[:8], scratch_directory / "warm-up")
    figures = {}
    for sample in paths[::10], paths:
        record, seconds = _time_search(sample, scratch_directory / str(len(sample)))
        figures[len(sample)] = {"cpu_seconds": seconds, "duplicates": len(record.duplicates)}
    return figures


def write_collection(
    paths: Sequence[Path], large_paths: Sequence[Path], directory: Path, seed: int
) -> None:
    """Link each path as `INDEX-original.jpg`, and write degraded copies as `INDEX-KIND.jpg`.

    Another 100 pictures are present only with a border or a frame, which they therefore share.
    """
    directory.mkdir(parents=True)
    rng = np.random.default_rng(seed)
    kinds = [*COPY_KINDS, "bordered alone", "framed alone"] * _COPIES_PER_KIND
    kind_by_index = dict(zip(rng.permutation(len(paths)).tolist(), kinds, strict=False))
    for index, path in enumerate([*paths, *large_paths]):
        is_large = index >= len(paths)
        kind, _, alone = kind_by_index.get(index, "tenth" if is_large else "").partition(" ")
        if not alone:
            (directory / f"{index}-original.jpg").symlink_to(path)
        if kind:
            copy = degrade_picture(COPY_KINDS[kind](artauth.read_image(path), rng), rng)
            name = "original" if alone else f"{kind} of a larger picture" if is_large else kind
            (directory / f"{index}-{name}.jpg").write_bytes(encode_jpeg(copy))


def score_pairs(pairs: Iterable[Sequence[str]], names: Iterable[str]) -> dict:
    """Return the recall of each kind of copy, and the precision. Real duplicates are not scored."""
    expected_counts = Counter(_parse_name(name)[1] for name in names)
    del expected_counts["original"]
    found_counts, false_count = Counter(), 0
    for first, second in {tuple(sorted(map(_parse_name, pair[:2]))) for pair in pairs}:
        if first[0] == second[0]:
            found_counts[first[1] if second[1] == "original" else second[1]] += 1
        else:
            false_count += (first[0], second[0]) not in REAL_DUPLICATES
    return {
        "recall": round(found_counts.total() / expected_counts.total(), 3),
        "precision": round(found_counts.total() / (found_counts.total() + false_count), 3),
        "false_pairs": false_count,
        "found": {kind: [found_counts[kind], n] for kind, n in sorted(expected_counts.items())},
    }


def _time_search(
    images: Path | list[Path], output_directory: Path
) -> tuple[artauth.RunRecord, float]:
    compare_collection = artauth.compare_collection  # The import is not timed.
    start_seconds = time.process_time()
    record = compare_collection(images, output_directory, pairs="none")
    return record, round(time.process_time() - start_seconds, 1)


def _parse_name(name: str) -> tuple[int, str]:
    index, kind = Path(name).stem.split("-")
    return int(index), kind
