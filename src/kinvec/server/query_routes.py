"""Batched execution of each endpoint's queries, and its two POST routes."""

import asyncio
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Annotated

from fastapi import FastAPI, Response
from pydantic import create_model
from starlette.exceptions import HTTPException

from kinvec.errors import KinvecError
from kinvec.model.model import Model
from kinvec.server import limits
from kinvec.server.model_reloader import ModelReloader
from kinvec.server.queries import Query, RequestBody, create_length_constraint
from kinvec.server.request_batcher import RequestBatcher
from kinvec.server.responses import (
    ErrorResponse,
    JsonObject,
    create_error_body,
    create_json_response,
)

_BATCH_SUMMARY = "Execute a list of queries, in order. An unknown key is listed under `ignored`."


class Endpoint:
    """Executes the queries of `query_class`, at the path `/name`, on the latest model."""

    def __init__(self, name: str, query_class: type[Query], reloader: ModelReloader) -> None:
        self.name, self.query_class, self._reloader = name, query_class, reloader
        self._get_batcher = cache(self._create_batcher)
        self._suggestion_lock = asyncio.Lock()

    async def handle_query(self, query: Query) -> Response:
        """Return the response to `query`, which is batched with concurrent queries."""
        result = await self._get_batcher(query.is_fast, query.input_field).submit_query(query)
        if isinstance(result, Exception):
            raise result
        unknown_keys = result.get("ignored")
        if unknown_keys and query.requires_known_keys and isinstance(unknown_keys, list):
            raise await self._create_unknown_key_error(query, unknown_keys[0])
        return create_json_response(result)

    async def handle_batch(self, queries: Sequence[Query]) -> Response:
        """Return a response with a result or an error for each of `queries`."""
        hit_count = sum(query.max_hit_count for query in queries)
        _check_batch_total("hits", hit_count, limits.MAX_BATCH_HITS)
        image_count = sum(query.image_count for query in queries)
        _check_batch_total("images", image_count, limits.MAX_IMAGES)
        return await asyncio.to_thread(self._create_batch_response, queries)

    def _create_batcher(
        self, is_fast: bool, input_field: str
    ) -> RequestBatcher[Query, JsonObject | KinvecError]:
        """Return the batcher for queries with `is_fast` and `input_field`.

        Each combination has a separate queue, so that slow queries do not delay fast ones.
        """
        return RequestBatcher(
            lambda queries: _execute_queries(self._reloader.model, queries), allow_inline=is_fast
        )

    async def _create_unknown_key_error(self, query: Query, key: str) -> KinvecError:
        """Return the error for the unknown `key` of `query`, with spelling suggestions.

        The search for suggestions scans all keys, so it is skipped while another is running.
        """
        model = self._reloader.model
        if self._suggestion_lock.locked():
            return query.create_unknown_key_error(model, key, suggest=False)
        async with self._suggestion_lock:
            return await asyncio.to_thread(query.create_unknown_key_error, model, key, suggest=True)

    def _create_batch_response(self, queries: Sequence[Query]) -> Response:
        results = [
            create_error_body(result) if isinstance(result, Exception) else result
            for result in _execute_queries(self._reloader.model, queries)
        ]
        return create_json_response({"results": results})


def _execute_queries(model: Model, queries: Sequence[Query]) -> list[JsonObject | KinvecError]:
    """Return a response body or an error for each of `queries`, which are of one class."""
    if len(queries) == 1:
        return _execute_group(model, queries)
    indices_by_batch_key: dict[Hashable, list[int]] = {}
    for index, query in enumerate(queries):
        indices_by_batch_key.setdefault(query.batch_key, []).append(index)
    result_by_index: dict[int, JsonObject | KinvecError] = {}
    for indices in indices_by_batch_key.values():
        group_results = _execute_group(model, [queries[index] for index in indices])
        result_by_index.update(zip(indices, group_results, strict=True))
    return [result_by_index[index] for index in range(len(queries))]


def _execute_group(model: Model, queries: Sequence[Query]) -> list[JsonObject | KinvecError]:
    """Return a response body or an error for each of `queries`, executed in one call.

    After an error, each query is retried separately, so that only invalid queries fail.
    """
    try:
        return list(queries[0].execute_batch(model, queries))
    except KinvecError as error:
        if len(queries) == 1:
            return [error]
        return [_execute_group(model, [query])[0] for query in queries]


def _check_batch_total(unit: str, total: int, max_total: int) -> None:
    if total > max_total:
        raise HTTPException(422, f"A batch must have at most {max_total:,} {unit}; got {total:,}.")


def add_post_route(app: FastAPI, endpoint: Endpoint) -> None:
    """Add the route that takes one query as a JSON body."""

    async def post_query(query: Query) -> Response:
        return await endpoint.handle_query(query)

    post_query.__annotations__["query"] = endpoint.query_class  # FastAPI validates against this
    app.post(
        f"/{endpoint.name}",
        response_model=endpoint.query_class.response_model,
        summary=endpoint.query_class.__doc__,
        tags=[endpoint.name],
    )(post_query)


class _BatchBody(RequestBody):
    queries: list[Query]


def add_batch_route(app: FastAPI, endpoint: Endpoint) -> None:
    """Add the route that takes a list of queries as a JSON body."""
    query_class = endpoint.query_class
    result_type = query_class.response_model | ErrorResponse
    query_list = Annotated[list[query_class], create_length_constraint(limits.MAX_BATCH_QUERIES)]  # type: ignore[valid-type]
    result_list = list[result_type]  # type: ignore[valid-type]

    async def post_batch(body: _BatchBody) -> Response:
        return await endpoint.handle_batch(body.queries)

    post_batch.__annotations__["body"] = create_model(
        f"{query_class.__name__}Batch", __base__=_BatchBody, queries=query_list
    )
    app.post(
        f"/{endpoint.name}/batch",
        response_model=create_model(f"{query_class.__name__}Results", results=result_list),
        summary=_BATCH_SUMMARY,
        tags=[endpoint.name],
    )(post_batch)
