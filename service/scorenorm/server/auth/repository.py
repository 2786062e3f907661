"""Stores API keys. Only the hash of a key's secret is stored."""

import time
from typing import Any, Literal

import msgspec
from sqlalchemy import Connection, Row, select

from scorenorm.schemas.keys import Key, Role
from scorenorm.server.db.tables import keys
from scorenorm.server.db.timestamps import format_timestamp

KeyOrigin = Literal["api", "environment", "file"]


def create_key(
    connection: Connection,
    key_hash: str,
    name: str,
    role: Role,
    matchers: list[str] | None,
    origin: KeyOrigin,
    expires_at: float | None = None,
) -> Key:
    """Insert a key, and return it. If `matchers` is None, it can access all matchers."""
    values = {
        "hash": key_hash,
        "name": name,
        "role": role,
        "matchers": None if matchers is None else msgspec.json.encode(matchers).decode(),
        "origin": origin,
        "created_at": time.time(),
        "expires_at": expires_at,
    }
    return _convert_row(connection.execute(keys.insert().returning(keys), values).one())


def list_keys(connection: Connection, origin: KeyOrigin | None = None) -> list[Key]:
    """Return all keys, or those from `origin`, oldest first. Revoked and expired keys are included."""
    query = select(keys).order_by(keys.c.id)
    if origin:
        query = query.where(keys.c.origin == origin)
    return [_convert_row(row) for row in connection.execute(query)]


def find_key(connection: Connection, key_hash: str) -> Key | None:
    """Return the key that has `key_hash`, even if it is revoked, or None."""
    row = connection.execute(select(keys).where(keys.c.hash == key_hash)).first()
    return _convert_row(row) if row else None


def revoke_key(connection: Connection, key_id: int) -> None:
    """Set the key's `revoked_at` to the current time."""
    connection.execute(keys.update().where(keys.c.id == key_id), {"revoked_at": time.time()})


def set_last_use(connection: Connection, key_id: int, timestamp: float) -> None:
    """Set the key's `last_used_at` to the Unix time `timestamp`."""
    connection.execute(keys.update().where(keys.c.id == key_id), {"last_used_at": timestamp})


def _convert_row(row: Row[*tuple[Any, ...]]) -> Key:
    return {
        "id": row.id,
        "name": row.name,
        "role": row.role,
        "matchers": None if row.matchers is None else msgspec.json.decode(row.matchers),
        "created_at": format_timestamp(row.created_at),
        "revoked_at": _format_optional_timestamp(row.revoked_at),
        "expires_at": _format_optional_timestamp(row.expires_at),
        "last_used_at": _format_optional_timestamp(row.last_used_at),
    }


def _format_optional_timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else format_timestamp(seconds)
