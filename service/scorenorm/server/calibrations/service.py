"""Creates, lists and activates the calibrations of matchers and fusions."""

from collections.abc import Sequence

from sqlalchemy import Connection

from scorenorm.calibration import calibrator
from scorenorm.calibration.request import CalibrationRequest
from scorenorm.calibration.system_scores import SystemScores
from scorenorm.errors import Conflict, make_too_little_data_error
from scorenorm.schemas.calibrations import Calibration, Calibrations
from scorenorm.schemas.evaluations import DetCurves
from scorenorm.schemas.systems import Kind
from scorenorm.server.calibrations import policy_service
from scorenorm.server.calibrations import repository as calibration_repository
from scorenorm.server.calibrations.repository import MemberBaseline, UserFlag
from scorenorm.server.db import idempotency
from scorenorm.server.db.database import Database, lock_administration
from scorenorm.server.db.idempotency import IdempotencyRecord
from scorenorm.server.scores import repository as score_repository
from scorenorm.server.scores.score_source import DatabaseScoreSource
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.systems.repository import System, decode_fusion_settings, decode_matcher_settings
from scorenorm.server.users import repository as user_repository


def create_calibration(
    database: Database,
    kind: Kind,
    name: str,
    request: CalibrationRequest,
    idempotency_key: str | None = None,
    key_id: int | None = None,
) -> Calibration:
    """Calibrate a system, store the result, and activate it if `request.activate` is set.

    The scores are read in one transaction, and no lock is held during the computation. A repeated
    `idempotency_key` returns the first response. Raise `Conflict` if the system was redefined meanwhile.
    """
    body = request.model_dump_json(exclude_unset=True).encode()
    idempotency_records = (
        [IdempotencyRecord.from_request(idempotency_key, "calibration", body)] if idempotency_key else []
    )
    with database.read() as connection:
        original_system = system_repository.get_system(connection, kind, name)
        if response := _find_stored_response(
            connection, original_system, idempotency_records, request.policy
        ):
            return response
        members = system_repository.list_members(connection, original_system)
        sources = _load_aligned_sources(connection, members)
        baselines = [
            MemberBaseline(
                score_repository.get_last_batch_id(connection, member), member.genuine + member.impostor
            )
            for member in members
        ]
        fusion_settings = decode_fusion_settings(original_system) if kind == "fusion" else None
        system_scores = SystemScores.load(sources, request, fusion_settings)

    result = calibrator.calibrate(system_scores, request)
    user_flags = [
        UserFlag(members[member_index].id, user_id, reason)
        for member_index, user_id, reason in system_scores.iter_flagged_users(sources[0].user_ids)
    ]

    with database.write() as connection:
        lock_administration(connection)
        system, members = _lock_unchanged_system(connection, original_system, members)
        # A concurrent request with the same key may have finished during the computation.
        if response := _find_stored_response(connection, system, idempotency_records, request.policy):
            return response
        user_flags = _drop_erased_users(connection, members, user_flags)
        calibration_id = calibration_repository.create_calibration(
            connection, original_system, result, baselines, user_flags
        )
        if request.activate:
            system = policy_service.set_active_calibration(
                connection, system, request.policy, calibration_id, result.summary, key_id
            )
        idempotency.save_responses(
            connection, system, dict.fromkeys(idempotency_records, (calibration_id, request.activate))
        )
        return calibration_repository.get_calibration(connection, system, calibration_id)


def activate_calibration(
    database: Database, kind: Kind, name: str, calibration_id: int, policy: str, key_id: int | None
) -> Calibration:
    """Make a stored calibration the active one of `policy`, and return it."""
    with database.write() as connection:
        system = system_repository.get_system(connection, kind, name, lock=True)
        calibration = calibration_repository.get_calibration(connection, system, calibration_id)
        # Raises `Conflict` if the model can't be decoded.
        calibration_repository.get_model(connection, system, calibration_id)
        system = policy_service.set_active_calibration(
            connection, system, policy, calibration_id, calibration, key_id
        )
        return calibration_repository.get_calibration(connection, system, calibration_id)


