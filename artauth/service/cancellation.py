"""Request timeout and cancellation, for a gateway without Serve's proxy."""

import asyncio
from dataclasses import dataclass

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send


@dataclass
class CancellationMiddleware:
    """ASGI middleware that cancels a request on disconnection or after `timeout_seconds`.

    The timeout includes the upload, so it also bounds one that is slow but never stalls.
    """

    app: ASGIApp
    timeout_seconds: float = 900

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        needs_response = True
        timeout = asyncio.timeout(self.timeout_seconds)
        disconnect_task: asyncio.Task[None] | None = None

        async def cancel_on_disconnect() -> None:
            nonlocal needs_response
            await receive()  # After the body, the only message is "http.disconnect".
            if needs_response and not timeout.expired():
                needs_response = False
                timeout.reschedule(0)

        async def receive_and_monitor() -> Message:
            nonlocal disconnect_task
            message = await receive()
            if disconnect_task is None and not message.get("more_body"):
                disconnect_task = asyncio.create_task(cancel_on_disconnect())
            return message

        async def send_and_record(message: Message) -> None:
            nonlocal needs_response
            needs_response = False
            await send(message)

        try:
            async with timeout:
                await self.app(scope, receive_and_monitor, send_and_record)
        except TimeoutError:
            if not timeout.expired():
                raise
            if needs_response:
                detail = f"the request exceeded the timeout of {self.timeout_seconds:g} s"
                await JSONResponse({"detail": detail}, 408)(scope, receive, send)
        finally:
            if disconnect_task is not None:
                disconnect_task.cancel()
