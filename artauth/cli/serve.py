"""`artauth serve`."""

import logging
from typing import Annotated

from typer import Option

import artauth
from artauth.cli import options
from artauth.cli.job import Job, add_shared_options


@add_shared_options()
def serve_models(
    _job: Job,
    artists: Annotated[
        str | None, Option(metavar="MODEL", description="The output of artauth train artists.")
    ] = None,
    tiles: Annotated[
        str | None, Option(metavar="MODEL", description="The output of artauth train tiles.")
    ] = None,
    registry: Annotated[
        str | None,
        Option(metavar="DIR", description="A registry, which is created if it is missing."),
    ] = None,
    milvus: options.MilvusUri = None,
    host: Annotated[
        str,
        Option(metavar="ADDRESS", description="The address to bind; 0.0.0.0 is every interface."),
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(metavar="N", description="The port of the API and the web app.")
    ] = 8000,
    min_replicas: Annotated[
        int,
        Option(metavar="N", description="The minimum replicas per model; 0 unloads an idle model."),
    ] = 1,
    state: Annotated[
        str | None,
        Option(metavar="DIR", description="A local directory for the jobs and the access log."),
    ] = None,
) -> None:
    """Serve the HTTP API and the web app.

    The API key is ARTAUTH_API_KEY. If that is not set, a new key is printed.
    """
    # The URL and the generated key are this command's result, so `--quiet` must not hide them.
    service_log = logging.getLogger(artauth.serve.__module__)
    service_log.setLevel(min(service_log.getEffectiveLevel(), logging.INFO))
    artauth.serve(
        artists=artists,
        tiles=tiles,
        registry=registry,
        milvus=milvus,
        host=host,
        port=port,
        min_replicas=min_replicas,
        state=state,
    )
