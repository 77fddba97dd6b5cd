"""Dynamic batching: concurrent calls of an ONNX session are merged into one."""

import asyncio
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from ray import serve

from artauth.models.session import Session

type Outputs = list[NDArray[Any]]

_BATCH_WAIT_TIMEOUT_SECONDS = 0.003
_MAX_CONCURRENT_BATCHES = 2


class SessionCall(NamedTuple):
    """A session and its inputs, whose first axis is the batch."""

    session: Session
    inputs: NDArray[Any]


class DynamicBatcher:
    """A `BatchRunner` that merges up to `max_batch_size` calls from different threads.

    Calls are queued on `event_loop`. Until it is set, as during warm-up, they run directly.
    """

    def __init__(self, max_batch_size: int, thread_count: int) -> None:
        self.event_loop: asyncio.AbstractEventLoop | None = None
        executor = ThreadPoolExecutor(thread_count)

        @serve.batch(
            max_batch_size=max_batch_size,
            batch_wait_timeout_s=_BATCH_WAIT_TIMEOUT_SECONDS,
            max_concurrent_batches=_MAX_CONCURRENT_BATCHES,
        )
        async def run_queued_calls(calls: list[SessionCall]) -> list[Outputs]:
            return await asyncio.wrap_future(executor.submit(run_merged_calls, calls))

        self._enqueue_call = run_queued_calls

    def __call__(self, session: Session, inputs: NDArray[Any]) -> Outputs:
        """Return `session(inputs)`. Blocks, so it must not be called on `event_loop`'s thread."""
        if self.event_loop is None:
            return session(inputs)
        coroutine = self._enqueue_call(SessionCall(session, inputs))
        outputs: Outputs = asyncio.run_coroutine_threadsafe(coroutine, self.event_loop).result()
        return outputs


def run_merged_calls(calls: list[SessionCall]) -> list[Outputs]:
    """Return the outputs of each call. Calls with the same session and input shape run as one."""
    indices_by_group = defaultdict(list)
    for index, call in enumerate(calls):
        indices_by_group[call.session, call.inputs.shape[1:]].append(index)
    outputs_by_index: dict[int, Outputs] = {}
    for (session, _), indices in indices_by_group.items():
        inputs = [calls[index].inputs for index in indices]
        offsets = np.cumsum([len(array) for array in inputs])[:-1]
        split_outputs = [np.split(output, offsets) for output in session(np.concatenate(inputs))]
        for index, *outputs in zip(indices, *split_outputs, strict=True):
            outputs_by_index[index] = outputs
    return [outputs_by_index[index] for index in range(len(calls))]
