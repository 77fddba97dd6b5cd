"""The routes that describe the served models, and the caller's key."""

from functools import partial

from fastapi import HTTPException, Request, Response
from pydantic import ConfigDict

from artauth.models.bundle import Bundle, Manifest
from artauth.service import schemas
from artauth.service.backend import Backend
from artauth.service.errors import RETRY_HEADERS
from artauth.service.routes.parameters import (
    BackendDependency,
    create_router,
    describe_file_response,
)

router = create_router("Models")


class _AnyManifest(Manifest):
    """The fields that all models have. Reading them imports no inference code."""

    model_config = ConfigDict(extra="ignore")


@router.get("/models", name="list_models")
async def list_models(backend: BackendDependency) -> schemas.ModelList:
    """Return each served model's labels, checksum and measured error."""
    try:
        backend.last_model_list = await backend.run_in_thread(partial(_describe_models, backend))
    except HTTPException:
        # While a model's directory is being rewritten, its replicas serve the previous version.
        if backend.last_model_list is None:
            detail = "a model cannot be read; retry the request"
            raise HTTPException(503, detail, RETRY_HEADERS) from None
    return backend.last_model_list


@router.get(
    "/models/artists/picture",
    name="training_picture",
    response_class=Response,
    responses=describe_file_response("image/jpeg"),
)
async def get_training_picture(backend: BackendDependency, image: str) -> Response:
    """Return the picture of one of an attribution's `nearest` images, if the model has pictures."""
    jpeg = await backend.call_method("artists", "read_training_picture", image)
    return Response(jpeg, media_type="image/jpeg")


@router.get("/key", name="get_key")
async def get_key(request: Request) -> schemas.KeyInfo:
    """Return the name and the role of the caller's key."""
    return schemas.KeyInfo(**request.user._asdict())


def _describe_models(backend: Backend) -> schemas.ModelList:
    config, models = backend.config, schemas.ModelList()
    if config.artists:
        models.artists = _describe_model(Bundle.open(config.artists.model, _AnyManifest))
    if config.tiles:
        models.tiles = _describe_model(Bundle.open(config.tiles.model, _AnyManifest))
    if config.craquelure:
        directory = backend.store.get_model_directory(backend.store.read_manifest().model)
        models.craquelure = _describe_model(Bundle.open(directory, _AnyManifest))
    return models


def _describe_model(bundle: Bundle[_AnyManifest]) -> schemas.ModelInfo:
    manifest = bundle.manifest
    return schemas.ModelInfo(
        model=bundle.checksum,
        labels=manifest.labels,
        metrics=dict(manifest.metrics),
        training_image_count=len(manifest.data),
        has_pictures=any(name.startswith("pictures") for name in manifest.files),
    )
