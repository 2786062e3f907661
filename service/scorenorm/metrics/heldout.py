"""Normalizes each score by a profile that excludes it. Every error estimate is based on these scores."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from scorenorm.data.numeric import (
    ALL_ROWS,
    BLOCK_SIZE,
    BoolArray,
    FloatArray,
    IndexArray,
    RowSelector,
    create_seeded_rng,
)
from scorenorm.data.profiles import Moments, Profile
from scorenorm.data.trials import LabelTrials, Trials
from scorenorm.metrics.curves import ErrorCurve
from scorenorm.scoring.fusion import select_best_members
from scorenorm.scoring.normalization import Normalization, Normalizer
from scorenorm.scoring.scorer import Scorer

# The conventional value. Each profile keeps four fifths of its scores.
FOLD_COUNT = 5
# A cold-start sample aims for 100 errors, a relative standard error of 10%. The limits bound its run time.
COLD_START_ERROR_COUNT = 100
MIN_COLD_START_SAMPLE_SIZE = 100_000
MAX_COLD_START_SAMPLE_SIZE = 1_000_000


class ThresholdFloor(Protocol):
    """A lower limit on each user's threshold, such as the account guard."""

    def compute_floor(self, normalization: Normalization[FloatArray], /) -> FloatArray:
        """Return the normalized score up to which each user is rejected at any threshold."""


@dataclass(frozen=True)
class HeldOutScores:
    """Trials with their held-out normalized scores.

    `normalized`, `normalization` and the selection `ratio` have a row for each trial. `user_normalization`
    and `user_ratio` have a row for each user, from their complete profile. `failed_users` has the user of
    each failed genuine comparison, which is rejected at any threshold and is not among the `trials`.
    """

    trials: Trials
    normalized: FloatArray
    normalization: Normalization
    ratio: FloatArray
    user_normalization: Normalization
    user_ratio: FloatArray
    guard: ThresholdFloor | None = None
    failed_users: IndexArray = field(default_factory=lambda: np.empty(0, np.int64))

    def take(self, rows: RowSelector) -> HeldOutScores:
        """Return the trials that `rows` selects, without `guard` and `failed_users`."""
        return HeldOutScores(
            self.trials.take(rows),
            self.normalized[rows],
            self.normalization.take(rows),
            self.ratio[rows],
            self.user_normalization,
            self.user_ratio,
        )

    def with_guard(self, guard: ThresholdFloor | None) -> HeldOutScores:
        """Return the same scores under `guard`."""
        return self if guard == self.guard else replace(self, guard=guard)

    def find_errors(self, threshold: FloatArray | float) -> BoolArray:
        """Return a mask of the trials that `threshold` decides wrongly, ignoring `guard`."""
        is_error: BoolArray = (self.normalized > threshold) != self.trials.genuine
        return is_error

    @cached_property
    def genuine_attempts(self) -> LabelTrials:
        """The genuine trials, followed by the failed comparisons."""
        users = np.concatenate([self.trials.genuine_trials.user, self.failed_users])
        return LabelTrials(np.arange(len(users)), users, None)

    def select_genuine_attempts[Array: (FloatArray, BoolArray)](
        self, values: Array, if_failed: float
    ) -> Array:
        """Return a value for each of `genuine_attempts`: the trial's row of `values`, or `if_failed`."""
        failed_values = np.full(len(self.failed_users), if_failed, values.dtype)
        return np.concatenate([values[self.trials.genuine_trials.rows], failed_values])

    @cached_property
    def guarded_scores(self) -> FloatArray:
        """The normalized scores, with -inf for those that the guard rejects."""
        if self.guard is None:
            return self.normalized
        floor = self.guard.compute_floor(self.normalization)
        return np.where(self.normalized > floor, self.normalized, -np.inf)

    @cached_property
    def curve(self) -> ErrorCurve:
        """The error curve of `guarded_scores`."""
        return ErrorCurve(self.guarded_scores, self.trials.genuine)


def normalize_leave_one_out(trials: Trials, normalizer: Normalizer) -> HeldOutScores:
    """Normalize each trial by a profile without the trial's cluster, which best simulates a new attempt."""
    get_profiles = functools.partial(exclude_own_cluster, trials, trials.profiles)
    return _normalize_in_blocks(trials, normalizer, get_profiles, trials.profiles)


def exclude_own_cluster(trials: Trials, profiles: Profile, rows: RowSelector) -> Profile:
    """Return, for each trial in `rows`, its user's profile without the trial's session or impostor."""
    user_profiles = profiles.take(trials.user[rows])
    is_genuine = trials.genuine[rows]
    cluster_moments = trials.cluster_moments.take(trials.cluster[rows])
    return Profile(
        user_profiles.genuine.subtract(cluster_moments.clear_where(~is_genuine)),
        user_profiles.impostor.subtract(cluster_moments.clear_where(is_genuine)),
    )


def normalize_in_folds(trials: Trials, normalizer: Normalizer) -> HeldOutScores:
    """Normalize each trial by a profile without the trial's fold, which has scores of both labels.

    Use this for training. Leaving out one cluster reduces only its own label's count, which leaks the label.
    """
    folds = trials.assign_folds(FOLD_COUNT)
    # One profile for each fold and user, from the trials of the other folds.
    fold_profiles = Profile.from_columns(
        np.hstack([trials.take(folds != fold).profiles.columns for fold in range(FOLD_COUNT)])
    )
    profile_indices = folds * trials.user_count + trials.user
    return _normalize_in_blocks(
        trials, normalizer, lambda block: fold_profiles.take(profile_indices[block]), trials.profiles
    )


