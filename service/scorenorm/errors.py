"""The exceptions that the library, the service and the client share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

DATABASE_UNAVAILABLE = "database-unavailable"


class ScorenormError(Exception):
    """The base class of scorenorm's exceptions.

    `cause` is a stable identifier for programs. `detail` tells a person what happened and what to do.
    `where` locates the invalid input, such as its field and row.
    """

    def __init__(self, cause: str, detail: str, where: dict[str, Any] | None = None) -> None:
        super().__init__(cause, detail, where)
        self.cause = cause
        self.detail = detail
        self.where = where or {}

    def __str__(self) -> str:
        return self.detail


class Unauthorized(ScorenormError):
    """The API key is missing, revoked or expired."""


class Forbidden(ScorenormError):
    """The API key has no permission for the operation."""


class NotFound(ScorenormError):
    """The requested resource doesn't exist."""


class Conflict(ScorenormError):
    """The current state doesn't allow the operation."""


class TooLarge(ScorenormError):
    """The input exceeds a size limit."""


class Invalid(ScorenormError):
    """The input is invalid, or the scores can't support the target."""


class Busy(ScorenormError):
    """The service is at capacity. The request can be retried."""


class Unavailable(ScorenormError):
    """The service or its database can't respond. The request can be retried."""


def make_too_little_data_error(detail: str) -> Invalid:
    """Return the error for an operation that needs more scores."""
    return Invalid("too-little-data", detail)


def make_database_unavailable_error() -> Unavailable:
    """Return the error for a database that is down, locked or unresponsive."""
    return Unavailable(
        DATABASE_UNAVAILABLE,
        "The database is down, locked or not answering. Treat this as no decision, and retry shortly.",
    )


def make_field_error(field: str, problem: str) -> Invalid:
    """Return the error for an invalid `field`. `problem` is a clause without a full stop."""
    return Invalid("invalid-field", f"{field}: {problem}.", {"field": field})


@contextmanager
def prefix_errors(subject: object) -> Iterator[None]:
    """Prefix the detail of any `ScorenormError` with `subject`, such as a file name, unless it is empty."""
    try:
        yield
    except ScorenormError as error:
        if not subject:
            raise error from None
        raise type(error)(error.cause, f"{subject}: {error.detail}", error.where) from None
