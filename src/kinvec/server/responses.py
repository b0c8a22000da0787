"""The response schemas of the OpenAPI description, and JSON encoding."""

import json
from collections.abc import Mapping

from fastapi import Response
from pydantic import BaseModel, Field

from kinvec.errors import UnknownKeyError

type JsonObject = Mapping[str, object]

_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


class Hit(BaseModel):
    """One result of a top-k query."""

    key: str
    score: float
    label: str | None = None
    count: int | None = Field(None, description="number of baskets with this item and the query")
    reasons: list[str] | None = Field(
        None, description="history items that contribute most to the score"
    )
    fallback: bool = Field(False, description="whether the item is a popularity fallback")
    terms: list[str] | None = Field(
        None, description="highest-weighted terms shared with the query"
    )


class HitsResponse(BaseModel):
    """Up to k results in ranked order, without padding."""

    hits: list[Hit]
    ignored: list[str] = Field(description="query keys that are not in the model")


class ScoreResponse(BaseModel):
    """A cosine similarity or a predicted rating."""

    score: float | None
    ignored: list[str] | None = Field(None, description="unknown keys; only in a batch")


class VectorResponse(BaseModel):
    """The embedding of a key."""

    key: str
    vector: list[float] | None
    ignored: list[str] | None = Field(None, description="the unknown key; only in a batch")


class HealthResponse(BaseModel):
    """The status of the server, and the size of its model."""

    status: str
    keys: int
    dim: int
    loaded: float = Field(description="Unix time at which the model was loaded")
    refused: bool = Field(
        description="whether the current file was rejected, so that the previous model is served"
    )


class ErrorResponse(BaseModel):
    """An error message."""

    error: str
    suggestions: list[str] = Field(description="known keys with a spelling like the unknown key's")


def create_json_response(
    content: object, status_code: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """Encode `content` as JSON. A lone surrogate, which UTF-8 cannot encode, is escaped."""
    body = _ENCODER.encode(content).encode(errors="backslashreplace")
    return Response(body, status_code, headers, "application/json")


def create_error_body(error: Exception | str) -> JsonObject:
    """Return the content of the `ErrorResponse` for `error`."""
    suggestions = error.suggestions if isinstance(error, UnknownKeyError) else []
    return {"error": str(error), "suggestions": suggestions}


def create_error_response(
    error: Exception | str, status_code: int, headers: Mapping[str, str] | None = None
) -> Response:
    """Return an `ErrorResponse` for `error`, with `status_code`."""
    return create_json_response(create_error_body(error), status_code, headers)
