"""Confidence bounds on error rates whose trials are clustered by user and by impostor.

Clustering by user reduces the effective sample size, which gets an exact binomial bound (Korn and Graubard's
construction). Impostors are often few, and a wolf multiplies the rate, so clustering by impostor adds a
margin on the rate's logarithm. The two combine in quadrature, as independent errors do.
"""

import math
from typing import NamedTuple, cast

import numpy as np
lazy from scipy import special

from scorenorm.data.numeric import BoolArray, IndexArray, find_root
from scorenorm.data.statistics import estimate_cluster_variance
from scorenorm.data.trials import UNKNOWN_SOURCE, LabelTrials, Trials
from scorenorm.metrics.curves import ErrorCurve
from scorenorm.schemas.calibrations import Rates

# With 2 clusters, a variance has 1 degree of freedom, and Student's t has no mean.
MIN_CLUSTER_COUNT = 3
# A small sample of impostors may include no wolf, and then underestimates the variance between impostors. So
# their rates are assumed to have at least this coefficient of variation, as if 10% of them made all errors.
MIN_IMPOSTOR_VARIATION = 3.0
# A sample of this size would probably include a wolf, so that minimum decreases for larger ones.
SUFFICIENT_IMPOSTOR_COUNT = 30
# The expected error count at which the probability of observing no error is 1/2. It replaces a count of 0.
MIN_EXPECTED_ERROR_COUNT = math.log(2)
# The one-sided confidence of each end of a 95% interval.
TWO_SIDED_CONFIDENCE = 0.975


class LabelErrors(NamedTuple):
    """The trials of one label, and which of them were decided wrongly."""

    trials: LabelTrials
    is_error: BoolArray


class SamplingError(NamedTuple):
    """The uncertainty of an observed rate, from which one-sided bounds at `confidence` follow.

    `effective_trials` is the effective sample size after clustering by user. `log_margin` is an additional
    margin on the rate's logarithm, for clustering by impostor.
    """

    effective_trials: float
    log_margin: float
    confidence: float

    @classmethod
    def from_errors(cls, trials: LabelTrials, is_error: BoolArray, confidence: float) -> SamplingError:
        """Estimate the sampling error from how the errors cluster by user and by impostor."""
        trial_count = len(trials)
        error_rows = np.flatnonzero(is_error)
        # A rate of 0 or 1 would give a variance of 0, though it is no evidence against clustering.
        error_count = min(
            max(len(error_rows), MIN_EXPECTED_ERROR_COUNT), trial_count - MIN_EXPECTED_ERROR_COUNT
        )
        rate = error_count / trial_count
        binomial_variance = abs(rate * (1 - rate)) / trial_count

        user_variance = 0.0
        user_count = int(np.count_nonzero(trials.counts_by_user))
        if user_count >= MIN_CLUSTER_COUNT:
            excess_variance = _estimate_excess_variance(trials.counts_by_user, trials.user[error_rows])
            user_variance = _compute_t_inflation(user_count, confidence) * excess_variance

        impostor_variance = 0.0
        if trials.probe is not None and len(cluster_sizes := trials.counts_by_probe):
            impostor_count = count_effective_impostors(trials)
            min_between_variance = min((MIN_IMPOSTOR_VARIATION * rate) ** 2, rate * (1 - rate) / 4)
            min_between_variance *= min(1, math.sqrt(SUFFICIENT_IMPOSTOR_COUNT / impostor_count))
            pair_count = float(cluster_sizes @ (cluster_sizes - 1.0))
            min_variance = min_between_variance * pair_count / trial_count**2
            error_probes = trials.probe[error_rows]
            known_probe_share = cluster_sizes.sum() / trial_count
            observed_variance = (
                _estimate_excess_variance(cluster_sizes, error_probes[error_probes != UNKNOWN_SOURCE])
                * known_probe_share**2
            )
            inflation = _compute_t_inflation(impostor_count, confidence)
            impostor_variance = inflation * max(observed_variance, min_variance)

        effective_trials = trial_count * binomial_variance / (binomial_variance + user_variance)
        log_margin = special.ndtri(confidence) * math.sqrt(impostor_variance) / rate
        return cls(effective_trials, float(log_margin), confidence)

    def compute_upper_bound(self, rate: float) -> float:
        """Return the Clopper-Pearson upper bound for an observed `rate`, widened by `log_margin`."""
        if rate == 1:
            return 1.0
        error_count = rate * self.effective_trials
        binomial_bound = float(
            special.betaincinv(error_count + 1, self.effective_trials - error_count, self.confidence)
        )
        # The margin is on the logarithm, so it needs a rate above 0.
        positive_rate = min(max(rate, MIN_EXPECTED_ERROR_COUNT / self.effective_trials), binomial_bound)
        return min(self._add_log_margin(positive_rate, binomial_bound), 1.0)

    def compute_lower_bound(self, rate: float) -> float:
        """Return the Clopper-Pearson lower bound for an observed `rate`, widened by `log_margin`."""
        error_count = rate * self.effective_trials
        binomial_bound = float(
            special.betaincinv(error_count, self.effective_trials - error_count + 1, 1 - self.confidence)
        )
        return self._add_log_margin(rate, binomial_bound) if binomial_bound > 0 else 0.0

    def find_max_observed_rate(self, target: float) -> float | None:
        """Return the highest observed rate whose upper bound is at most `target`, or None if none is."""
        if self.compute_upper_bound(0.0) > target:
            return None
        return find_root(lambda rate: self.compute_upper_bound(rate) - target, 0.0, target)

    def _add_log_margin(self, rate: float, bound: float) -> float:
        """Move `bound` away from `rate`, by adding `log_margin` in quadrature to their log ratio."""
        log_ratio = math.log(bound / rate)
        return rate * math.exp(math.copysign(math.hypot(log_ratio, self.log_margin), log_ratio))


