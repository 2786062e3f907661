"""Loads the scores that a matcher is calibrated on, removes outliers, and validates the rest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from scorenorm.data.matchers import SCORE_TOLERANCE, MatcherSettings
from scorenorm.data.numeric import BoolArray, IndexArray
from scorenorm.data.profiles import Moments, Profile
from scorenorm.data.sampling import UserSample
from scorenorm.data.score_source import ScoreSource
from scorenorm.data.trials import Trials
from scorenorm.errors import Invalid, make_too_little_data_error
from scorenorm.scoring import faults
from scorenorm.scoring.outliers import OutlierLimits
from scorenorm.scoring.population import MIN_SPAN, Population

# Broken profiles beyond both limits indicate a fault in the matcher, not in a few enrolments.
MAX_BROKEN_USER_COUNT = 3
MAX_BROKEN_USER_FRACTION = 0.1
# Self-matches differ only by rounding, whereas real genuine scores vary about as much as impostor scores.
# Five real scores almost never have a standard deviation below 1% of the impostors' interquartile range.
MIN_GENUINE_STD_TO_IQR_RATIO = 0.01
MIN_SELF_MATCH_COUNT = 5
# The score of a self-match as a distance, a cosine and a percentage.
PERFECT_SCORES = (0, 1, 100)


@dataclass(frozen=True)
class DevelopmentSet:
    """A matcher's trials without outliers and users with broken profiles, and the fitted population.

    `trials` may cover only a sample of the users. `failures` has the `user` and any `trial_id` of each failed
    genuine comparison in that sample. `profiles` and `is_flagged` have a row for every user.
    """

    settings: MatcherSettings
    trials: Trials
    profiles: Profile
    population: Population
    is_flagged: BoolArray
    failures: pl.DataFrame

    @classmethod
    def load(
        cls, score_source: ScoreSource, sample: UserSample, *, by_trial_id: bool = False
    ) -> tuple[DevelopmentSet, pl.Series]:
        """Return the development set of `sample`, and its trial ids (empty without `by_trial_id`)."""
        settings = score_source.settings
        trials, trial_ids = sample.read_trials(score_source, by_trial_id=by_trial_id)
        outlier_limits = OutlierLimits.fit(trials, settings)
        profiles = outlier_limits.load_inlier_profiles(score_source)
        sample_profiles = profiles.take(sample.users)
        failed_rows = _find_failed_comparisons(trials, settings, outlier_limits, sample_profiles)
        failures = pl.DataFrame({"user": trials.user[failed_rows]})
        trials, is_retained = outlier_limits.filter_trials(trials, sample_profiles)
        if by_trial_id:
            failures = failures.with_columns(trial_id=trial_ids.gather(failed_rows))
            trial_ids = trial_ids.filter(is_retained)
        population = Population.fit(profiles, outlier_limits, trials)
        is_flagged = outlier_limits.is_flagged(score_source.profiles, profiles)
        return cls(settings, trials, profiles, population, is_flagged, failures), trial_ids

    @classmethod
    def load_sample(cls, score_source: ScoreSource, size: int) -> DevelopmentSet:
        """Return the development set of a sample of about `size` scores."""
        sample = UserSample.from_counts(score_source.profiles.counts, size)
        development_set, _ = cls.load(score_source, sample)
        return development_set

    @cached_property
    def is_broken(self) -> BoolArray:
        """A mask of the users whose profile is broken."""
        return self.population.outlier_limits.is_broken(self.profiles)

    def validate(self, *, is_fixed_target: bool) -> None:
        """Raise `Invalid` if the scores are unfit for a calibration."""
        user_count = len(self.is_broken)
        broken_count = int(self.is_broken.sum())
        if broken_count > max(MAX_BROKEN_USER_COUNT, MAX_BROKEN_USER_FRACTION * user_count):
            raise Invalid(
                "many-broken-profiles",
                f"{broken_count:,} of {user_count:,} users have a dead template, or wild scores in place of "
                "usable ones. Check that all scores come from one matcher, and enrol those users again.",
            )
        for label, label_mask in (("genuine", self.trials.genuine), ("impostor", ~self.trials.genuine)):
            if not label_mask.any():
                raise make_too_little_data_error(f"There is no usable {label} score. Add at least one.")
        if self.population.span <= MIN_SPAN:
            raise Invalid(
                "scores-too-small",
                "The scores are too close to 0 to compute with. Use the transform 'log'.",
            )
        if self.population.genuine.mean < self.population.impostor.mean:
            actual_direction = "lower" if self.settings.direction == "higher" else "higher"
            raise Invalid(
                "wrong-direction",
                f"Genuine scores are {actual_direction} than impostors', but the direction is "
                f"'{self.settings.direction}'. Check the labels, or use the direction '{actual_direction}'.",
            )
        self._reject_self_matches(is_fixed_target)

    def _reject_self_matches(self, is_fixed_target: bool) -> None:
        """Raise `Invalid` if the genuine scores vary too little to be comparisons of different samples."""
        trials = self.trials
        genuine_scores = self.settings.to_raw_score(trials.score[trials.genuine])
        if len(genuine_scores) < MIN_SELF_MATCH_COUNT:
            return
        user_moments = Moments.from_groups(trials.user[trials.genuine], genuine_scores, trials.user_count)
        has_user_stds = (user_moments.n > 1).sum() >= MIN_SELF_MATCH_COUNT
        genuine_std = user_moments.std.max() if has_user_stds else genuine_scores.std()
        quartiles = self.settings.to_raw_score(np.quantile(trials.score[~trials.genuine], [0.25, 0.75]))
        min_std = MIN_GENUINE_STD_TO_IQR_RATIO * float(np.ptp(quartiles))
        # A fixed threshold needs no genuine variance, so then only a perfect score indicates self-matches.
        if is_fixed_target and np.abs(genuine_scores.mean() - np.array(PERFECT_SCORES)).min() > min_std:
            return
        if genuine_std < min_std:
            raise Invalid(
                "self-matches",
                "The genuine scores don't vary, as when each sample is compared with itself, so they say "
                "nothing about later attempts. Score each sample against a template made without it.",
            )


def _find_failed_comparisons(
    trials: Trials, settings: MatcherSettings, outlier_limits: OutlierLimits, profiles: Profile
) -> IndexArray:
    """Return the rows of the genuine outliers that no threshold would accept, such as an error code of -1.

    They are in no profile, but count as false non-matches. Self-matches are omitted because they aren't
    attempts, and users with a broken profile because they are counted as locked out.
    """
    rows = np.flatnonzero(trials.genuine & outlier_limits.is_outlier(trials.score))
    similarity = trials.score[rows]
    raw_score = settings.to_raw_score(similarity)
    is_out_of_range = faults.find_score_fault(raw_score, similarity, settings, outlier_limits) != faults.NONE
    is_self_match = np.isclose(raw_score[:, None], PERFECT_SCORES, atol=SCORE_TOLERANCE).any(axis=1)
    is_failure = (similarity < outlier_limits.low) | (is_out_of_range & ~is_self_match)
    return rows[is_failure & ~outlier_limits.is_broken(profiles)[trials.user[rows]]]
