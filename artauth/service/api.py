"""Assemble the ASGI app: the routes, the web app, health checks and the middleware."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

import artauth
from artauth.reports.html import render_template
from artauth.service import schemas
from artauth.service.access_log import AccessLogMiddleware, create_access_logger
from artauth.service.admission import AdmissionMiddleware
from artauth.service.auth import ApiKeys
from artauth.service.backend import Backend
from artauth.service.cancellation import CancellationMiddleware
from artauth.service.routes import checks, images, jobs, models, references, works

_PAGE_DIRECTORY = Path(__file__).parent / "page"


def create_api(backend: Backend) -> FastAPI:
    """Return the ASGI app. Call it in the gateway's replica, whose environment has the keys."""
    api = FastAPI(
        title="artauth",
        version=artauth.__version__,
        docs_url=None,  # FastAPI's pages load their scripts from another host.
        redoc_url=None,
        redirect_slashes=False,
    )
    api.state.backend = backend
    config, metrics = backend.config, backend.metrics
    api.add_middleware(
        AdmissionMiddleware,
        api_keys=ApiKeys.from_environment(),
        metrics=metrics,
        max_concurrent_requests=config.max_concurrent_requests,
        max_upload_bytes=config.max_upload_bytes,
    )
    if config.local:
        api.add_middleware(CancellationMiddleware)
    api.add_middleware(AccessLogMiddleware, create_access_logger(config.access_log), metrics)
    for module in images, works, references, checks, jobs, models:
        api.include_router(module.router)
    api.mount("/page", StaticFiles(directory=_PAGE_DIRECTORY), "page")

    @api.exception_handler(RequestValidationError)
    async def format_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
        messages = (f"{entry['loc'][:2][-1]}: {entry['msg']}" for entry in error.errors())
        return JSONResponse({"detail": "; ".join(messages)}, 422)

    @api.get("/", name="page", include_in_schema=False)
    async def get_page() -> FileResponse:
        return FileResponse(_PAGE_DIRECTORY / "index.html")

    @api.get("/docs", name="docs", include_in_schema=False)
    def render_api_reference() -> HTMLResponse:
        return HTMLResponse(render_template("api.html", schema=api.openapi()))

    @api.get("/healthz", name="health", tags=["Health"])
    async def get_health() -> dict[str, bool]:
        """Report that the gateway is running."""
        return {"alive": True}

    @api.get(
        "/readyz", name="readiness", tags=["Health"], responses={503: {"model": schemas.Readiness}}
    )
    async def get_readiness(response: Response) -> schemas.Readiness:
        """Report whether each served model, and Milvus, can handle requests."""
        components = await backend.get_readiness()
        is_ready = all(components.values())
        response.status_code = 200 if is_ready else 503
        return schemas.Readiness(ready=is_ready, parts=components)

    @api.get("/metrics", name="prometheus", include_in_schema=False)
    async def get_metrics() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return api
