"""The library returns the same results as the service, and accepts paths, data frames and arrays."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import scorenorm
from scorenorm.server.demo import format_synthetic_csv
from tests.support.scores import FIXED_TARGET, ONE_PERCENT_TARGET, make_synthetic_trials


def make_frame(trials):
    return pl.read_csv(format_synthetic_csv(trials, include_trial_ids=True))


DEV_SCORES, EVAL_SCORES = map(make_frame, make_synthetic_trials(users=60, heterogeneity=1.5)[1:])
VOICE_DEV_SCORES, VOICE_EVAL_SCORES = (
    make_frame(trials.with_scores(2 - trials.score)) for trials in make_synthetic_trials(users=60, seed=1)[1:]
)
OUTLIER_ROW = pl.DataFrame({"user_id": ["user-3"], "label": ["genuine"], "score": [255.0]})
DEV_SCORES_WITH_OUTLIER = pl.concat([DEV_SCORES, OUTLIER_ROW], how="diagonal")


def to_csv_bytes(table):
    return table.write_csv().encode()


def omit_fields(response, *names):
    return {name: value for name, value in response.items() if name not in names}


def assert_same_decisions(library_decisions, api_decisions):
    for field in ("decision", "reason", "guarded"):
        assert getattr(library_decisions, field).tolist() == [decision[field] for decision in api_decisions]
    assert library_decisions.accepted.tolist() == [
        decision["decision"] == "accept" for decision in api_decisions
    ]
    for field in ("normalized_score", "threshold"):
        np.testing.assert_array_equal(
            getattr(library_decisions, field),
            np.array([decision[field] for decision in api_decisions], float),
        )


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {"target": ONE_PERCENT_TARGET}),
        ({"unknown_users": "population"}, {"target": ONE_PERCENT_TARGET, "method": "auto"}),
        ({"score_range": [-1, 300]}, {"target": {"kind": "client-centered", "max_frr": 0.1, "share": 0.9}}),
    ],
)
def test_library_matcher_results_equal_service_results(client, name, settings, options):
    client.put_matcher(name, "higher", **settings)
    client.register(name, to_csv_bytes(DEV_SCORES_WITH_OUTLIER))
    calibration = client.calibrate(name, activate=True, **options)
    model = scorenorm.fit(DEV_SCORES_WITH_OUTLIER, direction="higher", **settings, **options)
    assert model.calibration == omit_fields(calibration, "id", "active", "policies", "created_at")
    evaluation = client.evaluate(name, to_csv_bytes(EVAL_SCORES), exclude_weakest=5)
    assert model.evaluate(EVAL_SCORES, exclude_weakest=5) == omit_fields(evaluation, "calibration_id")
    for query in ({}, {"criterion": "risk", "limit": 7, "offset": 2}, {"unranked": True}):
        assert model.ranking(**query) == client.ranking(name, **query)
    attempts = [*EVAL_SCORES["user_id", "score"].head(500).to_dicts(), {"user_id": "nobody", "score": 0.7}]
    attempts.append({"user_id": "user-1", "score": 999.0})
    assert_same_decisions(model.decide(*pl.DataFrame(attempts)), client.verify_batch(name, attempts))
    assert model.wild_scores() == [{"user_id": "user-3", "score": 255, "row": len(DEV_SCORES)}]


@pytest.mark.parametrize("options", [{}, {"rule": "sum"}, {"use_best": 1}], ids=str)
def test_library_fusion_results_equal_service_results(client, name, options):
    face = f"{name}-face"
    voice = f"{name}-voice"
    member_scores = {face: DEV_SCORES, voice: VOICE_DEV_SCORES.filter(pl.col("user_id") != "user-7")}
    matchers = {face: {"direction": "higher"}, voice: {"direction": "lower"}}
    for member in matchers:
        client.put_matcher(member, **matchers[member])
        client.register(member, to_csv_bytes(member_scores[member]))
    client.put_fusion(name, matchers, **options)
    calibration = client.calibrate(name, ONE_PERCENT_TARGET, kind="fusion", activate=True)
    model = scorenorm.fit(member_scores, matchers=matchers, target=ONE_PERCENT_TARGET, **options)
    assert model.calibration == omit_fields(calibration, "id", "active", "policies", "created_at")
    sparse_voice_scores = pl.when(pl.col("trial_id") % 3 > 0).then(VOICE_EVAL_SCORES["score"])
    eval_table = EVAL_SCORES.rename({"score": face}).with_columns(sparse_voice_scores.alias(voice))
    assert model.evaluate(eval_table) == omit_fields(
        client.evaluate(name, to_csv_bytes(eval_table), kind="fusion"), "calibration_id"
    )
    member_eval_scores = {face: EVAL_SCORES, voice: VOICE_EVAL_SCORES.filter(pl.col("trial_id") % 3 > 0)}
    assert model.evaluate(member_eval_scores) == model.evaluate(eval_table)
    assert model.ranking(voice)["users"] == client.ranking(voice)["users"]
    first_rows = eval_table.head(500)
    attempts = first_rows.select("user_id", scores=pl.struct(face, voice)).to_dicts()
    assert_same_decisions(
        model.decide(first_rows["user_id"], first_rows[face, voice]),
        client.verify_fused_batch(name, attempts),
    )


def test_fusion_fit_is_identical_for_wide_table_and_member_tables():
    wide_table = (
        DEV_SCORES.rename({"score": "face"}).with_columns(voice=-VOICE_DEV_SCORES["score"]).drop("trial_id")
    )
    member_scores = {"face": DEV_SCORES, "voice": VOICE_DEV_SCORES.with_columns(-pl.col("score"))}
    wide_model, member_model = (
        scorenorm.fit(dev_scores, matchers=["face", "voice"], direction="higher", target=ONE_PERCENT_TARGET)
        for dev_scores in (wide_table, member_scores)
    )
    assert wide_model.calibration == member_model.calibration


def test_fit_is_identical_for_paths_data_frames_and_arrays(tmp_path):
    (tmp_path / "dev.csv").write_bytes(to_csv_bytes(DEV_SCORES))
    arrays = {name: DEV_SCORES[name].to_numpy() for name in DEV_SCORES.columns} | {
        "label": (DEV_SCORES["label"] == "genuine").to_numpy()
    }
    pandas_frame = pd.read_csv(tmp_path / "dev.csv")
    inputs = [
        tmp_path / "dev.csv",
        str(tmp_path / "dev.csv"),
        arrays,
        DEV_SCORES.to_dict(as_series=False),
        DEV_SCORES,
    ]
    inputs += [pandas_frame, pandas_frame.convert_dtypes(), pandas_frame.astype({"user_id": "category"})]
    first_calibration, *other_calibrations = (
        scorenorm.fit(dev_scores, direction="higher", target=ONE_PERCENT_TARGET).calibration
        for dev_scores in inputs
    )
    assert other_calibrations == [first_calibration] * len(other_calibrations)


def test_library_accepts_numeric_user_ids():
    model = scorenorm.fit(
        {"user_id": [7, 7], "label": [1, 0], "score": [9, 1]}, direction="higher", target=FIXED_TARGET
    )
    for user_ids in (7, "7", [7], np.array([7.0]), pd.Series([7])):
        assert model.decide(user_ids, 7).normalized_score.tolist() == [0.75]
    assert model.decide([], []).accepted.shape == (0,)


@pytest.mark.parametrize(
    ("user_ids", "scores"),
    [
        (["a"], [np.nan]),
        (["a"], [np.inf]),
        (["a"], [1, 2]),
        (["a", "b"], 1),
        (["a"], ["high"]),
        (["a"] * 4, np.ones((2, 2))),
        (["a"], np.ma.array([0.9], mask=[True])),
        ([None], [1]),
        ([""], [1]),
        ({"a"}, [1]),
        (pd.DataFrame({"user_id": ["a"]}), [1]),
        (["a"], {"face": [1]}),
    ],
)
def test_decide_rejects_invalid_user_ids_and_scores(user_ids, scores):
    with pytest.raises(scorenorm.Invalid, match=r"scores|user"):
        scorenorm.fit(DEV_SCORES, direction="higher", target=FIXED_TARGET).decide(user_ids, scores)


@pytest.mark.parametrize(
    ("dev_scores", "options", "message"),
    [
        (DEV_SCORES, {"metod": "llr"}, "metod"),
        (DEV_SCORES, {"rule": "sum"}, "matchers"),
        (DEV_SCORES, {"matchers": "face"}, "at least 2"),
        (DEV_SCORES, {"target": {"fmr": 0.01}}, "`kind` is required"),
        (DEV_SCORES.lazy(), {}, "DataFrame"),
        (None, {}, "DataFrame"),
        ({"a": DEV_SCORES, "b": VOICE_DEV_SCORES}, {"matchers": ["a", "b"]}, "b: Genuine scores are lower"),
        ({"a": DEV_SCORES, "b": VOICE_DEV_SCORES}, {"matchers": {"a": {}, "b": "lower"}}, "b: matchers"),
        ({"a": DEV_SCORES, "c": VOICE_DEV_SCORES}, {"matchers": ["a", "b"]}, "exactly these"),
        (DEV_SCORES, {"direction": None}, "direction"),
        (DEV_SCORES, {"direction": "lower"}, "Check the labels"),
        (DEV_SCORES_WITH_OUTLIER, {"score_range": (-1, 2)}, f"Row {len(DEV_SCORES)}"),
        (DEV_SCORES.drop("label"), {}, "label"),
        ({"user_id": ["a"], "label": [1, 0], "score": [1, 0]}, {}, "equally long"),
        (DEV_SCORES.clear(), {}, "no score"),
    ],
)
def test_fit_rejects_invalid_input_with_specific_message(dev_scores, options, message):
    with pytest.raises(scorenorm.Invalid, match=message):
        scorenorm.fit(dev_scores, **{"direction": "higher", "target": ONE_PERCENT_TARGET} | options)


def test_model_above_max_fmr_evaluates_but_does_not_decide():
    permissive_options = {"direction": "higher", "target": {"kind": "fixed", "threshold": -1}}
    model = scorenorm.fit(DEV_SCORES, **permissive_options)
    assert model.evaluate(EVAL_SCORES)["fmr"] > 0.9
    with pytest.raises(scorenorm.Conflict, match="max_fmr"):
        model.decide("user-1", 0.1)
    with pytest.raises(scorenorm.Conflict, match="max_fmr"):
        scorenorm.fit(DEV_SCORES, activate=True, **permissive_options)


def test_library_imports_no_web_or_database_modules(tmp_path):
    (tmp_path / "dev.csv").write_bytes(to_csv_bytes(DEV_SCORES))
    code = (
        "import sys, scorenorm; model = scorenorm.fit('dev.csv', direction='higher', "
        "target={'kind': 'eer'}); model.evaluate('dev.csv'); model.ranking(); print(*sys.modules)"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    server_modules = {
        "fastapi",
        "starlette",
        "uvicorn",
        "httpx",
        "sqlalchemy",
        "psycopg",
        "sqlite3",
        "scorenorm.server",
    }
    assert server_modules & set(result.stdout.split()) == set()


@pytest.mark.parametrize("table_type", [dict, pl.DataFrame])
def test_mutating_input_array_does_not_change_model(table_type):
    scores = DEV_SCORES_WITH_OUTLIER["score"].to_numpy().copy()
    dev_scores = table_type(
        {
            "user_id": DEV_SCORES_WITH_OUTLIER["user_id"],
            "label": DEV_SCORES_WITH_OUTLIER["label"],
            "score": scores,
        }
    )
    model, reference_model = (
        scorenorm.fit(table, direction="higher", target=FIXED_TARGET)
        for table in (dev_scores, DEV_SCORES_WITH_OUTLIER["user_id", "label", "score"])
    )
    scores *= 2
    assert (
        model.decide("user-3", 0.6).normalized_score == reference_model.decide("user-3", 0.6).normalized_score
    )


def test_library_reports_skipped_rows_and_validates_usage():
    scores_with_nan = DEV_SCORES.with_columns(
        score=pl.when(pl.col("trial_id") < 100).then(np.nan).otherwise("score")
    )
    model = scorenorm.fit(scores_with_nan, direction="higher", target=FIXED_TARGET, min_genuine=np.int64(1))
    assert model.skipped == {"failures_to_acquire": 100}
    assert model.evaluate(EVAL_SCORES.rename({"score": "sc"}), score_column="sc") == model.evaluate(
        EVAL_SCORES
    )
    with pytest.raises(TypeError, match="accepted"):
        bool(model.decide("user-1", 0.1))
    for invalid_count in (0.1, -1, 60):
        with pytest.raises(scorenorm.Invalid, match="exclude_weakest"):
            model.evaluate(EVAL_SCORES, exclude_weakest=invalid_count)
