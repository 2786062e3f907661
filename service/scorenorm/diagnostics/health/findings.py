"""The limits that health checks compare with, and functions that build and sort findings."""

from collections.abc import Iterable
from typing import NamedTuple, get_args

from scorenorm import options
from scorenorm.schemas.calibrations import CalibrationSummary
from scorenorm.schemas.evaluations import DetCurves
from scorenorm.schemas.health import Cause, Finding, Verdict

# In ascending order of severity.
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
# Each check is repeated many times, so a single one needs a high confidence to keep false alarms rare.
CONFIDENCE = 0.999
# The odds of a rejection may exceed the estimate by this factor, because later sessions differ from the
# registered ones, and rejected users retry.
ODDS_TOLERANCE = 1.3
# This share of the registered genuine scores, the best ones, count as top scores.
TOP_SCORE_SHARE = 0.1


class StatedRates(NamedTuple):
    """The error rates that a calibration stated.

    `fmr` and `fnmr` are upper limits, or None if it had too few scores to estimate them. `fnmr_by_subset` has
    the FNMR limits for a fusion's attempts that lack a score, by member mask.
    """

    fmr: float | None
    fnmr: float | None
    estimated_fnmr: float
    fnmr_by_subset: dict[int, float]

    @classmethod
    def from_summary(cls, summary: CalibrationSummary) -> StatedRates:
        """Derive the limits from a calibration's target and confidence intervals."""
        estimates = summary["estimates"]
        _, fmr_bound = estimates["fmr_interval"] or [0, 0]
        _, fnmr_bound = estimates["fnmr_interval"] or [0, 0]
        target = summary["target"]
        if target["kind"] == "fmr":
            fmr_bound = target["fmr"] if target["confidence"] else max(target["fmr"], fmr_bound)
        estimated_fnmr = estimates["fnmr"] or 0.0
        fusion = summary["fusion"]
        partial_subsets = fusion["subsets"][:-1] if fusion else []
        # A subset's estimate has no interval, so it gets the margin of the estimate for all members.
        fnmr_by_subset = {
            mask: min(scale_odds(subset["fnmr"] or 0.0) + fnmr_bound - estimated_fnmr, 1)
            for mask, subset in enumerate(partial_subsets, 1)
        }
        max_fnmr = max(fnmr_bound, scale_odds(estimated_fnmr))
        return cls(fmr_bound or None, max_fnmr or None, estimated_fnmr, fnmr_by_subset)


def find_top_score_threshold(det: DetCurves) -> tuple[float, float]:
    """Return the normalized score that about `TOP_SCORE_SHARE` of genuine scores exceed, and that share."""
    closest_point = min(det["normalized"], key=lambda point: abs(1 - point["fnmr"] - TOP_SCORE_SHARE))
    return closest_point["threshold"], 1 - closest_point["fnmr"]


def scale_odds(rate: float, odds_ratio: float = ODDS_TOLERANCE) -> float:
    """Return the rate whose odds are `odds_ratio` times the odds of `rate`."""
    return odds_ratio * rate / (1 + (odds_ratio - 1) * rate)


def get_verdict_for_share(denied_share: float) -> Verdict:
    """Return `failing` if most attempts or users are denied, and `attention` otherwise."""
    return "failing" if denied_share > options.MAX_FNMR else "attention"


def make_finding(cause: Cause, status: Verdict, detail: str, remedy: str, **evidence: float) -> Finding:
    """Return a finding that belongs to no policy."""
    return {
        "cause": cause,
        "status": status,
        "policy": None,
        "detail": detail,
        "remedy": remedy,
        "evidence": evidence,
    }


def sort_by_severity(findings: Iterable[Finding]) -> list[Finding]:
    """Return `findings` with the most severe first. The sort is stable."""
    return sorted(findings, key=lambda finding: -VERDICTS.index(finding["status"]))


def select_worst_per_cause(findings: Iterable[Finding]) -> list[Finding]:
    """Return the most severe finding of each cause. Of equally severe ones, the first is selected."""
    # In reverse order, a more severe or earlier finding overwrites the others.
    return list({finding["cause"]: finding for finding in reversed(sort_by_severity(findings))}.values())
