"""Runs the health checks on a system's registered scores, traffic and labelled decisions."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import cast, get_args

import numpy as np
import polars as pl
from sqlalchemy import Connection

from scorenorm.data.profiles import Profile
from scorenorm.data.sampling import UserSample
from scorenorm.data.trials import UNKNOWN_SOURCE, Trials
from scorenorm.diagnostics.health import enrolment, labelled, traffic
from scorenorm.diagnostics.health.decision_counts import DecisionCounts
from scorenorm.diagnostics.health.findings import (
    StatedRates,
    make_finding,
    select_worst_per_cause,
    sort_by_severity,
)
from scorenorm.diagnostics.profile_snapshot import ProfileSnapshot
from scorenorm.errors import Conflict
from scorenorm.options import DEFAULT_POLICY
from scorenorm.schemas.decisions import Outcome
from scorenorm.schemas.health import Day, Finding, Health, Verdict
from scorenorm.schemas.systems import Kind
from scorenorm.server.calibrations import repository as calibration_repository
from scorenorm.server.calibrations.repository import CalibrationRecord
from scorenorm.server.db.database import Database
from scorenorm.server.db.system_cache import SystemCache
from scorenorm.server.decision_log import repository as decision_log_repository
from scorenorm.server.health import repository as health_repository
from scorenorm.server.health.repository import TrafficKey
from scorenorm.server.locks import repository as lock_repository
from scorenorm.server.scores import block_repository
from scorenorm.server.scores import repository as score_repository
from scorenorm.server.scores.score_source import DatabaseScoreSource
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.systems.repository import System
from scorenorm.server.users import snapshot_cache

MAX_CACHED_SYSTEMS = 256


@dataclass
class _CachedFindings:
    """The results that depend only on registered scores, valid until the system or a member changes.

    `score_shares` memoizes `traffic.estimate_score_frequency` by member index and raw score.
    """

    findings: list[Finding]
    score_shares: dict[tuple[int, float], float] = field(default_factory=dict)


_cache = SystemCache[_CachedFindings](MAX_CACHED_SYSTEMS)


def get_health(database: Database, kind: Kind, name: str) -> Health:
    """Return a system's findings, most severe first, with the worst status and the daily traffic."""
    with database.read() as connection:
        system = system_repository.get_system(connection, kind, name)
        members = system_repository.list_members(connection, system)
        traffic_counts = health_repository.read_counts(connection, system.id)
        fusions = system_repository.list_fusions_with_member(connection, system)
        findings = list(_check_default_policy(system, fusions))

        calibrations = {}
        for policy, calibration_id in system.active_calibrations.items():
            try:
                calibrations[policy] = calibration_repository.get_record(connection, system, calibration_id)
            except Conflict:
                finding = make_finding(
                    "unreadable_calibration",
                    "failing",
                    "The active calibration is damaged or from a newer release, so every verification fails.",
                    "Calibrate again.",
                )
                findings += _assign_policy(policy, [finding])

        cache_entry = _cache.get_or_compute(
            connection,
            [system, *members],
            lambda _: _CachedFindings(list(_check_registered_scores(connection, members, calibrations))),
        )
        findings += cache_entry.findings
        locked_count = lock_repository.count_failure_locks(connection, system.id, time.time())
        user_count = max(locked_count, *(member.users for member in members))
        findings += enrolment.check_locked_accounts(locked_count, user_count)
        for policy, calibration in calibrations.items():
            hourly_counts = [
                counts
                for key, counts in traffic_counts.items()
                if key.policy == policy and key.calibration_id == calibration.id
            ]
            findings += _assign_policy(
                policy, _check_traffic(connection, members, calibration, hourly_counts, cache_entry)
            )
            findings += _assign_policy(policy, _check_labelled_decisions(connection, system, calibration))
    findings = sort_by_severity(findings)
    return {
        "status": findings[0]["status"] if findings else "ok",
        "findings": findings,
        "traffic": _sum_counts_by_day(traffic_counts),
    }


def _assign_policy(policy: str, findings: Iterable[Finding]) -> list[Finding]:
    """Return copies of `findings` with their `policy` set."""
    return [{**finding, "policy": policy} for finding in findings]


