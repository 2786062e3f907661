"""Selects the database implementation for a URL."""

from scorenorm.server.db.database import Database
from scorenorm.server.db.sqlite import SqliteDatabase
from scorenorm.server.settings import SQLITE_URL_PREFIX
lazy from scorenorm.server.db.postgres import PostgresDatabase


def open_database(url: str) -> Database:
    """Return the SQLite or PostgreSQL database at `url`. It connects on first use."""
    if url.startswith(SQLITE_URL_PREFIX):
        return SqliteDatabase(url)
    return PostgresDatabase(url)
