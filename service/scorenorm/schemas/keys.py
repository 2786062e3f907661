"""Response types of API keys."""

from typing import Literal, TypedDict

Role = Literal["metrics", "verify", "enroll", "admin"]


class Key(TypedDict):
    """An API key's metadata, without its secret. A null `matchers` allows every matcher."""

    id: int
    name: str
    role: Role
    matchers: list[str] | None
    created_at: str
    revoked_at: str | None
    expires_at: str | None
    last_used_at: str | None


class NewKey(Key):
    """A newly created API key. The secret `key` is returned only once: the service stores only its hash."""

    key: str


class Keys(TypedDict):
    """All API keys, including revoked and expired ones."""

    keys: list[Key]
