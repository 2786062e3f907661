"""Each rule that widens a confidence margin or raises a threshold, tested on the case that requires it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks import coverage
from scorenorm.data.trials import Trials
from scorenorm.errors import Invalid
from scorenorm.scoring.methods import METHODS
from scorenorm.thresholds import confidence_bounds, frr_models
from tests.support.scores import (
    ONE_PERCENT_TARGET,
    STRICT_TARGET,
    append_scores,
    compute_true_rates,
    fit_model,
    make_development_set,
    make_synthetic_trials,
)


def make_impostor_trials(impostor_count, trial_count=10_000):
    index = np.arange(trial_count)
    return Trials(
        index // impostor_count,
        np.zeros(trial_count, bool),
        np.zeros(trial_count),
        index % impostor_count,
        trial_count // impostor_count,
    )


@pytest.mark.parametrize("impostor_count", [1, 2, 5, 30])
def test_zero_error_upper_bound_accounts_for_few_impostors(impostor_count):
    trials = make_impostor_trials(impostor_count, 9_000)
    zero_error_bound, one_error_bound, two_error_bound = (
        confidence_bounds.compute_rate_interval(trials.impostor_trials, np.arange(9_000) < error_count)[1]
        for error_count in range(3)
    )
    assert one_error_bound / 2 < zero_error_bound <= one_error_bound <= two_error_bound


@pytest.mark.parametrize("extra_sources", [[], [-1], [2], [-1] * 50], ids=len)
def test_calibration_with_two_impostors_fails_despite_extra_rows(extra_sources):
    trials = make_synthetic_trials()[1]
    two_impostor_trials = replace(trials, source=np.where(trials.genuine, trials.source, trials.source % 2))
    with pytest.raises(Invalid, match="only 2 `probe_id`"):
        fit_model(
            append_scores(
                two_impostor_trials, 0, False, np.full(len(extra_sources), 0.3), np.array(extra_sources, int)
            ),
            ONE_PERCENT_TARGET,
        )


def test_threshold_exceeds_the_highest_impostor_score_with_few_effective_trials():
    trials = make_synthetic_trials(users=100)[0].draw_trials(
        np.random.default_rng(0), 10, 40, distinct_impostor_count=5
    )
    threshold = fit_model(trials, STRICT_TARGET, method="raw").summary["threshold"]
    assert threshold > trials.score[~trials.genuine].max() + 0.03


def test_posterior_discounts_scores_from_the_same_session():
    true_users = replace(make_synthetic_trials(users=1000, heterogeneity=0.3)[0], session_share=0.8)
    trials = true_users.draw_trials(np.random.default_rng(0), 10, 5)
    prior = make_development_set(trials).population.genuine
    mean, mean_variance, *_ = prior.compute_posterior(trials.profiles.genuine)
    assert np.mean((mean - true_users.genuine_mean) ** 2) < 0.6 * np.var(
        trials.profiles.genuine.mean - true_users.genuine_mean
    )
    assert mean_variance.mean() > 0


def test_skew_correction_meets_the_target_share_with_a_long_lower_tail(monkeypatch):
    def compute_share_within_max_frr():
        simulation = coverage.SimulatedPopulation(
            np.random.default_rng(0), stats.gamma(2, loc=-(2**0.5), scale=0.5**0.5), 1000
        )
        target = {"kind": "client-centered", "max_frr": 0.01, "share": 0.9, "model": "score"}
        return np.mean(simulation.compute_true_frrs(simulation.calibrate_thresholds(target, 30, 10)) <= 0.01)

    assert compute_share_within_max_frr() >= 0.9
    monkeypatch.setattr(frr_models.ScoreModel, "_estimate_skewness", lambda *_: 0.0)
    assert compute_share_within_max_frr() < 0.9


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("mean_shift", "std_factor", "impostor_count"), [(0.1, 1, 50), (0.3, 1, 50), (0.2, 1, 5), (0, 2, 50)]
)
def test_guard_keeps_the_fmr_of_lambs_within_budget(method, mean_shift, std_factor, impostor_count):
    true_users, trials, _ = make_synthetic_trials(users=1000, heterogeneity=0.3)
    lambs = replace(
        true_users,
        impostor_mean=true_users.impostor_mean + mean_shift,
        impostor_std=true_users.impostor_std * std_factor,
    )
    profiles = lambs.draw_trials(np.random.default_rng(1), 10, impostor_count).profiles
    assert (
        compute_true_rates(lambs, fit_model(trials, STRICT_TARGET, method=method), profiles)[0].mean()
        <= 0.016
    )


def test_auto_method_reports_each_candidates_error_and_explains_its_choice():
    trials = make_synthetic_trials(users=100)[0].draw_trials(
        np.random.default_rng(5), 10, 40, distinct_impostor_count=12
    )
    summary = fit_model(trials, ONE_PERCENT_TARGET, method="auto").summary
    for candidate in summary["comparison"]:
        calibration = fit_model(
            trials, ONE_PERCENT_TARGET, method=candidate["method"], gamma=candidate["gamma"] or 0.0
        )
        assert candidate["error"] == pytest.approx(calibration.summary["estimates"]["fnmr"])
    best_candidate = min(summary["comparison"], key=lambda candidate: candidate["error"])
    assert best_candidate["error"] < summary["estimates"]["fnmr"]
    assert f"although `{best_candidate['method']}` shows" in summary["notes"][0]
