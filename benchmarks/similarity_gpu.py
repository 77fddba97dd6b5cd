"""The Triton kernel beside a fused per-pair one. Needs a GPU, and not Ray."""

import math
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import triton
import triton.language as tl

import artauth
from artauth.similarity.kernels.windows import C1, C2, WINDOWS
from benchmarks.paintings import load_paintings

_PATCH = 32
_REPEAT_COUNT = 5


def measure_kernels(data: Path, scratch: Path) -> dict:
    """Return pairs per second for one block, from host arrays to scores in host memory."""
    a, b = np.split(load_paintings(data, 4096)[0], 2)
    figures: dict = {}
    for window in WINDOWS:
        compare = partial(artauth.compare_images, window=window, device="gpu")
        rate = _measure_rate(partial(compare, a, b), len(a) * len(b))
        peer_rate = _measure_rate(
            partial(compute_fused_ssim, a[:256], b[:256], window, "cuda"), 256**2
        )
        figures[window] = {
            "artauth": rate,
            "artauth_512_images": _measure_rate(partial(compare, a[:512]), math.comb(512, 2)),
            "fused_per_pair": peer_rate,
            "ratio": round(rate / peer_rate, 2),
        }
    return figures


def _measure_rate(compare: Callable, pair_count: int) -> int:
    compare()
    return round(pair_count / np.median(timeit.repeat(compare, number=1, repeat=_REPEAT_COUNT)))


def compute_fused_ssim(a: np.ndarray, b: np.ndarray, window: str, device: str) -> np.ndarray:
    """Return SSIM by the usual design: each program filters every moment of one pair."""
    window_spec, size = WINDOWS[window], a.shape[1]
    x, y = (torch.tensor(v, device=device).permute(0, 3, 1, 2).contiguous() for v in (a, b))
    step = _PATCH - window_spec.tap_count + 1
    filter_matrix = sum(w * np.eye(_PATCH, k=k) for k, w in enumerate(window_spec.weights))
    out = torch.empty(len(a), len(b), device=device)
    _compute_pair_ssim[len(a), len(b)](
        x, y, torch.tensor(filter_matrix, dtype=torch.float32, device=device), out, size,
        size - window_spec.tap_count + 1, C1, C2 / window_spec.correction, step=step, patch=_PATCH,
    )  # fmt: skip
    return out.cpu().numpy()


@triton.jit
def _apply_separable_filter(filter_matrix, values):
    rows = tl.dot(filter_matrix, values, input_precision="tf32x3")
    return tl.dot(rows, tl.trans(filter_matrix), input_precision="tf32x3")


@triton.jit
def _compute_pair_ssim(
    x, y, weights, out, size, output_size, c1, c2, step: tl.constexpr, patch: tl.constexpr
):
    rows, columns = tl.arange(0, patch)[:, None], tl.arange(0, patch)[None, :]
    filter_matrix = tl.load(weights + rows * patch + columns)
    total = tl.zeros((patch, patch), tl.float32)
    for channel in range(3):
        for top in range(0, output_size, step):
            for left in range(0, output_size, step):
                offsets = (channel * size + top + rows) * size + left + columns
                is_inside = (top + rows < size) & (left + columns < size)
                p = tl.load(x + tl.program_id(0) * 3 * size * size + offsets, is_inside, 0).to(
                    tl.float32
                )
                q = tl.load(y + tl.program_id(1) * 3 * size * size + offsets, is_inside, 0).to(
                    tl.float32
                )
                mean_p, mean_q = (
                    _apply_separable_filter(filter_matrix, p),
                    _apply_separable_filter(filter_matrix, q),
                )
                mean_product, mean_squares = mean_p * mean_q, mean_p * mean_p + mean_q * mean_q
                numerator = (2 * mean_product + c1) * (
                    2 * (_apply_separable_filter(filter_matrix, p * q) - mean_product) + c2
                )
                denominator = (mean_squares + c1) * (
                    _apply_separable_filter(filter_matrix, p * p + q * q) - mean_squares + c2
                )
                is_valid = (rows < min(step, output_size - top)) & (
                    columns < min(step, output_size - left)
                )
                total += tl.where(is_valid, numerator / denominator, 0)
    pair_index = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    tl.store(out + pair_index, tl.sum(total) / (3 * output_size * output_size))
