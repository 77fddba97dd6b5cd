"""Detect the local CPUs and GPU. Importing this module loads neither torch nor ONNX Runtime."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

_HIDDEN_DEVICE_VALUES = {"", "-1", "NoDevFiles"}
_MIN_TRITON_CAPABILITY = (8, 0)


def count_local_cpus() -> int:
    """Return the number of cores that this process may use."""
    # `os.process_cpu_count` requires Python 3.13, and this module also runs on 3.12.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_nvidia_gpu() -> bool:
    """Return whether the NVIDIA driver is loaded and `CUDA_VISIBLE_DEVICES` exposes a GPU."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in _HIDDEN_DEVICE_VALUES
    return Path("/dev/nvidiactl").exists() and not is_hidden


def find_triton_problem() -> str | None:
    """Return the reason that Triton kernels and `torch.compile` cannot use the GPU, or None."""
    if not has_nvidia_gpu():
        return "no NVIDIA GPU is visible"
    if find_spec("triton") is None:
        return "triton is not installed"
    if not any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):
        return "Triton needs gcc or clang, and neither is installed"
    import torch

    if not torch.cuda.is_available():
        return f"PyTorch {torch.__version__} does not support the installed NVIDIA driver"
    if torch.cuda.get_device_capability() < _MIN_TRITON_CAPABILITY:
        return f"{torch.cuda.get_device_name()} has a compute capability below 8.0"
    return None
