"""SSIM and squared error of a block of pairs on a GPU. Imports torch and Triton, but not Ray.

Uploads use their own CUDA stream, so one thread's copies overlap another thread's kernels.
Under Triton's interpreter, everything runs on the CPU.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import triton
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from artauth.errors import InputError
from artauth.models.device import find_triton_problem
from artauth.similarity.kernels.triton_kernels import accumulate_ssim, build_patch_vectors
from artauth.similarity.kernels.windows import C1, C2, WINDOWS, WindowName


class LaunchConfig(NamedTuple):
    """The tile shape and scheduling of `accumulate_ssim`."""

    tile_rows: int
    tile_columns: int
    warp_count: int
    stage_count: int


LAUNCH_CONFIGS = {
    (torch.float16, 128): LaunchConfig(128, 128, 8, 2),
    (torch.float16, 64): LaunchConfig(128, 64, 4, 3),
    (torch.float32, 128): LaunchConfig(64, 32, 4, 1),
    (torch.float32, 64): LaunchConfig(64, 32, 4, 1),
}
"""By the type and size of the patch vectors."""

BUILD_BLOCK_SIZE = 64
MIN_FLOAT16_IMAGE_SIZE = 96
"""Smaller images have too few window positions for float16 rounding errors to average out."""

_IMAGE_COUNT_ALIGNMENT = 128
_ROW_ALIGNMENT = 16
_UPLOAD_CHUNK_BYTES = 1 << 25
_VECTOR_BUFFER_BYTES = 1 << 30
_MAX_INT8_PRODUCT_LENGTH = 1 << 16  # 128^2 * 2^16 fits an int32 accumulator.
_launch_lock = threading.Lock()


@dataclass(frozen=True)
class DeviceImages:
    """`count` square images of side `size` in GPU memory.

    `pixels` has one zero-padded int8 row of (pixel - 128) per image, and `energies` has each row's
    sum of squares.
    """

    pixels: Tensor
    energies: Tensor
    count: int
    size: int


def upload_images(images: NDArray[np.uint8]) -> DeviceImages:
    """Copy images of (count, size, size, 3) to the GPU through pinned memory."""
    device, rows = _get_device(), images.reshape(len(images), -1)
    count, row_length = rows.shape
    chunk_length = max(1, _UPLOAD_CHUNK_BYTES // row_length)
    with torch.cuda.stream(_get_upload_stream()):
        shape = _round_up(count, _IMAGE_COUNT_ALIGNMENT), _round_up(row_length, _ROW_ALIGNMENT)
        pixels = torch.zeros(shape, dtype=torch.int8, device=device)
        energies = torch.zeros(len(pixels), dtype=torch.int64, device=device)
        for start in range(0, count, chunk_length):
            chunk = rows[start : start + chunk_length]
            staged = torch.empty(chunk.shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
            staged.copy_(from_dlpack(chunk))
            centered = (staged.to(device, non_blocking=True) ^ 0x80).view(torch.int8)
            pixels[start : start + len(chunk), :row_length] = centered
            energies[start : start + len(chunk)] = centered.short().square_().sum(dim=1)
        wait_for_upload = _create_completion_waiter(device)
    wait_for_upload()
    return DeviceImages(pixels, energies, count, images.shape[1])


def sum_ssim_and_squared_errors(
    x: DeviceImages, y: DeviceImages | None, window: WindowName
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each pair's sum of SSIM over window positions, and its sum of squared errors.

    If `y` is None, `x` is compared with itself, and only the upper triangle is valid.
    """
    rows, columns = x.count, (y or x).count
    # Blocks that are queued one after the other reuse the same patch vector buffers.
    with _launch_lock:
        sums = _sum_ssim(x, y, window), _sum_squared_errors(x, y or x).double()
        ssim, errors = (matrix[:rows, :columns].to("cpu", non_blocking=True) for matrix in sums)
        wait_for_download = _create_completion_waiter(x.pixels.device)
    wait_for_download()
    return ssim.numpy(), errors.numpy()


