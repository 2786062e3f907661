"""Stores the history of activations: which calibration each policy got, when, and from which key."""

import time

from sqlalchemy import Connection, select

from scorenorm.schemas.calibrations import Activation
from scorenorm.server.db.tables import activations
from scorenorm.server.db.timestamps import format_timestamp
from scorenorm.server.systems.repository import System


def add_activation(
    connection: Connection, system: System, policy: str, calibration_id: int, key_id: int | None
) -> None:
    """Record that the key `key_id` has activated `calibration_id` for `policy`."""
    values = {"system_id": system.id, "policy": policy, "calibration_id": calibration_id, "key_id": key_id}
    connection.execute(activations.insert(), {**values, "at": time.time()})


def list_activations(connection: Connection, system: System, policy: str, limit: int) -> list[Activation]:
    """Return the last `limit` activations of `policy`, newest first."""
    query = select(activations).where(activations.c.system_id == system.id, activations.c.policy == policy)
    return [
        {"calibration_id": row.calibration_id, "activated_at": format_timestamp(row.at), "key_id": row.key_id}
        for row in connection.execute(query.order_by(activations.c.id.desc()).limit(limit))
    ]
