"""The distribution of the users' individual false reject rates (FRR), and client-centered thresholds.

Section and equation numbers refer to Elenius and Blomberg, "Characteristics of a Low Reject Mode Speaker
Verification System", ICSLP 2002. A client-centered threshold (section 2.3) satisfies

    P(FRR ≤ max_frr) ≥ share

where P is the fraction of users. There are three estimates of P(FRR ≤ x):

- the score model (eqs. 1 and 3): `ScoreModel`;
- the exponential model (section 2.2): `compute_exponential_shares` and `compute_exponential_mean_frr`;
- the observed distribution (eq. 2): `compute_observed_shares` and `find_empirical_threshold`.

A user's *maximum threshold* is the one above which their FRR exceeds x. A client-centered threshold is
therefore the (1 - share) quantile of the maximum thresholds for x = max_frr.
"""

import math
from collections.abc import Iterator

import numpy as np
lazy from scipy import special

from scorenorm.data.numeric import BoolArray, FloatArray, IndexArray, create_seeded_rng
from scorenorm.errors import make_too_little_data_error
from scorenorm.formatting import format_percent
from scorenorm.metrics.curves import RATE_TOLERANCE
from scorenorm.metrics.heldout import HeldOutScores
from scorenorm.schemas.evaluations import FrrShares, ModelledShares
from scorenorm.scoring.population import Prior, compute_min_variance, estimate_design_effect
from scorenorm.thresholds import confidence_bounds

# The values of x at which P(FRR ≤ x) is reported.
FRR_GRID = np.arange(201) / 200
# Fewer users are too few to estimate the variation between users.
MIN_USER_COUNT = 10
# Leaves 10 replicates beyond a 95% confidence bound.
BOOTSTRAP_REPLICATE_COUNT = 200
# Leaves 200 simulated users beyond a `share` of 95%.
SIMULATED_USER_COUNT = 4_000
MAX_BOOTSTRAP_SAMPLE_SIZE = 5 * SIMULATED_USER_COUNT


