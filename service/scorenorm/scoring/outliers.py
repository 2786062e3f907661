"""Detects outlier scores and constant-score templates, which the API calls wild scores and dead templates.

A profile that included them could accept every impostor. They must not be confused with a weak user's scores.
"""

import math
from dataclasses import dataclass

import numpy as np

from scorenorm.data.matchers import SCORE_TOLERANCE, MatcherSettings
from scorenorm.data.numeric import (
    LARGE_FLOAT,
    BoolArray,
    BoolOrArray,
    FloatArray,
    FloatOrArray,
    IndexArray,
    maximum,
    minimum,
)
from scorenorm.data.profiles import Profile
from scorenorm.data.score_source import ScoreSource
from scorenorm.data.trials import Trials
from scorenorm.limits import MAX_SCORE_MAGNITUDE
from scorenorm.scoring import inlier_range

OUTLIER_REASON = "has a score far outside the population's, such as an error code"
CONSTANT_TEMPLATE_REASON = "has a template that gives every impostor the same score"

# Fewer equal scores than this are never evidence of a constant template, however rare ties are.
MIN_EQUAL_SCORE_COUNT = 5
# The fraction of working templates that may be misclassified as constant.
CONSTANT_TEMPLATE_FALSE_POSITIVE_RATE = 1e-4


@dataclass(frozen=True)
class OutlierLimits:
    """The range of normal similarities, from `low` to `high`, and the limits that define a broken profile.

    A profile is broken if it has `min_constant_count` or more impostor scores and all are equal, or
    `min_outlier_count` or more and all are outliers. `compute_inlier_mask` has the remaining cases.

    A transform maps a score on the boundary of its domain, such as 0 under `log`, far from all others. If
    that is a normal score, `clips_low` or `clips_high` is set, and similarities beyond that limit are clipped
    to it.
    """

    low: float
    high: float
    min_constant_count: float
    min_outlier_count: int
    clips_low: bool
    clips_high: bool

    @classmethod
    def fit(cls, trials: Trials, settings: MatcherSettings) -> OutlierLimits:
        """Estimate the limits from `trials`, which may contain outliers."""
        min_similarity, max_similarity = settings.similarity_limits
        is_interior = (trials.score > min_similarity) & (trials.score < max_similarity)
        # If all of a label's scores lie on a limit of the transform, they are its typical scores.
        for label_mask in (trials.genuine, ~trials.genuine):
            if not is_interior[label_mask].any():
                is_interior |= label_mask
        if not is_interior.any():
            return cls(
                -LARGE_FLOAT,
                LARGE_FLOAT,
                LARGE_FLOAT,
                MIN_EQUAL_SCORE_COUNT,
                clips_low=False,
                clips_high=False,
            )
        interior_trials = trials.filter_rows(is_interior)
        low, high = inlier_range.find_inlier_range(interior_trials)
        inliers = interior_trials.filter_range(low, high)
        if settings.direction == "lower" and settings.transform == "none":
            tolerance = SCORE_TOLERANCE * min(high - low, 1.0)
            if inlier_range.is_nonnegative_scale(-trials.score, tolerance):
                high = min(high, tolerance)
        clips_low = bool((trials.score[~is_interior] <= min_similarity).any())
        if clips_low:
            # Under `log`, this is the usual replacement for 0: half the smallest other score.
            low = float(inliers.score.min()) - math.log(2)
        clips_high = math.isfinite(max_similarity) and _can_reach_limit(inliers, max_similarity, settings)
        min_constant_count = _compute_min_constant_count(trials)
        return cls(low, high, min_constant_count, MIN_EQUAL_SCORE_COUNT, clips_low, clips_high)

    def clip(self, score: FloatOrArray) -> FloatOrArray:
        """Clip a similarity to `low` if `clips_low` is set, and to `high` if `clips_high` is set."""
        if self.clips_low:
            score = maximum(score, self.low)
        return minimum(score, self.high) if self.clips_high else score

    def is_outlier(self, score: FloatArray) -> BoolArray:
        """Return whether each similarity is outside the limits after clipping."""
        score = self.clip(score)
        return (score < self.low) | (score > self.high)

    def exceeds_limits(self, profile: Profile[FloatOrArray]) -> BoolOrArray:
        """Return whether `profile` includes a similarity outside the limits, even one that would be clipped.

        Such a profile is unusable until `compute_filtered_profiles` has recomputed it.
        """
        genuine = profile.genuine
        impostor = profile.impostor
        is_too_low: BoolOrArray = (genuine.low < self.low) | (impostor.low < self.low)
        is_too_high: BoolOrArray = (genuine.high > self.high) | (impostor.high > self.high)
        return is_too_low | is_too_high

    def has_outliers(self, profile: Profile) -> BoolArray:
        """Return whether each profile includes a similarity that is outside the limits after clipping."""
        masks = [
            self.is_outlier(extreme) & (moments.n > 0)
            for moments in profile
            for extreme in (moments.low, moments.high)
        ]
        return np.asarray(np.any(masks, axis=0))

    def is_constant_template(self, profile: Profile[FloatOrArray]) -> BoolOrArray:
        """Return whether `profile` has at least `min_constant_count` impostor scores, all of them equal."""
        is_constant: BoolOrArray = profile.impostor.low == profile.impostor.high
        return is_constant & (profile.impostor.n >= self.min_constant_count)

    def is_broken(self, profile: Profile) -> BoolArray:
        """Return whether each filtered profile still exceeds the limits, or has a constant template."""
        return np.asarray(self.exceeds_limits(profile) | self.is_constant_template(profile))

    def filter_trials(self, trials: Trials, filtered_profiles: Profile) -> tuple[Trials, BoolArray]:
        """Return the clipped trials without outliers and broken users, and the mask of the retained rows."""
        is_retained = ~self.is_broken(filtered_profiles)[trials.user] & ~self.is_outlier(trials.score)
        if np.any(self.exceeds_limits(trials.profiles)) or not is_retained.all():
            trials = trials.with_scores(self.clip(trials.score)).take(is_retained)
        return trials, is_retained

    def compute_inlier_mask(self, trials: Trials, settings: MatcherSettings) -> BoolArray:
        """Return a mask of the trials that belong in profiles, which are normally all but the outliers.

        If removing a user's outliers could let impostors in, they are retained, so the profile stays broken.
        """
        is_outlier = self.is_outlier(trials.score)
        if not is_outlier.any():
            return np.ones(len(trials), bool)

        def count_by_user(mask: BoolArray) -> IndexArray:
            return np.bincount(trials.user[mask], minlength=trials.user_count)

        is_impostor = ~trials.genuine
        has_enough_impostors = count_by_user(is_impostor) >= self.min_outlier_count
        # A template that gives every impostor an outlier is as unusable as a constant one.
        has_only_impostor_outliers = has_enough_impostors & (count_by_user(is_impostor & ~is_outlier) == 0)
        is_user_broken = has_only_impostor_outliers | (count_by_user(~is_outlier) == 0)
        if settings.score_range:
            # With a `score_range`, attempts above `high` are valid, so such an impostor would be accepted.
            is_user_broken |= count_by_user(is_impostor & is_outlier & (trials.score > self.high)) > 0
        mask: BoolArray = ~is_outlier | is_user_broken[trials.user]
        return mask

    def compute_filtered_profiles(self, trials: Trials, settings: MatcherSettings) -> Profile:
        """Return the profiles of the clipped trials that `compute_inlier_mask` selects."""
        clipped_trials = trials.with_scores(self.clip(trials.score))
        return clipped_trials.filter_rows(self.compute_inlier_mask(trials, settings)).profiles

    def load_inlier_profiles(self, score_source: ScoreSource) -> Profile:
        """Return the profiles that decisions use: the stored ones, recomputed if they exceed the limits."""
        affected_users = np.flatnonzero(self.exceeds_limits(score_source.profiles))
        return score_source.recount_profiles(
            affected_users, lambda trials: self.compute_filtered_profiles(trials, score_source.settings)
        )

    def get_best_valid_score(self, settings: MatcherSettings) -> float:
        """Return the best raw score that isn't out of range."""
        if settings.score_range or self.clips_high:
            lowest, highest = settings.bounds
            return highest if settings.direction == "higher" else lowest
        # The margin keeps the score below `high` despite the transform's rounding errors.
        similarity = self.high - 1e-9 * (self.high - self.low)
        return float(settings.to_raw_score(min(similarity, MAX_SCORE_MAGNITUDE)))

    def is_flagged(self, stored_profiles: Profile, filtered_profiles: Profile) -> BoolArray:
        """Return whether each user has a registered outlier or a constant template."""
        if stored_profiles is filtered_profiles:
            return self.is_broken(filtered_profiles)
        return self.has_outliers(stored_profiles) | self.is_constant_template(filtered_profiles)

    def get_flag_reason(self, filtered_profile: Profile[float]) -> str:
        """Return the reason why a flagged user is flagged."""
        return CONSTANT_TEMPLATE_REASON if self.is_constant_template(filtered_profile) else OUTLIER_REASON


