"""Error rates for each group or period, and whether they differ significantly from the rest."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
lazy from scipy import special

from scorenorm import limits
from scorenorm.data.numeric import BoolArray, IndexArray
from scorenorm.data.statistics import compute_t_tail, estimate_cluster_variance
from scorenorm.data.trials import UNKNOWN_SOURCE, LabelTrials
from scorenorm.errors import make_field_error
from scorenorm.evaluation.error_rates import ErrorRates
from scorenorm.evaluation.outcomes import TrialOutcomes
from scorenorm.schemas.evaluations import Group
from scorenorm.thresholds.confidence_bounds import MIN_CLUSTER_COUNT

# The family-wise error rate: the probability of flagging any group when none differs.
SIGNIFICANCE_LEVEL = 0.05


def compute_group_rates(outcomes: TrialOutcomes, is_included: BoolArray) -> dict[str, Group]:
    """Return each group's error rates, and whether they differ from those of the other included trials.

    Trials without a value in the group column form the group "".
    """
    names, group_codes = outcomes.table.encode_column("group")
    if len(names) > limits.MAX_GROUPS:
        raise make_field_error(
            "by", f"the column must have at most {limits.MAX_GROUPS:,} distinct values, got {len(names):,}"
        )
    rows = np.flatnonzero(is_included)
    sorted_rows = rows[np.argsort(group_codes[rows], kind="stable")]
    distinct_codes, start_indices = np.unique(group_codes[sorted_rows], return_index=True)
    overall_rates = ErrorRates(outcomes, is_included)
    # Bonferroni correction: each group has two rates, and each rate has two one-sided tests.
    max_p_value = SIGNIFICANCE_LEVEL / (4 * len(distinct_codes))
    fmr_test = _GroupRateTest(overall_rates.impostor_trials, overall_rates.false_matches)
    fnmr_test = _GroupRateTest(overall_rates.genuine_trials, overall_rates.false_non_matches)
    groups: dict[str, Group] = {}
    rows_by_group = np.split(sorted_rows, start_indices[1:])
    for code, group_rows in zip(distinct_codes.tolist(), rows_by_group, strict=True):
        rates = ErrorRates(outcomes, group_rows)
        name = names[code] if code < len(names) else ""
        groups[name] = {
            **rates.summarize(),
            "fmr_differs": fmr_test.compare_group(rates.impostor_trials, rates.false_matches, max_p_value),
            "fnmr_differs": fnmr_test.compare_group(
                rates.genuine_trials, rates.false_non_matches, max_p_value
            ),
        }
    return groups


class _ClusterCounts(NamedTuple):
    """The number of trials and of errors in each cluster, which is a user or an impostor."""

    trials: IndexArray
    errors: IndexArray


class _GroupRateTest:
    """Tests a group's error rate against the remaining trials. It is built from all trials of one label."""

    def __init__(self, trials: LabelTrials, is_error: BoolArray) -> None:
        self._trial_count = len(trials)
        self._error_count = int(is_error.sum())
        self._cluster_counts = [
            _count_by_cluster(cluster_indices, is_error, 0) for cluster_indices in _list_clusterings(trials)
        ]

    def compare_group(
        self, trials: LabelTrials, is_error: BoolArray, max_p_value: float
    ) -> Literal["higher", "lower"] | None:
        """Return how the rate of the group's `trials` differs from the rest, or None if not significantly.

        All tests have to agree: an exact binomial test on the error counts, and t-tests clustered by user
        and by impostor.
        """
        trial_count = len(trials)
        error_count = int(is_error.sum())
        if trial_count in (0, self._trial_count) or not self._error_count:
            return None
        is_higher = error_count / trial_count > self._error_count / self._trial_count
        trial_share = trial_count / self._trial_count
        if is_higher:
            p_value = special.bdtrc(error_count - 1, self._error_count, trial_share)
        else:
            p_value = special.bdtr(error_count, self._error_count, trial_share)
        if p_value > max_p_value:
            return None
        for cluster_indices, total in zip(_list_clusterings(trials), self._cluster_counts, strict=True):
            group = _count_by_cluster(cluster_indices, is_error, len(total.trials))
            complement = _ClusterCounts(total.trials - group.trials, total.errors - group.errors)
            if _compute_clustered_p_value(group, complement) > max_p_value:
                return None
        return "higher" if is_higher else "lower"


def _list_clusterings(trials: LabelTrials) -> Sequence[IndexArray]:
    """Return each trial's user and, for impostor trials, each trial's probe."""
    return [trials.user] if trials.probe is None else [trials.user, trials.probe]


def _count_by_cluster(cluster_indices: IndexArray, is_error: BoolArray, min_length: int) -> _ClusterCounts:
    has_cluster = cluster_indices != UNKNOWN_SOURCE
    trial_counts = np.bincount(cluster_indices[has_cluster], minlength=min_length)
    error_counts = np.bincount(cluster_indices[is_error & has_cluster], minlength=len(trial_counts))
    return _ClusterCounts(trial_counts, error_counts)


def _compute_clustered_p_value(group: _ClusterCounts, complement: _ClusterCounts) -> float:
    """Return the one-sided p-value of a cluster-robust t-test on the difference of the two error rates.

    The test is paired for a person who is on both sides, as in two periods.
    """
    cluster_count = min(int(np.count_nonzero(group.trials)), int(np.count_nonzero(complement.trials)))
    if cluster_count < MIN_CLUSTER_COUNT:
        return 0.0  # So few people are treated as the whole population, not as a sample of it.
    group_size = group.trials.sum()
    complement_size = complement.trials.sum()
    group_rate = group.errors.sum() / group_size
    complement_rate = complement.errors.sum() / complement_size
    group_residuals = group.errors - group_rate * group.trials
    complement_residuals = complement.errors - complement_rate * complement.trials
    observed_variance = estimate_cluster_variance(
        group_residuals / group_size - complement_residuals / complement_size, cluster_count
    )
    # A group may include none of the few people who make most errors, and then its variance is
    # underestimated. The variance between people, pooled over both sides, gives a minimum.
    between_variance = np.sum(
        (group_residuals + complement_residuals) ** 2 / np.maximum(group.trials + complement.trials, 1)
    ) / (group_size + complement_size)
    weight_differences = group.trials / group_size - complement.trials / complement_size
    variance = max(observed_variance, between_variance * np.sum(weight_differences**2), 1e-300)
    return compute_t_tail(group_rate - complement_rate, variance, cluster_count)
