"""Estimate the time and disk space of a comparison, and size its blocks."""

import math
import shutil
from dataclasses import dataclass
from typing import TYPE_CHECKING

from artauth.errors import InputError

if TYPE_CHECKING:
    from artauth.io.storage import StoragePath

MAX_PAIRS = 100_000_000
"""The default limit: about an hour on two cores, and 1.3 GB of Parquet."""

_PIXEL_PAIRS_PER_CORE_SECOND = 13_000 * 224**2
_CORES_PER_GPU = 200
_BYTES_PER_PAIR = 13
_BLOCKS_PER_WORKER = 8


@dataclass(frozen=True)
class Workload:
    """`pair_count` pairs among `image_count` square images of side `size`."""

    image_count: int
    pair_count: int
    size: int

    @property
    def result_bytes(self) -> int:
        return self.pair_count * _BYTES_PER_PAIR

    @property
    def scratch_bytes(self) -> int:
        return self.image_count * 3 * self.size**2

    def estimate_seconds(self, cpu_count: int, gpu_count: int) -> float:
        """Return the time to score all pairs: on the GPUs if there are any, or else on the CPUs."""
        core_seconds = self.pair_count * self.size**2 / _PIXEL_PAIRS_PER_CORE_SECOND
        return core_seconds / (gpu_count * _CORES_PER_GPU or cpu_count)

    def check_pair_limit(self, max_pairs: int) -> None:
        """Raise `InputError` if `pair_count` exceeds `max_pairs`."""
        if self.pair_count > max_pairs:
            duration = _format_duration(self.estimate_seconds(1, 0))
            raise InputError(
                f"{self.image_count:,} images make {self.pair_count:,} pairs ({duration} of one "
                f"core, {_format_bytes(self.result_bytes)}), over the budget of {max_pairs:,}; "
                f"allow it with --max-pairs {self.pair_count}"
            )

    def check_disk_space(self, output_directory: "StoragePath") -> None:
        """Raise `InputError` if a local `output_directory` cannot hold the results and scratch."""
        if not output_directory.is_local:
            return
        required_bytes = self.result_bytes + self.scratch_bytes
        if (free_bytes := shutil.disk_usage(output_directory.path).free) < required_bytes:
            raise InputError(
                f"{output_directory} has {_format_bytes(free_bytes)} free and the job needs "
                f"{_format_bytes(required_bytes)}; choose another --out or a smaller --size"
            )

    def format_estimate(self, cpu_count: int, gpu_count: int, decoding_core_seconds: float) -> str:
        """Return one line with the expected time and disk space."""
        seconds = decoding_core_seconds / cpu_count + self.estimate_seconds(cpu_count, gpu_count)
        count, device = (gpu_count, "GPU") if gpu_count else (cpu_count, "core")
        return (
            f"{self.image_count:,} images, {self.pair_count:,} pairs: about "
            f"{_format_duration(seconds)} on {count} {device}{'s' if count > 1 else ''}; disk: "
            f"{_format_bytes(self.result_bytes)} of results, "
            f"{_format_bytes(self.scratch_bytes)} of scratch"
        )

    def compute_block_side(self, cpu_count: int, gpu_count: int) -> int:
        """Return the number of images on each side of a block.

        Large blocks share each image's moments among more pairs. Small ones keep all workers busy.
        """
        max_side = (2048 if gpu_count else 512) * min(1, (224 / self.size) ** 2)
        balanced_side = math.sqrt(self.pair_count / (_BLOCKS_PER_WORKER * (gpu_count or cpu_count)))
        return max(8, int(min(max_side, max(128, balanced_side))))


def _format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} hours"


def _format_bytes(byte_count: int) -> str:
    return (
        f"{math.ceil(byte_count / 1e6)} MB" if byte_count < 1e9 else f"{byte_count / 1e9:,.1f} GB"
    )
