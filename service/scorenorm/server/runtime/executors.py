"""Runs operations outside the event loop: short ones in threads, and CPU-intensive ones in processes.

A CPU-intensive thread would hold the GIL, and so delay every decision.
"""

import asyncio
import functools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from typing import Any, Concatenate, Protocol

from scorenorm.errors import DATABASE_UNAVAILABLE, Busy, Unavailable, make_database_unavailable_error
from scorenorm.schemas.systems import Kind
from scorenorm.server.db.database import DATABASE_FULL, POOL_SIZE, Database
from scorenorm.server.db.reader import AsyncReader
from scorenorm.server.runtime import job_processes
from scorenorm.server.runtime.commit_probe import CommitProbe

type Operation[**Arguments, Result] = Callable[Concatenate[Database, Arguments], Result]

POLL_INTERVAL_SECONDS = 1.0
CHECKPOINT_TIMEOUT_SECONDS = 2.0
MAX_QUEUED_RANKING_JOBS = 64
MAX_QUEUED_THREAD_JOBS = 8192
# An operation on fewer scores than this takes milliseconds, far less than starting a process.
MIN_SCORES_FOR_PROCESS = 2_000
# The ranking process starts with the worker if a matcher has this many scores.
MIN_SCORES_FOR_RANKING_WARM_UP = 1_000_000
WARM_UP_DELAY_SECONDS = 2


