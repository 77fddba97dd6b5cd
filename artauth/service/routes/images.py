"""The routes that answer a question about one uploaded image, and store nothing."""

from typing import Annotated, Any

from fastapi import Form, Query, Response

from artauth.craquelure.search.schemas import MAX_SIMILAR_WORKS
from artauth.service import schemas
from artauth.service.routes.parameters import (
    BackendDependency,
    Canvas,
    ImageFile,
    Mpp,
    Regions,
    RequiredText,
    WidthCm,
    create_router,
    describe_file_response,
)
from artauth.service.routes.works import summarize_works
from artauth.service.uploads import Upload

router = create_router("Images")
_JPEG_ROUTE: dict[str, Any] = {
    "response_class": Response,
    "responses": describe_file_response("image/jpeg"),
}


@router.post("/attribute", name="attribute", response_model=schemas.AttributionReply)
async def attribute_image(
    backend: BackendDependency,
    image: ImageFile,
    canvas: Canvas = "auto",
    neighbor_count: Annotated[int, Query(alias="nearest", ge=0, le=50)] = 0,
) -> Any:
    """Rank the artists, and list the `nearest` most similar training images."""
    upload = Upload(image.filename, await image.read())
    return await backend.call_method("artists", "attribute_image", upload, canvas, neighbor_count)


@router.post("/authenticate", name="authenticate", response_model=schemas.AuthenticationReply)
async def authenticate_image(
    backend: BackendDependency,
    image: ImageFile,
    artist: RequiredText,
    false_accept_rate: Annotated[float, Form(gt=0, lt=1)] = 0.05,
    canvas: Canvas = "auto",
) -> Any:
    """Test whether the image is consistent with the works of `artist`."""
    upload = Upload(image.filename, await image.read())
    arguments = upload, canvas, artist, false_accept_rate
    return await backend.call_method("artists", "authenticate_image", *arguments)


@router.post("/saliency", name="saliency", **_JPEG_ROUTE)
async def render_saliency(
    backend: BackendDependency, image: ImageFile, artist: RequiredText, canvas: Canvas = "auto"
) -> Response:
    """Return the image, tinted red where it counts for `artist` and blue where against."""
    upload = Upload(image.filename, await image.read())
    jpeg = await backend.call_method("artists", "render_saliency", upload, canvas, artist)
    return Response(jpeg, media_type="image/jpeg")


@router.post("/map", name="map_image", response_model=schemas.MapReply)
async def map_image(
    backend: BackendDependency,
    image: ImageFile,
    regions: Regions,
    width_cm: WidthCm = None,
    mpp: Mpp = None,
    canvas: Canvas = "auto",
) -> Any:
    """Return the probability map of the tile model's target class, and score each region."""
    upload = Upload(image.filename, await image.read(), width_cm=width_cm, mpp=mpp)
    return await backend.call_method("tiles", "map_image", upload, canvas, regions)


@router.post("/picture", name="picture", **_JPEG_ROUTE)
async def convert_image(backend: BackendDependency, image: ImageFile) -> Response:
    """Return the image as an upright JPEG without metadata, which any browser can display."""
    upload = Upload(image.filename, await image.read())
    jpeg = await backend.call_method(
        next(iter(backend.config.deployments)), "convert_image", upload
    )
    return Response(jpeg, media_type="image/jpeg")


@router.post("/craquelure/embed", name="embed", response_model=schemas.EmbeddingReply)
async def embed_image(backend: BackendDependency, image: ImageFile) -> Any:
    """Return the crack map and its embedding."""
    upload = Upload(image.filename, await image.read())
    return await backend.call_method("cracks", "embed_image", upload)


@router.post("/craquelure/quality", name="quality", response_model=schemas.QualityReply)
async def check_quality(backend: BackendDependency, image: ImageFile) -> Any:
    """Say whether the image's cracks are clear enough to identify its object."""
    upload = Upload(image.filename, await image.read())
    return await backend.call_method("cracks", "check_quality", upload)


@router.post("/craquelure/identify", name="identify", response_model=schemas.IdentificationReply)
async def identify_image(backend: BackendDependency, image: ImageFile) -> Any:
    """Search the registry for the object whose cracks the image shows."""
    upload = Upload(image.filename, await image.read())
    return await backend.call_method("index", "identify_image", upload)


@router.post("/search", name="search", response_model=schemas.SearchReply)
async def search_image(
    backend: BackendDependency,
    image: ImageFile,
    similar_count: Annotated[int, Query(alias="similar", ge=0, le=MAX_SIMILAR_WORKS)] = 0,
) -> Any:
    """Find the enrolled pictures in a photograph, and the `similar` works in craquelure."""
    upload = Upload(image.filename, await image.read())
    reply = await backend.call_method("index", "search_image", upload, similar_count)
    works = await backend.run_in_thread(
        lambda: [backend.store.read_work(match.work) for match in reply.matches]
    )
    return reply.model_copy(update={"works": summarize_works(works)})
