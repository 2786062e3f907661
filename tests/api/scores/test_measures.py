"""Measures in files, JSON, fusions, the decision log and the library, on both databases."""

import io

import numpy as np
import polars as pl
import pytest

import scorenorm
from scorenorm.client import Conflict, Invalid
from scorenorm.data.synthetic import add_synthetic_measures
from scorenorm.server.demo import format_synthetic_csv
from tests.support.http import assert_problem
from tests.support.measures import DEV_TRIALS, EVAL_TRIALS, MEASURE_NAMES
from tests.support.scores import ONE_PERCENT_TARGET, make_score_rows, make_synthetic_trials

DEV_SCORES, EVAL_SCORES = (
    pl.read_csv(format_synthetic_csv(trials, include_trial_ids=True))
    for trials in (DEV_TRIALS, EVAL_TRIALS.take(slice(3000)))
)


def to_csv_bytes(frame):
    return frame.write_csv().encode()


def to_json_rows(frame, *columns):
    return frame.select(*columns, measures=pl.struct(MEASURE_NAMES)).to_dicts()


def read_export(client, matcher):
    return pl.read_csv(io.BytesIO(client.export(matcher)), infer_schema=False)


@pytest.fixture
def matcher_with_measures(client, name):
    client.put_matcher(name, "higher", measures=MEASURE_NAMES)
    client.register(name, to_csv_bytes(DEV_SCORES))
    return name


def test_measures_give_same_results_from_csv_json_and_library(client, matcher_with_measures):
    client.put_matcher(f"{matcher_with_measures}-json", "higher", measures=MEASURE_NAMES)
    client.register(
        f"{matcher_with_measures}-json",
        to_json_rows(DEV_SCORES, "user_id", "label", "score", "probe_id", "session"),
    )
    model = scorenorm.fit(
        DEV_SCORES, direction="higher", target=ONE_PERCENT_TARGET, method="auto", measures=MEASURE_NAMES
    )
    eval_scores = EVAL_SCORES.with_columns(a=pl.when(pl.int_range(pl.len()) % 9 > 0).then("a"))
    expected = model.decide(eval_scores["user_id"], eval_scores["score"], eval_scores)
    for matcher in (matcher_with_measures, f"{matcher_with_measures}-json"):
        calibration = client.calibrate(matcher, ONE_PERCENT_TARGET, method="auto", activate=True)
        assert calibration["measures"] == model.calibration["measures"]
        attempts = to_json_rows(eval_scores, "user_id", "score")
        decisions = client.verify_batch(matcher, attempts)
        assert [decision["normalized_score"] for decision in decisions] == expected.normalized_score.tolist()
        assert [decision["measures_used"] for decision in decisions[:10]] == [False, *[True] * 8, False]
        assert [client.verify(matcher, **attempt) for attempt in attempts[:10]] == decisions[:10]
        assert all(
            (attempt["score"] > decision["raw_threshold"]) == (decision["decision"] == "accept")
            for attempt, decision in zip(attempts, decisions, strict=True)
        )
    for body in (
        to_csv_bytes(eval_scores),
        to_json_rows(eval_scores, "user_id", "label", "score", "probe_id"),
    ):
        assert client.evaluate(matcher_with_measures, body).items() >= model.evaluate(eval_scores).items()


def test_missing_measure_column_is_reported(client, matcher_with_measures):
    client.calibrate(matcher_with_measures, ONE_PERCENT_TARGET, activate=True)
    misspelled_scores = EVAL_SCORES.rename({"b": "bb"})
    assert client.evaluate(matcher_with_measures, to_csv_bytes(misspelled_scores))["measures_used"] == 0
    response = client.register(matcher_with_measures, to_csv_bytes(misspelled_scores))
    assert response["missing_measures"] == ["b"]
    with pytest.raises(Invalid, match="no column named b"):
        scorenorm.fit(
            misspelled_scores, direction="higher", target=ONE_PERCENT_TARGET, measures=MEASURE_NAMES
        )