class OperationRunner(Protocol):
    """A callable that runs an operation with the database as its first argument."""

    async def __call__[**Arguments, Result](
        self, operation: Operation[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result: ...


class CapacityLimiter:
    """Limits the number of concurrent jobs to `capacity`, by rejecting further ones."""

    def __init__(self, capacity: int) -> None:
        self._free_count = capacity

    @contextmanager
    def acquire(self) -> Iterator[None]:
        """Hold one unit of the capacity, or raise `Busy` if none is free."""
        if not self._free_count:
            raise Busy(
                "busy", "Too many imports, calibrations and rankings are running. Retry when one ends."
            )
        self._free_count -= 1
        try:
            yield
        finally:
            self._free_count += 1


class BoundedExecutor:
    """Runs jobs in `slot_count` threads or processes, and queues at most `max_queued_jobs` more.

    Threads and processes start on first use. With `needs_commit`, jobs fail while the database confirms no
    commits.
    """

    def __init__(
        self,
        executors: Executors,
        slot_count: int,
        max_queued_jobs: int,
        *,
        uses_processes: bool = False,
        needs_commit: bool = False,
    ) -> None:
        self._executors = executors
        self._uses_processes = uses_processes
        self._needs_commit = needs_commit
        self._limiter = CapacityLimiter(slot_count + max_queued_jobs)
        # Each slot has its own pool, so that a job that crashes or hangs affects no other job.
        self._pools: list[Executor | None] = [None] * slot_count
        self._idle_slots: asyncio.LifoQueue[int] = asyncio.LifoQueue()
        for slot in range(slot_count):
            self._idle_slots.put_nowait(slot)
        self._last_outage_time = 0.0

    async def __call__[**Arguments, Result](
        self, operation: Operation[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """Run `operation` with the database as its first argument. Raise `Busy` if the queue is full."""
        with self._limiter.acquire():
            return await self.run_without_limit(operation, *args, **kwargs)

    async def run_without_limit[**Arguments, Result](
        self, operation: Operation[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """Run `operation` even if the queue is full. The caller must limit such jobs itself."""
        queue_time = time.monotonic()
        slot = await self._idle_slots.get()
        try:
            # Jobs that were queued before an outage was detected would each wait for the same timeout.
            if self._last_outage_time > queue_time:
                raise make_database_unavailable_error()
            if self._needs_commit:
                self._executors.commit_probe.require_no_stall()
            return await self._run_job(slot, functools.partial(_call_operation, operation, args, kwargs))
        finally:
            self._idle_slots.put_nowait(slot)

    def warm_up(self) -> None:
        """Start the process for the next job in advance, because that takes about a second."""
        if self._pools[-1] is None:
            self._submit_job(-1, job_processes.warm_up)

    def close(self) -> None:
        """Shut down all pools. Processes are killed, so that their transactions block no checkpoint."""
        for slot, pool in enumerate(self._pools):
            if isinstance(pool, ProcessPoolExecutor):
                pool.kill_workers()
            self._discard_pool(slot)

    async def _run_job[Result](self, slot: int, job: Callable[[Database], Result]) -> Result:
        future = self._submit_job(slot, job)
        try:
            return await self._executors.wait_for_job(future, needs_commit=self._needs_commit)
        except BrokenProcessPool, MemoryError:
            self._discard_pool(slot)
            raise Unavailable(
                "job-died",
                "The job crashed, for lack of memory or on a damaged Parquet file. Retry, or send less data.",
            ) from None
        except Unavailable as error:
            if error.cause == DATABASE_UNAVAILABLE:
                self._last_outage_time = time.monotonic()
            if not future.done():
                self._discard_pool(slot)
            raise

    def _submit_job[Result](self, slot: int, job: Callable[[Database], Result]) -> Future[Result]:
        database = self._executors.database
        if self._uses_processes:
            bound_job = functools.partial(
                job_processes.run_job, job, database.url, self._executors.generation
            )
        else:
            bound_job = functools.partial(job, database)
        if pool := self._pools[slot]:
            # If the process exited while it was idle, start a new one instead of failing the job.
            with suppress(BrokenProcessPool):
                return pool.submit(bound_job)
        pool = job_processes.start_job_process() if self._uses_processes else ThreadPoolExecutor(1)
        self._pools[slot] = pool
        return pool.submit(bound_job)

    def _discard_pool(self, slot: int) -> None:
        """Shut down the pool of `slot` without waiting for its job. The next job starts a new pool."""
        if pool := self._pools[slot]:
            pool.shutdown(wait=False, cancel_futures=True)
        self._pools[slot] = None


class Executors:
    """The database and the executors of one worker process."""

    def __init__(
        self, database: Database, reader: AsyncReader, max_process_jobs: int, max_queued_jobs: int
    ) -> None:
        self.database = database
        # Incremented when the database is switched, which invalidates running jobs and cached connections.
        self.generation = 0
        self.commit_probe = CommitProbe(database, reader)
        # Reads and writes have separate pools, so that writes that wait for a lock delay no read.
        self.read_pool = BoundedExecutor(self, POOL_SIZE, MAX_QUEUED_THREAD_JOBS)
        self.write_pool = BoundedExecutor(self, POOL_SIZE, MAX_QUEUED_THREAD_JOBS, needs_commit=True)
        # A separate pool, so that no decision is queued behind an admin's writes.
        self.decision_pool = BoundedExecutor(self, POOL_SIZE // 2, MAX_QUEUED_THREAD_JOBS, needs_commit=True)
        self.process_pool = BoundedExecutor(self, max_process_jobs, max_queued_jobs, uses_processes=True)
        # A single process, so that only one copy of the profiles is cached between rankings.
        self.ranking_pool = BoundedExecutor(self, 1, MAX_QUEUED_RANKING_JOBS, uses_processes=True)
        # Uploads have a separate limit, because their duration depends on the client.
        self.upload_limiter = CapacityLimiter(max_process_jobs + max_queued_jobs)
        self.is_database_full = False
        self._reader = reader
        self._warm_up_timer: asyncio.TimerHandle | None = None
        self._disk_monitor_task: asyncio.Task[None] | None = None

    async def warm_up(self) -> None:
        """Schedule the start of a job process, and start the ranking process if a matcher is large.

        The delay is short enough for the first import, and long enough that a short-lived test server exits
        before the process starts.
        """
        self._warm_up_timer = asyncio.get_running_loop().call_later(
            WARM_UP_DELAY_SECONDS, self.process_pool.warm_up
        )
        with suppress(Unavailable):
            if await self._reader.get_max_score_count() >= MIN_SCORES_FOR_RANKING_WARM_UP:
                self.ranking_pool.warm_up()

    async def select_by_size(
        self, kind: Kind, name: str, small_job_executor: BoundedExecutor, large_job_executor: BoundedExecutor
    ) -> BoundedExecutor:
        """Return the executor for an operation whose cost grows with the system's number of scores."""
        score_count = await self._reader.count_scores(kind, name)
        return small_job_executor if score_count < MIN_SCORES_FOR_PROCESS else large_job_executor

    def switch_database(self, database: Database) -> None:
        """Replace the database after a change of primary. Jobs that are running on the old one fail."""
        self.database.close()
        self.database = database
        self.generation += 1
        self.commit_probe = CommitProbe(database, self._reader)

    async def wait_for_job[Result](self, job: Future[Result], *, needs_commit: bool) -> Result:
        """Return the result of `job`, or raise `Unavailable` if the database stops responding or is switched.

        The driver itself would wait indefinitely for a hung server. With `needs_commit`, also raise
        `Unavailable` if commits stall.
        """
        job_future = asyncio.wrap_future(job)
        initial_generation = self.generation
        try:
            while True:
                await asyncio.wait([job_future], timeout=POLL_INTERVAL_SECONDS)
                if job_future.done():
                    return job_future.result()
                await self._reader.ping()
                if self.generation != initial_generation:
                    raise make_database_unavailable_error()
                if needs_commit:
                    await self.commit_probe.check_commits()
        except Unavailable as error:
            if error.cause == DATABASE_FULL and not self._disk_monitor_task:
                self._disk_monitor_task = asyncio.create_task(self._monitor_disk_space())
            raise
        finally:
            job_future.cancel()

    def close(self) -> None:
        """Shut down all executors, then checkpoint and close the database."""
        for executor in (
            self.read_pool,
            self.write_pool,
            self.decision_pool,
            self.process_pool,
            self.ranking_pool,
        ):
            executor.close()
        for handle in (self._disk_monitor_task, self._warm_up_timer):
            if handle:
                handle.cancel()
        self.database.checkpoint(CHECKPOINT_TIMEOUT_SECONDS)
        self.database.close()

    async def _monitor_disk_space(self) -> None:
        """Set `is_database_full` for as long as a small test write fails.

        A failed job is not enough evidence, because a large import can fail while small writes succeed.
        """
        while True:
            try:
                await self.write_pool.run_without_limit(Database.probe_disk_space)
                break
            except Unavailable:
                self.is_database_full = True
                await asyncio.sleep(POLL_INTERVAL_SECONDS)
        self.is_database_full = False
        self._disk_monitor_task = None


def _call_operation[Result](
    operation: Callable[..., Result], args: tuple[Any, ...], kwargs: dict[str, Any], database: Database
) -> Result:
    return operation(database, *args, **kwargs)
