"""Plan the blocks of a comparison, select their device, and compute those that are missing."""

from functools import partial
from itertools import accumulate, pairwise

import pyarrow as pa

from artauth.datasets.records import ImageRecord
from artauth.distributed import ray_init
from artauth.distributed.executor import Executor
from artauth.distributed.partitioning import partition_by_cost
from artauth.distributed.run import Run
from artauth.distributed.units import select_pending_units
from artauth.io.storage import StoragePath, compute_key
from artauth.models.device import find_triton_problem
from artauth.similarity import pair_files
from artauth.similarity.blocks import BlockPlan, plan_blocks
from artauth.similarity.budget import Workload
from artauth.similarity.kernels.windows import WindowName
from artauth.similarity.thumbnails import ThumbnailCache

PAIRS_DIRECTORY = "pairs"

_MEMBERS_FILE = "members.parquet"
_MIN_FILES_PER_TASK = 32
_GPU_START_SECONDS = 8
"""The time to import torch, create a CUDA context and load the kernels."""

_MAX_GPU_THREADS = 6
"""Enough for reading images and writing Parquet to overlap the kernels of other blocks."""


def score_groups(
    run: Run,
    thumbnails: ThumbnailCache,
    groups: dict[str, list[ImageRecord]],
    workload: Workload,
    window: WindowName,
) -> tuple[BlockPlan, int]:
    """Write all pairs within `groups` to `pairs/`. Return the plan and the new block count."""
    keyed_groups = [
        {compute_key(name, image.id, thumbnails[image].pixel_checksum): image for image in group}
        for name, group in groups.items()
    ]
    images = {key: image for group in keyed_groups for key, image in group.items()}
    plan = _update_plan(run, [list(group) for group in keyed_groups], workload)
    paths = {name: _get_block_path(run, name) for name in plan.blocks}
    (run.output_directory / PAIRS_DIRECTORY).delete_stale_files({p.name for p in paths.values()})
    pending_names = select_pending_units(plan.blocks, lambda name: [paths[name]])

    tiles = [tile for name in pending_names for tile in plan.blocks[name]]
    gpu_count = _prepare_devices(
        run.executor, Workload(0, sum(map(plan.estimate_cost, tiles)), workload.size)
    )
    chunk_names = {name for tile in tiles for name in tile}
    thumbnails.restore_missing_shards(
        images[key] for name in chunk_names for key in plan.chunks[name]
    )
    _write_members(
        run, [images[key] for chunk in plan.chunks.values() for key in chunk], thumbnails
    )

    bounds = pairwise(accumulate(map(len, plan.chunks.values()), initial=0))
    rows = {name: range(*bound) for name, bound in zip(plan.chunks, bounds, strict=True)}
    blocks = [
        pair_files.Block(paths[name], [(rows[a], rows[b]) for a, b in plan.blocks[name]])
        for name in pending_names
    ]
    score_and_write_block = partial(
        pair_files.score_and_write_block,
        members_path=run.state_directory / _MEMBERS_FILE,
        shard_directory=thumbnails.shard_directory,
        size=workload.size,
        window=window,
        device="gpu" if gpu_count else "cpu",
    )
    pair_counts = _count_pairs_by_path(run, plan)
    run.executor.map(
        "Comparing",
        score_and_write_block,
        blocks,
        gpu=bool(gpu_count),
        max_threads=_MAX_GPU_THREADS if gpu_count else None,
        count_items=lambda block: pair_counts[block.path],
    )
    if gpu_count and not run.executor.on_ray:
        from artauth.similarity.gpu_cache import release_gpu_memory

        release_gpu_memory()
    if not plan.blocks:  # Parquet readers need one file for the schema.
        _get_block_path(run, compute_key()).write_table(pair_files.SCHEMA.empty_table())
    return plan, len(blocks)


def summarize_pairs(run: Run, plan: BlockPlan) -> pair_files.PairStatistics:
    """Return the statistics of all blocks of `plan`, from their files."""
    pair_counts = _count_pairs_by_path(run, plan)
    max_file_count = max(_MIN_FILES_PER_TASK, len(pair_counts) / run.executor.cpu_count)
    total = pair_files.PairStatistics()
    for statistics in run.executor.map(
        "Summing up",
        partial(pair_files.summarize_block_files, members_path=run.state_directory / _MEMBERS_FILE),
        partition_by_cost(pair_counts, lambda _: 1, max_file_count),
        count_items=lambda paths: sum(pair_counts[path] for path in paths),
    ):
        total += statistics
    return total


def count_usable_gpus(executor: Executor, workload: Workload) -> int:
    """Return the number of GPUs that will score `workload`, or 0 to use the CPUs."""
    if not executor.on_ray:
        is_long = workload.estimate_seconds(executor.cpu_count, 0) > _GPU_START_SECONDS
        return int(is_long and not find_triton_problem())
    is_unusable = executor.gpu_count and ray_init.is_private_ray() and find_triton_problem()
    return 0 if is_unusable else executor.gpu_count


def _prepare_devices(executor: Executor, workload: Workload) -> int:
    """Start Ray if `workload` is long even with a local GPU, and return `count_usable_gpus`."""
    seconds = workload.estimate_seconds(executor.cpu_count, count_usable_gpus(executor, workload))
    executor.start_ray_if_needed(seconds * executor.cpu_count)
    return count_usable_gpus(executor, workload)


def _update_plan(run: Run, key_groups: list[list[str]], workload: Workload) -> BlockPlan:
    plan_path, executor = run.state_directory / "plan.json", run.executor
    if plan_path.exists():
        previous_plan = BlockPlan.model_validate_json(plan_path.read())
        gpu_count = count_usable_gpus(executor, workload)
    else:  # Blocks are sized for the devices that will run them.
        previous_plan, gpu_count = BlockPlan(), _prepare_devices(executor, workload)
    block_side = workload.compute_block_side(executor.cpu_count, gpu_count)
    plan = plan_blocks(key_groups, block_side, previous_plan)
    plan_path.write(plan.model_dump_json())
    return plan


def _write_members(run: Run, images: list[ImageRecord], thumbnails: ThumbnailCache) -> None:
    """Write the location of every image to one table, so that a task needs only row indices."""
    ranks = {image_id: rank for rank, image_id in enumerate(sorted(image.id for image in images))}
    columns = {
        "id": [image.id for image in images],
        "rank": [ranks[image.id] for image in images],
        "label": [image.label or "" for image in images],
        "pack": [thumbnails[image].shard for image in images],
        "slot": [thumbnails[image].row_index for image in images],
    }
    (run.state_directory / _MEMBERS_FILE).write_table(pa.table(columns))


def _get_block_path(run: Run, block_name: str) -> StoragePath:
    return run.output_directory / PAIRS_DIRECTORY / f"{block_name}.parquet"


def _count_pairs_by_path(run: Run, plan: BlockPlan) -> dict[StoragePath, int]:
    return {
        _get_block_path(run, name): sum(map(plan.count_pairs, tiles))
        for name, tiles in plan.blocks.items()
    }