def test_undeclared_or_non_numeric_measure_is_rejected(api, client, matcher_with_measures):
    client.calibrate(matcher_with_measures, ONE_PERCENT_TARGET, activate=True)
    for send_scores in (client.register, client.evaluate):
        with pytest.raises(Invalid, match="no measure 'A'"):
            send_scores(matcher_with_measures, make_score_rows("user-1", [0.7], [0.3], measures={"A": 1}))
    with pytest.raises(Invalid, match="its measures are a, b"):
        client.verify(matcher_with_measures, "user-1", 0.7, measures={"c": 1})
    with pytest.raises(Invalid, match="Line 2: the measure a 'high' is not a number"):
        client.register(matcher_with_measures, b"user_id,label,score,a\nu,1,0.7,high\n")
    assert_problem(
        api.post(
            f"/v1/matchers/{matcher_with_measures}/verify",
            json={"user_id": "u", "score": 1, "measures": {"a": "1"}},
        ),
        422,
    )
    assert client.batches(matcher_with_measures)["total"] == 1


@pytest.mark.parametrize("names", [["score"], ["User-ID"], ["a", "A"], list("abcdefghi"), ["a b"]], ids=str)
def test_put_matcher_rejects_invalid_measure_names(client, name, names):
    with pytest.raises(Invalid, match="measures"):
        client.put_matcher(name, "higher", measures=names)


def test_put_matcher_adds_measures_but_cannot_remove_stored_ones(client, matcher):
    client.register(matcher, make_score_rows("alice", [1]))
    client.put_matcher(matcher, "higher", measures=["b", "unused"])
    client.register(matcher, "user_id;label;score;B\nalice;1;2;0,5\nalice;1;3;\n".encode("utf-16"))
    client.put_matcher(matcher, "higher", measures=["a", "b"])
    client.register(matcher, make_score_rows("alice", [4], measures={"b": 7, "a": -1}))
    assert read_export(client, matcher)["score", "a", "b"].rows() == [
        ("1.0", None, None),
        ("2.0", None, "0.5"),
        ("3.0", None, None),
        ("4.0", "-1.0", "7.0"),
    ]
    for remaining_measures in ([], ["a"]):
        with pytest.raises(Conflict, match="Stored scores have"):
            client.put_matcher(matcher, "higher", measures=remaining_measures)
    client.erase(matcher, "alice")
    assert client.put_matcher(matcher, "higher")["measures"] == []


def test_measures_are_preserved_by_export_and_outlier_removal(client, matcher_with_measures):
    original_export = read_export(client, matcher_with_measures)
    client.register(
        matcher_with_measures,
        client.export(matcher_with_measures) + b"user-1,impostor,-9999,,,,5,5\n",
        replace=True,
    )
    assert client.remove_wild_scores(matcher_with_measures)["removed"] == 1
    assert read_export(client, matcher_with_measures).equals(original_export)


def test_decision_log_replay_and_health_use_measures(client, matcher_with_measures):
    calibration = client.calibrate(matcher_with_measures, ONE_PERCENT_TARGET, activate=True)
    client.put_controls(matcher_with_measures, keep_decisions_days=1)
    attempts = to_json_rows(EVAL_SCORES.filter(label="genuine"), "user_id", "score")
    last_decision = client.verify_batch(matcher_with_measures, attempts)[-1]
    assert (
        client.decision(matcher_with_measures, last_decision["decision_id"]).items()
        >= (last_decision | attempts[-1]).items()
    )
    assert (
        pl.read_csv(client.export_decisions(matcher_with_measures))["measures.a"][0]
        == attempts[-1]["measures"]["a"]
    )
    assert client.replay(matcher_with_measures, calibration["id"])["newly_rejected"] == 0
    calibration_without_measures = client.calibrate(matcher_with_measures, ONE_PERCENT_TARGET, measures=False)
    assert client.replay(matcher_with_measures, calibration_without_measures["id"])["newly_rejected"] > 0
    client.register(matcher_with_measures, to_csv_bytes(EVAL_SCORES))
    assert client.health(matcher_with_measures)["status"] == "ok"
    client.register(
        matcher_with_measures,
        to_csv_bytes(
            DEV_SCORES.with_columns(pl.col(MEASURE_NAMES) - 1, pl.col("score") + 1e-6, probe_id=None)
        ),
    )
    assert client.health(matcher_with_measures)["findings"][0]["cause"] == "false_matches"
    client.lock(matcher_with_measures, "user-1")
    assert "measures_used" not in client.verify(
        matcher_with_measures, "user-1", 0.7, measures={"a": 0, "b": 0}
    )


