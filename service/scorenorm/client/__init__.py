"""A typed client, synchronous and asynchronous. It imports none of the server's dependencies."""

from scorenorm.client.transport import AsyncClient, Client
from scorenorm.errors import (
    Busy,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    ScorenormError,
    TooLarge,
    Unauthorized,
    Unavailable,
)

__all__ = [
    "AsyncClient",
    "Busy",
    "Client",
    "Conflict",
    "Forbidden",
    "Invalid",
    "NotFound",
    "ScorenormError",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
]
