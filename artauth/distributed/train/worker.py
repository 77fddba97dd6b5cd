"""The loop of each Ray Train worker: epochs, validation and checkpoints."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, cast

import ray.train
import ray.train.torch
import torch
from ray.train import Checkpoint
from torch import Tensor, distributed

from artauth.distributed.train.step import TrainingStep
from artauth.distributed.train.task import EpochContext, MetricsRecord, TrainingTask
from artauth.io.storage import StoragePath
from artauth.io.weights import serialize_weights

DATASET_NAME = "feed"
PROGRESS_FILE = "progress"
"""Holds the number of completed epochs, over all tasks."""

_CHECKPOINT_FILE = "state.pt"
_SHUFFLE_BUFFER_ROWS = 1024
_PREFETCH_BATCH_COUNT = 4


class CheckpointState(TypedDict):
    """A checkpoint's keys, besides those of `TrainingStep.checkpointed_objects`.

    `lesson` is the task's name, and `epochs` is the number of its completed epochs.
    """

    lesson: str
    epochs: int
    history: list[MetricsRecord]


def run_worker(tasks: Sequence[TrainingTask], directory: StoragePath, thread_count: int) -> None:
    """Train each task whose weights are not in `directory`, resuming from the last checkpoint."""
    torch.set_num_threads(thread_count)
    state: CheckpointState | None = None
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as local_directory:
            state = torch.load(Path(local_directory, _CHECKPOINT_FILE), "cpu", weights_only=True)
    epoch_offset = 0
    for task in tasks:
        if not (directory / task.name).exists():
            task_state = state if state and state["lesson"] == task.name else None
            _train_task(task, directory, task_state, epoch_offset)
        epoch_offset += task.epoch_count


def _train_task(
    task: TrainingTask, directory: StoragePath, state: CheckpointState | None, epoch_offset: int
) -> None:
    step = TrainingStep(task, ray.train.torch.get_device())
    for key, target in step.checkpointed_objects.items():
        # The scaler's state is empty if it was saved on hardware that needs no scaling.
        if state and (state_dict := state.get(key)):
            target.load_state_dict(state_dict)
    step.replica = ray.train.torch.prepare_model(step.network)
    history = state["history"] if state else []
    if step.should_compile(_count_completed_steps(history)):
        step.compile()

    for epoch in range(state["epochs"] if state else 0, task.epoch_count):
        if _should_stop_early(task, history):
            break
        history += _train_epoch(task, step, epoch, _count_completed_steps(history))
        task.on_epoch_end(step.scheduler, history[-1].get("validation_loss"))
        if distributed.get_rank() == 0:
            # This write also checks the lease, which Ray's upload of the checkpoint does not.
            (directory / PROGRESS_FILE).write(str(epoch_offset + epoch + 1))
        _report_checkpoint(step, {"lesson": task.name, "epochs": epoch + 1, "history": history})
    if distributed.get_rank() == 0:
        (directory / f"{task.name}.json").write(json.dumps(history))
        (directory / task.name).write(serialize_weights(step.network))


def _train_epoch(
    task: TrainingTask, step: TrainingStep, epoch: int, step_count: int
) -> list[MetricsRecord]:
    """Train for one epoch after `step_count` steps, and return a record for each validation."""
    rank, worker_count = distributed.get_rank(), distributed.get_world_size()
    seed = hash((task.seed, epoch, rank)) % 2**32
    torch.manual_seed(seed)
    context = EpochContext(epoch, rank, worker_count, partial(_iterate_dataset_shard, seed))
    records: list[MetricsRecord] = []
    batch_metrics: list[dict[str, Tensor]] = []

    def record_metrics() -> None:
        position = {"epoch": epoch + 1, "step": step_count}
        records.append(_validate_and_reduce_metrics(task, step, batch_metrics) | position)
        batch_metrics.clear()

    for batch in step.prefetch_batches(task.iterate_batches(context)):
        if (
            batch_metrics
            and task.validation_interval
            and step_count % task.validation_interval == 0
        ):
            record_metrics()
        batch_metrics.append(step.train_batch(batch))
        step_count += 1
    record_metrics()
    return records


def _iterate_dataset_shard(seed: int, batch_size: int) -> Iterable[dict[str, Tensor]]:
    batches = ray.train.get_dataset_shard(DATASET_NAME).iter_torch_batches(
        batch_size=batch_size,
        device="cpu",  # `TrainingStep` copies to the GPU, after the task's own CPU work.
        prefetch_batches=_PREFETCH_BATCH_COUNT,
        drop_last=True,
        local_shuffle_buffer_size=max(batch_size, _SHUFFLE_BUFFER_ROWS),
        local_shuffle_seed=seed,
    )
    return cast(Iterable[dict[str, Tensor]], batches)


def _validate_and_reduce_metrics(
    task: TrainingTask, step: TrainingStep, batch_metrics: list[dict[str, Tensor]]
) -> MetricsRecord:
    """Validate, and return the training and validation means over all workers.

    Validation bypasses Ray Data, whose equal split would drop rows.
    """
    rank, worker_count = distributed.get_rank(), distributed.get_world_size()
    for buffer in step.network.buffers():  # Each worker has its own batch statistics until now.
        distributed.broadcast(buffer, src=0)
    local_means = {
        name: torch.stack([metrics[name] for metrics in batch_metrics]).mean().item()
        for name in batch_metrics[0]
    }
    local_sums = step.sum_validation_metrics(task.iterate_validation_batches(rank, worker_count))
    gathered: list[Any] = [None] * worker_count
    distributed.all_gather_object(gathered, (local_means, local_sums))
    means: Counter[str] = Counter()
    sums: Counter[str] = Counter()
    for worker_means, worker_sums in gathered:
        means.update({name: value / worker_count for name, value in worker_means.items()})
        sums.update(worker_sums)
    row_count = sums.pop("rows", 0)
    validation_means = {f"validation_{name}": total / row_count for name, total in sums.items()}
    return {**means, **validation_means, "validation_rows": row_count}


def _report_checkpoint(step: TrainingStep, state: CheckpointState) -> None:
    """Report the last metrics from every worker, and a checkpoint from rank 0."""
    with tempfile.TemporaryDirectory() as directory:
        checkpoint = None
        if distributed.get_rank() == 0:
            objects = step.checkpointed_objects
            state_dicts = {key: source.state_dict() for key, source in objects.items()}
            torch.save({**state_dicts, **state}, Path(directory, _CHECKPOINT_FILE))
            checkpoint = Checkpoint.from_directory(directory)
        ray.train.report(state["history"][-1], checkpoint)


def _count_completed_steps(history: list[MetricsRecord]) -> int:
    return int(history[-1]["step"]) if history else 0


def _should_stop_early(task: TrainingTask, history: list[MetricsRecord]) -> bool:
    if task.early_stopping_rounds is None or not history:
        return False
    losses = [record["validation_loss"] for record in history]
    return len(losses) - 1 - losses.index(min(losses)) >= task.early_stopping_rounds
