"""Response types of evaluations. Rates are fractions."""

from typing import Literal, TypedDict


class DetPoint(TypedDict):
    """One point of a detection error trade-off (DET) curve: the error rates at `threshold`."""

    threshold: float
    fmr: float
    fnmr: float


class DetCurves(TypedDict):
    """A calibration's held-out DET curves, for normalized scores and for raw scores."""

    normalized: list[DetPoint]
    raw: list[DetPoint]


class EpcPoint(DetPoint):
    """One point of an expected performance curve (EPC).

    `threshold` is the best one for the weight `alpha` on the registered scores. The rates are measured on the
    evaluated scores.
    """

    alpha: float
    hter: float


class ModelledShares(TypedDict):
    """A model's prediction of an FRR distribution's `observed` shares, and its root-mean-square error."""

    share: list[float]
    rms_error: float


class FrrShares(TypedDict):
    """The cumulative distribution of the users' false reject rates (FRRs).

    `observed[i]` is the fraction of users whose FRR is at most `frr[i]`.
    """

    users: int
    mean_frr: float
    frr: list[float]
    observed: list[float]


class Agreement(TypedDict):
    """The agreement of a per-user statistic between the registered and the evaluated scores.

    `correlation` is across users. `bias` is the mean of the registered value minus the evaluated value.
    """

    users: int
    correlation: float | None
    bias: float | None


class Errors(TypedDict):
    """The error rates and error counts of a set of trials.

    `fmr`, `fnmr` and `hter` count actual decisions. `eer` comes from sweeping one threshold over the
    normalized scores. Intervals are two-sided, at 95%. A rate is null if there are no trials of a label that
    it requires.
    """

    eer: float | None
    fmr: float | None
    fnmr: float | None
    hter: float | None
    eer_interval: list[float] | None
    fmr_interval: list[float] | None
    fnmr_interval: list[float] | None
    false_matches: int
    false_non_matches: int
    genuine_trials: int
    impostor_trials: int


class Group(Errors):
    """The error rates of one group of trials.

    `fmr_differs` and `fnmr_differs` say whether the rate is significantly higher or lower than that of all
    other groups combined. Otherwise they are null.
    """

    fmr_differs: Literal["higher", "lower"] | None
    fnmr_differs: Literal["higher", "lower"] | None


class Costs(TypedDict):
    """The log-likelihood-ratio cost (Cllr) and the normalized detection cost function (DCF).

    `cllr` and `actual_dcf` treat normalized scores as log-likelihood ratios, so they can be low only for the
    method `llr`. A DCF of 1 is the cost of deciding without a score.
    """

    cllr: float | None
    min_cllr: float | None
    actual_dcf: float | None
    min_dcf: float | None


class ThresholdSweep(TypedDict):
    """The results of sweeping one threshold over the scores.

    The mappings are keyed by FMR, and have only the FMRs that there are enough trials to measure.
    """

    auc: float | None
    eer_threshold: float | None
    fnmr_at_fmr: dict[str, float]
    fnmr_at_fmr_interval: dict[str, list[float]]
    threshold_at_fmr: dict[str, float]
    det: list[DetPoint]
    epc: list[EpcPoint]


class EvaluationResult(Errors, Costs, ThresholdSweep):
    """The error rates, costs and curves of a calibration on labelled scores.

    Trials of users who are not enrolled are excluded. Other trials without a decision count as rejected. For
    raw scores, `threshold`, `eer_threshold` and `threshold_at_fmr` are in the matcher's own units.
    `measures_used` counts the trials that were decided with their measures.
    """

    threshold: float
    not_enrolled: int
    out_of_range: int
    broken_profile: int
    skipped: dict[str, int]
    measures_used: int
    excluded_users: int
    all_users: Errors
    frr_distribution: FrrShares | None
    stability: dict[str, Agreement] | None
    groups: dict[str, Group] | None


class PooledPoint(TypedDict):
    """The pooled error rates of several systems, at the weight `alpha` on false matches."""

    alpha: float
    fmr: float
    fnmr: float
    hter: float


class PooledCurves(TypedDict):
    """The pooled curves of several systems, each without its `exclude_weakest` weakest users."""

    exclude_weakest: int
    eer: float
    det: list[PooledPoint]
    epc: list[PooledPoint]


class FrrDistribution(FrrShares):
    """The cumulative distribution of the users' false reject rates (FRRs) at `threshold`.

    `observed[i]` is the fraction of users whose held-out FRR is at most `frr[i]`. `models` has each model's
    prediction, or null if there are too few scores to fit it.
    """

    calibration_id: int
    threshold: float
    models: dict[str, ModelledShares | None]


class Evaluation(EvaluationResult):
    """The error rates, costs and curves of a stored calibration on the submitted scores.

    `fmr`, `fnmr` and `hter` count actual decisions, and `eer` comes from sweeping one threshold. Trials of
    users who are not enrolled are excluded. Other trials without a decision count as rejected.
    """

    calibration_id: int
