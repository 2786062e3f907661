"""Stores calibrations, which are immutable. Their flagged users are in a separate table, for erasure."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import msgspec
from sqlalchemy import Connection, Row, func, select

from scorenorm.calibration import calibrator
from scorenorm.calibration.model import CalibratedModel
from scorenorm.errors import Conflict, NotFound
from scorenorm.schemas.calibrations import Calibration, CalibrationSummary, FlaggedUser
from scorenorm.schemas.evaluations import DetCurves
from scorenorm.schemas.systems import Kind
from scorenorm.server.calibrations import model_codec
from scorenorm.server.db import bulk
from scorenorm.server.db.tables import calibrations, flags
from scorenorm.server.db.timestamps import format_timestamp
from scorenorm.server.systems.repository import System, decode_matcher_settings


class UserFlag(NamedTuple):
    """A user whom a calibration flagged in one matcher, for outliers or a broken profile."""

    matcher_id: int
    user_id: str
    reason: str


class MemberBaseline(NamedTuple):
    """A member's last batch id and score count at the time of a calibration. It is stored as a JSON array."""

    last_batch: int
    score_count: int


class CalibrationRecord(NamedTuple):
    """A stored calibration, decoded, with a baseline for each member."""

    id: int
    model: CalibratedModel
    summary: CalibrationSummary
    det: DetCurves
    baselines: list[MemberBaseline]


def make_no_active_calibration_error(kind: Kind, name: str) -> Conflict:
    """Return the error for a system that has no active calibration."""
    return Conflict(
        "no-active-calibration",
        f"The {kind} '{name}' has no active calibration. "
        f'Make one with POST /v1/{kind}s/{name}/calibrations and "activate": true.',
    )


def create_calibration(
    connection: Connection,
    system: System,
    result: calibrator.CalibrationResult,
    baselines: Sequence[MemberBaseline],
    user_flags: Sequence[UserFlag],
) -> int:
    """Insert a calibration and its flagged users, and return its id."""
    values = {
        "system_id": system.id,
        "model": model_codec.encode_model(result.model),
        "findings": msgspec.json.encode(result.summary).decode(),
        "det": msgspec.json.encode(result.det).decode(),
        "basis": msgspec.json.encode(baselines).decode(),
        "created_at": time.time(),
    }
    statement = calibrations.insert().returning(calibrations.c.id)
    calibration_id: int = connection.execute(statement, values).scalar_one()
    if user_flags:
        connection.execute(
            flags.insert(), [{"calibration_id": calibration_id, **flag._asdict()} for flag in user_flags]
        )
    return calibration_id


def get_calibration(connection: Connection, system: System, calibration_id: int) -> Calibration:
    """Return a calibration as the API shows it, or raise `NotFound`."""
    return _build_responses(connection, system, [_get_row(connection, system, calibration_id)])[0]


def get_model(
    connection: Connection, system: System, calibration_id: int | None
) -> tuple[int, CalibratedModel]:
    """Return the id and model of `calibration_id` or, if that is None, of the default policy."""
    row = _get_row(connection, system, calibration_id)
    return row.id, model_codec.decode_model(row.model)


def get_det_curves(connection: Connection, system: System, calibration_id: int) -> DetCurves:
    """Return a calibration's held-out DET curves, or raise `NotFound`."""
    return cast(DetCurves, msgspec.json.decode(_get_row(connection, system, calibration_id).det))


def get_record(connection: Connection, system: System, calibration_id: int | None) -> CalibrationRecord:
    """Return the record of `calibration_id` or, if that is None, of the default policy."""
    row = _get_row(connection, system, calibration_id)
    summary = msgspec.json.decode(row.findings)
    det = msgspec.json.decode(row.det)
    return CalibrationRecord(
        row.id,
        model_codec.decode_model(row.model),
        summary,
        det,
        msgspec.json.decode(row.basis, type=list[MemberBaseline]),
    )


def list_calibrations(
    connection: Connection, system: System, limit: int, offset: int
) -> tuple[int, list[Calibration]]:
    """Return the total number of a system's calibrations, and one page of them, newest first."""
    in_system = calibrations.c.system_id == system.id
    query = select(calibrations.c.id, calibrations.c.findings, calibrations.c.created_at).where(in_system)
    rows = connection.execute(query.order_by(calibrations.c.id.desc()).limit(limit).offset(offset)).all()
    total_count = connection.scalar(select(func.count()).where(in_system)) or 0
    return total_count, _build_responses(connection, system, rows)


def get_oldest_active_age(connection: Connection, system: System) -> float | None:
    """Return the age in seconds of the system's oldest active calibration, or None if none is active."""
    query = select(func.min(calibrations.c.created_at)).where(bulk.match_any(calibrations.c.id))
    created_at = connection.scalar(query, bulk.bind_values(list(system.active_calibrations.values())))
    return time.time() - created_at if created_at else None


def delete_calibrations(connection: Connection, system: System) -> None:
    """Delete all of a system's calibrations."""
    connection.execute(calibrations.delete().where(calibrations.c.system_id == system.id))


def delete_user_flags(connection: Connection, matcher: System, user_id: str) -> bool:
    """Delete a user's flags in `matcher` from all calibrations, and return whether there were any."""
    deletion = flags.delete().where(flags.c.matcher_id == matcher.id, flags.c.user_id == user_id)
    return connection.execute(deletion).rowcount > 0


def _get_row(connection: Connection, system: System, calibration_id: int | None) -> Row[*tuple[Any, ...]]:
    """Return the row of `calibration_id` or, if that is None, of the default policy's calibration."""
    calibration_id = calibration_id or system.calibration_id
    if calibration_id is None:
        raise make_no_active_calibration_error(system.kind, system.name)
    query = select(calibrations).where(
        calibrations.c.system_id == system.id, calibrations.c.id == calibration_id
    )
    if row := connection.execute(query).first():
        return row
    raise NotFound(
        "calibration-not-found",
        f"The {system.kind} has no calibration {calibration_id}. "
        f"GET /v1/{system.kind}s/{system.name}/calibrations lists them.",
    )


def _build_responses(
    connection: Connection, system: System, rows: Sequence[Row[*tuple[Any, ...]]]
) -> list[Calibration]:
    """Convert `rows` to API responses, adding each one's policies, raw threshold and flagged users."""
    flagged_users: dict[int, list[FlaggedUser]] = {row.id: [] for row in rows}
    query = select(flags).where(bulk.match_any(flags.c.calibration_id))
    for flag in connection.execute(query.order_by(flags.c.user_id), bulk.bind_values(list(flagged_users))):
        flagged_users[flag.calibration_id].append({"user_id": flag.user_id, "reason": flag.reason})
    settings = decode_matcher_settings(system.settings) if system.kind == "matcher" else None
    responses = []
    for row in rows:
        summary = msgspec.json.decode(row.findings)
        policies = [policy for policy, active_id in system.active_calibrations.items() if active_id == row.id]
        response = {
            "id": row.id,
            "active": bool(policies),
            "policies": policies,
            "created_at": format_timestamp(row.created_at),
            **summary,
            "raw_threshold": calibrator.compute_raw_threshold(summary, settings),
            "flagged_users": flagged_users[row.id],
        }
        responses.append(cast(Calibration, response))
    return responses