class ScoreModel:
    """The score-based model of the FRR distribution (section 2.1).

    User i's genuine scores S are Gaussian, with mean m_i and standard deviation σ_i. At the threshold th,

        FRR_i = P(S ≤ th | c_i) = Φ((th - m_i) / σ_i)                       (eq. 1)

    where Φ is the standard normal CDF. Over the population, m and σ have the densities f_M and f_Σ:

        P(FRR ≤ x) = ∬ f_M(m) f_Σ(σ) dm dσ, over {(m, σ): FRR(m, σ) ≤ x}    (eq. 3)

    Eq. 3 is integrated by Monte Carlo simulation. By eq. 1, a simulated user has FRR ≤ x as long as th is
    below their maximum threshold, m + σ Φ⁻¹(x).

    The paper fits Gaussian f_M and f_Σ to the users' sample means and standard deviations. With few scores
    per user, these vary mostly by sampling noise. Here m and σ are drawn from each user's posterior instead:
    m is Gaussian, and σ² is scaled inverse χ².
    """

    def __init__(self, held_out: HeldOutScores) -> None:
        trials = held_out.trials
        self._moments = trials.profiles.genuine
        self._users = np.flatnonzero(self._moments.n > 0)
        usable_user_count = int(np.count_nonzero(self._moments.m2 > 0))
        if usable_user_count < MIN_USER_COUNT:
            raise make_too_little_data_error(
                f"The score model needs at least {MIN_USER_COUNT} users with two or more different genuine "
                f"scores, and there are {usable_user_count}. Add more, or use the exponential model."
            )
        self._held_out = held_out
        self._failed_counts = np.bincount(held_out.failed_users, minlength=trials.user_count)
        self._design_effect = estimate_design_effect(trials, genuine=True)
        self._min_variance = compute_min_variance(float(trials.score.std()))
        user_indices = trials.user[trials.genuine]
        deviations = trials.score[trials.genuine] - self._moments.mean[user_indices]
        self._cubed_deviation_sums = np.bincount(user_indices, deviations**3, trials.user_count)

    def find_threshold(self, max_frr: float, share: float, confidence: float | None) -> float:
        """Return the threshold at which P(FRR ≤ `max_frr`) = `share` in eq. 3.

        The result is the lower `confidence` bound of a bootstrap over users, or its median if that is None.
        """
        rng = create_seeded_rng()
        sample_size = min(len(self._users), MAX_BOOTSTRAP_SAMPLE_SIZE)
        thresholds = []
        for _ in range(BOOTSTRAP_REPLICATE_COUNT):
            users = rng.choice(self._users, sample_size)
            max_thresholds = next(self._simulate_max_thresholds(users, [max_frr], rng))
            thresholds.append(np.quantile(max_thresholds, 1 - share, method="lower"))
        return float(np.quantile(thresholds, 1 - (confidence or 0.5), method="lower"))

    def predict_shares(self, threshold: float) -> FloatArray:
        """Return P(FRR ≤ x) at `threshold` by eq. 3, for each x in `FRR_GRID`."""
        frrs = np.clip(FRR_GRID, 1e-9, 1 - 1e-9).tolist()  # Φ⁻¹ is infinite at 0 and 1.
        shares = [
            np.mean(max_thresholds > threshold)
            for max_thresholds in self._simulate_max_thresholds(self._users, frrs, create_seeded_rng())
        ]
        # A CDF never decreases, and ends at 1.
        return np.maximum.accumulate(np.r_[shares[:-1], 1.0])

    def _simulate_max_thresholds(
        self, users: IndexArray, frrs: list[float], rng: np.random.Generator
    ) -> Iterator[FloatArray]:
        """Simulate a population from `users`, and yield its maximum thresholds for each of `frrs`.

        The thresholds are normalized. A user whose FRR is too high at any threshold, because of failed
        comparisons or the account guard, gets -inf.
        """
        prior = Prior.fit(self._moments.take(users), self._design_effect, self._min_variance)
        skewness = self._estimate_skewness(users, prior)

        # Draw (m, σ) for eq. 3.
        simulated_users = rng.choice(users, SIMULATED_USER_COUNT)
        posterior_mean, mean_variance, variance, dof = prior.compute_posterior(
            self._moments.take(simulated_users)
        )
        mean = rng.normal(posterior_mean, np.sqrt(mean_variance))
        std = np.sqrt(variance * np.maximum(dof - 2, 1) / rng.chisquare(dof))

        normalization = self._held_out.user_normalization.take(simulated_users)
        guard = self._held_out.guard
        guard_floor = guard.compute_floor(normalization) if guard else -np.inf
        failed_count = float(self._failed_counts[users].sum())
        failure_rate = failed_count / (failed_count + float(self._moments.n[users].sum()))
        for frr in frrs:
            if frr <= failure_rate:
                yield np.full(len(simulated_users), -np.inf)
                continue
            # Solve eq. 1 for th, with failed comparisons: frr = failure_rate + (1 - failure_rate) Φ(z).
            z = special.ndtri((frr - failure_rate) / (1 - failure_rate))
            if z < 0:
                # The Cornish-Fisher correction for skewness, applied only if it lowers the threshold.
                z += min(skewness * (z * z - 1) / 6, 0)
            max_thresholds = normalization.normalize(mean + std * z)
            yield np.where(max_thresholds > guard_floor, max_thresholds, -np.inf)

    def _estimate_skewness(self, users: IndexArray, prior: Prior) -> float:
        """Return the pooled within-user skewness of the genuine scores, clipped to [-2, 2]."""
        score_counts = self._moments.n[users]
        # The expected sum of n cubed deviations is (n - 1)(n - 2) / n times the third central moment.
        weight = float(np.sum((score_counts - 1) * (score_counts - 2) / score_counts))
        if not weight:
            return 0.0
        third_moment = self._cubed_deviation_sums[users].sum() / weight
        return float(np.clip(third_moment / prior.within_variance**1.5, -2, 2))


def compute_exponential_shares(mean_frr: float) -> FloatArray:
    """Return P(FRR ≤ x) under the exponential model (section 2.2), for each x in `FRR_GRID`.

    The users' FRRs are exponentially distributed. The paper has no numbered equation for this model:

        P(FRR ≤ x) = 1 - exp(-x / mean_frr)
    """
    if not mean_frr:
        return np.ones(len(FRR_GRID))
    return -np.expm1(-FRR_GRID / mean_frr)


def compute_exponential_mean_frr(max_frr: float, share: float) -> float:
    """Return the mean FRR at which the exponential model gives P(FRR ≤ `max_frr`) = `share` (section 2.3).

        mean_frr = -max_frr / ln(1 - share)

    The result is capped at 0.999, so that it is a valid target rate.
    """
    return min(-max_frr / math.log1p(-share), 0.999)


