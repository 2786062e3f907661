"""Finds the operating point for a target: the threshold, the account guard and the cold-start thresholds."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scorenorm.errors import Invalid
from scorenorm.formatting import format_percent
from scorenorm.metrics.heldout import HeldOutScores
from scorenorm.thresholds.decision_rule import AccountGuard, OperatingPoint
from scorenorm.thresholds.targets.base import Target
from scorenorm.thresholds.targets.fmr import FmrTarget

# With fewer impostor scores, the guard's usual budget of 10% would be estimated from one score.
MIN_IMPOSTOR_SCORES_FOR_GUARD = 20
# The FMR at most doubles in each iteration, so it can rise 32-fold.
MAX_ITERATIONS = 6
# The iteration has converged once the FMR rises by no more than this factor.
CONVERGENCE_FACTOR = 1.1
# Pairs of (replayed count, count limit). A user with fewer impostor scores than the limit gets the threshold
# that was found for the replayed count. A mean's standard error falls as 1 / √n, so the counts double.
COLD_START_TIERS = ((0, 1), (1, 2), (2, 4), (4, 8), (8, 16))

# Takes an impostor score count and a target FMR. Returns impostor trials that were normalized by profiles
# with only that many impostor scores.
ColdStartReplay = Callable[[int, float], HeldOutScores]


class Solution(NamedTuple):
    """An operating point, and the held-out scores that it was found on.

    `account_fmr_budget` is the highest FMR that the guard allows for one account, or None without a guard.
    """

    held_out: HeldOutScores
    point: OperatingPoint
    account_fmr_budget: float | None

    def with_min_threshold(self, threshold: float) -> Solution:
        """Return a copy whose threshold is at least `threshold`."""
        return self._replace(point=replace(self.point, threshold=max(self.point.threshold, threshold)))


def solve_operating_point(
    held_out: HeldOutScores,
    target: Target,
    account_fmr_factor: float | None,
    replay: ColdStartReplay | None = None,
) -> Solution:
    """Return the operating point that meets `target`, or raise `Invalid` if there is none.

    The guard limits each account's FMR to min(`account_fmr_factor` × FMR, (1 + FMR) / 2). There is no guard
    if the factor is None or the impostor scores are too few. Cold-start thresholds are set only with a guard,
    an FMR target and a `replay`.
    """
    impostor_rows = held_out.trials.impostor_trials.rows
    impostor_count = len(impostor_rows)
    if account_fmr_factor is None or impostor_count < MIN_IMPOSTOR_SCORES_FOR_GUARD:
        return Solution(held_out, _solve_unguarded(held_out, target), None)
    normalization = held_out.normalization
    scores = held_out.normalized
    shrunk_z_scores = np.sort(normalization.standardize(scores)[impostor_rows])
    sample_z_scores = np.sort(
        ((scores - normalization.sample_mean) / normalization.sample_std)[impostor_rows]
    )

    def solve_with_guard(fmr: float) -> Solution:
        budget = min(account_fmr_factor * fmr, (1 + fmr) / 2)
        rank = impostor_count - 1 - int(budget * impostor_count)
        guard = None
        if budget < 1:
            guard = AccountGuard(float(shrunk_z_scores[rank]), float(sample_z_scores[rank]))
        return Solution(held_out, OperatingPoint(target.solve(held_out.with_guard(guard)), guard, ()), budget)

    def measure_fmr(point: OperatingPoint) -> float:
        false_match_count = int(point.find_errors(held_out)[impostor_rows].sum())
        return max(false_match_count, 1) / impostor_count

    if isinstance(target, FmrTarget):
        _, point, budget = solve_with_guard(target.fmr)
        # The threshold is -inf if the guard alone meets the target.
        threshold = max(point.threshold, float(scores.min()))
        cold_start_thresholds = _find_cold_start_thresholds(held_out, target, point, replay) if replay else ()
        return Solution(held_out, OperatingPoint(threshold, point.guard, cold_start_thresholds), budget)

    # The budget and the FMR depend on each other, so iterate to a fixed point.
    fmr = measure_fmr(_solve_unguarded(held_out, target))
    for _ in range(MAX_ITERATIONS):
        solution = solve_with_guard(fmr)
        measured_fmr = measure_fmr(solution.point)
        if math.isfinite(solution.point.threshold) and measured_fmr <= CONVERGENCE_FACTOR * fmr:
            return solution
        fmr = min(measured_fmr, 2 * fmr)
    if math.isfinite(solution.point.threshold):
        return solution
    raise Invalid(
        "target-out-of-reach",
        "Some users score like their impostors, and their raised thresholds alone reject more than the "
        "target allows. Enrol the weakest users again, or raise the `account_fmr_factor`.",
    )


def _solve_unguarded(held_out: HeldOutScores, target: Target) -> OperatingPoint:
    """Return the operating point without the guard, or raise `Invalid` if no threshold meets the target."""
    threshold = target.solve(held_out)
    if math.isinf(threshold):
        raise Invalid(
            "target-out-of-reach",
            f"{describe_failures(held_out)} No threshold can meet this target. Allow more false rejects or, "
            "if attempts never get such scores, remove them (`scorenorm wild MATCHER --remove`).",
        )
    return OperatingPoint.from_threshold(threshold)


def describe_failures(held_out: HeldOutScores) -> str:
    """Return a sentence that counts the failed genuine comparisons."""
    failed_count = len(held_out.failed_users)
    attempt_count = len(held_out.genuine_attempts)
    return (
        f"{failed_count:,} of {attempt_count:,} genuine scores "
        f"({format_percent(failed_count / attempt_count)}) are failed comparisons, such as error codes, and "
        "count as rejected at any threshold."
    )


def _find_cold_start_thresholds(
    held_out: HeldOutScores, target: FmrTarget, point: OperatingPoint, replay: ColdStartReplay
) -> tuple[tuple[int, float], ...]:
    """Return a (count limit, threshold) pair for each tier that needs a threshold above `point`'s.

    The mean of a few impostor scores is noisy, so such users need a higher threshold for the same FMR.
    """
    impostor_counts = held_out.user_normalization.impostor_count
    # Weighted by trials, because users with more trials had more influence on `point.threshold`.
    typical_count = np.average(impostor_counts, weights=impostor_counts)
    tiers = []
    for replayed_count, count_limit in COLD_START_TIERS:
        if count_limit > typical_count / 2:
            break
        replayed_scores = replay(replayed_count, target.fmr).with_guard(point.guard)
        try:
            threshold = target.solve(replayed_scores)
        except Invalid:
            # The replayed trials are too few for a bound, so reject all of them.
            threshold = float(replayed_scores.guarded_scores.max(initial=point.threshold))
        if threshold > point.threshold:
            tiers.append((count_limit, threshold))
    return tuple(tiers)
