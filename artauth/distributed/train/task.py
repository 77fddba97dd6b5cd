"""The interface between a model and the training loop. Does not import Ray."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

Batch = Sequence[Tensor]

MetricsRecord = dict[str, float]
"""One point of the training curves: "epoch", "step", each metric, and "validation_" + metric."""


class DatasetSource(NamedTuple):
    """Training rows, which Ray Data reads once. `read_block(index)` returns a block's columns."""

    block_count: int
    read_block: Callable[[int], dict[str, NDArray[Any]]]


class EpochContext(NamedTuple):
    """One worker's epoch. `iterate_dataset(batch_size)` yields its shuffled shard in batches."""

    epoch: int
    rank: int
    worker_count: int
    iterate_dataset: Callable[[int], Iterable[dict[str, Tensor]]]


class TrainingTask(ABC):
    """One network to train. It is pickled to every worker, so it holds paths and no pixels."""

    epoch_count: int
    seed: int
    validation_interval: int | None = None
    """The number of steps between validations. One also follows each epoch."""
    early_stopping_rounds: int | None = None
    """Stop after this many consecutive validations without a lower loss."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The file name of the trained weights."""

    @property
    def step_count(self) -> int:
        """The total number of steps if the GPU limits their rate, or 0. It decides compilation."""
        return 0

    @abstractmethod
    def create_network(self) -> nn.Module:
        """Return the network with its initial weights."""

    @abstractmethod
    def create_optimizer(self, network: nn.Module) -> tuple[Optimizer, LRScheduler]:
        """Return the optimizer of `network`, and its learning rate scheduler."""

    @abstractmethod
    def iterate_batches(self, context: EpochContext, /) -> Iterable[Batch]:
        """Return one worker's batches. All workers must get the same number, or they deadlock."""

    @abstractmethod
    def compute_metrics(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Return the mean "loss" of `batch`, and other means. Augment it if `network.training`."""

    def iterate_validation_batches(self, rank: int, worker_count: int, /) -> Iterable[Batch]:
        """Return one worker's shard of the validation rows. Shards may be uneven, or empty."""
        return ()

    def on_step_end(self, scheduler: LRScheduler, /) -> None:
        """Advance a scheduler that counts steps."""
        return

    def on_epoch_end(self, scheduler: LRScheduler, validation_loss: float | None, /) -> None:
        """Advance a scheduler that counts epochs."""
        return
