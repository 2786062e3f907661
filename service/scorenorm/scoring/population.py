"""A matcher's population statistics, and empirical Bayes estimates of each user's score distributions.

`scorenorm.scoring.normalization` defines the notation, and names the paper that equation numbers refer to.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple

import numpy as np
lazy from scipy import special

from scorenorm.data.numeric import FloatOrArray, fill_like, maximum, sqrt, where
from scorenorm.data.profiles import Moments, Profile
from scorenorm.data.trials import Trials
from scorenorm.scoring.outliers import OutlierLimits

# Floors on a user's gap and standard deviation, as fractions of the population's. They are far below normal
# values, and prevent a failed enrolment from causing a division by zero or reversing the order of scores.
MIN_GAP_FRACTION = 0.1
MIN_STD_FRACTION = 0.05
# A floor on between-user over within-user variance: 100 independent scores get at least half the weight in a
# user's mean.
MIN_VARIANCE_RATIO = 0.01
# Likewise, 100 independent scores get at least half the weight in a user's variance.
MAX_VARIANCE_PRIOR_DOF = 100.0
# Relative to the span. This is the resolution of single precision, in which most matchers compute.
MIN_RELATIVE_STD = 1e-6
# Below this, squares and their products underflow.
MIN_SPAN = 1e-60
# With 10 scores, the standard error of the mean is about a third of their standard deviation.
SUFFICIENT_SCORE_COUNT = 10
# For `MeanOutlierRule`. Wrongly ignoring a low impostor mean only adds false rejects. It happens to 1 in 700
# users with a small sample, and to almost none with a large one.
MAX_Z_SCORE_SMALL_SAMPLE = 3.0
MAX_Z_SCORE_LARGE_SAMPLE = 5.0
# The guard's cap for users who have none: above any score, yet finite after normalizing and weighting.
NO_CAP = 1e100
# Fewer scores of a label can't locate the ends of its distribution.
MIN_SCORES_FOR_CAP = 20
# The fraction of impostor scores that may lie among the genuine ones, as those of twins do.
MAX_OVERLAP_FOR_CAP = 0.01


class PredictiveDistribution(NamedTuple, Generic[FloatOrArray]):
    """The distribution of a user's next score. `std` includes the uncertainty of `mean`."""

    mean: FloatOrArray
    std: FloatOrArray


@dataclass(frozen=True)
class MeanOutlierRule:
    """How many standard deviations below the population's a user's impostor mean may be before it is ignored.

    A sample is large if it has at least `large_sample_count` scores.
    """

    max_z_score_small_sample: float
    max_z_score_large_sample: float
    large_sample_count: int


@dataclass(frozen=True)
class GuardCap:
    """An upper limit on the account guard for a saturated scale, where genuine scores cluster at the top.

    The guard extrapolates from a user's impostor mean and deviation, which can lead past the scale's end.
    `max_impostor_score` is as far below the median genuine score as `highest_genuine` is above it. The cap
    applies to users who have `min_impostor_count` impostor scores, all of them below that.
    """

    min_cap: float
    highest_genuine: float
    max_impostor_score: float
    min_impostor_count: int

    @classmethod
    def fit(cls, trials: Trials) -> GuardCap | None:
        """Return the cap, or None unless nearly all impostor scores are below `max_impostor_score`."""
        genuine = trials.score[trials.genuine]
        impostor = trials.score[~trials.genuine]
        if min(len(genuine), len(impostor)) < MIN_SCORES_FOR_CAP:
            return None
        lowest, median, highest = np.quantile(genuine, [0, 0.5, 1]).tolist()
        max_impostor_score = median - (highest - median)
        if np.mean(impostor >= max_impostor_score) > MAX_OVERLAP_FOR_CAP:
            return None
        # Other users' impostors count too: a faulty cohort's low scores must not lower the guard.
        min_cap = float(np.clip(impostor.max(), lowest, median))
        return cls(min_cap, highest, max_impostor_score, SUFFICIENT_SCORE_COUNT)

    def compute_cap(self, impostor: Moments[FloatOrArray]) -> FloatOrArray:
        """Return the highest similarity that the guard may require of this user.

        It is halfway from their best impostor score to `highest_genuine`, and at least `min_cap`.
        """
        has_cap = (impostor.n >= self.min_impostor_count) & (impostor.high < self.max_impostor_score)
        cap = maximum((impostor.high + self.highest_genuine) / 2, self.min_cap)
        return where(has_cap, cap, fill_like(NO_CAP, cap))


