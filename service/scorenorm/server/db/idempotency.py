"""Stores the responses to requests that have an Idempotency-Key. Callers must hold the system's lock."""

import hashlib
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, select

from scorenorm.errors import Invalid
from scorenorm.server.db import bulk
from scorenorm.server.db.tables import receipts
from scorenorm.server.systems.repository import System

RETENTION_SECONDS = 7 * 24 * 3600
_SELECT_BY_KEY_HASH = select(receipts).where(
    bulk.match_any(receipts.c.key_hash, owner_column=receipts.c.system_id)
)
_DELETE_EXPIRED = receipts.delete().where(
    receipts.c.system_id == bindparam("system"), receipts.c.created_at < bindparam("before")
)


class IdempotencyRecord(NamedTuple):
    """The hashes of an idempotency key and of its request. The originals may contain a user id."""

    key_hash: str
    request_hash: str

    @classmethod
    def from_request(cls, key: str, operation: str, body: bytes) -> IdempotencyRecord:
        """Hash `key` and a request. `operation` distinguishes requests that have the same `body`."""
        request_hash = hashlib.sha256(operation.encode() + b"\0")
        request_hash.update(body)
        return cls(hashlib.sha256(key.encode()).hexdigest(), request_hash.hexdigest())


def make_key_reused_error() -> Invalid:
    """Return the error for an idempotency key that is sent with two different requests."""
    return Invalid(
        "idempotency-key-reused",
        "This Idempotency-Key was first sent with another request. Use a new key for each new request.",
        {"field": "Idempotency-Key"},
    )


def find_responses(
    connection: Connection,
    system: System,
    records: Sequence[IdempotencyRecord],
    *,
    allow_unhashed: bool = False,
) -> dict[IdempotencyRecord, Any]:
    """Return the stored response of each request that was sent before.

    Raise `Invalid` if a key was first sent with another request. With `allow_unhashed`, a stored response
    whose request hash was cleared by a migration is matched by its key alone.
    """
    request_hashes = dict(records)
    if len(request_hashes) < len(set(records)):
        raise make_key_reused_error()
    if not request_hashes:
        return {}
    responses = {}
    for row in connection.execute(
        _SELECT_BY_KEY_HASH, bulk.bind_values(list(request_hashes), owner_id=system.id)
    ):
        matches_any_request = allow_unhashed and not row.request_hash
        if row.request_hash != request_hashes[row.key_hash] and not matches_any_request:
            raise make_key_reused_error()
        responses[IdempotencyRecord(row.key_hash, row.request_hash)] = msgspec.json.decode(row.answer)
    return responses


def save_responses(
    connection: Connection, system: System, responses: Mapping[IdempotencyRecord, Any]
) -> None:
    """Store `responses`, and delete the system's responses that are older than `RETENTION_SECONDS`."""
    if not responses:
        return
    now = time.time()
    connection.execute(_DELETE_EXPIRED, {"system": system.id, "before": now - RETENTION_SECONDS})
    rows = [
        (system.id, *record, msgspec.json.encode(response).decode(), now)
        for record, response in responses.items()
    ]
    bulk.insert_rows(connection, receipts, list(zip(*rows, strict=True)))
