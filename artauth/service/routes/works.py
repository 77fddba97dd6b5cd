"""The routes of the registry's works: list, enrol, verify, withdraw and print."""

import uuid
from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any

from fastapi import Form, Header, Query, Request, Response

from artauth.craquelure.registry.records import WorkRecord
from artauth.io.storage import compute_key
from artauth.service import schemas
from artauth.service.routes.parameters import (
    BackendDependency,
    ImageFile,
    ShortText,
    WidthCm,
    WorkId,
    WriterName,
    create_router,
    describe_file_response,
)
from artauth.service.uploads import Upload

router = create_router("Works")
IsoDate = Annotated[
    str | None, Form(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$", examples=["2026-03-14"])
]


def summarize_works(works: Iterable[WorkRecord]) -> list[schemas.WorkSummary]:
    """Return the row of each work in a list."""
    summaries = []
    for work in works:
        references = work.active_references
        main_reference = work.overview or next(iter(references), None)
        summaries.append(
            schemas.WorkSummary(
                **work.model_dump(include={"work", "title", "artist", "withdrawn"}),
                reference_count=len(references),
                flag_count=sum(len(reference.flags) for reference in references),
                picture=main_reference.sha256 if main_reference else None,
            )
        )
    return summaries


@router.get("/works", name="list_works")
async def list_works(
    backend: BackendDependency,
    search: Annotated[
        str, Query(max_length=1000, description="Words of the id, the title or the artist.")
    ] = "",
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> schemas.WorkList:
    """Return one page of the works, in order of id."""
    page = await backend.run_in_thread(partial(backend.store.list_works, search, offset, limit))
    return schemas.WorkList(total=page.total, works=summarize_works(page.works))


@router.get("/works/{id:path}", name="look_up")
async def get_work(backend: BackendDependency, work_id: WorkId) -> WorkRecord:
    """Return a work's references and areas, its checks, and its timeline."""
    return await backend.run_in_thread(partial(backend.store.read_work, work_id))


@router.post("/works/{id:path}/references", name="enrol", response_model=schemas.ReferenceReply)
async def enrol_reference(
    backend: BackendDependency,
    actor: WriterName,
    work_id: WorkId,
    image: ImageFile,
    width_cm: WidthCm = None,
    captured: IsoDate = None,
    title: ShortText = None,
    artist: ShortText = None,
    area: ShortText = None,
) -> Any:
    """Add a reference to a work, which is created if it does not exist. Idempotent."""
    fields = {"captured": captured, "title": title, "label": artist, "area": area}
    upload = Upload(image.filename, await image.read(), width_cm=width_cm, mpp=None, **fields)
    staged = await backend.call_method("cracks", "stage_reference", work_id, upload, actor)
    return await backend.call_method("index", "commit_reference", staged)


@router.post("/works/{id:path}/verify", name="verify", response_model=schemas.VerificationReply)
async def verify_work(
    request: Request,
    backend: BackendDependency,
    work_id: WorkId,
    image: ImageFile,
    width_cm: WidthCm = None,
    captured: IsoDate = None,
    include_previews: Annotated[bool, Query(alias="pictures")] = False,
    record: Annotated[bool, Query(description="Store the check, if the key can write.")] = True,
    idempotency_key: Annotated[
        str | None, Header(description="A retry with the same value stores no second check.")
    ] = None,
) -> Any:
    """Check that the image shows this work, detect damage, and store the check in its history."""
    upload = Upload(image.filename, await image.read(), width_cm=width_cm, captured=captured)
    actor = request.user.name if record and request.user.can_write else None
    request_key = compute_key(actor, idempotency_key or uuid.uuid4().hex)
    arguments = work_id, upload, include_previews, actor, request_key
    return await backend.call_method("cracks", "verify_work", *arguments)


@router.delete("/works/{id:path}", name="remove")
async def withdraw_work(
    backend: BackendDependency,
    actor: WriterName,
    work_id: WorkId,
    reason: Annotated[str | None, Query(max_length=1000)] = None,
) -> WorkRecord:
    """Withdraw a work, so that no image matches it. No data is deleted."""
    withdraw = partial(backend.store.set_withdrawn, work_id, True, actor, reason=reason)
    return await backend.run_in_thread(withdraw)


@router.post("/works/{id:path}/restore", name="restore")
async def restore_work(
    backend: BackendDependency, actor: WriterName, work_id: WorkId, reason: ShortText = None
) -> WorkRecord:
    """Restore a withdrawn work."""
    restore = partial(backend.store.set_withdrawn, work_id, False, actor, reason=reason)
    return await backend.run_in_thread(restore)


@router.get(
    "/reports/{id:path}",
    name="report",
    response_class=Response,
    responses=describe_file_response("application/pdf"),
)
async def render_report(
    backend: BackendDependency,
    work_id: WorkId,
    check: Annotated[int | None, Query(ge=1, description="Print only this check.")] = None,
) -> Response:
    """Return a work's condition report."""
    pdf = await backend.call_method("cracks", "render_work_report", work_id, check)
    return Response(pdf, media_type="application/pdf")
