"""Estimators and sampling steps that several parts of the mathematics share."""

import numpy as np
lazy from scipy import special

from scorenorm.data.numeric import BoolArray, FloatArray, IndexArray, create_seeded_rng


def estimate_cluster_variance(cluster_totals: FloatArray, cluster_count: int | None = None) -> float:
    """Return the cluster-robust variance of an estimate: G / (G - 1) × the sum of squared `cluster_totals`.

    Each total sums one cluster's residuals, on the scale of the estimate. G is `cluster_count`. Without it,
    the small-sample factor is left out.
    """
    variance = float(cluster_totals @ cluster_totals)
    return variance if cluster_count is None else variance * cluster_count / max(cluster_count - 1, 1)


def compute_t_tail(effect: float, variance: float, cluster_count: int) -> float:
    """Return the one-sided p-value of `effect` under Student's t with df = `cluster_count` - 1."""
    return float(special.stdtr(cluster_count - 1, -abs(effect) / np.sqrt(variance)))


def compute_placements(scores: FloatArray, sorted_others: FloatArray) -> FloatArray:
    """Return the fraction of `sorted_others` below each score, with ties counting half.

    Their mean is the area under the ROC curve (AUC).
    """
    below = np.searchsorted(sorted_others, scores, "left")
    below_or_equal = np.searchsorted(sorted_others, scores, "right")
    return (below + below_or_equal) / 2 / len(sorted_others)


def estimate_tail_scale(tail: FloatArray, origin: float) -> float:
    """Return the scale of an exponential tail that starts at `origin`: the mean excess of `tail` over it."""
    return float(np.mean(tail - origin))


def compute_stride(count: int, max_count: int) -> int:
    """Return the smallest step that selects at most `max_count` of `count` rows."""
    return max(count - 1, 0) // max_count + 1


def select_random_users(
    score_counts: FloatArray | IndexArray, size: int, min_user_count: int = 0
) -> BoolArray:
    """Return a mask of users, drawn with a fixed seed until they have `size` scores between them."""
    order = create_seeded_rng().permutation(len(score_counts))
    scores_before = np.cumsum(score_counts[order]) - score_counts[order]
    is_selected = np.zeros(len(order), bool)
    is_selected[order[scores_before < size]] = True
    is_selected[order[:min_user_count]] = True
    return is_selected


def assign_folds_in_order(order: IndexArray, fold_count: int) -> IndexArray:
    """Return each item's fold, assigned round-robin in the given `order` of the items."""
    folds = np.empty(len(order), np.int64)
    folds[order] = np.arange(len(order)) % fold_count
    return folds
