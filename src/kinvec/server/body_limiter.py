"""Limits on request bodies: their size, the time to receive them, and their total in memory."""

import asyncio
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kinvec.server import limits
from kinvec.server.responses import create_error_response

_TOO_LARGE_MESSAGE = (
    f"The request body exceeds {limits.MAX_BODY_BYTES >> 20} MiB. Split it into several requests."
)


class BodyLimiter:
    """ASGI middleware. A large body is read only after its size is reserved in a shared budget.

    A request that waits for its reservation is not read, so TCP flow control blocks its client.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._budget = app, _ByteBudget(limits.BUFFERED_BODY_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        content_length = dict(scope["headers"]).get(b"content-length")
        max_size = limits.MAX_BODY_BYTES if content_length is None else int(content_length)
        if max_size > limits.MAX_BODY_BYTES:
            return await create_error_response(_TOO_LARGE_MESSAGE, 413)(scope, receive, send)
        reader = _BodyReader(receive, max_size, self._budget)

        async def release_and_send(message: Message) -> None:
            reader.release_reservation()  # first, as sending blocks while the client does not read
            await send(message)

        try:
            return await self._app(scope, reader.receive_message, release_and_send)
        finally:
            reader.release_reservation()


class _ByteBudget:
    """A semaphore that counts bytes, for the tasks of one event loop."""

    def __init__(self, capacity: int) -> None:
        self._available_bytes, self._release_event = capacity, asyncio.Event()

    async def reserve_bytes(self, byte_count: int) -> None:
        while byte_count > self._available_bytes:
            self._release_event.clear()
            await self._release_event.wait()
        self._available_bytes -= byte_count

    def release_bytes(self, byte_count: int) -> None:
        self._available_bytes += byte_count
        self._release_event.set()


class _BodyReader:
    """Wraps the `receive` callable of one request, whose body has at most `max_size` bytes."""

    def __init__(self, receive: Receive, max_size: int, budget: _ByteBudget) -> None:
        self._receive, self._max_size, self._budget = receive, max_size, budget
        self._received_size = self._reserved_size = 0
        self._deadline: float | None = None
        self._is_complete = False

    async def receive_message(self) -> Message:
        """Return the next ASGI message, or raise `HTTPException` with status 408, 413 or 503."""
        if self._is_complete:  # the application is waiting for a disconnect
            return await self._receive()
        message = await self._receive_with_timeout()
        self._is_complete = not message.get("more_body", False)
        self._received_size += len(message.get("body", b""))
        if self._received_size > limits.MAX_BODY_BYTES:
            raise HTTPException(413, _TOO_LARGE_MESSAGE)
        if self._received_size > limits.UNRESERVED_BODY_BYTES and not self._reserved_size:
            await self._reserve_body_size()
        return message

    def release_reservation(self) -> None:
        """Return this body's bytes to the budget, if it holds any."""
        if self._reserved_size:
            self._budget.release_bytes(self._reserved_size)
            self._reserved_size = 0

    async def _receive_with_timeout(self) -> Message:
        current_time = asyncio.get_running_loop().time()
        if self._deadline is None:
            self._deadline = current_time + limits.BODY_TIMEOUT
        with suppress(TimeoutError):
            async with asyncio.timeout_at(min(current_time + limits.READ_TIMEOUT, self._deadline)):
                return await self._receive()
        raise HTTPException(
            408,
            f"The body timed out after {self._received_size:,} bytes. It must arrive within "
            f"{limits.BODY_TIMEOUT:g} s, with no pause longer than {limits.READ_TIMEOUT:g} s.",
            {"Connection": "close"},
        )

    async def _reserve_body_size(self) -> None:
        byte_count = self._received_size if self._is_complete else self._max_size
        try:
            async with asyncio.timeout(limits.RESERVATION_TIMEOUT):
                await self._budget.reserve_bytes(byte_count)
        except TimeoutError:
            raise HTTPException(
                503,
                f"The {limits.BUFFERED_BODY_BYTES >> 20} MiB request body buffer is full: "
                f"{byte_count:,} bytes could not be reserved within "
                f"{limits.RESERVATION_TIMEOUT:g} s. Retry later.",
                {"Retry-After": "1"},
            ) from None
        self._reserved_size = byte_count
