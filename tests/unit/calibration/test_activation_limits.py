"""A calibration that would lock users out reports the cause, and advice matches a user's error type."""

import numpy as np
import pytest

from scorenorm.diagnostics.advice import assess_risk
from scorenorm.metrics.risk import RiskModel
from tests.support.scores import (
    ONE_PERCENT_TARGET,
    STRICT_TARGET,
    append_scores,
    fit_model,
    make_development_set,
    make_synthetic_trials,
)

TRUE_USERS, TRIALS, _ = make_synthetic_trials()


def test_lockout_message_reports_mislabelled_scores():
    genuine_trials = TRIALS.take(np.flatnonzero(TRIALS.genuine)[:60])
    lockout = fit_model(
        append_scores(TRIALS, genuine_trials.user, False, genuine_trials.score), STRICT_TARGET, method="raw"
    ).summary["lockout"]
    assert "mislabelled" in lockout


def test_lockout_message_reports_too_few_impostors():
    trials = make_synthetic_trials(users=12)[0].draw_trials(
        np.random.default_rng(0), 5, 26, distinct_impostor_count=3
    )
    trials = trials.with_scores(trials.score - 0.15 * trials.genuine)
    assert "more impostors" in fit_model(trials, ONE_PERCENT_TARGET).summary["lockout"]


def test_lockout_message_suggests_a_method_without_lockout():
    # Each user's scores have a different offset, so no single raw threshold fits all users.
    trials = TRIALS.with_scores(TRIALS.score + TRIALS.user / 100)
    lockout = fit_model(trials, ONE_PERCENT_TARGET, method="raw").summary["lockout"]
    method = lockout.split("--method ")[1].split(")")[0]
    assert fit_model(trials, ONE_PERCENT_TARGET, method=method).summary["lockout"] is None


@pytest.mark.parametrize(
    ("system_rates", "user_rates", "expected_trouble", "expected_advice"),
    [
        ((0.02, 0.02), (0.28, 0.075), "both", "another_matcher"),
        ((0.1, 0.1), (0.28, 0.075), "false_matches", "another_matcher"),
        ((0.001, 1.0), (0.003, 1.0), "both", "enrol_again"),
        ((0.01, 0.75), (0.01, 0.79), "false_rejects", "enrol_again"),
        ((0.8, 0.02), (0.85, 0.01), "false_matches", "another_matcher"),
        ((0.01, 0.05), (0.01, 0.06), "none", "none"),
    ],
)
def test_advice_addresses_the_users_dominant_error_type(
    system_rates, user_rates, expected_trouble, expected_advice
):
    goat_profile = TRIALS.profiles.get_user(int(np.argmin(TRUE_USERS.genuine_mean)))
    risk = assess_risk(
        RiskModel(*system_rates, 0, 0), goat_profile, make_development_set(TRIALS).population, *user_rates
    )
    assert (risk["trouble"], risk["advice"]) == (expected_trouble, expected_advice)
