"""Checks the stored profiles against the stored scores."""

import numpy as np
from sqlalchemy import Connection

from scorenorm.server.db.database import Database
from scorenorm.server.scores import block_repository
from scorenorm.server.scores import repository as score_repository
from scorenorm.server.scores.score_source import DatabaseScoreSource
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.systems.repository import System
from scorenorm.server.users import repository as user_repository

# Merging profiles batch by batch rounds differently from computing them in one pass.
RELATIVE_TOLERANCE = 1e-9


def check_integrity(database: Database) -> dict[str, list[str]]:
    """Recompute all profiles and counts from the stored scores, and describe the mismatches by matcher."""
    with database.read() as connection:
        matchers = system_repository.list_systems(connection, "matcher")
        return {matcher.name: _check_matcher(connection, matcher) for matcher in matchers}


def _check_matcher(connection: Connection, matcher: System) -> list[str]:
    profile_user_ids, _ = user_repository.list_profiles(connection, matcher)
    user_ids = sorted({*profile_user_ids, *block_repository.list_user_ids(connection, matcher)})
    source = DatabaseScoreSource.load(connection, matcher, user_ids)
    expected_profiles = source.recount_profiles(np.arange(len(user_ids)))
    problems = []

    is_mismatch = np.zeros(len(user_ids), bool)
    for actual, expected in zip(source.profiles, expected_profiles, strict=True):
        tolerance = RELATIVE_TOLERANCE * (np.abs(expected.mean) + expected.std)
        is_mismatch |= (
            (actual.n != expected.n) | (actual.low != expected.low) | (actual.high != expected.high)
        )
        # The comparisons are negated so that NaN is a mismatch.
        is_mismatch |= ~(np.abs(actual.mean - expected.mean) <= tolerance)
        is_mismatch |= ~(np.abs(actual.std - expected.std) <= tolerance)
    if is_mismatch.any():
        problems.append(f"{is_mismatch.sum():,} profiles differ from their scores")

    recorded_counts = score_repository.get_stored_counts(connection, matcher)
    block_counts = block_repository.count_scores_by_batch(connection, matcher)
    if batch_ids := sorted({batch_id for batch_id, _ in recorded_counts.items() ^ block_counts.items()}):
        problems.append(f"batches {batch_ids[:20]} are not whole")

    genuine_count = int(expected_profiles.genuine.n.sum())
    impostor_count = int(expected_profiles.impostor.n.sum())
    if (len(user_ids), genuine_count, impostor_count) != (matcher.users, matcher.genuine, matcher.impostor):
        problems.append("the totals differ from the scores")
    return problems
