"""Run an ONNX graph in a few fixed batch sizes, and in float16 where that agrees with float32.

ONNX Runtime keeps a cuDNN plan only for a convolution's latest input shape, so each batch size has
its own session.
"""

import logging
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

log = logging.getLogger(__name__)

type Outputs = list[NDArray[Any]]
type BatchFunction = Callable[[NDArray[Any]], Outputs]

BATCH_SIZES = (1, 8, 32)
_MAX_RELATIVE_ERROR = 0.02


class GpuRunner:
    """Runs one batch at a time. `load_graph` creates a session from a serialized graph."""

    def __init__(
        self, graph: bytes, load_graph: Callable[[bytes], BatchFunction], *, allow_float16: bool
    ) -> None:
        self._load_graph, self._float32_graph = load_graph, graph
        self._graph = graph
        self._sessions = {1: load_graph(graph)}
        self._should_try_float16 = allow_float16
        self._lock = threading.Lock()

    @property
    def uses_float16(self) -> bool:
        return self._graph is not self._float32_graph

    def __call__(self, batch: NDArray[Any]) -> Outputs:
        """Return the outputs for at most `BATCH_SIZES[-1]` inputs."""
        with self._lock:
            if self._should_try_float16:
                self._try_float16(batch[:1])
            outputs = self._run_padded(batch)
            if self.uses_float16 and not all(np.isfinite(output).all() for output in outputs):
                self._revert_to_float32()
                outputs = self._run_padded(batch)
        return outputs

    def _run_padded(self, batch: NDArray[Any]) -> Outputs:
        size = next(size for size in BATCH_SIZES if size >= len(batch))
        if size not in self._sessions:
            self._sessions[size] = self._load_graph(self._graph)
        padded = batch if size == len(batch) else batch[np.arange(size) % len(batch)]
        return [output[: len(batch)] for output in self._sessions[size](padded)]

    def _try_float16(self, sample: NDArray[Any]) -> None:
        from artauth.models.float16 import convert_backbone_to_float16

        expected = self._run_padded(sample)
        self._graph, self._sessions = convert_backbone_to_float16(self._graph), {}
        self._should_try_float16 = False
        if not all(
            np.linalg.norm(actual - exact) <= _MAX_RELATIVE_ERROR * max(1, np.linalg.norm(exact))
            for actual, exact in zip(self._run_padded(sample), expected, strict=True)
        ):
            self._revert_to_float32()

    def _revert_to_float32(self) -> None:
        log.info("This model is inaccurate in float16, so it runs in float32")
        self._graph, self._sessions = self._float32_graph, {}
