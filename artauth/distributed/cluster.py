"""The Ray backend of `Executor`. Import it only after `ray_init.connect_ray`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import ray
from ray import cloudpickle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from artauth.errors import InputError
from artauth.io.storage import StoragePath

_ACTORS_PER_GPU = 4
"""A unit spends most of its time decoding, so several processes, each with threads, feed a GPU."""


def count_cpus_and_gpus() -> tuple[int, int]:
    """Return the cluster's current number of CPUs, at least 1, and of GPUs."""
    totals = ray.cluster_resources()
    return max(1, int(totals.get("CPU", 0))), int(totals.get("GPU", 0))


def count_node_gpus() -> int:
    """Return the number of GPUs that the current node advertises."""
    node_id = ray.get_runtime_context().get_node_id()
    nodes = (node for node in ray.nodes() if node["NodeID"] == node_id)
    return sum(int(node["Resources"].get("GPU", 0)) for node in nodes)


def count_cpus_per_worker(worker_count: int) -> float:
    """Return the most CPUs that each of `worker_count` workers can get without spanning nodes."""
    node_cpus = [node["Resources"].get("CPU", 0) for node in _list_live_nodes()]
    quotients = (cpus / divisor for cpus in node_cpus for divisor in range(1, worker_count + 1))
    return float(sorted(quotients, reverse=True)[worker_count - 1]) or 1


def require_shared_path(path: StoragePath) -> None:
    """Raise `InputError` unless `path` exists on every node that has CPUs."""
    for hostname, exists in run_on_each_node(path.exists, include_current_node=False):
        if exists is not True:
            raise InputError(
                f"node {hostname} cannot see {path}; on a cluster, use a directory that every node "
                "mounts, or an s3:// or gs:// URI that every node has credentials for"
            )


def run_on_each_node[Result](
    function: Callable[[], Result], *, include_current_node: bool = True
) -> Iterator[tuple[str, Result | Exception]]:
    """Yield the hostname of each node that has CPUs, with what `function` returned or raised."""
    excluded_id = None if include_current_node else ray.get_runtime_context().get_node_id()
    nodes = [
        node
        for node in _list_live_nodes()
        if node["Resources"].get("CPU") and node["NodeID"] != excluded_id
    ]
    task = ray.remote(num_cpus=0)(lambda: function())
    strategies = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes)
    futures = [task.options(scheduling_strategy=strategy).remote() for strategy in strategies]
    for node, future in zip(nodes, futures, strict=True):
        try:
            yield node["NodeManagerHostname"], ray.get(future)
        except ray.exceptions.RayError as error:
            yield node["NodeManagerHostname"], getattr(error, "cause", error)


def map_units[Unit, Result](
    function: Callable[[Unit], Result], units: Sequence[Unit], *, gpu: bool, max_threads: int | None
) -> Iterator[tuple[int, Result]]:
    """Run each unit as one Ray Data block, and yield its index and result as it finishes."""

    def run_unit(pickled_unit: bytes) -> tuple[Result | None, Exception | None]:
        try:
            return function(cloudpickle.loads(pickled_unit)), None
        except (InputError, OSError) as error:
            return None, error  # Returned, so that Ray does not wrap it in its own exception.

    def run_block(block: pa.Table) -> pa.Table:
        outcomes = [cloudpickle.dumps(run_unit(unit)) for unit in block["unit"].to_pylist()]
        return pa.table({"index": block["index"], "outcome": outcomes})

    class BlockActor:
        def __call__(self, block: pa.Table) -> pa.Table:
            return run_block(block)

    inputs = ray.data.from_arrow(
        [
            pa.table({"index": [index], "unit": [cloudpickle.dumps(unit)]})
            for index, unit in enumerate(units)
        ]
    )
    if gpu:  # Ray ends a worker after each task that had a GPU, so only an actor keeps its model.
        thread_count = _count_threads_per_gpu_actor(max_threads)
        pool = ray.data.ActorPoolStrategy(
            min_size=1,
            max_size=len(units),
            max_concurrent_calls_per_actor=thread_count,
            enable_true_multi_threading=True,
        )
        outputs = inputs.map_batches(
            BlockActor,
            batch_size=1,  # Ray rejects None when GPUs are requested.
            batch_format="pyarrow",
            compute=pool,
            num_cpus=thread_count,
            num_gpus=1 / _ACTORS_PER_GPU,
        )
    else:
        outputs = inputs.map_batches(run_block, batch_size=None, batch_format="pyarrow", num_cpus=1)
    block: pa.Table
    for block in outputs.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for row in block.to_pylist():
            result, error = cloudpickle.loads(row["outcome"])
            if error is not None:
                raise error
            yield row["index"], result


def _count_threads_per_gpu_actor(max_threads_per_gpu: int | None) -> int:
    """Return the thread count at which the actors use all CPUs of the smallest GPU node."""
    resources = [node["Resources"] for node in _list_live_nodes() if node["Resources"].get("GPU")]
    cpus_per_gpu = min((node.get("CPU", 0) / node["GPU"] for node in resources), default=0)
    return max(1, int(min(cpus_per_gpu, max_threads_per_gpu or cpus_per_gpu) / _ACTORS_PER_GPU))


def _list_live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]
