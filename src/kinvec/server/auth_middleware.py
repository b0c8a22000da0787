"""Authentication: a token, or without one, a check of the Host header."""

import base64
import hmac
import ipaddress
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from kinvec.server.responses import create_error_response

_INVALID_TOKEN_MESSAGE = (
    "The token is missing or invalid. Send it as `Authorization: Bearer TOKEN`, or as the "
    "password of HTTP Basic authentication."
)
_INVALID_HOST_MESSAGE = (
    "The Host header must be localhost or a loopback address, because the server has no token. "
    "Restart it with KINVEC_TOKEN set to accept other hosts."
)


@lru_cache(16)
def is_loopback(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback IP address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class AuthMiddleware:
    """ASGI middleware that requires `token` on every path but /health.

    Without a token it requires a loopback Host header, which prevents DNS rebinding.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, (token or "").encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, handler = dict(scope["headers"]), self._app
        if not self._token and not _is_loopback_header(headers.get(b"host", b"localhost")):
            handler = create_error_response(_INVALID_HOST_MESSAGE, 403)
        elif self._token and scope["path"] != "/health" and not self._has_valid_token(headers):
            challenge_headers = {"WWW-Authenticate": 'Basic realm="kinvec"'}
            handler = create_error_response(_INVALID_TOKEN_MESSAGE, 401, challenge_headers)
        return await handler(scope, receive, send)

    def _has_valid_token(self, headers: dict[bytes, bytes]) -> bool:
        scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
        with suppress(ValueError):
            if scheme.lower() == b"basic":
                credentials = base64.b64decode(credentials).partition(b":")[2]
        return hmac.compare_digest(credentials.strip(), self._token)


def _is_loopback_header(host_header: bytes) -> bool:
    try:
        return is_loopback(urlsplit("//" + host_header.decode()).hostname or "")
    except ValueError:
        return False