def _sum_ssim(x: DeviceImages, y: DeviceImages | None, window_name: WindowName) -> Tensor:
    window, weights = WINDOWS[window_name], _upload_weights(window_name)
    line_length, vector_size = x.size - window.tap_count + 1, len(weights)
    dtype = torch.float16 if x.size >= MIN_FLOAT16_IMAGE_SIZE else torch.float32
    config = LAUNCH_CONFIGS[dtype, vector_size]
    planes = [_transpose_to_planes(images) for images in ([x] if y is None else [x, y])]
    x_count, y_count = planes[0].shape[-1], planes[-1].shape[-1]

    line_bytes = line_length * max(x_count, y_count) * vector_size * dtype.itemsize
    lines_per_pass = min(3 * line_length, max(1, _VECTOR_BUFFER_BYTES // line_bytes))
    shapes = [(lines_per_pass * line_length, plane.shape[-1]) for plane in planes]
    buffers = [
        (weights.new_empty((*shape, vector_size), dtype=dtype), *weights.new_empty((2, *shape)))
        for shape in shapes
    ]
    output = weights.new_zeros((x_count, y_count), dtype=torch.float64)
    for first_line in range(0, 3 * line_length, lines_per_pass):
        line_count = min(lines_per_pass, 3 * line_length - first_line)
        for plane, buffer in zip(planes, buffers, strict=True):
            build_patch_vectors[line_count * line_length, plane.shape[-1] // BUILD_BLOCK_SIZE](
                plane, weights, *buffer, plane.shape[-1], x.size, first_line, window.correction,
                (C2 / 2) ** 0.5, window.tap_count, vector_size, BUILD_BLOCK_SIZE,
                enable_fp_fusion=True,
            )  # fmt: skip
        accumulate_ssim[x_count // config.tile_rows, y_count // config.tile_columns, line_count](
            *buffers[0], *buffers[-1], output, x_count, y_count, line_length, int(y is None),
            C1 / 2, vector_size, config.tile_rows, config.tile_columns, config.stage_count,
            output.is_cuda, num_warps=config.warp_count, enable_fp_fusion=True,
        )  # fmt: skip
    return output


def _sum_squared_errors(x: DeviceImages, y: DeviceImages) -> Tensor:
    """Return exact sums, from int8 matrix products."""
    errors = x.energies[:, None] + y.energies
    chunks = (images.pixels.split(_MAX_INT8_PRODUCT_LENGTH, dim=1) for images in (x, y))
    for x_chunk, y_chunk in zip(*chunks, strict=True):
        errors.sub_(torch._int_mm(x_chunk.contiguous(), y_chunk.contiguous().T), alpha=2)
    return errors


def _transpose_to_planes(images: DeviceImages) -> Tensor:
    """Return the pixels as (channel, row, column, image)."""
    pixels: Tensor = images.pixels[:, : 3 * images.size**2].unflatten(
        1, (images.size, images.size, 3)
    )
    return pixels.permute(3, 1, 2, 0).contiguous()


@cache
def _upload_weights(window_name: WindowName) -> Tensor:
    """Return the 2-D window, flattened and zero-padded to leave at least one spare element."""
    weights = np.outer(WINDOWS[window_name].weights, WINDOWS[window_name].weights).ravel()
    padded = np.pad(weights, (0, triton.next_power_of_2(len(weights) + 1) - len(weights)))
    return torch.tensor(padded, dtype=torch.float32, device=_get_device())


@cache
def _get_device() -> torch.device:
    if triton.knobs.runtime.interpret:
        return torch.device("cpu")
    if problem := find_triton_problem():
        raise InputError(f"device='gpu' is unavailable: {problem}; pass device='cpu'")
    return torch.device("cuda")


@cache
def _get_upload_stream() -> torch.cuda.Stream | None:
    return torch.cuda.Stream() if _get_device().type == "cuda" else None


def _create_completion_waiter(device: torch.device) -> Callable[[], None]:
    """Return a function that blocks until the work now queued on the current stream is done."""
    if device.type != "cuda":
        return lambda: None
    event = torch.cuda.Event(blocking=True)
    event.record()
    return event.synchronize


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
