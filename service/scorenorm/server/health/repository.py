"""Stores hourly counts of decisions. Each worker overwrites its own rows, so writes are idempotent."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, select

from scorenorm.diagnostics.health.decision_counts import DecisionCounts
from scorenorm.server.db import bulk
from scorenorm.server.db.tables import traffic
from scorenorm.server.systems import repository as system_repository

SECONDS_PER_HOUR = 3600
RETENTION_HOURS = 30 * 24


class TrafficKey(NamedTuple):
    """Identifies one hour of a policy's traffic under one calibration. `hour` counts from the Unix epoch."""

    system_id: int
    hour: int
    policy: str
    calibration_id: int


def get_current_hour() -> int:
    """Return the number of whole hours since the Unix epoch."""
    return int(time.time() // SECONDS_PER_HOUR)


def save_counts(connection: Connection, worker_id: str, encoded_counts: Mapping[TrafficKey, str]) -> None:
    """Upsert one worker's JSON-encoded counts, and delete the expired rows of the same systems.

    The counts of a system that has been deleted are discarded.
    """
    for system_id in sorted({key.system_id for key in encoded_counts}):
        if system_repository.pin_system(connection, system_id):
            rows = [
                (*key, worker_id, text) for key, text in encoded_counts.items() if key.system_id == system_id
            ]
            bulk.insert_rows(connection, traffic, list(zip(*rows, strict=True)), replace=True)
            is_expired = traffic.c.hour < get_current_hour() - RETENTION_HOURS
            connection.execute(traffic.delete().where(traffic.c.system_id == system_id, is_expired))


def read_counts(connection: Connection, system_id: int) -> dict[TrafficKey, DecisionCounts]:
    """Return a system's unexpired counts, summed over all workers, newest first."""
    query = (
        select(traffic)
        .where(traffic.c.system_id == system_id, traffic.c.hour >= get_current_hour() - RETENTION_HOURS)
        .order_by(traffic.c.hour.desc())
    )
    counts: dict[TrafficKey, DecisionCounts] = {}
    for *key_values, _, text in connection.execute(query):
        counts.setdefault(TrafficKey(*key_values), DecisionCounts()).add(DecisionCounts.from_json(text))
    return counts
