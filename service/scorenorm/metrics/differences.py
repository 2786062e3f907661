"""Tests whether users' score distributions differ."""

import numpy as np
lazy from scipy import special

from scorenorm.data.numeric import FloatArray, IndexArray
from scorenorm.data.profiles import Moments
from scorenorm.data.trials import Trials
from scorenorm.schemas.users import Difference
from scorenorm.scoring.population import compute_min_variance

# Strict, because a matcher is tested repeatedly, and a false positive puts users in the menagerie's classes.
SIGNIFICANCE_LEVEL = 0.001


def run_kruskal_wallis(group: IndexArray, values: FloatArray) -> Difference:
    """Return the Kruskal-Wallis test of `values` by `group`, and the between-group share of their variance.

    Ties get their mean rank. The results are None unless there are two groups, and one has several values.
    """
    _, group, group_sizes = np.unique(group, return_inverse=True, return_counts=True)
    value_count = len(values)
    group_count = len(group_sizes)
    if group_count < 2 or value_count == group_count:
        return {"differ": None, "statistic": None, "p_value": None, "between_user_share": None}
    _, value_indices, tie_counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(tie_counts) - (tie_counts - 1) / 2)[value_indices]
    centered_ranks = ranks - (value_count + 1) / 2
    total_sum_of_squares = float(centered_ranks @ centered_ranks)
    if not total_sum_of_squares:
        return {"differ": False, "statistic": 0.0, "p_value": 1.0, "between_user_share": 0.0}
    between_sum_of_squares = float(np.sum(np.bincount(group, centered_ranks) ** 2 / group_sizes))
    statistic = (value_count - 1) * between_sum_of_squares / total_sum_of_squares
    p_value = float(special.chdtrc(group_count - 1, statistic))
    group_moments = Moments.from_groups(group, values, group_count)
    within_variance = float(group_moments.m2.sum()) / (value_count - group_count)
    total_variance = max(float(values.var(ddof=1)), compute_min_variance(0))
    return {
        "differ": p_value < SIGNIFICANCE_LEVEL,
        "statistic": statistic,
        "p_value": p_value,
        "between_user_share": max(0.0, 1 - within_variance / total_variance),
    }


def compare_users(trials: Trials) -> tuple[Difference, Difference]:
    """Test whether users differ in their genuine scores, and in their impostor scores.

    The tests use cluster means, because correlated scores would make identical users appear to differ.
    """
    clusters = trials.cluster_means
    return (
        run_kruskal_wallis(clusters.user[clusters.genuine], clusters.score[clusters.genuine]),
        run_kruskal_wallis(clusters.user[~clusters.genuine], clusters.score[~clusters.genuine]),
    )
