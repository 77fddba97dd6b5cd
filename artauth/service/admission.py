"""Admission control: authentication, the upload size limit and the concurrency limits."""

import asyncio
import re
from collections import deque

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from artauth.service.auth import ApiKeys
from artauth.service.metrics import GatewayMetrics
from artauth.service.quota import FairQuota

_MAX_FULL_SIZE_UPLOADS = 3
"""The uploads in progress may total this many times `max_upload_bytes`."""
_CHUNK_BYTES = 4 << 20
"""The multipart parser switches threads for each chunk, so small ones are joined."""
_PUBLIC_PATH_PATTERN = re.compile(r"/(|healthz|readyz|docs|openapi\.json|page/[\w.-]+)")


class AdmissionMiddleware:
    """ASGI middleware that admits or rejects each request, and sets `scope["user"]`.

    GET requests have their own quota, so uploads never exclude them.
    """

    def __init__(
        self,
        app: ASGIApp,
        api_keys: ApiKeys,
        metrics: GatewayMetrics,
        *,
        max_concurrent_requests: int,
        max_upload_bytes: int,
        receive_timeout_seconds: float = 60,
    ) -> None:
        self._app, self._api_keys, self._metrics = app, api_keys, metrics
        self._max_upload_bytes = max_upload_bytes
        self._receive_timeout_seconds = receive_timeout_seconds
        user_names = {user.name for user in api_keys.users_by_key_hash.values()}
        self._get_request_quota = FairQuota(max_concurrent_requests, user_names)
        self._other_request_quota = FairQuota(max_concurrent_requests, user_names)
        self._byte_quota = FairQuota(_MAX_FULL_SIZE_UPLOADS * max_upload_bytes, user_names)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Serve may mount the application under a route prefix.
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if scope["type"] != "http" or _PUBLIC_PATH_PATTERN.fullmatch(path):
            return await self._app(scope, receive, send)
        try:
            self._authenticate_user(scope)
            if path == "/metrics":  # Stays available under overload.
                await self._app(scope, receive, send)
            else:
                await self._buffer_and_forward_request(scope, receive, send)
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            await response(scope, receive, send)

    def _authenticate_user(self, scope: Scope) -> None:
        scope["user"] = self._api_keys.find_user(Headers(scope=scope).get("authorization", ""))
        if scope["user"] is None:
            challenge = {"WWW-Authenticate": "Bearer"}
            raise HTTPException(401, "send a valid key as Authorization: Bearer KEY", challenge)

    async def _buffer_and_forward_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Buffer the body within the limits and call the app, or raise HTTP 408, 413 or 503."""
        self._check_body_size(int(Headers(scope=scope).get("content-length", 0)))
        user_name = scope["user"].name
        quota = self._get_request_quota if scope["method"] == "GET" else self._other_request_quota
        chunks, received_bytes = deque([bytearray()]), 0

        async def receive_buffered() -> Message:
            if not chunks:
                return await receive()
            body = bytes(chunks.popleft())
            return {"type": "http.request", "body": body, "more_body": bool(chunks)}

        with quota.hold_one(user_name), self._metrics.requests_in_progress.track_inprogress():
            try:
                # Serve's proxy buffers a body without limit, so count it before the slower parser.
                message: Message = {"more_body": True}
                while message.get("more_body"):
                    message = await _receive_with_timeout(receive, self._receive_timeout_seconds)
                    body = message.get("body", b"")
                    self._check_body_size(received_bytes + len(body))
                    self._byte_quota.acquire(user_name, len(body))
                    received_bytes += len(body)
                    if len(chunks[-1]) >= _CHUNK_BYTES:
                        chunks.append(bytearray())
                    chunks[-1] += body
                if message["type"] != "http.disconnect":
                    await self._app(scope, receive_buffered, send)
            finally:
                chunks.clear()
                self._byte_quota.release(user_name, received_bytes)

    def _check_body_size(self, byte_count: int) -> None:
        if byte_count > self._max_upload_bytes:
            raise HTTPException(413, f"an upload may have at most {self._max_upload_bytes:,} bytes")


async def _receive_with_timeout(receive: Receive, timeout_seconds: float) -> Message:
    """Return the next ASGI message, or raise HTTP 408 after `timeout_seconds` without one.

    A stalled upload would otherwise keep its request slot and its bytes.
    """
    try:
        async with asyncio.timeout(timeout_seconds):
            return await receive()
    except TimeoutError:
        detail = f"no request body data received for {timeout_seconds:g} s; retry the request"
        raise HTTPException(408, detail) from None
