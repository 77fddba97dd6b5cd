"""Measure a command's time, memory and disk, run a function on each core, and describe the host."""

import multiprocessing
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil
from threadpoolctl import threadpool_limits

from artauth.models.device import has_nvidia_gpu

CORE_COUNT = len(psutil.Process().cpu_affinity())
_LIBRARIES = (
    *("ray", "numba", "numpy", "torch", "triton", "onnxruntime-gpu", "pyvips-binary"),
    *("openslide-bin", "fast-ssim", "scikit-image", "opencv-python-headless", "ratiopath"),
)


def describe_machine() -> dict[str, object]:
    """Return the hardware and library versions, which are stored with each result."""
    cpu = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    versions = {}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    gpu_info = {}
    if has_nvidia_gpu():
        command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        gpu_info["gpus"] = subprocess.check_output(command, text=True).splitlines()
    return {
        **gpu_info,
        "cpu": f"{cpu.get('model name', platform.machine())}, family {cpu.get('cpu family')}",
        "vectors": [name for name in ("avx2", "avx512bw") if name in cpu.get("flags", "")],
        "cores": CORE_COUNT,
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "python": platform.python_version(),
        "libraries": versions,
    }


def run_artauth(*arguments: object, out: Path, root_pid: int | None = None) -> dict[str, float]:
    """Run a command from a cold start, and sample its process tree (or that of the process `tree`).

    Memory is the peak PSS, which counts shared pages such as Ray's object store once.
    """
    command = [sys.executable, "-m", "artauth", *map(str, arguments), "--out", str(out)]
    peak_memory_bytes = peak_disk_bytes = 0
    start = time.perf_counter()
    process = subprocess.Popen(command)
    while process.poll() is None:
        peak_memory_bytes = max(peak_memory_bytes, measure_tree_pss(root_pid or process.pid))
        peak_disk_bytes = max(peak_disk_bytes, measure_directory_bytes(out))
        with suppress(subprocess.TimeoutExpired):
            process.wait(2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {
        "seconds": round(time.perf_counter() - start, 1),
        "peak_memory_gb": round(peak_memory_bytes / 1e9, 2),
        "peak_disk_gb": round(max(peak_disk_bytes, measure_directory_bytes(out)) / 1e9, 2),
    }


def measure_directory_bytes(directory: Path) -> int:
    """Return the total_bytes size of the files in `directory`, which may be changing."""
    total_bytes = 0
    with suppress(FileNotFoundError):
        for path in directory.rglob("*"):
            total_bytes += path.stat().st_size
    return total_bytes


def run_on_each_core(function: Callable[..., object], *arguments: object) -> list:
    """Return `function(core, *arguments)` for each core, run concurrently in pinned processes."""
    jobs = [(function, core, arguments) for core in range(CORE_COUNT)]
    with multiprocessing.get_context("spawn").Pool(CORE_COUNT) as pool:
        return pool.starmap(_run_pinned, jobs, chunksize=1)


def _run_pinned(function: Callable[..., object], core: int, arguments: tuple) -> object:
    allowed_cores = psutil.Process().parent().cpu_affinity()
    psutil.Process().cpu_affinity([allowed_cores[core]])
    with threadpool_limits(1):  # Otherwise BLAS would start a thread per core on this one core.
        return function(core, *arguments)


def measure_tree_pss(pid: int) -> int:
    """Return the PSS of a process and its descendants in bytes, which counts shared pages once."""
    total_bytes = 0
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in root, *root.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                total_bytes += process.memory_full_info().pss
    return total_bytes
