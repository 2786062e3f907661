"""Error rates with their confidence intervals, on trials that may have only one label."""

import math
from functools import cached_property

from scorenorm.data.numeric import ALL_ROWS, BoolArray, FloatArray, IndexArray
from scorenorm.evaluation.outcomes import TrialOutcomes
from scorenorm.metrics.curves import ErrorCurve
from scorenorm.schemas.evaluations import Errors
from scorenorm.thresholds import confidence_bounds
from scorenorm.thresholds.confidence_bounds import LabelErrors


class ErrorRates:
    """The errors in the selected `rows` of an evaluation.

    `false_matches` is a mask over `impostor_trials`, and `false_non_matches` is one over `genuine_trials`.
    """

    def __init__(self, outcomes: TrialOutcomes, rows: BoolArray | IndexArray) -> None:
        selector = ALL_ROWS if rows.dtype == bool and rows.all() else rows  # `ALL_ROWS` avoids a copy.
        self.trials = outcomes.trials.take(selector)
        self.genuine_trials = self.trials.genuine_trials
        self.impostor_trials = self.trials.impostor_trials
        is_error = outcomes.accepted[selector] != self.trials.genuine
        self.false_non_matches = is_error[self.genuine_trials.rows]
        self.false_matches = is_error[self.impostor_trials.rows]

    @cached_property
    def _genuine_scores(self) -> FloatArray:
        return self.trials.score[self.genuine_trials.rows]

    @cached_property
    def _impostor_scores(self) -> FloatArray:
        return self.trials.score[self.impostor_trials.rows]

    @cached_property
    def curve(self) -> ErrorCurve | None:
        """The error rates at every threshold, or None unless the trials have both labels."""
        return ErrorCurve(self.trials.score, self.trials.genuine) if min(self.trials.counts) else None

    def summarize(self) -> Errors:
        """Return the error rates with their intervals, and the counts behind them."""
        rates = confidence_bounds.summarize_rates(
            LabelErrors(self.impostor_trials, self.false_matches) if self.impostor_trials else None,
            LabelErrors(self.genuine_trials, self.false_non_matches) if self.genuine_trials else None,
            (self.trials, self.curve) if self.curve else None,
        )
        fmr, fnmr = rates["fmr"], rates["fnmr"]
        return {
            **rates,
            "hter": None if fmr is None or fnmr is None else (fmr + fnmr) / 2,
            "false_matches": int(self.false_matches.sum()),
            "false_non_matches": int(self.false_non_matches.sum()),
            "genuine_trials": len(self.genuine_trials),
            "impostor_trials": len(self.impostor_trials),
        }

    def compute_fnmr_interval(self, curve: ErrorCurve, fmr: float) -> list[float]:
        """Return the 95% interval of the FNMR at the threshold that gives `fmr` on these trials.

        The sampling errors of the FNMR and of the threshold are added in quadrature.
        """
        threshold = curve.find_fmr_threshold(fmr)
        fnmr = curve.compute_fnmr(threshold)
        fnmr_lower, fnmr_upper = confidence_bounds.compute_rate_interval(
            self.genuine_trials, self._genuine_scores <= threshold
        )
        fmr_error = confidence_bounds.SamplingError.from_errors(
            self.impostor_trials, self._impostor_scores > threshold, confidence_bounds.TWO_SIDED_CONFIDENCE
        )
        lower_threshold = curve.find_fmr_threshold(fmr_error.compute_upper_bound(fmr))
        upper_threshold = curve.find_fmr_threshold(fmr_error.compute_lower_bound(fmr))
        lower_margin = math.hypot(fnmr - fnmr_lower, fnmr - curve.compute_fnmr(lower_threshold))
        upper_margin = math.hypot(fnmr_upper - fnmr, curve.compute_fnmr(upper_threshold) - fnmr)
        return [max(fnmr - lower_margin, 0.0), min(fnmr + upper_margin, 1.0)]
