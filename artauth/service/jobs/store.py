"""The files of jobs, on a disk or in a bucket. Any gateway or replica can continue any job."""

import json
import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel, ValidationError

from artauth.errors import ConflictError, NotFoundError
from artauth.io.storage import StoragePath, compute_key
from artauth.service.jobs.schemas import (
    JobKind,
    JobOutcome,
    JobParameters,
    JobProgress,
    JobRequest,
    JobState,
    JobStatus,
)

RETENTION = timedelta(days=7)

_JOB_ID_PATTERN = re.compile(r"[0-9a-f]{32}")
_SUFFIX_PATTERN = re.compile(r"\.[A-Za-z0-9]{1,8}\Z")
_REQUEST_FILE, _PROGRESS_FILE, _OUTCOME_FILE = "request.json", "progress.json", "outcome.json"
_RESULT_FILE = "result.json"


@dataclass(frozen=True)
class Job:
    """One job's directory. An uploaded file is stored under a hash of its name."""

    directory: StoragePath

    @property
    def input_directory(self) -> StoragePath:
        return self.directory / "inputs"

    @property
    def output_directory(self) -> StoragePath:
        return self.directory / "output"

    def read_status(self) -> JobStatus:
        """Return the job's status, or raise `NotFoundError`."""
        request = self._read_record(_REQUEST_FILE, JobRequest)
        if request is None:
            raise NotFoundError(f"no such job; a job is deleted after {RETENTION.days} days")
        progress = self._read_record(_PROGRESS_FILE, JobProgress)
        outcome = self._read_record(_OUTCOME_FILE, JobOutcome)
        if outcome is None:
            state: JobState = "running"
            if progress is None:
                file_count = len((self.directory / "names").list_names())
                state = "queued" if file_count >= request.file_count else "uploading"
                progress = JobProgress(stage="Uploading", done=file_count, total=request.file_count)
            outcome = JobOutcome(state=state)
        return JobStatus(**dict(request), **dict(outcome), progress=progress)

    def has_ended(self) -> bool:
        """Return whether the job is done, has failed, or was cancelled or deleted."""
        is_deleted = not (self.directory / _REQUEST_FILE).exists()
        return is_deleted or self._read_record(_OUTCOME_FILE, JobOutcome) is not None

    def get_input_path(self, file_name: str) -> StoragePath:
        """Return the path of the upload `file_name`. Only its extension is part of the path."""
        suffix = match[0] if (match := _SUFFIX_PATTERN.search(file_name)) else ""
        return self.input_directory / f"{compute_key(file_name)}{suffix}"

    def add_file(self, file_name: str, content: bytes) -> None:
        """Store one input. A retry with the same name and content changes nothing."""
        path = self.get_input_path(file_name)
        name_path = self.directory / "names" / path.name
        if name_path.exists():
            if path.exists() and path.read() != content:
                raise ConflictError(f"the job has another file named {file_name!r}; rename one")
        elif (state := self.read_status().state) == "uploading":
            path.write(content)
            name_path.write(file_name)
        else:
            raise ConflictError(f"the job is {state}, and accepts no more files")

    def list_file_names(self) -> list[str]:
        """Return the names under which the inputs were uploaded, sorted."""
        directory = self.directory / "names"
        paths = (directory / name for name in directory.list_names())
        return sorted(directory.map_concurrently(lambda path: path.read().decode(), paths))

    def write_progress(self, progress: JobProgress) -> None:
        (self.directory / _PROGRESS_FILE).write(progress.model_dump_json())

    def write_result(self, result: BaseModel) -> None:
        (self.directory / _RESULT_FILE).write(result.model_dump_json())

    def read_result(self) -> bytes:
        """Return the result as JSON, or raise `ConflictError` unless the job is done."""
        if (status := self.read_status()).state != "done":
            raise ConflictError(status.error or f"the job is {status.state}, and has no result")
        return (self.directory / _RESULT_FILE).read()

    def list_outputs(self) -> list[str]:
        """Return the relative paths of the files that the job wrote, except its resumable state."""
        entries = self.output_directory.list_entries(recursive=True)
        prefix = f"{self.output_directory.path}/"
        names = (entry.path.removeprefix(prefix) for entry in entries if entry.is_file)
        return sorted(name for name in names if not name.startswith("."))

    def find_output(self, name: str) -> StoragePath:
        """Return the path of one of `list_outputs`, of a job that is done."""
        if name not in json.loads(self.read_result())["files"]:
            raise NotFoundError(f"the job's result has no file {name!r:.200}")
        return self.output_directory / name

    def finish_and_delete_inputs(self, outcome: JobOutcome) -> None:
        """End the job and delete its inputs, unless it has already ended."""
        if not self.has_ended():
            (self.directory / _OUTCOME_FILE).write(outcome.model_dump_json())
            self.input_directory.remove()

    def _read_record[Record: BaseModel](self, name: str, kind: type[Record]) -> Record | None:
        # A power failure can truncate a file. One job must not stop the listing of the others.
        with suppress(FileNotFoundError, ValidationError):
            return (self.directory / name).read_and_parse_with_retry(kind.model_validate_json)
        return None


@dataclass(frozen=True)
class JobStore:
    """A directory with one subdirectory for each job."""

    directory: StoragePath

    def create_job(
        self, kind: JobKind, actor: str, file_count: int, parameters: JobParameters
    ) -> Job:
        """Store a new job, which waits for `file_count` files."""
        request = JobRequest(
            id=uuid.uuid4().hex,
            kind=kind,
            submitted_by=actor,
            submitted=datetime.now(UTC),
            file_count=file_count,
            parameters=parameters,
        )
        (self.directory / request.id / _REQUEST_FILE).write(request.model_dump_json())
        return self.get_job(request.id)

    def get_job(self, job_id: str) -> Job:
        """Return the job `job_id`, which may not exist. A malformed id raises `NotFoundError`."""
        if not _JOB_ID_PATTERN.fullmatch(job_id):
            raise NotFoundError("no such job; an id has 32 hexadecimal digits")
        return Job(self.directory / job_id)

    def list_statuses(self) -> list[JobStatus]:
        """Return the status of every job, newest first, after deleting the expired ones."""
        return sorted(self._iterate_statuses(), key=lambda status: status.submitted, reverse=True)

    def _iterate_statuses(self) -> Iterator[JobStatus]:
        for job_id in self.directory.list_names():
            with suppress(NotFoundError):
                status = (job := self.get_job(job_id)).read_status()
                if status.state != "running" and status.submitted < datetime.now(UTC) - RETENTION:
                    job.directory.remove()
                else:
                    yield status
