"""Run a stored job in a replica, with progress, cancellation and a recorded outcome."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack

from artauth.distributed.lease import hold_lease
from artauth.distributed.options import RunOptions
from artauth.errors import BusyError
from artauth.service.errors import ErrorResult, call_with_error_mapping
from artauth.service.jobs.schemas import JobOutcome, JobProgress, JobRequest
from artauth.service.jobs.store import Job
from artauth.service.schemas import ModelReply

log = logging.getLogger("ray.serve")

type JobFunction = Callable[[Job, JobRequest, RunOptions], ModelReply]

_PROGRESS_INTERVAL_SECONDS = 0.5
_MAX_CRASHES = 5
"""A job that kills its replica, as by exhausting memory, must not be resumed for ever."""
_MAX_ATTEMPTS = 180
"""A job waits for storage or Milvus for about an hour, since it is resumed every 20 seconds."""


class _JobCancelledError(Exception):
    """Stops a job from inside its progress callback."""


def run_job(job: Job, function: JobFunction, thread_count: int) -> ModelReply | None:
    """Run or resume `job`, unless it has ended or another replica holds its lease.

    Return its result only if this call completed it, so that the metrics count it once.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(hold_lease(job.directory / "leases", "the job is running"))
        except BusyError:
            return None
        result = None if job.has_ended() else _run_attempt(job, function, thread_count)
        if isinstance(result, ModelReply):
            job.finish_and_delete_inputs(JobOutcome(state="done"))
            return result
        if result:
            job.finish_and_delete_inputs(result)
        return None


def _run_attempt(
    job: Job, function: JobFunction, thread_count: int
) -> ModelReply | JobOutcome | None:
    """Return the job's result or its failure, or None if it was cancelled or must resume."""
    attempt_directory = job.directory / "attempts"
    attempt_count = len(names := attempt_directory.list_names())
    crash_count = sum(not (attempt_directory / name).get_info().size for name in names)
    if attempt_count >= _MAX_ATTEMPTS or crash_count >= _MAX_CRASHES:
        error = f"it was interrupted {attempt_count} times; check the service's storage and memory"
        return JobOutcome(state="failed", error=error)
    (attempt_path := attempt_directory / str(attempt_count)).write("")  # A crash leaves it empty.
    last_report_time = -math.inf

    def report_progress(stage: str, done_count: int, total_count: int) -> None:
        nonlocal last_report_time
        is_due = time.monotonic() - last_report_time > _PROGRESS_INTERVAL_SECONDS
        if is_due or done_count == total_count:
            if job.has_ended():
                raise _JobCancelledError
            job.write_progress(JobProgress(stage=stage, done=done_count, total=total_count))
            last_report_time = time.monotonic()

    def run_function() -> ModelReply:
        request = job.read_status()
        report_progress("Starting", 0, request.file_count)
        # A job that resumes under a new model version replaces its partial output.
        options = RunOptions(overwrite=True, progress=report_progress, threads=thread_count)
        try:
            job.write_result(reply := function(job, request, options))
        except BusyError:
            attempt_path.remove()  # Waiting for another job is not a failure.
            raise
        except OSError:
            attempt_path.write("storage failed")
            raise
        return reply

    try:
        result = call_with_error_mapping(run_function)
    except _JobCancelledError:
        return None
    except Exception:
        log.exception("A job failed")
        return JobOutcome(state="failed", error="an internal error; see the service's log")
    if isinstance(result, ErrorResult):
        return None if result.status == 503 else JobOutcome(state="failed", error=result.detail)
    return result
