"""Reads the audit trail."""

from scorenorm.schemas.audit import Audit
from scorenorm.server.audit import repository as audit_repository
from scorenorm.server.db.database import Database


def list_events(database: Database, limit: int, offset: int) -> Audit:
    """Return a page of events, newest first, and the total number of events."""
    with database.read() as connection:
        return audit_repository.list_events(connection, limit, offset)
