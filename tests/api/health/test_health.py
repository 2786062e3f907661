"""The health status is `ok` unless a stated error rate is exceeded or users are locked out."""

import random
from collections import Counter

import numpy as np
import pytest

from scorenorm import formatting
from scorenorm.diagnostics.health import traffic
from scorenorm.diagnostics.health.decision_counts import TRACKED_SCORE_COUNT, DecisionCounter, DecisionCounts
from scorenorm.server.demo import format_synthetic_csv
from tests.support.processes import start_server, wait_until
from tests.support.scores import (
    FIXED_TARGET,
    ONE_PERCENT_TARGET,
    create_calibrated_matcher,
    fit_model,
    make_score_rows,
    make_synthetic_trials,
    register_synthetic_scores,
)

SYNTHETIC_USERS, DEV_TRIALS, EVAL_TRIALS = make_synthetic_trials(users=60)
GENUINE_TRIALS = EVAL_TRIALS.take(EVAL_TRIALS.genuine)
IMPOSTOR_TRIALS = EVAL_TRIALS.take(~EVAL_TRIALS.genuine)


@pytest.fixture
def synthetic_matcher(client, matcher):
    client.register(matcher, format_synthetic_csv(DEV_TRIALS))
    client.calibrate(matcher, ONE_PERCENT_TARGET, activate=True)
    return matcher


def verify_trials(client, matcher, trials, **options):
    pairs = zip(trials.user, trials.score, strict=True)
    return client.verify_batch(
        matcher, [{"user_id": f"user-{user}", "score": score, **options} for user, score in pairs]
    )


def get_alerts(client, name, kind="matcher"):
    """Return the status of each finding that is not `ok`, by cause, and check the overall status."""
    health = client.health(name, kind=kind)
    alerts = {
        finding["cause"]: finding["status"] for finding in health["findings"] if finding["status"] != "ok"
    }
    if "failing" in alerts.values():
        expected_status = "failing"
    elif alerts:
        expected_status = "attention"
    else:
        expected_status = "ok"
    assert health["status"] == expected_status
    assert all(finding["detail"] and finding["remedy"] for finding in health["findings"])
    return alerts


def test_health_is_ok_and_counts_attempts_for_normal_traffic(api, client, synthetic_matcher):
    decision_counts = Counter(
        decision["decision"] for decision in verify_trials(client, synthetic_matcher, GENUINE_TRIALS)
    )
    client.register(synthetic_matcher, format_synthetic_csv(EVAL_TRIALS))
    assert get_alerts(client, synthetic_matcher) == {}
    days = client.health(synthetic_matcher)["traffic"]
    assert [sum(day[field] for day in days) for field in ("attempts", "accept")] == [
        1200,
        decision_counts["accept"],
    ]
    assert (
        f'scorenorm_health_status{{kind="matcher",matcher="{synthetic_matcher}"}} 0.0'
        in api.get("/metrics").text
    )


def test_health_fails_without_calibration_and_is_ok_with_minimal_scores(client, matcher):
    assert get_alerts(client, matcher) == {"no_active_calibration": "failing"}
    client.register(matcher, make_score_rows("alice", [1], [0]))
    client.calibrate(matcher, FIXED_TARGET, activate=True)
    client.verify_batch(matcher, [{"user_id": "alice", "score": score} for score in (0.9, 0.1) * 200])
    assert get_alerts(client, matcher) == {}
    assert {finding["cause"] for finding in client.health(matcher)["findings"]} == {"too_little_data"}


