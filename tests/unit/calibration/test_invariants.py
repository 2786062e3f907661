"""Invariants that hold for every method and every target."""

from dataclasses import astuple

import numpy as np
import pytest

from scorenorm.data.profiles import Profile
from scorenorm.metrics import heldout
from scorenorm.scoring.methods import METHODS
from scorenorm.scoring.normalization import IDENTITY_TRANSFORM, Normalizer
from tests.support.scores import (
    ONE_PERCENT_TARGET,
    compute_acceptances,
    decide_scores,
    fit_model,
    for_each_target,
    make_development_set,
    make_synthetic_trials,
)

for_each_method = pytest.mark.parametrize("method", METHODS)
_, TRIALS, EVAL_TRIALS = make_synthetic_trials(users=60, heterogeneity=1.5)


@pytest.mark.parametrize("method", [*METHODS, "auto"])
@for_each_target
def test_calibration_does_not_depend_on_row_order(method, target):
    shuffled_trials = TRIALS.take(np.random.default_rng(1).permutation(len(TRIALS)))
    original_calibration, shuffled_calibration = (
        fit_model(trials, target, method=method) for trials in (TRIALS, shuffled_trials)
    )
    assert original_calibration.summary["method"] == shuffled_calibration.summary["method"]
    assert original_calibration.summary["threshold"] == pytest.approx(
        shuffled_calibration.summary["threshold"]
    )
    assert (
        original_calibration.summary["estimates"]["false_matches"]
        == shuffled_calibration.summary["estimates"]["false_matches"]
    )


@for_each_method
@for_each_target
def test_decisions_are_invariant_to_score_shift_and_scale(method, target):
    scaled_trials, scaled_eval_trials = (
        trials.with_scores(1000 + 64 * trials.score) for trials in (TRIALS, EVAL_TRIALS)
    )
    accepted_before = compute_acceptances(
        fit_model(TRIALS, target, method=method), TRIALS.profiles, EVAL_TRIALS
    )
    accepted_after = compute_acceptances(
        fit_model(scaled_trials, target, method=method), scaled_trials.profiles, scaled_eval_trials
    )
    assert 0 < accepted_before.mean() < 1
    assert np.count_nonzero(accepted_before != accepted_after) <= 1  # A score may equal a raw threshold.


@for_each_method
def test_fmr_target_holds_with_tied_scores(method):
    rounded_trials = TRIALS.with_scores(np.round(TRIALS.score * 10))
    calibration = fit_model(rounded_trials, ONE_PERCENT_TARGET | {"confidence": None}, method=method)
    assert calibration.summary["estimates"]["fmr"] <= 0.01


@for_each_method
def test_normalization_is_strictly_increasing(method):
    model = fit_model(TRIALS, ONE_PERCENT_TARGET, method=method).model
    inverted_profiles = Profile(TRIALS.profiles.impostor, TRIALS.profiles.genuine)
    for profiles in (TRIALS.profiles, inverted_profiles):
        assert np.all(model.normalizer.compute_normalization(profiles).scale > 0)


@for_each_method
def test_scalar_and_array_decisions_are_identical(method):
    model = fit_model(TRIALS, ONE_PERCENT_TARGET, method=method).model
    profiles = TRIALS.take(slice(300)).profiles
    array_decisions = decide_scores(model, profiles, np.full(TRIALS.user_count, 0.55))
    for user in range(TRIALS.user_count):
        scalar_decision = decide_scores(model, profiles.get_user(user), 0.55)
        assert astuple(scalar_decision) == tuple(column[user] for column in astuple(array_decisions))


@pytest.mark.parametrize("seed", range(5))
def test_merged_profiles_do_not_depend_on_the_batch_split(seed):
    batch_indices = np.random.default_rng(seed).integers(40, size=len(TRIALS))
    merged_profiles = TRIALS.take(batch_indices == 0).profiles
    for batch_index in range(1, 40):
        merged_profiles = merged_profiles.merge(TRIALS.take(batch_indices == batch_index).profiles)
    np.testing.assert_allclose(merged_profiles.columns, TRIALS.profiles.columns, rtol=1e-10)


@for_each_method
def test_leave_one_out_equals_recomputing_without_the_session_or_impostor(method):
    normalizer = Normalizer(method, 0.5, make_development_set(TRIALS).population, IDENTITY_TRANSFORM)
    held_out_scores = heldout.normalize_leave_one_out(TRIALS, normalizer)
    for index in range(0, len(TRIALS), 97):
        match_masks = [column == column[index] for column in (TRIALS.user, TRIALS.genuine, TRIALS.source)]
        remaining_profile = TRIALS.take(~np.all(match_masks, axis=0)).profiles.get_user(TRIALS.user[index])
        assert held_out_scores.normalized[index] == pytest.approx(
            normalizer.compute_normalization(remaining_profile).normalize(TRIALS.score[index])
        )
