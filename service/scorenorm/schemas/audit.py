"""Response types of the audit trail."""

from typing import Any, TypedDict


class AuditEvent(TypedDict):
    """One administrative change. It never names a user.

    `key_id` is the API key that made the change, and `subject` is the matcher or fusion that it applies to,
    if any.
    """

    id: int
    at: str
    key_id: int | None
    action: str
    subject: str | None
    detail: dict[str, Any]


class Audit(TypedDict):
    """A page of audit events, newest first. `total` counts the events on all pages."""

    total: int
    events: list[AuditEvent]
