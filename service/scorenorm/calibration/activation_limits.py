"""Enforces `max_fmr` and `max_fnmr` on activation, and explains why a calibration exceeds `max_fnmr`."""

from collections.abc import Callable

import numpy as np

from scorenorm.calibration import method_selection
from scorenorm.calibration.request import CalibrationRequest
from scorenorm.calibration.system_scores import SystemScores
from scorenorm.data.numeric import BoolArray
from scorenorm.errors import Conflict
from scorenorm.metrics.heldout import HeldOutScores
from scorenorm.schemas.calibrations import CalibrationSummary
from scorenorm.scoring.methods import METHODS
from scorenorm.scoring.normalization import IDENTITY_TRANSFORM, Normalizer
from scorenorm.thresholds import confidence_bounds
from scorenorm.thresholds.operating_points import describe_failures
from scorenorm.thresholds.targets.base import Target
from scorenorm.thresholds.targets.fmr import FmrTarget


def validate_activation_limits(summary: CalibrationSummary) -> None:
    """Raise `Conflict` if the calibration exceeds its `max_fmr` or `max_fnmr`."""
    fmr = summary["estimates"]["fmr"]
    if fmr is not None and fmr > summary["max_fmr"]:
        raise Conflict(
            "fmr-too-high",
            f"This calibration would accept {fmr:.1%} of impostors, above its `max_fmr` of "
            f"{summary['max_fmr']:g}. Choose a stricter target, "
            "or calibrate with a higher `max_fmr` if another check follows this one.",
        )
    if summary["lockout"]:
        raise Conflict(
            "fnmr-too-high",
            f"{summary['lockout']} To activate it anyway, calibrate with a higher `max_fnmr`.",
        )


def explain_lockout(
    system: SystemScores,
    request: CalibrationRequest,
    held_out: HeldOutScores,
    fnmr: float | None,
    is_locked_out: BoolArray,
    method: str,
) -> str | None:
    """Return the cause and remedy if `fnmr` or the fraction of locked-out users exceeds `max_fnmr`.

    `is_locked_out` has a row for each user, and is true if no valid score would be accepted.
    """
    if max(fnmr or 0, is_locked_out.mean()) <= request.max_fnmr:
        return None
    effects = [f"reject {fnmr:.1%} of genuine attempts"] if fnmr else []
    if is_locked_out.any():
        effects.append(f"never accept {is_locked_out.sum():,} of {len(is_locked_out):,} users")
    uses_raw_scores = method == "raw" and not system.fusion
    to_raw_score = system.members[0].settings.to_raw_score if uses_raw_scores else None
    return (
        f"This calibration would {' and '.join(effects)}, above its `max_fnmr` of {request.max_fnmr:g}. "
        + _describe_cause(held_out, request.target, request.max_fnmr, to_raw_score)
        + _suggest_method(system, request, method)
    )


def _describe_cause(
    held_out: HeldOutScores, target: Target, max_fnmr: float, to_raw_score: Callable[[float], float] | None
) -> str:
    """Return the likeliest cause of a lockout. `to_raw_score` is set if the threshold is on raw scores."""
    trials = held_out.trials
    if len(held_out.failed_users) > max_fnmr / 2 * len(held_out.genuine_attempts):
        return f"{describe_failures(held_out)} Find out why the matcher fails on them."
    median_genuine = float(np.median(held_out.normalized[trials.genuine]))
    if target.kind == "fixed" and to_raw_score:
        return f"The threshold is too strict: a typical genuine score is {to_raw_score(median_genuine):,.4g}."
    if target.kind == "fixed":
        return (
            f"The threshold is too strict for this method, under which a typical genuine score is "
            f"{median_genuine:.3g} once normalized."
        )
    if not isinstance(target, FmrTarget):
        return "The target itself allows that many false rejects. Choose one that allows fewer."
    curve = held_out.curve
    fnmr_without_margin = curve.compute_fnmr(curve.find_fmr_threshold(target.fmr))
    if target.confidence and fnmr_without_margin <= max_fnmr:
        impostor_count = confidence_bounds.count_effective_impostors(trials.impostor_trials)
        return (
            f"The cause is the margin for having only {len(trials.impostor_trials):,} impostor scores "
            f"from about {impostor_count:,.0f} people: without it, {fnmr_without_margin:.1%} would be "
            "rejected. Add scores of more impostors."
        )
    overlap_count = int(np.sum(held_out.normalized[~trials.genuine] >= median_genuine))
    best_fmr = curve.compute_fmr(curve.find_fnmr_threshold(max_fnmr))
    return (
        f"{overlap_count:,} impostor scores are as good as a typical genuine one. If they are mislabelled, "
        "remove their batch. If not, the lowest false match rate that this method reaches within the limit "
        f"is about {best_fmr:.2%}: choose a less strict target, or fuse with another matcher."
    )


def _suggest_method(system: SystemScores, request: CalibrationRequest, current_method: str) -> str:
    """Return a sentence that suggests the other method with the lowest FNMR within both limits, or ""."""
    genuine = system.trials.genuine
    is_fixed_target = request.target.kind == "fixed"
    failed_count = len(system.get_failed_users())
    alternatives = []
    for method in METHODS:
        uses_raw_scores = method == "raw" and not system.fusion
        # A fixed threshold is specific to its method, but may have been meant for a matcher's raw scores.
        if method == current_method or (is_fixed_target and not uses_raw_scores):
            continue
        normalizers = [
            Normalizer(method, request.gamma, member.population, IDENTITY_TRANSFORM)
            for member in system.members
        ]
        errors = method_selection.compute_errors(system, normalizers, request)
        fnmr = float(errors[genuine].sum() + failed_count) / int(genuine.sum() + failed_count)
        if fnmr <= request.max_fnmr and errors[~genuine].mean() <= request.max_fmr:
            alternatives.append((fnmr, method))
    if not alternatives:
        return ""
    fnmr, method = min(alternatives)
    units_clause = " takes the threshold in the matcher's own units, and" if is_fixed_target else ""
    return f" The method `{method} (--method {method})`{units_clause} would reject {fnmr:.1%}."
