"""Batches concurrent requests, so that they share one query, one array computation or one commit."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence

from scorenorm.errors import Busy, Conflict, Invalid, Unavailable

MAX_BATCH_SIZE = 256
MAX_QUEUE_LENGTH = 8192
# The time for the clients of the last batch to send their next requests. Without it, the clients would split
# into two alternating batches.
COMMIT_LINGER_SECONDS = 0.002


class RequestBatcher[Key: Hashable, Item, Result]:
    """Queues items by key, and passes them in batches to `process_batch`, which returns a result for each.

    A batch holds the items that arrived while the previous batch was processed, so a single request is not
    delayed. If `needs_commit(key)` is true and a batch had several items, the next batch starts after
    `COMMIT_LINGER_SECONDS`. An item only joins a batch that has not started, so it sees every write that was
    acknowledged before it.
    """

    def __init__(
        self,
        process_batch: Callable[[Key, list[Item]], Awaitable[Sequence[Result]]],
        *,
        needs_commit: Callable[[Key], bool] = lambda _: False,
    ) -> None:
        self._process_batch = process_batch
        self._needs_commit = needs_commit
        self._queues: dict[Key, list[tuple[Item, asyncio.Future[Result]]]] = {}
        self._tasks: dict[Key, asyncio.Task[None]] = {}

    def __call__(self, key: Key, item: Item) -> asyncio.Future[Result]:
        """Queue `item`, and return a future for its result. Raise `Busy` if the queue of `key` is full."""
        loop = asyncio.get_running_loop()
        queue = self._queues.get(key)
        if queue is None:
            queue = self._queues[key] = []
            self._tasks[key] = loop.create_task(self._drain_queue(key))
        elif len(queue) >= MAX_QUEUE_LENGTH:
            raise Busy("busy", "Too many requests are waiting. Retry shortly.")
        future: asyncio.Future[Result] = loop.create_future()
        queue.append((item, future))
        return future

    async def _drain_queue(self, key: Key) -> None:
        queue = self._queues[key]
        while queue:
            batch = queue[:MAX_BATCH_SIZE]
            del queue[:MAX_BATCH_SIZE]
            if outage_error := await self._run_batch(key, batch):
                # The queued requests would only wait for the same timeout, so fail them too.
                self._fail_requests(queue, outage_error)
                queue.clear()
            if len(batch) > 1 and self._needs_commit(key):
                await asyncio.sleep(COMMIT_LINGER_SECONDS)
        del self._queues[key], self._tasks[key]

    async def _run_batch(
        self, key: Key, batch: list[tuple[Item, asyncio.Future[Result]]]
    ) -> Unavailable | None:
        """Process `batch`, and resolve its futures. Return the error if it fails with `Unavailable`."""
        try:
            results = await self._process_batch(key, [item for item, _ in batch])
        except Exception as error:
            if isinstance(error, Invalid | Conflict) and len(batch) > 1:
                # One invalid request must not fail the others, so bisect the batch to isolate it.
                await self._run_batch(key, batch[: len(batch) // 2])
                return await self._run_batch(key, batch[len(batch) // 2 :])
            self._fail_requests(batch, error)
            return error if isinstance(error, Unavailable) else None
        for (_, future), result in zip(batch, results, strict=True):
            if not future.done():
                future.set_result(result)
        return None

    @staticmethod
    def _fail_requests(batch: list[tuple[Item, asyncio.Future[Result]]], error: Exception) -> None:
        for _, future in batch:
            if not future.done():
                future.set_exception(error)
