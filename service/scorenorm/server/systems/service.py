"""Creates, changes and deletes matchers and fusions. `actor` is the id of the key for the audit log."""

from typing import cast

from sqlalchemy import Connection

from scorenorm.data.matchers import FusionSettings, MatcherSettings
from scorenorm.errors import Conflict, make_field_error
from scorenorm.options import FusionOptions, MatcherOptions
from scorenorm.schemas.systems import Fusion, Kind, Matcher
from scorenorm.server.audit import repository as audit_repository
from scorenorm.server.calibrations import repository as calibration_repository
from scorenorm.server.db.database import Database, lock_administration
from scorenorm.server.db.timestamps import format_timestamp
from scorenorm.server.decision_log import repository as decision_log_repository
from scorenorm.server.scores import block_repository
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.systems.repository import System, decode_fusion_settings, decode_matcher_settings


def put_matcher(
    database: Database, name: str, settings: MatcherSettings, actor: int | None, only_new: bool = False
) -> Matcher:
    """Create the matcher `name` or replace its settings. With `only_new`, raise `Conflict` if it exists.

    The direction and transform can change only while the matcher has no scores or logged decisions and is in
    no fusion. Such a change deletes its calibrations.
    """
    settings_json = settings.model_dump_json()
    with database.write() as connection:
        lock_administration(connection)
        matcher = system_repository.find_system(connection, "matcher", name, lock=True)
        if matcher and only_new:
            raise _make_already_exists_error(matcher)
        if matcher and decode_matcher_settings(matcher.settings) == settings:
            return _describe_matcher(matcher)
        if matcher is None:
            matcher = system_repository.create_system(connection, "matcher", name, settings_json)
            system_repository.set_members(connection, matcher, [matcher])
        elif not settings.has_same_scale(decode_matcher_settings(matcher.settings)):
            if matcher.users or _has_decisions(connection, matcher):
                raise Conflict(
                    "matcher-has-scores",
                    "The direction and transform can't change once a matcher has scores or kept "
                    "decisions. Use a new matcher.",
                )
            _require_not_in_fusion(connection, matcher)
            # The calibrations were fitted to scores on the old scale, and are invalid on the new one.
            calibration_repository.delete_calibrations(connection, matcher)
            matcher = system_repository.set_policies(connection, matcher, {})
        _validate_removed_measures(connection, matcher, settings)
        audit_repository.add_event(connection, actor, "matcher.put", name, **settings.model_dump())
        return _describe_matcher(system_repository.update_system(connection, matcher, settings=settings_json))


def put_fusion(
    database: Database, name: str, settings: FusionSettings, actor: int | None, only_new: bool = False
) -> Fusion:
    """Create the fusion `name` or replace its settings. With `only_new`, raise `Conflict` if it exists.

    Its members can change only while it has no calibrations.
    """
    settings_json = settings.model_dump_json()
    with database.write() as connection:
        lock_administration(connection)
        members = []
        for member_name in settings.matchers:
            member = system_repository.find_system(connection, "matcher", member_name)
            if member is None:
                raise make_field_error("matchers", f"there is no matcher '{member_name}'; create it first")
            members.append(member)
        fusion = system_repository.find_system(connection, "fusion", name, lock=True)
        if fusion is None:
            fusion = system_repository.create_system(connection, "fusion", name, settings_json)
        elif only_new:
            raise _make_already_exists_error(fusion)
        has_new_members = decode_fusion_settings(fusion).matchers != settings.matchers
        if has_new_members and calibration_repository.list_calibrations(connection, fusion, 0, 0)[0]:
            raise Conflict(
                "fusion-has-calibrations", "A calibrated fusion's matchers can't change. Use a new fusion."
            )
        system_repository.set_members(connection, fusion, members)
        audit_repository.add_event(connection, actor, "fusion.put", name, **settings.model_dump())
        return _describe_fusion(system_repository.update_system(connection, fusion, settings=settings_json))


