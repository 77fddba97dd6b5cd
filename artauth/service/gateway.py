"""The gateway deployments, which serve the HTTP API and call the model deployments."""

import asyncio
import socket
from typing import Any

import uvicorn
from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from artauth.service.api import create_api
from artauth.service.backend import Backend
from artauth.service.config import ServiceConfig

_KEEP_ALIVE_TIMEOUT_SECONDS = 90
_SHUTDOWN_TIMEOUT_SECONDS = 15
"""Below the 20 seconds after which Serve kills a replica that is stopping."""


@serve.ingress()
class ProxiedGateway:
    """The gateway on a cluster. It receives requests from Serve's proxies."""

    async def __init__(  # type: ignore[misc]  # The backend needs the replica's event loop.
        self, config: ServiceConfig, **handles: DeploymentHandle[Any]
    ) -> None:
        self._api = create_api(Backend(config, handles))

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._api


class ListeningGateway:
    """The gateway on a single machine. It runs its own HTTP server on `host` and `port`.

    Serve's proxy would cost a fifth of the throughput. Serve's direct ingress binds without
    `SO_REUSEADDR`, so a replacement for a killed gateway would find the port in use.
    """

    async def __init__(  # type: ignore[misc]  # Serve awaits it on the replica's event loop.
        self, config: ServiceConfig, host: str, port: int, **handles: DeploymentHandle[Any]
    ) -> None:
        server_config = uvicorn.Config(
            create_api(Backend(config, handles)),
            lifespan="off",
            ws="none",
            access_log=False,
            log_config=None,
            timeout_keep_alive=_KEEP_ALIVE_TIMEOUT_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        listener = socket.create_server((host, port))  # Sets SO_REUSEADDR.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._server = uvicorn.Server(server_config)
        self._server_task = asyncio.create_task(self._server.serve([listener]))

    async def check_health(self) -> None:
        """Raise if the HTTP server has stopped, so that Serve replaces this replica."""
        if self._server_task.done():
            raise RuntimeError("the HTTP server has stopped") from self._server_task.exception()

    async def __del__(self) -> None:
        """Stop listening, and wait for the requests in progress. Serve awaits this."""
        self._server.should_exit = True
        await self._server_task
