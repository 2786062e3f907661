"""The problem document (RFC 9457), and the HTTP status of each error class."""

from typing import NotRequired, TypedDict

from scorenorm import errors

TYPE_PREFIX = "urn:scorenorm:problem:"
STATUS_BY_ERROR: dict[type[errors.ScorenormError], int] = {
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.Invalid: 422,
    errors.Busy: 429,
    errors.Unavailable: 503,
}


class Problem(TypedDict):
    """An error response, as an RFC 9457 problem document.

    `type` is a stable identifier, and `detail` gives the cause and the remedy. `field`, `row` and `line`
    locate the error: `row` is a 0-based index in a JSON list, and `line` is a 1-based line number in a file.
    """

    type: str
    title: str
    status: int
    detail: str
    field: NotRequired[str]
    row: NotRequired[int]
    line: NotRequired[int]
