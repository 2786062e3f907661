"""Fusion of several matchers' scores into one decision, on both databases."""

import itertools
import uuid

import numpy as np
import polars as pl
import pytest

from scorenorm.client import Client, Conflict, Forbidden, Invalid
from scorenorm.server.demo import format_synthetic_csv
from tests.support.scores import (
    FIXED_TARGET,
    ONE_PERCENT_TARGET,
    STRICT_TARGET,
    make_score_rows,
    make_synthetic_trials,
    register_synthetic_scores,
)


@pytest.fixture(scope="module")
def members(server):
    """Create three matchers with aligned trials. Return their names and a wide table of evaluation scores."""
    names = [f"{modality}-{uuid.uuid4().hex[:8]}" for modality in ("face", "voice", "finger")]
    columns = {}
    for seed, name in enumerate(names):
        server.client.put_matcher(name, "higher")
        eval_trials = register_synthetic_scores(server.client, name, seed=seed, heterogeneity=2)[1]
        columns[name] = eval_trials.score
    labels = {"user_id": [f"user-{user}" for user in eval_trials.user], "label": eval_trials.genuine}
    return names, pl.DataFrame(labels | columns)


def evaluate_fusion(client, fusion, table):
    return client.evaluate(fusion, table.write_csv().encode(), kind="fusion")


def test_sum_rule_adds_f_norm_scores(client, name):
    for member, genuine_score in ((f"{name}a", 10), (f"{name}b", 2)):
        client.put_matcher(member, "higher")
        client.register(
            member,
            make_score_rows("alice", [genuine_score], trial_id="1")
            + make_score_rows("alice", [], [0], trial_id="2"),
        )
    client.put_fusion(name, [f"{name}a", f"{name}b"], rule="sum")
    client.calibrate(name, FIXED_TARGET, kind="fusion", activate=True)
    decision = client.verify_fused(name, "alice", {f"{name}a": 3, f"{name}b": 1})
    assert (decision["decision"], decision["normalized_score"]) == ("accept", pytest.approx(0.8))
    assert decision["matchers"][f"{name}a"] == {
        "used": True,
        "normalized_score": 0.3,
        "weight": 1,
        "basis": "user",
    }
    single_member_decision = client.verify_fused(name, "alice", {f"{name}a": 10})
    assert (single_member_decision["decision"], single_member_decision["threshold"]) == ("reject", None)


@pytest.mark.parametrize("settings", [{}, {"rule": "sum"}, {"use_best": 2}, {"use_best": 1}], ids=str)
@pytest.mark.parametrize(
    "target", [ONE_PERCENT_TARGET, {"kind": "weighted", "alpha": 0.05}], ids=lambda target: target["kind"]
)
def test_missing_member_scores_do_not_raise_fmr(client, name, members, settings, target):
    names, eval_scores = members
    client.put_fusion(name, names, **settings)
    calibration = client.calibrate(name, target, kind="fusion", activate=True)
    assert calibration["fusion"]["aligned_trials"] == 12_000
    max_fmr = target.get("fmr") or calibration["estimates"]["fmr_interval"][1]
    for missing_count in (0, 1, 2):
        for missing_members in itertools.combinations(names, missing_count):
            partial_scores = eval_scores.with_columns(**dict.fromkeys(missing_members))
            assert evaluate_fusion(client, name, partial_scores)["fmr"] <= max_fmr


def test_fusion_has_lower_eer_than_members_and_ignores_their_recalibration(client, name, members):
    names, eval_scores = members
    client.put_fusion(name, names)
    client.calibrate(name, ONE_PERCENT_TARGET, kind="fusion", activate=True)
    original_evaluation = evaluate_fusion(client, name, eval_scores)
    for member in names:
        client.calibrate(member, ONE_PERCENT_TARGET, method="llr", activate=True)
        assert (
            original_evaluation["eer"]
            < client.evaluate(member, eval_scores.write_csv().encode(), score_column=member)["eer"] / 3
        )
    assert evaluate_fusion(client, name, eval_scores) == original_evaluation


