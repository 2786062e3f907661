"""Estimates an operating point's error rates on new attempts, for a calibration's summary."""

from collections.abc import Sequence

import numpy as np

from scorenorm.calibration.method_selection import MethodChoice
from scorenorm.calibration.solver import ThresholdSolver
from scorenorm.calibration.system_scores import MIN_SCORES_PER_LABEL
from scorenorm.metrics.heldout import HeldOutScores
from scorenorm.schemas.calibrations import Estimates, FusionFindings, Member, Rates, Subset
from scorenorm.scoring.member_masks import list_member_indices
from scorenorm.scoring.scorer import Scorer
from scorenorm.thresholds import confidence_bounds
from scorenorm.thresholds.confidence_bounds import LabelErrors
from scorenorm.thresholds.decision_rule import OperatingPoint
from scorenorm.thresholds.operating_points import Solution
from scorenorm.thresholds.targets.base import Target

# Above this fraction of genuine trials, a note warns that the FNMR estimate may be too low.
MAX_SINGLE_SESSION_SHARE = 0.1


def estimate_rates(held_out: HeldOutScores, point: OperatingPoint) -> Rates:
    """Return the held-out error rates at `point`. A rate is None if its label has too few scores."""
    trials = held_out.trials
    errors = point.find_errors(held_out)
    genuine_count, impostor_count = trials.counts
    false_matches = false_non_matches = sweep = None
    if impostor_count >= MIN_SCORES_PER_LABEL:
        false_matches = LabelErrors(trials.impostor_trials, errors[trials.impostor_trials.rows])
    if genuine_count >= MIN_SCORES_PER_LABEL:
        false_non_matches = LabelErrors(
            held_out.genuine_attempts, held_out.select_genuine_attempts(errors, if_failed=True)
        )
    if false_matches and false_non_matches:
        sweep = trials.with_scores(held_out.normalized), held_out.curve
    return confidence_bounds.summarize_rates(false_matches, false_non_matches, sweep)


def build_estimates(solution: Solution, raw_scores: HeldOutScores | None, target: Target) -> Estimates:
    """Return the solution's error rates and sample sizes, and the rates of any `raw_scores` for comparison.

    `raw_scores` get the same target. A fixed threshold doesn't apply to them, so they then get the same FMR.
    """
    held_out, point, _ = solution
    trials = held_out.trials
    genuine_count, impostor_count = trials.counts
    raw_rates = None
    if raw_scores:
        if target.kind == "fixed":
            fmr = float(point.find_errors(held_out)[trials.impostor_trials.rows].mean())
            raw_threshold = raw_scores.curve.find_fmr_threshold(fmr)
        else:
            raw_threshold = target.solve(raw_scores)
        if np.isfinite(raw_threshold):
            raw_rates = estimate_rates(raw_scores, OperatingPoint.from_threshold(raw_threshold))
    return {
        **estimate_rates(held_out, point),
        "genuine_trials": len(held_out.genuine_attempts),
        "impostor_trials": impostor_count,
        "users": int(np.count_nonzero(np.bincount(trials.user))),
        "impostors": int(np.count_nonzero(trials.impostor_trials.counts_by_probe)) or None,
        "single_session_share": int(trials.is_single_session.sum()) / genuine_count,
        "raw": raw_rates,
    }


def describe_subset(names: Sequence[str], scorer: Scorer, subset: int, solution: Solution | None) -> Subset:
    """Return the names and weights of the members in `subset`, and the threshold and rates of `solution`."""
    member_indices = list_member_indices(subset)
    weights = [scorer.fusion.weights[index][subset] for index in member_indices]
    threshold = fmr = fnmr = None
    if solution:
        errors = solution.point.find_errors(solution.held_out)
        genuine = solution.held_out.trials.genuine
        threshold = solution.point.threshold
        fmr = float(errors[~genuine].mean())
        if genuine.any():
            fnmr = float(solution.held_out.select_genuine_attempts(errors, if_failed=True).mean())
    return {
        "matchers": [names[index] for index in member_indices],
        "weights": weights if any(weights) else None,
        "threshold": threshold,
        "fmr": fmr,
        "fnmr": fnmr,
    }


def describe_fusion(
    solver: ThresholdSolver, choices: Sequence[MethodChoice], subsets: list[Subset], fmr: float | None
) -> FusionFindings | None:
    """Return a fusion's summary, with each member's own FNMR at `fmr`, or None for a matcher."""
    system = solver.system
    if not system.fusion:
        return None
    members: dict[str, Member] = {}
    if fmr is not None:
        for name, held_out, choice in zip(system.names, solver.member_held_out, choices, strict=True):
            curve = held_out.curve
            members[name] = {
                "eer": curve.eer(),
                "fnmr": curve.compute_fnmr(curve.find_fmr_threshold(fmr)),
                "comparison": choice.comparison,
            }
    return {
        "rule": system.fusion.rule,
        "use_best": system.fusion.use_best,
        "aligned_trials": len(system.trials),
        "unaligned_trials": system.unaligned_count,
        "methods": {
            name: normalizer.method
            for name, normalizer in zip(system.names, solver.scorer.normalizers, strict=True)
        },
        "subsets": subsets,
        "members": members or None,
    }


def list_estimate_notes(
    estimates: Estimates, account_fmr_factor: float | None, account_fmr_budget: float | None
) -> list[str]:
    """Return notes on estimates that are missing or may be optimistic, and on a missing account guard."""
    notes = []
    if estimates["fmr"] is None or estimates["fnmr"] is None:
        notes.append("There are too few scores to estimate error rates, so some estimates are missing.")
    if estimates["fmr"] is None:
        notes.append("The false match rate has no estimate, so the `max_fmr` is not checked.")
    if account_fmr_factor is not None and account_fmr_budget is None:
        notes.append("There are too few impostor scores to raise the thresholds of easily imitated users.")
    if estimates["single_session_share"] > MAX_SINGLE_SESSION_SHARE:
        notes.append(
            f"{estimates['single_session_share']:.0%} of the genuine trials were judged by scores from the "
            "same session, or from no known one. The estimated false reject rate may be too low: "
            "add later sessions."
        )
    if estimates["impostors"] is None and estimates["fmr"] is not None:
        notes.append("No `probe_id` is known, so the bounds take each impostor score to be another person's.")
    impostor_count = estimates["impostors"] or 0
    if 0 < impostor_count < confidence_bounds.SUFFICIENT_IMPOSTOR_COUNT:
        notes.append(
            f"The impostor scores come from only {impostor_count} people. One impostor in "
            f"{impostor_count + 1} is stronger than all of them, and a far stronger one can break the "
            "bounds. Use 30 or more."
        )
    return notes
