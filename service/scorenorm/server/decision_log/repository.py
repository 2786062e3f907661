"""Queries on the decision log.

A decision's id starts with its time, so one index serves ordering, time ranges and expiry.
"""

import secrets
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Executable, select

from scorenorm.options import Label
from scorenorm.schemas.decisions import Outcome
from scorenorm.server.db import bulk
from scorenorm.server.db.tables import decisions
from scorenorm.server.systems.repository import System

# An id starts with this many hexadecimal digits of Unix time in microseconds, enough for the year 4000.
TIME_DIGITS = 14
DAY_SECONDS = 86_400


class DecisionRecord(NamedTuple):
    """A row of `decisions`.

    `attempt` and `answer` are the request and the decision as JSON. `profiles` are the user's encoded
    profiles that the decision used, concatenated in member order.
    """

    system_id: int
    id: str
    user_id: str
    decision: Outcome
    policy: str
    calibration_id: int
    key_id: int
    attempt: str
    answer: str
    profiles: bytes
    label: Label | None = None

    @property
    def timestamp(self) -> float:
        """The decision's Unix time in seconds."""
        return int(self.id[:TIME_DIGITS], 16) / 1e6


class DecisionFilter(NamedTuple):
    """Selects logged decisions. `since` is inclusive, and `until` and the id `before` are exclusive."""

    user_id: str | None = None
    decision: Outcome | None = None
    policy: str | None = None
    since: float | None = None
    until: float | None = None
    before: str | None = None


class DecisionIdGenerator:
    """Generates one worker's ids: a strictly increasing time, then a random suffix that is the worker's."""

    def __init__(self) -> None:
        self._template = f"%0{TIME_DIGITS}x{secrets.token_hex(5)}"
        self._next_microseconds = 0

    def generate_ids(self, count: int) -> list[str]:
        """Return `count` new ids in ascending order."""
        start = max(self._next_microseconds, time.time_ns() // 1000)
        self._next_microseconds = start + count
        return [self._template % microseconds for microseconds in range(start, self._next_microseconds)]


def add_records(connection: Connection, records: Sequence[DecisionRecord]) -> None:
    """Insert `records` into the decision log."""
    bulk.insert_rows(connection, decisions, list(zip(*records, strict=True)))


def find_record(connection: Connection, system: System, decision_id: str) -> DecisionRecord | None:
    """Return the system's decision `decision_id`, or None if it does not exist or has expired."""
    query = select(decisions).where(*_build_unexpired_conditions(system), decisions.c.id == decision_id)
    row = connection.execute(query).first()
    return DecisionRecord(*row) if row else None


def list_records(
    connection: Connection, system: System, decision_filter: DecisionFilter, limit: int, offset: int = 0
) -> list[DecisionRecord]:
    """Return a page of the unexpired decisions that match `decision_filter`, newest first."""
    columns = decisions.c
    conditions = _build_unexpired_conditions(system, decision_filter.since)
    end_ids = [decision_filter.before] if decision_filter.before else []
    if decision_filter.until is not None:
        end_ids.append(_format_id_prefix(decision_filter.until))
    if end_ids:
        conditions.append(columns.id < min(end_ids))
    # Appending "" stops the planner from using the outcome's index. The user's index is more selective,
    # whatever the planner estimates.
    outcome = columns.decision + "" if decision_filter.user_id else columns.decision
    for expression, value in (
        (columns.user_id, decision_filter.user_id),
        (outcome, decision_filter.decision),
        (columns.policy, decision_filter.policy),
    ):
        if value:
            conditions.append(expression == value)
    query = select(decisions).where(*conditions).order_by(columns.id.desc()).limit(limit).offset(offset)
    return list(map(DecisionRecord._make, _fetch_in_index_order(connection, query)))


def iter_record_pages(
    connection: Connection, system: System, decision_filter: DecisionFilter
) -> Iterator[list[DecisionRecord]]:
    """Yield all unexpired decisions that match `decision_filter` in pages, newest first."""
    while page := list_records(connection, system, decision_filter, bulk.MAX_ROWS_PER_STATEMENT):
        yield page
        decision_filter = decision_filter._replace(before=page[-1].id)


def list_labelled_decisions(
    connection: Connection, system: System, calibration_id: int, limit: int
) -> list[tuple[str, Outcome, Label]]:
    """Return the user id, outcome and label of the newest `limit` labelled decisions of `calibration_id`."""
    columns = decisions.c
    query = select(columns.user_id, columns.decision, columns.label).where(
        columns.calibration_id == calibration_id,
        columns.label.is_not(None),
        columns.id >= _compute_expiry_cutoff(system),
    )
    return _fetch_in_index_order(connection, query.order_by(columns.id.desc()).limit(limit))


def set_label(connection: Connection, system: System, decision_id: str, label: Label | None) -> bool:
    """Set or clear an unexpired decision's label, and return whether there is such a decision."""
    update = decisions.update().where(*_build_unexpired_conditions(system), decisions.c.id == decision_id)
    return connection.execute(update, {"label": label}).rowcount > 0


def delete_user_records(connection: Connection, system_id: int, user_id: str) -> bool:
    """Delete the system's decisions on `user_id`, and return whether there were any."""
    deletion = decisions.delete().where(decisions.c.system_id == system_id, decisions.c.user_id == user_id)
    return connection.execute(deletion).rowcount > 0


def find_last_expired_id(connection: Connection, system: System, limit: int) -> str | None:
    """Return the highest id among the oldest `limit` expired decisions, or None if none has expired."""
    query = select(decisions.c.id).where(
        decisions.c.system_id == system.id, decisions.c.id < _compute_expiry_cutoff(system)
    )
    rows = _fetch_in_index_order(connection, query.order_by(decisions.c.id).limit(limit))
    return rows[-1][0] if rows else None


def delete_expired_records(connection: Connection, system: System, last_id: str | None = None) -> None:
    """Delete the system's decisions up to and including `last_id`, or by default all expired ones."""
    is_expired = decisions.c.id <= last_id if last_id else decisions.c.id < _compute_expiry_cutoff(system)
    connection.execute(decisions.delete().where(decisions.c.system_id == system.id, is_expired))


def _fetch_in_index_order(connection: Connection, query: Executable) -> list[Any]:
    """Run `query`, whose order an index provides.

    If the table's statistics are stale, PostgreSQL would otherwise sort the whole table for one page.
    """
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL enable_sort = off; SET LOCAL jit = off")
    return bulk.fetch_rows(connection, query, {})


def _build_unexpired_conditions(system: System, since: float | None = None) -> list[ColumnElement[bool]]:
    start_id = max(_compute_expiry_cutoff(system), _format_id_prefix(since or 0))
    return [decisions.c.system_id == system.id, decisions.c.id >= start_id]


def _compute_expiry_cutoff(system: System) -> str:
    """Return the id prefix below which the system's decisions have expired."""
    return _format_id_prefix(time.time() - DAY_SECONDS * (system.retention_days or 0))


def _format_id_prefix(timestamp: float) -> str:
    """Return the time prefix for `timestamp`, which sorts before every id of that time or later."""
    microseconds = min(max(round(timestamp * 1e6), 0), 16**TIME_DIGITS - 1)
    return f"{microseconds:0{TIME_DIGITS}x}"