@pytest.mark.parametrize("use_best", [None, 2])
def test_single_and_batched_fused_decisions_are_identical(client, name, members, use_best):
    names, _ = members
    client.put_fusion(name, names, use_best=use_best)
    client.calibrate(name, ONE_PERCENT_TARGET, kind="fusion", activate=True)
    generator = np.random.default_rng(0)
    attempts = [
        {
            "user_id": f"user-{user}",
            "scores": {str(member): generator.uniform(0.3, 0.8) for member in generator.choice(names, 3)},
        }
        for user in range(150, 210)
    ]
    attempts.append({"user_id": "user-0", "scores": {names[0]: 0.9, names[1]: 9999}})
    single_decisions = [client.verify_fused(name, **attempt) for attempt in attempts]
    assert client.verify_fused_batch(name, attempts) == single_decisions
    assert {decision["decision"] for decision in single_decisions} == {
        "accept",
        "reject",
        "not_enrolled",
        "out_of_range",
    }


def test_or_switcher_selects_best_members_for_each_user(client, name, members):
    names, _ = members
    client.put_fusion(name, names, use_best=2)
    client.calibrate(name, ONE_PERCENT_TARGET, kind="fusion", activate=True)
    for user_id in (f"user-{index}" for index in range(8)):
        best_members = sorted(names, key=lambda member: -client.user(member, user_id)["ratio"])[:2]
        assert client.capture(name, user_id) == best_members
        assert client.verify_fused(name, user_id, dict.fromkeys(best_members, 0.6)) == client.verify_fused(
            name, user_id, dict.fromkeys(names, 0.6)
        )


def test_fusion_membership_is_protected_and_key_needs_access_to_all_members(server, client, name, members):
    names, _ = members
    client.put_fusion(name, names[:2])
    client.calibrate(name, ONE_PERCENT_TARGET, kind="fusion", activate=True)
    with pytest.raises(Conflict, match="fusion"):
        client.delete_matcher(names[0], confirm=names[0])
    with pytest.raises(Conflict):
        client.put_fusion(name, names)
    with pytest.raises(Invalid, match="not in this fusion"):
        client.verify_fused(name, "user-0", {names[2]: 1})
    with Client(server.url, client.create_key("verify", matchers=names[:2])["key"]) as full_scope_client:
        assert (
            full_scope_client.verify_fused(name, "user-0", dict.fromkeys(names[:2], 1))["decision"]
            == "accept"
        )
    with (
        Client(server.url, client.create_key("verify", matchers=names[:1])["key"]) as partial_scope_client,
        pytest.raises(Forbidden),
    ):
        partial_scope_client.verify_fused(name, "user-0", {names[0]: 1})


def test_fusion_calibration_rejects_too_few_aligned_trials(client, matcher, members):
    client.register(matcher, make_score_rows("user-0", [0.7, 0.8], [0.2, 0.3]))
    client.put_fusion(matcher, [matcher, members[0][0]])
    with pytest.raises(Invalid, match="trial_id"):
        client.calibrate(matcher, {"kind": "eer"}, kind="fusion")


def create_fusion(client, name, *member_frames, **settings):
    members = [f"{name}-{index}" for index in range(len(member_frames))]
    for member, frame in zip(members, member_frames, strict=True):
        client.put_matcher(member, "higher")
        client.register(member, frame.write_csv().encode())
    client.put_fusion(name, members, **settings)
    return members


def make_member_frames(**trial_options):
    csv_contents = (
        format_synthetic_csv(make_synthetic_trials(seed=seed, **trial_options)[1], include_trial_ids=True)
        for seed in range(2)
    )
    return [pl.read_csv(content) for content in csv_contents]


def test_fusion_uses_probe_ids_of_one_member_regardless_of_member_order(client, name):
    first_frame, second_frame = make_member_frames()
    eight_probe_ids = pl.when(pl.col("label") == "impostor").then(pl.col("trial_id") % 8).alias("probe_id")
    members = create_fusion(
        client, name, first_frame.with_columns(eight_probe_ids), second_frame.drop("probe_id")
    )
    client.put_fusion(f"{name}-turned", members[::-1])
    calibrations = [
        client.calibrate(fusion, ONE_PERCENT_TARGET, kind="fusion") for fusion in (name, f"{name}-turned")
    ]
    assert [calibration["estimates"]["impostors"] for calibration in calibrations] == [8, 8]
    assert calibrations[0]["threshold"] == pytest.approx(calibrations[1]["threshold"], rel=1e-3)


