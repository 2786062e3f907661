"""The transaction interface that SQLite and PostgreSQL share."""

import logging
import os
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from sqlalchemy import Connection, Engine, exc, func, select

from scorenorm.errors import Unavailable, make_database_unavailable_error
from scorenorm.server.db import tables

log = logging.getLogger(__name__)

POOL_SIZE = 8
# Longer than the largest import holds a write lock.
LOCK_TIMEOUT_SECONDS = 30
DATABASE_FULL = "database-full"
_ADMINISTRATION_LOCK_ID = 0x73636F72
_POSTGRES_DISK_FULL = "53100"
_SQLITE_WRITE_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR")


class Database(ABC):
    """A connection pool that provides read and write transactions."""

    def __init__(self, url: str, engine: Engine) -> None:
        self.url = url
        self.engine = engine

    @abstractmethod
    def read(self) -> AbstractContextManager[Connection]:
        """Return a context manager for a read transaction on one consistent snapshot."""

    @abstractmethod
    def write(self) -> AbstractContextManager[Connection]:
        """Return a context manager for a transaction that commits durably on exit, or rolls back on error."""

    def prepare(self) -> None:  # noqa: B027
        """Do any setup that is required before tables can be created."""

    def request_scrub(self, connection: Connection) -> None:  # noqa: B027
        """Record that this transaction deletes personal data, so that `scrub` removes stale copies."""

    def scrub(self, timeout_seconds: float = 1.0) -> None:  # noqa: B027
        """Remove stale copies of deleted rows from the database's files, if a scrub was requested.

        If a reader is active for more than `timeout_seconds`, the request stays for the next call.
        """

    def checkpoint(self, timeout_seconds: float) -> None:  # noqa: B027
        """Move all commits into the database's main file."""

    def probe_disk_space(self) -> None:
        """Write 64 KiB to the table `scratch`. Raise `Unavailable` if that fails."""
        with self.write() as connection:
            connection.execute(tables.scratch.delete())
            connection.execute(tables.scratch.insert(), {"filler": os.urandom(65_536)})

    def probe_commit(self) -> None:
        """Commit a transaction that writes to the log and leaves no row."""
        with self.write() as connection:
            connection.execute(tables.scratch.insert(), {"filler": b""})
            connection.execute(tables.scratch.delete().where(tables.scratch.c.filler == b""))

    def close(self) -> None:
        """Close the pool's connections."""
        self.engine.dispose()

    @contextmanager
    def _begin_transaction(self, *initial_statements: str) -> Iterator[Connection]:
        """Yield a connection in a transaction, and convert transient driver errors to `Unavailable`."""
        try:
            with self.engine.begin() as connection:
                for statement in initial_statements:
                    connection.exec_driver_sql(statement)
                yield connection
        except exc.DataError, exc.IntegrityError, exc.ProgrammingError:
            raise  # A retry would fail in the same way.
        except (exc.DBAPIError, exc.TimeoutError) as error:
            raise convert_driver_error(getattr(error, "orig", error)) from error


def convert_driver_error(error: BaseException) -> Unavailable:
    """Log a driver's `error`, and return the `Unavailable` error to raise for it.

    Only the error's type and code are logged, because its message can contain user ids.
    """
    code = getattr(error, "sqlstate", None) or getattr(error, "sqlite_errorname", None)
    log.warning("database failure: %s %s", type(error).__name__, code or "")
    is_sqlite_write_error = isinstance(error, sqlite3.Error) and str(code).startswith(_SQLITE_WRITE_ERRORS)
    if is_sqlite_write_error or code == _POSTGRES_DISK_FULL:
        return make_database_full_error()
    return make_database_unavailable_error()


def make_database_full_error() -> Unavailable:
    """Return the error for a database that has no disk space left."""
    return Unavailable(
        DATABASE_FULL,
        "The database can't be written to, most likely because its disk is full. Free some disk space.",
    )


def lock_administration(connection: Connection) -> None:
    """Serialize changes to the schema, keys and system definitions, until the transaction ends.

    SQLite needs no lock, because it already serializes all writers.
    """
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_ADMINISTRATION_LOCK_ID)))
