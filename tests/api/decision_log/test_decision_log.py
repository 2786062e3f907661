"""The decision log: retention, listing, labels and replay."""

import csv
import io
from collections import Counter

import pytest

from scorenorm.client import Client, Conflict, Invalid, NotFound
from tests.support.database import dump_database
from tests.support.http import assert_problem
from tests.support.processes import wait_until
from tests.support.scores import FIXED_TARGET, ONE_PERCENT_TARGET, make_score_rows, register_synthetic_scores

ONE_SECOND_IN_DAYS = 1 / 86_400


@pytest.fixture
def logged_matcher(client, calibrated_matcher):
    """Return a calibrated matcher whose decision log is enabled."""
    client.put_controls(calibrated_matcher, keep_decisions_days=30)
    return calibrated_matcher


def get_decision_ids(listing):
    return [record["decision_id"] for record in listing["decisions"]]


def test_decisions_are_not_logged_by_default(server, client, calibrated_matcher, name):
    assert client.verify(calibrated_matcher, f"{name}-stranger", 1)["decision_id"] is None
    assert client.health(calibrated_matcher)["traffic"][0]["not_enrolled"] == 1
    assert f"{name}-stranger" not in dump_database(server.database_url)


def test_logged_decision_retains_profile_from_decision_time(server, client, logged_matcher):
    key = client.create_key("verify")
    with Client(server.url, key["key"]) as verify_client:
        decision = verify_client.verify(logged_matcher, "alice", 0.7)
    client.register(logged_matcher, make_score_rows("alice", [1.4], [0.4]), replace=True)
    record = client.decision(logged_matcher, decision["decision_id"])
    assert (
        record.items()
        >= (decision | {"score": 0.7, "policy": "default", "key_id": key["id"], "label": None}).items()
    )
    profile = record["profiles"][logged_matcher]
    assert (profile["genuine"]["mean"], profile["impostor"]["mean"], profile["genuine"]["count"]) == (1, 0, 1)


def test_log_contains_step_up_result_and_score_of_locked_attempt(client, logged_matcher):
    client.calibrate(logged_matcher, {"kind": "fixed", "threshold": 0.8}, policy="transfer", activate=True)
    client.lock(logged_matcher, "bob")
    attempts = [
        {"user_id": user_id, "score": 0.6, "policy": "transfer", "step_up": "default"}
        for user_id in ("alice", "bob")
    ]
    client.verify_batch(logged_matcher, attempts)
    locked_record, step_up_record = client.decisions(logged_matcher)["decisions"]
    assert (
        step_up_record["decision"],
        step_up_record["threshold"],
        step_up_record["second_opinion"]["threshold"],
    ) == (
        "step_up",
        0.8,
        0.5,
    )
    assert (locked_record["decision"], locked_record["score"], locked_record["step_up"]) == (
        "locked",
        0.6,
        "default",
    )


def test_decision_list_filters_and_paginates(api, client, logged_matcher):
    attempts = [{"user_id": ("alice", "bob")[index % 2], "score": index % 3 / 2} for index in range(30)]
    decision_ids = get_decision_ids({"decisions": client.verify_batch(logged_matcher, attempts)})[::-1]
    assert get_decision_ids(client.decisions(logged_matcher)) == decision_ids
    assert (
        get_decision_ids(client.decisions(logged_matcher, user_id="bob", decision="accept"))
        == decision_ids[::6]
    )
    assert (
        get_decision_ids(client.decisions(logged_matcher, decision="accept", limit=3, offset=1))
        == decision_ids[3:12:3]
    )
    assert client.decisions(logged_matcher, policy="other") == {"decisions": [], "next": None}
    first_page = client.decisions(logged_matcher, limit=15)
    second_page = client.decisions(logged_matcher, limit=15, before=first_page["next"])
    assert (get_decision_ids(first_page) + get_decision_ids(second_page), second_page["next"]) == (
        decision_ids,
        None,
    )
    split_time = first_page["decisions"][9]["at"]
    assert (
        get_decision_ids(client.decisions(logged_matcher, since=split_time)),
        get_decision_ids(client.decisions(logged_matcher, until=split_time)),
    ) == (
        decision_ids[:10],
        decision_ids[10:],
    )
    assert (
        get_decision_ids(
            client.decisions(logged_matcher, since="0001-01-01T00:00:00+05:00", until="9999-01-01T00:00:00Z")
        )
        == decision_ids
    )
    assert_problem(api.get(f"/v1/matchers/{logged_matcher}/decisions?since=2027-01-01T00:00:00"), 422)


