"""The routes of jobs: submit, add files, poll, fetch the results and cancel."""

from functools import partial
from typing import Annotated

from fastapi import File, Form, HTTPException, Path, Request, Response, UploadFile

from artauth.canvas.schemas import parse_canvas
from artauth.service import schemas
from artauth.service.backend import DEPLOYMENTS_BY_JOB_KIND, Backend
from artauth.service.jobs.schemas import JobKind, JobOutcome, JobParameters, JobStatus
from artauth.service.jobs.store import Job
from artauth.service.routes.parameters import (
    BackendDependency,
    Canvas,
    Mpp,
    Regions,
    ShortText,
    WidthCm,
    create_router,
    require_write_access,
)
from artauth.service.uploads import sanitize_file_name

router = create_router("Jobs")

_MAX_FILE_COUNT = 10_000
_MAX_UNFINISHED_JOBS_PER_KEY = 20
_PARAMETERS_BY_KIND: dict[JobKind, set[str]] = {
    "shipment": {"work", "width_cm", "encoding"},
    "enrolment": {"work", "width_cm", "encoding"},
    "map": {"width_cm", "mpp", "canvas", "regions", "encoding"},
}
_MEDIA_TYPES = {
    ".csv": "text/csv",
    ".jpg": "image/jpeg",
    ".pdf": "application/pdf",
    ".png": "image/png",
    ".tif": "image/tiff",
}
JobId = Annotated[str, Path(alias="id", examples=["5f0c9a1e6b7d4c2fa3e8d1b0c4f7a692"])]
_FILES_DESCRIPTION = "Images, and at most one catalogue that names them."


@router.post("/jobs", name="submit_job", status_code=202)
async def submit_job(
    request: Request,
    response: Response,
    backend: BackendDependency,
    kind: Annotated[JobKind, Form()],
    files: Annotated[list[UploadFile], File(default_factory=list, description=_FILES_DESCRIPTION)],
    regions: Regions,
    file_count: Annotated[
        int | None,
        Form(ge=1, le=_MAX_FILE_COUNT, description="The total, if later requests add files."),
    ] = None,
    work: ShortText = None,
    width_cm: WidthCm = None,
    mpp: Mpp = None,
    canvas: Canvas = "auto",
    encoding: Annotated[str, Form(max_length=40, description="Of a CSV catalogue.")] = "utf-8",
) -> JobStatus:
    """Check a shipment, enrol many photographs or map large images, in the background."""
    backend.require_deployment(DEPLOYMENTS_BY_JOB_KIND[kind])
    if kind != "map":
        await require_write_access(request)
    parameters = JobParameters(
        work=work, width_cm=width_cm, mpp=mpp, canvas=canvas, regions=regions, encoding=encoding
    )
    if unused := parameters.model_dump(exclude_defaults=True).keys() - _PARAMETERS_BY_KIND[kind]:
        raise HTTPException(422, f"{min(unused)} does not apply to a job of the kind {kind}")
    file_count = file_count or len(files)
    if not 0 < file_count >= len(files):
        raise HTTPException(422, "send the files, or their total number as file_count")
    if len({sanitize_file_name(file.filename) for file in files}) < len(files):
        raise HTTPException(422, "two files have the same name; rename one")
    if sum(not status.has_ended for status in await list_jobs(request, backend)) >= (
        _MAX_UNFINISHED_JOBS_PER_KEY
    ):
        detail = f"this key has {_MAX_UNFINISHED_JOBS_PER_KEY} unfinished jobs; wait, or cancel one"
        raise HTTPException(409, detail)

    def create_job() -> Job:
        parse_canvas(canvas)
        if kind == "shipment" and work:
            backend.store.read_work(work)
        return backend.jobs.create_job(kind, request.user.name, file_count, parameters)

    status = await _store_files_and_dispatch(
        backend, await backend.run_in_thread(create_job), files
    )
    response.headers["Location"] = f"jobs/{status.id}"
    return status


@router.post("/jobs/{id}/files", name="add_job_files", status_code=202)
async def add_files(
    request: Request,
    backend: BackendDependency,
    job_id: JobId,
    files: Annotated[list[UploadFile], File(description=_FILES_DESCRIPTION)],
) -> JobStatus:
    """Add files to a job, which starts when it has `file_count` of them."""
    return await _store_files_and_dispatch(
        backend, await _get_authorized_job(request, backend, job_id), files
    )


@router.get("/jobs", name="list_jobs")
async def list_jobs(request: Request, backend: BackendDependency) -> list[JobStatus]:
    """Return the jobs that this key submitted, newest first."""
    statuses = await backend.run_in_thread(backend.jobs.list_statuses)
    return [status for status in statuses if status.submitted_by == request.user.name]


@router.get("/jobs/{id}", name="get_job")
async def get_job(backend: BackendDependency, job_id: JobId) -> JobStatus:
    """Return a job's state and progress."""
    return await backend.run_in_thread(lambda: backend.jobs.get_job(job_id).read_status())


@router.delete("/jobs/{id}", name="cancel_job")
async def cancel_job(request: Request, backend: BackendDependency, job_id: JobId) -> JobStatus:
    """Cancel a job, unless it has ended. The references and checks that it has stored are kept."""
    job = await _get_authorized_job(request, backend, job_id)
    await backend.run_in_thread(
        partial(job.finish_and_delete_inputs, JobOutcome(state="cancelled"))
    )
    return await backend.run_in_thread(job.read_status)


@router.get("/jobs/{id}/result", name="get_job_result", response_model=schemas.JobResult)
async def get_result(backend: BackendDependency, job_id: JobId) -> Response:
    """Return a row for each image of a job that is done."""
    result = await backend.run_in_thread(lambda: backend.jobs.get_job(job_id).read_result())
    return Response(result, media_type="application/json")


@router.get("/jobs/{id}/files/{name:path}", name="get_job_file", response_class=Response)
async def get_file(backend: BackendDependency, job_id: JobId, name: str) -> Response:
    """Return one of the result's `files`. A shipment's `report.pdf` has the current reviews."""
    job = await backend.run_in_thread(partial(backend.jobs.get_job, job_id))
    path = await backend.run_in_thread(partial(job.find_output, name))
    if name == "report.pdf":
        content = await backend.call_method("cracks", "render_shipment_report", job)
    else:
        content = await backend.run_in_thread(path.read)
    return Response(content, media_type=_MEDIA_TYPES.get(path.suffix, "application/octet-stream"))


async def _get_authorized_job(request: Request, backend: Backend, job_id: str) -> Job:
    status = await get_job(backend, job_id)
    if status.submitted_by != request.user.name:
        raise HTTPException(403, "another key submitted this job")
    if status.kind != "map":
        await require_write_access(request)
    return backend.jobs.get_job(job_id)


async def _store_files_and_dispatch(
    backend: Backend, job: Job, files: list[UploadFile]
) -> JobStatus:
    for file in files:
        file_name = sanitize_file_name(file.filename)
        await backend.run_in_thread(partial(job.add_file, file_name, await file.read()))
    status = await backend.run_in_thread(job.read_status)
    backend.job_dispatcher.dispatch_if_ready(status)
    return status
