"""Runs the queries of the decision path on the event loop. No data is cached, so writes show immediately."""

import functools
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from scorenorm import limits
from scorenorm.data.matchers import MatcherSettings
from scorenorm.schemas.locks import LockReason
from scorenorm.schemas.systems import Kind
from scorenorm.server.controls import settings as control_settings
from scorenorm.server.db.database import convert_driver_error
from scorenorm.server.systems import repository as system_repository

ResultRows = list[tuple[Any, ...]]

# `fetch_profiles` runs one statement, so it reads one snapshot. Each cell takes time to convert, so the
# result has only three columns, which hold three kinds of row:
# - for each member: (NULL, DEFINITION_SQL, NULL)
# - for each profile: (member position, user id, moments)
# - for each lock: (NULL, user id, reason)
DEFINITION_SQL = " || '|' || ".join(
    [
        "m.position",
        "s.id",
        "s.policies",
        "s.controls",
        "x.id",
        "x.name",
        "x.settings",
        "x.controls",
        "x.removals",
    ]
)


SCORE_BLOCKS_SQL = """
SELECT p.user_id, p.records FROM systems s JOIN packs p ON p.matcher_id = s.id
WHERE s.kind = 'matcher' AND s.name = ? AND p.user_id {user_condition} ORDER BY p.user_id, p.batch_id
"""


class SystemDefinition(NamedTuple):
    """The properties of a matcher or fusion that decisions depend on.

    `active_calibration_ids` maps each policy name to its calibration id. `names`, `settings` and `removals`
    have an item for each member. `limited_ids` are the ids of the system and its members that have an attempt
    limit. `has_controls` is true if there is any such id, or if decisions are logged: a decision then needs a
    write.
    """

    system_id: int
    active_calibration_ids: Mapping[str, int]
    names: list[str]
    settings: list[MatcherSettings]
    removals: list[int]
    limited_ids: frozenset[int]
    has_controls: bool


class ProfileLookup(NamedTuple):
    """A system's definition, with the profiles and locks of the requested users.

    `moments` has each member's encoded profiles by user id. `lock_reasons` has only the locked users.
    """

    system: SystemDefinition
    moments: list[dict[str, bytes]]
    lock_reasons: dict[str, LockReason]

    @classmethod
    def from_rows(cls, rows: ResultRows) -> ProfileLookup | None:
        """Parse the rows of the profile query. Return None if the system doesn't exist."""
        moments: list[dict[str, bytes]] = [{} for _ in range(limits.MAX_FUSION_MEMBERS)]
        member_rows = []
        lock_reasons = {}
        for position, text, value in rows:
            if position is not None:
                moments[position][text] = value
            elif value is None:
                member_rows.append(text)
            else:
                lock_reasons[text] = value.decode()
        if not member_rows:
            return None
        return cls(_parse_definition(*member_rows), moments[: len(member_rows)], lock_reasons)


@functools.lru_cache(maxsize=1024)
def _parse_definition(*member_rows: str) -> SystemDefinition:
    """Parse the values of `DEFINITION_SQL`, one for each member, in any order."""
    _, system_ids, policies, system_controls, member_ids, names, settings, member_controls, removals = zip(
        *sorted(row.split("|") for row in member_rows), strict=True
    )
    all_controls = zip(system_ids + member_ids, system_controls + member_controls, strict=True)
    limited_ids = frozenset(
        int(system_id)
        for system_id, controls_json in all_controls
        if control_settings.decode_controls(controls_json).max_failures
    )
    return SystemDefinition(
        system_id=int(system_ids[0]),
        active_calibration_ids=system_repository.decode_policies(policies[0]),
        names=list(names),
        settings=[system_repository.decode_matcher_settings(settings_json) for settings_json in settings],
        removals=[int(count) for count in removals],
        limited_ids=limited_ids,
        has_controls=bool(limited_ids) or control_settings.decode_controls(system_controls[0]).needs_writes,
    )


