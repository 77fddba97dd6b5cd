"""The Ray Train job: data-parallel, checkpointed each epoch, and resumed after any kill.

Import it only after `Executor.start_ray`.
"""

import json
import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import ray.data
import ray.train.torch
from ray.data import ExecutionOptions, RandomSeedConfig
from ray.train import CheckpointConfig, DataConfig, FailureConfig, RunConfig, ScalingConfig

from artauth.distributed import cluster
from artauth.distributed.executor import Executor
from artauth.distributed.train.task import DatasetSource, MetricsRecord, TrainingTask
from artauth.distributed.train.worker import DATASET_NAME, PROGRESS_FILE, run_worker
from artauth.distributed.units import is_finished
from artauth.io.storage import StoragePath

_MAX_FAILURES = 3
_RESERVED_CPU_FRACTION = 0.45
"""Under half, so that the workers and data tasks of a lost node fit on the remaining ones."""


class TrainingResult(NamedTuple):
    """The safetensors file and training curves of a finished task."""

    weights: StoragePath
    history: list[MetricsRecord]


def run_training(
    tasks: Sequence[TrainingTask],
    directory: StoragePath,
    executor: Executor,
    worker_count: int | None,
    source: DatasetSource | None = None,
) -> list[TrainingResult]:
    """Train `tasks` in order, keeping checkpoints and results in `directory`.

    By default there is one worker per GPU, or else one worker with all the cores of a node.
    """
    if not is_finished(directory / task.name for task in tasks):
        with _watch_progress(directory, executor, sum(task.epoch_count for task in tasks)):
            _fit_trainer(
                tasks, directory, executor, worker_count or executor.gpu_count or 1, source
            )
    return [
        TrainingResult(directory / task.name, json.loads((directory / f"{task.name}.json").read()))
        for task in tasks
    ]


def _fit_trainer(
    tasks: Sequence[TrainingTask],
    directory: StoragePath,
    executor: Executor,
    worker_count: int,
    source: DatasetSource | None,
) -> None:
    if executor.gpu_count:
        executor.request_gpus(worker_count)
        thread_count, resources = 1, {"GPU": 1.0}
    else:
        cpus = cluster.count_cpus_per_worker(worker_count)
        thread_count, resources = (
            max(1, int(cpus)),
            {"CPU": round(_RESERVED_CPU_FRACTION * cpus, 3)},
        )
    # Each epoch's report blocks until the controller polls, by default every two seconds.
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    ray.train.torch.TorchTrainer(
        partial(run_worker, tasks, directory, thread_count),
        datasets={DATASET_NAME: _load_dataset(source, tasks[0].seed)} if source else None,
        dataset_config=DataConfig(execution_options=ExecutionOptions(preserve_order=True)),
        scaling_config=ScalingConfig(
            num_workers=worker_count,
            use_gpu=bool(executor.gpu_count),
            resources_per_worker=resources,
            placement_strategy="PACK" if executor.gpu_count else "SPREAD",
        ),
        run_config=RunConfig(
            name="checkpoints",  # Reusing a name resumes that run.
            storage_path=directory.path,
            storage_filesystem=directory.filesystem,
            failure_config=FailureConfig(max_failures=_MAX_FAILURES),
            checkpoint_config=CheckpointConfig(num_to_keep=2),
        ),
    ).fit()


def _load_dataset(source: DatasetSource, seed: int) -> ray.data.Dataset:
    """Materialize `source` before the workers reserve their CPUs, or a small cluster deadlocks."""
    indices = ray.data.range(source.block_count, override_num_blocks=source.block_count)
    indices.context.execution_options.preserve_order = True
    read_block = source.read_block  # Pickling `source` would make each reader import torch.
    rows = indices.map_batches(
        lambda row: read_block(int(row["id"][0])), batch_size=1, num_cpus=0.25
    )
    shuffled: ray.data.Dataset = rows.materialize().randomize_block_order(
        seed=RandomSeedConfig(seed)
    )
    return shuffled


@contextmanager
def _watch_progress(directory: StoragePath, executor: Executor, epoch_count: int) -> Iterator[None]:
    stop_event = threading.Event()

    def poll_progress() -> None:
        reported_count = 0
        while not stop_event.wait(1):
            with suppress(OSError):
                completed_count = int((directory / PROGRESS_FILE).read())
                for epoch in range(reported_count, completed_count):
                    executor.report_progress("Training", epoch + 1, epoch_count)
                reported_count = completed_count

    threading.Thread(target=poll_progress, daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()
