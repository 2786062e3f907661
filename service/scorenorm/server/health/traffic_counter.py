"""Counts one worker's decisions in memory, so that no decision waits for a database write."""

import asyncio
import secrets
from collections.abc import Mapping, Sequence

from scorenorm.diagnostics.health.decision_counts import DecisionCounter
from scorenorm.schemas.decisions import Outcome
from scorenorm.server.db.database import Database
from scorenorm.server.health import repository as health_repository
from scorenorm.server.health.repository import TrafficKey
from scorenorm.server.runtime.executors import OperationRunner
from scorenorm.server.verification.batch_scorer import ScoredBatch

# The fields of a `TrafficKey`, as a plain tuple, which is faster to create.
type _CounterKey = tuple[int, int, str, int]


class TrafficCounter:
    """Counts one worker's decisions by system, hour, policy and calibration. `flush` saves the counts."""

    def __init__(self, run_operation: OperationRunner) -> None:
        self._run_operation = run_operation
        self._worker_id = secrets.token_hex(8)
        self._counters: dict[_CounterKey, DecisionCounter] = {}
        self._dirty_keys: set[_CounterKey] = set()
        self._flush_lock = asyncio.Lock()

    def count_batch(
        self, system_id: int, policy: str, batch: ScoredBatch, outcomes: Sequence[Outcome]
    ) -> None:
        """Count the final `outcomes` of `batch`, and the scores of its attempts that were not locked."""
        key = system_id, health_repository.get_current_hour(), policy, batch.calibration_id
        if not (counter := self._counters.get(key)):
            counter = self._counters[key] = DecisionCounter(len(batch.scores))
        scores = batch.scores
        if "locked" in outcomes:
            scores = [
                [score for score, outcome in zip(member_scores, outcomes, strict=True) if outcome != "locked"]
                for member_scores in scores
            ]
        counter.record_attempts(
            zip(outcomes, batch.threshold_members, batch.is_top_score, strict=True), scores
        )
        self._dirty_keys.add(key)

    async def flush(self) -> None:
        """Save the changed counts, and drop old counters. After a failure, the next call retries."""
        async with self._flush_lock:
            keys = self._dirty_keys
            self._dirty_keys = set()
            try:
                if keys:
                    encoded_counts = {
                        TrafficKey(*key): self._counters[key].get_counts().to_json() for key in keys
                    }
                    await self._run_operation(_save_counts, self._worker_id, encoded_counts)
            except BaseException:
                self._dirty_keys |= keys
                raise
            # Keep the previous hour too. If the clock is set back, a new counter would overwrite its row.
            min_hour = health_repository.get_current_hour() - 1
            for key in list(self._counters):
                if TrafficKey(*key).hour < min_hour and key not in self._dirty_keys:
                    del self._counters[key]


def _save_counts(database: Database, worker_id: str, encoded_counts: Mapping[TrafficKey, str]) -> None:
    with database.write() as connection:
        health_repository.save_counts(connection, worker_id, encoded_counts)
