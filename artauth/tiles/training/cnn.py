"""Train the paper's five-layer CNN from scratch, on Ray Train."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim.lr_scheduler import CosineAnnealingLR, LRScheduler

from artauth.distributed.run import Run
from artauth.distributed.train.task import Batch, EpochContext, TrainingTask
from artauth.imaging.reader import RgbArray
from artauth.io.storage import StoragePath, compute_key
from artauth.io.weights import load_weights
from artauth.models.calibration import Probabilities
from artauth.models.export import export_bundle_files
from artauth.tiles.training.estimators import FittedModel, TrainingSet
from artauth.tiles.training.networks import OUTPUT_NAMES, FiveLayerCnn
from artauth.tiles.training.sampling import read_encoded_tiles

_BATCH_SIZE = 32
_MIN_STEPS_PER_EPOCH = 8
_EXPORT_MARGIN = 96
"""The export traces an area that is larger than one tile, so that the output grid stays dynamic."""


@dataclass(frozen=True)
class CnnTrainingTask(TrainingTask):
    """Adam and binary cross-entropy, on tiles sampled by weight, half of which are mirrored."""

    training_set: TrainingSet
    tile_size: int
    epoch_count: int
    seed: int

    @property
    def name(self) -> str:
        file_names = [path.name for path in self.training_set.paths]
        return compute_key(file_names, self.training_set.weights.tolist())

    def create_network(self) -> FiveLayerCnn:
        return FiveLayerCnn(self.tile_size, self.training_set.targets.shape[1])

    def create_optimizer(self, network: nn.Module) -> tuple[torch.optim.Optimizer, LRScheduler]:
        optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)
        return optimizer, CosineAnnealingLR(optimizer, self.epoch_count)

    def on_epoch_end(self, scheduler: LRScheduler, validation_loss: float | None) -> None:
        scheduler.step()

    def iterate_batches(self, context: EpochContext) -> Iterator[Batch]:
        pixels, weights = _load_pixels(*self.training_set.paths), self.training_set.weights
        tile_count = int(np.count_nonzero(weights))
        step_count = max(_MIN_STEPS_PER_EPOCH, tile_count // (_BATCH_SIZE * context.worker_count))
        rng = np.random.default_rng([self.seed, context.epoch, context.rank])
        batches = rng.choice(len(weights), (step_count, _BATCH_SIZE), p=weights / weights.sum())
        for indices in batches:
            yield pixels[indices], torch.from_numpy(self.training_set.targets[indices]).float()

    def compute_metrics(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        pixels, targets = batch
        half = len(pixels) // 2
        logits, _ = network(torch.cat([pixels[:half], pixels[half:].flip(2)]))
        loss = nn.functional.binary_cross_entropy_with_logits(logits.flatten(1).float(), targets)
        return {"loss": loss}


@dataclass(frozen=True)
class CnnEstimator:
    """A `TileEstimator` that stores raw pixels, and has no regularization to choose."""

    run: Run
    input_size: int
    epoch_count: int
    worker_count: int | None
    seed: int
    regularizations: Sequence[float] = (0,)
    seconds_per_tile: float = 0.001

    @property
    def bytes_per_tile(self) -> int:
        """The pixels, which are in memory twice while they are concatenated."""
        return 2 * 3 * self.input_size**2

    @staticmethod
    def encode_tiles(tiles: RgbArray) -> NDArray[Any]:
        """Return `tiles` unchanged. It is static so that `run` is not pickled to workers."""
        return tiles

    def fit_predict(
        self, training_sets: Sequence[TrainingSet], regularization: float
    ) -> list[Probabilities]:
        networks = self._train_networks(training_sets)
        outputs = (_run_network(network, training_sets[0].paths) for network in networks)
        return [logits.sigmoid().double().numpy() for logits, _ in outputs]

    def fit_final_model(
        self, training_set: TrainingSet, regularization: float, fold_sets: Sequence[TrainingSet]
    ) -> FittedModel:
        (network,) = self._train_networks([training_set])
        example_size = self.input_size + _EXPORT_MARGIN
        files = export_bundle_files(network, example_size, OUTPUT_NAMES, dynamic_size=True)
        _, features = _run_network(network, training_set.paths)
        return FittedModel(files, features.numpy())

    def _train_networks(self, training_sets: Sequence[TrainingSet]) -> list[FiveLayerCnn]:
        self.run.executor.start_ray()
        from artauth.distributed.train.trainer import run_training

        tasks = [
            CnnTrainingTask(training_set, self.input_size, self.epoch_count, self.seed)
            for training_set in training_sets
        ]
        key = compute_key([task.name for task in tasks])
        directory = self.run.state_directory / f"training-{key}"
        results = run_training(tasks, directory, self.run.executor, self.worker_count)
        networks = [task.create_network().eval() for task in tasks]
        for network, result in zip(networks, results, strict=True):
            load_weights(network, result.weights.read())
        return networks


@lru_cache(maxsize=1)
def _load_pixels(*paths: StoragePath) -> Tensor:
    return torch.from_numpy(read_encoded_tiles(paths))


def _run_network(network: FiveLayerCnn, paths: Sequence[StoragePath]) -> list[Tensor]:
    """Return the (tile, output) logits and (tile, feature) features of the tiles in `paths`."""
    with torch.inference_mode():
        batch_outputs = [network(batch) for batch in _load_pixels(*paths).split(_BATCH_SIZE)]
    return [torch.cat(output).flatten(1) for output in zip(*batch_outputs, strict=True)]
