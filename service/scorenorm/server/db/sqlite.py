"""A SQLite file in WAL mode, shared by threads and processes.

Up to version 3.51.2, a checkpoint that races a commit on another connection can lose that commit (the
WAL-reset bug in sqlite.org/wal.html). So automatic checkpoints are disabled, and explicit ones hold the
same file lock as writers.
"""

import errno
import fcntl
import itertools
import logging
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection, create_engine, event, func, make_url, select

from scorenorm.errors import Invalid, Unavailable
from scorenorm.limits import MIB
from scorenorm.server.db import sqlite_pages
from scorenorm.server.db.database import LOCK_TIMEOUT_SECONDS, POOL_SIZE, Database, convert_driver_error
from scorenorm.server.db.tables import scrub_requests

log = logging.getLogger(__name__)

MIN_SQLITE_VERSION = (3, 35)  # The first with RETURNING.
# About the size at which SQLite would checkpoint automatically. A WAL reset truncates the file to this size.
MAX_WAL_BYTES = 4 * MIB
# A step takes about 50 ms.
PAGES_PER_SCRUB_STEP = 2_000
# Longer than the polling interval of a waiting writer, so that it gets the lock between two steps.
SCRUB_PAUSE_SECONDS = 0.03
PRAGMAS = (
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS, a plain fsync leaves the data in the drive's cache.
    "foreign_keys = ON",
    "secure_delete = ON",  # Overwrite deleted rows, so that erased ids do not remain in the file.
    "wal_autocheckpoint = 0",
    f"journal_size_limit = {MAX_WAL_BYTES}",
    "cache_size = -32768",
)


