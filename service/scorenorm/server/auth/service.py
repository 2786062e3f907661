"""Creates, lists and revokes API keys, and creates the first admin key."""

import logging
import os
import secrets
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from pydantic import AwareDatetime, Field
from sqlalchemy import Connection

from scorenorm.data.validation import Name, RequestModel, Text
from scorenorm.errors import Conflict, Invalid, NotFound, make_field_error
from scorenorm.schemas.keys import Key, NewKey, Role
from scorenorm.server.audit import repository as audit_repository
from scorenorm.server.auth import repository as auth_repository
from scorenorm.server.auth.authenticator import hash_secret, make_key_needed_error
from scorenorm.server.db.database import Database, lock_administration
from scorenorm.server.settings import Settings, read_secret, validate_key

log = logging.getLogger(__name__)
MAX_EXPIRY_TIMESTAMP = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class KeyRequest(RequestModel):
    """The role, name and restrictions of a new API key."""

    role: Role
    name: Text = Field(default="", description="What the key is for.", examples=["login front-end"])
    matchers: Annotated[list[Name], Field(min_length=1, max_length=100)] | None = Field(
        default=None, description="Limits the key to these matchers. Null allows all."
    )
    expires_at: AwareDatetime | None = Field(
        default=None, description="With a time zone. Null never expires.", examples=["2040-01-01T00:00:00Z"]
    )


def record_key_use(database: Database, key_id: int, timestamp: float) -> None:
    """Set the key's `last_used_at` to the Unix time `timestamp`."""
    with database.write() as connection:
        auth_repository.set_last_use(connection, key_id, timestamp)


def create_key(database: Database, request: KeyRequest, actor: int | None) -> NewKey:
    """Create a key, and return it with its secret. `actor` is the id of the caller's key."""
    secret = generate_secret()
    expires_at = request.expires_at.timestamp() if request.expires_at else None
    if expires_at is not None and not time.time() < expires_at < MAX_EXPIRY_TIMESTAMP:
        raise make_field_error(
            "expires_at", f"must be in the future and before the year 9999, got {request.expires_at}"
        )
    with database.write() as connection:
        _lock_and_check_actor(connection, actor)
        key = auth_repository.create_key(
            connection,
            hash_secret(secret.encode()),
            request.name,
            request.role,
            request.matchers,
            "api",
            expires_at,
        )
        audit_repository.add_event(
            connection, actor, "key.create", None, id=key["id"], role=request.role, matchers=request.matchers
        )
    return {**key, "key": secret}


def list_keys(database: Database) -> list[Key]:
    """Return all keys, oldest first, including revoked and expired ones."""
    with database.read() as connection:
        return auth_repository.list_keys(connection)


def revoke_key(database: Database, key_id: int, actor: int | None) -> None:
    """Revoke a key, unless it is the last full admin key. `actor` is the id of the caller's key."""
    with database.write() as connection:
        _lock_and_check_actor(connection, actor)
        keys_by_id = {key["id"]: key for key in auth_repository.list_keys(connection)}
        if key_id not in keys_by_id:
            raise NotFound("key-not-found", f"There is no key with the id {key_id}. GET /v1/keys lists them.")
        full_admin_ids = [key["id"] for key in keys_by_id.values() if _is_full_admin(key)]
        if full_admin_ids == [key_id]:
            raise Conflict(
                "last-admin-key",
                "This is the last admin key for all matchers that never expires. Create another first.",
            )
        if not keys_by_id[key_id]["revoked_at"]:
            auth_repository.revoke_key(connection, key_id)
            audit_repository.add_event(connection, actor, "key.revoke", None, id=key_id)


def ensure_admin_key(database: Database, settings: Settings) -> None:
    """Store the configured admin key, or a key from the key file if there is no full admin key.

    A new SCORENORM_ADMIN_KEY revokes the previous key from the environment. A revoked key stays revoked.
    """
    configured_secret = settings.admin_key.get_secret_value() if settings.admin_key else None
    with database.write() as connection:
        lock_administration(connection)
        if configured_secret is None:
            if any(map(_is_full_admin, auth_repository.list_keys(connection))):
                return
            if settings.key_file and settings.key_file.exists():
                secret = _read_key_file(connection, settings.key_file)
            else:
                secret = _create_key_file(settings.key_path)
        elif existing_key := auth_repository.find_key(connection, hash_secret(configured_secret.encode())):
            if existing_key["revoked_at"]:
                log.warning("SCORENORM_ADMIN_KEY holds a revoked key, which stays revoked")
            return
        else:
            secret = configured_secret
            for previous_key in filter(_is_full_admin, auth_repository.list_keys(connection, "environment")):
                auth_repository.revoke_key(connection, previous_key["id"])
                audit_repository.add_event(connection, None, "key.revoke", None, id=previous_key["id"])
        origin: auth_repository.KeyOrigin = "environment" if configured_secret else "file"
        key = auth_repository.create_key(
            connection, hash_secret(secret.encode()), f"first admin ({origin})", "admin", None, origin
        )
        audit_repository.add_event(
            connection, None, "key.create", None, id=key["id"], role="admin", matchers=None
        )


def generate_secret() -> str:
    """Return a new key's secret, which has 256 random bits."""
    return "sn_" + secrets.token_urlsafe(32)


def _lock_and_check_actor(connection: Connection, actor: int | None) -> None:
    """Take the administration lock, and raise `Unauthorized` if the key `actor` is revoked.

    The key may have been revoked while its request waited for the lock.
    """
    lock_administration(connection)
    if any(key["id"] == actor and key["revoked_at"] for key in auth_repository.list_keys(connection)):
        raise make_key_needed_error()


def _read_key_file(connection: Connection, key_file: Path) -> str:
    """Return the secret in an existing SCORENORM_KEY_FILE, which is the operator's and never changed."""
    secret = read_secret(key_file, "SCORENORM_KEY_FILE")
    try:
        validate_key(secret)
        if auth_repository.find_key(connection, hash_secret(secret.encode())):
            raise ValueError("the key is revoked, or has fewer permissions than a full admin key")
    except ValueError as error:
        raise Invalid(
            "invalid-setting",
            f"SCORENORM_KEY_FILE: {key_file} exists, and can't be the first admin key: {error}. "
            "Name a file that does not exist, and a new key is written to it.",
        ) from None
    return secret


def _create_key_file(key_file: Path) -> str:
    """Write a new secret to `key_file`, and return it.

    The file is synced before the key is committed, so that every stored key has its file.
    """
    # An existing file may hold the only key of another database, so rename it instead of overwriting it.
    if key_file.exists():
        key_file.rename(key_file.with_name(f"{key_file.name}.{time.time_ns()}.old"))
    secret = generate_secret()
    with os.fdopen(os.open(key_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(secret + "\n")
        file.flush()
        os.fsync(file.fileno())
    return secret


def _is_full_admin(key: Key) -> bool:
    """Return whether `key` is an unrevoked admin key with no matcher limit and no expiry."""
    return key["role"] == "admin" and not (key["matchers"] or key["revoked_at"] or key["expires_at"])
