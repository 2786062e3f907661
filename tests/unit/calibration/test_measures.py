"""Informative measures lower the error rates, and forged or missing ones do not bypass the FMR limits."""

import itertools
from dataclasses import astuple, replace

import numpy as np
import pytest

from scorenorm.data.matchers import MatcherSettings
from scorenorm.metrics.curves import ErrorCurve
from scorenorm.scoring.methods import METHODS
from scorenorm.server.calibrations import model_codec
from tests.support.measures import DEV_TRIALS, EVAL_TRIALS, MEASURE_NAMES
from tests.support.scores import (
    FIXED_TARGET,
    ONE_PERCENT_TARGET,
    decide_scores,
    fit_model,
    for_each_target,
)

SETTINGS = MatcherSettings(direction="higher", measures=MEASURE_NAMES)
IMPOSTOR_TRIALS = EVAL_TRIALS.take(~EVAL_TRIALS.genuine)
LLR_CALIBRATION = fit_model(DEV_TRIALS, ONE_PERCENT_TARGET, SETTINGS, method="llr")


def decide_trials(calibration, trials, **forged_measures):
    """Return the decisions on `trials`, with each of `forged_measures` set to a constant."""
    measures = {
        **trials.measures,
        **{name: np.full(len(trials), value) for name, value in forged_measures.items()},
    }
    return decide_scores(
        calibration.model, DEV_TRIALS.profiles.take(trials.user), trials.score, SETTINGS, measures
    )


def replace_measures(trials=DEV_TRIALS, **measures):
    return replace(trials, measures={**trials.measures, **measures})


def get_exclusion_reasons(trials, target=ONE_PERCENT_TARGET, **options):
    """Calibrate on `trials`, and return the reason for each excluded measure, by name."""
    summary = fit_model(trials, target, SETTINGS, **options).summary
    assert len(summary["measures"]["used"]) + len(summary["measures"]["left_out"]) == len(MEASURE_NAMES)
    return {measure["name"]: measure["reason"] for measure in summary["measures"]["left_out"]}


@pytest.mark.parametrize("method", [*METHODS, "auto"])
def test_measures_lower_the_error_rates_and_meet_the_target(method):
    baseline_calibration, measure_calibration = (
        fit_model(DEV_TRIALS, ONE_PERCENT_TARGET, SETTINGS, method=method, measures=use_measures)
        for use_measures in (False, True)
    )
    baseline_decisions = decide_trials(baseline_calibration, EVAL_TRIALS)
    measure_decisions = decide_trials(measure_calibration, EVAL_TRIALS)
    assert (
        ErrorCurve(measure_decisions.normalized, EVAL_TRIALS.genuine).eer()
        < 0.5 * ErrorCurve(baseline_decisions.normalized, EVAL_TRIALS.genuine).eer()
    )
    assert measure_decisions.accepted[~EVAL_TRIALS.genuine].mean() < 0.01
    assert (
        measure_decisions.accepted[EVAL_TRIALS.genuine].mean()
        > baseline_decisions.accepted[EVAL_TRIALS.genuine].mean() + 0.02
    )
    assert (
        measure_calibration.summary["measures"]["without"]["fnmr"]
        == baseline_calibration.summary["estimates"]["fnmr"]
    )
    assert (
        1 - measure_decisions.accepted[EVAL_TRIALS.genuine].mean()
        < measure_calibration.summary["estimates"]["fnmr_interval"][1]
    )


@for_each_target
def test_omitting_measures_does_not_raise_the_fmr(target):
    calibration = fit_model(DEV_TRIALS, target, SETTINGS)
    estimates = calibration.summary["estimates"]
    fallback = calibration.summary["measures"]["fallback"]
    assert fallback["fmr"] <= target.get("fmr", max(estimates["fmr"], 1 / estimates["impostor_trials"]))
    assert decide_trials(calibration, IMPOSTOR_TRIALS, a=np.nan).accepted.mean() <= max(
        estimates["fmr_interval"][1], target.get("fmr", 0)
    )
    if target["kind"] == "fnmr":
        assert (
            1 - decide_trials(calibration, EVAL_TRIALS).accepted[EVAL_TRIALS.genuine].mean() < target["fnmr"]
        )


