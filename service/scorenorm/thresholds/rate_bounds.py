"""Finds thresholds that bound the FMR or the FNMR of future trials, at a given confidence."""

import math

import numpy as np

from scorenorm.data.numeric import FloatArray
from scorenorm.data.statistics import estimate_tail_scale
from scorenorm.data.trials import LabelTrials
from scorenorm.errors import make_too_little_data_error
from scorenorm.formatting import format_percent
from scorenorm.metrics.curves import RATE_TOLERANCE
from scorenorm.metrics.heldout import HeldOutScores
from scorenorm.thresholds import confidence_bounds

# Clustering is estimated at a threshold with at least this many errors. One or two errors can't show it.
MIN_ERROR_COUNT = 10


def find_threshold_for_fmr(held_out: HeldOutScores, fmr: float, confidence: float | None) -> float:
    """Return a threshold whose FMR is at most `fmr`, at the given `confidence`.

    If `confidence` is None, return the empirical quantile. Raise `Invalid` if there are too few impostor
    scores or, given a `confidence`, too few effective impostors (Kish's count).
    """
    trials = held_out.trials.impostor_trials
    _validate_trial_count(len(trials), "impostor", fmr, confidence)
    if confidence is not None:
        effective_impostor_count = round(confidence_bounds.count_effective_impostors(trials))
        if effective_impostor_count < confidence_bounds.MIN_CLUSTER_COUNT:
            raise make_too_little_data_error(
                f"Nearly all impostor scores come from only {effective_impostor_count} `probe_id` values. A "
                f"confidence bound for other impostors needs at least {confidence_bounds.MIN_CLUSTER_COUNT}, "
                f"and {confidence_bounds.SUFFICIENT_IMPOSTOR_COUNT} or more to be tight."
            )
    return _find_upper_quantile_bound(trials, held_out.guarded_scores[trials.rows], fmr, confidence)


def find_threshold_for_fnmr(held_out: HeldOutScores, fnmr: float, confidence: float | None) -> float:
    """Return a threshold whose FNMR is at most `fnmr`, at the given `confidence`.

    Failed comparisons count as false non-matches. Raise `Invalid` if there are too few genuine scores.
    """
    trials = held_out.genuine_attempts
    _validate_trial_count(len(trials), "genuine", fnmr, confidence)
    scores = held_out.select_genuine_attempts(held_out.guarded_scores, -np.inf)
    # Negation turns the lower tail into an upper tail.
    return -_find_upper_quantile_bound(trials, -scores, fnmr, confidence)


def _validate_trial_count(trial_count: int, label: str, rate: float, confidence: float | None) -> None:
    required_count = confidence_bounds.count_required_trials(rate, confidence)
    if trial_count < required_count:
        min_rate = confidence_bounds.find_lowest_supported_rate(max(trial_count, 1), confidence)
        raise make_too_little_data_error(
            f"A rate of {format_percent(rate)} needs at least {required_count:,} {label} scores, and there "
            f"are {trial_count:,}. Add {required_count - trial_count:,} more, or ask for "
            f"{format_percent(min_rate)} or higher."
        )


def _find_upper_quantile_bound(
    trials: LabelTrials, scores: FloatArray, rate: float, confidence: float | None
) -> float:
    """Return a threshold whose exceedance rate is at most `rate`, at the given `confidence`.

    The result is infinite if the quantile falls among infinite `scores`, which belong to trials that are
    rejected at any threshold.
    """
    descending_scores = np.sort(scores)[::-1]
    if confidence is None:
        return _find_upper_quantile(descending_scores, rate)

    # Estimate the clustering as if the `tail_size` highest scores were the errors.
    trial_count = len(scores)
    tail_size = min(max(int(rate * trial_count), MIN_ERROR_COUNT), trial_count // 2)
    is_error = scores >= descending_scores[tail_size - 1] if tail_size else np.zeros(trial_count, bool)
    sampling_error = confidence_bounds.SamplingError.from_errors(trials, is_error, confidence)
    max_observed_rate = sampling_error.find_max_observed_rate(rate)
    if max_observed_rate is not None:
        return _find_upper_quantile(descending_scores, max_observed_rate)

    # The effective sample size is too small, so extrapolate past the highest score along an exponential tail.
    tail = descending_scores[: tail_size + 1]
    tail = tail[np.isfinite(tail)]
    tail_scale = estimate_tail_scale(tail[:-1], tail[-1]) if len(tail) > 1 else 0.0
    margin = tail_scale * math.log(sampling_error.compute_upper_bound(0.0) / rate)
    return _find_upper_quantile(descending_scores, 0.0) + margin


def _find_upper_quantile(descending_scores: FloatArray, rate: float) -> float:
    """Return a threshold that at most `rate` of the scores exceed.

    It is halfway between the highest score that must not exceed it and the next higher finite score. If there
    is no such score, it is just above the former.
    """
    max_exceeding_count = int(rate * len(descending_scores) + RATE_TOLERANCE)
    tail = descending_scores[: max_exceeding_count + 1]
    quantile = float(tail[-1])
    if math.isinf(quantile):
        return quantile
    higher_scores = tail[(tail > quantile) & np.isfinite(tail)]
    if len(higher_scores):
        return (quantile + float(higher_scores[-1])) / 2
    return quantile + 1e-9 * (abs(quantile) or 1.0)
