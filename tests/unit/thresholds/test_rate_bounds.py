"""Calibrations against synthetic populations whose true rates are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks import coverage
from scorenorm.data.profiles import Moments, Profile
from scorenorm.diagnostics import menagerie
from scorenorm.metrics import differences
from tests.support.scores import (
    ONE_PERCENT_TARGET,
    STRICT_TARGET,
    compute_true_rates,
    fit_model,
    make_development_set,
    make_synthetic_trials,
)


@pytest.mark.parametrize("wolf_share", [0.03, 0.1, 0.3])
def test_fmr_bound_holds_with_few_impostors_and_wolves(wolf_share):
    rates = [
        coverage.simulate_fmr(np.random.default_rng(seed), stats.norm(), 15, 1.5, wolf_share)
        for seed in range(60)
    ]
    assert np.mean(np.array(rates) <= 0.01) >= 0.9
    assert np.median(rates) > 0.0005


def test_fnmr_bound_holds():
    rates = [coverage.simulate_fnmr(np.random.default_rng(seed), stats.norm()) for seed in range(30)]
    assert np.mean(np.array(rates) <= 0.02) >= 0.9
    assert np.median(rates) > 0.01


@pytest.mark.parametrize("seed", range(3))
def test_client_centered_target_meets_its_share_with_three_scores_per_user(seed):
    assert 0.95 <= coverage.simulate_share_served(np.random.default_rng(seed), stats.norm(), 3) <= 0.985


@pytest.mark.parametrize("model", ["score", "empirical"])
def test_client_centered_target_without_confidence_approximates_its_share(model):
    true_users, trials, _ = make_synthetic_trials(users=500, genuine=100, impostor=20)
    target = {"kind": "client-centered", "max_frr": 0.05, "share": 0.9, "model": model, "confidence": None}
    frr = compute_true_rates(true_users, fit_model(trials, target), trials.profiles)[1]
    assert np.mean(frr <= 0.05) == pytest.approx(0.9, abs=0.04)


def test_exponential_model_targets_its_mean_fnmr():
    target = {
        "kind": "client-centered",
        "max_frr": 0.05,
        "share": 0.95,
        "model": "exponential",
        "confidence": None,
    }
    assert fit_model(make_synthetic_trials()[1], target).summary["estimates"]["fnmr"] == pytest.approx(
        0.05 / np.log(20), abs=5e-4
    )


def test_fnmr_estimate_is_not_biased_by_development_scores():
    true_users = replace(make_synthetic_trials(users=2000)[0], session_share=0)
    trials = true_users.draw_trials(np.random.default_rng(1), 2, 10)
    calibration = fit_model(trials, {"kind": "fnmr", "fnmr": 0.02, "confidence": None}, gamma=1.0)
    assert compute_true_rates(true_users, calibration, trials.profiles)[1].mean() <= 0.022
    assert calibration.summary["estimates"]["single_session_share"] == 1


@pytest.mark.parametrize("impostor_count", [0, 1, 3])
def test_fmr_target_holds_for_new_users_with_few_impostor_scores(impostor_count):
    true_users, trials, _ = make_synthetic_trials(users=1000)
    sparse_profiles = Profile(
        trials.profiles.genuine,
        true_users.draw_trials(np.random.default_rng(9), 0, impostor_count).profiles.impostor,
    )
    assert (
        compute_true_rates(true_users, fit_model(trials, ONE_PERCENT_TARGET), sparse_profiles)[0].mean()
        <= 0.01
    )


def test_guard_bounds_the_fmr_of_failed_enrolments():
    true_users, trials, _ = make_synthetic_trials(users=1000)
    genuine, impostor = trials.profiles
    failed_profiles = Profile(replace(genuine, mean=impostor.mean), impostor)
    guarded_fmr, unguarded_fmr = (
        compute_true_rates(
            true_users, fit_model(trials, STRICT_TARGET, account_fmr_factor=factor), failed_profiles
        )[0]
        for factor in (10, None)
    )
    assert guarded_fmr.mean() <= 0.012 < 0.02 < unguarded_fmr.mean()


@pytest.mark.parametrize("outlier", [-0.9, -0.4, -0.1])
def test_fmr_is_bounded_when_the_only_impostor_score_is_an_outlier(outlier):
    true_users, trials, _ = make_synthetic_trials()
    impostor_moments = Moments(
        *(np.full(trials.user_count, value) for value in (1.0, outlier, 0.0, outlier, outlier))
    )
    profiles = Profile(trials.profiles.genuine, impostor_moments)
    fmr, _ = compute_true_rates(true_users, fit_model(trials, STRICT_TARGET), profiles)
    assert fmr.mean() <= 0.015


def test_auto_method_selects_llr_and_lowers_the_fnmr_when_users_differ():
    true_users, trials, _ = make_synthetic_trials(users=400, heterogeneity=1.5)
    auto_calibration, raw_calibration = (
        fit_model(trials, ONE_PERCENT_TARGET, method=method) for method in ("auto", "raw")
    )
    assert auto_calibration.summary["method"] == "llr"
    assert len(auto_calibration.summary["comparison"]) == 9
    assert (
        compute_true_rates(true_users, auto_calibration, trials.profiles)[1].mean()
        < 0.8 * compute_true_rates(true_users, raw_calibration, trials.profiles)[1].mean()
    )


@pytest.mark.parametrize("seed", range(5))
def test_identical_users_get_the_raw_method_and_are_all_sheep(seed):
    trials = make_synthetic_trials(seed=seed, heterogeneity=0)[1]
    assert fit_model(trials, STRICT_TARGET, method="auto").summary["method"] == "raw"
    test_results = differences.compare_users(trials)
    animal_masks = menagerie.classify_users(
        trials.profiles, make_development_set(trials).population, *test_results
    )
    assert "do not differ" in menagerie.summarize_differences(*test_results)
    assert [animal for animal, mask in animal_masks.items() if mask.any()] == ["sheep"]


def test_kruskal_wallis_matches_scipy():
    rng = np.random.default_rng(0)
    group = rng.integers(6, size=200)
    values = np.round(rng.normal(group / 10))
    expected = stats.kruskal(*(values[group == group_index] for group_index in range(6)))
    result = differences.run_kruskal_wallis(group, values)
    assert (result["statistic"], result["p_value"]) == pytest.approx(tuple(expected))


def test_predicted_user_rates_correlate_with_true_rates():
    true_users, trials, _ = make_synthetic_trials(users=500, heterogeneity=1.5)
    calibration = fit_model(trials, {"kind": "eer"})
    for predicted_rates, true_rates in zip(
        calibration.model.predict_user_rates(trials.profiles),
        compute_true_rates(true_users, calibration, trials.profiles),
        strict=True,
    ):
        assert stats.spearmanr(predicted_rates, true_rates).statistic > 0.7
        assert predicted_rates.mean() == pytest.approx(true_rates.mean(), rel=0.35)


@pytest.mark.parametrize("method", ["f-norm", "z-norm", "llr"])
@pytest.mark.parametrize("jitter", [0, 0.01])
def test_fmr_is_bounded_when_all_impostor_scores_are_error_codes(method, jitter):
    true_users, trials, _ = make_synthetic_trials()
    error_code_moments = Moments(
        *(
            np.full(trials.user_count, value)
            for value in (30.0, -0.5, 29 * jitter**2, -0.5 - jitter, -0.5 + jitter)
        )
    )
    calibration = fit_model(trials, STRICT_TARGET, method=method)
    assert (
        compute_true_rates(true_users, calibration, Profile(trials.profiles.genuine, error_code_moments))[
            0
        ].mean()
        <= 0.015
    )
