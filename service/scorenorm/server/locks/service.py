"""Locks accounts on an admin's request, and lists and removes locks of either reason."""

import time

from pydantic import Field
from sqlalchemy import Connection

from scorenorm.data.numeric import LARGE_FLOAT
from scorenorm.data.validation import RequestModel, Text
from scorenorm.schemas.locks import Lock, Locks, NewLock
from scorenorm.schemas.systems import Kind
from scorenorm.server.audit import repository as audit_repository
from scorenorm.server.db.database import Database
from scorenorm.server.db.timestamps import format_timestamp
from scorenorm.server.locks import repository as lock_repository
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.systems.repository import System
from scorenorm.server.users.repository import is_enrolled


class LockRequest(RequestModel):
    """An optional note to store with the lock."""

    note: Text | None = Field(default=None, description="The reason for the lock.", examples=["phone stolen"])


def lock_account(
    database: Database, kind: Kind, name: str, user_id: str, note: str | None, actor: int | None
) -> NewLock:
    """Lock `user_id` until an admin unlocks it, and return the lock. The user need not be enrolled."""
    with database.write() as connection:
        system = _acquire_system(connection, kind, name)
        lock = lock_repository.LockRecord(
            system.id, user_id, "locked_by_admin", time.time(), LARGE_FLOAT, actor, note
        )
        lock_repository.put_locks(connection, [lock])
        audit_repository.add_event(connection, actor, "user.lock", name, kind=kind)
        return {**_describe_lock(lock, None), "enrolled": is_enrolled(connection, system, user_id)}


def unlock_account(database: Database, kind: Kind, name: str, user_id: str, actor: int | None) -> None:
    """Delete the lock and failures of `user_id` in this system. A member's locks are not affected."""
    with database.write() as connection:
        system = _acquire_system(connection, kind, name)
        if lock_repository.delete_lock(connection, system.id, user_id):
            audit_repository.add_event(connection, actor, "user.unlock", name, kind=kind)


def list_locks(
    database: Database, kind: Kind, name: str, user_id: str | None, limit: int, offset: int
) -> Locks:
    """Return a page of the active locks of the system and its members, newest first."""
    with database.read() as connection:
        system = system_repository.get_system(connection, kind, name)
        member_names = {
            member.id: member.name
            for member in system_repository.list_members(connection, system)
            if member.id != system.id
        }
        total, locks = lock_repository.list_active_locks(
            connection, system.id, user_id, time.time(), limit, offset
        )
    return {
        "total": total,
        "locks": [_describe_lock(lock, member_names.get(lock.system_id)) for lock in locks],
    }


def _acquire_system(connection: Connection, kind: Kind, name: str) -> System:
    """Return the system, with its advisory lock acquired and its row pinned."""
    system_id = system_repository.get_system(connection, kind, name).id
    lock_repository.acquire_advisory_lock(connection, system_id)
    if system := system_repository.pin_system(connection, system_id):
        return system
    raise system_repository.make_not_found_error(kind, name)


def _describe_lock(lock: lock_repository.LockRecord, matcher: str | None) -> Lock:
    """Return `lock` as the API shows it. `matcher` is the member that has it, if a fusion inherits it."""
    return {
        "user_id": lock.user_id,
        "reason": lock.reason,
        "locked_at": format_timestamp(lock.at),
        "until": format_timestamp(lock.until) if lock.until < LARGE_FLOAT else None,
        "key_id": lock.key_id,
        "note": lock.note,
        "matcher": matcher,
    }