def test_csv_export_matches_decision_list_and_escapes_user_ids(client, logged_matcher):
    assert client.export_decisions(logged_matcher).startswith(b"decision_id,at,user_id")
    client.verify_batch(
        logged_matcher, [{"user_id": user_id, "score": -0.25} for user_id in ("alice", "=1+1")]
    )
    rows = list(csv.DictReader(io.StringIO(client.export_decisions(logged_matcher).decode())))
    assert [row["user_id"] for row in rows] == ["'=1+1", "alice"]
    record = client.decisions(logged_matcher)["decisions"][1]
    expected = {name: "" if record[name] is None else str(record[name]) for name in rows[1]}
    assert rows[1] == expected | {"guarded": "false"}


def test_decision_is_not_found_under_another_matcher(client, logged_matcher):
    decision_id = client.verify(logged_matcher, "alice", 1)["decision_id"]
    client.put_matcher(f"{logged_matcher}-other", "higher")
    client.put_controls(f"{logged_matcher}-other", keep_decisions_days=30)
    with pytest.raises(NotFound):
        client.decision(f"{logged_matcher}-other", decision_id)
    with pytest.raises(NotFound):
        client.label(f"{logged_matcher}-other", decision_id, "genuine")


def test_label_can_be_changed_or_cleared_without_modifying_profile(client, logged_matcher):
    decision = client.verify(logged_matcher, "alice", 0.9)
    original_profile = client.user(logged_matcher, "alice")
    for label in ("impostor", "genuine", None):
        client.label(logged_matcher, decision["decision_id"], label)
        assert client.decision(logged_matcher, decision["decision_id"])["label"] == label
    assert client.user(logged_matcher, "alice") == original_profile


def test_disabling_log_keeps_records_and_zero_retention_deletes_them(server, client, logged_matcher, name):
    decision_id = client.verify(logged_matcher, f"{name}-stranger", 1)["decision_id"]
    client.put_controls(logged_matcher, max_failures=None)
    assert client.verify(logged_matcher, "alice", 1)["decision_id"] is None
    assert get_decision_ids(client.decisions(logged_matcher)) == [decision_id]
    client.put_controls(logged_matcher, keep_decisions_days=0)
    assert get_decision_ids(client.decisions(logged_matcher)) == []
    wait_until(lambda: decision_id not in dump_database(server.database_url), poll_interval_seconds=0.5)


def test_extending_retention_does_not_restore_expired_decisions(client, logged_matcher):
    client.verify(logged_matcher, "alice", 1)
    for days in (0, 5):
        client.put_controls(logged_matcher, keep_decisions_days=days)
    assert get_decision_ids(client.decisions(logged_matcher)) == []


def test_logged_decisions_prevent_direction_change(client, logged_matcher):
    client.verify(logged_matcher, "alice", 1)
    client.remove_batch(logged_matcher, client.batches(logged_matcher)["batches"][0]["id"])
    with pytest.raises(Conflict, match="kept decisions"):
        client.put_matcher(logged_matcher, "lower")


def test_expired_decisions_are_deleted_in_background(server, client, logged_matcher, name):
    other_matcher = f"{name}-other"
    client.put_matcher(other_matcher, "higher")
    client.register(other_matcher, make_score_rows("alice", [1], [0]))
    client.calibrate(other_matcher, FIXED_TARGET, activate=True)
    client.put_controls(other_matcher, keep_decisions_days=ONE_SECOND_IN_DAYS)
    retained_id = client.verify(logged_matcher, "alice", 1)["decision_id"]
    expired_id = client.verify_batch(other_matcher, [{"user_id": "alice", "score": 1}] * 2500)[-1][
        "decision_id"
    ]
    wait_until(lambda: expired_id not in dump_database(server.database_url), poll_interval_seconds=0.5)
    assert get_decision_ids(client.decisions(logged_matcher)) == [retained_id]


def test_user_erasure_and_matcher_deletion_delete_logged_decisions(server, client, logged_matcher):
    decision_ids = {
        user_id: client.verify(logged_matcher, user_id, 1)["decision_id"]
        for user_id in ("alice", "bob", "stranger")
    }
    for user_id in ("alice", "stranger"):
        client.erase(logged_matcher, user_id)
    assert get_decision_ids(client.decisions(logged_matcher)) == [decision_ids["bob"]]
    client.delete_matcher(logged_matcher, confirm=logged_matcher)
    assert decision_ids["bob"] not in dump_database(server.database_url)


