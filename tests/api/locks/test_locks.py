"""Account locks and the limit on consecutive failures."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from scorenorm.client import Invalid
from tests.support.database import dump_database
from tests.support.http import assert_problem
from tests.support.processes import start_two_processes, wait_until
from tests.support.scores import FIXED_TARGET, create_calibrated_matcher, make_score_rows

DISABLED_CONTROLS = dict.fromkeys(("keep_decisions_days", "max_failures", "failure_window_seconds"))


def verify_scores(client, matcher, *scores, user_id="alice"):
    """Verify `scores` one at a time, and return the `decision` field of each response."""
    return [client.verify(matcher, user_id, score)["decision"] for score in scores]


def find_score_values(node):
    """Return every float and `True` in a nested response, as these could reveal something about a score."""
    if isinstance(node, dict):
        return [
            value
            for field, child in node.items()
            if field != "calibration_id"
            for value in find_score_values(child)
        ]
    return [node] if node is True or isinstance(node, float) else []


def test_controls_are_disabled_by_default_and_preserved_by_put_matcher(client, calibrated_matcher):
    assert client.controls(calibrated_matcher) == DISABLED_CONTROLS
    assert verify_scores(client, calibrated_matcher, *[0] * 20, 1)[-1] == "accept"
    expected = client.put_controls(calibrated_matcher, max_failures=3)
    assert client.audit()["events"][0]["detail"]["max_failures"] == 3
    client.put_matcher(calibrated_matcher, "higher", min_genuine=1)
    assert client.controls(calibrated_matcher) == expected == DISABLED_CONTROLS | {"max_failures": 3}


@pytest.mark.parametrize(
    "body",
    [{"max_failures": 0}, {"max_failure": 3}, {"keep_decisions_days": -1}, {"failure_window_seconds": 0}],
    ids=str,
)
def test_invalid_controls_return_422_and_change_nothing(api, client, calibrated_matcher, body):
    original_controls = client.put_controls(calibrated_matcher, max_failures=3)
    assert_problem(api.put(f"/v1/matchers/{calibrated_matcher}/controls", json=body), 422)
    assert client.controls(calibrated_matcher) == original_controls


def test_admin_lock_hides_score_information_until_unlocked(client, calibrated_matcher):
    assert client.lock(calibrated_matcher, "alice", "stolen phone")["enrolled"]
    decisions = [client.verify(calibrated_matcher, "alice", score) for score in (1, 0, 1e9)]
    assert decisions == [decisions[0]] * 3
    assert (decisions[0]["decision"], decisions[0]["reason"], find_score_values(decisions[0])) == (
        "locked",
        "locked_by_admin",
        [],
    )
    batch_decisions = client.verify_batch(
        calibrated_matcher, [{"user_id": user_id, "score": 1} for user_id in ("alice", "bob")]
    )
    assert [decision["decision"] for decision in batch_decisions] == ["locked", "accept"]
    (lock,) = client.locks(calibrated_matcher)["locks"]
    assert (lock["user_id"], lock["note"], lock["until"], lock["key_id"]) == (
        "alice",
        "stolen phone",
        None,
        1,
    )
    client.unlock(calibrated_matcher, "alice")
    assert verify_scores(client, calibrated_matcher, 1) == ["accept"]
    events = client.audit()["events"][:2]
    assert [event["action"] for event in events] == ["user.unlock", "user.lock"]
    assert "alice" not in str(events)


def test_admin_lock_persists_after_enrolment_and_control_changes(client, calibrated_matcher):
    assert not client.lock(calibrated_matcher, "a/b é")["enrolled"]
    client.register(calibrated_matcher, make_score_rows("a/b é", [1], [0]), replace=True)
    client.put_controls(calibrated_matcher, max_failures=1, failure_window_seconds=0.001)
    client.put_controls(calibrated_matcher)
    assert verify_scores(client, calibrated_matcher, 1, user_id="a/b é") == ["locked"]


@pytest.mark.parametrize("max_failures", [None, 5])
def test_admin_and_failure_locks_of_member_apply_to_fusion(client, calibrated_fusion, max_failures):
    member = f"{calibrated_fusion}a"
    scores = {f"{calibrated_fusion}b": 0.8}
    client.put_controls(calibrated_fusion, kind="fusion", max_failures=max_failures)
    client.calibrate(member, FIXED_TARGET, activate=True)
    client.put_controls(member, max_failures=1)
    client.lock(member, "user-1")
    client.verify(member, "user-2", 0)
    client.lock(calibrated_fusion, "user-3", kind="fusion")
    for user_id in ("user-1", "user-2", "user-3"):
        decision = client.verify_fused(calibrated_fusion, user_id, scores)
        assert (decision["decision"], find_score_values(decision)) == ("locked", [])
    assert client.verify_fused(calibrated_fusion, "user-4", scores)["decision"] == "accept"
    assert client.verify(member, "user-3", 0.8)["decision"] == "accept"
    locks = client.locks(calibrated_fusion, kind="fusion")["locks"]
    assert {lock["user_id"]: lock["matcher"] for lock in locks} == {
        "user-1": member,
        "user-2": member,
        "user-3": None,
    }


@pytest.mark.parametrize(("suffix", "kind"), [("", "fusion"), ("a", "matcher"), ("b", "matcher")])
def test_erasure_from_one_member_keeps_fusion_locked(client, calibrated_fusion, suffix, kind):
    client.lock(calibrated_fusion + suffix, "user-1", kind=kind)
    client.erase(f"{calibrated_fusion}a", "user-1")
    assert (
        client.verify_fused(calibrated_fusion, "user-1", {f"{calibrated_fusion}b": 0.8})["decision"]
        == "locked"
    )
    client.erase(f"{calibrated_fusion}b", "user-1")
    assert client.locks(calibrated_fusion, kind="fusion")["total"] == 0


def test_consecutive_failures_lock_user_until_admin_clears_lock(client, calibrated_matcher):
    client.put_controls(calibrated_matcher, max_failures=3)
    assert verify_scores(client, calibrated_matcher, 0, 0, 1, 0, 1e9) == [
        "reject",
        "reject",
        "accept",
        "reject",
        "out_of_range",
    ]
    assert verify_scores(client, calibrated_matcher, 0, 1) == ["reject", "locked"]
    assert [lock["reason"] for lock in client.locks(calibrated_matcher)["locks"]] == ["too_many_failures"]
    assert verify_scores(client, calibrated_matcher, 1, user_id="bob") == ["accept"]
    for _ in range(2):
        client.unlock(calibrated_matcher, "alice")
        assert verify_scores(client, calibrated_matcher, 0, 0) == ["reject"] * 2
    assert verify_scores(client, calibrated_matcher, 0, 1) == ["reject", "locked"]
    client.put_controls(calibrated_matcher)
    assert client.audit()["events"][0]["detail"]["locks_lifted"] == 1
    assert verify_scores(client, calibrated_matcher, 1) == ["accept"]


def test_failures_and_lock_expire_after_failure_window(server, client, calibrated_matcher, name):
    client.put_controls(calibrated_matcher, max_failures=2, failure_window_seconds=1.5)
    verify_scores(client, calibrated_matcher, 0, user_id=f"{name}-stranger")
    verify_scores(client, calibrated_matcher, 0, user_id="bob")
    assert verify_scores(client, calibrated_matcher, 0, 0, 1) == ["reject", "reject", "locked"]
    # Attempts on a locked account do not extend the lock.
    wait_until(lambda: verify_scores(client, calibrated_matcher, 1) == ["accept"])
    assert verify_scores(client, calibrated_matcher, 0, 1, user_id="bob") == ["reject", "accept"]
    wait_until(
        lambda: f"{name}-stranger" not in dump_database(server.database_url), poll_interval_seconds=0.5
    )


def test_invalid_batch_counts_no_failures(client, calibrated_matcher):
    client.put_controls(calibrated_matcher, max_failures=1)
    with pytest.raises(Invalid):
        client.verify_batch(
            calibrated_matcher,
            [{"user_id": "alice", "score": 0}, {"user_id": "bob", "score": 0, "step_up": "x"}],
        )
    assert verify_scores(client, calibrated_matcher, 1) == ["accept"]


@pytest.mark.parametrize("seed", range(3))
def test_batch_failures_are_counted_in_order_across_policies(client, matcher, seed):
    generator = random.Random(seed)
    user_ids = [f"user-{index}" for index in range(30)]
    client.register(matcher, [row for user_id in user_ids for row in make_score_rows(user_id, [1], [0])])
    client.calibrate(matcher, FIXED_TARGET, activate=True)
    client.calibrate(matcher, {"kind": "fixed", "threshold": 0.8}, policy="transfer", activate=True)
    client.put_controls(matcher, max_failures=4)
    failure_counts = Counter()
    for _ in range(8):
        attempts = [
            {
                "user_id": generator.choice(user_ids),
                "score": generator.choice([0, 0.6, 1]),
                "step_up": "default",
            }
            | {"policy": generator.choice(["default", "transfer"])}
            for _ in range(generator.randint(1, 100))
        ]
        for attempt, decision in zip(attempts, client.verify_batch(matcher, attempts), strict=True):
            user_id = attempt["user_id"]
            expected = {
                0: "reject",
                0.6: "step_up" if attempt["policy"] == "transfer" else "accept",
                1: "accept",
            }
            assert decision["decision"] == (
                "locked" if failure_counts[user_id] >= 4 else expected[attempt["score"]]
            )
            failure_counts[user_id] = 0 if decision["decision"] == "accept" else failure_counts[user_id] + 1
    assert (
        0
        < client.locks(matcher)["total"]
        == sum(count >= 4 for count in failure_counts.values())
        < len(user_ids)
    )


def test_failure_count_is_exact_for_concurrent_requests_to_two_processes(database_url):
    with start_two_processes(database_url) as clients, ThreadPoolExecutor(32) as pool:
        create_calibrated_matcher(clients[0])
        clients[0].put_controls("face", max_failures=50, keep_decisions_days=1)
        for round_number in range(1, 4):
            outcomes = pool.map(
                lambda index: clients[index % 8].verify("face", "alice", 0.1)["decision"], range(120)
            )
            assert Counter(outcomes) == {"reject": 50, "locked": 70}
            assert (
                len(clients[1].decisions("face", decision="reject", limit=1000)["decisions"])
                == 50 * round_number
            )
            clients[round_number].unlock("face", "alice")
        wait_until(
            lambda: sum(day["attempts"] for day in clients[0].health("face")["traffic"]) == 360,
            timeout_seconds=10,
        )


def test_patch_controls_changes_only_specified_fields(api, client, calibrated_matcher):
    client.put_controls(calibrated_matcher, max_failures=1, failure_window_seconds=600)
    assert verify_scores(client, calibrated_matcher, 0, 1) == ["reject", "locked"]
    expected = {"keep_decisions_days": 180, "max_failures": 1, "failure_window_seconds": 600}
    assert (
        client.patch_controls(calibrated_matcher, keep_decisions_days=180)
        == client.patch_controls(calibrated_matcher)
        == expected
    )
    assert_problem(api.patch(f"/v1/matchers/{calibrated_matcher}/controls", json={"max_failure": 3}), 422)
    assert (client.controls(calibrated_matcher), verify_scores(client, calibrated_matcher, 1)) == (
        expected,
        ["locked"],
    )
    assert client.patch_controls(calibrated_matcher, max_failures=None) == expected | {"max_failures": None}
    assert verify_scores(client, calibrated_matcher, 1) == ["accept"]


@pytest.mark.parametrize("suffixes", ["ab", "a", "b"])
def test_member_max_failures_applies_to_fused_attempts(client, calibrated_fusion, suffixes):
    member = f"{calibrated_fusion}a"
    client.calibrate(member, FIXED_TARGET, activate=True)
    client.put_controls(member, max_failures=3)

    def verify_fused(*scores):
        attempts = [
            {"user_id": "user-1", "scores": {calibrated_fusion + suffix: score for suffix in suffixes}}
            for score in scores
        ]
        return [decision["decision"] for decision in client.verify_fused_batch(calibrated_fusion, attempts)]

    assert verify_fused(0.2, 0.2, 0.8, 0.2) == ["reject", "reject", "accept", "reject"]
    assert verify_scores(client, member, 0.2, user_id="user-1") == ["reject"]
    assert verify_fused(0.2, 0.8) == ["reject", "locked"]
    assert verify_scores(client, member, 0.8, user_id="user-1") == ["locked"]
    assert [lock["matcher"] for lock in client.locks(calibrated_fusion, kind="fusion")["locks"]] == [member]
    client.unlock(member, "user-1")
    assert verify_fused(0.8) == ["accept"]


def test_direct_and_fused_attempts_share_exact_failure_count(client, calibrated_fusion):
    client.calibrate(f"{calibrated_fusion}a", FIXED_TARGET, activate=True)
    client.put_controls(f"{calibrated_fusion}a", max_failures=40)
    client.put_controls(f"{calibrated_fusion}b", max_failures=1000)
    client.put_controls(calibrated_fusion, kind="fusion", max_failures=1000)

    def verify_direct_or_fused(index):
        if index % 2:
            return client.verify(f"{calibrated_fusion}a", "user-1", 0.2)["decision"]
        return client.verify_fused(calibrated_fusion, "user-1", {f"{calibrated_fusion}a": 0.2})["decision"]

    with ThreadPoolExecutor(8) as pool:
        assert Counter(pool.map(verify_direct_or_fused, range(100))) == {"reject": 40, "locked": 60}
