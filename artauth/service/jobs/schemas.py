"""The stored request of a job, and its status."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

JobKind = Literal["shipment", "enrolment", "map"]
JobState = Literal["uploading", "queued", "running", "done", "failed", "cancelled"]


class JobParameters(BaseModel):
    """The options of a job, named as in the equivalent request for one image."""

    work: str | None = None
    width_cm: float | None = None
    mpp: float | None = None
    canvas: str = "auto"
    regions: list[str] = []
    encoding: str = "utf-8"


class JobRequest(BaseModel):
    """What was submitted, and by which key. The job starts when it has `file_count` files."""

    id: str = Field(examples=["5f0c9a1e6b7d4c2fa3e8d1b0c4f7a692"])
    kind: JobKind
    submitted_by: str = Field(examples=["registrar"])
    submitted: datetime
    file_count: int
    parameters: JobParameters


class JobProgress(BaseModel):
    """The number of finished items of the current `stage`."""

    stage: str = Field(examples=["Verifying"])
    done: int
    total: int


class JobOutcome(BaseModel):
    """How a job ended. `error` is the cause of a failure."""

    state: JobState
    error: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.state in {"done", "failed", "cancelled"}


class JobStatus(JobOutcome, JobRequest):
    """A job's request and state. Its result is available once the state is "done"."""

    progress: JobProgress | None = None
