"""Map a function over units of work: on Ray Data, or locally if the job is short."""

import errno
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypedDict, Unpack

from threadpoolctl import threadpool_limits

from artauth.distributed import ray_init
from artauth.distributed.options import RunOptions
from artauth.errors import InputError
from artauth.io.storage import StoragePath
from artauth.models.device import count_local_cpus

log = logging.getLogger(__name__)

_MIN_RAY_STAGE_SECONDS = 60
"""Ray takes about ten seconds to start, so shorter stages run without it."""

_MIN_PROCESS_POOL_SECONDS = 10
_MIN_PROCESS_POOL_CPUS = 4
"""Worker processes take about two seconds to start, and few threads rarely contend for the GIL."""

_RETRY_DELAYS_SECONDS = (0.5, 2.0)


class MapOptions[Unit](TypedDict, total=False):
    """How `Executor.map` schedules its units.

    Attributes:
        gpu: Reserve part of a GPU for each unit.
        max_threads: The maximum number of units that run at once on one GPU.
        gil_seconds: The estimated total time that the units hold the GIL. Without Ray, they run in
            worker processes if it exceeds the start-up cost.
        count_items: Returns the progress that a unit makes. The default is a list's length, or 1.
    """

    gpu: bool
    max_threads: int | None
    gil_seconds: float
    count_items: Callable[[Unit], int]


class Executor:
    """Runs the stages of one job. Every Ray node must be able to read `shared_paths`."""

    def __init__(self, options: RunOptions, *shared_paths: StoragePath) -> None:
        self._address = options.address or os.environ.get("RAY_ADDRESS") or None
        self._on_progress = options.progress
        self._shared_paths = shared_paths
        self.on_ray = False
        # A nested job would deadlock, waiting for the CPUs that its callers hold.
        task_cpu_count = 0 if options.address else ray_init.count_reserved_cpus()
        self._reserved_cpu_count = options.threads or task_cpu_count
        self.cpu_count = self._reserved_cpu_count or count_local_cpus()
        self.gpu_count = 0
        if not self._reserved_cpu_count and (self._address or ray_init.is_connected()):
            self.start_ray()

    def start_ray(self) -> None:
        """Connect to Ray, on which all later stages run."""
        if not self.on_ray:
            ray_init.connect_ray(self._address)
            from artauth.distributed import cluster

            for path in self._shared_paths:
                cluster.require_shared_path(path)
            self.cpu_count, self.gpu_count = cluster.count_cpus_and_gpus()
            self.on_ray = True

    def start_ray_if_needed(self, core_seconds: float) -> None:
        """Start Ray if a stage of `core_seconds` is long compared with Ray's start-up."""
        if not self._reserved_cpu_count and core_seconds / self.cpu_count > _MIN_RAY_STAGE_SECONDS:
            self.start_ray()

    def request_gpus(self, count: int) -> None:
        """Plan for at least `count` GPUs, which an autoscaling cluster may not have started yet."""
        self.start_ray()
        if count > self.gpu_count:
            if ray_init.is_private_ray():
                fix = "lower --workers" if self.gpu_count else "remove --gpu"
                raise InputError(f"this machine has {self.gpu_count} GPUs, not {count}; {fix}")
            log.info(f"The cluster has {self.gpu_count} GPUs; waiting for it to have {count}")
        self.gpu_count = max(self.gpu_count, count)

    def select_device(self, core_seconds: float, unit_count: int) -> tuple[int, bool]:
        """Return the threads for each of `unit_count` inference units, and whether to use a GPU.

        `core_seconds` is their total time on one core. Ray starts if that exceeds its start-up cost
        and there is no local GPU.
        """
        from artauth.models.session import has_gpu

        if not (has_local_gpu := has_gpu()):
            self.start_ray_if_needed(core_seconds)
        if self.on_ray:
            return 1, bool(self.gpu_count)
        return max(1, self.cpu_count // max(1, unit_count)), has_local_gpu

    def map[Unit, Result](
        self,
        stage: str,
        function: Callable[[Unit], Result],
        units: Sequence[Unit],
        **options: Unpack[MapOptions[Unit]],
    ) -> list[Result]:
        """Return `function(unit)` for each of `units`, in order. Each call gets one core.

        The function, units and results must pickle and should be small: pixels go through storage.
        A unit may run twice, when a node is lost or storage fails, so it must be idempotent.
        """
        results = dict(self.stream(stage, function, units, **options))
        return [results[index] for index in range(len(units))]

    def stream[Unit, Result](
        self,
        stage: str,
        function: Callable[[Unit], Result],
        units: Sequence[Unit],
        **options: Unpack[MapOptions[Unit]],
    ) -> Iterator[tuple[int, Result]]:
        """Like `map`, but yield each unit's index and result while later units still run."""
        if not units:
            return
        item_counts = [*map(options.get("count_items", _count_unit_items), units)]
        done_count, total_count = 0, sum(item_counts)
        self.report_progress(stage, 0, total_count)
        for index, result in self._dispatch(partial(_call_with_retries, function), units, options):
            done_count += item_counts[index]
            self.report_progress(stage, done_count, total_count)
            yield index, result

    def report_progress(self, stage: str, done_count: int, total_count: int) -> None:
        """Call `RunOptions.progress`, if it is set."""
        if self._on_progress:
            self._on_progress(stage, done_count, total_count)

    def _dispatch[Unit, Result](
        self, function: Callable[[Unit], Result], units: Sequence[Unit], options: MapOptions[Unit]
    ) -> Iterable[tuple[int, Result]]:
        max_threads = options.get("max_threads")
        if self.on_ray:
            from artauth.distributed import cluster

            gpu = options.get("gpu", False)
            return cluster.map_units(function, units, gpu=gpu, max_threads=max_threads)
        is_gil_bound = options.get("gil_seconds", 0) > _MIN_PROCESS_POOL_SECONDS
        if is_gil_bound and self.cpu_count >= _MIN_PROCESS_POOL_CPUS:
            return _map_in_processes(function, units, self.cpu_count)
        return _map_in_threads(function, units, min(self.cpu_count, max_threads or self.cpu_count))


def _count_unit_items(unit: object) -> int:
    return len(unit) if isinstance(unit, list) else 1


def _map_in_threads[Unit, Result](
    function: Callable[[Unit], Result], units: Sequence[Unit], thread_count: int
) -> Iterator[tuple[int, Result]]:
    with threadpool_limits(1), ThreadPoolExecutor(thread_count) as pool:
        yield from enumerate(pool.map(function, units))


def _map_in_processes[Unit, Result](
    function: Callable[[Unit], Result], units: Sequence[Unit], process_count: int
) -> Iterator[tuple[int, Result]]:
    """Use joblib, whose workers do not import `__main__` again as multiprocessing's do."""
    from joblib import Parallel, delayed

    pool = Parallel(
        process_count, return_as="generator", batch_size=1, max_nbytes=None, idle_worker_timeout=30
    )
    yield from enumerate(pool(delayed(function)(unit) for unit in units))


def _call_with_retries[Unit, Result](function: Callable[[Unit], Result], unit: Unit) -> Result:
    for delay_seconds in _RETRY_DELAYS_SECONDS:
        try:
            return function(unit)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise
            time.sleep(delay_seconds)
    return function(unit)