@dataclass(frozen=True)
class Prior:
    """The empirical Bayes prior of one label's scores, estimated across users.

    `mean` is the mean of the users' means. `variance_prior_dof` is the weight of `within_variance` in the
    estimate of a user's variance, in degrees of freedom. `design_effect` is the number of a user's correlated
    scores that are equivalent to one independent score.
    """

    mean: float
    between_variance: float
    within_variance: float
    variance_prior_dof: float
    design_effect: float
    min_std: float

    @classmethod
    def fit(cls, user_moments: Moments, design_effect: float, min_variance: float) -> Prior:
        """Estimate the prior by the method of moments. `min_variance` is a floor on `within_variance`."""
        user_moments = user_moments.take(user_moments.n > 0)
        if not len(user_moments.n):
            min_std = MIN_STD_FRACTION * sqrt(min_variance)
            return cls(np.nan, min_variance, min_variance, MAX_VARIANCE_PRIOR_DOF, 1.0, min_std)
        variance_of_means = float(user_moments.mean.var(ddof=1)) if len(user_moments.n) > 1 else 0.0
        within_dof = float((user_moments.n - 1).sum())
        # With one score per user, the two components can't be separated. An even split minimizes the error.
        pooled_variance = float(user_moments.m2.sum()) / within_dof if within_dof else variance_of_means / 2
        within_variance = max(pooled_variance, min_variance)
        effective_counts = np.maximum(user_moments.n / design_effect, 1)
        sampling_variance = within_variance * float(np.mean(1 / effective_counts))
        return cls(
            mean=float(user_moments.mean.mean()),
            between_variance=max(variance_of_means - sampling_variance, MIN_VARIANCE_RATIO * within_variance),
            within_variance=within_variance,
            variance_prior_dof=_estimate_variance_prior_dof(user_moments, design_effect),
            design_effect=design_effect,
            min_std=MIN_STD_FRACTION * sqrt(within_variance),
        )

    @cached_property
    def std(self) -> float:
        """The standard deviation of all users' scores together."""
        return sqrt(self.between_variance + self.within_variance)

    def compute_posterior(
        self, moments: Moments[FloatOrArray]
    ) -> tuple[FloatOrArray, FloatOrArray, FloatOrArray, FloatOrArray]:
        """Return a user's posterior mean, its variance, the score variance, and its degrees of freedom.

        The user's sample mean has the weight n × between_variance / (n × between_variance + within_variance),
        where n is the effective number of scores.
        """
        scaled_between = (
            self.between_variance * (moments.n > 0) * maximum(moments.n / self.design_effect, 1.0)
        )
        weight = scaled_between / (scaled_between + self.within_variance)
        # Correlation within sessions affects the estimate of a variance less than that of a mean.
        discount = math.sqrt(self.design_effect)
        dof = self.variance_prior_dof + maximum(moments.n - 1, 0.0) / discount
        variance = (self.variance_prior_dof * self.within_variance + moments.m2 / discount) / dof
        mean = self.mean + weight * (moments.mean - self.mean)
        mean_variance = self.between_variance * (1 - weight)
        return mean, mean_variance, variance, dof

    def predict(self, moments: Moments[FloatOrArray]) -> PredictiveDistribution[FloatOrArray]:
        """Return the posterior predictive distribution of the user who has `moments`."""
        mean, mean_variance, variance, _ = self.compute_posterior(moments)
        return PredictiveDistribution(mean, sqrt(variance + mean_variance))

    def predict_without_shrinkage(
        self, moments: Moments[FloatOrArray], min_std: FloatOrArray
    ) -> PredictiveDistribution[FloatOrArray]:
        """Return the predictive distribution from the user's sample mean and standard deviation alone.

        Its `std` is max(sample std, `min_std`) × sqrt(1 + 1 / n), where n is the effective number of scores.
        """
        inverse_count: FloatOrArray = (moments.n > 0) / maximum(moments.n / self.design_effect, 1.0)
        return PredictiveDistribution(
            moments.get_mean_or(self.mean), maximum(moments.std, min_std) * sqrt(1 + inverse_count)
        )

    def compute_floored_std(self, moments: Moments[FloatOrArray]) -> FloatOrArray:
        """Return the user's standard deviation but at least `min_std`, or `std` with under two scores."""
        return where(moments.n > 1, maximum(moments.std, self.min_std), self.std)


