"""Queries on account locks and failed attempts. Call `acquire_advisory_lock` before changing either."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import BigInteger, ColumnElement, Connection, Table, bindparam, exists, func, or_, select

from scorenorm.schemas.locks import LockReason
from scorenorm.server.db import bulk
from scorenorm.server.db.tables import failures, locks, members, profiles

_ADVISORY_LOCK_NAMESPACE = 0x6C6F636B  # "lock" in ASCII.

_SYSTEM_ID = bindparam("system", type_=BigInteger)
# An unexpired lock applies if it is the system's or one of its members'.
_ACTIVE_LOCK_CONDITIONS = (
    locks.c.system_id.in_(
        select(members.c.matcher_id)
        .where(members.c.system_id == _SYSTEM_ID)
        .union(select(members.c.system_id).where(members.c.system_id == _SYSTEM_ID))
    ),
    locks.c.until > bindparam("now"),
)
_SELECT_LOCK_REASONS = select(locks.c.user_id, locks.c.reason).where(
    *_ACTIVE_LOCK_CONDITIONS, bulk.match_any(locks.c.user_id)
)
_FAILURE_CONDITION = bulk.match_any(failures.c.user_id, owner_column=failures.c.system_id)
_SELECT_FAILURES = select(failures.c.user_id, failures.c.times).where(_FAILURE_CONDITION)
_DELETE_FAILURES = failures.delete().where(_FAILURE_CONDITION)


class LockRecord(NamedTuple):
    """A row of `locks`. `at` and `until` are Unix times, and `until` is `LARGE_FLOAT` if it never expires."""

    system_id: int
    user_id: str
    reason: LockReason
    at: float
    until: float
    key_id: int | None = None
    note: str | None = None


def acquire_advisory_lock(connection: Connection, system_id: int, *, shared: bool = False) -> None:
    """Serialize changes to the system's locks and failures, across replicas, until the transaction ends.

    Locking the system's row would not do, because an import holds it for seconds. `shared` holders do not
    exclude each other. Acquire several systems' locks in id order. SQLite has one writer, and needs no lock.
    """
    if connection.dialect.name == "postgresql":
        function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
        connection.exec_driver_sql(f"SELECT {function}(%s, %s)", (_ADVISORY_LOCK_NAMESPACE, system_id))


def get_active_lock_reasons(
    connection: Connection, system_id: int, user_ids: Sequence[str], now: float
) -> dict[str, LockReason]:
    """Return the reason for each of `user_ids` that is locked in the system or in one of its members."""
    return dict(
        bulk.fetch_rows(
            connection, _SELECT_LOCK_REASONS, bulk.bind_values(user_ids, system=system_id, now=now)
        )
    )


def list_active_locks(
    connection: Connection, system_id: int, user_id: str | None, now: float, limit: int, offset: int
) -> tuple[int, list[LockRecord]]:
    """Return the total and a page of the unexpired locks of the system and its members, newest first."""
    conditions = list(_ACTIVE_LOCK_CONDITIONS)
    if user_id:
        conditions.append(locks.c.user_id == user_id)
    query = (
        select(locks)
        .where(*conditions)
        .order_by(locks.c.at.desc(), locks.c.user_id)
        .limit(limit)
        .offset(offset)
    )
    parameters = {"system": system_id, "now": now}
    total = connection.scalar(select(func.count()).where(*conditions), parameters) or 0
    return total, [LockRecord(*row) for row in connection.execute(query, parameters)]


def count_failure_locks(connection: Connection, system_id: int, now: float) -> int:
    """Count the enrolled users who are locked for too many failures.

    Other ids are excluded, because anyone can cause failures under an invented id.
    """
    is_enrolled = exists().where(
        members.c.system_id == _SYSTEM_ID,
        profiles.c.matcher_id == members.c.matcher_id,
        profiles.c.user_id == locks.c.user_id,
    )
    query = select(func.count(locks.c.user_id.distinct())).where(
        *_ACTIVE_LOCK_CONDITIONS, locks.c.reason == "too_many_failures", is_enrolled
    )
    return connection.scalar(query, {"system": system_id, "now": now}) or 0


def put_locks(connection: Connection, records: Sequence[LockRecord]) -> None:
    """Insert `records`, replacing any lock of the same user in the same system."""
    bulk.insert_rows(connection, locks, list(zip(*records, strict=True)), replace=True)


def delete_lock(connection: Connection, system_id: int, user_id: str) -> bool:
    """Delete the user's lock and failures, and return whether either existed."""
    deletions = [
        table.delete().where(table.c.system_id == system_id, table.c.user_id == user_id)
        for table in (locks, failures)
    ]
    return sum(connection.execute(deletion).rowcount for deletion in deletions) > 0


def get_failure_times(
    connection: Connection, system_id: int, user_ids: Sequence[str]
) -> dict[str, list[float]]:
    """Return the Unix times of the stored failures of `user_ids`. Users without any are omitted."""
    rows = bulk.fetch_rows(connection, _SELECT_FAILURES, bulk.bind_values(user_ids, owner_id=system_id))
    return {user_id: np.frombuffer(times, "<f8").tolist() for user_id, times in rows}


def set_failure_times(
    connection: Connection, system_id: int, times_by_user: Mapping[str, list[float]]
) -> None:
    """Replace each user's failure times, which are oldest first. An empty list deletes the user's row."""
    if cleared_ids := [user_id for user_id, times in times_by_user.items() if not times]:
        connection.execute(_DELETE_FAILURES, bulk.bind_values(cleared_ids, owner_id=system_id))
    rows = [
        (system_id, user_id, np.array(times, "<f8").tobytes(), times[-1])
        for user_id, times in times_by_user.items()
        if times
    ]
    bulk.insert_rows(connection, failures, list(zip(*rows, strict=True)), replace=True)


def set_lock_duration(connection: Connection, system_id: int, duration_seconds: float, now: float) -> int:
    """Set the duration of the unexpired `too_many_failures` locks, and return how many expire as a result."""
    conditions = locks.c.system_id == system_id, locks.c.reason == "too_many_failures", locks.c.until > now
    update = locks.update().where(*conditions).values(until=locks.c.at + duration_seconds)
    return sum(until <= now for until in connection.scalars(update.returning(locks.c.until)))


def has_expired_rows(connection: Connection, system_id: int, window_seconds: float, now: float) -> bool:
    """Return whether `delete_expired_rows` would delete anything."""
    subqueries = [
        select(table).where(*conditions).exists()
        for table, conditions in _build_expiry_conditions(system_id, window_seconds, now)
    ]
    return bool(connection.scalar(select(or_(*subqueries))))


def delete_expired_rows(connection: Connection, system_id: int, window_seconds: float, now: float) -> None:
    """Delete expired locks, and the failures of users who had none in the last `window_seconds`."""
    for table, conditions in _build_expiry_conditions(system_id, window_seconds, now):
        connection.execute(table.delete().where(*conditions))


def _build_expiry_conditions(
    system_id: int, window_seconds: float, now: float
) -> list[tuple[Table, list[ColumnElement[bool]]]]:
    return [
        (locks, [locks.c.system_id == system_id, locks.c.until <= now]),
        (failures, [failures.c.system_id == system_id, failures.c.last_at <= now - window_seconds]),
    ]
