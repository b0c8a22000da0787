"""The GET route of each endpoint, which takes a query's fields from the URL.

GET requests bypass FastAPI's router and query models. Those cost too much throughput; see
docs/architecture.md. The routes are still registered, for the OpenAPI description.
"""

from collections.abc import Awaitable, Callable, Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from pydantic.json_schema import JsonSchemaValue
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from kinvec.server.error_handling import HANDLED_EXCEPTIONS, handle_exception
from kinvec.server.query_routes import Endpoint

type GetHandler = Callable[[Request], Awaitable[Response]]


class DirectGetMiddleware:
    """ASGI middleware that dispatches a GET request to the handler of its path, if there is one."""

    def __init__(self, app: ASGIApp, handler_by_path: Mapping[str, GetHandler]) -> None:
        self._app, self._handler_by_path = app, handler_by_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._handler_by_path.get(scope["path"]) if scope.get("method") == "GET" else None
        if handler is None:
            return await self._app(scope, receive, send)
        request = Request(scope)
        try:
            response = await handler(request)
        except HANDLED_EXCEPTIONS as error:
            response = await handle_exception(request, error)
        return await response(scope, receive, send)


def add_get_route(app: FastAPI, endpoint: Endpoint) -> GetHandler:
    """Add the route that takes one query in the URL, and return its handler."""
    query_class = endpoint.query_class
    body_schema = query_class.model_json_schema()
    schema_by_field = {
        name: _to_url_schema(body_schema["properties"][name]) for name in query_class.url_fields
    }
    list_fields = {name for name, schema in schema_by_field.items() if schema["type"] == "array"}

    async def get_query(request: Request) -> Response:
        scalar_values: dict[str, str] = {}
        list_values: dict[str, list[str]] = {}
        for name, value in request.query_params.multi_items():
            if name in list_fields:
                list_values.setdefault(name, []).append(value)
            elif name in scalar_values or name not in schema_by_field:
                raise HTTPException(
                    422,
                    f"The URL parameter {name!r:.60} is unknown or repeated; expected one of "
                    f"{', '.join(schema_by_field)}.",
                )
            else:
                scalar_values[name] = value
        try:
            query = query_class.model_validate(scalar_values | list_values, strict=False)
        except ValidationError as error:
            raise RequestValidationError(error.errors()) from None
        return await endpoint.handle_query(query)

    required_fields = body_schema.get("required", ())
    parameters = [
        {"name": name, "in": "query", "required": name in required_fields, "schema": schema}
        for name, schema in schema_by_field.items()
    ]
    app.get(
        f"/{endpoint.name}",
        openapi_extra={"parameters": parameters},
        response_model=query_class.response_model,
        summary=query_class.__doc__,
        tags=[endpoint.name],
    )(get_query)
    return get_query


def _to_url_schema(schema: JsonSchemaValue) -> JsonSchemaValue:
    """Reduce each union in `schema` to its first member: a URL has no null, basket or int key."""
    url_schema = {
        name: value for name, value in schema.items() if name != "anyOf" and value is not None
    }
    url_schema |= schema.get("anyOf", [{}])[0]
    if "items" in url_schema:
        url_schema["items"] = _to_url_schema(url_schema["items"])
    return url_schema