def test_replay_predicts_decisions_after_activation(client, matcher):
    eval_trials = register_synthetic_scores(client, matcher, users=30)[1]
    # This score is an outlier under both calibrations.
    client.register(matcher, make_score_rows("user-1", [], [-9999]))
    old_calibration_id = client.calibrate(matcher, ONE_PERCENT_TARGET, activate=True)["id"]
    new_calibration_id = client.calibrate(matcher, ONE_PERCENT_TARGET, method="raw")["id"]
    client.put_controls(matcher, keep_decisions_days=1)
    attempts = [
        {"user_id": f"user-{user}", "score": score}
        for user, score in zip(eval_trials.user, eval_trials.score, strict=True)
    ]
    client.lock(matcher, "user-0")
    old_decisions = client.verify_batch(matcher, attempts)
    for decision, is_genuine in zip(old_decisions[:60], eval_trials.genuine, strict=False):
        client.label(matcher, decision["decision_id"], "genuine" if is_genuine else "impostor")
    replay = client.replay(matcher, new_calibration_id)
    client.activate(matcher, new_calibration_id)
    client.put_controls(matcher)
    new_decisions = client.verify_batch(matcher, attempts)
    outcome_pairs = [
        (old_decision["decision"], new_decision["decision"])
        for old_decision, new_decision in zip(old_decisions, new_decisions, strict=True)
    ]
    transition_counts = Counter(outcome_pairs)
    assert replay["decisions"] == len(outcome_pairs) - transition_counts["locked", "locked"]
    assert (replay["newly_accepted"], replay["newly_rejected"]) == (
        transition_counts["reject", "accept"],
        transition_counts["accept", "reject"],
    )
    assert min(replay["newly_accepted"], replay["newly_rejected"]) > 0
    impostor_outcomes = [
        new_outcome
        for (_, new_outcome), is_genuine in zip(outcome_pairs[:60], eval_trials.genuine, strict=False)
        if not is_genuine and new_outcome != "locked"
    ]
    assert (replay["impostor"]["decisions"], replay["fmr"]) == (
        len(impostor_outcomes),
        impostor_outcomes.count("accept") / len(impostor_outcomes),
    )
    # A replay uses the logged profiles, so a re-enrolment does not change its result.
    client.register(matcher, make_score_rows("user-2", [0.9], [0.8, 0.7]), replace=True)
    old_replay = client.replay(matcher, old_calibration_id)
    assert (old_replay["newly_accepted"], old_replay["newly_rejected"]) == (0, 0)
    assert client.replay(matcher, new_calibration_id, since="2100-01-01T00:00:00Z")["decisions"] == 0
    with pytest.raises(Invalid, match="no policy"):
        client.replay(matcher, new_calibration_id, policy="other")


def test_fusion_decisions_are_logged_and_replayed(client, calibrated_fusion):
    first_member = f"{calibrated_fusion}a"
    second_member = f"{calibrated_fusion}b"
    client.put_controls(calibrated_fusion, kind="fusion", keep_decisions_days=1)
    attempt_scores = [
        {first_member: 0.8, second_member: 0.7},
        {second_member: 0.8},
        {first_member: 0.3, second_member: None},
    ]
    decisions = client.verify_fused_batch(
        calibrated_fusion, [{"user_id": "user-1", "scores": scores} for scores in attempt_scores]
    )
    record = client.decision(calibrated_fusion, decisions[0]["decision_id"], kind="fusion")
    assert record.items() >= (decisions[0] | {"scores": attempt_scores[0]}).items()
    assert record["profiles"][second_member]["genuine"] == client.user(second_member, "user-1")["genuine"]
    rows = list(
        csv.DictReader(io.StringIO(client.export_decisions(calibrated_fusion, kind="fusion").decode()))
    )
    assert [row[f"scores.{first_member}"] for row in rows] == ["0.3", "", "0.8"]
    replay = client.replay(calibrated_fusion, decisions[0]["calibration_id"], kind="fusion")
    assert [replay[name] for name in ("decisions", "accepted", "would_accept", "newly_accepted")] == [
        3,
        2,
        2,
        0,
    ]
    with pytest.raises(Conflict, match="kept decisions"):
        client.delete_fusion(calibrated_fusion)
    client.erase(first_member, "user-1")
    assert client.decisions(calibrated_fusion, kind="fusion")["decisions"] == []
