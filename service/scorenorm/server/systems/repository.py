"""Queries on matchers and fusions. Both are systems, with members, calibrations, policies and controls."""

import functools
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, select

from scorenorm.data.matchers import FusionSettings, MatcherSettings
from scorenorm.errors import NotFound
from scorenorm.options import DEFAULT_POLICY
from scorenorm.schemas.systems import Kind
from scorenorm.server.db.tables import decisions, members, packs, probes, profiles, systems


class System(NamedTuple):
    """A row of `systems`. `settings`, `policies` and `controls` are JSON.

    `retention_days` keeps its value after `keep_decisions_days` is switched off. `removals` counts deletions
    of scores, and `revision` counts every change of a profile, so two equal rows have the same profiles.
    """

    id: int
    kind: Kind
    name: str
    settings: str
    created_at: float
    users: int
    genuine: int
    impostor: int
    removals: int
    probe_codes: int
    policies: str
    controls: str
    retention_days: float | None
    revision: int

    @property
    def active_calibrations(self) -> Mapping[str, int]:
        """The id of each policy's active calibration, by policy name."""
        return decode_policies(self.policies)

    @property
    def calibration_id(self) -> int | None:
        """The id of the default policy's active calibration, or None."""
        return self.active_calibrations.get(DEFAULT_POLICY)


_SELECT_BY_NAME = select(systems).where(
    systems.c.kind == bindparam("kind"), systems.c.name == bindparam("name")
)
_SELECT_AND_LOCK = _SELECT_BY_NAME.with_for_update(key_share=True)
_SELECT_AND_PIN = (
    select(systems).where(systems.c.id == bindparam("id")).with_for_update(read=True, key_share=True)
)
_UPDATE_BY_ID = systems.update().where(systems.c.id == bindparam("system_id"))


@functools.lru_cache(maxsize=1024)
def decode_matcher_settings(settings_json: str) -> MatcherSettings:
    """Parse a matcher's `settings` column."""
    return MatcherSettings.model_validate_json(settings_json)


@functools.lru_cache(maxsize=1024)
def decode_policies(policies_json: str) -> Mapping[str, int]:
    """Parse the `policies` column into calibration ids by policy name."""
    return msgspec.json.decode(policies_json, type=dict[str, int])


def decode_fusion_settings(fusion: System) -> FusionSettings:
    """Parse the `settings` column of `fusion`."""
    return FusionSettings.model_validate_json(fusion.settings)


def _to_systems(rows: Iterable[Any]) -> list[System]:
    return [System(*row) for row in rows]


def make_not_found_error(kind: Kind, name: str) -> NotFound:
    """Return the error for a matcher or fusion that does not exist."""
    return NotFound(
        f"{kind}-not-found", f"There is no {kind} '{name}'. Create it with PUT /v1/{kind}s/{name}."
    )


def find_system(connection: Connection, kind: Kind, name: str, *, lock: bool = False) -> System | None:
    """Return the matcher or fusion `name`, or None. With `lock`, lock its row until the transaction ends.

    Every writer locks its system first, so a system's writes are serialized and cannot deadlock.
    """
    rows = connection.execute(_SELECT_AND_LOCK if lock else _SELECT_BY_NAME, {"kind": kind, "name": name})
    return next(iter(_to_systems(rows)), None)


def get_system(connection: Connection, kind: Kind, name: str, *, lock: bool = False) -> System:
    """Return the system as `find_system` does, or raise `NotFound`."""
    if system := find_system(connection, kind, name, lock=lock):
        return system
    raise make_not_found_error(kind, name)


def pin_system(connection: Connection, system_id: int) -> System | None:
    """Return the system, or None, and block its deletion until the transaction ends.

    This takes a key-share lock, which does not wait for writers that only update the row.
    """
    return next(iter(_to_systems(connection.execute(_SELECT_AND_PIN, {"id": system_id}))), None)


def list_systems(connection: Connection, kind: Kind | None = None) -> list[System]:
    """Return all systems, or those of one `kind`, ordered by name."""
    query = select(systems).order_by(systems.c.name)
    if kind:
        query = query.where(systems.c.kind == kind)
    return _to_systems(connection.execute(query))


def create_system(connection: Connection, kind: Kind, name: str, settings_json: str) -> System:
    """Insert a system without members, and return its row."""
    values = {"kind": kind, "name": name, "settings": settings_json, "created_at": time.time()}
    return _to_systems(connection.execute(systems.insert().returning(systems), values))[0]


def update_system(connection: Connection, system: System, **values: Any) -> System:
    """Set the columns in `values`, and return the updated row."""
    connection.execute(_UPDATE_BY_ID, {"system_id": system.id, **values})
    return system._replace(**values)


def set_policies(connection: Connection, system: System, calibration_ids: Mapping[str, int]) -> System:
    """Replace the system's policies with `calibration_ids`, by policy name, and return the updated row."""
    policies_json = msgspec.json.encode(calibration_ids, order="sorted").decode()
    return update_system(connection, system, policies=policies_json)


def delete_system(connection: Connection, system: System) -> None:
    """Delete the system with its scores, profiles, probes and logged decisions."""
    for table in (packs, profiles, probes):
        connection.execute(table.delete().where(table.c.matcher_id == system.id))
    connection.execute(systems.delete().where(systems.c.id == system.id))
    # Deleting the row waits for the transactions that pinned it, so their decisions are visible by now.
    connection.execute(decisions.delete().where(decisions.c.system_id == system.id))


def set_members(connection: Connection, system: System, matchers: list[System]) -> None:
    """Replace the system's members with `matchers`, in that order.

    A matcher is its own only member, so that one query serves decisions of both matchers and fusions.
    """
    connection.execute(members.delete().where(members.c.system_id == system.id))
    rows = [
        {"system_id": system.id, "position": position, "matcher_id": matcher.id}
        for position, matcher in enumerate(matchers)
    ]
    connection.execute(members.insert(), rows)


def list_members(connection: Connection, system: System) -> list[System]:
    """Return the system's matchers in order. For a matcher, that is the matcher itself."""
    query = select(systems).join(members, members.c.matcher_id == systems.c.id)
    rows = connection.execute(query.where(members.c.system_id == system.id).order_by(members.c.position))
    return _to_systems(rows)


def list_fusions_with_member(connection: Connection, matcher: System) -> list[System]:
    """Return the fusions that include `matcher`."""
    query = select(systems).join(members, members.c.system_id == systems.c.id)
    return _to_systems(
        connection.execute(query.where(members.c.matcher_id == matcher.id, systems.c.kind == "fusion"))
    )
