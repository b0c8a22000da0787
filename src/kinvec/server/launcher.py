"""Starts the server and its worker processes."""

import json
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kinvec.errors import InputError
from kinvec.parallel import count_available_cores
from kinvec.server.model_reloader import ModelPublisher, ModelReloader, poll_in_background
from kinvec.typing import StrPath
from kinvec.validation import check_integer, require_extra

if TYPE_CHECKING:
    from fastapi import FastAPI

_WORKER_CONFIG_VARIABLE = "KINVEC_WORKER"  # passes the version directory and the token, as JSON
_LOOPBACK_BY_WILDCARD = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
_MAX_CONNECT_ATTEMPTS = 6000
_CONNECT_INTERVAL_SECONDS = 0.05


def serve(
    path: StrPath,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    token: str | None = None,
    workers: int = 1,
    limit: int | None = None,
    encoding: str | None = None,
) -> None:
    """Serve a model over HTTP, and block until SIGINT or SIGTERM.

    The server memory-maps a verified copy of the file in the temporary directory, and reloads it
    whenever the file is replaced. If a replacement is invalid, it keeps the previous model.

    Args:
        path: A model file in any format that `kinvec.load` reads.
        host: The bind address. A non-loopback address requires a token.
        port: The TCP port. With 0, the operating system selects a free one.
        token: The token that every request but `/health` must send. The default is the environment
            variable `KINVEC_TOKEN`. Without a token, only loopback Host headers are accepted.
        workers: The number of worker processes, which share the mapped model.
        limit: Serve only the first `limit` vectors, as in `kinvec.load`.
        encoding: The character encoding of a vector file's keys, as in `kinvec.load`.

    Raises:
        MissingExtraError: A package of the extra `serve` is not installed.
        InputError: `path` is not a path, `workers` is not a positive integer, `host` requires a
            token, or the address cannot be bound.
        KinvecError: The file is not a valid model, or the temporary directory is full.
        OSError: The file cannot be read.
    """
    with require_extra("serve", "Serving"):
        import uvicorn

        from kinvec.server.app import create_app
        from kinvec.server.protocol import TimeoutProtocol

    token = _resolve_token(token, host)
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"`path` must be the path of a model file; got {type(path).__name__}. "
            "Save the model first."
        )
    worker_count, port = check_integer("workers", workers), _resolve_port(host, port)
    with _unwind_on_sigterm(), ExitStack() as exit_stack:
        temporary_directory = tempfile.TemporaryDirectory(prefix="kinvec-serve-")
        version_directory = Path(exit_stack.enter_context(temporary_directory))
        publisher = ModelPublisher(
            Path(path), version_directory, {"limit": limit, "encoding": encoding}
        )
        app: FastAPI | str
        if worker_count == 1:
            app = create_app(
                exit_stack.enter_context(closing(ModelReloader(version_directory))), token
            )
        else:
            app = f"{__name__}:{create_worker_app.__name__}"
            environment_variables = _prepare_worker_environment(
                version_directory, token, worker_count
            )
            exit_stack.enter_context(_set_default_environment(environment_variables))
        threading.Thread(target=_log_url_when_ready, args=(path, host, port), daemon=True).start()
        with poll_in_background(publisher.poll_source):
            uvicorn.run(
                app,
                factory=worker_count > 1,
                host=host,
                port=port,
                workers=worker_count,  # if omitted, uvicorn reads WEB_CONCURRENCY
                http=TimeoutProtocol,
                ws="none",
                log_level="warning",
                access_log=False,
                server_header=False,
                proxy_headers=False,
                timeout_graceful_shutdown=10,
                timeout_worker_healthcheck=60,
            )


def create_worker_app() -> "FastAPI":
    """Return the application of a worker process, configured from its environment."""
    from kinvec.server.app import create_app

    version_directory, token = json.loads(os.environ[_WORKER_CONFIG_VARIABLE])
    return create_app(ModelReloader(Path(version_directory)), token)


def _resolve_token(token: str | None, host: str) -> str:
    """Return `token` or KINVEC_TOKEN. Both may be empty only if `host` is a loopback address."""
    from kinvec.server.auth_middleware import is_loopback

    token = (token or os.environ.get("KINVEC_TOKEN", "")).strip()
    if not token and not is_loopback(host):
        raise InputError(
            f"`host={host!r}` is not a loopback address, so it requires a token. Set KINVEC_TOKEN "
            "to a long random string."
        )
    return token


def _resolve_port(host: str, port: int) -> int:
    """Return `port`, or a free port if it is 0, after checking that it can be bound."""
    address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=address_family) as listener:
            return int(listener.getsockname()[1])
    except (OSError, OverflowError, TypeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (")[0]
        raise InputError(f"Cannot listen on {host}, port {port}: {reason}.") from None


def _prepare_worker_environment(directory: Path, token: str, worker_count: int) -> dict[str, str]:
    """Create the shared metrics directory, and return the workers' environment variables."""
    metrics_directory = directory / "metrics"
    metrics_directory.mkdir()
    return {
        _WORKER_CONFIG_VARIABLE: json.dumps([str(directory), token]),
        "PROMETHEUS_MULTIPROC_DIR": str(metrics_directory),
        "OMP_NUM_THREADS": str(max(count_available_cores() // worker_count, 1)),
    }


def _log_url_when_ready(path: StrPath, host: str, port: int) -> None:
    """Log the server's URL once it accepts connections."""
    address = _LOOPBACK_BY_WILDCARD.get(host, host)
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    for _ in range(_MAX_CONNECT_ATTEMPTS):
        with suppress(OSError), socket.create_connection((address, port), timeout=1):
            logging.getLogger("kinvec").info("Serving %s at %s (API: %s/docs).", path, url, url)
            return
        time.sleep(_CONNECT_INTERVAL_SECONDS)


@contextmanager
def _set_default_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set each of `variables` that is not in the environment, for the duration of the block."""
    new_variables = {name: value for name, value in variables.items() if name not in os.environ}
    os.environ.update(new_variables)
    try:
        yield
    finally:
        for name in new_variables:
            del os.environ[name]


@contextmanager
def _unwind_on_sigterm() -> Iterator[None]:
    """Make SIGTERM raise SystemExit, since its default action would not delete the model copies."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
