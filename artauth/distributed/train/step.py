"""Training steps on one device. Does not import Ray, so that benchmarks can run without it."""

import ctypes
import platform
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from artauth.distributed.train.prefetch import prefetch_to_device
from artauth.distributed.train.task import Batch, TrainingTask
from artauth.models.device import find_triton_problem

MIN_COMPILED_STEP_COUNT = 5000
"""Compiling ResNet-101 takes about two minutes, so shorter runs are estimated to lose time."""

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


class TrainingStep:
    """A task's network in channels-last layout, with its optimizer and mixed precision.

    Training calls `replica`, which is the network or its data-parallel wrapper.
    """

    def __init__(self, task: TrainingTask, device: torch.device) -> None:
        _disable_malloc_trimming()
        torch.backends.cudnn.benchmark = True
        torch.manual_seed(task.seed)
        self._task, self._device, self._half_dtype = task, device, select_half_dtype(device)
        self.network = task.create_network().to(device).to(memory_format=torch.channels_last)
        self.network.train()
        self.replica: nn.Module = self.network
        self.optimizer, self.scheduler = task.create_optimizer(self.network)
        self._scaler = torch.GradScaler(device.type, enabled=self._half_dtype == torch.float16)
        self._compute_training_metrics = task.compute_metrics

    @property
    def checkpointed_objects(self) -> dict[str, Any]:
        """The objects with a `state_dict`, by their stored key."""
        return {
            "network": self.network,
            "optimiser": self.optimizer,
            "schedule": self.scheduler,
            "scaler": self._scaler,
        }

    def should_compile(self, completed_step_count: int) -> bool:
        """Return whether the remaining steps would save more time than compilation takes."""
        is_long = self._task.step_count - completed_step_count >= MIN_COMPILED_STEP_COUNT
        return is_long and self._device.type == "cuda" and not find_triton_problem()

    def compile(self, **options: Any) -> None:
        """Run augmentation, the forward and backward passes and the loss as CUDA graphs.

        Validation stays eager, since its batch sizes vary. `options` go to `torch.compile`.
        """
        options = options or {"mode": "reduce-overhead"}
        self._compute_training_metrics = torch.compile(
            self._task.compute_metrics, dynamic=False, **options
        )

    def prefetch_batches(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield `batches` on the device."""
        return prefetch_to_device(batches, self._device)

    def train_batch(self, batch: Batch) -> dict[str, Tensor]:
        """Train on one prefetched batch. The metrics stay on the device, to avoid a wait."""
        if not self.network.training:  # Setting every module's mode takes a millisecond.
            self.replica.train()
        self.optimizer.zero_grad()
        with self._create_autocast_context():
            metrics = self._compute_training_metrics(self.replica, batch)
        self._scaler.scale(metrics["loss"]).backward()
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self._task.on_step_end(self.scheduler)
        # The next replay of a CUDA graph overwrites its outputs.
        return {name: value.detach().clone() for name, value in metrics.items()}

    @torch.no_grad()
    def sum_validation_metrics(self, batches: Iterable[Batch]) -> dict[str, float]:
        """Return each metric summed over the rows of `batches`, and their count as "rows"."""
        self.network.eval()
        sums: dict[str, Tensor | float] = defaultdict(float)
        with self._create_autocast_context():
            for batch in self.prefetch_batches(batches):
                sums["rows"] += len(batch[0])
                for name, mean in self._task.compute_metrics(self.network, batch).items():
                    sums[name] += mean.double() * len(batch[0])
        return {name: float(total) for name, total in sums.items()}

    def _create_autocast_context(self) -> torch.autocast:
        is_enabled = self._half_dtype is not None
        return torch.autocast(self._device.type, self._half_dtype, enabled=is_enabled)


def select_half_dtype(device: torch.device) -> torch.dtype | None:
    """Return the 16-bit type that `device` supports natively, or None. Emulation is slower."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bfloat16 else torch.float16
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else None


def _disable_malloc_trimming() -> None:
    """Stop glibc from unmapping each large tensor, which the next step would fault in again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, -1)
        ctypes.CDLL(None).mallopt(_M_MMAP_MAX, 0)
