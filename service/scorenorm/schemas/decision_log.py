"""Response types of the decision log and of replays."""

from typing import Any, NotRequired, TypedDict

from scorenorm import options
from scorenorm.schemas.decisions import BaseDecision, Basis, Part
from scorenorm.schemas.users import Statistics


class KeptProfile(TypedDict):
    """A user's score statistics in one matcher, at the time of a logged decision."""

    genuine: Statistics
    impostor: Statistics


class SecondOpinion(TypedDict):
    """The result of the `step_up` policy for an attempt that `policy` rejected."""

    calibration_id: int
    normalized_score: float | None
    threshold: float | None


class KeptDecision(BaseDecision):
    """A logged attempt and its decision, with the user's `profiles` in each matcher at that time.

    A matcher's decision has `score`, `raw_threshold` and `basis`. A fusion's has `scores` and `matchers`.
    """

    at: str
    key_id: int
    policy: str
    step_up: str | None
    second_opinion: SecondOpinion | None
    label: options.Label | None
    profiles: dict[str, KeptProfile]
    measures: NotRequired[dict[str, Any] | None]
    score: NotRequired[float]
    raw_threshold: NotRequired[float | None]
    basis: NotRequired[Basis | None]
    scores: NotRequired[dict[str, float | None]]
    matchers: NotRequired[dict[str, Part]]


class KeptDecisions(TypedDict):
    """A page of logged decisions, newest first. Unless `next` is null, send it as `before` for more."""

    decisions: list[KeptDecision]
    next: str | None


class Labelling(TypedDict):
    """The ground-truth label of a logged decision. A null `label` means that it has none."""

    decision_id: str
    label: options.Label | None


class Changes(TypedDict):
    """A comparison of logged decisions with those of a replayed calibration.

    `accepted` counts the `decisions` that were accepted, and `would_accept` those that the calibration
    accepts. `newly_accepted` and `newly_rejected` count the changes in each direction.
    """

    decisions: int
    accepted: int
    would_accept: int
    newly_accepted: int
    newly_rejected: int


class Replay(Changes):
    """The result of applying a calibration to the logged decisions of a policy.

    `genuine` and `impostor` count only the decisions with that label. `fmr` and `fnmr` are the calibration's
    error rates on them, or null if there are none.
    """

    calibration_id: int
    policy: str
    genuine: Changes
    impostor: Changes
    fmr: float | None
    fnmr: float | None
