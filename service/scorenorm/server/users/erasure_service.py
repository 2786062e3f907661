"""Erases a user: their scores, their decisions, and their id in other users' scores."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from scorenorm import limits
from scorenorm.schemas.users import Erasure
from scorenorm.server.audit import repository as audit_repository
from scorenorm.server.calibrations import repository as calibration_repository
from scorenorm.server.db.database import Database
from scorenorm.server.decision_log import repository as decision_log_repository
from scorenorm.server.locks import repository as lock_repository
from scorenorm.server.scores import probe_repository, staged_part_repository
from scorenorm.server.scores import repository as score_repository
from scorenorm.server.scores.deletion_service import delete_user_scores
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.systems.repository import System
from scorenorm.server.users import mention_repository
from scorenorm.server.users.repository import is_enrolled, make_user_not_found_error

# The bytes of score records to anonymize in one commit. With their texts, that takes about 0.1 seconds.
BYTES_PER_COMMIT = 2 * limits.MIB
# Longer than a blocked writer's retry interval, so that it can acquire the lock between two commits.
COMMIT_INTERVAL_SECONDS = 0.03


class AnonymizationProgress(NamedTuple):
    """The result of `_anonymize_mentions`: no score block up to `last_batch_id` mentions the user."""

    last_batch_id: int = 0
    had_mentions: bool = False


def erase_user(database: Database, name: str | None, user_id: str, actor_key_id: int | None) -> Erasure:
    """Erase `user_id` from the matcher `name` or, if that is None, from all matchers.

    A cohort member is mentioned in every user's score blocks, and rewriting those in one commit would block
    other writers for too long. So they are anonymized first, in short commits, and one final commit erases
    everything else. An interrupted erasure has to be repeated.

    Raises `NotFound` if `name` is given and that matcher has no data about the user.
    """
    with database.read() as connection:
        if name:
            initial_matchers = [system_repository.get_system(connection, "matcher", name)]
        else:
            initial_matchers = system_repository.list_systems(connection, "matcher")
    progress_by_matcher_id = {
        matcher.id: _anonymize_mentions(database, matcher, user_id) for matcher in initial_matchers
    }
    with database.write() as connection:
        matchers = _lock_matchers(connection, name)
        affected_ids = set()
        for matcher in matchers:
            progress = progress_by_matcher_id.get(matcher.id, AnonymizationProgress())
            if _erase_from_matcher(connection, matcher, user_id, progress):
                affected_ids.add(matcher.id)
        affected_ids |= _erase_attempts(connection, matchers, user_id)
        affected_names = [matcher.name for matcher in matchers if matcher.id in affected_ids]
        if name and not affected_names:
            raise make_user_not_found_error()
        audit_repository.add_event(connection, actor_key_id, "user.erase", name, matchers=affected_names)
        database.request_scrub(connection)
    database.scrub()
    return {"matchers": affected_names}


def _lock_matchers(connection: Connection, name: str | None) -> list[System]:
    """Lock and return the matcher `name` or, if that is None, all matchers."""
    if name:
        return [system_repository.get_system(connection, "matcher", name, lock=True)]
    # They are locked in name order, so that two erasures can't deadlock.
    return [
        locked_matcher
        for matcher in system_repository.list_systems(connection, "matcher")
        if (locked_matcher := system_repository.find_system(connection, "matcher", matcher.name, lock=True))
    ]


def _anonymize_mentions(database: Database, matcher: System, user_id: str) -> AnonymizationProgress:
    """Clear the sessions and trial ids of the user's impostor scores, in commits of `BYTES_PER_COMMIT`."""
    with database.read() as connection:
        last_batch_id = score_repository.get_last_batch_id(connection, matcher)
        current_matcher = system_repository.find_system(connection, "matcher", matcher.name) or matcher
        subject = mention_repository.Subject.from_user_id(connection, current_matcher, user_id)
        user_id_groups = list(mention_repository.iter_mentioning_users(connection, subject, BYTES_PER_COMMIT))
    for user_ids in user_id_groups:
        with database.write() as connection:
            system_repository.find_system(connection, "matcher", matcher.name, lock=True)
            mention_repository.clear_mentions(connection, subject, user_ids)
        time.sleep(COMMIT_INTERVAL_SECONDS)
    return AnonymizationProgress(last_batch_id, bool(user_id_groups))


