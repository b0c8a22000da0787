"""Converts exceptions to HTTP error responses."""

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from kinvec.errors import KinvecError, MissingExtraError, ModelFileError, UnknownKeyError
from kinvec.server.responses import create_error_response

HANDLED_EXCEPTIONS = (KinvecError, HTTPException, RequestValidationError)
STATUS_DESCRIPTIONS = {
    400: "The model does not support this query, or the URL exceeds 64 kB.",
    401: "The token is missing or invalid.",
    403: "The Host header is not a loopback host, and the server has no token.",
    404: "A key is unknown.",
    408: "The request body timed out.",
    413: "The request body is too large.",
    422: "A field is missing, unknown or out of range.",
    501: "An optional dependency is not installed on the server.",
    503: "The request body buffer is full. Retry later.",
}

_STATUS_BY_EXCEPTION = {UnknownKeyError: 404, MissingExtraError: 501, ModelFileError: 500}
# An error's location includes its source and the union members that pydantic tried.
_OMITTED_LOCATION_PARTS = ("body", "int", "constrained-str")
_MAX_FIELD_NAME_LENGTH = 60


async def handle_exception(request: Request, error: Exception) -> Response:
    """Return the error response for `error`, an instance of one of `HANDLED_EXCEPTIONS`."""
    if isinstance(error, HTTPException):
        return create_error_response(error.detail, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        return create_error_response(_format_validation_error(error), 422)
    for exception_type, status_code in _STATUS_BY_EXCEPTION.items():
        if isinstance(error, exception_type):
            return create_error_response(error, status_code)
    return create_error_response(error, 400)


def _format_validation_error(error: RequestValidationError) -> str:
    """Return the field path and the message of the first violation in `error`."""
    violation = error.errors()[0]
    if isinstance(violation.get("input"), bytes) and violation["loc"] == ("body",):
        return "The request body must be JSON, with `Content-Type: application/json`."
    field_path = ".".join(
        str(part)[:_MAX_FIELD_NAME_LENGTH]
        for part in violation["loc"]
        if part not in _OMITTED_LOCATION_PARTS
    )
    return f"{field_path or 'Invalid query'}: {violation['msg'].removeprefix('Value error, ')}."
