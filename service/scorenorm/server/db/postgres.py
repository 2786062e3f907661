"""The PostgreSQL database. Every connection goes to the primary, and only libpq parses the URL."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, NamedTuple

import psycopg
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict, make_conninfo
from sqlalchemy import Connection, create_engine

from scorenorm.errors import Invalid
from scorenorm.server.db.database import LOCK_TIMEOUT_SECONDS, POOL_SIZE, Database

# The URL can override these. `connect_timeout` is shorter than a decision's query timeout, so that an
# unresponsive host does not make decisions fail.
DEFAULT_PARAMETERS: dict[str, Any] = {"connect_timeout": 2, "tcp_user_timeout": 10_000, "keepalives_idle": 10}
# The URL cannot override these. A lagging standby would keep accepting users after their erasure.
REQUIRED_PARAMETERS = {"target_session_attrs": "read-write", "client_encoding": "utf8"}
# These override the database's defaults:
# - Writers lock a row and then read the latest data, and they respond only after a durable commit.
# - A service replica that disappears during a write must not keep its matcher locked.
# - Plans are not cached, because a plan for a small table takes minutes after a large import.
SESSION_SETUP_SQL = f"""
SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
SET lock_timeout = '{LOCK_TIMEOUT_SECONDS}s';
SET idle_in_transaction_session_timeout = '10min';
SET plan_cache_mode = force_custom_plan;
"""

# A Unix socket, a host name or an IPv6 address.
_HOST_PATTERN = re.compile(r"[/@].*|[^@:]*|[^@]*:[^@]*:[^@]*")

PostgresConnection = psycopg.Connection[Any]


class Primary(NamedTuple):
    """The identity of a primary server.

    `address` is a connection string for this host alone. `start_time` distinguishes servers that use the same
    address one after another. `timeline` is the WAL timeline in hexadecimal, or empty if it was not read.
    """

    address: str
    start_time: datetime
    timeline: str


class PostgresDatabase(Database):
    """A pool of connections to the primary among the URL's hosts."""

    def __init__(self, url: str) -> None:
        _parse_url(url)  # Reject an invalid URL before the first connection.
        engine = create_engine(
            "postgresql+psycopg://",
            creator=lambda: connect_to_primary(url)[0],
            pool_size=POOL_SIZE,
            pool_pre_ping=True,
            hide_parameters=True,
        )
        super().__init__(url, engine)

    def read(self) -> AbstractContextManager[Connection]:
        """Return a context manager for a read-only REPEATABLE READ transaction."""
        return self._begin_transaction("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    def write(self) -> AbstractContextManager[Connection]:
        """Return a context manager for a READ COMMITTED transaction."""
        return self._begin_transaction()


def connect_to_primary(
    url: str, setup_sql: str = "", min_timeline: str = ""
) -> tuple[PostgresConnection, Primary]:
    """Connect to the writable host with the newest timeline, and run `setup_sql` on the connection.

    All hosts are tried in parallel, so unresponsive ones add only one timeout in total. Raise
    `psycopg.OperationalError` if none is writable, or if the newest timeline is older than `min_timeline`.
    """
    addresses = [make_conninfo("", **attempt) for attempt in conninfo_attempts(_parse_url(url))]
    with ThreadPoolExecutor(len(addresses)) as pool:
        futures = [
            pool.submit(_connect_to_host, address, setup_sql, len(addresses) > 1) for address in addresses
        ]
    candidates = [future.result() for future in futures if not future.exception()]
    if not candidates:
        raise psycopg.OperationalError("; ".join(str(future.exception()) for future in futures))
    # A former primary that restarts after a failover also accepts writes, but on an older timeline.
    primary_connection, primary = max(candidates, key=lambda candidate: candidate[1].timeline)
    is_former_primary = "" < primary.timeline < min_timeline
    for connection, _ in candidates:
        if is_former_primary or connection is not primary_connection:
            connection.close()
    if is_former_primary:
        raise psycopg.OperationalError(
            f"only a former primary responds: its timeline is {primary.timeline}, "
            f"expected {min_timeline} or later"
        )
    primary_connection.autocommit = False
    return primary_connection, primary


def _connect_to_host(
    address: str, setup_sql: str, needs_timeline: bool
) -> tuple[PostgresConnection, Primary]:
    connection = psycopg.connect(address, autocommit=True)
    try:
        connection.execute(SESSION_SETUP_SQL + setup_sql)
        ((start_time,),) = connection.execute("SELECT pg_postmaster_start_time()")
    except psycopg.Error:
        connection.close()
        raise
    return connection, Primary(address, start_time, _fetch_timeline(connection) if needs_timeline else "")


def _fetch_timeline(connection: PostgresConnection) -> str:
    """Return the server's WAL timeline, or an empty string if the server does not reveal it."""
    with contextlib.suppress(psycopg.Error):  # Some hosted services deny access to the WAL functions.
        ((timeline,),) = connection.execute("SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)")
        return str(timeline)
    return ""


def _parse_url(url: str) -> dict[str, Any]:
    """Return the connection parameters of `url`, merged with the default and required ones."""
    # The error must include neither libpq's message nor a malformed host: both can contain the password.
    with contextlib.suppress(psycopg.ProgrammingError):
        parameters = conninfo_to_dict(url)
        if all(_HOST_PATTERN.fullmatch(host) for host in str(parameters.get("host", "")).split(",")):
            return DEFAULT_PARAMETERS | parameters | REQUIRED_PARAMETERS
    raise Invalid(
        "invalid-setting",
        "SCORENORM_DATABASE_URL is not in libpq's form, "
        "postgresql://USER:PASSWORD@HOST:PORT,HOST:PORT/DATABASE?NAME=VALUE. "
        "Check the names, and percent-encode any =, @, / or % inside a value.",
    )
