"""What the routes call: the model deployments, the registry's records and the jobs."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from fastapi import HTTPException
from ray import serve
from ray.exceptions import OutOfMemoryError, RayActorError, RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from artauth.craquelure.registry.store import RecordStore
from artauth.io.storage import StoragePath
from artauth.service.config import DeploymentName, ServiceConfig
from artauth.service.errors import RETRY_HEADERS, ErrorResult, call_with_error_mapping
from artauth.service.jobs.dispatcher import JobDispatcher
from artauth.service.jobs.schemas import JobKind
from artauth.service.jobs.store import JobStore
from artauth.service.metrics import GatewayMetrics
from artauth.service.schemas import ModelList, ModelReply

log = logging.getLogger("ray.serve")

DEPLOYMENTS_BY_JOB_KIND: dict[JobKind, DeploymentName] = {
    "shipment": "index",
    "enrolment": "index",
    "map": "tiles",
}

_SUBJECTS = {"artists": "artist model", "tiles": "tile model"}
_STORAGE_THREAD_COUNT = 16
_REPLICA_FAILURES = (RayActorError, OutOfMemoryError, RayServeException, grpc.RpcError)
_MILVUS_CHECK_TIMEOUT_SECONDS = 3


class Backend:
    """Create it on the gateway's event loop. Using a part that is not served raises HTTP 404."""

    def __init__(self, config: ServiceConfig, handles: Mapping[str, DeploymentHandle[Any]]) -> None:
        self.config, self.metrics = config, GatewayMetrics()
        self.last_model_list: ModelList | None = None
        self._handles = handles
        self._storage_pool = ThreadPoolExecutor(_STORAGE_THREAD_COUNT)
        craquelure = config.craquelure
        self._store = RecordStore(StoragePath.from_uri(craquelure.registry)) if craquelure else None
        self._jobs = JobStore(StoragePath.from_uri(config.jobs)) if config.jobs else None
        if self._jobs:
            self.job_dispatcher = JobDispatcher(self._jobs, self._run_job)
            self._scan_task = asyncio.create_task(self.job_dispatcher.dispatch_periodically())

    @property
    def store(self) -> RecordStore:
        """The registry's records. The gateway reads them itself, and so never waits for a model."""
        if self._store is None:
            raise HTTPException(404, "this service has no registry, which this route requires")
        return self._store

    @property
    def jobs(self) -> JobStore:
        if self._jobs is None:
            raise HTTPException(404, "this service has no storage for jobs; ask its operator")
        return self._jobs

    def require_deployment(self, name: DeploymentName) -> None:
        """Raise HTTP 404 unless the deployment `name` is served."""
        if name not in self._handles:
            subject = _SUBJECTS.get(name, "registry")
            raise HTTPException(404, f"this service has no {subject}, which this route requires")

    async def call_method(self, name: DeploymentName, method_name: str, *arguments: object) -> Any:
        """Return the result of a deployment's method, or raise the `HTTPException` for its failure.

        Every method is idempotent, so a client can safely retry after a replica failure.
        """
        self.require_deployment(name)
        response = getattr(self._handles[name], method_name).remote(*arguments)
        try:
            result = _raise_if_error(await response)
        except asyncio.CancelledError:
            response.cancel()  # Removes the call from the replica's queue.
            raise
        except _REPLICA_FAILURES as error:
            log.warning(f"A replica failed during a request: {type(error).__name__}")
            raise HTTPException(503, "a replica failed; retry the request", RETRY_HEADERS) from None
        if isinstance(result, ModelReply):
            route_name = "job" if method_name == "run_job" else method_name.partition("_")[0]
            for outcome in result.list_outcomes():
                self.metrics.record_result(route_name, result.model, outcome)
        return result

    async def run_in_thread[Result](self, function: Callable[[], Result]) -> Result:
        """Return the result of `function`, which uses storage, or raise its `HTTPException`."""
        event_loop = asyncio.get_running_loop()
        result = await event_loop.run_in_executor(
            self._storage_pool, call_with_error_mapping, function
        )
        return _raise_if_error(result)

    async def get_readiness(self) -> dict[str, bool]:
        """Return whether each deployment, and Milvus, is ready.

        A deployment that has scaled to zero counts as ready, and no replica is started for it.
        """
        application_name = serve.get_replica_context().app_name
        application = (await asyncio.to_thread(serve.status)).applications[application_name]
        readiness: dict[str, bool] = {}
        for name, config in self.config.deployments.items():
            deployment = application.deployments[name]
            is_running = any(
                state == "RUNNING" and count for state, count in deployment.replica_states.items()
            )
            is_healthy = deployment.status not in {"UNHEALTHY", "DEPLOY_FAILED"}
            scales_to_zero = config.min_replicas == 0
            readiness[name] = is_running or (scales_to_zero and is_healthy)
            if name == "index" and is_running:
                readiness["milvus"] = await self._is_milvus_reachable()
        return readiness

    async def _run_job(self, kind: JobKind, job_id: str) -> None:
        await self.call_method(DEPLOYMENTS_BY_JOB_KIND[kind], "run_job", self.jobs.get_job(job_id))

    async def _is_milvus_reachable(self) -> bool:
        try:
            async with asyncio.timeout(_MILVUS_CHECK_TIMEOUT_SECONDS):
                return bool(await self._handles["index"].is_milvus_reachable.remote())
        except (TimeoutError, RayError, *_REPLICA_FAILURES):
            return False


def _raise_if_error[Result](result: Result | ErrorResult) -> Result:
    if isinstance(result, ErrorResult):
        headers = RETRY_HEADERS if result.status == 503 else None
        raise HTTPException(result.status, result.detail, headers)
    return result
