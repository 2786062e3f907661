"""Response types of calibrations and policies. Rates are fractions."""

from typing import Any, Literal, TypedDict

ExclusionReason = Literal["not_asked_for", "raw_threshold", "too_few_scores", "no_gain", "gives_label_away"]


class Rates(TypedDict):
    """Held-out error rates, with two-sided 95% intervals. A value is null if there are too few scores."""

    fmr: float | None
    fnmr: float | None
    eer: float | None
    fmr_interval: list[float] | None
    fnmr_interval: list[float] | None
    eer_interval: list[float] | None
    false_matches: int | None
    false_non_matches: int | None


class Estimates(Rates):
    """A calibration's held-out error rates, and the size of the sample that they are estimated from.

    `impostors` is the number of distinct `probe_id`s, or null if none is known. `single_session_share` is the
    fraction of genuine trials that were normalized by scores from their own session, or from no known
    session. `raw` has the error rates of the raw scores.
    """

    genuine_trials: int
    impostor_trials: int
    users: int
    impostors: int | None
    single_session_share: float
    raw: Rates | None


class Candidate(TypedDict):
    """One normalization method that `auto` compared.

    `error` is its held-out error at its own threshold. `noise` is the standard error of the difference
    between `error` and the error of raw scores.
    """

    method: str
    gamma: float | None
    error: float
    noise: float


class FlaggedUser(TypedDict):
    """A user who has an outlier score or a constant-score template. `reason` says which."""

    user_id: str
    reason: str


class Subset(TypedDict):
    """A fusion's threshold and error rates for attempts that have scores from `matchers` only.

    A null `threshold` means that such attempts are never accepted. With `use_best`, `threshold` applies only
    to users whose best matchers are not all in `matchers`. Other users get the threshold of a complete
    attempt. `weights` is null if `use_best` is less than the number of `matchers`.
    """

    matchers: list[str]
    weights: list[float] | None
    threshold: float | None
    fmr: float | None
    fnmr: float | None


class Member(TypedDict):
    """The held-out error rates of one member matcher alone, on the fusion's trials.

    `fnmr` is at the fusion's estimated FMR.
    """

    eer: float
    fnmr: float
    comparison: list[Candidate] | None


class FusionFindings(TypedDict):
    """The fusion-specific results of a calibration.

    `methods` has each member's normalization method. `members` is null if there are too few scores, and in
    calibrations from database format 0001.
    """

    rule: str
    use_best: int | None
    aligned_trials: int
    unaligned_trials: int
    methods: dict[str, str]
    subsets: list[Subset]
    members: dict[str, Member] | None


class MeasureName(TypedDict):
    """The name of a measure. `matcher` is its matcher in a fusion, and otherwise null."""

    matcher: str | None
    name: str


class LeftOut(MeasureName):
    """A measure that the calibration does not use, with the `reason`."""

    reason: ExclusionReason


class MeasureFindings(TypedDict):
    """The measures that a calibration uses and excludes, and their effect on the error rates.

    If `used` is not empty, the calibration's estimates apply to attempts that have those measures. `without`
    has the rates of a calibration without measures, for comparison. `fallback` has the rates of attempts that
    lack a measure, whose threshold keeps the same FMR.
    """

    used: list[MeasureName]
    left_out: list[LeftOut]
    without: Rates | None
    fallback: Rates | None


class CalibrationSummary(TypedDict):
    """The results of a calibration: its method, threshold, activation limits and estimated error rates."""

    method: str
    gamma: float | None
    target: dict[str, Any]
    threshold: float
    max_fmr: float
    max_fnmr: float
    locked_out_users: int | None
    lockout: str | None
    account_fmr_factor: float | None
    account_fmr_budget: float | None
    estimates: Estimates
    comparison: list[Candidate] | None
    fusion: FusionFindings | None
    measures: MeasureFindings | None
    notes: list[str]


class Calibration(CalibrationSummary):
    """A stored calibration: a normalization method, a threshold and their estimated error rates.

    `active` is true if any policy uses the calibration, and `policies` lists those policies. `raw_threshold`
    is the threshold in the matcher's own units, if the calibration decides by raw scores.

    `locked_out_users` counts the users for whom no valid score is accepted. If `max_fnmr` forbids activation,
    `lockout` gives the reason. `flagged_users` lists up to 1,000 users who have an outlier score or a
    constant-score template.
    """

    id: int
    active: bool
    policies: list[str]
    created_at: str
    raw_threshold: float | None
    flagged_users: list[FlaggedUser]


class Calibrations(TypedDict):
    """A page of calibrations, newest first. `total` counts the calibrations on all pages."""

    total: int
    calibrations: list[Calibration]


class Activation(TypedDict):
    """One activation of a calibration. `key_id` is the API key that activated it."""

    calibration_id: int
    activated_at: str
    key_id: int | None


class Policy(Activation):
    """A name for an active calibration. `history` has up to 100 previous activations, newest first."""

    name: str
    history: list[Activation]


class Policies(TypedDict):
    """All policies of a matcher or fusion."""

    policies: list[Policy]
