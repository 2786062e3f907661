"""The `llr` method yields calibrated log-likelihood ratios, and Cllr and DCF agree with scikit-learn."""

import numpy as np
import polars as pl
import pytest
from scipy import special
from sklearn import isotonic, linear_model, metrics

import scorenorm
from scorenorm.data.synthetic import add_synthetic_measures
from scorenorm.metrics import costs
from scorenorm.metrics.curves import ErrorCurve
from scorenorm.server.demo import format_synthetic_csv
from tests.support.scores import make_synthetic_trials


@pytest.mark.parametrize("seed", range(12))
def test_costs_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    is_genuine = np.r_[True, False, rng.random(rng.integers(3, 2000)) < rng.uniform(0.05, 0.9)]
    score = (rng.normal(size=len(is_genuine)) + rng.uniform(0, 5) * (is_genuine - 0.5)).round(seed % 3 * 4)
    prior = rng.uniform(0.01, 0.9)
    miss_cost, false_match_cost = rng.uniform(0.5, 10, 2)
    actual_costs = costs.compute_costs(
        ErrorCurve(score, is_genuine),
        costs.CostParameters(prior=prior, miss_cost=miss_cost, false_match_cost=false_match_cost),
    )
    weight = np.where(is_genuine, 1 / is_genuine.sum(), 1 / (~is_genuine).sum())
    isotonic_posterior = isotonic.IsotonicRegression().fit_transform(score, is_genuine, sample_weight=weight)
    fmr, true_match_rate, _ = metrics.roc_curve(is_genuine, score)
    is_accepted = (
        special.expit(score + special.logit(prior)) * miss_cost
        > special.expit(-score - special.logit(prior)) * false_match_cost
    )

    def compute_dcf(fnmr, fmr):
        return (prior * miss_cost * fnmr + (1 - prior) * false_match_cost * fmr) / min(
            prior * miss_cost, (1 - prior) * false_match_cost
        )

    assert actual_costs == pytest.approx(
        {
            "cllr": metrics.log_loss(is_genuine, special.expit(score), sample_weight=weight) / np.log(2),
            "min_cllr": metrics.log_loss(is_genuine, isotonic_posterior, sample_weight=weight) / np.log(2),
            "min_dcf": compute_dcf(1 - true_match_rate, fmr).min(),
            "actual_dcf": compute_dcf(1 - is_accepted[is_genuine].mean(), is_accepted[~is_genuine].mean()),
        },
        abs=1e-9,
    )


def test_costs_of_uninformative_scores_equal_one():
    score = np.array([0.0, -np.inf, 0.0])
    is_genuine = np.array([True, True, False])
    actual_costs = costs.compute_costs(ErrorCurve(score, is_genuine), costs.CostParameters(prior=0.5))
    assert actual_costs == pytest.approx({"cllr": 1, "min_cllr": 1, "min_dcf": 1, "actual_dcf": 1})


def make_skewed_frames(seed):
    """Return development and evaluation frames whose scores are skewed, like a fingerprint matcher's."""
    rng = np.random.default_rng(seed)
    splits = (
        add_synthetic_measures(trials, rng, ["a", "b"])
        for trials in make_synthetic_trials(users=200, seed=seed, heterogeneity=1.5)[1:]
    )
    return [
        pl.read_csv(
            format_synthetic_csv(trials.with_scores(np.exp(4 * trials.score)), include_trial_ids=True)
        )
        for trials in splits
    ]


@pytest.mark.parametrize("system", ["plain", "measures", "fusion"])
def test_llr_has_unit_slope_and_zero_intercept_on_evaluation_scores(system):
    dev_scores, eval_scores = make_skewed_frames(0)
    voice_dev_scores, voice_eval_scores = make_skewed_frames(1)
    fit_options = {"direction": "higher", "target": {"kind": "eer"}, "method": "llr", "score_range": [0, 1e6]}
    if system == "fusion":
        model = scorenorm.fit(
            {"face": dev_scores, "voice": voice_dev_scores}, matchers=["face", "voice"], **fit_options
        )
        decisions = model.decide(
            eval_scores["user_id"], {"face": eval_scores["score"], "voice": voice_eval_scores["score"]}
        )
    else:
        model = scorenorm.fit(dev_scores, measures=["a", "b"] if system == "measures" else [], **fit_options)
        decisions = model.decide(eval_scores["user_id"], eval_scores["score"], eval_scores)
    has_score = ~np.isnan(decisions.normalized_score)
    regression = linear_model.LogisticRegression(alpha=1e-6, class_weight="balanced")
    regression.fit(
        decisions.normalized_score[has_score, None], (eval_scores["label"] == "genuine").to_numpy()[has_score]
    )
    assert (regression.coef_[0, 0], regression.intercept_[0]) == (
        pytest.approx(1, abs=0.12),
        pytest.approx(0, abs=0.35),
    )
