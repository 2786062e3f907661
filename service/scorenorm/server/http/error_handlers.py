"""Converts all exceptions to problem responses (RFC 9457)."""

import asyncio
import logging
from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from scorenorm.data.validation import convert_validation_error
from scorenorm.errors import Invalid, ScorenormError, Unavailable
from scorenorm.schemas.problems import STATUS_BY_ERROR, TYPE_PREFIX

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "2"},
    503: {"Retry-After": "2"},
}
ROUTING_PROBLEMS = {
    404: ("no-such-path", "There is no endpoint at this path. /docs lists the endpoints."),
    405: ("method-not-allowed", "This path does not allow this method. /docs lists the endpoints."),
}


def convert_to_response(error: BaseException, request_id: str) -> Response:
    """Return the problem response for `error`. An unexpected error is logged with `request_id`."""
    if isinstance(error, HTTPException):
        if isinstance(error.__cause__, ScorenormError | ClientDisconnect):
            # FastAPI wraps any exception that reading a body raises.
            return convert_to_response(error.__cause__, request_id)
        cause, detail = ROUTING_PROBLEMS.get(error.status_code, ("bad-request", error.detail))
        return build_response(error.status_code, ScorenormError(cause, detail), error.headers)
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        error = convert_validation_error({**first_error, "loc": first_error["loc"][1:]})
    elif isinstance(error, asyncio.CancelledError):
        error = Unavailable("stopping", "The service stopped before it could finish. Retry.")
    elif isinstance(error, ClientDisconnect):
        error = Invalid("body-cut-short", "The body ended early, and nothing was stored. Send it again.")
    if not isinstance(error, ScorenormError):
        log.error("unexpected error", exc_info=error, extra={"fields": {"request_id": request_id}})
        error = ScorenormError(
            "internal-error",
            f"The service failed. Its log has the details, under the request id {request_id}.",
        )
    status = STATUS_BY_ERROR.get(type(error), 500)
    return build_response(status, error, HEADERS_BY_STATUS.get(status))


def build_response(status: int, error: ScorenormError, headers: Mapping[str, str] | None) -> Response:
    """Return the problem document for `error`."""
    document = {
        "type": TYPE_PREFIX + error.cause,
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": error.detail,
        **error.where,
    }
    return Response(msgspec.json.encode(document), status, headers, MEDIA_TYPE)
