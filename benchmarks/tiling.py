"""Entropy tiling of a 4-gigapixel tiled TIFF, and of a 1-gigapixel JPEG."""

import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import imagecodecs
import numpy as np
import openslide
import pyarrow as pa
import pyarrow.parquet as pq
import pyvips
import tifffile

import artauth
from artauth.distributed import ray_init
from benchmarks.measure import CORE_COUNT, run_artauth, run_on_each_core

MOSAIC_SIZE = 63_488
TILE_SIZE = 450
STRIDES = (225, 450)
BASELINE_ROW_COUNT = 4_500
"""The baselines have a constant rate, so they are timed on this many pixel rows from the top."""

_TIFF_TILE_SIZE = 256

type TileRowReader = Callable[[range, int], Iterable[np.ndarray]]
"""Returns the tiles at some x offsets and one y offset."""
type EntropyByOffset = dict[tuple[int, int], float]


def write_mosaic(path: Path, data_directory: Path, size: int) -> None:
    """Write a JPEG-tiled BigTIFF of 256 px patches of paintings and tissue, in random order."""
    sources = [
        *sorted(data_directory.glob("two-hands/*/*/*"))[::4],
        *sorted(data_directory.glob("histology/*/*"))[::4],
    ]
    step = _TIFF_TILE_SIZE
    patches = [
        imagecodecs.jpeg8_encode(image[y : y + step, x : x + step].copy(), 85, subsampling="420")
        for image in map(artauth.read_image, sources)
        for y, x in itertools.product(*(range(0, side - step, step) for side in image.shape[:2]))
    ]
    indices = np.random.default_rng(0).integers(len(patches), size=(size // step) ** 2)
    tifffile.imwrite(
        path, (patches[index] for index in indices), shape=(size, size, 3), dtype=np.uint8,
        bigtiff=True, tile=(step, step), compression="jpeg", photometric="ycbcr",
        subsampling=(2, 2),
    )  # fmt: skip


def measure_gigapixel_tiff(data_directory: Path, scratch_directory: Path) -> dict:
    """Measure `artauth tile` from a cold start and on a running Ray, against two baselines."""
    path = scratch_directory / "mosaic.tif"
    write_mosaic(path, data_directory, MOSAIC_SIZE)
    # Numba compiles once per installation, so that is excluded from the measurements.
    run_artauth("tile", data_directory / "disputed", out=scratch_directory / "compiled")
    commands = {
        stride: ("tile", path, "--size", TILE_SIZE, "--stride", stride) for stride in STRIDES
    }
    results_by_stride: dict[int, dict] = {}
    for stride, command in commands.items():
        output_directory = scratch_directory / f"cold-{stride}"
        cold_run = run_artauth(*command, out=output_directory)
        entropies = _read_entropies(output_directory)
        results_by_stride[stride] = {
            "cold": cold_run,
            "openslide_numpy": _measure_baseline(_open_with_openslide, path, stride, entropies),
            "ratiopath": _measure_baseline(_open_with_ratiopath, path, stride, entropies),
        }

    ray_init.connect_ray("local")
    import ray

    address = "--address", ray.get_runtime_context().gcs_address
    run_artauth("tile", data_directory / "two-hands", *address, out=scratch_directory / "warm")
    for stride, results in results_by_stride.items():
        output_directory = scratch_directory / f"running-{stride}"
        results["running_ray"] = run_artauth(
            *commands[stride], *address, out=output_directory, root_pid=os.getpid()
        )
        baseline_rate = results["openslide_numpy"]["megapixels_per_second"]
        for run in results["cold"], results["running_ray"]:
            run["megapixels_per_second"] = rate = round(MOSAIC_SIZE**2 / 1e6 / run["seconds"])
            run["times_openslide"] = round(rate / baseline_rate, 1)
    ray.shutdown()
    return {"gigapixels": round(MOSAIC_SIZE**2 / 1e9, 2)} | {
        f"{TILE_SIZE}/{stride}": results for stride, results in results_by_stride.items()
    }


def measure_flat_jpeg(data_directory: Path, scratch_directory: Path) -> dict:
    """Measure `artauth tile` on a baseline JPEG, which only one core can decode."""
    size = 124 * _TIFF_TILE_SIZE
    mosaic_path, jpeg_path = scratch_directory / "mosaic.tif", scratch_directory / "flat.jpg"
    write_mosaic(mosaic_path, data_directory, size)
    pyvips.Image.new_from_file(str(mosaic_path), access="sequential").jpegsave(str(jpeg_path), Q=85)
    run = run_artauth("tile", jpeg_path, "--stride", 225, out=scratch_directory / "out")
    return run | {"gigapixels": round(size**2 / 1e9, 2)}


def _read_entropies(output_directory: Path) -> EntropyByOffset:
    rows = pq.read_table(output_directory / "tiles", columns=["x", "y", "entropy"]).to_pylist()
    return {(row["x"], row["y"]): row["entropy"] for row in rows}


def _measure_baseline(
    open_reader: Callable[[Path], TileRowReader], path: Path, stride: int, expected: EntropyByOffset
) -> dict:
    """Return a baseline's rate on all cores, and its largest difference from `expected`."""
    core_results = run_on_each_core(_time_baseline, open_reader, path, stride)
    seconds = max(seconds for seconds, _ in core_results)
    return {
        "megapixels_per_second": round(MOSAIC_SIZE * BASELINE_ROW_COUNT / 1e6 / seconds, 1),
        "largest_entropy_difference": max(
            abs(expected[offset] - entropy)
            for _, entropies in core_results
            for offset, entropy in entropies.items()
        ),
    }


def _time_baseline(
    core_index: int, open_reader: Callable[[Path], TileRowReader], path: Path, stride: int
) -> tuple[float, EntropyByOffset]:
    """Return the seconds that one core takes for its rows of tiles, and their entropies."""
    read_row = open_reader(path)
    x_offsets = range(0, MOSAIC_SIZE - TILE_SIZE + 1, stride)
    y_offsets = np.array_split(np.arange(0, BASELINE_ROW_COUNT, stride), CORE_COUNT)[core_index]
    entropies = {}
    start = time.perf_counter()
    for y in y_offsets.tolist():
        for x, tile in zip(x_offsets, read_row(x_offsets, y), strict=True):
            frequencies = np.bincount(tile.ravel(), minlength=256) / tile.size
            log_frequencies = np.log2(np.where(frequencies, frequencies, 1))
            entropies[x, y] = float(-np.sum(frequencies * log_frequencies))
    return time.perf_counter() - start, entropies


def _open_with_openslide(path: Path) -> TileRowReader:
    slide = openslide.OpenSlide(path)

    def read_row(x_offsets: range, y: int) -> Iterator[np.ndarray]:
        for x in x_offsets:
            yield np.asarray(slide.read_region((x, y), 0, (TILE_SIZE, TILE_SIZE)).convert("RGB"))

    return read_row


def _open_with_ratiopath(path: Path) -> TileRowReader:
    """Use the reader behind `read_slide_tiles`, which is itself only a Ray Data expression."""
    from ratiopath.tiling.read_slide_tiles import read_openslide_tiles

    def read_row(x_offsets: range, y: int) -> np.ndarray:
        tile_count = len(x_offsets)
        return read_openslide_tiles(
            str(path),
            tile_x=pa.array(x_offsets),
            tile_y=pa.repeat(y, tile_count),
            tile_extent_x=pa.repeat(TILE_SIZE, tile_count),
            tile_extent_y=pa.repeat(TILE_SIZE, tile_count),
            level=pa.repeat(0, tile_count),
        )

    return read_row
