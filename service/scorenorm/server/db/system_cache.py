"""A per-process cache for values that are computed from a system's stored scores."""

import threading
from collections.abc import Callable, Sequence

from cachetools import LRUCache
from sqlalchemy import Connection

from scorenorm.server.systems.repository import System


class SystemCache[Value]:
    """A thread-safe LRU cache whose entries are valid until one of the systems that they depend on changes.

    Every write to a system's scores or calibrations changes its row, so comparing rows detects it.
    """

    def __init__(self, max_size: int) -> None:
        self._entries: LRUCache[object, tuple[Sequence[System], Value]] = LRUCache(max_size)
        self._lock = threading.Lock()

    def get_or_compute(
        self, connection: Connection, systems: Sequence[System], compute: Callable[[Value | None], Value]
    ) -> Value:
        """Return the value for the first of `systems`, which also depends on the others.

        `compute` receives the outdated value, if there is one, so that it can update it incrementally.
        """
        key = connection.engine, systems[0].id, systems[0].created_at
        with self._lock:
            entry = self._entries.get(key)
        outdated_value = None
        if entry:
            cached_systems, cached_value = entry
            if cached_systems == systems:
                return cached_value
            outdated_value = cached_value
        value = compute(outdated_value)
        with self._lock:
            self._entries[key] = systems, value
        return value
