"""Stalled clients are disconnected, and buffered request bodies are bounded.

Each test runs the real application and protocol on a loopback port, with reduced limits.
"""

import asyncio
import json
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from kinvec.server import limits

pytestmark = pytest.mark.slow

SHORT_TIMEOUT, LONG_TIMEOUT = 0.1, 100
LARGE_SIZE = 200_000
QUERY = b'{"key": "king", "k": 1}'
LARGE_QUERY = QUERY.ljust(LARGE_SIZE)


@pytest.fixture
def run_with_server(toy_model, monkeypatch):
    """Return a function that runs `scenario(server)` with the limits in `overrides`."""
    uvicorn, fastapi = pytest.importorskip("uvicorn"), pytest.importorskip("fastapi")
    from kinvec.server.app import create_app
    from kinvec.server.protocol import TimeoutProtocol

    @asynccontextmanager
    async def start_server():
        app = create_app(SimpleNamespace(model=toy_model), None)
        app.get("/large")(lambda: fastapi.Response(bytes(1 << 24)))
        config = uvicorn.Config(app, http=TimeoutProtocol, lifespan="off", log_config=None)
        server, writers = uvicorn.Server(config), []

        async def send_bytes(data):
            reader, writer = await asyncio.open_connection(*listening_socket.getsockname())
            writers.append(writer)
            writer.write(data)
            return reader, writer

        with socket.create_server(("127.0.0.1", 0)) as listening_socket:
            server_task = asyncio.create_task(server.serve([listening_socket]))
            try:
                yield SimpleNamespace(send_bytes=send_bytes, state=server.server_state)
            finally:
                for writer in writers:
                    writer.transport.abort()
                server.should_exit = True
                await server_task

    async def run_scenario(scenario):
        async with start_server() as server, asyncio.timeout(LONG_TIMEOUT / 2):
            await scenario(server)

    def run_with_limits(scenario, **overrides):
        default_timeouts = {
            name: LONG_TIMEOUT for name in vars(limits) if name.endswith("_TIMEOUT")
        }
        for name, value in (default_timeouts | overrides).items():
            monkeypatch.setattr(limits, name, value)
        asyncio.run(run_scenario(scenario))

    return run_with_limits


def format_headers(content_length):
    framing_header = (
        f"Content-Length: {content_length}" if content_length else "Transfer-Encoding: chunked"
    )
    lines = [
        "POST /similar HTTP/1.1",
        "Host: localhost",
        "Content-Type: application/json",
        framing_header,
    ]
    return "\r\n".join([*lines, "", ""]).encode()


async def read_response(reader):
    """Return the status, the headers and the JSON body."""
    status_line, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().splitlines()
    headers = dict(line.split(": ", 1) for line in lines)
    body = await reader.readexactly(int(headers["content-length"]))
    return int(status_line.split()[1]), headers, json.loads(body)


async def post_query(server, body):
    reader, _ = await server.send_bytes(format_headers(len(body)) + body)
    return await read_response(reader)


async def wait_until(condition):
    while not condition():
        await asyncio.sleep(0.01)


async def send_slowly_until_closed(server, writer):
    await wait_until(lambda: server.state.connections)
    while server.state.connections:
        writer.write(b" ")
        await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    "request_start", [format_headers(1000) + b"{", format_headers(None) + b"1\r\n{\r\n"]
)
def test_a_stalled_body_gets_408_and_is_disconnected(run_with_server, request_start):
    async def run_client(server):
        reader, _ = await server.send_bytes(request_start)
        status_code, _, body = await read_response(reader)
        assert (status_code, "timed out after 1 bytes" in body["error"]) == (408, True)
        assert await reader.read() == b""

    run_with_server(run_client, READ_TIMEOUT=1)


def test_a_slowly_sent_body_is_disconnected_at_the_deadline(run_with_server, caplog):
    async def run_client(server):
        _, writer = await server.send_bytes(format_headers(LARGE_SIZE))
        await send_slowly_until_closed(server, writer)

    caplog.set_level("INFO", "uvicorn.access")
    run_with_server(run_client, BODY_TIMEOUT=SHORT_TIMEOUT)
    assert '"POST /similar HTTP/1.1" 408' in caplog.text


@pytest.mark.parametrize("request_start", [b"", b"GET /info HTTP/1.1\r\nHost: local"])
def test_stalled_headers_are_disconnected(run_with_server, request_start):
    async def run_client(server):
        reader, _ = await server.send_bytes(request_start)
        assert await reader.read() == b""

    run_with_server(run_client, READ_TIMEOUT=SHORT_TIMEOUT)


def test_the_slowly_sent_remainder_of_a_rejected_body_is_disconnected(run_with_server):
    async def run_client(server):
        reader, writer = await server.send_bytes(format_headers(limits.MAX_BODY_BYTES + 1))
        assert (await read_response(reader))[0] == 413
        await send_slowly_until_closed(server, writer)

    run_with_server(run_client, READ_TIMEOUT=1)


def test_oversized_headers_are_rejected(run_with_server):
    async def run_client(server):
        reader, _ = await server.send_bytes(b"GET /info HTTP/1.1\r\nCookie: " + b"x" * 2000)
        assert (await reader.read()).endswith(b"Request headers exceed 1,000 bytes.")

    run_with_server(run_client, MAX_HEADER_BYTES=1000)


def test_an_unread_response_is_discarded(run_with_server):
    async def run_client(server):
        reader, _ = await server.send_bytes(b"GET /large HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await wait_until(lambda: server.state.total_requests and not server.state.connections)
        assert len(await reader.read()) < 1 << 24

    run_with_server(run_client, WRITE_TIMEOUT=SHORT_TIMEOUT)


def test_a_full_buffer_rejects_only_large_bodies_until_a_client_disconnects(run_with_server):
    async def run_client(server):
        _, stalled_writer = await server.send_bytes(format_headers(LARGE_SIZE) + LARGE_QUERY[:-1])
        while (response := await post_query(server, LARGE_QUERY))[0] == 200:
            pass  # until the server has read the stalled request
        assert (response[0], response[1]["retry-after"]) == (503, "1")
        assert (await post_query(server, QUERY))[0] == 200
        stalled_writer.close()
        while (response := await post_query(server, LARGE_QUERY))[0] == 503:
            pass  # until the server has seen the disconnect
        assert response[0] == 200

    run_with_server(run_client, BUFFERED_BODY_BYTES=LARGE_SIZE, RESERVATION_TIMEOUT=SHORT_TIMEOUT)


def test_concurrent_large_bodies_queue_and_all_succeed(run_with_server, toy_model):
    async def run_client(server):
        responses = await asyncio.gather(*(post_query(server, LARGE_QUERY) for _ in range(8)))
        actual = [(status_code, body["hits"][0]["key"]) for status_code, _, body in responses]
        assert actual == [(200, toy_model.similar("king").keys[0])] * 8

    run_with_server(run_client, BUFFERED_BODY_BYTES=LARGE_SIZE)


def test_an_active_connection_is_exempt_from_the_read_timeout(run_with_server):
    async def run_client(server):
        request_bytes = format_headers(len(QUERY)) + QUERY
        reader, writer = await server.send_bytes(request_bytes)
        await read_response(reader)
        await asyncio.sleep(1.2)
        writer.write(request_bytes)
        assert (await read_response(reader))[0] == 200

    run_with_server(run_client, READ_TIMEOUT=1)