@pytest.mark.parametrize(
    "forged_measures",
    [{"a": np.nan}, {"b": -999.0}, {"a": -8.0}, {"a": 1e15, "b": -1e15}, {"a": -3.6, "b": -3.6}],
    ids=str,
)
def test_missing_or_out_of_range_measures_fall_back_to_the_baseline_calibration(forged_measures):
    baseline_calibration = fit_model(DEV_TRIALS, ONE_PERCENT_TARGET, SETTINGS, method="llr", measures=False)
    np.testing.assert_array_equal(
        astuple(decide_trials(LLR_CALIBRATION, EVAL_TRIALS, **forged_measures)),
        astuple(decide_trials(baseline_calibration, EVAL_TRIALS)),
    )


def test_guard_bounds_the_fmr_under_forged_measures():
    grid = itertools.product(np.linspace(-4, 4, 9), repeat=2)
    max_fmr = max(decide_trials(LLR_CALIBRATION, IMPOSTOR_TRIALS, a=a, b=b).accepted.mean() for a, b in grid)
    assert 0.02 < max_fmr < 1.15 * LLR_CALIBRATION.summary["account_fmr_budget"]


def test_normalized_score_with_measures_is_strictly_increasing():
    higher_trials = EVAL_TRIALS.with_scores(EVAL_TRIALS.score + 0.001)
    assert np.all(
        decide_trials(LLR_CALIBRATION, higher_trials).normalized
        > decide_trials(LLR_CALIBRATION, EVAL_TRIALS).normalized
    )


def test_scalar_decisions_of_a_decoded_model_equal_array_decisions():
    trials = EVAL_TRIALS.take(slice(200))
    trials = replace_measures(trials, a=np.where(np.arange(200) % 7, trials.measures["a"], np.nan))
    array_decisions = decide_trials(LLR_CALIBRATION, trials)
    decoded_model = model_codec.decode_model(model_codec.encode_model(LLR_CALIBRATION.model))
    for index in range(len(trials)):
        measures = {name: float(values[index]) for name, values in trials.measures.items()}
        scalar_decision = decide_scores(
            decoded_model,
            DEV_TRIALS.profiles.get_user(trials.user[index]),
            float(trials.score[index]),
            SETTINGS,
            measures,
        )
        assert astuple(scalar_decision) == tuple(column[index] for column in astuple(array_decisions))


