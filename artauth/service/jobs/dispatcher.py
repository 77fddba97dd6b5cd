"""The gateway's loop that hands unfinished jobs to the model deployments."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from starlette.exceptions import HTTPException

from artauth.service.jobs.schemas import JobKind, JobStatus
from artauth.service.jobs.store import JobStore

log = logging.getLogger("ray.serve")

_SCAN_INTERVAL_SECONDS = 20


class JobDispatcher:
    """Keeps one call of `run_job` in progress for each unfinished job, oldest first.

    The call keeps an autoscaled replica alive. If the replica or the gateway dies, the next scan
    resumes the job, and its lease stops two gateways from running it twice.
    """

    def __init__(self, store: JobStore, run_job: Callable[[JobKind, str], Awaitable[None]]) -> None:
        self._store, self._run_job = store, run_job
        self._tasks_by_job_id: dict[str, asyncio.Task[None]] = {}

    async def dispatch_periodically(self) -> None:
        """Dispatch the stored jobs until cancelled."""
        while True:
            try:
                for status in reversed(await asyncio.to_thread(self._store.list_statuses)):
                    self.dispatch_if_ready(status)
            except Exception:  # If this loop ended, no interrupted job would resume.
                log.exception("Cannot list the jobs")
            await asyncio.sleep(_SCAN_INTERVAL_SECONDS)

    def dispatch_if_ready(self, status: JobStatus) -> None:
        """Start a call for the job, unless it lacks files, has ended or already has one."""
        if status.state in {"queued", "running"} and status.id not in self._tasks_by_job_id:
            # Serve would cancel the call with the request whose context it inherited.
            task = asyncio.create_task(
                self._run_and_unregister_job(status), context=contextvars.Context()
            )
            self._tasks_by_job_id[status.id] = task

    async def _run_and_unregister_job(self, status: JobStatus) -> None:
        try:
            with suppress(HTTPException):
                await self._run_job(status.kind, status.id)
        finally:
            del self._tasks_by_job_id[status.id]
