"""Calibration, verification, ranking and evaluation, on both databases."""

import math
import statistics

import numpy as np
import pytest

from scorenorm.client import Conflict, Invalid
from scorenorm.server.demo import format_synthetic_csv
from tests.support.http import assert_problem
from tests.support.scores import (
    FIXED_TARGET,
    ONE_PERCENT_TARGET,
    make_score_rows,
    make_synthetic_trials,
    register_synthetic_scores,
)

# The genuine and impostor means are 8 and 2 for alice, 12 and 4 for bob, and 10 and 3 for the population.
TWO_USER_SCORES = make_score_rows("alice", [7, 9], [0, 2, 4]) + make_score_rows("bob", [12], [3, 4, 5])


@pytest.fixture
def two_user_matcher(client, matcher):
    client.register(matcher, TWO_USER_SCORES)
    return matcher


@pytest.mark.parametrize(
    ("method", "gamma", "normalized", "raw_threshold"),
    [
        ("f-norm", 0.5, 4 / 7, 5.5),
        ("f-norm", 1, 4 / 6, 5),
        ("f-norm", 0, 0.5, 6),
        ("z-norm", 0.5, 2, 3),
        ("z-shift", 0.5, 4, 2.5),
        ("raw", 0.5, 6, 0.5),
    ],
)
def test_normalization_methods_match_worked_examples(
    client, two_user_matcher, method, gamma, normalized, raw_threshold
):
    calibration = client.calibrate(
        two_user_matcher, FIXED_TARGET, method=method, gamma=gamma, activate=True, max_fmr=1
    )
    assert client.verify(two_user_matcher, "alice", 6) == {
        "user_id": "alice",
        "decision": "accept" if normalized > 0.5 else "reject",
        "reason": None,
        "normalized_score": pytest.approx(normalized),
        "threshold": 0.5,
        "raw_threshold": pytest.approx(raw_threshold),
        "basis": "user",
        "guarded": False,
        "calibration_id": calibration["id"],
        "decision_id": None,
    }


def test_distance_scores_normalize_like_mirrored_similarities(client, name):
    client.put_matcher(name, "lower")
    client.register(name, [{**row, "score": 20 - row["score"]} for row in TWO_USER_SCORES])
    client.calibrate(name, FIXED_TARGET, activate=True)
    decision = client.verify(name, "alice", 14)
    assert (decision["normalized_score"], decision["raw_threshold"]) == pytest.approx((4 / 7, 14.5))
    assert client.user(name, "alice")["genuine"]["mean"] == 12


@pytest.mark.parametrize(("transform", "lower_bound", "midpoint"), [("atanh", -1, 0), ("logit", 0, 0.5)])
def test_transformed_scores_at_domain_boundary_stay_finite(client, name, transform, lower_bound, midpoint):
    client.put_matcher(name, "higher", transform=transform)
    client.register(name, make_score_rows("alice", [1], [lower_bound]))
    client.calibrate(name, FIXED_TARGET, activate=True)
    decision = client.verify(name, "alice", 1)
    assert (decision["normalized_score"], decision["raw_threshold"]) == pytest.approx((1, midpoint), abs=1e-6)
    assert client.verify(name, "alice", 1.1)["decision"] == "out_of_range"
    with pytest.raises(Invalid):
        client.register(name, make_score_rows("alice", [1.1]))


def test_matcher_with_two_scores_verifies_only_after_calibration(client, matcher):
    client.register(matcher, make_score_rows("alice", [0.9], [0.1]))
    with pytest.raises(Conflict, match=f"POST /v1/matchers/{matcher}/calibrations"):
        client.verify(matcher, "alice", 0.9)
    calibration = client.calibrate(matcher, FIXED_TARGET, activate=True)
    assert [calibration["estimates"][rate] for rate in ("fmr", "fnmr", "eer")] == [None] * 3
    assert client.user(matcher, "alice")["risk"] is None
    assert "easily imitated users" in " ".join(calibration["notes"])
    assert [client.verify(matcher, "alice", score)["decision"] for score in (0.6, 0.5)] == [
        "accept",
        "reject",
    ]


