"""The tasks for the training loop: two recipes for a crack autoencoder, and the line classifier."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, cast

import numpy as np
import safetensors.torch
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Adam, Optimizer
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, ReduceLROnPlateau

from artauth.craquelure.features import canny
from artauth.craquelure.filters import GrayArray
from artauth.craquelure.model import DEFAULT_MODEL_DIRECTORY
from artauth.craquelure.settings import Recipe
from artauth.craquelure.training.augmentation import sample_view_pair
from artauth.craquelure.training.dataset import WindowArray
from artauth.craquelure.training.line_examples import sample_line_examples
from artauth.craquelure.training.networks import LineClassifier, PaperAutoencoder, SlimAutoencoder
from artauth.craquelure.training.targets import CRACK_LABEL, compute_ridge_labels
from artauth.distributed.train.task import Batch, EpochContext, TrainingTask
from artauth.io.arrays import read_arrays
from artauth.io.storage import StoragePath
from artauth.models.bundle import WEIGHTS_FILE

_CONTRASTIVE_LOSS_WEIGHT = 0.03
_CONTRASTIVE_TEMPERATURE = 0.15


@dataclass(frozen=True, kw_only=True)
class CrackTrainingTask(TrainingTask):
    """Train on a dataset of `window_count` rows with the columns "grey" and "label".

    `validation_path` is an NPZ file with the same columns.
    """

    window_count: int
    validation_path: StoragePath
    epoch_count: int
    seed: int

    network_class: ClassVar[type[nn.Module]]
    batch_size: ClassVar[int]
    steps_per_batch: ClassVar[int] = 1
    """How often each batch of windows is used, with a new augmentation each time."""

    @staticmethod
    def compute_labels(gray: GrayArray) -> GrayArray:
        """Return the label of each pixel of a real window."""
        return compute_ridge_labels(gray)

    @abstractmethod
    def build_batch(self, rng: Generator, windows: WindowArray, labels: WindowArray) -> Batch:
        """Return the tensors that `compute_metrics` takes."""

    @property
    def name(self) -> str:
        return "cracks"

    def create_network(self) -> nn.Module:
        return self.network_class()

    def iterate_batches(self, context: EpochContext) -> Iterator[Batch]:
        rng = np.random.default_rng([self.seed, context.epoch, context.rank])
        worker_batch_size = max(1, min(self.batch_size, self.window_count) // context.worker_count)
        for columns in context.iterate_dataset(worker_batch_size):
            for _ in range(self.steps_per_batch):
                yield self.build_batch(rng, columns["grey"].numpy(), columns["label"].numpy())

    def iterate_validation_batches(self, rank: int, worker_count: int) -> Iterator[Batch]:
        columns = read_arrays(self.validation_path)
        windows, labels = columns["grey"], columns["label"]
        for offset in range(0, len(windows), self.batch_size)[rank::worker_count]:
            rows = slice(offset, offset + self.batch_size)
            yield self.build_batch(np.random.default_rng(offset), windows[rows], labels[rows])


class PaperTrainingTask(CrackTrainingTask):
    """Mean squared error against the deterministic extractor, as in section 2.2 of the paper."""

    network_class = PaperAutoencoder
    batch_size = 4
    early_stopping_rounds = 10

    @staticmethod
    def compute_labels(gray: GrayArray) -> GrayArray:
        return canny.extract_cracks(gray).crack_mask * np.uint8(CRACK_LABEL)

    def build_batch(self, rng: Generator, windows: WindowArray, labels: WindowArray) -> Batch:
        return torch.from_numpy(windows), torch.from_numpy(labels) / CRACK_LABEL

    def create_optimizer(self, network: nn.Module) -> tuple[Optimizer, LRScheduler]:
        optimizer = Adam(network.parameters(), lr=1e-4)
        return optimizer, ReduceLROnPlateau(optimizer, patience=5)

    def on_epoch_end(self, scheduler: LRScheduler, validation_loss: float | None) -> None:
        if validation_loss is not None:
            cast(ReduceLROnPlateau, scheduler).step(validation_loss)

    def compute_metrics(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Return the paper's loss: the squared error of each pixel plus that of each image mean."""
        pixels, target = batch
        error = network(pixels)[0] - target
        return {"loss": error.square().mean() + error.mean((1, 2)).square().mean()}


