"""The training tasks of the two recipes that train the backbone.

This module must stay importable without pyvips, pydantic and Ray.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from artauth.attribution.settings import INPUT_SIZE
from artauth.attribution.training.augmentation import apply_random_affine, sample_random_crops
from artauth.attribution.training.networks import LastLayerFeatures
from artauth.distributed.train.task import Batch, DatasetSource, EpochContext, TrainingTask
from artauth.io.storage import StoragePath
from artauth.io.weights import load_weights
from artauth.models.backbones import Backbone, StyleFeatures

if TYPE_CHECKING:
    from artauth.similarity.thumbnails import ThumbnailBatch

_DATASET_BLOCK_SIZE = 32
_MIN_VALIDATION_BATCH_SIZE = 32
_FINETUNE_CROP_SIZE = 160
_FINETUNE_LEARNING_RATE = 4e-4
_WARMUP_FRACTION = 0.1


class LabeledThumbnails(NamedTuple):
    """Decoded images, and the class index of each."""

    thumbnails: "ThumbnailBatch"
    labels: NDArray[np.intp]

    def create_dataset_source(self, seed: int) -> DatasetSource:
        """Return the rows in shuffled blocks, because a collection is sorted by artist."""
        # Capturing `self` would make each Ray Data reader import this module, and so torch.
        thumbnails, labels = self
        order = np.random.default_rng(seed).permutation(len(labels))
        blocks = np.array_split(order, math.ceil(len(order) / _DATASET_BLOCK_SIZE))
        return DatasetSource(
            len(blocks),
            lambda index: {
                "pixels": thumbnails.read(blocks[index]),
                "label": labels[blocks[index]],
            },
        )


class Classifier(nn.Module):
    """A backbone followed by a head."""

    def __init__(self, features: Backbone, head: nn.Module) -> None:
        super().__init__()
        self.features, self.head = features, head

    def forward(self, pixels: Tensor) -> Tensor:
        scores: Tensor = self.head(self.features(pixels))
        return scores


@dataclass(frozen=True, kw_only=True)
class ArtistTrainingTask(TrainingTask):
    """Train a classifier on `image_count` images, in batches of `batch_size` over all workers."""

    backbone: str
    initial_weights: StoragePath
    artist_count: int
    image_count: int
    validation_set: LabeledThumbnails
    epoch_count: int
    batch_size: int
    worker_count: int = 1
    seed: int

    backbone_class: ClassVar[type[Backbone]]
    label_smoothing: ClassVar[float] = 0
    forward_passes_per_step: ClassVar[float]
    """The cost of training on one image, in forward passes."""

    @property
    def name(self) -> str:
        return "artists"

    @property
    def worker_batch_size(self) -> int:
        return max(2, min(self.batch_size, self.image_count) // self.worker_count)

    @property
    def step_count(self) -> int:
        steps_per_epoch = self.image_count // self.worker_count // self.worker_batch_size
        return self.epoch_count * max(1, steps_per_epoch)

    def iterate_batches(self, context: EpochContext) -> Iterator[Batch]:
        batches = context.iterate_dataset(self.worker_batch_size)
        return ((batch["pixels"], batch["label"]) for batch in batches)

    def iterate_validation_batches(self, rank: int, worker_count: int) -> Iterator[Batch]:
        thumbnails, labels = self.validation_set
        worker_indices = np.arange(len(labels))[rank::worker_count]
        batch_size = max(_MIN_VALIDATION_BATCH_SIZE, self.worker_batch_size)
        for start in range(0, len(worker_indices), batch_size):
            indices = worker_indices[start : start + batch_size]
            yield torch.from_numpy(thumbnails.read(indices)), torch.from_numpy(labels[indices])

    def compute_metrics(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        pixels, labels = batch
        scores = network(self.augment_batch(pixels) if network.training else pixels).float()
        loss = nn.functional.cross_entropy(scores, labels, label_smoothing=self.label_smoothing)
        return {"loss": loss, "accuracy": (scores.argmax(dim=1) == labels).float().mean()}

    @abstractmethod
    def augment_batch(self, pixels: Tensor) -> Tensor:
        """Return randomly transformed `pixels`, of shape (images, height, width, 3)."""

    def _load_backbone(self) -> tuple[Backbone, int]:
        """Return the backbone and its feature count. Unused parameters are frozen, for DDP."""
        backbone = self.backbone_class(self.backbone, INPUT_SIZE, weights=None, pretrained=False)
        load_weights(backbone, self.initial_weights.read())
        pooled = backbone(torch.zeros(1, backbone.size, backbone.size, 3))
        pooled.sum().backward()
        for parameter in backbone.parameters():
            parameter.requires_grad_(parameter.grad is not None)
            parameter.grad = None
        return backbone, pooled.shape[1]


class PaperTask(ArtistTrainingTask):
    """Section 4.2 of Dobbs et al. (2022)."""

    backbone_class = LastLayerFeatures
    forward_passes_per_step = 3
    validation_interval = 50

    def create_network(self) -> Classifier:
        backbone, feature_count = self._load_backbone()
        return Classifier(backbone, nn.Linear(feature_count, self.artist_count))

    def create_optimizer(self, network: nn.Module) -> tuple[Optimizer, LRScheduler]:
        optimizer = torch.optim.SGD(
            network.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4, fused=True
        )
        return optimizer, LambdaLR(optimizer, lambda _: 1)

    def augment_batch(self, pixels: Tensor) -> Tensor:
        return apply_random_affine(pixels)


class FinetuneTask(ArtistTrainingTask):
    """AdamW on random crops, with style features from four depths and the first stages frozen.

    Its head only provides gradients to the backbone. A linear head replaces it afterwards.
    """

    backbone_class = StyleFeatures
    label_smoothing = 0.1
    forward_passes_per_step = 1.3

    def create_network(self) -> Classifier:
        backbone, feature_count = self._load_backbone()
        _freeze_first_stages(backbone)
        output_layer = nn.Linear(feature_count, self.artist_count)
        nn.init.zeros_(output_layer.weight)
        normalization = nn.BatchNorm1d(feature_count, affine=False)
        head = nn.Sequential(normalization, nn.Dropout(0.2), output_layer)
        return _FinetuneClassifier(backbone, head)

    def create_optimizer(self, network: nn.Module) -> tuple[Optimizer, LRScheduler]:
        step_count = self.step_count

        def compute_rate_factor(step: int) -> float:
            """Return a linear warmup followed by a cosine decay."""
            cosine = (1 + math.cos(math.pi * min(1, step / step_count))) / 2
            return min((step + 1) / (_WARMUP_FRACTION * step_count), cosine)

        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        optimizer = torch.optim.AdamW(
            parameters, _FINETUNE_LEARNING_RATE, weight_decay=0.05, fused=True
        )
        return optimizer, LambdaLR(optimizer, compute_rate_factor)

    def on_step_end(self, scheduler: LRScheduler) -> None:
        scheduler.step()

    def augment_batch(self, pixels: Tensor) -> Tensor:
        return sample_random_crops(pixels, _FINETUNE_CROP_SIZE)


def _freeze_first_stages(backbone: Backbone) -> None:
    """Freeze every parameter up to the end of the timm model's middle stage."""
    model = backbone.backbone
    stage_names = [stage["module"] for stage in model.feature_info]
    middle_stage = model.get_submodule(stage_names[(len(stage_names) - 1) // 2])
    stage_parameters, parameters = set(middle_stage.parameters()), [*model.parameters()]
    indices = [index for index, value in enumerate(parameters) if value in stage_parameters]
    for parameter in parameters[: max(indices, default=-1) + 1]:
        parameter.requires_grad_(False)


class _FinetuneClassifier(Classifier):
    """A partly frozen classifier that accepts crops, even if its backbone has a fixed size."""

    def train(self, mode: bool = True) -> Self:
        """Set the mode. Frozen layers stay in evaluation mode, to keep their batch statistics."""
        super().train(mode)
        for module in self.features.modules():
            parameter = next(module.parameters(recurse=False), None)
            if parameter is not None and not parameter.requires_grad:
                module.training = False
        return self

    def forward(self, pixels: Tensor) -> Tensor:
        if self.features.has_fixed_size and pixels.shape[1] != self.features.size:
            channels_first = pixels.permute(0, 3, 1, 2)
            resized = nn.functional.interpolate(channels_first, self.features.size, mode="bicubic")
            pixels = resized.permute(0, 2, 3, 1)
        return super().forward(pixels)


TRAINING_TASKS: dict[str, type[ArtistTrainingTask]] = {"paper": PaperTask, "finetune": FinetuneTask}
