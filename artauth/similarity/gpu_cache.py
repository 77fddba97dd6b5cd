"""Keep decoded images in GPU memory, so that blocks which share them read and upload them once."""

import threading

import torch
from cachetools import LRUCache, cached

from artauth.similarity.kernels import gpu
from artauth.similarity.kernels.windows import WindowName
from artauth.similarity.metric import Scores, average_sums
from artauth.similarity.thumbnails import ThumbnailBatch

_MAX_BYTES = torch.cuda.mem_get_info()[1] // 8 if torch.cuda.is_available() else 1 << 30
"""An eighth of GPU memory for each process, since four Ray actors share a GPU."""


def compare_cached_images(
    x: ThumbnailBatch, y: ThumbnailBatch | None, window: WindowName
) -> Scores:
    """Score `x` against `y`. If `y` is None, only the upper triangle of `x` by `x` is valid."""
    sums = gpu.sum_ssim_and_squared_errors(
        _upload_batch(x), None if y is None else _upload_batch(y), window
    )
    return average_sums(*sums, window, x.size)


def release_gpu_memory() -> None:
    """Return the cached images and the kernels' buffers to the driver."""
    _upload_batch.cache_clear()
    torch.cuda.empty_cache()


@cached(LRUCache(_MAX_BYTES, lambda images: images.pixels.nbytes), condition=threading.Condition())
def _upload_batch(batch: ThumbnailBatch) -> gpu.DeviceImages:
    return gpu.upload_images(batch.read())
