"""The routes of one stored check: its findings, their reviews, and its pictures."""

from functools import partial
from typing import Annotated, Literal

from fastapi import Form, Path, Response

from artauth.craquelure.registry.records import Check, Decision
from artauth.service.routes.parameters import (
    BackendDependency,
    RequiredText,
    WorkId,
    WriterName,
    create_router,
    describe_file_response,
)

router = create_router("Checks")
_PATH = "/checks/{id:path}/{number:int}"
CheckNumber = Annotated[int, Path(description="The check's number within its work.", examples=[1])]


@router.get(_PATH, name="get_check")
async def get_check(backend: BackendDependency, work_id: WorkId, number: CheckNumber) -> Check:
    """Return a check, with the reviews of its findings."""
    return await backend.run_in_thread(lambda: backend.store.read_work(work_id).get_check(number))


@router.post(f"{_PATH}/reviews", name="review_findings")
async def review_findings(
    backend: BackendDependency,
    actor: WriterName,
    work_id: WorkId,
    number: CheckNumber,
    finding_numbers: Annotated[list[int], Form(alias="finding", description="May be repeated.")],
    decision: Annotated[Decision, Form()],
    note: RequiredText,
) -> Check:
    """Confirm or reject findings. Earlier decisions stay on record."""
    arguments = work_id, number, finding_numbers, decision, note, actor
    return await backend.run_in_thread(partial(backend.store.review_findings, *arguments))


@router.get(
    f"{_PATH}/{{picture}}",
    name="check_picture",
    response_class=Response,
    responses=describe_file_response("image/jpeg"),
)
async def render_check_picture(
    backend: BackendDependency,
    work_id: WorkId,
    number: CheckNumber,
    picture: Literal["photograph", "reference"],
) -> Response:
    """Return the photograph, or the reference aligned with it, at the photograph's full size."""
    jpeg = await backend.call_method("cracks", f"render_check_{picture}", work_id, number)
    return Response(jpeg, media_type="image/jpeg")
