"""Runs the queries of the decision path on PostgreSQL, as prepared statements on one connection.

It uses psycopg's libpq layer. An async cursor would add a third to a decision's latency, and cannot cancel a
query unless the server responds.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

from scorenorm.schemas.systems import Kind
from scorenorm.server.db import postgres
from scorenorm.server.db.database import convert_driver_error
from scorenorm.server.db.reader import (
    DEFINITION_SQL,
    SCORE_BLOCKS_SQL,
    AsyncReader,
    ProfileLookup,
    ResultRows,
)

QUERY_TIMEOUT_SECONDS = 3.0
# Plan each statement once, with index scans, even if the tables are small when it is prepared.
_PLANNER_SETTINGS_SQL = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET jit = off"

# OFFSET 0 forces one index lookup per user, even if the table's statistics are outdated after an import.
_PROFILES_SQL = f"""
SELECT lookup_rows.* FROM systems s JOIN members m ON m.system_id = s.id CROSS JOIN LATERAL (
    SELECT NULL::int, {DEFINITION_SQL}, NULL::bytea FROM systems x WHERE x.id = m.matcher_id
    UNION ALL
    SELECT m.position, p.* FROM json_array_elements_text($3::json) requested_id CROSS JOIN LATERAL (
        SELECT user_id, moments FROM profiles
        WHERE matcher_id = m.matcher_id AND user_id = requested_id OFFSET 0
    ) p
    UNION ALL
    SELECT NULL, user_id, reason::bytea FROM (
        SELECT * FROM locks WHERE EXISTS (SELECT FROM locks) AND system_id IN (s.id, m.matcher_id)
        AND user_id = ANY(ARRAY(SELECT json_array_elements_text($3::json))) OFFSET 0
    ) l WHERE until > $4::float8
) lookup_rows WHERE s.kind = $1 AND s.name = $2
"""


class PostgresReader(AsyncReader):
    """A reader that also tracks the primary for its worker process.

    It calls `on_primary_change` with the address of each new primary, including the first.
    """

    def __init__(self, url: str, on_primary_change: Callable[[str], None]) -> None:
        self._url = url
        self._on_primary_change = on_primary_change
        self._primary: postgres.Primary | None = None
        self._connection: psycopg.Connection[Any] | None = None
        self._connect_task: asyncio.Task[None] | None = None
        self._statement_names: dict[str, bytes] = {}
        self._transformer = Transformer()
        self._query_lock = asyncio.Lock()

    async def fetch_profiles(self, kind: Kind, name: str, user_ids: Sequence[str]) -> ProfileLookup | None:
        """Return the system's definition and the users' profiles and locks, or None if it doesn't exist."""
        parameters = [kind.encode(), name.encode(), msgspec.json.encode(user_ids), b"%f" % time.time()]
        return ProfileLookup.from_rows(await self._run_query(_PROFILES_SQL, parameters))

    async def fetch_score_blocks(self, matcher: str, user_ids: Sequence[str]) -> ResultRows:
        """Return a (user id, records) row for each score block of `user_ids`."""
        statement = SCORE_BLOCKS_SQL.format(
            user_condition="= ANY(ARRAY(SELECT json_array_elements_text(?::json)))"
        )
        return await self.fetch_rows(statement, matcher, msgspec.json.encode(user_ids).decode())

    async def fetch_rows(self, statement: str, *parameters: Any) -> ResultRows:
        """Return the rows of `statement`, after converting its `?` placeholders to `$1`, `$2` and so on."""
        numbered_statement = statement.replace("?", "${}").format(*range(1, len(parameters) + 1))
        return await self._run_query(
            numbered_statement, [str(parameter).encode() for parameter in parameters]
        )

    async def has_synchronous_standbys(self) -> bool:
        """Return whether `synchronous_standby_names` is set."""
        rows = await self.fetch_rows("SELECT current_setting('synchronous_standby_names')")
        return bool(rows[0][0])

    async def close(self) -> None:
        """Close the connection. The next query opens a new one."""
        connection = self._connection
        self._connection = None
        self._statement_names = {}
        if connection:
            connection.close()

    async def _run_query(self, statement: str, parameters: list[bytes]) -> ResultRows:
        """Return the rows of `statement`, reconnecting if necessary. Raise `Unavailable` on failure."""
        try:
            async with asyncio.timeout(QUERY_TIMEOUT_SECONDS), self._query_lock:
                if self._connection:
                    # A connection from before a restart fails immediately, although the server may be up.
                    with contextlib.suppress(psycopg.OperationalError):
                        return await self._execute_prepared(statement, parameters)
                if not self._connect_task or self._connect_task.done():
                    self._connect_task = asyncio.create_task(self._connect())
                    self._connect_task.add_done_callback(_discard_exception)
                # If this query times out first, the task continues, and the next query uses its connection.
                await asyncio.shield(self._connect_task)
                return await self._execute_prepared(statement, parameters)
        except (psycopg.Error, TimeoutError) as error:
            raise convert_driver_error(error) from error

    async def _connect(self) -> None:
        min_timeline = self._primary.timeline if self._primary else ""
        self._connection, primary = await asyncio.to_thread(
            postgres.connect_to_primary, self._url, _PLANNER_SETTINGS_SQL, min_timeline
        )
        if primary != self._primary:
            self._primary = primary
            self._on_primary_change(primary.address)

    async def _execute_prepared(self, statement: str, parameters: list[bytes]) -> ResultRows:
        assert self._connection
        try:
            pgconn = self._connection.pgconn
            if statement not in self._statement_names:
                self._statement_names[statement] = b"lookup%d" % len(self._statement_names)
                pgconn.send_prepare(self._statement_names[statement], statement.encode())
                await _receive_result(pgconn)
            pgconn.send_query_prepared(
                self._statement_names[statement], parameters, result_format=pq.Format.BINARY
            )
            result = await _receive_result(pgconn)
        except BaseException:
            # The result may still arrive, and must not be read as the result of the next query.
            await self.close()
            raise
        self._transformer.set_pgresult(result)
        return self._transformer.load_rows(0, result.ntuples, tuple)


def _discard_exception(task: asyncio.Task[None]) -> None:
    """Retrieve the exception of `task`, so that asyncio does not log it if no query is waiting."""
    if not task.cancelled():
        task.exception()


async def _receive_result(pgconn: pq.abc.PGconn) -> pq.abc.PGresult:
    """Finish sending the pending command, and return its result or raise its error."""
    loop = asyncio.get_running_loop()
    results = []
    while pgconn.flush():
        await _wait_for_socket(pgconn.socket, loop.add_writer, loop.remove_writer)
    while True:
        while pgconn.is_busy():
            await _wait_for_socket(pgconn.socket, loop.add_reader, loop.remove_reader)
            pgconn.consume_input()
        if (result := pgconn.get_result()) is None:
            break
        results.append(result)
    if results[0].status not in (pq.ExecStatus.TUPLES_OK, pq.ExecStatus.COMMAND_OK):
        raise psycopg.errors.error_from_result(results[0])
    return results[0]


async def _wait_for_socket(
    socket: int, add_callback: Callable[..., object], remove_callback: Callable[[int], object]
) -> None:
    ready_event = asyncio.Event()
    add_callback(socket, ready_event.set)
    try:
        await ready_event.wait()
    finally:
        remove_callback(socket)
