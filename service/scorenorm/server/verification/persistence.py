"""Stores failures and logged decisions in one transaction, before the decisions are returned."""

import itertools
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from scorenorm.options import DEFAULT_POLICY
from scorenorm.server.controls import settings as control_settings
from scorenorm.server.controls.settings import ControlSettings
from scorenorm.server.db.database import Database
from scorenorm.server.db.reader import ProfileLookup
from scorenorm.server.decision_log import repository as decision_log_repository
from scorenorm.server.decision_log.repository import DecisionRecord
from scorenorm.server.locks import repository as lock_repository
from scorenorm.server.locks.repository import LockRecord
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.systems.repository import System
from scorenorm.server.users import repository as user_repository
from scorenorm.server.verification.attempts import AttemptFields
from scorenorm.server.verification.batch_scorer import EncodedProfiles
from scorenorm.server.verification.decision import DecisionResult

# The decision log has columns for these, so they are left out of its JSON.
_COLUMN_FIELDS = frozenset({"user_id", "policy", "key_id", "decision", "calibration_id", "decision_id"})
_STEP_UP_FIELDS = ("calibration_id", "normalized_score", "threshold")


class PendingWrites(NamedTuple):
    """Decisions that have to be counted and stored before they are returned.

    `step_up_results` are keyed by the attempt's index, and `encoded_profiles` by policy.
    """

    attempts: Sequence[AttemptFields]
    decisions: Sequence[DecisionResult]
    step_up_results: Mapping[int, DecisionResult]
    encoded_profiles: Mapping[str, list[EncodedProfiles]]
    decision_ids: Sequence[str]


def persist_decisions(
    database: Database, lookup: ProfileLookup, pending: PendingWrites
) -> list[DecisionResult] | None:
    """Count the failures, store the decisions, and return them. Return None if the system has been deleted.

    `lookup` is what the decisions were computed from. The returned ones have their ids, and reflect any lock
    or erasure that was committed since.
    """
    system_id, limited_ids = lookup.system.system_id, lookup.system.limited_ids
    with database.write() as connection:
        # An erasure takes these locks too, so it either sees this transaction's rows or is seen by it.
        for owner_id in sorted({system_id, *limited_ids}):
            lock_repository.acquire_advisory_lock(connection, owner_id, shared=owner_id not in limited_ids)
        if (system := system_repository.pin_system(connection, system_id)) is None:
            return None
        members = system_repository.list_members(connection, system) if system.kind == "fusion" else [system]
        erased_ids = _find_erased_users(connection, lookup, members)
        decisions = [
            decision.deny("not_enrolled", "no_scores") if decision.user_id in erased_ids else decision
            for decision in pending.decisions
        ]
        # Nothing is stored about an erased user.
        indices = [index for index, decision in enumerate(decisions) if decision.user_id not in erased_ids]
        limits = {
            owner.id: owner_controls
            for owner in (system, *members)
            if owner.id in limited_ids
            and (owner_controls := control_settings.decode_controls(owner.controls)).max_failures
        }
        if limits:
            _enforce_locks_and_count_failures(connection, system_id, limits, decisions, indices)
        if control_settings.decode_controls(system.controls).keep_decisions_days:
            for index in indices:
                decisions[index] = replace(decisions[index], decision_id=pending.decision_ids[index])
            records = [_build_log_record(system_id, pending, index, decisions[index]) for index in indices]
            decision_log_repository.add_records(connection, records)
    return decisions


def _find_erased_users(connection: Connection, lookup: ProfileLookup, members: Sequence[System]) -> set[str]:
    """Return the users who had a profile in a member when `lookup` was read, and have none there now."""
    erased_ids: set[str] = set()
    for member, removals, moments in zip(members, lookup.system.removals, lookup.moments, strict=True):
        if member.removals != removals:
            score_counts = user_repository.get_profiles(connection, member, list(moments)).counts
            erased_ids.update(itertools.compress(moments, score_counts == 0))
    return erased_ids