class SqliteDatabase(Database):
    """A SQLite database whose writers and checkpoints are serialized by a file lock."""

    def __init__(self, url: str) -> None:
        if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
            raise Invalid(
                "invalid-setting",
                f"This Python has SQLite {sqlite3.sqlite_version}, and scorenorm needs 3.35 or later. "
                "Use a newer Python, or PostgreSQL.",
            )
        connect_args = {"timeout": LOCK_TIMEOUT_SECONDS, "isolation_level": None}
        super().__init__(
            url, create_engine(url, connect_args=connect_args, pool_size=2 * POOL_SIZE, hide_parameters=True)
        )
        event.listen(self.engine, "connect", _configure_connection)
        # SQLite resolves symbolic links to locate its sidecar files. Resolving them here too gives every
        # process the same lock file.
        self.file = Path(make_url(url).database or "").resolve()

    def read(self) -> AbstractContextManager[Connection]:
        """Return a context manager for a read transaction on one consistent snapshot."""
        # Python's driver gives reads no snapshot unless BEGIN is sent.
        return self._begin_transaction(_format_busy_timeout(LOCK_TIMEOUT_SECONDS), "BEGIN")

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Yield a connection in a write transaction, then checkpoint if the WAL exceeds `MAX_WAL_BYTES`."""
        with self._acquire_write_lock() as remaining_seconds:
            # Only another program can hold SQLite's lock at this point. BEGIN IMMEDIATE waits for it, whereas
            # upgrading a read transaction would fail without waiting.
            with self._begin_transaction(
                _format_busy_timeout(remaining_seconds), "BEGIN IMMEDIATE"
            ) as connection:
                yield connection
            if self._get_sidecar_path("wal").stat().st_size > MAX_WAL_BYTES:
                with suppress(Unavailable):  # The commit has succeeded, even if the checkpoint fails.
                    self._checkpoint("FULL", 0)

    def prepare(self) -> None:
        """Create the file if necessary, restrict it to its owner, and enable WAL mode."""
        self.file.parent.mkdir(parents=True, exist_ok=True)
        # Switching to WAL doesn't wait for other connections.
        with self._acquire_write_lock():
            if not self.file.exists():
                self.file.touch(0o600)
            # SQLite gives its sidecar files the same permissions.
            if self.file.stat().st_mode & 0o077:
                self.file.chmod(0o600)
            with self._begin_transaction("PRAGMA journal_mode = WAL"):
                pass

    def request_scrub(self, connection: Connection) -> None:
        """Add a row to `scrub_requests` in the transaction of `connection`."""
        connection.execute(scrub_requests.insert())

    def scrub(self, timeout_seconds: float = 1.0) -> None:
        """Truncate the WAL and zero the unallocated space of all pages, if a scrub was requested.

        If a reader is active for more than `timeout_seconds`, the request stays for the next call.
        """
        with suppress(Unavailable):
            with self.read() as connection:
                request_id = connection.scalar(select(func.max(scrub_requests.c.id)))
                page_size = _get_scrubbable_page_size(connection) if request_id else 0
            if not request_id or not self._truncate_log(timeout_seconds):
                return
            page_offsets = sqlite_pages.find_stale_pages(self.file, page_size) if page_size else []
            for offsets in itertools.batched(page_offsets, PAGES_PER_SCRUB_STEP, strict=False):
                if not self._zero_pages(page_size, offsets, timeout_seconds):
                    return
                time.sleep(SCRUB_PAUSE_SECONDS)
            with self.write() as connection:
                connection.execute(scrub_requests.delete().where(scrub_requests.c.id <= request_id))

    def checkpoint(self, timeout_seconds: float) -> None:
        """Move all commits into the main file, or log a warning if that fails within `timeout_seconds`."""
        with suppress(Unavailable):
            if self._truncate_log(timeout_seconds):
                return
        log.warning("another connection is active, so recent commits may remain in the -wal file")

    def copy_to(self, target: Path) -> None:
        """Write a consistent copy while the database is in use. `target` is created only on success."""
        if target.exists():
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
        with tempfile.TemporaryDirectory(prefix=f".{target.name}-", dir=target.parent) as directory:
            partial_copy = Path(directory, target.name)
            partial_copy.touch(0o600)
            with self._begin_transaction() as connection:
                connection.exec_driver_sql("VACUUM INTO ?", (str(partial_copy),))
            partial_copy.rename(target)

    def _zero_pages(self, page_size: int, offsets: Sequence[int], timeout_seconds: float) -> bool:
        """Zero the unallocated space of the pages at `offsets`, or return False if a reader prevents it."""
        with self._acquire_write_lock() as remaining_seconds:
            # A commit since the search may have copied a stale page into the log.
            if not self._checkpoint("TRUNCATE", timeout_seconds):
                return False
            # No connection may write a cached stale page back. This one drops its cache now, and the
            # others drop theirs when they see its commit, for which it adds a row and deletes it.
            with self._begin_transaction(
                _format_busy_timeout(remaining_seconds), "PRAGMA shrink_memory", "BEGIN IMMEDIATE"
            ) as connection:
                sqlite_pages.zero_unallocated_space(self.file, page_size, offsets)
                row_id = connection.scalar(scrub_requests.insert().returning(scrub_requests.c.id))
                connection.execute(scrub_requests.delete().where(scrub_requests.c.id == row_id))
        return True

    def _truncate_log(self, timeout_seconds: float) -> bool:
        with self._acquire_write_lock():
            return self._checkpoint("TRUNCATE", timeout_seconds)

    def _checkpoint(self, mode: str, timeout_seconds: float) -> bool:
        """Run a checkpoint, and return False if readers block it for more than `timeout_seconds`.

        The caller must hold the write lock.
        """
        with self._begin_transaction(_format_busy_timeout(timeout_seconds)) as connection:
            return not connection.exec_driver_sql(f"PRAGMA wal_checkpoint({mode})").scalar()

    @contextmanager
    def _acquire_write_lock(self) -> Iterator[float]:
        """Hold the file lock, and yield the part of `LOCK_TIMEOUT_SECONDS` that remains after waiting."""
        # Lock a separate file, because closing a descriptor of the database would release SQLite's locks.
        descriptor = os.open(self._get_sidecar_path("lock"), os.O_RDONLY | os.O_CREAT, 0o600)
        start_time = time.monotonic()
        try:
            while True:
                elapsed_seconds = time.monotonic() - start_time
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError as error:
                    if elapsed_seconds > LOCK_TIMEOUT_SECONDS:
                        raise convert_driver_error(error) from None
                    time.sleep(min(0.001 + elapsed_seconds / 10, 0.02))
            yield LOCK_TIMEOUT_SECONDS - elapsed_seconds
        finally:
            os.close(descriptor)

    def _get_sidecar_path(self, suffix: str) -> Path:
        return self.file.with_name(f"{self.file.name}-{suffix}")


def _get_scrubbable_page_size(connection: Connection) -> int:
    """Return the page size, or 0 if a page's first byte does not identify the b-tree pages."""
    page_size, page_count, auto_vacuum = (
        int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())
        for name in ("page_size", "page_count", "auto_vacuum")
    )
    if auto_vacuum or page_count >= sqlite_pages.MAX_PAGE_COUNT:
        log.warning("the SQLite file uses auto_vacuum or is over 128 GiB: run VACUUM to clear erased ids")
        return 0
    return page_size


def _configure_connection(connection: sqlite3.Connection, _: object) -> None:
    for pragma in PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _format_busy_timeout(seconds: float) -> str:
    """Return the statement that sets how long SQLite waits for a lock."""
    return f"PRAGMA busy_timeout = {seconds * 1000:.0f}"