def test_enrolment_status_depends_on_unknown_users_and_min_genuine(client, two_user_matcher):
    client.calibrate(two_user_matcher, FIXED_TARGET, activate=True)
    unknown_user_decision = client.verify(two_user_matcher, "carol", 100)
    assert (
        unknown_user_decision["decision"],
        unknown_user_decision["normalized_score"],
        unknown_user_decision["raw_threshold"],
    ) == (
        "not_enrolled",
        None,
        None,
    )
    client.put_matcher(two_user_matcher, "higher", unknown_users="population")
    assert (
        client.verify(two_user_matcher, "carol", 10).items()
        >= {"basis": "population", "normalized_score": 1}.items()
    )
    original_decision = client.verify(two_user_matcher, "alice", 6)
    client.register(two_user_matcher, make_score_rows("carol", [14]))
    assert (
        client.verify(two_user_matcher, "carol", 12).items()
        >= {"basis": "partial", "normalized_score": 1}.items()
    )
    assert client.verify(two_user_matcher, "alice", 6) == original_decision
    client.put_matcher(two_user_matcher, "higher", min_genuine=2)
    assert [client.verify(two_user_matcher, user_id, 12)["decision"] for user_id in ("alice", "bob")] == [
        "accept",
        "not_enrolled",
    ]


def test_z_norm_is_finite_for_zero_impostor_std(client, matcher):
    client.register(matcher, make_score_rows("alice", [0.9], [0.1] * 3))
    client.calibrate(matcher, FIXED_TARGET, method="z-norm", activate=True)
    user = client.user(matcher, "alice")
    assert user["impostor"]["std"] == 0
    assert math.isfinite(user["ratio"])
    assert math.isfinite(client.verify(matcher, "alice", 0.5)["normalized_score"])


def test_single_and_batched_decisions_are_identical_and_do_not_modify_scores(client, matcher):
    register_synthetic_scores(client, matcher)
    client.register(
        matcher, make_score_rows("new", [0.7], [0.3]) + make_score_rows("wild", [0.7], [0.3, -9999])
    )
    client.calibrate(matcher, ONE_PERCENT_TARGET, method="llr", activate=True)
    user_ids = [*(f"user-{index}" for index in range(100)), "new", "wild", "nobody"]
    attempts = [{"user_id": user_id, "score": 0.8} for user_id in user_ids] + [
        {"user_id": "new", "score": 255}
    ]
    original_state = client.export(matcher), client.user(matcher, "user-0")
    single_decisions = [client.verify(matcher, **attempt) for attempt in attempts]
    assert client.verify_batch(matcher, attempts) == single_decisions
    assert [decision["decision"] for decision in single_decisions[-2:]] == ["not_enrolled", "out_of_range"]
    assert sum(decision["decision"] == "accept" for decision in single_decisions) >= 100
    assert single_decisions[-3] | {"user_id": "new"} == single_decisions[-4]
    assert (client.export(matcher), client.user(matcher, "user-0")) == original_state


def test_negative_distance_is_out_of_range(client, name):
    trials = make_synthetic_trials()[1]
    client.put_matcher(name, "lower")
    client.register(name, format_synthetic_csv(trials.with_scores(10 * (1.2 - trials.score))))
    client.calibrate(name, ONE_PERCENT_TARGET, activate=True)
    assert [client.verify(name, "user-0", score)["decision"] for score in (-1, 1.5, 1e6)] == [
        "out_of_range",
        "accept",
        "reject",
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"target": {"kind": "fmr", "fmr": 1e-4}}, "at least 29,956 impostor scores"),
        ({"target": {"kind": "fnmr", "fnmr": 0.01}}, "genuine scores"),
        ({"target": {"kind": "client-centered", "max_frr": 0.05, "share": 0.95}}, "at least 10 users"),
        ({"target": {"kind": "fmr", "fmr": 5}}, "target.fmr"),
        ({"target": {"kind": "client-centered", "max_frr": 0.05, "share": 95}}, "fractions"),
        ({"target": FIXED_TARGET, "gamma": 5}, "gamma"),
        ({"target": FIXED_TARGET, "method": "auto"}, "method"),
        ({"target": FIXED_TARGET, "activte": True}, "activte"),
        ({}, "target"),
    ],
)
def test_invalid_calibration_request_returns_422_with_reason(api, client, two_user_matcher, body, message):
    assert (
        message
        in assert_problem(api.post(f"/v1/matchers/{two_user_matcher}/calibrations", json=body), 422)["detail"]
    )
    assert client.calibrations(two_user_matcher)["total"] == 0


