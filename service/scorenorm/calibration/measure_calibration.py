"""Calibrates a system with its members' measures, and reports which are used and which are excluded."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scorenorm.calibration import estimates, measure_folds, method_selection
from scorenorm.calibration.request import CalibrationRequest
from scorenorm.calibration.solver import ThresholdSolver
from scorenorm.calibration.system_scores import SystemScores
from scorenorm.data.numeric import BoolArray
from scorenorm.errors import Invalid
from scorenorm.schemas.calibrations import ExclusionReason, LeftOut, MeasureFindings
from scorenorm.scoring.normalization import Normalizer
from scorenorm.thresholds.operating_points import Solution
from scorenorm.thresholds.targets.fmr import FmrTarget

EXCLUSION_EXPLANATIONS: dict[ExclusionReason, str] = {
    "not_asked_for": "the calibration was asked to leave measures out",
    "raw_threshold": "a threshold in the matcher's own units applies to the raw score alone",
    "too_few_scores": "too few scores have it, of one label or for this target",
    "no_gain": "it adds nothing that chance could not explain",
    "gives_label_away": "it predicts the registered labels without the score, which would not "
    "hold for other impostors. Keep each impostor's own template out of their cohort, and "
    "measure both labels' samples alike",
}
# Impostor trials without measures may have a higher FMR. Up to this fraction, they barely change the total.
MAX_NEGLIGIBLE_UNMEASURED_FRACTION = 0.05


class MeasureSolution(NamedTuple):
    """The result of calibrating with measures.

    `solver_and_solution` is None if no measure is used. `unmeasured_mask` selects the trials without usable
    measures, and is None if they are negligible.
    """

    solver_and_solution: tuple[ThresholdSolver, Solution] | None
    excluded_measures: list[LeftOut]
    unmeasured_mask: BoolArray | None = None


def solve_with_measures(
    system: SystemScores, request: CalibrationRequest, base_solver: ThresholdSolver, base_solution: Solution
) -> MeasureSolution:
    """Fit the measures' weights, and solve for the target on the trials that have the selected measures.

    `base_solver` and `base_solution` use no measures. If the result is significantly worse, none is used.
    """
    if not request.measures or not any(member.settings.measures for member in system.members):
        return _exclude_all_measures(system, "not_asked_for")
    if request.target.kind == "fixed" and request.method == "raw":
        return _exclude_all_measures(system, "raw_threshold")
    normalizers: Sequence[Normalizer] = base_solver.scorer.normalizers
    if request.method == "auto":
        # Measures combine best with a log-likelihood ratio.
        normalizers = [
            method_selection.fit_normalizer("llr", request.gamma, member) for member in system.members
        ]
    member_fits = map(measure_folds.fit_measure_weights, system.members, normalizers, strict=True)
    member_weights, member_exclusions = zip(*member_fits, strict=True)
    if not any(member_weights):
        return _exclude_all_measures(system, "no_gain", member_exclusions)

    member_masks = [
        weights.is_in_training_range(member.trials)[rows]
        for weights, member, rows in zip(member_weights, system.members, system.rows, strict=True)
        if weights
    ]
    compute_in_range_mask = np.all(member_masks, axis=0)
    measured_rows = [
        np.arange(len(member.trials))[rows][compute_in_range_mask]
        for member, rows in zip(system.members, system.rows, strict=True)
    ]
    try:
        measured_system = replace(system, rows=measured_rows)
        measured_system.validate(is_fixed_target=False)
        solver = ThresholdSolver(measured_system, normalizers, request.account_fmr_factor, member_weights)
        solution = solver.solve(request.target)
    except Invalid:
        return _exclude_all_measures(system, "too_few_scores", member_exclusions)

    base_errors = base_solution.point.find_errors(base_solution.held_out)[compute_in_range_mask]
    errors = solution.point.find_errors(solution.held_out)
    if method_selection.is_significantly_worse(measured_system.trials, errors, base_errors, request.target):
        return _exclude_all_measures(system, "no_gain", member_exclusions)
    unmeasured_fraction = np.mean(~compute_in_range_mask[~system.trials.genuine])
    unmeasured_mask = (
        ~compute_in_range_mask if unmeasured_fraction > MAX_NEGLIGIBLE_UNMEASURED_FRACTION else None
    )
    return MeasureSolution((solver, solution), _list_exclusions(system, member_exclusions), unmeasured_mask)


def solve_fallback(
    system: SystemScores, request: CalibrationRequest, measure_solution: MeasureSolution
) -> tuple[ThresholdSolver, Solution]:
    """Return the solver and solution for attempts without measures.

    Withholding measures must not raise the FMR, so any other target is replaced by the FMR with measures.
    """
    assert measure_solution.solver_and_solution
    solver, solution = measure_solution.solver_and_solution
    target = request.target
    if not isinstance(target, FmrTarget):
        is_false_match = solution.point.find_errors(solution.held_out)[~solution.held_out.trials.genuine]
        impostor_count = len(is_false_match)
        # A target's rate has to be strictly between 0 and 1.
        error_count = min(max(int(is_false_match.sum()), 1), impostor_count - 1)
        target = FmrTarget(kind="fmr", fmr=error_count / impostor_count, confidence=None)
    fallback_solver = ThresholdSolver(
        system,
        solver.scorer.normalizers,
        request.account_fmr_factor,
        subgroup_mask=measure_solution.unmeasured_mask,
    )
    fallback_solution = fallback_solver.solve(target)
    if request.target.kind == "fixed":
        fallback_solution = fallback_solution.with_min_threshold(solution.point.threshold)
    return fallback_solver, fallback_solution


def describe_measures(
    system: SystemScores,
    measure_solution: MeasureSolution,
    base_solution: Solution,
    fallback_solution: Solution | None,
) -> MeasureFindings | None:
    """Return the used and excluded measures and the rates without them, or None if none is declared."""
    exclusions = measure_solution.excluded_measures
    if not measure_solution.solver_and_solution or not fallback_solution:
        return {"used": [], "left_out": exclusions, "without": None, "fallback": None} if exclusions else None
    solver, _ = measure_solution.solver_and_solution
    return {
        "used": [
            {"matcher": matcher or None, "name": measure.name}
            for matcher, weights in zip(system.names, solver.scorer.measures, strict=True)
            if weights
            for measure in weights.measures
        ],
        "left_out": exclusions,
        "without": estimates.estimate_rates(base_solution.held_out, base_solution.point),
        "fallback": estimates.estimate_rates(fallback_solution.held_out, fallback_solution.point),
    }


def list_measure_notes(exclusions: Sequence[LeftOut]) -> list[str]:
    """Return a note for each excluded measure, unless the request excluded it."""
    notes = []
    for exclusion in exclusions:
        if exclusion["reason"] == "not_asked_for":
            continue
        matcher_clause = f" of {exclusion['matcher']}" if exclusion["matcher"] else ""
        explanation = EXCLUSION_EXPLANATIONS[exclusion["reason"]]
        notes.append(f"The measure {exclusion['name']}{matcher_clause} is left out: {explanation}.")
    return notes


def _exclude_all_measures(
    system: SystemScores,
    default_reason: ExclusionReason,
    member_exclusions: Sequence[dict[str, ExclusionReason]] = (),
) -> MeasureSolution:
    """Return a result that uses no measure. Reasons in `member_exclusions` override `default_reason`."""
    member_reasons = [dict.fromkeys(member.settings.measures, default_reason) for member in system.members]
    for index, exclusions in enumerate(member_exclusions):
        member_reasons[index].update(exclusions)
    return MeasureSolution(None, _list_exclusions(system, member_reasons))


def _list_exclusions(
    system: SystemScores, member_exclusions: Sequence[dict[str, ExclusionReason]]
) -> list[LeftOut]:
    return [
        {"matcher": matcher or None, "name": name, "reason": reason}
        for matcher, exclusions in zip(system.names, member_exclusions, strict=True)
        for name, reason in exclusions.items()
    ]
