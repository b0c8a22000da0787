"""Transport-level read and write timeouts, which an ASGI application cannot enforce.

uvicorn times out only a connection that is idle after a response. It sets no limit on the time or
the size of request headers, on a body that it discards, or on a response that is not read.
"""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from kinvec.server import limits


class TimeoutProtocol(HttpToolsProtocol):
    """An HTTP protocol with header and write timeouts. `BodyLimiter` has the body timeouts."""

    _read_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None
    _is_parsing_headers = False
    _header_size = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_read_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_read_timer()
        self._cancel_write_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._is_parsing_headers and not self.transport.is_closing():
            self._header_size += len(data)
            if self._header_size > limits.MAX_HEADER_BYTES:
                self.send_400_response(f"Request headers exceed {limits.MAX_HEADER_BYTES:,} bytes.")
        if self.cycle is None or self.cycle.response_complete:
            self._start_read_timer()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._is_parsing_headers, self._header_size = True, 0

    def on_headers_complete(self) -> None:
        self._is_parsing_headers = False
        self._cancel_read_timer()
        super().on_headers_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._start_write_timer()

    def resume_writing(self) -> None:
        self._cancel_write_timer()
        super().resume_writing()

    def _start_read_timer(self) -> None:
        """Close the connection after `limits.READ_TIMEOUT`, unless the timer is canceled.

        A running timer is not restarted, so sending one byte at a time does not extend it.
        """
        if self._read_timer is None:
            self._read_timer = self.loop.call_later(limits.READ_TIMEOUT, self.transport.close)

    def _cancel_read_timer(self) -> None:
        if self._read_timer is not None:
            self._read_timer.cancel()
            self._read_timer = None

    def _start_write_timer(self) -> None:
        self._write_timer = self.loop.call_later(
            limits.WRITE_TIMEOUT, self._abort_if_stalled, self.transport.get_write_buffer_size()
        )

    def _cancel_write_timer(self) -> None:
        if self._write_timer is not None:
            self._write_timer.cancel()
            self._write_timer = None

    def _abort_if_stalled(self, previous_buffer_size: int) -> None:
        if self.transport.get_write_buffer_size() < previous_buffer_size:
            self._start_write_timer()
        else:
            self.transport.abort()  # `close` would wait for the buffer to drain
