"""The routes of one reference of a work: its picture, and its corrections."""

from functools import partial
from typing import Annotated, Any

from fastapi import Path, Query, Response

from artauth.craquelure.registry.records import Reference, WorkRecord
from artauth.service.routes.parameters import (
    BackendDependency,
    RequiredText,
    ShortText,
    WorkId,
    WriterName,
    create_router,
    describe_file_response,
)

router = create_router("References")
_PATH = "/references/{id:path}/{sha256}"
Checksum = Annotated[
    str, Path(pattern="^[0-9a-f]{8,64}$", description="The reference's `sha256`, or its start.")
]


@router.get(
    f"{_PATH}/picture",
    name="reference_picture",
    response_class=Response,
    responses=describe_file_response("image/jpeg"),
)
async def render_reference(
    backend: BackendDependency,
    work_id: WorkId,
    sha256: Checksum,
    size: Annotated[int | None, Query(ge=16, description="The longest side, in pixels.")] = None,
) -> Response:
    """Return the reference, or a thumbnail of it, as a JPEG without metadata."""
    jpeg = await backend.call_method("cracks", "render_reference", work_id, sha256, size)
    return Response(jpeg, media_type="image/jpeg")


@router.post(f"{_PATH}/withdraw", name="withdraw_reference")
async def withdraw_reference(
    backend: BackendDependency,
    actor: WriterName,
    work_id: WorkId,
    sha256: Checksum,
    reason: RequiredText,
) -> WorkRecord:
    """Withdraw the reference, so that no image matches it. No data is deleted."""
    return await backend.run_in_thread(
        partial(backend.store.set_withdrawn, work_id, True, actor, reference=sha256, reason=reason)
    )


@router.post(f"{_PATH}/restore", name="restore_reference")
async def restore_reference(
    backend: BackendDependency,
    actor: WriterName,
    work_id: WorkId,
    sha256: Checksum,
    reason: RequiredText,
) -> WorkRecord:
    """Restore a withdrawn reference."""
    return await backend.run_in_thread(
        partial(backend.store.set_withdrawn, work_id, False, actor, reference=sha256, reason=reason)
    )


@router.post(f"{_PATH}/move", name="move_reference", response_model=Reference)
async def move_reference(
    backend: BackendDependency,
    actor: WriterName,
    work_id: WorkId,
    sha256: Checksum,
    to_work: RequiredText,
    reason: RequiredText,
    area: ShortText = None,
) -> Any:
    """Move the reference to `to_work`, which is created if needed. It keeps its dates."""
    arguments = work_id, sha256, to_work, reason, area, actor
    return await backend.call_method("index", "move_reference", *arguments)


@router.post(f"{_PATH}/resolve", name="resolve_flags")
async def resolve_flags(
    backend: BackendDependency,
    actor: WriterName,
    work_id: WorkId,
    sha256: Checksum,
    reason: RequiredText,
) -> WorkRecord:
    """Record that a person accepts the reference despite its flags."""
    resolve = partial(backend.store.resolve_flags, work_id, sha256, reason, actor=actor)
    return await backend.run_in_thread(resolve)