def get_calibration(database: Database, kind: Kind, name: str, calibration_id: int) -> Calibration:
    """Return one of a system's calibrations, or raise `NotFound`."""
    with database.read() as connection:
        system = system_repository.get_system(connection, kind, name)
        return calibration_repository.get_calibration(connection, system, calibration_id)


def get_det_curves(database: Database, kind: Kind, name: str, calibration_id: int) -> DetCurves:
    """Return a calibration's held-out DET curves, or raise `NotFound`."""
    with database.read() as connection:
        system = system_repository.get_system(connection, kind, name)
        return calibration_repository.get_det_curves(connection, system, calibration_id)


def list_calibrations(database: Database, kind: Kind, name: str, limit: int, offset: int) -> Calibrations:
    """Return one page of a system's calibrations, newest first, and their total number."""
    with database.read() as connection:
        system = system_repository.get_system(connection, kind, name)
        total_count, calibrations = calibration_repository.list_calibrations(
            connection, system, limit, offset
        )
    return {"total": total_count, "calibrations": calibrations}


def get_calibration_ages(database: Database) -> dict[tuple[Kind, str], float | None]:
    """Return the age in seconds of every system's oldest active calibration, or None where none is active."""
    with database.read() as connection:
        return {
            (system.kind, system.name): calibration_repository.get_oldest_active_age(connection, system)
            for system in system_repository.list_systems(connection)
        }


def _find_stored_response(
    connection: Connection, system: System, records: Sequence[IdempotencyRecord], policy: str
) -> Calibration | None:
    """Return the response to an earlier request with the same idempotency key, or None.

    Its `active` and `policies` are as they were in that response.
    """
    responses = idempotency.find_responses(connection, system, records, allow_unhashed=True)
    if not responses:
        return None
    calibration_id, was_activated = next(iter(responses.values()))
    return {
        **calibration_repository.get_calibration(connection, system, calibration_id),
        "active": was_activated,
        "policies": [policy] if was_activated else [],
    }


def _load_aligned_sources(connection: Connection, members: Sequence[System]) -> list[DatabaseScoreSource]:
    """Return a score source for each member, all over the union of the members' users."""
    for member in members:
        if not member.users:
            raise make_too_little_data_error(
                f"The matcher '{member.name}' has no scores. Register genuine and impostor scores."
            )
    sources = [DatabaseScoreSource.load(connection, member) for member in members]
    if all(source.user_ids == sources[0].user_ids for source in sources[1:]):
        return sources
    user_ids = sorted({user_id for source in sources for user_id in source.user_ids})
    return [DatabaseScoreSource.load(connection, member, user_ids) for member in members]


def _lock_unchanged_system(
    connection: Connection, original_system: System, original_members: Sequence[System]
) -> tuple[System, list[System]]:
    """Lock and return the current system and its members, the latter in name order.

    Raise `Conflict` if the system was recreated, or its members or their scales have changed. To avoid a
    deadlock, the members are locked first and in name order, as erasure locks them.
    """
    members_by_name = {
        name: system_repository.get_system(connection, "matcher", name, lock=True)
        for name in sorted(member.name for member in original_members)
    }
    system = system_repository.get_system(connection, original_system.kind, original_system.name, lock=True)
    member_ids = [member.id for member in system_repository.list_members(connection, system)]
    has_same_members = member_ids == [member.id for member in original_members]
    has_same_scales = all(
        decode_matcher_settings(members_by_name[member.name].settings).has_same_scale(
            decode_matcher_settings(member.settings)
        )
        for member in original_members
    )
    if system.id != original_system.id or not has_same_members or not has_same_scales:
        raise Conflict(
            "changed-meanwhile",
            f"The {original_system.kind} was redefined while it was being calibrated. Try again.",
        )
    return system, list(members_by_name.values())


def _drop_erased_users(
    connection: Connection, members: Sequence[System], user_flags: Sequence[UserFlag]
) -> list[UserFlag]:
    """Return the flags of users who still have scores, so that an erased user's id is not stored again."""
    remaining_flags = []
    for member in members:
        member_flags = [flag for flag in user_flags if flag.matcher_id == member.id]
        profiles = user_repository.get_profiles(connection, member, [flag.user_id for flag in member_flags])
        remaining_flags += [flag for flag, count in zip(member_flags, profiles.counts, strict=True) if count]
    return remaining_flags