@pytest.mark.parametrize(
    ("transform_scores", "cause"),
    [
        (lambda score: score - 0.2, "false_rejects"),
        (lambda score: np.minimum(score + 0.12, 0.95 + score / 1000), "scores_too_good"),
        (lambda score: np.where(np.arange(len(score)) % 10, score, 255), "out_of_range"),
        (lambda score: np.where(np.arange(len(score)) % 10, score, 0.7), "repeated_score"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_health_detects_score_anomalies_from_unlabelled_traffic(
    client, synthetic_matcher, transform_scores, cause
):
    client.activate(
        synthetic_matcher, client.matcher(synthetic_matcher)["active_calibration_id"], policy="transfer"
    )
    verify_trials(
        client,
        synthetic_matcher,
        GENUINE_TRIALS.with_scores(transform_scores(GENUINE_TRIALS.score)),
        policy="transfer",
    )
    assert cause in get_alerts(client, synthetic_matcher)
    assert client.health(synthetic_matcher)["findings"][0]["policy"] == "transfer"
    client.calibrate(synthetic_matcher, ONE_PERCENT_TARGET, policy="transfer", activate=True)
    assert get_alerts(client, synthetic_matcher) == {}


def test_health_detects_sudden_shift_within_high_traffic_hour(client, synthetic_matcher):
    for _ in range(10):
        verify_trials(client, synthetic_matcher, GENUINE_TRIALS)
    verify_trials(
        client,
        synthetic_matcher,
        GENUINE_TRIALS.take(slice(500)).with_scores(GENUINE_TRIALS.score[:500] - 0.4),
    )
    assert get_alerts(client, synthetic_matcher) == {"false_rejects": "attention"}


def test_health_ignores_repeated_maximum_of_saturating_matcher(client, matcher):
    client.register(matcher, format_synthetic_csv(DEV_TRIALS.with_scores(np.minimum(DEV_TRIALS.score, 0.75))))
    client.calibrate(matcher, ONE_PERCENT_TARGET, activate=True)
    verify_trials(client, matcher, GENUINE_TRIALS.with_scores(np.minimum(GENUINE_TRIALS.score, 0.75)))
    assert get_alerts(client, matcher) == {}


def test_health_ignores_repeated_values_of_rounded_scores(client, synthetic_matcher):
    verify_trials(client, synthetic_matcher, GENUINE_TRIALS.with_scores(GENUINE_TRIALS.score.round(2)))
    assert get_alerts(client, synthetic_matcher) == {}


def test_health_reports_false_matches_until_shifted_batch_is_removed(api, client, synthetic_matcher):
    shifted_trials = DEV_TRIALS.with_scores(DEV_TRIALS.score + 0.2)
    batch_id = client.register(synthetic_matcher, format_synthetic_csv(shifted_trials))["batch_id"]
    assert get_alerts(client, synthetic_matcher)["false_matches"] == "failing"
    assert (
        f'scorenorm_health_status{{kind="matcher",matcher="{synthetic_matcher}"}} 2.0'
        in api.get("/metrics").text
    )
    assert client.overview(synthetic_matcher)["scores_since_calibration"] == len(DEV_TRIALS)
    client.remove_batch(synthetic_matcher, batch_id)
    assert (
        get_alerts(client, synthetic_matcher),
        client.overview(synthetic_matcher)["scores_since_calibration"],
    ) == ({}, 0)


def test_health_evaluates_new_scores_against_profiles_that_exclude_them(client, synthetic_matcher):
    """If the profile included an impostor's 200 new scores, the threshold would rise above them."""
    generator = np.random.default_rng(0)
    wolf_rows = [
        row
        for user in range(60)
        for row in make_score_rows(
            f"user-{user}", [], generator.normal(0.6, 0.005, 200).tolist(), probe_id=f"wolf-{user}"
        )
    ]
    client.register(synthetic_matcher, wolf_rows)
    assert client.verify(synthetic_matcher, "user-1", 0.6)["decision"] == "reject"
    assert "false_matches" in get_alerts(client, synthetic_matcher)


def test_health_detects_genuine_score_drift_and_swapped_labels(client, synthetic_matcher):
    client.register(
        synthetic_matcher, format_synthetic_csv(GENUINE_TRIALS.with_scores(GENUINE_TRIALS.score - 0.25))
    )
    assert "false_rejects" in get_alerts(client, synthetic_matcher)
    client.calibrate(synthetic_matcher, ONE_PERCENT_TARGET, activate=True, max_fnmr=1)
    sample_trials = DEV_TRIALS.take(np.arange(len(DEV_TRIALS)) % 3 == 0)
    client.register(
        synthetic_matcher, format_synthetic_csv(sample_trials.with_scores(1 - sample_trials.score))
    )
    assert get_alerts(client, synthetic_matcher)["wrong_direction"] == "failing"


def test_health_reports_wrong_direction_before_calibration(client, name):
    client.put_matcher(name, "lower")
    register_synthetic_scores(client, name, users=10)
    assert "wrong_direction" in get_alerts(client, name)


def test_health_reports_false_matches_from_labelled_decisions(client, synthetic_matcher):
    client.put_controls(synthetic_matcher, keep_decisions_days=1)
    sample_trials = GENUINE_TRIALS.take(slice(12))
    decision_ids = [
        decision["decision_id"] for decision in verify_trials(client, synthetic_matcher, sample_trials)
    ]
    for decision_id in decision_ids[:2]:
        client.label(synthetic_matcher, decision_id, "impostor")
    assert get_alerts(client, synthetic_matcher) == {}
    for decision_id in decision_ids[2:]:
        client.label(synthetic_matcher, decision_id, "impostor")
    assert get_alerts(client, synthetic_matcher) == {"false_matches": "failing"}


def test_health_reports_broken_profiles_and_locked_out_users(client, synthetic_matcher):
    client.register(synthetic_matcher, make_score_rows("dead", [0.5], [0.5] * 10))
    assert get_alerts(client, synthetic_matcher) == {"broken_profiles": "attention"}
    client.erase(synthetic_matcher, "dead")
    client.register(synthetic_matcher, make_score_rows("lamb", [0.7], [0.3, 0.9, 0.95, 0.2, 0.98]))
    assert get_alerts(client, synthetic_matcher)["locked_out_users"] == "attention"


def test_health_reports_removal_of_calibration_scores(client, synthetic_matcher):
    client.register(synthetic_matcher, format_synthetic_csv(EVAL_TRIALS), replace=True)
    assert get_alerts(client, synthetic_matcher) == {"scores_removed": "attention"}
    client.remove_batch(synthetic_matcher, client.batches(synthetic_matcher)["batches"][0]["id"])
    assert get_alerts(client, synthetic_matcher)["too_little_data"] == "failing"


def test_fusion_health_detects_repeated_scores_and_false_matches(client, calibrated_fusion):
    members = [f"{calibrated_fusion}a", f"{calibrated_fusion}b"]
    datasets = [make_synthetic_trials(users=30, seed=seed) for seed in range(2)]
    genuine_trials = [eval_trials.take(eval_trials.genuine) for _, _, eval_trials in datasets]
    client.register(members[0], make_score_rows("only-here", [0.7], [0.3]))

    def make_attempts(second_member_scores):
        rows = zip(genuine_trials[0].user, genuine_trials[0].score, second_member_scores, strict=True)
        return [
            {"user_id": f"user-{user}", "scores": dict(zip(members, member_scores, strict=True))}
            for user, *member_scores in rows
        ]

    client.verify_fused_batch(
        calibrated_fusion, make_attempts(genuine_trials[1].score) + make_attempts([None] * 600)
    )
    assert get_alerts(client, calibrated_fusion, "fusion") == {}
    client.verify_fused_batch(calibrated_fusion, make_attempts([0.7] * 600))
    assert members[1] in client.health(calibrated_fusion, kind="fusion")["findings"][0]["detail"]
    for member, (_, trials, _) in zip(members, datasets, strict=True):
        client.register(
            member, format_synthetic_csv(trials.with_scores(trials.score + 0.2), include_trial_ids=True)
        )
    assert "false_matches" in get_alerts(client, calibrated_fusion, "fusion")


def test_fusion_health_detects_score_shift_in_one_member(client, calibrated_fusion):
    assert get_alerts(client, f"{calibrated_fusion}a") == {}
    eval_trials = make_synthetic_trials(users=30)[2]
    client.register(f"{calibrated_fusion}a", format_synthetic_csv(eval_trials))
    assert get_alerts(client, calibrated_fusion, "fusion") == {}
    impostor_trials = eval_trials.take(~eval_trials.genuine)
    client.register(
        f"{calibrated_fusion}a",
        format_synthetic_csv(impostor_trials.with_scores(impostor_trials.score + 0.2)),
    )
    assert get_alerts(client, calibrated_fusion, "fusion") == {"false_matches": "failing"}


def test_health_detects_shifted_batch_among_many_normal_scores(client, synthetic_matcher):
    client.register(
        synthetic_matcher,
        format_synthetic_csv(SYNTHETIC_USERS.draw_trials(np.random.default_rng(1), 0, 1000)),
    )
    sample_trials = IMPOSTOR_TRIALS.take(slice(1000))
    client.register(
        synthetic_matcher, format_synthetic_csv(sample_trials.with_scores(sample_trials.score + 0.15))
    )
    assert get_alerts(client, synthetic_matcher) == {"false_matches": "failing"}


def test_health_reports_many_locked_accounts_and_ignores_their_attempts(client, synthetic_matcher):
    client.put_controls(synthetic_matcher, max_failures=1)
    client.lock(synthetic_matcher, "user-0")
    verify_trials(client, synthetic_matcher, GENUINE_TRIALS.take(GENUINE_TRIALS.score > 0.7))
    client.verify_batch(synthetic_matcher, [{"user_id": "user-0", "score": 0.7}] * 200)
    client.verify_batch(
        synthetic_matcher, [{"user_id": f"made-up-{index}", "score": index / 50} for index in range(50)]
    )
    assert get_alerts(client, synthetic_matcher) == {}
    client.verify_batch(synthetic_matcher, [{"user_id": f"user-{user}", "score": 255} for user in range(60)])
    for _ in range(10):
        verify_trials(client, synthetic_matcher, GENUINE_TRIALS)
    assert (
        get_alerts(client, synthetic_matcher).items()
        >= {"locked_accounts": "failing", "out_of_range": "attention"}.items()
    )


def test_decision_counts_persist_across_restart_and_after_matcher_deletion(database_url):
    with start_server(database_url) as server:
        for _ in range(2):
            create_calibrated_matcher(server.client)
            server.client.verify("face", "alice", 0.9)
            server.client.delete_matcher("face", confirm="face")
        create_calibrated_matcher(server.client)
        server.client.verify("face", "alice", 0.9)
    with start_server(database_url) as server:
        server.client.verify("face", "alice", 0.9)
        wait_until(lambda: sum(day["accept"] for day in server.client.health("face")["traffic"]) == 2)


def make_hourly_counts(accept_count, reject_count):
    return DecisionCounts(
        Counter({("accept", 1, False): accept_count, ("reject", 1, False): reject_count}), [Counter()]
    )


@pytest.mark.parametrize(
    ("hourly_counts", "expects_finding"),
    [
        ([make_hourly_counts(50, 50)] + [make_hourly_counts(1000, 10)] * 700, True),
        ([make_hourly_counts(1000, 10), make_hourly_counts(0, 5000)], False),
        ([make_hourly_counts(1, 0), make_hourly_counts(0, 5000)], True),
        ([make_hourly_counts(1, 0), make_hourly_counts(0, 1)] * 100, True),
        ([make_hourly_counts(0, 15)], False),
    ],
    ids=["rejects-in-latest-hour", "recovered", "recovery-unconfirmed", "low-traffic", "too-few-attempts"],
)
def test_traffic_check_prioritizes_recent_hours(hourly_counts, expects_finding):
    fit_result = fit_model(DEV_TRIALS, ONE_PERCENT_TARGET)
    findings = list(
        traffic.check_traffic(hourly_counts, fit_result.summary, fit_result.det, ["face"], lambda *_: 0)
    )
    assert bool(findings) == expects_finding


@pytest.mark.parametrize("seed", range(3))
def test_decision_counter_has_bounded_size_and_retains_frequent_score(seed):
    generator = random.Random(seed)
    counter = DecisionCounter(1)
    scores = [255.0 if generator.random() < 0.02 else generator.random() for _ in range(30_000)]
    for score in scores:
        counter.record_attempts([("accept", 1, False)], [[score]])
    counts = counter.get_counts()
    assert len(counts.scores[0]) <= 20 * TRACKED_SCORE_COUNT
    assert (
        0.9 * scores.count(255)
        <= DecisionCounts.from_json(counts.to_json()).scores[0][255]
        <= scores.count(255)
    )


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        (0, "0%"),
        (5.54e-25, "<0.0001%"),
        (1e-6, "0.0001%"),
        (0.012345, "1.23%"),
        (0.9999, "99.99%"),
        (1 - 1e-12, "99.9999%"),
        (1, "100%"),
    ],
)
def test_format_percent_never_rounds_to_0_or_100(rate, expected):
    assert formatting.format_percent(rate) == expected
