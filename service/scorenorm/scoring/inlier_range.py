"""Estimates the range of a matcher's normal scores. Outliers are error codes, or scores on another scale."""

import math

import numpy as np

from scorenorm.data.numeric import LARGE_FLOAT, FloatArray
from scorenorm.data.statistics import estimate_tail_scale
from scorenorm.data.trials import Trials

MIN_LARGE_SAMPLE_SIZE = 100
# In a smaller sample, a gap as wide as the range of the other scores is common, so a gap must be wider
# by this factor.
SMALL_SAMPLE_GAP_FACTOR = 10.0
# The tail is a tenth as many scores as there are genuine ones, within these limits. They give its mean a
# relative standard error of a third and a tenth.
MIN_TAIL_SIZE = 10
MAX_TAIL_SIZE = 100
# The probability that a genuine attempt exceeds the ceiling.
CEILING_EXCEEDANCE_RATE = 1e-4
# The ceiling is at least this many tail scales above the highest score. Evaluation scores of real matchers
# reached 1.8.
MIN_MARGIN_IN_TAIL_SCALES = 2.0
# Error codes (sentinels) have few distinct values.
MAX_SENTINEL_COUNT = 10
# If a larger fraction of distances is negative, they aren't error codes.
MAX_SENTINEL_FRACTION = 0.1


def find_inlier_range(trials: Trials) -> tuple[float, float]:
    """Return the lowest and the highest similarity that is not an outlier."""
    low, high = _find_connected_range(trials)
    connected_trials = trials.filter_range(low, high)
    ceiling = estimate_ceiling(connected_trials)
    if connected_trials.score.max() > ceiling:
        low, high = _find_connected_range(connected_trials.filter_range(low, ceiling))
    return low, min(high, ceiling)


def _find_connected_range(trials: Trials) -> tuple[float, float]:
    """Extend the range of the labels' quartiles until a gap as wide as the range follows on both sides.

    Real scores have long tails but no such gaps, so no quantile or distribution has to be assumed. The result
    includes the gaps.
    """
    scores_by_label = [
        np.sort(trials.score[mask]) for mask in (trials.genuine, ~trials.genuine) if mask.any()
    ]
    gap_factor = 1.0 if len(trials) >= MIN_LARGE_SAMPLE_SIZE else SMALL_SAMPLE_GAP_FACTOR
    lower_quartiles, upper_quartiles = zip(*map(_compute_quartiles, scores_by_label), strict=True)
    low = min(lower_quartiles)
    high = max(upper_quartiles)
    if low >= high:
        low = float(trials.score.min())
        high = float(trials.score.max())
    while True:
        previous_range = low, high
        margin = gap_factor * (high - low) or LARGE_FLOAT
        search_range = [low - margin, high + margin]
        for scores in scores_by_label:
            start, stop = np.searchsorted(scores, search_range)
            if start < stop:
                low = min(low, float(scores[start]))
                high = max(high, float(scores[stop - 1]))
        if (low, high) == previous_range:
            return low - margin, high + margin


def _compute_quartiles(sorted_scores: FloatArray) -> tuple[float, float]:
    """Return the lower and upper quartile, narrowed to those of the distinct values if there are many.

    The distinct values prevent a frequent error code from becoming a quartile.
    """
    distinct_scores = sorted_scores[np.r_[True, sorted_scores[1:] != sorted_scores[:-1]]]
    samples = [sorted_scores]
    if len(distinct_scores) >= MIN_LARGE_SAMPLE_SIZE:
        samples.append(distinct_scores)
    lower_quartile = max(float(scores[math.ceil((len(scores) - 1) / 4)]) for scores in samples)
    upper_quartile = min(float(scores[(len(scores) - 1) * 3 // 4]) for scores in samples)
    return lower_quartile, upper_quartile


def estimate_ceiling(trials: Trials) -> float:
    """Return a similarity that new genuine scores rarely exceed, ignoring error codes among `trials`.

    It is the highest score of either label that is not an error code, plus a tail margin. Impostor scores
    count because they too show what the matcher can return. Without genuine scores it is `LARGE_FLOAT`.
    """
    genuine_scores = trials.score[trials.genuine]
    genuine_count = len(genuine_scores)
    if not genuine_count:
        return LARGE_FLOAT
    sorted_scores = np.sort(trials.score)
    lower_quartile, upper_quartile = _compute_quartiles(np.sort(genuine_scores))
    if genuine_count < MIN_LARGE_SAMPLE_SIZE:
        upper_quartile = max(lower_quartile, upper_quartile)  # The quartiles of two scores are reversed.
    for sentinel_candidate in np.unique(sorted_scores[sorted_scores > upper_quartile])[-MAX_SENTINEL_COUNT:]:
        lower_scores = sorted_scores[: np.searchsorted(sorted_scores, sentinel_candidate)]
        # The margin is doubled, because misclassifying a real score would lower the ceiling for all users.
        if sentinel_candidate > lower_scores[-1] + 2 * _estimate_tail_margin(lower_scores, genuine_count):
            sorted_scores = lower_scores
            break
    return float(sorted_scores[-1]) + _estimate_tail_margin(sorted_scores, genuine_count)


def _estimate_tail_margin(sorted_scores: FloatArray, genuine_count: int) -> float:
    """Return the distance from the highest score to the ceiling, assuming an exponential tail.

    It allows for the uncertainty of the tail's scale, which is estimated from the k highest scores alone. A
    new score exceeds the highest of n by m estimated scales with probability (1 + m / k)^-k / n. Setting that
    to `CEILING_EXCEEDANCE_RATE` gives m.
    """
    tail_size = min(max(genuine_count // 10, MIN_TAIL_SIZE), MAX_TAIL_SIZE, len(sorted_scores))
    tail = sorted_scores[-tail_size:]
    origin = sorted_scores[max(int(np.searchsorted(sorted_scores, tail[0])) - 1, 0)]
    margin_in_scales = tail_size * ((genuine_count * CEILING_EXCEEDANCE_RATE) ** (-1 / tail_size) - 1)
    margin = max(margin_in_scales, MIN_MARGIN_IN_TAIL_SCALES) * estimate_tail_scale(tail, origin)
    return margin or LARGE_FLOAT


def is_nonnegative_scale(distances: FloatArray, tolerance: float) -> bool:
    """Return whether the scale has no valid distance below `-tolerance`, so that all such are error codes.

    With fewer than `MIN_LARGE_SAMPLE_SIZE` distances, return False.
    Error codes are a single value or isolated integers, whereas a signed scale crosses zero gradually.
    """
    is_negative = distances < -tolerance
    negative_values = np.unique(distances[is_negative])
    is_integer_scale_with_zero = (distances == 0).any() and (distances % 1 == 0).all()
    has_only_sentinels = len(negative_values) <= 1 or (
        (negative_values % 1 == 0).all() and not is_integer_scale_with_zero
    )
    return bool(
        len(distances) >= MIN_LARGE_SAMPLE_SIZE
        and has_only_sentinels
        and is_negative.mean() <= MAX_SENTINEL_FRACTION
    )
