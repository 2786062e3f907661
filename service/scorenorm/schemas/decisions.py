"""Response types of verification."""

from typing import Literal, NotRequired, TypedDict, get_args

from scorenorm.schemas.locks import LockReason

Outcome = Literal["reject", "accept", "step_up", "not_enrolled", "out_of_range", "broken_profile", "locked"]
Reason = Literal[
    "no_scores",
    "too_few_scores",
    "too_good",
    "outside_score_range",
    "wild_scores",
    "dead_template",
    "between_thresholds",
    LockReason,
]
Basis = Literal["population", "partial", "user"]
# Indexed by the number of labels (0, 1 or 2) for which the user has scores.
BASES: tuple[Basis, ...] = get_args(Basis)


class BaseDecision(TypedDict):
    """The fields that the decisions of matchers and fusions have in common."""

    user_id: str
    decision: Outcome
    reason: Reason | None
    normalized_score: float | None
    threshold: float | None
    guarded: bool
    calibration_id: int
    decision_id: str | None
    measures_used: NotRequired[bool]


class Decision(BaseDecision):
    """A matcher's decision on one attempt. Grant access only if `decision` is `accept`.

    `decision` is `accept` exactly when `normalized_score > threshold`. Every decision other than `accept` and
    `reject` has a `reason`. `decision_id` is null unless the decision log is on.

    `raw_threshold` is the user's threshold in the matcher's own units, and `guarded` is true if the account
    guard tightened it. `basis` says whether the normalization used the statistics of the `user`, of the
    `population`, or one label's from each (`partial`). `measures_used` is present if the calibration uses
    measures, and is false if one was missing or outside its training range.
    """

    raw_threshold: float | None
    basis: Basis | None


class Decisions(TypedDict):
    """A matcher's decisions on a batch of attempts, in request order."""

    decisions: list[Decision]


class Part(TypedDict):
    """One member matcher's contribution to a fused score. The other fields are null unless it was `used`."""

    used: bool
    normalized_score: float | None
    weight: float | None
    basis: Basis | None


class FusedDecision(BaseDecision):
    """A fusion's decision on one attempt, with each member's contribution in `matchers`.

    A `reject` has a null `threshold` if none could be calibrated for the subset of matchers that gave a
    score.
    """

    matchers: dict[str, Part]


class FusedDecisions(TypedDict):
    """A fusion's decisions on a batch of attempts, in request order."""

    decisions: list[FusedDecision]


class Capture(TypedDict):
    """The fusion's matchers to capture a sample for, best first for this user."""

    user_id: str
    matchers: list[str]
