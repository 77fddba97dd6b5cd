"""The base class of the model deployments: thread pools for requests, and dynamic batching."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from typing import Concatenate, Literal, Protocol, TypedDict

from artauth.models.onnx_model import BatchRunner
from artauth.service.batching import DynamicBatcher
from artauth.service.config import DeploymentConfig
from artauth.service.errors import ErrorResult, call_with_error_mapping
from artauth.service.pictures import render_jpeg
from artauth.service.uploads import Upload

type PoolName = Literal["inference", "pictures", "jobs"]
"""Each kind of work has its own threads, so that it never queues behind another."""

_DEFAULT_GPU_BATCH_SIZE = 32
_MAX_CONCURRENT_JOBS = 2
"""A registrar's quick check does not wait for a long enrolment."""


class InferenceOptions(TypedDict):
    """The keyword arguments that every predictor and model takes."""

    threads: int
    gpu: bool
    run_batch: BatchRunner | None


class _PoolDecorator(Protocol):
    def __call__[R: Replica, **Parameters, Result](
        self, method: Callable[Concatenate[R, Parameters], Result]
    ) -> Callable[Concatenate[R, Parameters], Awaitable[Result | ErrorResult]]: ...


def run_on_pool(pool_name: PoolName) -> _PoolDecorator:
    """Return a decorator that runs a blocking method on a thread pool, with errors mapped."""

    def decorate[R: Replica, **Parameters, Result](
        method: Callable[Concatenate[R, Parameters], Result],
    ) -> Callable[Concatenate[R, Parameters], Awaitable[Result | ErrorResult]]:
        @wraps(method)
        async def run_method(
            self: R, /, *args: Parameters.args, **kwargs: Parameters.kwargs
        ) -> Result | ErrorResult:
            return await self._run_request(pool_name, partial(method, self, *args, **kwargs))

        return run_method

    return decorate


class Replica:
    """Each request is decoded on its own thread, so a corrupt image never fails a batch.

    A subclass passes `inference_options` to each predictor or model. Without `keeps_full_images`,
    a waiting request needs little memory, so there are enough threads to fill a batch.
    """

    def __init__(self, config: DeploymentConfig, *, keeps_full_images: bool = True) -> None:
        use_gpu = config.gpus > 0
        batch_size = config.batch_size or (_DEFAULT_GPU_BATCH_SIZE if use_gpu else 1)
        waiting_thread_count = 0 if keeps_full_images else batch_size - 1
        self._pools: dict[PoolName, ThreadPoolExecutor] = {
            "inference": ThreadPoolExecutor(config.threads + waiting_thread_count),
            "pictures": ThreadPoolExecutor(config.threads),
            "jobs": ThreadPoolExecutor(_MAX_CONCURRENT_JOBS),
        }
        self._batcher = DynamicBatcher(batch_size, config.threads) if batch_size > 1 else None
        self.inference_options = InferenceOptions(
            threads=config.threads, gpu=use_gpu, run_batch=self._batcher
        )

    async def _run_request[Result](
        self, pool_name: PoolName, handler: Callable[[], Result]
    ) -> Result | ErrorResult:
        event_loop = asyncio.get_running_loop()
        if self._batcher is not None:
            self._batcher.event_loop = event_loop
        return await event_loop.run_in_executor(
            self._pools[pool_name], call_with_error_mapping, handler
        )

    @run_on_pool("pictures")
    def convert_image(self, upload: Upload) -> bytes:
        with upload.open_record() as record:
            return render_jpeg(record.file)
