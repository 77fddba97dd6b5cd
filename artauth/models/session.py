"""Inference on ONNX Runtime, with its telemetry off, and on CUDA when there is a GPU."""

import os
import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from artauth.errors import InputError
from artauth.models.device import has_nvidia_gpu
from artauth.models.gpu_runner import BATCH_SIZES, BatchFunction, GpuRunner

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, as the library loads.

import onnxruntime

_CUDA = "CUDAExecutionProvider"
_CUDA_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC"}
"""By default, every new image size would benchmark each algorithm for each convolution."""

_MAX_CACHED_SESSIONS = 4


def has_gpu() -> bool:
    """Return whether there is an NVIDIA GPU, and ONNX Runtime was built with CUDA."""
    return has_nvidia_gpu() and _CUDA in onnxruntime.get_available_providers()


def load_graph(graph: bytes, *, threads: int, gpu: bool) -> BatchFunction:
    """Return a function that runs `graph`. With `gpu`, raise if CUDA is unavailable."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if gpu:
        onnxruntime.preload_dlls()  # Finds the CUDA libraries of NVIDIA's wheels.
    providers = [(_CUDA, _CUDA_OPTIONS)] * gpu + [("CPUExecutionProvider", {})]
    session = onnxruntime.InferenceSession(graph, options, providers=providers)
    if gpu and _CUDA not in session.get_providers():
        raise InputError(
            "there is a GPU, but ONNX Runtime cannot use it; install onnxruntime-gpu for this "
            "CUDA version, or set CUDA_VISIBLE_DEVICES to nothing to run on the CPU"
        )
    input_name = session.get_inputs()[0].name
    return lambda batch: session.run(None, {input_name: batch})


class Session:
    """A loaded graph with one input, whose first axis is the batch. `threads=0` uses all cores."""

    def __init__(
        self, graph: bytes, *, threads: int, gpu: bool, allow_float16: bool = False
    ) -> None:
        load = partial(load_graph, threads=threads, gpu=gpu)
        self._run_batch = (
            GpuRunner(graph, load, allow_float16=allow_float16) if gpu else load(graph)
        )
        self._batch_size = BATCH_SIZES[-1] if gpu else 1

    def __call__(self, pixels: NDArray[Any]) -> list[NDArray[Any]]:
        """Return the outputs for any number of images.

        A CPU runs batches of one image. That is as fast, and keeps an int8 graph's output for one
        image independent of the other images.
        """
        starts = range(0, len(pixels), self._batch_size)
        outputs = [self._run_batch(pixels[start : start + self._batch_size]) for start in starts]
        if len(outputs) == 1:
            return outputs[0]
        return [np.concatenate(batches) for batches in zip(*outputs, strict=True)]


def _get_session_key(key: str, read_graph: object, **options: int) -> Hashable:
    return key, frozenset(options.items())


@cached(LRUCache(_MAX_CACHED_SESSIONS), key=_get_session_key, condition=threading.Condition())
def get_shared_session(
    key: str,
    read_graph: Callable[[], bytes],
    *,
    threads: int,
    gpu: bool,
    allow_float16: bool = False,
) -> Session:
    """Return the session of the graph that `key` identifies. All threads share one copy."""
    return Session(read_graph(), threads=threads, gpu=gpu, allow_float16=allow_float16)
