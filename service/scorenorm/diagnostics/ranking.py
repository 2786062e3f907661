"""Ranks a matcher's users, weakest first."""

from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from scorenorm import limits, options
from scorenorm.calibration import calibrator
from scorenorm.calibration.model import CalibratedModel
from scorenorm.calibration.request import CalibrationRequest
from scorenorm.calibration.system_scores import SystemScores
from scorenorm.data.numeric import BoolArray, FloatArray, IndexArray
from scorenorm.data.score_source import ScoreSource
from scorenorm.data.validation import RequestModel, Text
from scorenorm.diagnostics import advice, criteria
from scorenorm.diagnostics.profile_snapshot import ProfileSnapshot
from scorenorm.schemas.users import RankedUser, Ranking
from scorenorm.thresholds.targets.eer import EerTarget

# The criterion `risk` needs a threshold. Without an active calibration, it uses this one.
EER_CALIBRATION_REQUEST = CalibrationRequest(target=EerTarget(kind="eer"), max_fnmr=1.0, measures=False)


class RankingFilter(RequestModel):
    """The criterion of a ranking, and which users to list."""

    criterion: options.Criterion = options.DEFAULT_CRITERION
    gamma: Annotated[float, Field(ge=0, le=1)] | None = Field(
        default=None,
        description=f"F-norm's γ. The default is the active calibration's, or else {options.DEFAULT_GAMMA}.",
    )
    search: Text = Field(default="", description="List only users whose id contains this, ignoring case.")
    unranked: bool = Field(default=False, description="List the unranked users instead, with the reasons.")


class RankingQuery(RankingFilter):
    """A ranking filter, and the page to return."""

    limit: int = Field(default=100, ge=1, le=limits.MAX_PAGE_SIZE)
    offset: int = Field(default=0, ge=0, le=limits.MAX_ROW_ID)


class UserRanking:
    """The users of a snapshot, ranked by one criterion. Rank 1 is the weakest, and ties are in user id order.

    `values` has each user's value of the criterion, and `sort_keys` is lower for a weaker user. Both are NaN
    for unranked users.
    """

    def __init__(self, snapshot: ProfileSnapshot, source: ScoreSource, ranking_filter: RankingFilter) -> None:
        self.snapshot = snapshot
        self._filter = ranking_filter
        self.gamma = snapshot.gamma if ranking_filter.gamma is None else ranking_filter.gamma
        self._model = None  # Set only for the criterion `risk`.
        criterion = ranking_filter.criterion
        if criterion == "risk":
            self._model = snapshot.model or _calibrate_at_eer(source)
            fmrs, fnmrs = self._model.predict_user_rates(snapshot.profiles)
            values = fmrs + fnmrs
        else:
            values = criteria.compute_ratios(criterion, snapshot.profiles, snapshot.population, self.gamma)
        self.values: FloatArray = np.where(snapshot.is_broken, np.nan, values)
        self.sort_keys = -self.values if self._model else self.values
        self.ranked_count = int(np.count_nonzero(~np.isnan(self.values)))

    def get_rank(self, user_index: int) -> int | None:
        """Return the user's rank, or None if they are unranked."""
        sort_key = self.sort_keys[user_index]
        if np.isnan(sort_key):
            return None
        weaker_count = np.sum(self.sort_keys < sort_key)
        preceding_tie_count = np.sum(self.sort_keys[:user_index] == sort_key)
        return 1 + int(weaker_count + preceding_tie_count)

    def explain_unranked(self, user_index: int) -> str:
        """Return why an unranked user has no rank."""
        profile = self.snapshot.profiles.get_user(user_index)
        if self.snapshot.is_broken[user_index]:
            return self.snapshot.outlier_limits.get_flag_reason(profile)
        return criteria.explain_undefined_ratio(profile, self.snapshot.population)

    def select_ranked(self, count: int) -> tuple[IndexArray, IndexArray]:
        """Return the indices and ranks of all who match the search or, without one, the `count` weakest."""
        user_indices = find_weakest_users(self.sort_keys, self.ranked_count if self._filter.search else count)
        positions = np.flatnonzero(self._match_search()[user_indices])
        return user_indices[positions], positions + 1

    def get_page(self, query: RankingQuery) -> Ranking:
        """Return one page of the ranked users or, with `query.unranked`, of the unranked ones."""
        user_ids = self.snapshot.user_ids
        page = slice(query.offset, query.offset + query.limit)
        entries: list[RankedUser]
        user_indices: IndexArray
        if query.unranked:
            user_indices = np.flatnonzero(np.isnan(self.values) & self._match_search())
            entries = [
                {
                    "user_id": user_ids[index],
                    "rank": None,
                    "value": None,
                    "reason": self.explain_unranked(index),
                }
                for index in user_indices[page].tolist()
            ]
        else:
            user_indices, ranks = self.select_ranked(page.stop)
            entries = [
                {"user_id": user_ids[index], "rank": rank, "value": float(self.values[index])}
                for index, rank in zip(user_indices[page].tolist(), ranks[page].tolist(), strict=True)
            ]
            if self._model:
                risks = advice.assess_risks(self._model, self.snapshot.profiles.take(user_indices[page]))
                entries = [{**entry, "risk": risk} for entry, risk in zip(entries, risks, strict=True)]
        return {
            "criterion": self._filter.criterion,
            "gamma": self.gamma,
            "total": self.ranked_count,
            "unranked": len(user_ids) - self.ranked_count,
            "matching": len(user_indices) if query.unranked or self._filter.search else self.ranked_count,
            "users": entries,
        }

    def _match_search(self) -> BoolArray:
        """Return a mask of the users whose id contains the filter's `search`, ignoring case."""
        if not self._filter.search:
            return np.ones(len(self.values), bool)
        user_ids = pl.Series(self.snapshot.user_ids, dtype=pl.String).str.to_lowercase()
        return user_ids.str.contains(self._filter.search.lower(), literal=True).to_numpy()


def find_weakest_users(sort_keys: FloatArray, count: int) -> IndexArray:
    """Return the indices of the `count` lowest `sort_keys`, in ascending order of key and then of index.

    NaN keys are excluded, so the result may be shorter than `count`.
    """
    count = min(count, int(np.count_nonzero(~np.isnan(sort_keys))))
    if not count:
        return np.empty(0, np.int64)
    max_key = np.partition(sort_keys, count - 1)[count - 1]
    candidates = np.flatnonzero(sort_keys <= max_key)
    return candidates[np.argsort(sort_keys[candidates], kind="stable")][:count]


def _calibrate_at_eer(source: ScoreSource) -> CalibratedModel:
    system_scores = SystemScores.load([source], EER_CALIBRATION_REQUEST, None)
    return calibrator.calibrate(system_scores, EER_CALIBRATION_REQUEST).model
