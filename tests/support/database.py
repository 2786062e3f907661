"""Reads the contents of a test database."""

from sqlalchemy import select

from scorenorm.server.db import tables
from scorenorm.server.db.factory import open_database


def dump_database(database_url):
    """Return all rows of all tables as one string."""
    database = open_database(database_url)
    with database.read() as connection:
        contents = repr([connection.execute(select(table)).all() for table in tables.metadata.sorted_tables])
    database.close()
    return contents