def test_calibrate_rejects_distances_declared_as_similarities(client, matcher):
    client.register(matcher, [{**row, "score": 20 - row["score"]} for row in TWO_USER_SCORES])
    with pytest.raises(Invalid, match="direction"):
        client.calibrate(matcher, FIXED_TARGET)


def test_activate_rolls_back_calibration_and_enforces_max_fmr(client, two_user_matcher):
    first_calibration = client.calibrate(two_user_matcher, FIXED_TARGET, activate=True)
    permissive_calibration = client.calibrate(two_user_matcher, {"kind": "fixed", "threshold": -5})
    with pytest.raises(Conflict, match="max_fmr"):
        client.activate(two_user_matcher, permissive_calibration["id"])
    second_calibration = client.calibrate(
        two_user_matcher, {"kind": "fixed", "threshold": 0.9}, activate=True
    )
    assert client.verify(two_user_matcher, "alice", 6)["decision"] == "reject"
    assert client.activate(two_user_matcher, first_calibration["id"]) == first_calibration
    assert client.verify(two_user_matcher, "alice", 6)["decision"] == "accept"
    history = client.calibrations(two_user_matcher)["calibrations"]
    assert [(calibration["id"], calibration["active"]) for calibration in history] == [
        (second_calibration["id"], False),
        (permissive_calibration["id"], False),
        (first_calibration["id"], True),
    ]


def test_recreated_matcher_does_not_use_deleted_calibration(client, two_user_matcher):
    client.calibrate(two_user_matcher, FIXED_TARGET, activate=True)
    assert client.verify(two_user_matcher, "alice", 6)["decision"] == "accept"
    client.delete_matcher(two_user_matcher, confirm=two_user_matcher)
    client.put_matcher(two_user_matcher, "higher")
    client.register(two_user_matcher, TWO_USER_SCORES)
    client.calibrate(two_user_matcher, {"kind": "fixed", "threshold": 0.9}, activate=True)
    assert client.verify(two_user_matcher, "alice", 6)["decision"] == "reject"


def test_ranking_criteria_match_worked_examples(client, two_user_matcher):
    def get_criterion_values(criterion):
        return {
            user["user_id"]: user["value"]
            for user in client.ranking(two_user_matcher, criterion=criterion)["users"]
        }

    assert get_criterion_values("constrained-f-norm-ratio") == pytest.approx({"alice": 7 / 2, "bob": 7 / 1})
    assert get_criterion_values("f-ratio") == pytest.approx({"alice": 6 / (math.sqrt(2) + 2)})
    genuine_std = math.sqrt(statistics.variance([8, 12]) - 2 * 0.75 + 2)
    assert get_criterion_values("constrained-f-ratio") == pytest.approx(
        {"alice": 7 / (genuine_std + 2), "bob": 7 / (genuine_std + 1)}
    )
    normalized_std = statistics.pstdev([5 / 7, 7 / 7, 8 / 7, 8 / 7])
    assert get_criterion_values("f-norm-ratio") == pytest.approx(
        {"alice": 1 / (normalized_std + 2 / 7), "bob": 1 / (normalized_std + 1 / 7)}
    )
    assert client.ranking(two_user_matcher, gamma=1)["users"][0]["value"] == 3


def test_ranking_orders_paginates_and_reports_unranked_users(client, two_user_matcher):
    client.ranking(two_user_matcher)
    tied_rows = [row for user_id in ("b", "B", "é") for row in make_score_rows(user_id, [10], [0, 3, 6])]
    client.register(
        two_user_matcher,
        tied_rows
        + make_score_rows("outscored", [2], [9, 11])
        + make_score_rows("new", [9])
        + make_score_rows("wild", [9], [1, -9999]),
    )
    ranking = client.ranking(two_user_matcher)
    ranked_ids = [entry["user_id"] for entry in ranking["users"]]
    assert ranked_ids == ["outscored", "B", "b", "é", "alice", "bob"]
    assert (ranking["total"], ranking["unranked"]) == (6, 2)
    assert [client.user(two_user_matcher, user_id)["rank"] for user_id in [*ranked_ids, "wild"]] == [
        1,
        2,
        3,
        4,
        5,
        6,
        None,
    ]
    assert client.ranking(two_user_matcher, limit=2, offset=1)["users"] == ranking["users"][1:3]
    assert [entry["rank"] for entry in client.ranking(two_user_matcher, search="B")["users"]] == [2, 3, 6]
    reasons = {
        entry["user_id"]: entry["reason"]
        for entry in client.ranking(two_user_matcher, unranked=True)["users"]
    }
    assert "fewer than 2 impostor" in reasons["new"]
    assert "fewer than 2 impostor" in reasons["wild"]
    assert "error code" in client.user(two_user_matcher, "wild")["flag"]
    assert [
        entry["user_id"] for entry in client.calibrate(two_user_matcher, FIXED_TARGET)["flagged_users"]
    ] == ["wild"]
    client.erase(two_user_matcher, "outscored")
    assert client.ranking(two_user_matcher)["users"][0]["user_id"] == "B"


