"""A worker's background work: storing traffic counts, deleting expired data and caching health verdicts."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Sequence

from scorenorm.errors import ScorenormError
from scorenorm.schemas.health import Health, Verdict
from scorenorm.schemas.systems import Kind
from scorenorm.server.controls import service as control_service
from scorenorm.server.health import service as health_service
from scorenorm.server.health.traffic_counter import TrafficCounter
from scorenorm.server.runtime.executors import Executors
from scorenorm.server.scores import deletion_service

log = logging.getLogger(__name__)

FLUSH_INTERVAL_SECONDS = 2.0
CLEANUP_INTERVAL_SECONDS = 5.0
# The pause between two transactions that delete expired records, so that other writers get the lock.
CLEANUP_PAUSE_SECONDS = 0.05
# Writers wait while a scrub waits for readers. During a long read, every retry delays them by this much.
SCRUB_TIMEOUT_SECONDS = 0.1
# How long a health request or a shutdown waits for this worker's traffic counts to be stored.
FLUSH_TIMEOUT_SECONDS = 1.0
# How long a scrape waits for new verdicts. Prometheus's default timeout is 10 seconds.
SCRAPE_TIMEOUT_SECONDS = 5.0


class BackgroundTasks:
    """Runs the periodic tasks of one worker process, from its construction until `close`."""

    def __init__(self, executors: Executors, traffic_counter: TrafficCounter) -> None:
        self._executors = executors
        self._traffic_counter = traffic_counter
        self._verdicts: dict[tuple[Kind, str], Verdict] = {}
        self._verdict_task: asyncio.Task[None] | None = None
        self._tasks = {
            asyncio.create_task(_run_periodically(FLUSH_INTERVAL_SECONDS, traffic_counter.flush)),
            asyncio.create_task(_run_periodically(CLEANUP_INTERVAL_SECONDS, self._delete_expired_data)),
        }

    async def get_health(self, kind: Kind, name: str) -> Health:
        """Store this worker's traffic counts, then return the system's health report."""
        await self._flush_traffic_counts()
        executor = await self._executors.select_by_size(
            kind, name, self._executors.read_pool, self._executors.ranking_pool
        )
        return await executor(health_service.get_health, kind, name)

    async def get_verdicts(self, systems: Sequence[tuple[Kind, str]]) -> dict[tuple[Kind, str], Verdict]:
        """Return the health verdicts of `systems`.

        A system that is not updated within `SCRAPE_TIMEOUT_SECONDS` has its previous verdict, if any. The
        update continues in the background.
        """
        if not self._verdict_task or self._verdict_task.done():
            self._verdict_task = self._start_task(self._update_verdicts(systems))
        await asyncio.wait([self._verdict_task], timeout=SCRAPE_TIMEOUT_SECONDS)
        self._verdicts = {system: self._verdicts[system] for system in systems if system in self._verdicts}
        return self._verdicts

    async def close(self) -> None:
        """Store the remaining traffic counts, and cancel all tasks."""
        await self._flush_traffic_counts()
        for task in self._tasks:
            task.cancel()

    async def _flush_traffic_counts(self) -> None:
        await asyncio.wait([self._start_task(self._traffic_counter.flush())], timeout=FLUSH_TIMEOUT_SECONDS)

    async def _update_verdicts(self, systems: Sequence[tuple[Kind, str]]) -> None:
        for kind, name in systems:
            with contextlib.suppress(ScorenormError):
                health = await self.get_health(kind, name)
                self._verdicts[kind, name] = health["status"]

    async def _delete_expired_data(self) -> None:
        """Delete expired records and staged parts, then run any scrub that is pending."""
        while await self._executors.write_pool(control_service.delete_expired_records):
            await asyncio.sleep(CLEANUP_PAUSE_SECONDS)
        await self._executors.write_pool(deletion_service.delete_expired_parts)
        await self._executors.write_pool(lambda database: database.scrub(SCRUB_TIMEOUT_SECONDS))

    def _start_task(self, awaitable: Awaitable[None]) -> asyncio.Task[None]:
        task = asyncio.create_task(_run_and_log_errors(awaitable))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _run_periodically(interval_seconds: float, function: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(interval_seconds)
        await _run_and_log_errors(function())


async def _run_and_log_errors(awaitable: Awaitable[None]) -> None:
    try:
        await awaitable
    except ScorenormError:
        pass  # The database layer has already logged an outage.
    except Exception:
        log.exception("background task failed")