@pytest.mark.parametrize("settings", [{}, {"rule": "sum"}, {"use_best": 1}], ids=str)
def test_fusion_uses_measures_of_its_members(client, matcher_with_measures, settings):
    voice = f"{matcher_with_measures}-voice"
    generator = np.random.default_rng(1)
    voice_dev_trials, voice_eval_trials = (
        add_synthetic_measures(trials, generator, ["c"])
        for trials in make_synthetic_trials(users=100, seed=1)[1:]
    )
    client.put_matcher(voice, "higher")
    client.register(voice, format_synthetic_csv(voice_dev_trials, include_trial_ids=True))
    client.put_fusion(matcher_with_measures, [voice, matcher_with_measures], **settings)
    calibration = client.calibrate(matcher_with_measures, ONE_PERCENT_TARGET, kind="fusion", activate=True)
    assert calibration["measures"]["used"] == [
        {"matcher": matcher_with_measures, "name": name} for name in MEASURE_NAMES
    ]
    assert calibration["estimates"]["eer"] < calibration["measures"]["without"]["eer"]

    def make_wide_table(frame, voice_trials):
        renamed_frame = frame.rename(
            {"score": matcher_with_measures}
            | {name: f"{matcher_with_measures}.{name}" for name in MEASURE_NAMES}
        )
        return renamed_frame.with_columns(pl.Series(voice, voice_trials.score[: len(frame)]))

    members = {voice: {}, matcher_with_measures: {"measures": MEASURE_NAMES}}
    model = scorenorm.fit(
        make_wide_table(DEV_SCORES, voice_dev_trials),
        matchers=members,
        direction="higher",
        target=ONE_PERCENT_TARGET,
        **settings,
    )
    table = make_wide_table(EVAL_SCORES, voice_eval_trials)
    evaluation = client.evaluate(matcher_with_measures, to_csv_bytes(table), kind="fusion")
    assert evaluation["eer"] == model.evaluate(table)["eer"]
    attempts = [
        {
            "user_id": row["user_id"],
            "scores": {member: row[member] for member in members},
            "measures": {matcher_with_measures: measures},
        }
        for row, measures in zip(table.to_dicts(), EVAL_SCORES[MEASURE_NAMES].to_dicts(), strict=True)
    ]
    decisions = client.verify_fused_batch(matcher_with_measures, attempts)
    is_accepted = model.decide(table["user_id"], table, {matcher_with_measures: EVAL_SCORES}).accepted
    assert [decision["decision"] == "accept" for decision in decisions] == is_accepted.tolist()
    is_impostor = (EVAL_SCORES["label"] == "impostor").to_numpy()
    assert is_accepted[is_impostor].sum() == evaluation["false_matches"] < 0.012 * is_impostor.sum()
    assert model.decide(table["user_id"], table).accepted[is_impostor].mean() < 0.012
    voice_decision = client.verify_fused(
        matcher_with_measures, "user-1", {voice: 0.8}, measures=attempts[0]["measures"]
    )
    assert not voice_decision["measures_used"]
    with pytest.raises(Invalid, match="declares none"):
        client.verify_fused(matcher_with_measures, "user-1", {voice: 0.8}, measures={voice: {"a": 1}})