def count_effective_impostors(trials: LabelTrials) -> float:
    """Return Kish's effective number of impostors: (Σ n_i)² / Σ n_i², where impostor i has n_i trials.

    An impostor with a single trial among many adds almost nothing. A trial without a probe id counts as a
    separate impostor.
    """
    cluster_sizes = trials.counts_by_probe
    return len(trials) ** 2 / float(cluster_sizes @ (cluster_sizes - 1.0) + len(trials))


def _estimate_excess_variance(cluster_sizes: IndexArray, error_clusters: IndexArray) -> float:
    """Return how far the rate's cluster-robust variance exceeds its binomial variance, or else 0.

    `error_clusters` has the cluster index of each error.
    """
    cluster_count = int(np.count_nonzero(cluster_sizes))
    trial_count = int(cluster_sizes.sum())
    rate = len(error_clusters) / trial_count
    residuals = np.bincount(error_clusters, minlength=len(cluster_sizes)) - rate * cluster_sizes
    cluster_variance = estimate_cluster_variance(residuals / trial_count, cluster_count)
    return max(cluster_variance - rate * (1 - rate) / trial_count, 0.0)


def _compute_t_inflation(cluster_count: float, confidence: float) -> float:
    """Return (t / z)² at `confidence`, the factor for a variance that is estimated from few clusters."""
    t_quantile = special.stdtrit(max(cluster_count - 1, 1), confidence)
    return float(t_quantile / special.ndtri(confidence)) ** 2


def compute_rate_interval(trials: LabelTrials, is_error: BoolArray) -> list[float]:
    """Return the 95% confidence interval of the error rate, as [lower, upper]."""
    rate = int(np.count_nonzero(is_error)) / len(is_error)
    sampling_error = SamplingError.from_errors(trials, is_error, TWO_SIDED_CONFIDENCE)
    return [sampling_error.compute_lower_bound(rate), sampling_error.compute_upper_bound(rate)]


def summarize_rates(
    false_matches: LabelErrors | None,
    false_non_matches: LabelErrors | None,
    sweep: tuple[Trials, ErrorCurve] | None,
) -> Rates:
    """Return the FMR, FNMR and EER with their 95% intervals. A rate is None if its argument is None.

    `sweep` has the trials whose scores a threshold is swept over for the EER, and their error curve.
    """
    rates = cast(Rates, dict.fromkeys(Rates.__annotations__))
    if false_matches:
        rates["fmr"] = float(false_matches.is_error.mean())
        rates["fmr_interval"] = compute_rate_interval(*false_matches)
        rates["false_matches"] = int(false_matches.is_error.sum())
    if false_non_matches:
        rates["fnmr"] = float(false_non_matches.is_error.mean())
        rates["fnmr_interval"] = compute_rate_interval(*false_non_matches)
        rates["false_non_matches"] = int(false_non_matches.is_error.sum())
    if sweep:
        trials, curve = sweep
        is_error = (trials.score > curve.find_eer_threshold()) != trials.genuine
        fnmr_interval = compute_rate_interval(trials.genuine_trials, is_error[trials.genuine_trials.rows])
        fmr_interval = compute_rate_interval(trials.impostor_trials, is_error[trials.impostor_trials.rows])
        rates["eer"] = curve.eer()
        rates["eer_interval"] = [
            (fnmr + fmr) / 2 for fnmr, fmr in zip(fnmr_interval, fmr_interval, strict=True)
        ]
    return rates


def count_required_trials(rate: float, confidence: float | None) -> int:
    """Return how many trials without an error bound the error rate by `rate`, at `confidence`.

    If `confidence` is None, return the count at which one error is expected.
    """
    trial_count = 1 / rate if confidence is None else math.log1p(-confidence) / math.log1p(-rate)
    return math.ceil(min(trial_count, 1e18) - 1e-9)


def find_lowest_supported_rate(trial_count: int, confidence: float | None) -> float:
    """Return the inverse of `count_required_trials`, rounded up to two significant digits."""
    rate = 1 / trial_count if confidence is None else -math.expm1(math.log1p(-confidence) / trial_count)
    rounding_step = 10.0 ** (math.floor(math.log10(rate)) - 1)
    return math.ceil(rate / rounding_step - 1e-9) * rounding_step