def _check_default_policy(system: System, fusions: Sequence[System]) -> Iterator[Finding]:
    """Yield a finding if `system` has no default policy. `fusions` are those that it is a member of."""
    if DEFAULT_POLICY in system.active_calibrations:
        return
    status: Verdict = "ok"
    if system.active_calibrations:
        detail = "There is no default policy, so attempts that name none get an error."
    elif fusion_names := " and ".join(fusion.name for fusion in fusions if fusion.active_calibrations):
        detail = f"It has no calibration of its own, so it decides only as part of {fusion_names}."
    else:
        status = "failing"
        detail = "No calibration is active, so nothing can be decided."
    yield make_finding(
        "no_active_calibration", status, detail, "Calibrate to a target, and activate the calibration."
    )


def _check_registered_scores(
    connection: Connection, members: Sequence[System], calibrations: Mapping[str, CalibrationRecord]
) -> Iterator[Finding]:
    """Yield the findings on each member's profiles, and then on the calibration of each policy."""
    snapshots = [snapshot_cache.get_snapshot(connection, member.name)[0] for member in members]
    for member, snapshot in zip(members, snapshots, strict=True):
        yield from enrolment.check_profiles(snapshot, member.name)
    sources = _create_aligned_sources(connection, members, snapshots)
    settings = [source.settings for source in sources]
    for policy, calibration in calibrations.items():
        profiles = calibration.model.scorer.load_inlier_profiles(sources)
        findings = [
            *enrolment.check_estimates(calibration.summary),
            *enrolment.check_lockouts(calibration.model, calibration.summary, settings, profiles),
            *select_worst_per_cause(_check_new_scores(connection, members, calibration)),
        ]
        for member, baseline in zip(members, calibration.baselines, strict=True):
            new_count = score_repository.count_scores_after(connection, member, baseline.last_batch)
            remaining_count = member.genuine + member.impostor - new_count
            findings += enrolment.check_removed_scores(baseline.score_count, remaining_count, member.name)
        yield from _assign_policy(policy, findings)


def _create_aligned_sources(
    connection: Connection, members: Sequence[System], snapshots: Sequence[ProfileSnapshot]
) -> list[DatabaseScoreSource]:
    """Return a score source for each member, all over the union of the members' users."""
    user_ids = snapshots[0].user_ids
    if any(snapshot.user_ids != user_ids for snapshot in snapshots[1:]):
        user_ids = sorted(set().union(*(snapshot.user_ids for snapshot in snapshots)))
    return [
        DatabaseScoreSource(connection, member, user_ids, _reindex_profiles(snapshot, user_ids))
        for member, snapshot in zip(members, snapshots, strict=True)
    ]


def _reindex_profiles(snapshot: ProfileSnapshot, user_ids: Sequence[str]) -> Profile:
    """Return the stored profiles of `user_ids`, a sorted superset of the snapshot's. New rows are empty."""
    if len(user_ids) == len(snapshot.user_ids):
        return snapshot.stored_profiles
    columns = np.array(Profile.create_empty(len(user_ids)).columns)
    user_indices = pl.Series(user_ids).search_sorted(pl.Series(snapshot.user_ids, dtype=pl.String))
    columns[:, user_indices] = snapshot.stored_profiles.columns
    return Profile.from_columns(columns)


def _check_new_scores(
    connection: Connection, members: Sequence[System], calibration: CalibrationRecord
) -> Iterator[Finding]:
    """Yield the findings on the batches registered since `calibration`, for each distinct window."""
    previous_batch_ids: list[list[int]] = [[] for _ in members]
    for window_size in labelled.WINDOW_SIZES:
        member_batch_ids = [
            score_repository.list_newest_batch_ids(connection, member, baseline.last_batch, window_size)
            for member, baseline in zip(members, calibration.baselines, strict=True)
        ]
        if member_batch_ids != previous_batch_ids:
            yield from _check_batches(connection, members, calibration, member_batch_ids)
            previous_batch_ids = member_batch_ids


