"""Assembles the FastAPI application from its routes and middleware."""

import gc
import threading
import weakref
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST

from kinvec import __version__
from kinvec.model.model import Model
from kinvec.server.auth_middleware import AuthMiddleware
from kinvec.server.body_limiter import BodyLimiter
from kinvec.server.error_handling import HANDLED_EXCEPTIONS, STATUS_DESCRIPTIONS, handle_exception
from kinvec.server.get_routes import DirectGetMiddleware, add_get_route
from kinvec.server.metrics import LatencyMiddleware, ServerMetrics
from kinvec.server.model_reloader import ModelReloader, poll_in_background
from kinvec.server.queries import QUERY_CLASS_BY_ENDPOINT
from kinvec.server.query_routes import Endpoint, add_batch_route, add_post_route
from kinvec.server.responses import ErrorResponse, HealthResponse, create_json_response


def create_app(reloader: ModelReloader, token: str | None) -> FastAPI:
    """Return one worker's application, which serves `reloader.model` and requires any `token`."""
    app, metrics = _create_base_app(reloader), ServerMetrics(reloader)
    endpoints = [
        Endpoint(name, query_class, reloader)
        for name, query_class in QUERY_CLASS_BY_ENDPOINT.items()
    ]
    handler_by_path = {}
    for endpoint in endpoints:
        if endpoint.query_class.url_fields:
            handler_by_path[f"/{endpoint.name}"] = add_get_route(app, endpoint)
        add_post_route(app, endpoint)
    for endpoint in endpoints:
        add_batch_route(app, endpoint)
    _add_status_routes(app, reloader, metrics)
    _add_explorer_route(app, reloader)
    for exception_type in HANDLED_EXCEPTIONS:
        app.add_exception_handler(exception_type, handle_exception)
    route_paths = {getattr(route, "path", "") for route in app.routes}
    # The middleware that is added last receives a request first.
    app.add_middleware(BodyLimiter)
    app.add_middleware(DirectGetMiddleware, handler_by_path=handler_by_path)
    app.add_middleware(AuthMiddleware, token=token)
    app.add_middleware(LatencyMiddleware, metrics=metrics, route_paths=route_paths)
    if token:
        _add_security_scheme(app)
    return app


def _create_base_app(reloader: ModelReloader) -> FastAPI:
    """Return an application without routes, which reloads the model in the background."""

    @asynccontextmanager
    async def poll_model_versions(app: FastAPI) -> AsyncIterator[None]:
        reloader.poll_versions()  # the file may have been replaced while this worker started
        gc.freeze()  # a full collection would traverse Numba's objects and block all requests
        with poll_in_background(reloader.poll_versions):
            yield

    error_responses: dict[int, dict[str, object]] = {
        status_code: {"model": ErrorResponse, "description": description}
        for status_code, description in STATUS_DESCRIPTIONS.items()
    }
    error_responses[400]["content"] = {"text/plain": {}}  # uvicorn's own 400 is not JSON
    return FastAPIOffline(  # a Swagger UI script from a CDN would have access to the token
        title="kinvec",
        version=__version__,
        description="Each endpoint takes one query, and `/ENDPOINT/batch` takes a list of queries.",
        lifespan=poll_model_versions,
        redoc_url=None,
        responses=error_responses,
    )


def _add_status_routes(app: FastAPI, reloader: ModelReloader, metrics: ServerMetrics) -> None:
    @app.get("/health", response_model=HealthResponse, tags=["server"])
    async def get_health() -> Response:
        """Get the server's status. This route requires no authentication."""
        return create_json_response(reloader.get_health())

    @app.get("/info", response_model=dict[str, object], tags=["server"])
    async def get_info() -> Response:
        """Get the model's size, hyperparameters and training statistics."""
        return create_json_response(reloader.model.info)

    @app.get("/metrics", response_class=Response, tags=["server"])
    def get_metrics() -> Response:
        """Get request latencies and model gauges in the Prometheus text format."""
        return Response(metrics.render_metrics(), media_type=CONTENT_TYPE_LATEST)


def _add_explorer_route(app: FastAPI, reloader: ModelReloader) -> None:
    html_by_model: weakref.WeakKeyDictionary[Model, str] = weakref.WeakKeyDictionary()
    render_lock = threading.Lock()

    @app.get("/", include_in_schema=False)
    def get_explorer() -> Response:
        from kinvec.visualization.explore import render_page

        with render_lock:
            if (model := reloader.model) not in html_by_model:
                html_by_model[model] = render_page(model, is_served=True)
            return HTMLResponse(html_by_model[model])


def _add_security_scheme(app: FastAPI) -> None:
    """Declare bearer authentication for every route but /health in the OpenAPI description."""
    schema = app.openapi()
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"token": []}]
    schema["paths"]["/health"]["get"]["security"] = []
