"""Chooses each member's normalization method. `auto` compares held-out errors at each method's threshold."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scorenorm import options
from scorenorm.calibration.request import CalibrationRequest
from scorenorm.calibration.solver import ThresholdSolver
from scorenorm.calibration.system_scores import SystemScores
from scorenorm.data.numeric import BoolArray, FloatArray
from scorenorm.data.statistics import estimate_cluster_variance
from scorenorm.data.trials import Trials
from scorenorm.errors import Invalid, make_field_error
from scorenorm.metrics import heldout
from scorenorm.metrics.differences import compare_users
from scorenorm.schemas.calibrations import Candidate
from scorenorm.scoring import logistic
from scorenorm.scoring.development_set import DevelopmentSet
from scorenorm.scoring.methods import METHODS
from scorenorm.scoring.normalization import IDENTITY_TRANSFORM, Normalizer
from scorenorm.thresholds.targets.base import Target

# F-norm changes slowly with γ, and each further candidate increases the risk of selecting one by chance.
CANDIDATE_GAMMAS = (0.0, 0.25, 0.5, 0.75, 1.0)
# Estimates a standard error to within about a sixth.
JACKKNIFE_GROUP_COUNT = 20
# A difference between users that this many scores don't detect is too small for normalization to help.
DIFFERENCE_TEST_SAMPLE_SIZE = 300_000
# With eight alternatives, 2.5 standard errors keep the probability of selecting one by chance at 5%.
MIN_IMPROVEMENT_Z_SCORE = 2.5
# A smaller improvement doesn't justify a method that changes from one calibration to the next.
MIN_RELATIVE_IMPROVEMENT = 0.1
# Scores per label for the LLR transform. With fewer, the Gaussian assumption is more accurate than a fit.
MIN_LLR_FIT_SIZE = 10
# Ample for two coefficients.
MAX_LLR_FIT_SIZE = 50_000


class MethodChoice(NamedTuple):
    """A member's normalizer. `auto` adds the candidates' errors, and a note unless it chose the lowest."""

    normalizer: Normalizer
    comparison: list[Candidate] | None = None
    note: str | None = None


def choose_methods(system: SystemScores, request: CalibrationRequest) -> list[MethodChoice]:
    """Return each member's normalizer, for the requested, default or automatically selected method."""
    default_method: options.MethodName = "llr" if system.is_trained else "f-norm"
    method = request.method or default_method
    if method != "auto":
        return [MethodChoice(fit_normalizer(method, request.gamma, member)) for member in system.members]
    if request.target.kind == "fixed":
        raise make_field_error(
            "method",
            "`auto` can't be used with a fixed threshold, whose meaning depends on the method; "
            "choose a specific method",
        )
    return [
        _select_method(member, request, note_prefix=f"For {name}, " if name else "")
        for member, name in zip(system.members, system.names, strict=True)
    ]


def fit_normalizer(method: options.MethodName, gamma: float, member: DevelopmentSet) -> Normalizer:
    """Return the member's normalizer for `method`.

    `llr` assumes Gaussian scores, so its output is recalibrated on held-out scores if there are enough.
    """
    trials = member.trials
    normalizer = Normalizer(method, gamma, member.population, IDENTITY_TRANSFORM)
    if method != "llr" or min(trials.counts) < MIN_LLR_FIT_SIZE:
        return normalizer
    rows = trials.sample_rows_per_label(MAX_LLR_FIT_SIZE)
    profiles = heldout.exclude_own_cluster(trials, trials.profiles, rows)
    normalized = normalizer.compute_normalization(profiles).normalize(trials.score[rows])
    return replace(normalizer, llr_transform=logistic.fit_llr_transform(normalized, trials.genuine[rows]))


def is_significantly_worse(
    trials: Trials, errors: BoolArray, baseline_errors: BoolArray, target: Target
) -> bool:
    """Return whether `errors` cost more than `baseline_errors`, by the margin that `auto` needs to switch."""
    costs = target.compute_cost(*_compute_jackknife_rates(trials, errors))
    baseline_costs = target.compute_cost(*_compute_jackknife_rates(trials, baseline_errors))
    differences = costs - baseline_costs
    (standard_error,) = _estimate_standard_errors(differences[None, 1:], trials)
    margin = max(MIN_IMPROVEMENT_Z_SCORE * standard_error, MIN_RELATIVE_IMPROVEMENT * costs[0])
    return bool(differences[0] > margin)


def compute_errors(
    system: SystemScores, normalizers: list[Normalizer], request: CalibrationRequest
) -> BoolArray:
    """Return a mask of the held-out errors under `normalizers`: all trials if the target can't be met."""
    try:
        solver = ThresholdSolver(system, normalizers, request.account_fmr_factor)
        solution = solver.solve(request.target, with_cold_start=False)
    except Invalid:
        return np.ones(len(system.trials), bool)
    return solution.point.find_errors(solution.held_out)


