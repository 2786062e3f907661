"""Fits a fusion's weights: all 1 for the sum rule, or by logistic regression for each subset of members."""

import numpy as np

from scorenorm.data.numeric import BoolArray, FloatArray
from scorenorm.data.statistics import compute_stride
from scorenorm.scoring import logistic
from scorenorm.scoring.fusion import FusionWeights
from scorenorm.scoring.member_masks import count_subsets, list_member_indices

# Ample for six coefficients.
MAX_SCORES_PER_LABEL = 100_000
# A standard normal prior on the weight of each standardized score.
WEIGHT_PRIOR_PRECISION = 1.0


def fit_fusion_weights(
    normalized: FloatArray, standardized: FloatArray, genuine: BoolArray, *, is_trained: bool, use_best: int
) -> FusionWeights:
    """Return the weights for each subset of at most `use_best` members. Larger subsets get zeros.

    `normalized` and `standardized` are held-out scores, with a row for each member.
    """
    member_count = len(normalized)
    subset_count = count_subsets(member_count)
    weights = np.zeros((member_count, subset_count))
    bias = np.zeros(subset_count)
    rows_by_label = [np.flatnonzero(label_mask) for label_mask in (genuine, ~genuine)]
    sample_rows = np.concatenate(
        [rows[:: compute_stride(len(rows), MAX_SCORES_PER_LABEL)] for rows in rows_by_label]
    )
    for subset in range(1, subset_count):
        members = list_member_indices(subset)
        if len(members) > use_best:
            continue
        if is_trained:
            weights[members, subset], bias[subset] = _fit_subset_weights(
                normalized[members][:, sample_rows], genuine[sample_rows]
            )
        else:
            weights[members, subset] = 1.0
    impostor_scores = standardized[:, ~genuine]
    has_variance = (impostor_scores.std(axis=1) > 0).all()
    correlation = np.corrcoef(impostor_scores) if has_variance else np.eye(member_count)
    return FusionWeights(
        tuple(map(tuple, weights.tolist())),
        tuple(bias.tolist()),
        tuple(map(tuple, np.atleast_2d(correlation).tolist())),
    )


def _fit_subset_weights(scores: FloatArray, genuine: BoolArray) -> tuple[FloatArray, float]:
    """Return the weights and bias that fuse the rows of `scores` into a log-likelihood ratio.

    The prior keeps the weights balanced when a few genuine trials are easily separated. It also shrinks the
    output, so a second regression recalibrates it.
    """
    weights, bias = logistic.fit_weighted_sum(scores, genuine, WEIGHT_PRIOR_PRECISION)
    transform = logistic.fit_llr_transform(weights @ scores + bias, genuine)
    return transform.slope * weights, transform.slope * bias + transform.intercept