def test_threshold_does_not_depend_on_row_order_or_measure_units():
    shuffled_trials = DEV_TRIALS.take(np.random.default_rng(1).permutation(len(DEV_TRIALS)))
    calibration = fit_model(
        replace_measures(shuffled_trials, a=1e9 - 1000 * shuffled_trials.measures["a"]),
        ONE_PERCENT_TARGET,
        SETTINGS,
        method="llr",
    )
    assert calibration.summary["threshold"] == pytest.approx(LLR_CALIBRATION.summary["threshold"], abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_noise_measure_is_excluded(seed):
    rng = np.random.default_rng(100 + seed)
    impostor_noise = rng.normal(size=500)[DEV_TRIALS.source]
    noise = rng.normal(size=len(DEV_TRIALS))
    assert get_exclusion_reasons(
        replace_measures(b=noise if seed % 2 else np.where(DEV_TRIALS.genuine, noise, impostor_noise))
    ) == {"b": "no_gain"}


@pytest.mark.parametrize(
    "leaking_measure",
    [
        DEV_TRIALS.measures["b"] + 1.0 * DEV_TRIALS.genuine,
        DEV_TRIALS.measures["b"] * np.where(DEV_TRIALS.genuine, 0.3, 1),
        DEV_TRIALS.score,
    ],
    ids=range(3),
)
def test_measure_that_leaks_the_label_is_excluded(leaking_measure):
    assert get_exclusion_reasons(replace_measures(b=leaking_measure))["b"] == "gives_label_away"


@pytest.mark.parametrize("leak_size", [0.1, 0.2, 0.4])
def test_fmr_target_holds_with_a_slight_label_leak(leak_size):
    calibration = fit_model(
        replace_measures(b=DEV_TRIALS.measures["b"] + leak_size * ~DEV_TRIALS.genuine),
        ONE_PERCENT_TARGET,
        SETTINGS,
        method="llr",
    )
    assert decide_trials(calibration, IMPOSTOR_TRIALS).accepted.mean() < 0.01


def test_excluded_measures_report_the_matching_reason():
    assert get_exclusion_reasons(
        replace_measures(b=np.where(DEV_TRIALS.genuine, np.nan, DEV_TRIALS.measures["b"]))
    ) == {"b": "too_few_scores"}
    assert get_exclusion_reasons(replace_measures(b=np.ones(len(DEV_TRIALS)))) == {"b": "no_gain"}
    assert set(get_exclusion_reasons(DEV_TRIALS, FIXED_TARGET, method="raw").values()) == {"raw_threshold"}
    assert set(get_exclusion_reasons(DEV_TRIALS, measures=False).values()) == {"not_asked_for"}
    sparse_measures = {
        name: np.where(DEV_TRIALS.user < 5, values, np.nan) for name, values in DEV_TRIALS.measures.items()
    }
    assert set(get_exclusion_reasons(replace_measures(**sparse_measures)).values()) == {"too_few_scores"}


@pytest.mark.parametrize("share", [0.001, 0.3])
@pytest.mark.parametrize("placeholder", [-999.0, -6.0])
def test_registered_placeholder_value_stays_outside_the_training_range(share, placeholder):
    has_placeholder = np.random.default_rng(1).random(len(DEV_TRIALS)) < share
    calibration = fit_model(
        replace_measures(a=np.where(has_placeholder, placeholder, DEV_TRIALS.measures["a"])),
        ONE_PERCENT_TARGET,
        SETTINGS,
    )
    assert decide_trials(calibration, IMPOSTOR_TRIALS).measures_used.mean() > 0.99
    assert not decide_trials(calibration, IMPOSTOR_TRIALS, a=placeholder, b=3.0).measures_used.any()


def test_fmr_target_holds_when_the_easiest_samples_lack_a_measure():
    dev_trials, eval_trials = (
        replace_measures(trials, a=np.where(trials.measures["a"] > 0.7, np.nan, trials.measures["a"]))
        for trials in (DEV_TRIALS, IMPOSTOR_TRIALS)
    )
    assert (
        decide_trials(
            fit_model(dev_trials, ONE_PERCENT_TARGET, SETTINGS, method="llr"), eval_trials
        ).accepted.mean()
        < 0.01
    )


def test_omitting_measures_does_not_lower_a_fixed_threshold():
    calibration = fit_model(DEV_TRIALS, {"kind": "fixed", "threshold": 25}, SETTINGS, method="llr")
    assert calibration.summary["measures"]["used"]
    assert decide_trials(calibration, EVAL_TRIALS, a=np.nan).threshold.min() >= 25


def test_measures_correlated_with_a_leaking_measure_are_excluded():
    leaking_measure = (
        DEV_TRIALS.measures["a"]
        + 1.0 * DEV_TRIALS.genuine
        + np.random.default_rng(1).normal(size=len(DEV_TRIALS))
    )
    assert set(get_exclusion_reasons(replace_measures(b=leaking_measure)).items()) == {
        (name, "gives_label_away") for name in MEASURE_NAMES
    }


def test_measure_is_excluded_only_at_targets_where_it_raises_the_error():
    """The measures are far off for a few genuine samples, which a strict FNMR target has to accept."""
    is_low_genuine = DEV_TRIALS.genuine & (
        DEV_TRIALS.score < np.quantile(DEV_TRIALS.score[DEV_TRIALS.genuine], 0.4)
    )
    has_wrong_measure = is_low_genuine & (np.random.default_rng(1).random(len(DEV_TRIALS)) < 0.15)
    trials = replace_measures(
        **{name: np.where(has_wrong_measure, 2.4, values) for name, values in DEV_TRIALS.measures.items()}
    )
    target = {"kind": "fnmr", "fnmr": 0.005, "confidence": None}
    assert get_exclusion_reasons(trials, target) == dict.fromkeys(MEASURE_NAMES, "no_gain")
    assert get_exclusion_reasons(trials, {"kind": "eer"}) == {}


def test_binary_measure_is_used():
    is_landline = np.random.default_rng(1).random(len(DEV_TRIALS)) < 0.1
    assert (
        get_exclusion_reasons(
            replace_measures(
                DEV_TRIALS.with_scores(DEV_TRIALS.score + 0.15 * is_landline), b=1.0 * is_landline
            )
        )
        == {}
    )


def test_fmr_target_holds_for_users_without_impostor_scores():
    profiles = replace(DEV_TRIALS.profiles, impostor=DEV_TRIALS.take(DEV_TRIALS.genuine).profiles.impostor)
    assert (
        decide_scores(
            LLR_CALIBRATION.model,
            profiles.take(IMPOSTOR_TRIALS.user),
            IMPOSTOR_TRIALS.score,
            SETTINGS,
            IMPOSTOR_TRIALS.measures,
        ).accepted.mean()
        < 0.01
    )
