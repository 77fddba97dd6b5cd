"""`artauth doctor`: check the requirements of a job before it starts."""

import os
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from importlib.metadata import version
from typing import NamedTuple

import artauth
from artauth.distributed.executor import Executor
from artauth.distributed.options import RunOptions
from artauth.errors import InputError
from artauth.io.storage import PathOrUri, StoragePath, redact_uri

_GPU_CHECK_SCRIPT = """
import artauth, numpy, torch
print(torch.cuda.get_device_name())
artauth.compare_images(numpy.zeros((2, 32, 32, 3), "uint8"), device="gpu")
artauth.CrackPredictor(gpu=True).warm_up()
"""


class DiagnosticResult(NamedTuple):
    """The result of one check. If it is not `ok`, `detail` ends with the fix."""

    name: str
    ok: bool
    detail: str


class _NodeInfo(NamedTuple):
    artauth_version: str
    devices: str


def run_diagnostics(
    *,
    address: str | None = None,
    storage: Sequence[PathOrUri] = (),
    milvus: str | None = None,
    backbones: Sequence[str] = (),
) -> Iterator[DiagnosticResult]:
    """Check Ray, each of its nodes, Milvus, the crack model, and any `storage` and `backbones`."""
    options = RunOptions(address=address or os.environ.get("RAY_ADDRESS") or "local")
    ray_result = _run_check("Ray", partial(_check_ray, options))
    yield ray_result
    if ray_result.ok:
        from artauth.distributed import cluster

        for node_name, node_info in cluster.run_on_each_node(_inspect_node):
            yield _run_check(f"Node {node_name}", partial(_check_node, node_info))
    for uri in storage:
        name = f"Storage {redact_uri(str(uri))}"
        yield _run_check(name, partial(_check_storage, uri, options if ray_result.ok else None))
    yield _run_check("Milvus", partial(check_milvus, milvus))
    yield _run_check("Crack model", _check_crack_model)
    for backbone in backbones:
        yield _run_check(f"Weights of {backbone}", partial(_check_weights, backbone))


def _run_check(name: str, check: Callable[[], str]) -> DiagnosticResult:
    """Call `check`, which returns a description of what it checked or raises."""
    try:
        return DiagnosticResult(name, True, check())
    except InputError as error:
        return DiagnosticResult(name, False, str(error))
    except OSError as error:
        detail = f"{error}; check the path or URI, the credentials and the free space"
        return DiagnosticResult(name, False, detail)


def _check_ray(options: RunOptions) -> str:
    executor = Executor(options)
    return f"{version('ray')}, with {executor.cpu_count} CPUs and {executor.gpu_count} GPUs"


def _inspect_node() -> _NodeInfo:
    """Describe the node on which this runs. Raise `InputError` if its GPU is unusable."""
    from artauth.distributed.cluster import count_node_gpus

    if not count_node_gpus():
        return _NodeInfo(artauth.__version__, "CPU only")
    # Ray may hide GPUs from a task that has reserved none, so the check runs in a subprocess.
    environment = dict(os.environ)
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    command = [sys.executable, "-c", _GPU_CHECK_SCRIPT]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
        raise InputError(
            f"the GPU check failed ({cause}); the container needs the GPU, a C compiler, and a "
            "driver that supports PyTorch's CUDA version"
        )
    devices = f"{process.stdout.strip()}, for PyTorch, Triton and ONNX Runtime"
    return _NodeInfo(artauth.__version__, devices)


def _check_node(node_info: _NodeInfo | Exception) -> str:
    """Check that `_inspect_node` succeeded, and found the driver's version of artauth."""
    if isinstance(node_info, InputError):
        raise node_info
    if isinstance(node_info, Exception):
        cause = str(node_info).strip().splitlines()[-1]
        raise InputError(
            f"the node cannot run artauth ({cause}); install artauth there, or use its image"
        )
    node_version, devices = node_info
    if node_version != artauth.__version__:
        raise InputError(f"the node has artauth {node_version}; install {artauth.__version__}")
    return f"artauth {node_version}, {devices}"


def _check_storage(uri: PathOrUri, options: RunOptions | None) -> str:
    """Write a file under `uri`. With `options`, also check that every node can read it."""
    probe_path = StoragePath.from_uri(uri) / f".artauth-doctor-{uuid.uuid4().hex}"
    # Ray Train does this too. On gs:// it needs a permission that writing files does not.
    probe_path.filesystem.create_dir(probe_path.parent.path)
    probe_path.write("probe")
    try:
        if options:
            Executor(options, probe_path)
    finally:
        probe_path.remove()
    return "writable, and visible to every node" if options else "writable"


def check_milvus(uri: str | None) -> str:
    """Describe the Milvus that `uri` selects. Raise `InputError` if it is unreachable."""
    from artauth.craquelure.registry.index import MilvusIndex, resolve_server_uri

    if not (uri := resolve_server_uri(uri)):
        return f"Milvus Lite {version('milvus-lite')}, for one process at a time"
    with closing(MilvusIndex(uri, embedded=False)) as index:
        index.load_collection("artauth_doctor")
    return f"{redact_uri(uri)} is reachable"


def _check_crack_model() -> str:
    bundle = artauth.CrackModel.open().bundle
    byte_count = sum(len(bundle.read_file(name)) for name in bundle.manifest.files)
    return f"{byte_count / 1e6:.1f} MB, checksums valid"


def _check_weights(backbone: str) -> str:
    from artauth.models.backbones import require_weights

    require_weights(backbone, None)
    return "downloaded"
