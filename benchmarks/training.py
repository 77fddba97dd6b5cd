"""Training throughput beside plain and tuned PyTorch loops. Does not import Ray."""

import time
from collections.abc import Callable, Iterable
from itertools import cycle, islice
from pathlib import Path

import timm
import torch
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, transforms

from artauth.attribution.training.recipes import TRAINING_TASKS, ArtistTrainingTask
from artauth.distributed.train.step import TrainingStep
from artauth.io.storage import StoragePath
from artauth.io.weights import serialize_weights
from artauth.models.backbones import Backbone
from benchmarks.measure import CORE_COUNT
from benchmarks.paintings import load_paintings

BACKBONE = "resnet101"
CLASS_COUNT = 40
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
BATCH_SIZE, WARM_UP_STEP_COUNT, STEP_COUNT = (128, 10, 60) if DEVICE.type == "cuda" else (16, 1, 3)


def measure_throughput(data: Path, scratch: Path) -> dict:
    """Return images per second. The plain loop runs first, since `Stepper` tunes the process."""
    rates = {"plain": measure_plain_loop(data)}
    for recipe in TRAINING_TASKS:
        rates[recipe] = measure_recipe(data, scratch, recipe, is_compiled=False)
    if DEVICE.type == "cuda":
        rates["timm_compiled"] = measure_compiled_timm_step()
        for recipe in TRAINING_TASKS:
            rates[f"{recipe}_compiled"] = measure_recipe(data, scratch, recipe, is_compiled=True)
    ratios = {name: round(rate / rates["plain"], 2) for name, rate in rates.items()}
    return {"backbone": BACKBONE, "batch": BATCH_SIZE, "images_per_second": rates, "ratio": ratios}


def create_task(
    task_class: type[ArtistTrainingTask], scratch: Path, **fields: object
) -> ArtistTrainingTask:
    """Return a task that trains `BACKBONE` from random weights."""
    start = StoragePath.from_uri(scratch / "start")
    start.write(serialize_weights(Backbone(BACKBONE, 224, weights=None, pretrained=False)))
    return task_class(
        backbone=BACKBONE, initial_weights=start, artist_count=CLASS_COUNT,
        validation_set=None, batch_size=BATCH_SIZE,
        seed=0, **fields,
    )  # fmt: skip


def measure_recipe(data: Path, scratch: Path, recipe: str, *, is_compiled: bool) -> float:
    """Return the rate of artauth's step, with augmentation, on decoded images in host memory."""
    pixels, labels = map(torch.from_numpy, load_paintings(data, 8 * BATCH_SIZE))
    training_step = TrainingStep(
        create_task(TRAINING_TASKS[recipe], scratch, image_count=32_000, epoch_count=1), DEVICE
    )
    if is_compiled:
        training_step.compile()
    batches = cycle(zip(pixels.split(BATCH_SIZE), labels.split(BATCH_SIZE), strict=True))
    return _measure_rate(training_step.train_batch, training_step.prefetch_batches(batches))


def measure_compiled_timm_step() -> float:
    """Return the rate of a fully tuned bare step: one batch on the GPU, with no augmentation."""
    layout = {"memory_format": torch.channels_last}
    network = timm.create_model(BACKBONE, num_classes=CLASS_COUNT).to(DEVICE, **layout)
    step = _create_step(torch.compile(network, mode="reduce-overhead"), torch.bfloat16)
    images = torch.randn(BATCH_SIZE, 3, 224, 224).to(DEVICE, **layout)
    labels = torch.randint(CLASS_COUNT, (BATCH_SIZE,), device=DEVICE)
    return _measure_rate(step, cycle([(images, labels)]))


def measure_plain_loop(data: Path) -> float:
    """Return the rate of an eager float32 loop over a `DataLoader` with a worker for each core."""
    transform = transforms.Compose(
        [
            transforms.Resize((224, 224)),
            transforms.RandomAffine(90, scale=(1, 2)),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
        ]
    )
    dataset = datasets.ImageFolder(data / "paintings", transform)
    sampler = RandomSampler(dataset, num_samples=BATCH_SIZE * (WARM_UP_STEP_COUNT + STEP_COUNT))
    network = timm.create_model(BACKBONE, num_classes=CLASS_COUNT).to(DEVICE)
    loader = DataLoader(dataset, BATCH_SIZE, sampler=sampler, num_workers=CORE_COUNT)
    return _measure_rate(_create_step(network, None), loader)


def _create_step(network: torch.nn.Module, autocast_dtype: torch.dtype | None) -> Callable:
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)

    def run_step(batch: list[torch.Tensor]) -> None:
        images, labels = (tensor.to(DEVICE) for tensor in batch)
        optimizer.zero_grad()
        with torch.autocast(DEVICE.type, autocast_dtype, enabled=autocast_dtype is not None):
            loss = torch.nn.functional.cross_entropy(network(images), labels)
        loss.backward()
        optimizer.step()

    return run_step


def _measure_rate(run_step: Callable, batches: Iterable) -> float:
    batches, end_times = iter(batches), []
    for step_count in WARM_UP_STEP_COUNT, STEP_COUNT:
        for batch in islice(batches, step_count):
            run_step(batch)
        torch.get_device_module(DEVICE).synchronize()
        end_times.append(time.perf_counter())
    return round(BATCH_SIZE * STEP_COUNT / (end_times[1] - end_times[0]), 2)