class AsyncReader(ABC):
    """Read-only database access from the event loop. A method returns promptly or raises `Unavailable`."""

    @abstractmethod
    async def fetch_profiles(self, kind: Kind, name: str, user_ids: Sequence[str]) -> ProfileLookup | None:
        """Return the system's definition and the users' profiles and locks, or None if it doesn't exist."""

    @abstractmethod
    async def fetch_score_blocks(self, matcher: str, user_ids: Sequence[str]) -> ResultRows:
        """Return a (user id, records) row for each score block of `user_ids`."""

    @abstractmethod
    async def fetch_rows(self, statement: str, *parameters: Any) -> ResultRows:
        """Return the rows of `statement`, which has a `?` placeholder for each of `parameters`."""

    @abstractmethod
    async def close(self) -> None:
        """Close the connection."""

    async def fetch_key(self, key_hash: str) -> tuple[Any, ...] | None:
        """Return a key's id, role, matchers, expiry and last use, or None if it is unknown or revoked."""
        statement = (
            "SELECT id, role, matchers, expires_at, last_used_at FROM keys "
            "WHERE hash = ? AND revoked_at IS NULL"
        )
        rows = await self.fetch_rows(statement, key_hash)
        return rows[0] if rows else None

    async def fetch_calibration(self, calibration_id: int) -> tuple[str, str] | None:
        """Return a calibration's columns `model` and `det` as JSON, or None if it doesn't exist."""
        rows = await self.fetch_rows("SELECT model, det FROM calibrations WHERE id = ?", calibration_id)
        return rows[0] if rows else None

    async def count_scores(self, kind: Kind, name: str) -> int:
        """Return the number of scores of a matcher, or the total of a fusion's members."""
        rows = await self.fetch_rows(
            "SELECT x.genuine + x.impostor FROM systems s JOIN members m ON m.system_id = s.id "
            "JOIN systems x ON x.id = m.matcher_id WHERE s.kind = ? AND s.name = ?",
            kind,
            name,
        )
        return sum(count for (count,) in rows)

    async def get_max_score_count(self) -> int:
        """Return the number of scores of the largest matcher."""
        rows = await self.fetch_rows("SELECT max(genuine + impostor) FROM systems")
        return rows[0][0] or 0

    async def has_any_controls(self) -> bool:
        """Return whether the decisions of any matcher or fusion need a write."""
        rows = await self.fetch_rows("SELECT DISTINCT controls FROM systems")
        return any(control_settings.decode_controls(controls_json).needs_writes for (controls_json,) in rows)

    async def has_synchronous_standbys(self) -> bool:
        """Return whether commits wait for another server."""
        return False

    async def ping(self) -> None:
        """Raise `Unavailable` unless the database responds to a query."""
        await self.fetch_rows("SELECT 1 FROM systems LIMIT 1")


class SqliteReader(AsyncReader):
    """A reader that blocks the event loop, but only for microseconds: in WAL mode, no writer delays it."""

    _MEMBERS_SQL = "systems s JOIN members m ON m.system_id = s.id"
    _SYSTEM_FILTER_SQL = "s.kind = ?1 AND s.name = ?2"
    _PROFILES_SQL_TEMPLATE = f"""
        SELECT NULL, {DEFINITION_SQL}, NULL FROM {_MEMBERS_SQL} JOIN systems x ON x.id = m.matcher_id
        WHERE {_SYSTEM_FILTER_SQL}
        UNION ALL
        SELECT m.position, p.user_id, p.moments FROM {_MEMBERS_SQL} {{user_join}} CROSS JOIN profiles p
        WHERE {_SYSTEM_FILTER_SQL} AND p.matcher_id = m.matcher_id AND p.user_id = {{user_id}}
        UNION ALL
        SELECT NULL, l.user_id, CAST(l.reason AS BLOB) FROM {_MEMBERS_SQL} CROSS JOIN locks l
        WHERE {_SYSTEM_FILTER_SQL} AND l.system_id IN (s.id, m.matcher_id) AND l.user_id {{user_condition}}
        AND +l.until > ?4 AND EXISTS (SELECT 1 FROM locks)
    """
    _SINGLE_USER_SQL = _PROFILES_SQL_TEMPLATE.format(user_join="", user_id="?3", user_condition="= ?3")
    # Profiles are selected by a join, which avoids the temporary index that SQLite builds for IN.
    _MULTIPLE_USERS_SQL = _PROFILES_SQL_TEMPLATE.format(
        user_join="CROSS JOIN json_each(?3) j",
        user_id="j.value",
        user_condition="IN (SELECT value FROM json_each(?3))",
    )

    def __init__(self, file: Path) -> None:
        self._connection = sqlite3.connect(file, timeout=0.5, isolation_level=None)
        self._connection.execute("PRAGMA query_only = ON")
        self._connection.execute("PRAGMA cache_size = -32768")

    async def fetch_profiles(self, kind: Kind, name: str, user_ids: Sequence[str]) -> ProfileLookup | None:
        """Return the system's definition and the users' profiles and locks, or None if it doesn't exist."""
        if len(user_ids) == 1:
            rows = await self.fetch_rows(self._SINGLE_USER_SQL, kind, name, user_ids[0], time.time())
        else:
            user_ids_json = msgspec.json.encode(user_ids).decode()
            rows = await self.fetch_rows(self._MULTIPLE_USERS_SQL, kind, name, user_ids_json, time.time())
        return ProfileLookup.from_rows(rows)

    async def fetch_score_blocks(self, matcher: str, user_ids: Sequence[str]) -> ResultRows:
        """Return a (user id, records) row for each score block of `user_ids`."""
        statement = SCORE_BLOCKS_SQL.format(user_condition="IN (SELECT value FROM json_each(?))")
        return await self.fetch_rows(statement, matcher, msgspec.json.encode(user_ids).decode())

    async def fetch_rows(self, statement: str, *parameters: Any) -> ResultRows:
        """Return the rows of `statement`, which has a `?` placeholder for each of `parameters`."""
        try:
            return self._connection.execute(statement, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise convert_driver_error(error) from error

    async def close(self) -> None:
        """Close the connection."""
        self._connection.close()
