"""Policies: several named, active calibrations of one matcher or fusion."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from scorenorm import limits
from scorenorm.client import Conflict, Invalid, NotFound, ScorenormError
from tests.support.http import assert_problem
from tests.support.scores import FIXED_TARGET, STRICT_TARGET, make_score_rows

HIGH_THRESHOLD_TARGET = {"kind": "fixed", "threshold": 0.8}


@pytest.fixture
def transfer_calibration(client, calibrated_matcher):
    return client.calibrate(calibrated_matcher, HIGH_THRESHOLD_TARGET, policy="transfer", activate=True)


def test_named_policy_does_not_affect_default_policy(client, calibrated_matcher):
    original_state = client.verify(calibrated_matcher, "alice", 0.6), client.matcher(calibrated_matcher)
    calibration = client.calibrate(
        calibrated_matcher, HIGH_THRESHOLD_TARGET, policy="transfer", activate=True
    )
    assert (calibration["active"], calibration["policies"]) == (True, ["transfer"])
    assert (
        client.verify(calibrated_matcher, "alice", 0.6),
        client.matcher(calibrated_matcher),
    ) == original_state
    transfer_decision = client.verify(calibrated_matcher, "alice", 0.6, policy="transfer")
    assert (transfer_decision["decision"], transfer_decision["calibration_id"]) == (
        "reject",
        calibration["id"],
    )


@pytest.mark.parametrize(
    ("user_id", "score", "expected"),
    [
        ("alice", 0.9, "accept"),
        ("alice", 0.6, "step_up"),
        ("alice", 0.4, "reject"),
        ("alice", 1e9, "out_of_range"),
        ("eve", 0.6, "not_enrolled"),
    ],
)
def test_score_between_two_policy_thresholds_returns_step_up(
    client, calibrated_matcher, transfer_calibration, user_id, score, expected
):
    result = client.verify(calibrated_matcher, user_id, score, policy="transfer", step_up="default")
    assert (result["decision"], result["calibration_id"]) == (expected, transfer_calibration["id"])
    assert (result["reason"] is None) == (expected in ("accept", "reject"))


@pytest.mark.parametrize("field", ["policy", "step_up"])
@pytest.mark.parametrize("policy", ["Transfer", ""])
def test_unknown_policy_returns_422(api, calibrated_matcher, transfer_calibration, field, policy):
    response = api.post(
        f"/v1/matchers/{calibrated_matcher}/verify", json={"user_id": "alice", "score": 0.9, field: policy}
    )
    assert assert_problem(response, 422)["field"] == field


def test_missing_policy_does_not_fail_concurrent_requests(client, calibrated_matcher, transfer_calibration):
    client.delete_policy(calibrated_matcher, "default")

    def get_outcome(policy):
        try:
            return client.verify(calibrated_matcher, "alice", 0.9, policy=policy)["decision"]
        except ScorenormError as error:
            return error.cause

    with ThreadPoolExecutor(24) as pool:
        outcomes = list(pool.map(get_outcome, ["transfer", None, "other"] * 80))
    assert outcomes == ["accept", "no-active-calibration", "unknown-policy"] * 80


def test_mixed_policy_batch_equals_single_decisions(client, calibrated_matcher, transfer_calibration):
    generator = random.Random(0)
    policies = [None, "default", "transfer"]
    attempts = [
        {"user_id": generator.choice(["alice", "bob", "eve"]), "score": generator.random()}
        | {"policy": generator.choice(policies), "step_up": generator.choice(policies)}
        for _ in range(100)
    ]
    decisions = client.verify_batch(calibrated_matcher, attempts)
    assert decisions == [client.verify(calibrated_matcher, **attempt) for attempt in attempts]
    assert {decision["decision"] for decision in decisions} == {"accept", "reject", "step_up", "not_enrolled"}


def test_policy_records_activation_history_and_can_be_deleted(
    client, calibrated_matcher, transfer_calibration
):
    first_calibration_id = client.matcher(calibrated_matcher)["active_calibration_id"]
    for _ in range(2):
        assert client.activate(calibrated_matcher, first_calibration_id, policy="transfer")["policies"] == [
            "default",
            "transfer",
        ]
    default_policy, transfer_policy = client.policies(calibrated_matcher)
    assert (default_policy["name"], default_policy["history"], transfer_policy["calibration_id"]) == (
        "default",
        [],
        first_calibration_id,
    )
    assert [
        (activation["calibration_id"], activation["key_id"]) for activation in transfer_policy["history"]
    ] == [(transfer_calibration["id"], 1)]
    assert not client.calibration(calibrated_matcher, transfer_calibration["id"])["active"]
    client.delete_policy(calibrated_matcher, "transfer")
    assert client.audit()["events"][0]["detail"]["policy"] == "transfer"
    with pytest.raises(Invalid, match="no policy 'transfer'"):
        client.verify(calibrated_matcher, "alice", 0.9, policy="transfer")
    with pytest.raises(NotFound):
        client.delete_policy(calibrated_matcher, "transfer")


def test_named_policy_activation_enforces_max_fnmr_and_max_policies(client, calibrated_matcher):
    reject_all_calibration = client.calibrate(calibrated_matcher, {"kind": "fixed", "threshold": 1e9})
    with pytest.raises(Conflict, match="max_fnmr"):
        client.activate(calibrated_matcher, reject_all_calibration["id"], policy="transfer")
    calibration = client.calibrate(calibrated_matcher, FIXED_TARGET)
    for index in range(limits.MAX_POLICIES - 1):
        client.activate(calibrated_matcher, calibration["id"], policy=f"p{index}")
    with pytest.raises(Conflict, match="Delete one"):
        client.activate(calibrated_matcher, calibration["id"], policy="more")


def test_changing_matcher_direction_deletes_all_policies(client, calibrated_matcher, transfer_calibration):
    client.remove_batch(calibrated_matcher, client.batches(calibrated_matcher)["batches"][0]["id"])
    client.put_matcher(calibrated_matcher, "lower")
    client.register(calibrated_matcher, make_score_rows("alice", [0], [1]))
    assert client.policies(calibrated_matcher) == []
    with pytest.raises(Invalid):
        client.verify(calibrated_matcher, "alice", 0, policy="transfer")


def test_fusion_supports_step_up(client, calibrated_fusion):
    client.calibrate(
        calibrated_fusion,
        STRICT_TARGET | {"confidence": None},
        kind="fusion",
        policy="transfer",
        activate=True,
    )
    attempts = [
        {
            "user_id": "user-1",
            "scores": dict.fromkeys((f"{calibrated_fusion}a", f"{calibrated_fusion}b"), step / 500),
        }
        | {"policy": "transfer", "step_up": "default"}
        for step in range(100, 400)
    ]
    outcomes = [decision["decision"] for decision in client.verify_fused_batch(calibrated_fusion, attempts)]
    assert list(dict.fromkeys(outcomes)) == ["reject", "step_up", "accept"]
    with pytest.raises(Invalid, match=r"attempts\[1\]"):
        client.verify_fused_batch(
            calibrated_fusion, [attempts[0], {"user_id": "user-1", "scores": {"other": 1}}]
        )
