"""Pretrain on drawn scenes, then fine-tune with real photographs."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, interpolate

from artauth.canvas.training.networks import SegmentationNetwork
from artauth.canvas.training.samples import Sample, SampleGenerator
from artauth.canvas.training.sources import (
    GalleryPhotograph,
    list_other_clean_images,
    list_paintings,
)

log = logging.getLogger(__name__)

PRETRAINING_STEPS = 1500
FINE_TUNING_STEPS = 450

_BATCH_SIZE = 16
_BOUNDARY_WEIGHT = 4
_BOUNDARY_WIDTH = 9
_SURROUND_LOSS_WEIGHT = 0.3
_MAX_CROPPED_COVERAGE = 0.9
_LOG_INTERVAL = 50


def pretrain_network(data_directory: Path, step_count: int) -> SegmentationNetwork:
    """Return a network that has seen clean images and drawn scenes, but no real photograph."""
    torch.manual_seed(0)
    network = SegmentationNetwork(pretrained=True)
    _train_network(
        network, _create_generator(data_directory, [], seed=0), step_count, learning_rate=2.5e-3
    )
    return network


def fine_tune_network(
    pretrained: SegmentationNetwork,
    data_directory: Path,
    photographs: Sequence[GalleryPhotograph],
    step_count: int,
) -> SegmentationNetwork:
    """Return a copy of `pretrained` that has also been trained on `photographs`."""
    network, generator = (
        deepcopy(pretrained),
        _create_generator(data_directory, photographs, seed=1),
    )
    _train_network(network, generator, step_count, learning_rate=1.2e-3)
    return network


def _create_generator(
    data_directory: Path, photographs: Sequence[GalleryPhotograph], seed: int
) -> SampleGenerator:
    paintings = list_paintings(data_directory, held_out=False)
    other_images = list_other_clean_images(data_directory, held_out=False)
    return SampleGenerator(paintings, other_images, photographs, seed)


def _train_network(
    network: SegmentationNetwork, generator: SampleGenerator, step_count: int, learning_rate: float
) -> None:
    network.train().to(memory_format=torch.channels_last)
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, learning_rate, weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, learning_rate, step_count, pct_start=0.08, anneal_strategy="linear"
    )
    losses = []
    for step in range(1, step_count + 1):
        loss = _compute_loss(network, [generator.generate_sample() for _ in range(_BATCH_SIZE)])
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 2)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if step % _LOG_INTERVAL == 0:
            log.info(f"Step {step} of {step_count}: loss {np.mean(losses[-_LOG_INTERVAL:]):.3f}")
    network.eval()


def _compute_loss(network: SegmentationNetwork, samples: Sequence[Sample]) -> Tensor:
    """Return the cross-entropy of both outputs. Pixels near a canvas's edge weigh more."""
    pixels, masks, weights = (torch.from_numpy(np.stack(x)) for x in zip(*samples, strict=True))
    kernel = np.ones((_BOUNDARY_WIDTH, _BOUNDARY_WIDTH), np.uint8)
    boundaries = [cv2.morphologyEx(sample.mask, cv2.MORPH_GRADIENT, kernel) for sample in samples]
    weights *= 1 + _BOUNDARY_WEIGHT * torch.from_numpy(np.stack(boundaries))
    mask_logits, surround_logits = network(pixels)
    mask_logits = interpolate(mask_logits[:, None], masks.shape[1:], mode="bilinear")[:, 0]
    has_surround = (masks.mean(dim=(1, 2)) < _MAX_CROPPED_COVERAGE).float()
    mask_loss = binary_cross_entropy_with_logits(mask_logits, masks, weights)
    surround_loss = binary_cross_entropy_with_logits(surround_logits, has_surround)
    return mask_loss + _SURROUND_LOSS_WEIGHT * surround_loss
