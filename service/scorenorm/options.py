"""Option values, defaults and keyword arguments that the service, the library and the client share.

Each method, criterion and target is implemented by a module of the same name, with underscores for hyphens.
"""

from collections.abc import Sequence
from typing import Literal, TypedDict

MethodName = Literal["raw", "f-norm", "z-norm", "z-shift", "llr"]
RatioName = Literal["constrained-f-norm-ratio", "f-norm-ratio", "constrained-f-ratio", "f-ratio"]
TargetKind = Literal["fmr", "fnmr", "eer", "weighted", "fixed", "client-centered"]

Method = Literal[MethodName, "auto"]
Criterion = Literal[RatioName, "risk"]
Direction = Literal["higher", "lower"]
Transform = Literal["none", "atanh", "logit", "log"]
UnknownUsers = Literal["refuse", "population"]
Rule = Literal["trained", "sum"]
FrrModel = Literal["auto", "score", "exponential", "empirical"]
Format = Literal[
    "csv", "parquet", "json", "bob4", "bob5", "wespeaker", "speechbrain", "kaldi", "voxsrc", "bozorth3"
]
Label = Literal["genuine", "impostor"]
Decimal = Literal["point", "comma"]

DEFAULT_CRITERION: RatioName = "constrained-f-norm-ratio"  # Recommended by Poh, Bengio and Ross.
DEFAULT_POLICY = "default"
DEFAULT_GAMMA = 0.5  # F-norm's γ, as they recommend when genuine scores are few.
DEFAULT_CONFIDENCE = 0.95
# The prior probability of a genuine attempt, as in NIST's and VoxCeleb's speaker evaluations.
DEFAULT_PRIOR = 0.01
DEFAULT_RULE: Rule = "trained"
# Default limits on activation. Beyond them, a system is considered unusable.
MAX_FMR = 0.2
MAX_FNMR = 0.5
# An order of magnitude allows for the normal variation in FMR between users.
DEFAULT_ACCOUNT_FMR_FACTOR = 10


class ScaleOptions(TypedDict, total=False):
    """Keyword arguments for a matcher's score scale and enrolment requirements."""

    transform: Transform
    score_range: Sequence[float] | None
    unknown_users: UnknownUsers
    min_genuine: int
    min_impostor: int


class MatcherOptions(ScaleOptions, total=False):
    """Keyword arguments that define a matcher."""

    measures: Sequence[str]


class FusionOptions(TypedDict, total=False):
    """Keyword arguments that define a fusion."""

    rule: Rule
    use_best: int | None


class ThresholdOptions(TypedDict, total=False):
    """Keyword arguments for a calibration's method, limits and activation."""

    method: Method | None
    gamma: float
    activate: bool
    policy: str
    max_fmr: float
    max_fnmr: float
    account_fmr_factor: float | None


class CalibrationOptions(ThresholdOptions, total=False):
    """Keyword arguments of a calibration request."""

    measures: bool


class CostOptions(TypedDict, total=False):
    """Keyword arguments for the detection cost function (DCF)."""

    prior: float
    miss_cost: float
    false_match_cost: float


class GroupOptions(TypedDict, total=False):
    """Keyword arguments that split an evaluation's trials into groups."""

    by: str | None
    by_pattern: str | None


class ControlOptions(TypedDict, total=False):
    """Keyword arguments for decision retention and attempt limits."""

    keep_decisions_days: float | None
    max_failures: int | None
    failure_window_seconds: float | None


class ReadingOptions(TypedDict, total=False):
    """Keyword arguments that describe a score file's format."""

    format: Format | None
    fields: str | None
    trials_fields: str | None
    user_column: str | None
    label_column: str | None
    score_column: str | None
    probe_column: str | None
    session_column: str | None
    trial_column: str | None
    id_pattern: str | None
    session_pattern: str | None
    decimal: Decimal | None
    charset: str | None


class RankingOptions(TypedDict, total=False):
    """Keyword arguments that order, filter and paginate a user ranking."""

    criterion: Criterion
    gamma: float | None
    search: str
    unranked: bool
    limit: int
    offset: int
