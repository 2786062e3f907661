"""Lists and deletes outliers: registered scores that lie far outside the population's distribution."""

from collections.abc import Iterator

import numpy as np
from sqlalchemy import Connection

from scorenorm.data.numeric import BoolArray, IndexArray
from scorenorm.data.trials import Trials
from scorenorm.schemas.scores import Removal, WildScore, WildScores
from scorenorm.server.audit import repository as audit_repository
from scorenorm.server.db.database import Database
from scorenorm.server.scores import block_repository, deletion_service
from scorenorm.server.scores import repository as score_repository
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.systems.repository import System
from scorenorm.server.users import snapshot_cache


def list_outliers(
    database: Database, matcher_name: str, user_id: str | None, batch_id: int | None, limit: int, offset: int
) -> WildScores:
    """Return one page of the outliers, sorted by user and then in order of registration."""
    total_count = 0
    page: list[WildScore] = []
    with database.read() as connection:
        matcher = system_repository.get_system(connection, "matcher", matcher_name)
        for user_ids, scores, outlier_rows, _ in _iter_outliers(connection, matcher, user_id, batch_id):
            start = max(offset - total_count, 0)
            page_rows = outlier_rows[start:][: limit - len(page)]
            page += [
                {
                    "user_id": user_ids[scores.user_indices[row]],
                    "label": "genuine" if scores.records["genuine"][row] else "impostor",
                    "score": float(scores.records["score"][row]),
                    "batch_id": int(scores.batch_ids[row]),
                }
                for row in page_rows
            ]
            total_count += len(outlier_rows)
    return {"total": total_count, "scores": page}


def remove_outliers(
    database: Database, matcher_name: str, user_id: str | None, batch_id: int | None, key_id: int | None
) -> Removal:
    """Delete the outliers, and return how many were deleted and how many were retained.

    Outliers that mark a user's profile as faulty are retained. Without them, a template that gives every
    probe the same extreme score would accept everyone.
    """
    removed_count = 0
    retained_count = 0
    affected_user_ids: set[str] = set()
    with database.write() as connection:
        matcher = system_repository.get_system(connection, "matcher", matcher_name, lock=True)
        for user_ids, scores, outlier_rows, is_retained in _iter_outliers(
            connection, matcher, user_id, batch_id
        ):
            rows = outlier_rows[~is_retained]
            deleted_counts = block_repository.delete_scores(connection, matcher, user_ids, scores, rows)
            score_repository.reduce_stored_counts(connection, deleted_counts)
            affected_user_ids |= {user_ids[index] for index in scores.user_indices[rows].tolist()}
            removed_count += len(rows)
            retained_count += int(is_retained.sum())
        if removed_count:
            deletion_service.recount_profiles(connection, matcher, sorted(affected_user_ids))
            audit_repository.add_event(
                connection,
                key_id,
                "wild-scores.remove",
                matcher_name,
                scores=removed_count,
                batch_id=batch_id,
            )
    return {"removed": removed_count, "kept": retained_count}


def _iter_outliers(
    connection: Connection, matcher: System, user_id: str | None, batch_id: int | None
) -> Iterator[tuple[list[str], block_repository.BlockScores, IndexArray, BoolArray]]:
    """Yield `(user_ids, scores, outlier_rows, is_retained)` for each chunk of the users who have outliers.

    `scores` has all scores of the chunk's users, and `outlier_rows` index the outliers that match `user_id`
    and `batch_id`. `is_retained` tells for each of those whether it must not be deleted.
    """
    snapshot, source = snapshot_cache.get_snapshot(connection, matcher.name)
    outlier_limits = snapshot.outlier_limits
    user_indices = np.flatnonzero(outlier_limits.has_outliers(snapshot.stored_profiles)).tolist()
    user_indices = [index for index in user_indices if user_id in (None, snapshot.user_ids[index])]
    user_ids = [snapshot.user_ids[index] for index in user_indices]
    for scores in source.iter_blocks(
        np.array(user_indices, int), include_sessions=True, include_trial_ids=True
    ):
        similarities = snapshot.settings.to_similarity(scores.records["score"])
        trials = Trials(
            scores.user_indices, scores.records["genuine"], similarities, scores.user_indices, len(user_ids)
        )
        is_outlier = outlier_limits.is_outlier(similarities)
        outlier_rows = np.flatnonzero(is_outlier & (scores.batch_ids == batch_id) if batch_id else is_outlier)
        is_retained = outlier_limits.compute_inlier_mask(trials, snapshot.settings)
        if snapshot.settings.unknown_users == "refuse":
            # A user who is left without scores is rejected as unknown, so their outliers can be deleted.
            is_retained &= np.isin(scores.user_indices, scores.user_indices[~is_outlier])
        yield user_ids, scores, outlier_rows, is_retained[outlier_rows]
