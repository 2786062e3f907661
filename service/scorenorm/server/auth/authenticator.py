"""Authenticates API keys, and checks their roles and matchers."""

import asyncio
import contextlib
import hashlib
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

import msgspec
from cachetools import FIFOCache

from scorenorm.errors import Forbidden, ScorenormError, Unauthorized
from scorenorm.schemas.keys import Role
from scorenorm.server.db.reader import AsyncReader
from scorenorm.server.runtime.batcher import RequestBatcher

# A revoked key can still get decisions for this long from a worker that has cached it.
KEY_CACHE_SECONDS = 0.5
KEY_CACHE_SIZE = 1024
# The maximum lag of `last_used_at`. It limits the writes that a frequently used key causes.
LAST_USE_INTERVAL_SECONDS = 10
INCLUDED_ROLES: dict[Role, frozenset[Role]] = {
    "metrics": frozenset({"metrics"}),
    "verify": frozenset({"verify"}),
    "enroll": frozenset({"verify", "enroll"}),
    "admin": frozenset({"metrics", "verify", "enroll", "admin"}),
}


class Principal(NamedTuple):
    """An authenticated API key. `matchers` is None if the key can access all matchers."""

    key_id: int
    role: Role
    matchers: frozenset[str] | None

    def require_role(self, role: Role) -> None:
        """Raise `Forbidden` unless the key's role includes `role`."""
        if role not in INCLUDED_ROLES[self.role]:
            raise Forbidden(
                "role-too-low", f"This call needs a key with the role '{role}'; yours has '{self.role}'."
            )

    def can_access(self, matchers: Iterable[str] | None) -> bool:
        """Return whether the key can access `matchers`. None means all matchers, including future ones."""
        return self.matchers is None or (matchers is not None and self.matchers.issuperset(matchers))

    def require_matchers(self, matchers: Iterable[str] | None) -> None:
        """Raise `Forbidden` unless the key can access `matchers`. None means all matchers."""
        if not self.can_access(matchers):
            raise Forbidden(
                "matcher-not-allowed", "Your key is limited to some matchers, and this call needs others."
            )


class ApiKeyAuthenticator:
    """Resolves Authorization headers to principals, with a short-lived cache.

    `record_use` is called with a key's id and a Unix time, to update the key's `last_used_at`.
    """

    def __init__(self, reader: AsyncReader, record_use: Callable[[int, float], Awaitable[None]]) -> None:
        self._reader = reader
        self._record_use = record_use
        self._last_use_tasks: dict[int, asyncio.Task[None]] = {}
        self._principal_cache: FIFOCache[bytes, tuple[float, Principal]] = FIFOCache(KEY_CACHE_SIZE)
        self._lookup_batcher = RequestBatcher(self._fetch_principals)

    def get_cached_principal(self, authorization: bytes) -> Principal | None:
        """Return the principal if its key was validated in the last `KEY_CACHE_SECONDS`, or else None."""
        cache_expiry, principal = self._principal_cache.get(authorization) or (0.0, None)
        return principal if time.monotonic() < cache_expiry else None

    async def authenticate(self, authorization: bytes) -> Principal:
        """Return the principal from the cache or the database. Raise `Unauthorized` for an invalid key."""
        return self.get_cached_principal(authorization) or await self.authenticate_uncached(authorization)

    async def authenticate_uncached(self, authorization: bytes) -> Principal:
        """Return the principal from the database. Raise `Unauthorized` for an invalid key."""
        return await self._lookup_batcher(authorization, None)

    async def _fetch_principals(self, authorization: bytes, requests: list[None]) -> list[Principal]:
        """Validate and cache a key, and return its principal once for each of the batched `requests`."""
        start_time = time.monotonic()
        scheme, _, secret = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            raise make_key_needed_error()
        row = await self._reader.fetch_key(hash_secret(secret.strip()))
        if row is None:
            raise make_key_needed_error()
        key_id, role, matchers_json, expires_at, last_used_at = row
        remaining_seconds = expires_at - time.time() if expires_at else math.inf
        if remaining_seconds <= 0:
            raise Unauthorized("key-expired", "This key has expired. Ask an admin for a new one.")
        is_last_use_stale = time.time() - (last_used_at or 0) > LAST_USE_INTERVAL_SECONDS
        if is_last_use_stale and key_id not in self._last_use_tasks:
            self._last_use_tasks[key_id] = asyncio.create_task(self._update_last_use(key_id, time.time()))
        matchers = None if matchers_json is None else frozenset(msgspec.json.decode(matchers_json))
        principal = Principal(key_id, role, matchers)
        cache_expiry = start_time + min(KEY_CACHE_SECONDS, remaining_seconds)
        self._principal_cache[authorization] = cache_expiry, principal
        return [principal] * len(requests)

    async def _update_last_use(self, key_id: int, timestamp: float) -> None:
        """Store the time of a key's use. No request waits for this write, or fails if it fails."""
        try:
            with contextlib.suppress(ScorenormError):
                await self._record_use(key_id, timestamp)
        finally:
            del self._last_use_tasks[key_id]


def make_key_needed_error() -> Unauthorized:
    """Return the error for a missing, unknown or revoked key."""
    return Unauthorized("key-needed", "Send a valid, unrevoked key as 'Authorization: Bearer KEY'.")


def hash_secret(secret: bytes) -> str:
    """Return the SHA-256 digest of `secret`. Keys are long and random, so they need no slow hash."""
    return hashlib.sha256(secret).hexdigest()
