"""Outliers (`wild-scores`) and broken profiles in the verification and admin APIs, on both databases."""

import numpy as np
import pytest

from scorenorm.client import Invalid
from scorenorm.server.demo import format_synthetic_csv
from tests.support.processes import run_cli
from tests.support.scores import (
    FIXED_TARGET,
    ONE_PERCENT_TARGET,
    make_score_rows,
    make_synthetic_trials,
    register_synthetic_scores,
)


def test_outliers_are_ignored_listed_and_removed_without_affecting_other_scores(server, client, matcher):
    eval_csv = format_synthetic_csv(register_synthetic_scores(client, matcher, users=30)[1])
    client.calibrate(matcher, ONE_PERCENT_TARGET, activate=True)
    inlier_rows = make_score_rows("user-1", [0.7], session="monday") + make_score_rows(
        "user-2", [], [0.3], probe_id="bob", trial_id="7"
    )
    inlier_batch_id = client.register(matcher, inlier_rows)["batch_id"]

    def get_thresholds_and_eer():
        decisions = client.verify_batch(
            matcher, [{"user_id": f"user-{index}", "score": 0.6} for index in (1, 1, 2, 3)]
        )
        thresholds = [
            client.user(matcher, "user-1")["raw_threshold"],
            *(decision["raw_threshold"] for decision in decisions),
        ]
        return [
            *thresholds,
            client.verify(matcher, "user-2", 0.6)["raw_threshold"],
            client.evaluate(matcher, eval_csv)["eer"],
        ]

    original_results = get_thresholds_and_eer()
    original_export = client.export(matcher)
    client.remove_batch(matcher, inlier_batch_id)
    first_batch = client.register(
        matcher,
        make_score_rows("user-1", [-9999], session="x") + inlier_rows + make_score_rows("user-2", [], [255]),
    )
    second_batch = client.register(
        matcher, make_score_rows("user-1", [], [-9999]) + make_score_rows("junk", [255])
    )
    assert get_thresholds_and_eer() == pytest.approx(original_results)
    assert client.verify(matcher, "junk", 0.9)["reason"] == "wild_scores"
    assert client.wild_scores(matcher, offset=1, limit=2) == {
        "total": 4,
        "scores": [
            {"user_id": "user-1", "label": "genuine", "score": -9999, "batch_id": first_batch["batch_id"]},
            {"user_id": "user-1", "label": "impostor", "score": -9999, "batch_id": second_batch["batch_id"]},
        ],
    }
    assert client.remove_wild_scores(matcher, user_id="user-1", batch_id=first_batch["batch_id"]) == {
        "removed": 1,
        "kept": 0,
    }
    assert [client.remove_wild_scores(matcher)["removed"] for _ in range(2)] == [3, 0]
    assert client.export(matcher) == original_export
    assert client.overview(matcher)["flagged_users"] == 0
    assert run_cli("check", SCORENORM_DATABASE_URL=server.database_url).returncode == 0


def test_decisions_other_than_accept_and_reject_have_reason(client, name):
    client.put_matcher(name, "higher", min_genuine=1)
    register_synthetic_scores(client, name, users=30)
    client.calibrate(name, ONE_PERCENT_TARGET, activate=True)
    client.register(
        name,
        make_score_rows("dead", [1], [1] * 9)
        + make_score_rows("moved", [2.7], [2.3, 2.2])
        + make_score_rows("new", [], [0.3]),
    )
    expected = {
        ("dead", 1): ("broken_profile", "dead_template"),
        ("moved", 0.9): ("broken_profile", "wild_scores"),
        ("new", 0.9): ("not_enrolled", "too_few_scores"),
        ("nobody", 0.9): ("not_enrolled", "no_scores"),
        ("user-0", 2): ("out_of_range", "too_good"),
    }
    for attempt, outcome in expected.items():
        decision = client.verify(name, *attempt)
        assert (decision["decision"], decision["reason"], decision["normalized_score"]) == (*outcome, None)
    assert client.user(name, "dead").items() >= {"raw_threshold": None, "locked_out": True}.items()
    evaluation = client.evaluate(
        name, make_score_rows("dead", [1], [1]) + make_score_rows("user-0", [0.9], [0.2])
    )
    assert (evaluation["broken_profile"], evaluation["fmr"], evaluation["fnmr"]) == (2, 0, 0.5)
    client.put_matcher(name, "higher", score_range=[0, 10])
    assert [client.verify(name, "user-0", score)["reason"] for score in (2, 11)] == [
        None,
        "outside_score_range",
    ]


def test_impostor_score_with_probe_id_equal_to_user_id_is_rejected(client, matcher):
    for scores in (
        make_score_rows("alice", [], [0.9], probe_id="alice"),
        b"user_id,label,score,probe_id\nalice,impostor,1,alice",
    ):
        with pytest.raises(Invalid, match="the user's own"):
            client.register(matcher, scores)


def test_cosine_slightly_above_one_is_clipped_to_one(client, name):
    client.put_matcher(name, "higher", transform="atanh")
    client.register(name, make_score_rows("alice", [0.9, 1.0000001], [0.1]))
    client.calibrate(name, FIXED_TARGET, activate=True)
    assert client.verify(name, "alice", 1.0000001) == client.verify(name, "alice", 1)


def test_zero_scores_under_log_transform_are_not_outliers(client, name):
    trials = make_synthetic_trials(users=50)[1]
    likelihoods = np.where(trials.score < 0.13, 0, np.exp(40 * trials.score - 90))
    client.put_matcher(name, "higher", transform="log")
    client.register(name, format_synthetic_csv(trials.with_scores(likelihoods)))
    assert client.calibrate(name, ONE_PERCENT_TARGET, activate=True)["flagged_users"] == []
    assert client.ranking(name)["unranked"] == client.wild_scores(name)["total"] == 0
    user_id = f"user-{trials.user[likelihoods == 0][0]}"
    assert client.user(name, user_id)["impostor"]["mean"] > -90
    assert [client.verify(name, user_id, score)["decision"] for score in (0, 1e-25)] == ["reject", "accept"]


@pytest.mark.parametrize("replace", [True, False])
def test_outlier_removal_keeps_constant_score_template_broken(client, name, replace):
    client.put_matcher(name, "higher", score_range=[-1, 5])
    register_synthetic_scores(client, name)
    client.calibrate(name, ONE_PERCENT_TARGET, activate=True)
    client.register(name, make_score_rows("user-1", [0.7] * 5, [5] * 30), replace=replace)
    assert client.remove_wild_scores(name) == {"removed": 0, "kept": 30}
    assert client.verify(name, "user-1", 5)["decision"] == "broken_profile"