def _can_reach_limit(trials: Trials, limit: float, settings: MatcherSettings) -> bool:
    """Return whether the upper tail of `trials` extends to the similarity `limit`.

    The test uses raw scores, because the transform stretches the distance to the limit.
    """
    raw_trials = trials.with_scores(settings.sign * settings.to_raw_score(trials.score))
    return bool(inlier_range.estimate_ceiling(raw_trials) >= settings.sign * settings.to_raw_score(limit))


def _compute_min_constant_count(trials: Trials) -> float:
    """Return the number of impostor scores that a working template is unlikely to make all equal.

    It depends on the frequency of ties, because some matchers give most impostors exactly 0.
    """
    scores = trials.score[~trials.genuine]
    user_moments = trials.profiles.impostor
    if not len(scores):
        return LARGE_FLOAT
    _, value_counts = np.unique(scores, return_counts=True)
    tie_rate = value_counts.max() / len(scores)
    has_several_scores = user_moments.n > 1
    if has_several_scores.any():
        tie_rate = max(tie_rate, np.mean((user_moments.low == user_moments.high)[has_several_scores]))
    if tie_rate == 1:
        return LARGE_FLOAT
    return max(
        MIN_EQUAL_SCORE_COUNT, 1 + math.log(CONSTANT_TEMPLATE_FALSE_POSITIVE_RATE) / math.log(tie_rate)
    )
