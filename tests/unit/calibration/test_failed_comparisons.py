"""Failed genuine comparisons count toward the FNMR, and the guard stays within a saturated scale."""

import numpy as np
import pytest

import scorenorm
from scorenorm.data.trials import Trials
from scorenorm.errors import Invalid
from tests.support.failed_comparisons import FAILED_GENUINE_COUNT, make_scores_with_error_codes
from tests.support.scores import (
    ONE_PERCENT_TARGET,
    append_scores,
    compute_acceptances,
    decide_scores,
    fit_model,
)


@pytest.mark.parametrize(("direction", "error_code"), [("higher", -1), ("higher", 255), ("lower", -1)])
@pytest.mark.parametrize(
    "target", [ONE_PERCENT_TARGET, {"kind": "fnmr", "fnmr": 0.1}, {"kind": "eer"}], ids=str
)
def test_estimated_fnmr_equals_the_share_of_rejected_genuine_scores(direction, error_code, target):
    scores = make_scores_with_error_codes(direction, error_code)
    model = scorenorm.fit(scores, direction=direction, target=target, method="raw", account_fmr_factor=None)
    genuine_rows = scores.filter(label="genuine")
    is_rejected = ~model.decide(genuine_rows["user_id"], genuine_rows["score"]).accepted
    estimates = model.calibration["estimates"]
    assert (estimates["fnmr"], estimates["genuine_trials"]) == (is_rejected.mean(), len(genuine_rows))
    assert FAILED_GENUINE_COUNT / len(genuine_rows) <= estimates["fnmr"] <= target.get("fnmr", 1)
    assert f"{FAILED_GENUINE_COUNT} of 2,000 genuine scores" in " ".join(model.calibration["notes"])


@pytest.mark.parametrize(
    "target",
    [
        {"kind": "fnmr", "fnmr": 0.02},
        *(
            {"kind": "client-centered", "max_frr": 0.05, "share": 0.9, "model": model}
            for model in ("score", "empirical", "exponential")
        ),
    ],
    ids=str,
)
@pytest.mark.parametrize("account_fmr_factor", [10, None])
def test_target_below_the_failure_rate_is_rejected(target, account_fmr_factor):
    with pytest.raises(Invalid, match="failed comparisons"):
        scorenorm.fit(
            make_scores_with_error_codes(),
            direction="higher",
            target=target,
            account_fmr_factor=account_fmr_factor,
        )


def test_fusion_counts_each_failed_trial_once():
    scores = {"face": make_scores_with_error_codes(), "voice": make_scores_with_error_codes("lower")}
    matchers = {"face": {"direction": "higher"}, "voice": {"direction": "lower"}}
    estimates = scorenorm.fit(scores, matchers=matchers, target=ONE_PERCENT_TARGET).calibration["estimates"]
    assert estimates["genuine_trials"] == 2000
    assert FAILED_GENUINE_COUNT <= estimates["false_non_matches"] < FAILED_GENUINE_COUNT + 20


def test_self_matches_do_not_count_as_failed_comparisons():
    model = scorenorm.fit(
        make_scores_with_error_codes(error_code=100), direction="higher", target=ONE_PERCENT_TARGET
    )
    assert model.calibration["estimates"]["genuine_trials"] == 2000 - FAILED_GENUINE_COUNT


def make_saturated_trials(seed):
    """Return percentage scores: genuine ones are just below 100, and user 0 has impostors at 90 and 96."""
    rng = np.random.default_rng(seed)
    user, index = np.divmod(np.arange(30 * 45), 45)
    genuine = index < 5
    logits = np.where(genuine, rng.normal(10, 1.5, len(user)), rng.normal(-3.7, 1.5, len(user)))
    trials = Trials(user, genuine, 100 / (1 + np.exp(-logits)), np.where(genuine, -1, index), 30)
    return append_scores(trials, 0, False, [90.0, 96.0])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("method", ["raw", "f-norm", "llr"])
def test_guard_threshold_stays_within_a_saturated_scale(method, seed):
    trials = make_saturated_trials(seed)
    target = {"kind": "fixed", "threshold": 99} if method == "raw" else {"kind": "fnmr", "fnmr": 0.05}
    calibration = fit_model(trials, target, method=method)
    assert calibration.summary["locked_out_users"] == 0
    assert decide_scores(calibration.model, trials.profiles.get_user(0), 100.0).accepted
    assert not compute_acceptances(calibration, trials.profiles, trials)[~trials.genuine].any()


@pytest.mark.parametrize(
    "impostor_scores", [[2, 5, 96], [*range(30), 60, 80, 99.9999]], ids=["few", "at the top"]
)
def test_guard_is_not_capped_when_impostors_may_reach_saturation(impostor_scores):
    trials = make_saturated_trials(0)
    model = fit_model(trials, {"kind": "fixed", "threshold": 99}, method="raw").model
    new_user_profile = append_scores(
        trials.take(trials.genuine), 0, False, impostor_scores
    ).profiles.get_user(0)
    assert not decide_scores(model, new_user_profile, 100.0).accepted