def test_trials_with_different_probe_ids_are_not_aligned(client, name):
    first_frame, second_frame = make_member_frames()
    has_other_probe = (pl.col("label") == "impostor") & (pl.col("trial_id") < 3000)
    probe_ids = pl.when(has_other_probe).then(pl.lit("someone else")).otherwise("probe_id").alias("probe_id")
    create_fusion(client, name, first_frame, second_frame.with_columns(probe_ids))
    fusion_summary = client.calibrate(name, ONE_PERCENT_TARGET, kind="fusion")["fusion"]
    assert fusion_summary["unaligned_trials"] == second_frame.filter(has_other_probe).height > 0


def test_outliers_constant_score_templates_and_failed_enrolments_do_not_raise_fused_fmr(client, name):
    member_frames = make_member_frames(users=400)
    members = create_fusion(client, name, *member_frames, rule="sum")
    client.calibrate(name, STRICT_TARGET, kind="fusion", activate=True)

    def verify_scores(user_id, *scores):
        return client.verify_fused(name, user_id, dict(zip(members, scores, strict=False)))

    original_decision = verify_scores("user-0", 0.6, 0.6)
    client.register(members[0], make_score_rows("user-0", [-9999], [9999]))
    assert verify_scores("user-0", 0.6, 0.6) == original_decision
    assert verify_scores("user-0", 0.6, 2)["reason"] == "too_good"

    client.register(members[0], make_score_rows("user-1", [0.8], [0.1] * 30), replace=True)
    assert verify_scores("user-1", 0.9)["reason"] == "dead_template"
    assert verify_scores("user-1", 0.9, 0.3)["decision"] == "reject"
    assert verify_scores("user-1", 0.1, 0.9)["decision"] == "accept"
    assert client.capture(name, "user-1") == members[1:]

    # Simulate failed enrolments: each user's genuine scores are copies of their impostor scores.
    for member, frame in zip(members, member_frames, strict=True):
        impostor_rows = frame.filter(label="impostor").drop("probe_id")
        failed_enrolments = pl.concat([impostor_rows, impostor_rows.with_columns(label=pl.lit("genuine"))])
        client.register(member, failed_enrolments.write_csv().encode(), replace=True)
    eval_trials = [make_synthetic_trials(seed=seed, users=400)[2] for seed in range(2)]
    columns = {"user_id": [f"user-{user}" for user in eval_trials[0].user], "label": eval_trials[0].genuine}
    table = pl.DataFrame(
        columns | {member: trials.score for member, trials in zip(members, eval_trials, strict=True)}
    )
    assert evaluate_fusion(client, name, table)["fmr"] <= 0.015


def test_fusion_that_rejects_all_users_is_not_activated(client, name, members):
    client.put_fusion(name, members[0], rule="sum")
    with pytest.raises(Conflict, match="never accept 200 of 200 users"):
        client.calibrate(name, {"kind": "fixed", "threshold": 40}, kind="fusion", activate=True)


def test_account_guard_bounds_fused_fmr_of_lambs(client, name):
    member_frames = make_member_frames(users=400, heterogeneity=0.3)
    members = create_fusion(client, name, *member_frames, rule="sum")
    client.calibrate(name, STRICT_TARGET, kind="fusion", activate=True)
    shifted_scores = pl.col("score") + 0.2 * (pl.col("label") == "impostor")
    for member, frame in zip(members, member_frames, strict=True):
        client.register(member, frame.with_columns(shifted_scores).write_csv().encode(), replace=True)
    eval_trials = [make_synthetic_trials(seed=seed, users=400, heterogeneity=0.3)[2] for seed in range(2)]
    columns = {"user_id": [f"user-{user}" for user in eval_trials[0].user], "label": eval_trials[0].genuine}
    scores = {
        member: trials.score + 0.2 * ~trials.genuine
        for member, trials in zip(members, eval_trials, strict=True)
    }
    assert evaluate_fusion(client, name, pl.DataFrame(columns | scores))["fmr"] <= 0.015