def _check_batches(
    connection: Connection,
    members: Sequence[System],
    calibration: CalibrationRecord,
    member_batch_ids: Sequence[list[int]],
) -> Iterator[Finding]:
    """Check `member_batch_ids` for inverted labels, and for error rates above the calibration's limits.

    Only a sample of users is read if the batches are large.
    """
    score_counts: Counter[str] = Counter()
    for batch_ids in member_batch_ids:
        if batch_ids:
            # `|` keeps each user's highest count over the members.
            score_counts |= Counter(block_repository.count_scores_by_user(connection, batch_ids))
    user_ids = sorted(score_counts)
    sample = UserSample.from_counts(
        np.array([score_counts[user_id] for user_id in user_ids], float), labelled.WINDOW_SIZES[-1]
    )
    sampled_ids = [user_ids[index] for index in sample.users.tolist()]
    sources = [DatabaseScoreSource.load(connection, member, sampled_ids) for member in members]
    # The profiles cover all batches, so they are loaded before `min_batch_id` is set.
    profiles = calibration.model.scorer.load_inlier_profiles(sources)
    # The same sample, indexed as in `sources`.
    source_sample = UserSample(np.arange(len(sampled_ids)), sample.max_scores_per_label)
    new_scores = []
    for source, batch_ids, baseline in zip(sources, member_batch_ids, calibration.baselines, strict=True):
        # The default makes a member without new batches read no scores.
        source.min_batch_id = min(batch_ids, default=baseline.last_batch + 1)
        trials, trial_ids = source_sample.read_trials(source, by_trial_id=len(members) > 1)
        new_scores.append((trials, trial_ids))
        yield from enrolment.check_direction(trials.profiles, source.settings, source.matcher.name)
    stated_rates = StatedRates.from_summary(calibration.summary)
    member_names = [member.name for member in members]
    yield from labelled.check_new_scores(
        calibration.model, stated_rates, member_names, sources, profiles, new_scores
    )


def _check_labelled_decisions(
    connection: Connection, system: System, calibration: CalibrationRecord
) -> Iterator[Finding]:
    decisions = decision_log_repository.list_labelled_decisions(
        connection, system, calibration.id, labelled.WINDOW_SIZES[-1]
    )
    rows = [
        (user_id, outcome, label)
        for user_id, outcome, label in decisions
        if outcome in traffic.SCORED_OUTCOMES
    ]
    if not rows:
        return
    index_by_user_id: dict[str, int] = {}
    user_indices = np.array(
        [index_by_user_id.setdefault(user_id, len(index_by_user_id)) for user_id, _, _ in rows]
    )
    is_genuine = np.array([label == "genuine" for _, _, label in rows])
    is_accepted = np.array([outcome == "accept" for _, outcome, _ in rows])
    # The check needs no scores, and a decision has no session or probe id.
    trials = Trials(
        user_indices,
        is_genuine,
        np.zeros(len(rows)),
        np.full(len(rows), UNKNOWN_SOURCE),
        len(index_by_user_id),
    )
    yield from labelled.check_labelled_decisions(
        trials, is_accepted, StatedRates.from_summary(calibration.summary)
    )


def _check_traffic(
    connection: Connection,
    members: Sequence[System],
    calibration: CalibrationRecord,
    hourly_counts: Sequence[DecisionCounts],
    cache_entry: _CachedFindings,
) -> Iterator[Finding]:
    def get_registered_share(member_index: int, score: float) -> float:
        key = member_index, score
        if key not in cache_entry.score_shares:
            _, source = snapshot_cache.get_snapshot(connection, members[member_index].name)
            cache_entry.score_shares[key] = traffic.estimate_score_frequency(source, score)
        return cache_entry.score_shares[key]

    member_names = [member.name for member in members]
    return traffic.check_traffic(
        hourly_counts, calibration.summary, calibration.det, member_names, get_registered_share
    )


def _sum_counts_by_day(traffic_counts: Mapping[TrafficKey, DecisionCounts]) -> list[Day]:
    """Return the outcome counts for each UTC day and policy, oldest first."""
    daily_counts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for key, counts in traffic_counts.items():
        day = datetime.fromtimestamp(key.hour * health_repository.SECONDS_PER_HOUR, UTC).date().isoformat()
        for (outcome, _, _), count in counts.categories.items():
            daily_counts[day, key.policy][outcome] += count
    return [
        cast(
            Day,
            {"day": day, "policy": policy, "attempts": outcome_counts.total()}
            | {outcome: outcome_counts[outcome] for outcome in get_args(Outcome)},
        )
        for (day, policy), outcome_counts in sorted(daily_counts.items())
    ]
