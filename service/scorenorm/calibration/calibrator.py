"""Calibrates a system: fits a model to its scores and a target, and summarizes the expected error rates."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from scorenorm.calibration import activation_limits, measure_calibration, method_selection
from scorenorm.calibration.estimates import (
    build_estimates,
    describe_fusion,
    describe_subset,
    estimate_rates,
    list_estimate_notes,
)
from scorenorm.calibration.model import CalibratedModel
from scorenorm.calibration.request import CalibrationRequest
from scorenorm.calibration.solver import ThresholdSolver
from scorenorm.calibration.system_scores import MIN_SCORES_PER_LABEL, SystemScores
from scorenorm.data.matchers import MatcherSettings
from scorenorm.errors import Invalid
from scorenorm.metrics.curves import ErrorCurve
from scorenorm.metrics.risk import RiskModel
from scorenorm.schemas.calibrations import CalibrationSummary, Rates, Subset
from scorenorm.schemas.evaluations import DetCurves
from scorenorm.thresholds.decision_rule import DecisionRule, OperatingPoint
from scorenorm.thresholds.operating_points import Solution, describe_failures
from scorenorm.thresholds.targets.base import Target
from scorenorm.thresholds.targets.fmr import FmrTarget

# The FMR's weights on the expected performance curve (EPC).
EPC_ALPHAS = tuple(step / 20 for step in range(1, 20))


class CalibrationResult(NamedTuple):
    """A calibration's model, its summary, and its held-out DET curves."""

    model: CalibratedModel
    summary: CalibrationSummary
    det: DetCurves


def calibrate(system: SystemScores, request: CalibrationRequest) -> CalibrationResult:
    """Fit a model that meets the request's target, or raise `Invalid` if the scores can't support one."""
    target = request.target
    system.validate(is_fixed_target=target.kind == "fixed")

    # Solve without measures, and then with them. The second result is used if any measure is selected.
    choices = method_selection.choose_methods(system, request)
    normalizers = [choice.normalizer for choice in choices]
    base_solver = ThresholdSolver(system, normalizers, request.account_fmr_factor)
    base_solution = base_solver.solve(target)
    measure_solution = measure_calibration.solve_with_measures(system, request, base_solver, base_solution)
    uses_measures = measure_solution.solver_and_solution is not None
    solver, solution = measure_solution.solver_and_solution or (base_solver, base_solution)
    held_out = solution.held_out
    raw_scores = None if system.fusion else solver.system.raw_held_out
    estimates = build_estimates(solution, raw_scores, target)

    scorer = solver.scorer
    points, subsets = _build_operating_points(solver, solution, target, estimates["fmr"])
    fallback = None
    if uses_measures:
        fallback_solver, fallback = measure_calibration.solve_fallback(system, request, measure_solution)
        fallback_points, _ = _build_operating_points(fallback_solver, fallback, target, estimates["fmr"])
        # Thresholds and weights for attempts without measures are in the first half of their tables.
        points = fallback_points + points
        scorer = replace(scorer, fusion=fallback_solver.scorer.fusion.concatenate(scorer.fusion))
    model = CalibratedModel(scorer, DecisionRule(tuple(points)), None, find_epc_thresholds(held_out.curve))
    if not system.fusion and min(system.trials.counts) >= MIN_SCORES_PER_LABEL:
        # Users' rates are predicted for attempts without measures.
        rates: Rates = estimate_rates(fallback.held_out, fallback.point) if fallback else estimates
        profiles = system.trials.profiles
        thresholds = model.compute_similarity_thresholds(profiles)
        model = replace(model, risk=RiskModel.fit(profiles, model.normalizer.population, thresholds, rates))

    is_locked_out = model.decide_best_scores(
        [member.settings for member in system.members], [member.profiles for member in system.members]
    ).is_denied
    member_methods = {(normalizer.method, normalizer.reported_gamma) for normalizer in scorer.normalizers}
    method, gamma = member_methods.pop() if len(member_methods) == 1 else ("mixed", None)

    notes = [] if uses_measures else [choice.note for choice in choices if choice.note]
    notes += measure_calibration.list_measure_notes(measure_solution.excluded_measures)
    if len(held_out.failed_users):
        notes.append(describe_failures(held_out))
    notes += list_estimate_notes(estimates, request.account_fmr_factor, solution.account_fmr_budget)
    notes += system.notes

    summary: CalibrationSummary = {
        "method": method,
        "gamma": gamma,
        "target": target.model_dump(),
        "threshold": solution.point.threshold,
        "max_fmr": request.max_fmr,
        "max_fnmr": request.max_fnmr,
        "locked_out_users": int(is_locked_out.sum()),
        "lockout": activation_limits.explain_lockout(
            system, request, held_out, estimates["fnmr"], is_locked_out, method
        ),
        "account_fmr_factor": request.account_fmr_factor,
        "account_fmr_budget": solution.account_fmr_budget,
        "estimates": estimates,
        "comparison": None if system.fusion else choices[0].comparison,
        "fusion": describe_fusion(solver, choices, subsets, estimates["fmr"]),
        "measures": measure_calibration.describe_measures(system, measure_solution, base_solution, fallback),
        "notes": notes,
    }
    det: DetCurves = {"normalized": held_out.curve.det(), "raw": raw_scores.curve.det() if raw_scores else []}
    return CalibrationResult(model, summary, det)


