"""The paper's recipe through Ray Train and Ray Data, on a training split of the paper's size."""

import time
from pathlib import Path

import numpy as np

from artauth.attribution.training.recipes import LabeledThumbnails, PaperTask
from artauth.distributed.executor import Executor
from artauth.distributed.options import RunOptions
from artauth.io.storage import StoragePath
from artauth.similarity.thumbnails import ThumbnailBatch
from benchmarks.paintings import load_paintings
from benchmarks.training import BATCH_SIZE, create_task

IMAGE_COUNT = 32_000
EPOCH_COUNT = 4


class TimedTask(PaperTask):
    """Compiles as the paper's 30 epochs do, skips validation, and logs when each epoch ends."""

    validation_interval = None
    step_count = 30 * IMAGE_COUNT // BATCH_SIZE

    def iterate_batches(self, context):
        self._log_time()
        return super().iterate_batches(context)

    def iterate_validation_batches(self, rank, worker_count):
        return ()

    def on_epoch_end(self, scheduler, validation_loss):
        self._log_time()

    def _log_time(self) -> None:
        with open(f"{self.initial_weights.path}.times", "a") as file:
            print(time.time(), file=file)


def measure_throughput(data: Path, scratch: Path) -> dict:
    """Return images per second on one worker, over all epochs but the first, which compiles."""
    pixels, labels = load_paintings(data, 4096)
    pixels.tofile(scratch / "pixels")
    indices = np.arange(IMAGE_COUNT) % len(pixels)
    thumbnails = ThumbnailBatch(
        StoragePath.from_uri(scratch), tuple(("pixels", int(i)) for i in indices), 224
    )
    task = create_task(TimedTask, scratch, image_count=IMAGE_COUNT, epoch_count=EPOCH_COUNT)

    start_time = time.time()
    executor = Executor(RunOptions(address="local"))
    from artauth.distributed.train.trainer import run_training

    run_training(
        [task],
        StoragePath.from_uri(scratch / "run"),
        executor,
        1,
        LabeledThumbnails(thumbnails, labels[indices]).create_dataset_source(0),
    )
    starts, ends = np.loadtxt(f"{task.initial_weights.path}.times").reshape(-1, 2).T
    return {
        "start_up_seconds": round(starts[0] - start_time, 1),
        "first_epoch_seconds": round(ends[0] - starts[0], 1),
        "images_per_second": round(IMAGE_COUNT / np.mean((ends - starts)[1:])),
        "images_per_second_with_checkpoints": round(IMAGE_COUNT / np.diff(ends).mean()),
    }
