"""Outliers, constant templates, error codes and rounding neither raise the FMR nor lock out valid users."""

import numpy as np
import pytest

from scorenorm import options
from scorenorm.data.matchers import MatcherSettings
from scorenorm.diagnostics import criteria
from scorenorm.errors import Invalid
from scorenorm.scoring.faults import DEAD_TEMPLATE, OUTSIDE_RANGE, TOO_GOOD, WILD_SCORES
from scorenorm.scoring.methods import METHODS
from tests.support.scores import (
    FIXED_TARGET,
    HIGHER_SETTINGS,
    ONE_PERCENT_TARGET,
    STRICT_TARGET,
    TrialScoreSource,
    append_scores,
    compute_true_rates,
    decide_scores,
    fit_model,
    make_development_set,
    make_synthetic_trials,
)

TRUE_USERS, TRIALS, EVAL_TRIALS = make_synthetic_trials(impostor=30)
LOWER_SETTINGS = MatcherSettings(direction="lower")
DECLARED_RANGE_SETTINGS = MatcherSettings(direction="higher", score_range=(-1e6, 1e6))
ACCEPT = -1
SCORE_GRID = np.linspace(-0.5, 1.5, 201)


def compute_outcomes(model, trials, user, scores, settings=HIGHER_SETTINGS):
    """Return `ACCEPT` or the fault code of each attempt, with the users' profiles built from `trials`."""
    profiles = model.normalizer.outlier_limits.load_inlier_profiles(TrialScoreSource(trials, settings))
    user, scores = np.broadcast_arrays(np.atleast_1d(user), scores)
    decisions = decide_scores(model, profiles.take(user), scores.astype(float), settings)
    return np.where(decisions.accepted, ACCEPT, decisions.fault)


