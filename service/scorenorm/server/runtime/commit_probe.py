"""Detects a PostgreSQL that serves reads but confirms no commit, as when its synchronous standby is down."""

import asyncio
import time

from scorenorm.errors import DATABASE_UNAVAILABLE, Unavailable
from scorenorm.server.db.database import Database
from scorenorm.server.db.reader import AsyncReader

COMMIT_TIMEOUT_SECONDS = 2.0


class CommitProbe:
    """Runs one test commit at a time. A stalled one stays pending, and ends when the standby is back."""

    def __init__(self, database: Database, reader: AsyncReader) -> None:
        self._database = database
        self._reader = reader
        self._pending_commit: asyncio.Future[None] | None = None
        self._deadline = 0.0

    async def check_commits(self) -> None:
        """Raise `Unavailable` if commits need a standby, and a test commit is not confirmed in time."""
        if not await self._reader.has_synchronous_standbys():
            return
        if self._pending_commit is None:
            self._deadline = time.monotonic() + COMMIT_TIMEOUT_SECONDS
            self._pending_commit = asyncio.get_running_loop().run_in_executor(
                None, self._database.probe_commit
            )
            self._pending_commit.add_done_callback(self._finish_probe)
        timeout_seconds = max(self._deadline - time.monotonic(), 0)
        _, pending_futures = await asyncio.wait([self._pending_commit], timeout=timeout_seconds)
        if pending_futures:
            raise _build_stall_error()

    def require_no_stall(self) -> None:
        """Raise `Unavailable` if a test commit is overdue. Another write would only hold a connection."""
        if self._pending_commit and time.monotonic() > self._deadline:
            raise _build_stall_error()

    def _finish_probe(self, commit: asyncio.Future[None]) -> None:
        self._pending_commit = None
        if not commit.cancelled():
            # Discard the exception: a failure is not a stall, and `Database` has logged it.
            commit.exception()


def _build_stall_error() -> Unavailable:
    return Unavailable(
        DATABASE_UNAVAILABLE,
        f"PostgreSQL confirmed no commit within {COMMIT_TIMEOUT_SECONDS:g} s, most likely because its "
        "synchronous standby is down. Treat this as no decision, and retry once the standby is back.",
    )