def test_risk_ranking_and_menagerie_detect_injected_weak_users(client, matcher):
    trials = make_synthetic_trials(genuine=20, heterogeneity=0.5)[1]
    shift = -0.3 * ((trials.user == 1) & trials.genuine) + 0.25 * ((trials.user == 2) & ~trials.genuine)
    shift += 0.25 * ((trials.source == 33) & ~trials.genuine)
    client.register(matcher, format_synthetic_csv(trials.with_scores(trials.score + shift)))
    assert {user["user_id"] for user in client.ranking(matcher, criterion="risk", limit=2)["users"]} == {
        "user-1",
        "user-2",
    }
    client.calibrate(matcher, ONE_PERCENT_TARGET, activate=True)
    assert client.user(matcher, "user-1")["risk"]["advice"] == "enrol_again"
    assert client.user(matcher, "user-2")["risk"]["advice"] == "another_matcher"
    menagerie = client.menagerie(matcher)
    assert menagerie["users_differ"]
    assert [menagerie[category]["users"][0] for category in ("goats", "lambs", "wolves")] == [
        "user-1",
        "user-2",
        "visitor-33",
    ]


def test_evaluation_rates_match_verify_decisions(client, matcher):
    _, eval_trials = register_synthetic_scores(client, matcher, heterogeneity=1.5)
    eval_trials = eval_trials.take(slice(10_000))
    client.calibrate(matcher, ONE_PERCENT_TARGET, activate=True)
    attempts = [
        {"user_id": f"user-{user}", "score": score}
        for user, score in zip(eval_trials.user, eval_trials.score, strict=True)
    ]
    is_accepted = np.array(
        [decision["decision"] == "accept" for decision in client.verify_batch(matcher, attempts)]
    )
    evaluation = client.evaluate(matcher, format_synthetic_csv(eval_trials) + b"nobody,genuine,0.7,,,\n")
    assert (evaluation["fmr"], evaluation["fnmr"]) == (
        is_accepted[~eval_trials.genuine].mean(),
        (~is_accepted)[eval_trials.genuine].mean(),
    )
    assert (evaluation["not_enrolled"], client.matcher(matcher)["genuine_scores"]) == (1, 2000)
    assert len(evaluation["det"]) <= 202
    assert evaluation["epc"][0]["fmr"] > evaluation["epc"][-1]["fmr"]
    assert evaluation["stability"]["impostor_mean"]["correlation"] > 0.9
    filtered_evaluation = client.evaluate(matcher, format_synthetic_csv(eval_trials), exclude_weakest=20)
    assert filtered_evaluation["eer"] < filtered_evaluation["all_users"]["eer"] == evaluation["eer"]


def test_frr_score_model_fits_gaussian_users_better_than_exponential_model(client, matcher):
    register_synthetic_scores(client, matcher, genuine=100, impostor=20, heterogeneity=1.5)
    calibration = client.calibrate(matcher, {"kind": "fnmr", "fnmr": 0.03})
    distribution = client.frr_distribution(matcher, calibration_id=calibration["id"])
    assert distribution["mean_frr"] == pytest.approx(calibration["estimates"]["fnmr"])
    assert distribution["models"]["score"]["rms_error"] < distribution["models"]["exponential"]["rms_error"]
    distribution_at_one = client.frr_distribution(matcher, calibration_id=calibration["id"], threshold=1)
    assert distribution_at_one["mean_frr"] == pytest.approx(0.5, abs=0.05)


def test_calibration_is_deterministic(client, matcher):
    register_synthetic_scores(client, matcher)
    target = {"kind": "client-centered", "max_frr": 0.05, "share": 0.95}
    first, second = (client.calibrate(matcher, target, method="auto") for _ in range(2))
    assert first | {"id": 0, "created_at": ""} == second | {"id": 0, "created_at": ""}
