"""Ranks a matcher's users, describes one user, and counts the users who need attention."""

from pathlib import Path

import numpy as np
import polars as pl
lazy from scipy import special

from scorenorm.data.numeric import to_finite_or_none
from scorenorm.data.profiles import Moments
from scorenorm.diagnostics import advice, criteria
from scorenorm.diagnostics.ranking import RankingFilter, RankingQuery, UserRanking
from scorenorm.formats import exports
from scorenorm.options import DEFAULT_CRITERION, Criterion
from scorenorm.schemas.users import Overview, Ranking, Statistics, User
from scorenorm.scoring.population import SUFFICIENT_SCORE_COUNT
from scorenorm.server.calibrations import repository as calibration_repository
from scorenorm.server.db.database import Database
from scorenorm.server.scores import repository as score_repository
from scorenorm.server.users import snapshot_cache
from scorenorm.server.users.repository import make_user_not_found_error

_RANKING_SCHEMA = {"rank": pl.Int64, "user_id": pl.String, "value": pl.Float64}
_RISK_SCHEMA = {"fmr": pl.Float64, "fnmr": pl.Float64, "advice": pl.String}


def rank_users(database: Database, name: str, query: RankingQuery) -> Ranking:
    """Return a page of the users of the matcher `name`, weakest first."""
    return _load_ranking(database, name, query).get_page(query)


def export_ranking(database: Database, name: str, filters: RankingFilter, output_path: Path) -> None:
    """Write all users of the ranking that match `filters` to `output_path`, as CSV."""
    ranking = _load_ranking(database, name, filters)
    # `model_copy` skips validation, so `limit` can exceed the maximum page size.
    unpaged_query = RankingQuery().model_copy(
        update={**dict(filters), "limit": len(ranking.snapshot.user_ids)}
    )
    if filters.unranked:
        frame = pl.DataFrame(
            ranking.get_page(unpaged_query)["users"], {"user_id": pl.String, "reason": pl.String}
        )
    elif filters.criterion == "risk":
        rows = [{**user, **user["risk"]} for user in ranking.get_page(unpaged_query)["users"]]
        frame = pl.DataFrame(rows, _RANKING_SCHEMA | _RISK_SCHEMA)
    else:
        user_indices, ranks = ranking.select_ranked(ranking.ranked_count)
        user_ids = pl.Series(ranking.snapshot.user_ids, dtype=pl.String).gather(user_indices)
        frame = pl.DataFrame([ranks, user_ids, ranking.values[user_indices]], _RANKING_SCHEMA, orient="col")
    with output_path.open("wb") as file:
        exports.write_table(frame, file)


def get_user(
    database: Database,
    name: str,
    user_id: str,
    gamma: float | None = None,
    criterion: Criterion = DEFAULT_CRITERION,
) -> User:
    """Return the statistics, rank, threshold and risk of `user_id` in the matcher `name`.

    The user's EER is (1 - erf(F-ratio / sqrt(2))) / 2, which is equation 6 of the F-norm paper.
    """
    ranking = _load_ranking(database, name, RankingFilter(gamma=gamma, criterion=criterion))
    snapshot = ranking.snapshot
    settings = snapshot.settings
    model = snapshot.model
    if (index := snapshot.find_user_index(user_id)) is None:
        raise make_user_not_found_error()
    profile = snapshot.profiles.take(np.array([index]))  # Arrays of length 1.
    rank = ranking.get_rank(index)
    is_flagged = snapshot.is_flagged[index]
    # The reported statistics include any outliers, so that those are visible until they are removed.
    reported_profile = (snapshot.stored_profiles if is_flagged else snapshot.profiles).get_user(index)
    ratio = criteria.compute_ratios(DEFAULT_CRITERION, profile, snapshot.population, ranking.gamma)[0]
    f_ratio = criteria.compute_ratios("f-ratio", profile, snapshot.population, 0)[0]
    user: User = {
        "user_id": user_id,
        "genuine": describe_moments(reported_profile.genuine, settings.sign),
        "impostor": describe_moments(reported_profile.impostor, settings.sign),
        "ratio": to_finite_or_none(ratio),
        "gamma": ranking.gamma,
        "rank": rank,
        "ranked_users": ranking.ranked_count,
        "unranked_reason": None if rank else ranking.explain_unranked(index),
        "flag": snapshot.outlier_limits.get_flag_reason(profile.get_user(0)) if is_flagged else None,
        "eer": to_finite_or_none(special.ndtr(-f_ratio)),
        "raw_threshold": None,
        "guarded": None,
        "locked_out": bool(model.decide_best_scores([settings], [profile]).is_denied[0]) if model else None,
        "risk": None,
    }
    if model and not snapshot.is_broken[index]:
        point = model.base_operating_point
        user["raw_threshold"] = float(settings.to_raw_score(model.compute_similarity_thresholds(profile))[0])
        normalization = model.normalizer.compute_normalization(profile.get_user(0))
        user["guarded"] = point.compute_user_threshold(normalization) > point.threshold
        user["risk"] = advice.assess_risks(model, profile)[0] if model.risk else None
    return user


def get_overview(database: Database, name: str) -> Overview:
    """Count the users of the matcher `name` who lack scores, or are flagged, guarded or locked out."""
    with database.read() as connection:
        snapshot, source = snapshot_cache.get_snapshot(connection, name)
        model = snapshot.model
        new_score_count = None
        if model and (
            baselines := calibration_repository.get_record(connection, source.matcher, None).baselines
        ):
            new_score_count = score_repository.count_scores_after(
                connection, source.matcher, baselines[0].last_batch
            )
    best_case = model.decide_best_scores([snapshot.settings], [snapshot.profiles]) if model else None
    return {
        "users": len(snapshot.user_ids),
        "users_short_of_genuine": int(np.sum(snapshot.profiles.genuine.n < 1)),
        "users_short_of_impostor": int(np.sum(snapshot.profiles.impostor.n < SUFFICIENT_SCORE_COUNT)),
        "flagged_users": int(np.sum(snapshot.is_flagged)),
        "guarded_users": int(np.sum(best_case.guarded)) if best_case else None,
        "locked_out_users": int(np.sum(best_case.is_denied)) if best_case else None,
        "scores_since_calibration": new_score_count,
    }


def _load_ranking(database: Database, name: str, filters: RankingFilter) -> UserRanking:
    with database.read() as connection:
        snapshot, source = snapshot_cache.get_snapshot(connection, name)
        return UserRanking(snapshot, source, filters)


def describe_moments(moments: Moments[float], sign: float) -> Statistics:
    """Return the count, mean and standard deviation of `moments`. `sign` restores the matcher's direction."""
    return {
        "count": int(moments.n),
        "mean": sign * moments.mean + 0.0 if moments.n else None,  # Adding 0.0 turns -0.0 into 0.0.
        "std": moments.std if moments.n > 1 else None,
    }