def find_empirical_threshold(
    held_out: HeldOutScores, max_frr: float, share: float, confidence: float | None
) -> float:
    """Return the score below which a threshold gives P(FRR ≤ `max_frr`) ≥ `share`, by counting users.

    This is the paper's approach without a model (section 3), which applies eq. 2 to the observed FRRs. With
    a `confidence`, `share` gets a binomial bound, and each user's maximum threshold is a median-unbiased
    order statistic of their scores. Raise `Invalid` if there are too few users, or too few scores per user.
    """
    user_indices = held_out.genuine_attempts.user
    scores = held_out.select_genuine_attempts(held_out.guarded_scores, -np.inf)
    score_counts = np.bincount(user_indices)
    score_counts = score_counts[score_counts > 0]
    user_count = len(score_counts)
    min_user_count = confidence_bounds.count_required_trials(1 - share, confidence)
    if user_count < min_user_count:
        raise make_too_little_data_error(
            f"Counting a share of {format_percent(share)} needs at least {min_user_count:,} users with "
            f"genuine scores, and there are {user_count:,}. Enrol {min_user_count - user_count:,} more, or "
            "use the score model."
        )
    if confidence is not None and np.median(score_counts) * max_frr < 1 - RATE_TOLERANCE:
        min_score_count = confidence_bounds.count_required_trials(max_frr, None)
        raise make_too_little_data_error(
            f"Measuring a false reject rate of {format_percent(max_frr)} needs {min_score_count:,} genuine "
            f"scores per user, and the median is {np.median(score_counts):g}. Add more, or use the score "
            "model."
        )
    if confidence is None:
        max_reject_counts = score_counts * max_frr
        max_exceeding_share = 1 - share
    else:
        # Just below the k-th lowest of n scores, the median true rate is (k - 1/3) / (n + 1/3).
        max_reject_counts = np.maximum((score_counts + 1 / 3) * max_frr - 2 / 3, 0)
        sampling_error = confidence_bounds.SamplingError(user_count, 0.0, confidence)
        max_exceeding_share = sampling_error.find_max_observed_rate(1 - share) or 0.0

    # A user's maximum threshold is the lowest of their scores that has to be accepted.
    ranks = np.minimum((max_reject_counts + RATE_TOLERANCE).astype(int), score_counts - 1)
    scores_by_user = scores[np.lexsort((scores, user_indices))]
    start_indices = np.cumsum(score_counts) - score_counts
    max_thresholds = np.sort(scores_by_user[start_indices + ranks])
    max_exceeding_count = int(max_exceeding_share * user_count + RATE_TOLERANCE)
    return float(max_thresholds[min(max_exceeding_count, user_count - 1)])


def compute_observed_shares(user_indices: IndexArray, is_rejected: BoolArray) -> FrrShares:
    """Return the observed P(FRR ≤ x) for each x in `FRR_GRID`, from arrays with a row per genuine trial.

        P(FRR ≤ x) = Σ p(c_i), over {i: FRR_i ≤ x}    (eq. 2)

    Every user c_i has the same weight p(c_i), whatever their number of trials.
    """
    trial_counts = np.bincount(user_indices)
    reject_counts = np.bincount(user_indices, is_rejected)
    has_trials = trial_counts > 0
    user_frrs = np.sort(reject_counts[has_trials] / trial_counts[has_trials])
    shares = np.searchsorted(user_frrs, FRR_GRID + RATE_TOLERANCE) / len(user_frrs)
    return {
        "users": len(user_frrs),
        "mean_frr": float(user_frrs.mean()),
        "frr": FRR_GRID.tolist(),
        "observed": shares.tolist(),
    }


def compute_modelled_shares(
    held_out: HeldOutScores, threshold: float, observed_shares: FrrShares
) -> dict[str, ModelledShares | None]:
    """Return each model's P(FRR ≤ x) at `threshold`, with its RMS error against the observed (section 4.1).

    The score model's entry is None if there are too few users to fit it.
    """

    def compare_with_observed(shares: FloatArray) -> ModelledShares:
        # The paper integrates the error over x, so the step at x = 0 has no weight.
        errors = (shares - observed_shares["observed"])[1:]
        return {"share": shares.tolist(), "rms_error": float(np.sqrt(np.mean(errors**2)))}

    score_model_shares = None
    if np.count_nonzero(held_out.trials.profiles.genuine.m2 > 0) >= MIN_USER_COUNT:
        score_model_shares = compare_with_observed(ScoreModel(held_out).predict_shares(threshold))
    return {
        "score": score_model_shares,
        "exponential": compare_with_observed(compute_exponential_shares(observed_shares["mean_frr"])),
    }