def _select_method(member: DevelopmentSet, request: CalibrationRequest, note_prefix: str) -> MethodChoice:
    """Select a member's method for `auto`.

    The default is `llr`, or `raw` if users don't differ. Another candidate replaces it only if it is
    significantly better. `raw` is selected if it has no errors, or is better by one standard error.
    """
    trials = member.trials
    genuine_counts = trials.profiles.genuine.n
    # Holding out a user's only genuine score hides its benefit, which biases the comparison.
    is_reliable = bool(np.median(genuine_counts[genuine_counts > 0]) > 1)
    f_norm_gammas = CANDIDATE_GAMMAS if is_reliable else (options.DEFAULT_GAMMA,)
    candidates = [
        Normalizer(method, gamma, member.population, IDENTITY_TRANSFORM)
        for method in METHODS
        for gamma in (f_norm_gammas if method == "f-norm" else (options.DEFAULT_GAMMA,))
    ]
    methods = [candidate.method for candidate in candidates]
    raw_index = methods.index("raw")
    llr_index = methods.index("llr")

    system = SystemScores([member])
    cost_rows = []
    for candidate in candidates:
        errors = compute_errors(system, [candidate], request)
        cost_rows.append(request.target.compute_cost(*_compute_jackknife_rates(trials, errors)))
    cost_table = np.array(cost_rows)
    costs = cost_table[:, 0]
    replicates = cost_table[:, 1:]

    user_tests = compare_users(trials.take(trials.sample_users(DIFFERENCE_TEST_SAMPLE_SIZE)))
    default_index = raw_index if all(test["differ"] is False for test in user_tests) else llr_index
    standard_errors_to_default = _estimate_standard_errors(replicates - replicates[default_index], trials)
    standard_errors_to_raw = _estimate_standard_errors(replicates - replicates[raw_index], trials)
    margins = np.maximum(
        MIN_IMPROVEMENT_Z_SCORE * standard_errors_to_default, MIN_RELATIVE_IMPROVEMENT * costs[default_index]
    )
    is_better = costs[default_index] - costs > margins
    selected_index = default_index
    if is_reliable and is_better.any():
        selected_index = int(np.argmin(np.where(is_better, costs, np.inf)))
    is_raw_better = costs[raw_index] + standard_errors_to_raw[selected_index] < costs[selected_index]
    if costs[raw_index] == 0 or (is_reliable and is_raw_better):
        selected_index = raw_index

    comparison: list[Candidate] = [
        {
            "method": candidate.method,
            "gamma": candidate.reported_gamma,
            "error": float(cost),
            "noise": float(standard_error),
        }
        for candidate, cost, standard_error in zip(candidates, costs, standard_errors_to_raw, strict=True)
    ]
    note = _explain_selection(comparison, selected_index, is_reliable)
    normalizer = fit_normalizer(methods[selected_index], candidates[selected_index].gamma, member)
    return MethodChoice(normalizer, comparison, note_prefix + note if note else None)


def _estimate_standard_errors(replicates: FloatArray, trials: Trials) -> FloatArray:
    """Return the jackknife standard error for each row of `replicates`, or 1 if it has no columns."""
    group_count = replicates.shape[1]
    variances = np.ones(len(replicates))
    if group_count:
        # Each group's jackknife pseudo-value, centred and divided by the number of groups.
        totals = (replicates - replicates.mean(axis=1, keepdims=True)) * (group_count - 1) / group_count
        variances = np.array([estimate_cluster_variance(row, group_count) for row in totals])
    # Error counts are integers, so no standard error is smaller than the rate of one error.
    return np.sqrt(variances).clip(1 / min(trials.counts))


def _compute_jackknife_rates(trials: Trials, errors: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Return the FMR and FNMR on all users at index 0, followed by those without each group of users."""
    cells = 2 * (trials.user % JACKKNIFE_GROUP_COUNT) + trials.genuine
    # These tables have a row for each group, and the columns impostor and genuine.
    group_trial_counts = np.bincount(cells, minlength=2 * JACKKNIFE_GROUP_COUNT).reshape(-1, 2)
    group_error_counts = np.bincount(cells[errors], minlength=2 * JACKKNIFE_GROUP_COUNT).reshape(-1, 2)
    # A group is left out only if it has trials, and the other groups have both labels.
    leaves_both_labels = (group_trial_counts < group_trial_counts.sum(axis=0)).all(axis=1)
    is_removable = group_trial_counts.any(axis=1) & leaves_both_labels
    trial_counts, error_counts = (
        counts.sum(axis=0) - np.vstack([[0, 0], counts[is_removable]])
        for counts in (group_trial_counts, group_error_counts)
    )
    return error_counts[:, 0] / trial_counts[:, 0], error_counts[:, 1] / trial_counts[:, 1]


def _explain_selection(comparison: list[Candidate], selected_index: int, is_reliable: bool) -> str | None:
    """Return a note on why the candidate with the fewest errors wasn't selected, or None if it was."""
    selection = comparison[selected_index]
    best_candidate = min(comparison, key=lambda candidate: candidate["error"])
    if best_candidate["error"] >= selection["error"]:
        return None
    if is_reliable:
        reason = "so small a lead, among this many candidates, may be luck"
    else:
        reason = "most users have one genuine score, and holding it out hides what it is worth"
    return (
        f"`auto` kept `{selection['method']}`, with errors of {selection['error']:.2%}, "
        f"although `{best_candidate['method']}` shows {best_candidate['error']:.2%}: {reason}."
    )
