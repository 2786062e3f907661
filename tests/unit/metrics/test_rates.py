"""Error curves, the EER, and confidence intervals of error rates."""

import numpy as np
import pytest
from scipy import stats

from scorenorm.data.trials import Trials
from scorenorm.errors import Invalid
from scorenorm.metrics.curves import ErrorCurve
from scorenorm.thresholds import confidence_bounds


def make_curve(genuine, impostor, seed=0):
    order = np.random.default_rng(seed).permutation(len(genuine) + len(impostor))
    return ErrorCurve(np.array([*genuine, *impostor], float)[order], order < len(genuine))


@pytest.mark.parametrize(
    ("genuine", "impostor", "expected_eer"),
    [
        ([1, 1, 2, 2], [0, 0, 1, 1], 0.25),
        ([3, 3, 3], [3, 3], 0.5),
        ([0.9, 0.8, 0.3], [0.1, 0.2, 0.4, 0.5], 7 / 24),
        ([2, 3], [0, 1], 0),
        ([0, 1], [2, 3], 1),
    ],
)
def test_eer_does_not_depend_on_row_order(genuine, impostor, expected_eer):
    assert [make_curve(genuine, impostor, seed).eer() for seed in range(10)] == pytest.approx(
        [expected_eer] * 10
    )


def test_error_curve_requires_impostor_scores():
    with pytest.raises(Invalid, match="impostor"):
        make_curve([1, 2], [])


@pytest.mark.parametrize("seed", range(20))
def test_error_curve_rates_match_direct_counts(seed):
    rng = np.random.default_rng(seed)
    genuine = rng.integers(3, 12, 30)
    impostor = rng.integers(0, 8, 40)
    curve = make_curve(genuine, impostor)
    assert not np.isin(curve.thresholds, [*genuine, *impostor]).any()
    assert curve.fmr.tolist() == [np.mean(impostor > threshold) for threshold in curve.thresholds]
    assert curve.fnmr.tolist() == [np.mean(genuine <= threshold) for threshold in curve.thresholds]
    assert curve.compute_fmr(curve.find_fmr_threshold(0.1)) == curve.fmr[curve.fmr <= 0.1].max()
    assert curve.compute_fnmr(curve.find_fnmr_threshold(0.1)) == curve.fnmr[curve.fnmr <= 0.1].max()


def test_threshold_separates_adjacent_floats():
    impostor_score = np.nextafter(1.0, 2)
    assert make_curve([np.nextafter(impostor_score, 2)], [impostor_score]).eer() == 0


def make_impostor_trials(user, probe):
    return Trials(user, np.zeros(len(user), bool), np.zeros(len(user)), probe, user.max() + 1)


def test_rate_interval_of_independent_trials_is_exact_binomial():
    is_error = np.arange(1000) < 10
    expected = stats.binomtest(10, 1000).proportion_ci()
    trials = make_impostor_trials(np.zeros(1000, int), np.full(1000, -1))
    assert confidence_bounds.compute_rate_interval(trials.impostor_trials, is_error) == pytest.approx(
        [expected.low, expected.high]
    )


def test_rate_interval_widens_when_errors_share_an_impostor_or_user():
    user, probe = np.divmod(np.arange(200 * 200), 200)
    trials = make_impostor_trials(user, probe)
    unclustered_bound = confidence_bounds.compute_rate_interval(trials.impostor_trials, user == probe)[1]
    assert (
        confidence_bounds.compute_rate_interval(trials.impostor_trials, probe == 0)[1] > 2 * unclustered_bound
    )
    assert (
        confidence_bounds.compute_rate_interval(trials.impostor_trials, user == 0)[1] > 2 * unclustered_bound
    )