@dataclass(frozen=True)
class Population:
    """The user-independent statistics of a matcher. `span` is the distance between the labels' means."""

    genuine: Prior
    impostor: Prior
    span: float
    min_gap: float
    mean_outlier_rule: MeanOutlierRule
    outlier_limits: OutlierLimits
    guard_cap: GuardCap | None

    @classmethod
    def fit(
        cls, profiles: Profile, outlier_limits: OutlierLimits, sample: Trials | None = None
    ) -> Population:
        """Estimate the population from the `profiles` that aren't broken.

        `sample` gives the design effects and the guard's cap, and must have no users with broken profiles.
        """
        usable_profiles = profiles.take(~outlier_limits.is_broken(profiles))
        label_means = [
            float(moments.mean[moments.n > 0].mean()) for moments in usable_profiles if moments.n.any()
        ]
        mean_distance = abs(label_means[0] - label_means[-1]) if label_means else 0.0
        span = max(mean_distance, MIN_SPAN) if mean_distance else 1.0
        min_variance = compute_min_variance(span)
        genuine, impostor = (
            Prior.fit(moments, estimate_design_effect(sample, is_genuine) if sample else 1.0, min_variance)
            for moments, is_genuine in zip(usable_profiles, (True, False), strict=True)
        )
        return cls(
            genuine,
            impostor,
            span,
            MIN_GAP_FRACTION * span,
            MeanOutlierRule(MAX_Z_SCORE_SMALL_SAMPLE, MAX_Z_SCORE_LARGE_SAMPLE, SUFFICIENT_SCORE_COUNT),
            outlier_limits,
            GuardCap.fit(sample) if sample else None,
        )

    def compute_gap(self, profile: Profile[FloatOrArray], gamma: float) -> FloatOrArray:
        """Return the gap γ μ_j^C + (1 - γ) μ^C - μ_j^I for F-norm and the ranking criteria.

        It is F-norm's denominator (eq. 14) without the floor, so it can be zero or negative.
        """
        user_genuine_mean = profile.genuine.get_mean_or(self.genuine.mean)
        user_impostor_mean = profile.impostor.get_mean_or(self.impostor.mean)
        return gamma * user_genuine_mean + (1 - gamma) * self.genuine.mean - user_impostor_mean

    def apply_gap_floor(self, gap: FloatOrArray) -> FloatOrArray:
        """Return `gap`, but at least `min_gap`. Dividing by a negative gap would accept the lowest scores."""
        return maximum(gap, self.min_gap)

    def compute_constrained_f_norm_ratio(self, profile: Profile[FloatOrArray], gamma: float) -> FloatOrArray:
        """Return the constrained F-norm ratio of eq. 21.

            1 / σ_j^{F,I} = (γ μ_j^C + (1 - γ) μ^C - μ_j^I) / σ_j^I

        Eq. 22 expands it too, but is misprinted: it has the gap in the denominator.
        """
        return self.compute_gap(profile, gamma) / self.impostor.compute_floored_std(profile.impostor)

    def compute_guard_cap(self, impostor: Moments[FloatOrArray]) -> FloatOrArray:
        """Return the highest similarity that the account guard may require of the user, or `NO_CAP`."""
        return self.guard_cap.compute_cap(impostor) if self.guard_cap else fill_like(NO_CAP, impostor.n)

    def predict_impostor(self, moments: Moments[FloatOrArray]) -> PredictiveDistribution[FloatOrArray]:
        """Return a user's predictive impostor distribution, ignoring `moments` if their mean is too low.

        An extreme score or a faulty cohort would otherwise lower the mean without increasing the deviation.
        """
        prior = self.impostor
        max_z_score: FloatOrArray = where(
            moments.n < self.mean_outlier_rule.large_sample_count,
            self.mean_outlier_rule.max_z_score_small_sample,
            self.mean_outlier_rule.max_z_score_large_sample,
        )
        sample_mean_std = sqrt(prior.between_variance + prior.within_variance / maximum(moments.n, 1.0))
        is_outlier = moments.mean < prior.mean - max_z_score * sample_mean_std
        # `is False` is a fast path for a single attempt.
        return prior.predict(moments if is_outlier is False else moments.clear_where(is_outlier))


def compute_min_variance(span: float) -> float:
    """Return the smallest variance that is more than rounding error, if the labels are `span` apart."""
    return (MIN_RELATIVE_STD * max(span, MIN_SPAN)) ** 2


def estimate_design_effect(trials: Trials, genuine: bool) -> float:
    """Return the design effect of the genuine or the impostor trials, which is at least 1.

    It is the variance of the clusters' sums, divided by their variance if the scores were independent.
    """
    clusters = trials.cluster_means
    user_moments = trials.profiles.genuine if genuine else trials.profiles.impostor
    label_mask = clusters.genuine == genuine
    cluster_sizes = trials.cluster_moments.n[label_mask]
    cluster_users = clusters.user[label_mask]
    # Under independence, the expected sum of squares is `size_factor` × the pooled variance, m2 / dof.
    size_factor = float(np.sum(cluster_sizes * (1 - cluster_sizes / user_moments.n[cluster_users])))
    denominator = size_factor * float(user_moments.m2.sum())
    if denominator <= 0:
        return 1.0
    residual_sums = cluster_sizes * (clusters.score[label_mask] - user_moments.mean[cluster_users])
    sum_of_squares = float(np.sum(residual_sums**2))
    within_dof = float(np.maximum(user_moments.n - 1, 0).sum())
    return max(1.0, sum_of_squares * within_dof / denominator)


def _estimate_variance_prior_dof(user_moments: Moments, design_effect: float) -> float:
    """Return 1 + 2 / v, where v is the variance of the users' log variances in excess of sampling noise."""
    user_moments = user_moments.take(user_moments.m2 > 0)
    if len(user_moments.n) < 3:
        return MAX_VARIANCE_PRIOR_DOF
    score_counts, user_counts = np.unique(user_moments.n, return_counts=True)
    # The logarithm of a sample variance has the variance trigamma(dof / 2).
    effective_dof = (score_counts - 1) / np.sqrt(design_effect)
    sampling_variance = np.average(special.polygamma(1, effective_dof / 2), weights=user_counts)
    log_variances = np.log(user_moments.m2 / (user_moments.n - 1))
    excess_variance = float(log_variances.var(ddof=1) - sampling_variance)
    return 1 + 2 / max(excess_variance, 2 / (MAX_VARIANCE_PRIOR_DOF - 1))
