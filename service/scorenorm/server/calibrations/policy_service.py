"""Activates, lists and deletes policies. A policy is a name for one active calibration."""

from sqlalchemy import Connection

from scorenorm import limits
from scorenorm.calibration import activation_limits
from scorenorm.errors import Conflict, NotFound
from scorenorm.schemas.calibrations import CalibrationSummary, Policies, Policy
from scorenorm.schemas.systems import Kind
from scorenorm.server.audit import repository as audit_repository
from scorenorm.server.calibrations import activation_repository
from scorenorm.server.db.database import Database
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.systems.repository import System

# The most earlier activations that are listed for a policy.
MAX_HISTORY_LENGTH = 100


def set_active_calibration(
    connection: Connection,
    system: System,
    policy: str,
    calibration_id: int,
    summary: CalibrationSummary,
    key_id: int | None,
) -> System:
    """Make `calibration_id` the active calibration of `policy`, and return the updated system.

    The policy is created if necessary. Raise `Conflict` if the calibration's `summary` exceeds its `max_fmr`
    or `max_fnmr`, or if there would be too many policies. The caller must hold the system's lock.
    """
    activation_limits.validate_activation_limits(summary)
    previous_id = system.active_calibrations.get(policy)
    if previous_id is None and len(system.active_calibrations) >= limits.MAX_POLICIES:
        raise Conflict(
            "too-many-policies",
            f"A {system.kind} can have at most {limits.MAX_POLICIES} policies. Delete one first.",
        )
    action = f"{system.kind}.activate"
    audit_repository.add_event(
        connection,
        key_id,
        action,
        system.name,
        calibration_id=calibration_id,
        previous=previous_id,
        policy=policy,
    )
    if previous_id != calibration_id:
        activation_repository.add_activation(connection, system, policy, calibration_id, key_id)
    return system_repository.set_policies(
        connection, system, {**system.active_calibrations, policy: calibration_id}
    )


def list_policies(database: Database, kind: Kind, name: str) -> Policies:
    """Return a system's policies, each with its activation history."""
    with database.read() as connection:
        system = system_repository.get_system(connection, kind, name)
        policies = [_read_policy(connection, system, policy) for policy in system.active_calibrations]
    return {"policies": policies}


def delete_policy(database: Database, kind: Kind, name: str, policy: str, key_id: int | None) -> None:
    """Delete `policy` and keep its calibration. Raise `NotFound` if there is no such policy."""
    with database.write() as connection:
        system = system_repository.get_system(connection, kind, name, lock=True)
        active_calibrations = dict(system.active_calibrations)
        if (previous_id := active_calibrations.pop(policy, None)) is None:
            raise NotFound(
                "policy-not-found",
                f"The {kind} '{name}' has no policy '{policy}'. GET /v1/{kind}s/{name}/policies lists them.",
            )
        system_repository.set_policies(connection, system, active_calibrations)
        audit_repository.add_event(
            connection, key_id, "policy.delete", name, kind=kind, policy=policy, previous=previous_id
        )


def _read_policy(connection: Connection, system: System, policy: str) -> Policy:
    latest, *history = activation_repository.list_activations(
        connection, system, policy, 1 + MAX_HISTORY_LENGTH
    )
    return {"name": policy, **latest, "history": history}
