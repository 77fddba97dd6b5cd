"""The parameters that routes share, and the check that a request has no others."""

from collections import Counter
from typing import Annotated, Any, get_origin

from fastapi import APIRouter, Depends, File, Form, HTTPException, Path, Request, UploadFile
from fastapi.security import HTTPBearer

from artauth.service import schemas
from artauth.service.backend import Backend

_ERROR_DESCRIPTIONS = {
    400: "The request is malformed.",
    401: "The API key is missing or invalid.",
    403: "The API key is read-only.",
    404: "The record does not exist, or the route's model is not served.",
    408: "The upload stalled for a minute, or the request timed out.",
    409: "The work is withdrawn, or the job is in another state.",
    413: "The image has too many bytes or pixels.",
    422: "The image or a field is invalid, or a parameter is unknown or repeated.",
    503: "The service is overloaded or a dependency is down. Retry after Retry-After seconds.",
}


async def _get_backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


async def require_write_access(request: Request) -> str:
    """Return the user's name, or raise HTTP 403 if the key is read-only."""
    if not request.user.can_write:
        raise HTTPException(403, "this key is read-only")
    return str(request.user.name)


async def _reject_unexpected_parameters(request: Request) -> None:
    """Raise HTTP 422 for an unknown or repeated parameter, which FastAPI would ignore."""
    signature = request.scope["route"].dependant
    for location, values, fields in (
        ("query parameter", request.query_params, signature.query_params),
        ("form field", await request.form(), signature.body_params),
    ):
        types = {field.alias: field.field_info.annotation for field in fields}
        for name, count in Counter(name for name, _ in values.multi_items()).items():
            if name not in types:
                known_names = ", ".join(types) or "none"
                detail = f"{name!r:.80} is not a {location} of this route, which has {known_names}"
                raise HTTPException(422, detail)
            if count > 1 and get_origin(types[name]) is not list:
                raise HTTPException(422, f"{name} was sent {count} times; send it once")


def create_router(tag: str) -> APIRouter:
    """Return a router under `/v1`, whose routes the API reference lists under `tag`."""
    return APIRouter(
        prefix="/v1",
        tags=[tag],
        # `HTTPBearer` is only for the OpenAPI schema. `AdmissionMiddleware` checks the key.
        dependencies=[
            Depends(HTTPBearer(auto_error=False)),
            Depends(_reject_unexpected_parameters),
        ],
        responses={
            status: {"model": schemas.ErrorResponse, "description": description}
            for status, description in _ERROR_DESCRIPTIONS.items()
        },
    )


def describe_file_response(media_type: str) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` of a route that returns a file."""
    return {200: {"content": {media_type: {}}}}


BackendDependency = Annotated[Backend, Depends(_get_backend)]
WriterName = Annotated[str, Depends(require_write_access)]
ImageFile = Annotated[
    UploadFile, File(description="JPEG, PNG, TIFF, WebP, AVIF, HEIC or JPEG 2000.")
]
WorkId = Annotated[
    str,
    Path(
        alias="id",
        description="The work's id, percent-encoded. Put %20 before the ids . and ..",
        examples=["SK-A-2344"],
    ),
]
WidthCm = Annotated[
    float | None, Form(gt=0, le=1e5, description="The physical width that the image shows.")
]
Mpp = Annotated[float | None, Form(gt=0, le=1e6, description="Micrometres per pixel.")]
Canvas = Annotated[
    str, Form(max_length=400, description="auto, off, or the corners x1,y1,...,x4,y4.")
]
Regions = Annotated[
    list[str],
    Form(
        alias="region",
        default_factory=list,
        max_length=100,
        description="A box x,y,width,height or a polygon x1,y1,x2,y2,... It may be repeated.",
    ),
]
ShortText = Annotated[str | None, Form(max_length=1000)]
RequiredText = Annotated[str, Form(min_length=1, max_length=1000)]