def compute_raw_threshold(summary: CalibrationSummary, settings: MatcherSettings | None) -> float | None:
    """Return the threshold in the matcher's units if it is on raw scores. A fusion has no `settings`."""
    uses_measures = summary["measures"] and summary["measures"]["used"]
    if settings is None or summary["method"] != "raw" or uses_measures:
        return None
    return settings.to_raw_score(float(summary["threshold"])) + 0.0  # Adding 0.0 converts -0.0 to 0.0.


def find_epc_thresholds(curve: ErrorCurve) -> tuple[tuple[float, float], ...]:
    """Return each of `EPC_ALPHAS` with the threshold that minimizes alpha × FMR + (1 - alpha) × FNMR."""
    return tuple((alpha, curve.find_weighted_threshold(alpha)) for alpha in EPC_ALPHAS)


def _build_operating_points(
    solver: ThresholdSolver, full_solution: Solution, target: Target, fmr: float | None
) -> tuple[list[OperatingPoint | None], list[Subset]]:
    """Return the operating points, indexed by member mask, and a fusion's summary of each non-empty subset.

    `full_solution` is the solution for all members, and `fmr` its estimated FMR.
    """
    points: list[OperatingPoint | None] = [None]  # The empty subset has no threshold.
    subsets = []
    # Solutions are generated one at a time, because each holds all the trials.
    solutions = itertools.chain(_solve_proper_subsets(solver, target, fmr), [full_solution])
    for subset, solution in enumerate(solutions, start=1):
        if solver.system.fusion:
            subsets.append(describe_subset(solver.system.names, solver.scorer, subset, solution))
        points.append(solution.point if solution else None)
    return points, subsets


def _solve_proper_subsets(
    solver: ThresholdSolver, target: Target, fmr: float | None
) -> Iterator[Solution | None]:
    """Yield the solution for each non-empty proper subset of the members, in the order of their masks.

    A missing score must not raise the FMR, so any target other than an FMR is replaced by `fmr`. If the
    scores can't support a threshold for a subset, its solution is None, and its attempts are never accepted.
    """
    fmr_target = None
    if isinstance(target, FmrTarget):
        fmr_target = target
    elif fmr and fmr < 1:
        fmr_target = FmrTarget(kind="fmr", fmr=fmr)
    for subset in range(1, solver.scorer.all_members):
        solution = None
        if fmr_target:
            with contextlib.suppress(Invalid):
                solution = solver.solve(fmr_target, subset)
        yield solution
