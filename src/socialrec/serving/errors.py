"""Error responses. Each names the location of its cause, and repeats no large input."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from socialrec.api.query_arguments import ArgumentError
from socialrec.core.errors import SocialrecError
from socialrec.serving.schemas import ErrorDetail

MAX_ERROR_COUNT = 10


def build_error_response(
    status: int,
    location: Sequence[str | int],
    message: str,
    headers: Mapping[str, str] | None = None,
) -> Response:
    return _build_response(status, [{"loc": list(location), "msg": message}], headers)


async def handle_error(_request: Request, error: Exception) -> Response:
    match error:
        case RequestValidationError():
            details: list[ErrorDetail] = [
                {"loc": _find_location(detail, error.body), "msg": detail["msg"]}
                for detail in error.errors()
            ]
            # Each member of a union reports an error, and the deepest is that of the intended one.
            details.sort(key=lambda detail: -len(detail["loc"]))
            return _build_response(422, details[:MAX_ERROR_COUNT])
        case HTTPException():
            location = "path" if error.status_code in (403, 404, 405) else "body"
            return build_error_response(error.status_code, [location], error.detail, error.headers)
        case ArgumentError():
            return build_error_response(422, ["body", error.argument], error.cause)
    return build_error_response(422, ["body"], str(error))


HANDLED_ERRORS = RequestValidationError, HTTPException, SocialrecError


def _find_location(detail: Mapping[str, Any], body: Any) -> list[str | int]:
    """Return the keys and indices of a validation error, without the names of union members."""
    source, *parts = detail["loc"]
    location, value = [source], body
    for part in parts:
        keys = range(len(value)) if isinstance(value, list) and isinstance(part, int) else ()
        if part in (value if isinstance(value, dict) else keys):
            location.append(part)
            value = value[part]
    return [*location, *parts[-1:]] if detail["type"] == "missing" else location


def _build_response(
    status: int, details: list[ErrorDetail], headers: Mapping[str, str] | None = None
) -> Response:
    # ASCII escapes, because a field name in the request may contain a lone surrogate.
    return Response(json.dumps({"detail": details}), status, headers, "application/json")
