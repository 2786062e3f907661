"""Fault codes: the reasons why an attempt can't be scored.

A fault is a small integer, so that an array can hold one for each attempt. The constants are named after the
API's `reason` values.
"""

from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.numeric import FloatOrArray, IntOrArray, where
from scorenorm.data.profiles import Profile
from scorenorm.schemas.decisions import Outcome, Reason
from scorenorm.scoring.outliers import OutlierLimits

# If a fusion's members have different faults, the highest code is reported.
NONE, NO_SCORES, TOO_FEW_SCORES, WILD_SCORES, DEAD_TEMPLATE, TOO_GOOD, OUTSIDE_RANGE = range(7)
# The outcome and reason of an attempt that isn't accepted, indexed by fault code.
OUTCOMES: tuple[tuple[Outcome, Reason | None], ...] = (
    ("reject", None),
    ("not_enrolled", "no_scores"),
    ("not_enrolled", "too_few_scores"),
    ("broken_profile", "wild_scores"),
    ("broken_profile", "dead_template"),
    ("out_of_range", "too_good"),
    ("out_of_range", "outside_score_range"),
)


def find_profile_fault(
    profile: Profile[FloatOrArray], settings: MatcherSettings, outlier_limits: OutlierLimits
) -> IntOrArray:
    """Return the fault that makes `profile` unusable, or `NONE`."""
    genuine_count = profile.genuine.n
    impostor_count = profile.impostor.n
    has_too_few_scores = (genuine_count < settings.min_genuine) | (impostor_count < settings.min_impostor)
    fault: IntOrArray = TOO_FEW_SCORES * has_too_few_scores  # `NONE` is 0.
    if settings.unknown_users == "refuse":
        fault = where(genuine_count + impostor_count == 0, NO_SCORES, fault)
    fault = where(outlier_limits.exceeds_limits(profile), WILD_SCORES, fault)
    return where(outlier_limits.is_constant_template(profile), DEAD_TEMPLATE, fault)


def find_score_fault(
    score: FloatOrArray, similarity: FloatOrArray, settings: MatcherSettings, outlier_limits: OutlierLimits
) -> IntOrArray:
    """Return the fault of an attempt's raw `score` and its `similarity`, or `NONE`."""
    # A declared `score_range` replaces the fitted upper limit.
    is_above_limit = settings.score_range is None and similarity > outlier_limits.high
    return where(settings.is_outside_range(score), OUTSIDE_RANGE, TOO_GOOD * is_above_limit)
