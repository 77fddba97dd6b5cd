"""The timeouts and limits of the middleware, on ASGI messages without a server."""

import asyncio
import json

import pytest
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response

from artauth.service.access_log import AccessLogMiddleware, create_access_logger
from artauth.service.admission import AdmissionMiddleware
from artauth.service.auth import ApiKeys
from artauth.service.cancellation import CancellationMiddleware
from artauth.service.metrics import GatewayMetrics

PARTIAL_BODY = {"type": "http.request", "body": b"x", "more_body": True}
FINAL_BODY = {"type": "http.request", "body": b"x", "more_body": False}
DISCONNECT = {"type": "http.disconnect"}


async def echo_body(scope, receive, send):
    await Response(await Request(scope, receive).body())(scope, receive, send)


async def send_request(app, messages, *, interval_seconds=0, headers=None, method="POST"):
    """Deliver `messages` and then stall. Return the first message of the response, or None."""
    raw_headers = Headers({"authorization": "Bearer k"} | (headers or {})).raw
    scope = {"type": "http", "method": method, "path": "/v1/attribute", "headers": raw_headers}
    remaining_messages, response_messages = list(messages), []

    async def receive_message():
        await asyncio.sleep(interval_seconds if remaining_messages else 3600)
        return remaining_messages.pop(0)

    async def send_message(message):
        response_messages.append(message)

    async with asyncio.timeout(10):
        await app(scope, receive_message, send_message)
    return response_messages[0] if response_messages else None


@pytest.fixture
def create_admission_middleware(monkeypatch):
    def create_middleware(app=echo_body, keys="first:write:k", **overrides):
        monkeypatch.setenv("ARTAUTH_API_KEYS", keys)
        limits = {"max_concurrent_requests": 1, "max_upload_bytes": 10_000} | overrides
        return AdmissionMiddleware(app, ApiKeys.from_environment(), GatewayMetrics(), **limits)

    return create_middleware


def test_stalled_upload_times_out_and_releases_slot(create_admission_middleware):
    app = create_admission_middleware(receive_timeout_seconds=0.05)
    assert asyncio.run(send_request(app, [PARTIAL_BODY]))["status"] == 408
    assert asyncio.run(send_request(app, [FINAL_BODY]))["status"] == 200


def test_slow_upload_times_out_and_releases_slot(create_admission_middleware):
    app = CancellationMiddleware(create_admission_middleware(), timeout_seconds=0.2)
    slow_request = send_request(app, [PARTIAL_BODY] * 2000, interval_seconds=0.01)
    assert asyncio.run(slow_request)["status"] == 408
    assert asyncio.run(send_request(app, [FINAL_BODY]))["status"] == 200


def test_total_upload_size_is_limited_and_released(create_admission_middleware):
    async def echo_after_delay(scope, receive, send):
        await asyncio.sleep(0.01)
        await echo_body(scope, receive, send)

    app = create_admission_middleware(
        echo_after_delay, max_concurrent_requests=10, max_upload_bytes=1
    )

    async def send_four_requests():
        headers = {"content-length": "1"}
        requests = [send_request(app, [FINAL_BODY], headers=headers) for _ in range(4)]
        return [response["status"] for response in await asyncio.gather(*requests)]

    for _ in range(2):
        assert asyncio.run(send_four_requests()) == [200, 200, 200, 503]


def test_disconnect_cancels_request_without_response(create_admission_middleware):
    async def block_until_cancelled(scope, receive, send):
        await asyncio.Event().wait()

    app = CancellationMiddleware(create_admission_middleware(block_until_cancelled))
    # The second request would get HTTP 503 if the first had kept the only slot.
    for _ in range(2):
        assert asyncio.run(send_request(app, [FINAL_BODY, DISCONNECT])) is None


async def send_beside_stalled_uploads(app, stalled_count, stalled_headers, **options):
    """Return the status of a request that is sent while other uploads wait for their body."""
    stalled_tasks = [
        asyncio.create_task(send_request(app, [PARTIAL_BODY], headers=stalled_headers))
        for _ in range(stalled_count)
    ]
    await asyncio.sleep(0.01)
    response = await send_request(app, [FINAL_BODY], **options)
    for task in stalled_tasks:
        task.cancel()
    return response["status"]


def test_declared_size_reserves_no_bytes(create_admission_middleware):
    app = create_admission_middleware(max_concurrent_requests=10)
    assert asyncio.run(send_beside_stalled_uploads(app, 5, {"content-length": "10000"})) == 200


@pytest.mark.parametrize(
    "limits",
    [{"max_concurrent_requests": 8}, {"max_concurrent_requests": 100, "max_upload_bytes": 3}],
    ids=["requests", "bytes"],
)
@pytest.mark.parametrize(("key", "expected_status"), [("k", 503), ("other", 200)])
def test_one_key_cannot_exclude_another(create_admission_middleware, limits, key, expected_status):
    app = create_admission_middleware(keys="first:write:k second:read:other", **limits)
    headers = {"authorization": f"Bearer {key}"}
    assert asyncio.run(send_beside_stalled_uploads(app, 20, {}, headers=headers)) == expected_status


def test_uploads_cannot_exclude_reads(create_admission_middleware):
    app = create_admission_middleware()
    assert asyncio.run(send_beside_stalled_uploads(app, 1, {}, method="GET")) == 200


def test_access_log_has_request_id_and_key_name(create_admission_middleware, tmp_path):
    logger = create_access_logger(str(tmp_path / "access.log"))
    admission = create_admission_middleware(keys="registrar:write:secret-key")
    app = AccessLogMiddleware(admission, logger, GatewayMetrics())
    for key in "secret-key", "wrong-secret":
        headers = {"x-request-id": 'a"b', "authorization": f"Bearer {key}"}
        response = asyncio.run(send_request(app, [FINAL_BODY], headers=headers))
        assert Headers(raw=response["headers"])["x-request-id"] == 'a"b'
    text = (tmp_path / "access.log").read_text()
    assert "secret" not in text
    assert [
        (record["request_id"], record["key_name"], record["status"])
        for record in map(json.loads, text.splitlines())
    ] == [('a"b', "registrar", 200), ('a"b', None, 401)]


def test_unhandled_exception_is_answered_and_logged_as_500(tmp_path):
    async def raise_error(*_):
        raise ZeroDivisionError

    async def call_middleware(scope, receive, send):
        with pytest.raises(ZeroDivisionError):
            await AccessLogMiddleware(raise_error, logger, GatewayMetrics())(scope, receive, send)

    logger = create_access_logger(str(tmp_path / "access.log"))
    response = asyncio.run(send_request(call_middleware, []))
    record = json.loads((tmp_path / "access.log").read_text())
    assert response["status"] == record["status"] == 500
    assert Headers(raw=response["headers"])["x-request-id"] == record["request_id"]
