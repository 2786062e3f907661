"""Evaluates a calibrated model on scores that it was not fitted to."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field, ValidationInfo, field_validator

from scorenorm.calibration.model import CalibratedModel
from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.profiles import Profile
from scorenorm.data.table import ScoreTable
from scorenorm.data.validation import Text
from scorenorm.errors import make_too_little_data_error
from scorenorm.evaluation import groups
from scorenorm.evaluation.error_rates import ErrorRates
from scorenorm.evaluation.outcomes import TrialOutcomes
from scorenorm.evaluation.stability import measure_stability
from scorenorm.metrics import costs
from scorenorm.schemas.evaluations import EvaluationResult, ThresholdSweep
from scorenorm.scoring import faults
from scorenorm.thresholds import frr_models

REPORTED_FMRS = (0.1, 0.01, 0.001, 0.0001)


class EvaluationOptions(costs.CostParameters):
    """The cost parameters of an evaluation, the users to exclude, and how to group the trials."""

    exclude_weakest: int = Field(
        default=0,
        ge=0,
        le=10**9,
        description="How many of the weakest users in these scores to exclude, by constrained F-norm ratio.",
    )
    by: Text | None = Field(default=None, description="A column. Each of its values gets separate rates.")
    by_pattern: Text | None = Field(
        default=None, description="A regular expression whose first group picks that value, such as a month."
    )

    @field_validator("by_pattern")
    @classmethod
    def _require_group_column(cls, pattern: str | None, info: ValidationInfo) -> str | None:
        if pattern and not info.data.get("by"):
            raise ValueError("requires a column to group by (`by`)")
        return pattern


def evaluate_model(
    model: CalibratedModel,
    settings: Sequence[MatcherSettings],
    profiles: Sequence[Profile],
    eval_table: ScoreTable,
    options: EvaluationOptions,
) -> tuple[TrialOutcomes, EvaluationResult]:
    """Decide the trials of `eval_table` with `model`, and return their outcomes and error rates.

    Each member's `profiles` must be without outliers, and have a row for each user of `eval_table`.
    """
    outcomes = TrialOutcomes.from_model(model, settings, profiles, eval_table)
    if not outcomes.is_counted.any():
        raise make_too_little_data_error(
            "None of the users in these scores is enrolled, so no trial can be evaluated."
        )
    result = summarize_outcomes(outcomes, options)
    if len(settings) == 1 and min(outcomes.trials.counts):
        result["stability"] = measure_stability(
            model.normalizer, profiles[0], eval_table.to_trials(eval_table.scores[0]), settings[0]
        )
    return outcomes, result


def summarize_outcomes(outcomes: TrialOutcomes, options: EvaluationOptions) -> EvaluationResult:
    """Return the error rates, costs and curves of `outcomes`. `stability` is left as None."""
    is_included, excluded_count = outcomes.exclude_weakest(options.exclude_weakest)
    error_rates = ErrorRates(outcomes, is_included)
    errors = error_rates.summarize()
    fault_counts = np.bincount(outcomes.fault, minlength=len(faults.OUTCOMES))
    fault_outcomes = np.array([outcome for outcome, _ in faults.OUTCOMES])
    frr_distribution = None
    if len(error_rates.genuine_trials):
        frr_distribution = frr_models.compute_observed_shares(
            error_rates.genuine_trials.user, error_rates.false_non_matches
        )
    return {
        **errors,
        **costs.compute_costs(error_rates.curve, options),
        **_sweep_thresholds(error_rates, outcomes),
        "threshold": outcomes.convert_threshold(outcomes.threshold),
        "not_enrolled": int(fault_counts[fault_outcomes == "not_enrolled"].sum()),
        "out_of_range": int(fault_counts[fault_outcomes == "out_of_range"].sum()),
        "broken_profile": int(fault_counts[fault_outcomes == "broken_profile"].sum()),
        "skipped": outcomes.table.skipped,
        "measures_used": outcomes.measures_used_count,
        "excluded_users": excluded_count,
        "all_users": ErrorRates(outcomes, outcomes.is_counted).summarize() if excluded_count else errors,
        "frr_distribution": frr_distribution,
        "stability": None,
        "groups": groups.compute_group_rates(outcomes, is_included) if options.by else None,
    }


def _sweep_thresholds(error_rates: ErrorRates, outcomes: TrialOutcomes) -> ThresholdSweep:
    """Return the results at thresholds other than the calibrated one. They need trials of both labels."""
    if not (curve := error_rates.curve):
        return {
            "auc": None,
            "eer_threshold": None,
            "fnmr_at_fmr": {},
            "fnmr_at_fmr_interval": {},
            "threshold_at_fmr": {},
            "det": [],
            "epc": [],
        }
    fmrs = {f"{fmr:g}": fmr for fmr in REPORTED_FMRS if fmr * len(curve.impostor) >= 1}
    thresholds = {key: curve.find_fmr_threshold(fmr) for key, fmr in fmrs.items()}
    epc = [(alpha, curve.get_det_point(threshold)) for alpha, threshold in outcomes.epc]
    return {
        "auc": curve.auc(),
        "eer_threshold": outcomes.convert_threshold(curve.find_eer_threshold()),
        "fnmr_at_fmr": {key: curve.compute_fnmr(threshold) for key, threshold in thresholds.items()},
        "fnmr_at_fmr_interval": {
            key: error_rates.compute_fnmr_interval(curve, fmr) for key, fmr in fmrs.items()
        },
        "threshold_at_fmr": {
            key: outcomes.convert_threshold(threshold) for key, threshold in thresholds.items()
        },
        "det": curve.det(),
        "epc": [
            {**point, "alpha": alpha, "hter": (point["fmr"] + point["fnmr"]) / 2} for alpha, point in epc
        ],
    }