def _erase_from_matcher(
    connection: Connection, matcher: System, user_id: str, progress: AnonymizationProgress
) -> bool:
    """Delete the user's scores and every mention of their id, and return whether there were any.

    Their impostor scores remain, anonymized, because other users' thresholds depend on them.
    """
    had_scores = delete_user_scores(connection, matcher, [user_id])
    probe_code = probe_repository.delete_probe(connection, matcher, user_id)
    subject = mention_repository.Subject(matcher, user_id, probe_code)
    had_new_mentions = mention_repository.clear_mentions(connection, subject, progress.last_batch_id)
    was_flagged = calibration_repository.delete_user_flags(connection, matcher, user_id)
    had_named_upload = score_repository.erase_names(connection, matcher, user_id)
    was_in_staged_parts = _erase_from_staged_parts(connection, matcher, user_id)
    return any(
        [
            had_scores,
            probe_code is not None,
            had_new_mentions,
            progress.had_mentions,
            was_flagged,
            had_named_upload,
            was_in_staged_parts,
        ]
    )


def _erase_from_staged_parts(connection: Connection, matcher: System, user_id: str) -> bool:
    """Erase the user from incomplete uploads, which would restore them. Return whether any named them."""
    was_named = False
    for origin, file_name in staged_part_repository.list_parts(connection, matcher).items():
        if origin.upload == user_id:
            was_named |= staged_part_repository.delete_upload(connection, matcher, user_id)
            continue
        frame = staged_part_repository.read_part(connection, matcher, origin).frame
        erased_frame = mention_repository.erase_from_frame(frame, user_id)
        is_user_file = erased_frame.is_empty() or score_repository.is_named_after(file_name, user_id)
        if not erased_frame.equals(frame) or (is_user_file and file_name):
            was_named = True
            staged_part_repository.put_part(
                connection, matcher, origin, None if is_user_file else file_name, erased_frame
            )
    return was_named


def _erase_attempts(connection: Connection, matchers: Sequence[System], user_id: str) -> set[int]:
    """Delete the user's logged decisions, locks and failures from `matchers` and their fusions.

    A fusion in which the user is still enrolled keeps its lock and failures. Returns the ids of the matchers
    for which anything was deleted, in the matcher itself or in one of its fusions.
    """
    systems_by_matcher = {
        matcher: [matcher, *system_repository.list_fusions_with_member(connection, matcher)]
        for matcher in matchers
    }
    system_by_id = {
        system.id: system for matcher_systems in systems_by_matcher.values() for system in matcher_systems
    }
    # Advisory locks are acquired in id order, so that two erasures can't deadlock.
    systems = [system_by_id[system_id] for system_id in sorted(system_by_id)]
    enrolled_system_ids = {system.id for system in systems if is_enrolled(connection, system, user_id)}
    for system in systems:
        lock_repository.acquire_advisory_lock(connection, system.id)

    # Another member could still accept the user, so a fusion inherits the account lock of an erased member.
    matcher_ids = {matcher.id for matcher in matchers}
    for system_id in enrolled_system_ids:
        _, locks = lock_repository.list_active_locks(
            connection, system_id, user_id, time.time(), 1 + limits.MAX_FUSION_MEMBERS, 0
        )
        if locks:
            longest_lock = max(locks, key=lambda lock: (lock.until, lock.reason == "locked_by_admin"))
            if longest_lock.system_id in matcher_ids:
                lock_repository.put_locks(connection, [longest_lock._replace(system_id=system_id)])

    affected_system_ids = set()
    for system in systems:
        had_lock = False
        if system.id not in enrolled_system_ids:
            had_lock = lock_repository.delete_lock(connection, system.id, user_id)
        had_decisions = decision_log_repository.delete_user_records(connection, system.id, user_id)
        if had_lock or had_decisions:
            affected_system_ids.add(system.id)
    return {
        matcher.id
        for matcher, matcher_systems in systems_by_matcher.items()
        if any(system.id in affected_system_ids for system in matcher_systems)
    }