class _FailureCounter:
    """The recent failures of some users under one matcher's or fusion's attempt limit."""

    def __init__(
        self, connection: Connection, system_id: int, limit: ControlSettings, user_ids: list[str], now: float
    ) -> None:
        self._system_id = system_id
        self._limit = limit
        self._now = now
        self._stored_times = lock_repository.get_failure_times(connection, system_id, user_ids)
        self._times = {
            user_id: [failed_at for failed_at in times if failed_at > now - limit.window_seconds]
            for user_id, times in self._stored_times.items()
        }
        self._new_locks: list[LockRecord] = []

    def count_attempt(self, user_id: str, is_accepted: bool) -> bool:
        """Count a failure or clear the count, and return whether this attempt locks the account."""
        times = self._times.setdefault(user_id, [])
        times.append(self._now)
        reaches_limit = not is_accepted and len(times) >= (self._limit.max_failures or 0)
        if is_accepted or reaches_limit:
            times.clear()
        if reaches_limit:
            until = self._now + self._limit.window_seconds
            self._new_locks.append(
                LockRecord(self._system_id, user_id, "too_many_failures", self._now, until)
            )
        return reaches_limit

    def save_changes(self, connection: Connection) -> None:
        """Write the changed failure times and the new locks."""
        changed_times = {
            user_id: times
            for user_id, times in self._times.items()
            if times != self._stored_times.get(user_id, [])
        }
        lock_repository.set_failure_times(connection, self._system_id, changed_times)
        lock_repository.put_locks(connection, self._new_locks)


def _enforce_locks_and_count_failures(
    connection: Connection,
    system_id: int,
    limits: Mapping[int, ControlSettings],
    decisions: list[DecisionResult],
    indices: Sequence[int],
) -> None:
    """Count each non-accepted decision as a failure under each of the `limits`, in request order.

    Only the `decisions` at `indices` count. Those on a locked account are replaced with `locked`, and do not
    increment the failure count, or an impostor could keep the account locked indefinitely.
    """
    now = time.time()
    user_ids = list({decisions[index].user_id for index in indices})
    lock_reasons = lock_repository.get_active_lock_reasons(connection, system_id, user_ids, now)
    counters = [
        _FailureCounter(connection, owner_id, limit, user_ids, now) for owner_id, limit in limits.items()
    ]
    for index in indices:
        decision = decisions[index]
        user_id = decision.user_id
        if user_id in lock_reasons:
            decisions[index] = decision.deny("locked", lock_reasons[user_id])
        elif decision.decision != "locked":
            for counter in counters:
                if counter.count_attempt(user_id, decision.decision == "accept"):
                    lock_reasons[user_id] = "too_many_failures"
    for counter in counters:
        counter.save_changes(connection)


def _build_log_record(
    system_id: int, pending: PendingWrites, index: int, decision: DecisionResult
) -> DecisionRecord:
    """Return the row of the decision log for the attempt at `index`."""
    attempt = pending.attempts[index]
    policy = attempt.get("policy") or DEFAULT_POLICY
    attempt_fields = {name: value for name, value in attempt.items() if name not in _COLUMN_FIELDS}
    decision_fields = msgspec.to_builtins(decision)
    for name in _COLUMN_FIELDS:
        decision_fields.pop(name, None)
    if index in pending.step_up_results and decision.decision != "locked":
        step_up_result = pending.step_up_results[index]
        decision_fields["second_opinion"] = {name: getattr(step_up_result, name) for name in _STEP_UP_FIELDS}
    profiles = [
        member_profiles.get(decision.user_id, user_repository.EMPTY_PROFILE)
        for member_profiles in pending.encoded_profiles[policy]
    ]
    return DecisionRecord(
        system_id,
        pending.decision_ids[index],
        decision.user_id,
        decision.decision,
        policy,
        decision.calibration_id,
        attempt["key_id"],
        msgspec.json.encode(attempt_fields).decode(),
        msgspec.json.encode(decision_fields).decode(),
        b"".join(profiles),
    )