def wrap_raw_scores(trials: Trials) -> HeldOutScores:
    """Return `trials` with the identity normalization, which needs no hold-out as it uses no profile."""
    size = max(len(trials), trials.user_count)
    zeros = np.broadcast_to(0.0, size)
    ones = np.broadcast_to(1.0, size)
    identity = Normalization(zeros, ones, zeros, ones, zeros, ones, zeros, zeros)
    rows = slice(len(trials))
    users = slice(trials.user_count)
    return HeldOutScores(
        trials, trials.score, identity.take(rows), zeros[rows], identity.take(users), zeros[users]
    )


def fuse_held_out(members: Sequence[HeldOutScores], scorer: Scorer, subset: int) -> HeldOutScores:
    """Fuse the members' aligned scores as if only the members in `subset` were available.

    The result has only the trials to which the threshold for `subset` applies. An attempt that includes the
    user's best members gets the threshold for all members instead.
    """
    first_member = members[0]
    if len(members) == 1:
        return first_member
    ratios = [member.ratio for member in members]
    used_members = select_best_members(ratios, subset, scorer.use_best)
    best_members = select_best_members(ratios, scorer.all_members, scorer.use_best)
    fused_scores, normalization = scorer.fusion.fuse(
        [member.normalized for member in members], [member.normalization for member in members], used_members
    )

    user_ratios = [member.user_ratio for member in members]
    user_best_members = select_best_members(user_ratios, scorer.all_members, scorer.use_best)
    user_normalizations = [member.user_normalization for member in members]
    # Only the fused normalization is needed, so any array with a row for each user can serve as the scores.
    placeholder_scores = [member.user_normalization.impostor_mean for member in members]
    _, user_normalization = scorer.fusion.fuse(placeholder_scores, user_normalizations, user_best_members)

    held_out = HeldOutScores(
        first_member.trials.with_scores(fused_scores),
        fused_scores,
        normalization,
        first_member.ratio,
        user_normalization,
        first_member.user_ratio,
    )
    if subset == scorer.all_members:
        return held_out.take(ALL_ROWS)
    return held_out.take(np.broadcast_to(used_members != best_members, len(fused_scores)))


class ColdStartSampler:
    """Samples impostor trials with small profiles, to simulate users who have few impostor scores.

    The sample is sized to estimate a rate near `fmr`.
    """

    def __init__(self, trials: Trials, fmr: float) -> None:
        size = np.clip(COLD_START_ERROR_COUNT / fmr, MIN_COLD_START_SAMPLE_SIZE, MAX_COLD_START_SAMPLE_SIZE)
        rows = np.flatnonzero(~trials.genuine)
        rows = rows[trials.take(rows).sample_users(int(size))]
        self._trials = trials
        self._rows = rows[np.lexsort((trials.score[rows], trials.user[rows]))]

    def draw(self, profile_size: int) -> tuple[IndexArray, IndexArray]:
        """Return the rows of the test trials, and a column of `profile_size` profile rows for each.

        A profile is drawn with replacement from the same user's impostor trials. A test trial is dropped if
        its profile includes its own cluster.
        """
        rows = self._rows
        users = self._trials.user[rows]
        clusters = self._trials.cluster[rows]
        counts_by_user = np.bincount(users)
        starts_by_user = np.cumsum(counts_by_user) - counts_by_user
        uniform_draws = create_seeded_rng().random((profile_size, len(rows)))
        profile_indices = starts_by_user[users] + (uniform_draws * counts_by_user[users]).astype(np.int64)
        is_held_out = (clusters[profile_indices] != clusters).all(axis=0)
        return rows[is_held_out], rows[profile_indices[:, is_held_out]]


def normalize_cold_start(
    trials: Trials,
    user_profiles: Profile,
    normalizer: Normalizer,
    test_rows: IndexArray,
    profile_rows: IndexArray,
) -> HeldOutScores:
    """Normalize the trials from `ColdStartSampler.draw`, with impostor moments from `profile_rows` alone."""
    test_indices = np.tile(np.arange(len(test_rows)), len(profile_rows))
    impostor_moments = Moments.from_groups(test_indices, trials.score[profile_rows.ravel()], len(test_rows))
    profiles = Profile(user_profiles.genuine.take(trials.user[test_rows]), impostor_moments)
    return _normalize_in_blocks(trials.take(test_rows), normalizer, profiles.take, user_profiles)


def _normalize_in_blocks(
    trials: Trials, normalizer: Normalizer, get_profiles: Callable[[slice], Profile], user_profiles: Profile
) -> HeldOutScores:
    """Normalize `trials`. `get_profiles` returns the held-out profile of each trial in a slice."""
    # The selection ratio, followed by the fields of `Normalization`.
    columns = np.empty((1 + len(fields(Normalization)), len(trials)))
    for start in range(0, len(trials), BLOCK_SIZE):
        block = slice(start, start + BLOCK_SIZE)
        profiles = get_profiles(block)
        block_columns = [
            normalizer.compute_selection_ratio(profiles),
            *normalizer.compute_normalization(profiles).columns,
        ]
        for column, values in zip(columns, block_columns, strict=True):
            column[block] = values
    normalization = Normalization(*columns[1:])
    return HeldOutScores(
        trials=trials,
        normalized=normalization.normalize(trials.score),
        normalization=normalization,
        ratio=columns[0],
        user_normalization=normalizer.compute_normalization(user_profiles),
        user_ratio=normalizer.compute_selection_ratio(user_profiles),
    )
