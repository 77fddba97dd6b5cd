"""Give each response its request id and security headers, a log record and its metrics."""

import json
import logging
import sys
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from logging.handlers import RotatingFileHandler
from pathlib import Path

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from artauth.service.metrics import GatewayMetrics

_CLIENT_CLOSED_REQUEST = 499
"""The status that nginx and Serve log for a client that disconnected."""
_MAX_REQUEST_ID_LENGTH = 200
_MAX_LOG_FILE_BYTES = 100_000_000
_LOG_BACKUP_COUNT = 5
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create_access_logger(path: str | None) -> logging.Logger:
    """Return a logger that writes to the rotated file `path`, or else to standard output."""
    logger = logging.Logger("artauth.access")
    if path:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        logger.addHandler(RotatingFileHandler(path, "a", _MAX_LOG_FILE_BYTES, _LOG_BACKUP_COUNT))
    else:
        logger.addHandler(logging.StreamHandler(sys.stdout))
    return logger


@dataclass
class AccessLogMiddleware:
    """ASGI middleware that writes one line of JSON for each request.

    The line has the route's name instead of the path, whose work id would outlive a purge.
    """

    app: ASGIApp
    logger: logging.Logger
    metrics: GatewayMetrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start_time, status = time.perf_counter(), _CLIENT_CLOSED_REQUEST
        request_id = Headers(scope=scope).get("x-request-id") or str(uuid.uuid4())
        request_id = request_id[:_MAX_REQUEST_ID_LENGTH]

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS | {"X-Request-ID": request_id})
            await send(message)

        try:
            await self.app(scope, receive, send_with_headers)
        except Exception:
            if status == _CLIENT_CLOSED_REQUEST:  # No response has started.
                detail = "an internal error; tell the service's operator the X-Request-ID"
                await JSONResponse({"detail": detail}, 500)(scope, receive, send_with_headers)
            raise
        finally:
            seconds = time.perf_counter() - start_time
            route_name = getattr(scope.get("route"), "name", "none")
            self.metrics.record_response(route_name, status, seconds)
            record = {
                "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                "request_id": request_id,
                "key_name": getattr(scope.get("user"), "name", None),
                "method": scope["method"],
                "route": route_name,
                "status": status,
                "seconds": round(seconds, 4),
            }
            self.logger.info(json.dumps(record))
