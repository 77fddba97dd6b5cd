"""The base class of every trained model at inference time. Imports neither torch nor Ray."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

from numpy.typing import NDArray

from artauth.errors import InputError
from artauth.models.bundle import GRAPH_FILE, INT8_GRAPH_FILE, Bundle, Manifest
from artauth.models.device import count_local_cpus
from artauth.models.session import Session, get_shared_session, has_gpu

type BatchRunner = Callable[[Session, NDArray[Any]], list[NDArray[Any]]]
"""Runs a session on some inputs. A server passes one that merges concurrent calls."""


@dataclass(frozen=True)
class OnnxModel[M: Manifest]:
    """A bundle and the device that runs it. It pickles without its graphs.

    Each process loads a graph once. Subclasses must not be decorated with `dataclass`, which would
    replace `__hash__`.
    """

    bundle: Bundle[M]
    threads: int = 1
    gpu: bool = False
    run_batch: BatchRunner | None = field(default=None, compare=False)

    allows_float16: ClassVar[bool] = True

    def __hash__(self) -> int:
        return hash(self.bundle.checksum)

    @property
    def session_thread_count(self) -> int:
        """The number of threads inside one session call."""
        return self.threads

    def load_session(self, graph_file: str = GRAPH_FILE) -> Session:
        """Return the session of `graph_file`. A CPU runs the bundle's int8 graph if it has one."""
        if (
            graph_file == GRAPH_FILE
            and not self.gpu
            and INT8_GRAPH_FILE in self.bundle.manifest.files
        ):
            graph_file = INT8_GRAPH_FILE
        return get_shared_session(
            f"{self.bundle.checksum}/{graph_file}",
            partial(self.bundle.read_file, graph_file),
            threads=self.session_thread_count,
            gpu=self.gpu,
            allow_float16=self.allows_float16,
        )

    def run_graph(self, inputs: NDArray[Any], graph_file: str = GRAPH_FILE) -> list[NDArray[Any]]:
        """Return the outputs of `graph_file` for a batch of `inputs`."""
        session = self.load_session(graph_file)
        return self.run_batch(session, inputs) if self.run_batch else session(inputs)


def resolve_device(threads: int | None, gpu: bool | None) -> tuple[int, bool]:
    """Return `threads` and `gpu`, which default to all available cores and a GPU if there is one.

    Ray sets `OMP_NUM_THREADS` to the number of CPUs that a task or actor has reserved.
    """
    if threads is None:
        limit = os.environ.get("OMP_NUM_THREADS", "")
        threads = max(1, int(limit)) if limit.isdecimal() else count_local_cpus()
    elif threads < 1:
        raise InputError(f"threads={threads} is invalid; pass at least 1")
    return threads, has_gpu() if gpu is None else gpu
