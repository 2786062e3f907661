"""Reads and updates the controls, and deletes expired decisions, locks and failures."""

import time
from collections.abc import Mapping
from typing import Any, cast

from sqlalchemy import Connection

from scorenorm.schemas.controls import Controls
from scorenorm.schemas.systems import Kind
from scorenorm.server.audit import repository as audit_repository
from scorenorm.server.controls import settings as control_settings
from scorenorm.server.db.database import Database
from scorenorm.server.decision_log import repository as decision_log_repository
from scorenorm.server.locks import repository as lock_repository
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.systems.repository import System

# Deleting this many takes tens of milliseconds, during which SQLite's other writers wait.
MAX_DECISIONS_PER_SWEEP = 2_000


def get_controls(database: Database, kind: Kind, name: str) -> Controls:
    """Return the controls of the matcher or fusion `name`."""
    with database.read() as connection:
        system = system_repository.get_system(connection, kind, name)
        return cast(Controls, control_settings.decode_controls(system.controls).model_dump())


def update_controls(
    database: Database, kind: Kind, name: str, changes: Mapping[str, Any], actor: int | None
) -> Controls:
    """Set the controls that `changes` names, keep the others, and return them all."""
    with database.write() as connection:
        system = system_repository.get_system(connection, kind, name, lock=True)
        old_controls = control_settings.decode_controls(system.controls)
        controls = old_controls.model_copy(update=changes)
        if controls != old_controls:
            lock_repository.acquire_advisory_lock(connection, system.id)
            retention_days = controls.keep_decisions_days
            if retention_days is None:
                # A PUT that omits `keep_decisions_days` must not delete the decision log.
                retention_days = system.retention_days
            if (retention_days or 0) > (system.retention_days or 0):
                # A longer retention period would make expired decisions visible again.
                decision_log_repository.delete_expired_records(connection, system)
            system_repository.update_system(
                connection, system, controls=controls.model_dump_json(), retention_days=retention_days
            )
            window_seconds = controls.window_seconds
            unlock_count = lock_repository.set_lock_duration(
                connection, system.id, window_seconds, time.time()
            )
            lock_repository.delete_expired_rows(connection, system.id, window_seconds, time.time())
            audit_repository.add_event(
                connection,
                actor,
                "controls.put",
                name,
                kind=kind,
                locks_lifted=unlock_count,
                **controls.model_dump(),
            )
    return cast(Controls, controls.model_dump())


def delete_expired_records(database: Database) -> bool:
    """Delete expired locks, failures and decisions, and return whether there were any.

    One call deletes at most `MAX_DECISIONS_PER_SWEEP` decisions of each system.
    """
    with database.read() as connection:
        systems = system_repository.list_systems(connection)
        system_ids = [system.id for system in systems if _has_expired_records(connection, system)]
    for system_id in system_ids:
        with database.write() as connection:
            lock_repository.acquire_advisory_lock(connection, system_id)
            if system := system_repository.pin_system(connection, system_id):
                _sweep_system(database, connection, system)
    return bool(system_ids)


def _has_expired_records(connection: Connection, system: System) -> bool:
    if system.controls == "{}":
        return False
    if decision_log_repository.find_last_expired_id(connection, system, 1):
        return True
    window_seconds = control_settings.decode_controls(system.controls).window_seconds
    return lock_repository.has_expired_rows(connection, system.id, window_seconds, time.time())


def _sweep_system(database: Database, connection: Connection, system: System) -> None:
    """Delete expired rows, and request a scrub once a retention of 0 days has emptied the decision log."""
    window_seconds = control_settings.decode_controls(system.controls).window_seconds
    lock_repository.delete_expired_rows(connection, system.id, window_seconds, time.time())
    last_id = decision_log_repository.find_last_expired_id(connection, system, MAX_DECISIONS_PER_SWEEP)
    if last_id is None:
        return
    decision_log_repository.delete_expired_records(connection, system, last_id)
    if not system.retention_days and not decision_log_repository.find_last_expired_id(connection, system, 1):
        database.request_scrub(connection)
