"""Stores audit events. An event is written in the transaction of its change, and never has a user id."""

import time
from typing import Any

import msgspec
from sqlalchemy import Connection, func, select

from scorenorm.schemas.audit import Audit
from scorenorm.server.db.tables import audit
from scorenorm.server.db.timestamps import format_timestamp


def add_event(
    connection: Connection, actor: int | None, action: str, subject: str | None, /, **detail: Any
) -> None:
    """Record `action` on `subject`. `actor` is the caller's key id, or None if there is no API request."""
    values = {
        "key_id": actor,
        "action": action,
        "subject": subject,
        "detail": msgspec.json.encode(detail).decode(),
    }
    connection.execute(audit.insert(), {**values, "at": time.time()})


def list_events(connection: Connection, limit: int, offset: int) -> Audit:
    """Return a page of events, newest first, and the total number of events."""
    rows = connection.execute(select(audit).order_by(audit.c.id.desc()).limit(limit).offset(offset))
    return {
        "total": connection.scalar(select(func.count()).select_from(audit)) or 0,
        "events": [
            {
                "id": row.id,
                "at": format_timestamp(row.at),
                "key_id": row.key_id,
                "action": row.action,
                "subject": row.subject,
                "detail": msgspec.json.decode(row.detail),
            }
            for row in rows
        ],
    }