class OneCycleTask(CrackTrainingTask):
    """Train with Adam, on a one-cycle schedule."""

    max_learning_rate: ClassVar[float] = 6e-3

    def create_optimizer(self, network: nn.Module) -> tuple[Optimizer, LRScheduler]:
        optimizer = Adam(network.parameters())
        batch_count = max(2, self.window_count // self.batch_size)
        # Each worker's batch size is rounded down, which can add a few steps.
        step_count = self.epoch_count * self.steps_per_batch * batch_count + 20
        return optimizer, OneCycleLR(
            optimizer, self.max_learning_rate, total_steps=step_count, pct_start=0.1
        )

    def on_step_end(self, scheduler: LRScheduler) -> None:
        if scheduler.last_epoch + 1 < cast(OneCycleLR, scheduler).total_steps:
            scheduler.step()


class SlimTrainingTask(OneCycleTask):
    """Segment the cracks in two views of each surface, with a contrastive loss on embeddings."""

    network_class = SlimAutoencoder
    batch_size = 16
    steps_per_batch = 3

    def build_batch(self, rng: Generator, windows: WindowArray, labels: WindowArray) -> Batch:
        """Return the fields of `TrainingView`. Rows 2n and 2n + 1 are views of one surface."""
        views = [
            view
            for window, window_labels in zip(windows, labels, strict=True)
            for view in sample_view_pair(rng, window, window_labels)
        ]
        return [torch.from_numpy(np.stack(column)) for column in zip(*views, strict=True)]

    def compute_metrics(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        pixels, target, weight, is_cracked = batch
        probabilities, code, embeddings = network(pixels)
        weighted = probabilities * weight
        dice = (
            2 * (weighted * target).sum() / (weighted.square() + (target * weight).square()).sum()
        )
        with torch.autocast(pixels.device.type, enabled=False):
            clamped = probabilities.clamp(1e-6, 1 - 1e-6)
            pixel_loss = functional.binary_cross_entropy(clamped, target, weight)
        gate_logits = code[:, 0].float()
        gate_target = is_cracked[:, None, None].expand_as(gate_logits)
        gate_loss = functional.binary_cross_entropy_with_logits(gate_logits, gate_target)
        contrastive_loss = _compute_contrastive_loss(embeddings)
        segmentation_loss = pixel_loss + 0.3 * (1 - dice + gate_loss)
        return {  # The keys are stored in the manifest's `history`.
            "loss": segmentation_loss + _CONTRASTIVE_LOSS_WEIGHT * contrastive_loss,
            "overlap": dice,
            "doubt": gate_loss,
            "confusion": contrastive_loss,
        }


@dataclass(frozen=True, kw_only=True)
class ClassifierTrainingTask(OneCycleTask):
    """Classify crops as craquelure or not. `negatives_path` is an NPZ file of crackless windows."""

    negatives_path: StoragePath

    batch_size = 8
    max_learning_rate = 3e-3
    examples_per_window: ClassVar[int] = 8

    @property
    def name(self) -> str:
        return "lines"

    @cached_property
    def _crackless_windows(self) -> WindowArray:
        return read_arrays(self.negatives_path)["grey"]

    def create_network(self) -> nn.Module:
        """Start from the line filters of the shipped autoencoder, which shortens the training."""
        network = LineClassifier()
        weights = safetensors.torch.load_file(DEFAULT_MODEL_DIRECTORY / WEIGHTS_FILE)
        network.stem.load_state_dict(
            {name: weights[f"encoder.{name}"] for name in network.stem.state_dict()}
        )
        return network

    def build_batch(self, rng: Generator, windows: WindowArray, labels: WindowArray) -> Batch:
        """Return the crops, and whether each shows cracks."""
        examples = [
            example
            for window, window_labels in zip(windows, labels, strict=True)
            for example in sample_line_examples(
                rng, window, window_labels, self._crackless_windows, self.examples_per_window
            )
        ]
        return [torch.from_numpy(np.stack(column)) for column in zip(*examples, strict=True)]

    def compute_metrics(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        pixels, is_cracked = batch
        log_odds = network(pixels)
        return {
            "loss": functional.binary_cross_entropy_with_logits(log_odds, is_cracked.float()),
            "accuracy": ((log_odds > 0) == is_cracked).float().mean(),
        }


TASK_CLASSES: dict[Recipe, type[CrackTrainingTask]] = {
    "slim": SlimTrainingTask,
    "paper": PaperTrainingTask,
}


def _compute_contrastive_loss(embeddings: Tensor) -> Tensor:
    """Return the NT-Xent loss of unit vectors, of which rows 2n and 2n + 1 are positive pairs."""
    indices = torch.arange(len(embeddings), device=embeddings.device)
    similarities = (embeddings @ embeddings.T).float().masked_fill(indices[:, None] == indices, -10)
    return functional.cross_entropy(similarities / _CONTRASTIVE_TEMPERATURE, indices ^ 1)