def compute_grid_outcomes(model, trials, settings):
    """Return the outcome of every score in `SCORE_GRID` for every user."""
    return compute_outcomes(
        model,
        trials,
        np.arange(trials.user_count).repeat(len(SCORE_GRID)),
        np.tile(SCORE_GRID, trials.user_count),
        settings,
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("settings", [HIGHER_SETTINGS, DECLARED_RANGE_SETTINGS], ids=["learnt", "declared"])
def test_adding_outliers_never_turns_a_rejection_into_an_acceptance(method, settings):
    rng = np.random.default_rng(0)
    # Some users lack a label, or have no scores at all.
    sparse_trials = TRIALS.take(~np.where(TRIALS.genuine, TRIALS.user % 10 == 0, TRIALS.user % 4 == 0))
    model = fit_model(sparse_trials, STRICT_TARGET, settings, method=method).model
    accepted_before = compute_grid_outcomes(model, sparse_trials, settings) == ACCEPT
    for outlier_count in (1, 30, 3000):
        outliers = rng.choice([-1, 1], outlier_count) * 10 ** rng.uniform(0.5, 5, outlier_count)
        corrupted_trials = append_scores(
            sparse_trials,
            rng.integers(sparse_trials.user_count, size=outlier_count),
            rng.random(outlier_count) < 0.5,
            outliers,
        )
        accepted_after = compute_grid_outcomes(model, corrupted_trials, settings) == ACCEPT
        assert not (accepted_after & ~accepted_before).any()
        assert outlier_count > 30 or accepted_after.sum() > 0.9 * accepted_before.sum()


@pytest.mark.parametrize("error_code", [-9999, -3, 1.6, 9999])
@pytest.mark.parametrize("genuine", [True, False])
def test_outliers_do_not_change_the_thresholds_of_an_fmr_target(error_code, genuine):
    corrupted_trials = append_scores(TRIALS, np.arange(0, 200, 2), genuine, error_code)
    clean_model, model = (fit_model(trials, STRICT_TARGET).model for trials in (TRIALS, corrupted_trials))
    assert (model.scorer, model.decision_rule) == (clean_model.scorer, clean_model.decision_rule)
    assert np.array_equal(
        *(compute_grid_outcomes(model, trials, HIGHER_SETTINGS) for trials in (TRIALS, corrupted_trials))
    )


@pytest.mark.parametrize("method", ["f-norm", "z-norm", "z-shift", "llr"])
@pytest.mark.parametrize("genuine", [True, False])
def test_guard_bounds_the_fmr_of_a_user_with_an_undetected_outlier(method, genuine):
    corrupted_trials = append_scores(TRIALS, 0, genuine, -0.9)
    assert (
        compute_true_rates(
            TRUE_USERS, fit_model(TRIALS, STRICT_TARGET, method=method), corrupted_trials.profiles
        )[0][0]
        <= 0.02
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("scores", "expected_fault"),
    [
        (np.full(len(TRIALS), 0.1), DEAD_TEMPLATE),
        (np.full(len(TRIALS), 1.0), DEAD_TEMPLATE),
        (np.where(TRIALS.genuine, TRIALS.score, -9999), DEAD_TEMPLATE),
        (np.where(TRIALS.genuine, TRIALS.score, TRIALS.score + 2), WILD_SCORES),
        (TRIALS.score + 2, WILD_SCORES),
    ],
)
def test_broken_profile_rejects_every_score(method, scores, expected_fault):
    corrupted_trials = TRIALS.with_scores(np.where(TRIALS.user == 7, scores, TRIALS.score))
    for trials in (TRIALS, corrupted_trials):
        model = fit_model(trials, STRICT_TARGET, method=method).model
        assert set(compute_outcomes(model, corrupted_trials, 7, np.r_[SCORE_GRID, 2.5])) == {expected_fault}
    development_set = make_development_set(corrupted_trials)
    assert np.flatnonzero(development_set.is_broken).tolist() == [7]
    assert np.isnan(
        criteria.compute_ratios(
            options.DEFAULT_CRITERION, development_set.profiles, development_set.population, 0.5
        )[7]
    )


def test_high_impostor_outlier_breaks_the_profile_only_with_a_declared_range():
    model = fit_model(TRIALS, STRICT_TARGET).model
    corrupted_trials = append_scores(TRIALS, 7, False, 5)
    assert compute_outcomes(model, corrupted_trials, 7, [0.9, 5]).tolist() == [ACCEPT, TOO_GOOD]
    assert (
        compute_outcomes(model, corrupted_trials, 7, [0.9, 5], DECLARED_RANGE_SETTINGS).tolist()
        == [WILD_SCORES] * 2
    )
    assert compute_outcomes(model, corrupted_trials, 8, [0.9, 5, 2e6], DECLARED_RANGE_SETTINGS).tolist() == [
        ACCEPT,
        ACCEPT,
        OUTSIDE_RANGE,
    ]


def test_calibration_fails_when_many_profiles_are_broken():
    with pytest.raises(Invalid, match="40 of 200 users"):
        fit_model(TRIALS.with_scores(np.where(TRIALS.user % 5, TRIALS.score, -9999)), ONE_PERCENT_TARGET)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("user_count", [3, 30, 1000])
def test_upper_score_limit_allows_real_scores_and_rejects_error_codes(seed, user_count):
    _, trials, eval_trials = make_synthetic_trials(users=user_count, impostor=20, seed=seed)
    model = fit_model(trials, FIXED_TARGET).model
    assert np.mean(compute_outcomes(model, trials, eval_trials.user, eval_trials.score) == TOO_GOOD) <= 1e-4
    assert set(compute_outcomes(model, trials, 0, [1e9, 255, 3 if user_count == 3 else 1.6])) == {TOO_GOOD}


def test_upper_score_limit_is_learnt_from_two_scores():
    trials = append_scores(TRIALS.take(slice(0)), 0, [True, False], [0.9, 0.1])
    assert compute_outcomes(fit_model(trials, FIXED_TARGET).model, trials, 0, [1, 2, 255]).tolist() == [
        ACCEPT,
        ACCEPT,
        TOO_GOOD,
    ]


@pytest.mark.parametrize("negative_scores", [[], [-1], [-1, -2, -1], [-2e-16, -1e-7, -1]])
def test_negative_distance_is_an_error_code_unless_within_rounding_error(negative_scores):
    distances = np.abs(100 * (0.8 - TRIALS.score))
    trials = append_scores(TRIALS.with_scores(distances), 0, True, np.array(negative_scores))
    model = fit_model(trials, ONE_PERCENT_TARGET, LOWER_SETTINGS).model
    assert (
        compute_outcomes(model, trials, 0, [-1, -0.01, -1e-7, 0], LOWER_SETTINGS).tolist()
        == [TOO_GOOD] * 2 + [ACCEPT] * 2
    )
    assert model.normalizer.outlier_limits.is_outlier(-trials.score).sum() == sum(
        score <= -1 for score in negative_scores
    )


def test_negative_distances_are_valid_when_the_distribution_crosses_zero():
    trials = TRIALS.with_scores(0.9 - TRIALS.score)
    assert compute_outcomes(
        fit_model(trials, ONE_PERCENT_TARGET, LOWER_SETTINGS).model, trials, 0, -0.05, LOWER_SETTINGS
    ) == [ACCEPT]


@pytest.mark.parametrize(
    ("settings", "rounded_scores", "outside_scores"),
    [
        ({"transform": "atanh"}, [1.0000001, -1.0000002], [1.001]),
        ({"transform": "log"}, [-2e-16], [-0.001]),
        ({"score_range": (0, 1e15)}, [-2e-16], [-1]),
        ({"score_range": (0, 1e-8)}, [-1e-20], [-1e-9, 2e-8]),
        ({"score_range": (0, 100)}, [100.00001], [100.01]),
    ],
)
def test_score_range_tolerates_only_rounding_error(settings, rounded_scores, outside_scores):
    settings = MatcherSettings(direction="higher", **settings)
    assert not settings.is_outside_range(np.array(rounded_scores)).any()
    assert settings.is_outside_range(np.array(outside_scores)).all()


def make_log_scale_scores(trials, direction, zero_share):
    """Return distances near 0, or likelihoods of about 1e-30 whose lowest `zero_share` are exactly 0."""
    if direction == "lower":
        return np.round(np.abs(0.8 - trials.score), 2)
    return np.where(trials.score < np.quantile(trials.score, zero_share), 0, np.exp(40 * trials.score - 90))


@pytest.mark.parametrize(("direction", "zero_share"), [("higher", 0), ("higher", 0.02), ("lower", 0.02)])
def test_log_transform_separates_tiny_scores_and_handles_zeros(direction, zero_share):
    settings = MatcherSettings(direction=direction, transform="log")
    trials = TRIALS.with_scores(make_log_scale_scores(TRIALS, direction, zero_share))
    calibration = fit_model(trials, ONE_PERCENT_TARGET, settings, method="llr")
    assert not calibration.model.normalizer.outlier_limits.has_outliers(
        TrialScoreSource(trials, settings).profiles
    ).any()
    is_accepted = (
        compute_outcomes(
            calibration.model,
            trials,
            EVAL_TRIALS.user,
            make_log_scale_scores(EVAL_TRIALS, direction, zero_share),
            settings,
        )
        == ACCEPT
    )
    assert is_accepted[~EVAL_TRIALS.genuine].mean() <= 0.01
    assert is_accepted[EVAL_TRIALS.genuine].mean() >= 0.9
    assert (compute_outcomes(calibration.model, trials, 0, 0, settings) == ACCEPT) == (direction == "lower")


def test_logit_transform_accepts_a_probability_of_one():
    settings = MatcherSettings(direction="higher", transform="logit")
    trials = TRIALS.with_scores(np.round(settings.to_raw_score(20 * TRIALS.score - 10), 3))
    model = fit_model(trials, ONE_PERCENT_TARGET, settings).model
    assert set(compute_outcomes(model, trials, np.arange(200), 1, settings)) == {ACCEPT}


@pytest.mark.parametrize("target", [ONE_PERCENT_TARGET, {"kind": "eer"}, FIXED_TARGET])
@pytest.mark.parametrize("genuine_count", [1, 10])
@pytest.mark.parametrize("noise", [0, 1e-7])
def test_calibration_fails_when_genuine_scores_are_self_matches(target, genuine_count, noise):
    trials = make_synthetic_trials(genuine=genuine_count)[1]
    with pytest.raises(Invalid, match="compared with itself"):
        fit_model(
            trials.with_scores(np.where(trials.genuine, 1 - noise * trials.score, trials.score)), target
        )


def test_fixed_target_allows_constant_genuine_scores():
    trials = TRIALS.with_scores(np.where(TRIALS.genuine, 0.9, TRIALS.score))
    assert compute_outcomes(fit_model(trials, FIXED_TARGET).model, trials, 0, 0.9) == [ACCEPT]


@pytest.mark.parametrize("error_code", [-9999, 1.6, 9999])
@pytest.mark.parametrize("share", [0.3, 0.9])
@pytest.mark.parametrize("genuine", [True, False])
def test_error_code_is_an_outlier_at_any_frequency(error_code, share, genuine):
    has_error_code = (TRIALS.genuine == genuine) & (np.random.default_rng(0).random(len(TRIALS)) < share)
    corrupted_trials = TRIALS.with_scores(np.where(has_error_code, error_code, TRIALS.score))
    assert np.array_equal(
        make_development_set(corrupted_trials).population.outlier_limits.is_outlier(corrupted_trials.score),
        has_error_code,
    )