def get_matcher(database: Database, name: str) -> Matcher:
    """Return the matcher `name`, or raise `NotFound`."""
    with database.read() as connection:
        return _describe_matcher(system_repository.get_system(connection, "matcher", name))


def get_fusion(database: Database, name: str) -> Fusion:
    """Return the fusion `name`, or raise `NotFound`."""
    with database.read() as connection:
        return _describe_fusion(system_repository.get_system(connection, "fusion", name))


def list_matchers(database: Database) -> list[Matcher]:
    """Return all matchers, ordered by name."""
    with database.read() as connection:
        return [
            _describe_matcher(matcher) for matcher in system_repository.list_systems(connection, "matcher")
        ]


def list_fusions(database: Database) -> list[Fusion]:
    """Return all fusions, ordered by name."""
    with database.read() as connection:
        return [_describe_fusion(fusion) for fusion in system_repository.list_systems(connection, "fusion")]


def delete_system(database: Database, kind: Kind, name: str, confirm: str | None, actor: int | None) -> None:
    """Delete a matcher or fusion with all of its data, and scrub the database.

    If it has scores or logged decisions, `confirm` must equal `name`. A fusion's member cannot be deleted.
    """
    with database.write() as connection:
        lock_administration(connection)
        system = system_repository.get_system(connection, kind, name, lock=True)
        _require_not_in_fusion(connection, system)
        if confirm != name and (system.users or _has_decisions(connection, system)):
            contents = f"the scores of {system.users:,} users" if system.users else "kept decisions"
            raise Conflict(
                "confirmation-needed",
                f"The {kind} holds {contents}. Add ?confirm={name} to delete them all.",
            )
        system_repository.delete_system(connection, system)
        audit_repository.add_event(connection, actor, f"{kind}.delete", name, users=system.users)
        database.request_scrub(connection)
    database.scrub()


def _make_already_exists_error(system: System) -> Conflict:
    return Conflict(
        "already-exists", f"There is a {system.kind} named {system.name} already. Use another name."
    )


def _has_decisions(connection: Connection, system: System) -> bool:
    return bool(
        decision_log_repository.list_records(connection, system, decision_log_repository.DecisionFilter(), 1)
    )


def _validate_removed_measures(
    connection: Connection, matcher: System, new_settings: MatcherSettings
) -> None:
    """Raise `Conflict` if `new_settings` omit a measure that stored scores have."""
    removed_names = set(decode_matcher_settings(matcher.settings).measures) - set(new_settings.measures)
    if not removed_names:
        return
    if names_in_use := removed_names & block_repository.list_measure_names(connection, matcher):
        raise Conflict(
            "measures-in-use",
            f"Stored scores have {', '.join(sorted(names_in_use))}, so list them in measures. To decide "
            'without them, calibrate with "measures": false.',
        )


def _require_not_in_fusion(connection: Connection, matcher: System) -> None:
    if fusions := system_repository.list_fusions_with_member(connection, matcher):
        fusion_names = ", ".join(fusion.name for fusion in fusions)
        raise Conflict(
            "matcher-in-use", f"The matcher is part of the fusion {fusion_names}. Delete that first."
        )


def _describe_matcher(matcher: System) -> Matcher:
    settings = decode_matcher_settings(matcher.settings)
    return {
        "name": matcher.name,
        "direction": settings.direction,
        **cast(MatcherOptions, settings.model_dump(mode="json")),
        "users": matcher.users,
        "genuine_scores": matcher.genuine,
        "impostor_scores": matcher.impostor,
        "active_calibration_id": matcher.calibration_id,
        "created_at": format_timestamp(matcher.created_at),
    }


def _describe_fusion(fusion: System) -> Fusion:
    settings = decode_fusion_settings(fusion)
    return {
        "name": fusion.name,
        "matchers": settings.matchers,
        **cast(FusionOptions, settings.model_dump()),
        "active_calibration_id": fusion.calibration_id,
        "created_at": format_timestamp(fusion.created_at),
    }
