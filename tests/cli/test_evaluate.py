"""Offline evaluation, through the library, the `evaluate` command and the API."""

import json
import re

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import scorenorm
from scorenorm.server.demo import format_synthetic_csv
from tests.support.http import assert_problem
from tests.support.processes import run_cli
from tests.support.scores import FIXED_TARGET, ONE_PERCENT_TARGET, make_score_rows, make_synthetic_trials

GENUINE_SCORES = [0.9, 0.8, 0.6, 0.4]
IMPOSTOR_SCORES = [0.1, 0.2, 0.4, 0.7]


def make_frame(trials):
    return pl.read_csv(format_synthetic_csv(trials))


DEV_SCORES, EVAL_SCORES = map(make_frame, make_synthetic_trials(users=40, heterogeneity=1.5)[1:])


def get_evaluation(comparison, method="raw"):
    return comparison.summary["methods"][method]["evaluation"]


def run_evaluate(*arguments, cwd, status=0):
    """Run `evaluate`, and check its exit status and that it prints no server terms or `1e-5%` notation."""
    result = run_cli("evaluate", *arguments, cwd=cwd)
    assert result.returncode == status, result.stderr
    assert not re.search(r"(?i)regist|\?\w+=|\de-\d+%", result.stdout + result.stderr)
    return result


@pytest.mark.parametrize("sign", [1, -1])
def test_metrics_of_two_score_lists_match_known_values(sign):
    comparison = scorenorm.evaluate(
        genuine=sign * np.array(GENUINE_SCORES), impostor=sign * np.array(IMPOSTOR_SCORES)
    )
    raw_evaluation = get_evaluation(comparison)
    assert (raw_evaluation["eer"], raw_evaluation["auc"], raw_evaluation["min_dcf"]) == (0.25, 13.5 / 16, 0.5)
    assert raw_evaluation["eer_threshold"] == raw_evaluation["threshold"] == sign * 0.5
    assert raw_evaluation["eer_interval"] == pytest.approx([0.0063, 0.8059], abs=1e-4)
    assert list(comparison.summary["methods"]) == ["raw"]
    assert "Ids of recurring users would add" in comparison.summary["warnings"][0]


def test_thresholds_are_in_raw_units_under_a_transform():
    dev_scores, eval_scores = (
        scores.with_columns((-pl.col("score")).exp()) for scores in (DEV_SCORES, EVAL_SCORES)
    )
    raw_evaluation = get_evaluation(
        scorenorm.evaluate(dev_scores, eval_scores, transform="log", methods=["llr"])
    )
    is_genuine = (eval_scores["label"] == "genuine").to_numpy()
    score = eval_scores["score"].to_numpy()
    for fmr, threshold in raw_evaluation["threshold_at_fmr"].items():
        assert np.mean(score[~is_genuine] < threshold) == pytest.approx(float(fmr), abs=2e-4)
        assert np.mean(score[is_genuine] >= threshold) == raw_evaluation["fnmr_at_fmr"][fmr]
    assert list(raw_evaluation["fnmr_at_fmr"]) == ["0.1", "0.01", "0.001"]
    assert raw_evaluation["auc"] == pytest.approx(roc_auc_score(is_genuine, -score))


def test_fnmr_interval_at_an_fmr_covers_the_true_rate():
    rng = np.random.default_rng(0)
    covered_count = 0
    for _ in range(60):
        raw_evaluation = get_evaluation(
            scorenorm.evaluate(genuine=rng.normal(2.326, 1, 2000), impostor=rng.normal(0, 1, 1000))
        )
        low, high = raw_evaluation["fnmr_at_fmr_interval"]["0.01"]
        covered_count += low <= 0.5 <= high
    assert covered_count >= 55


def test_single_file_is_evaluated_with_held_out_scores():
    """Users are nearly identical, so any gain would come from profiles that include the evaluated score."""
    comparison = scorenorm.evaluate(
        make_frame(make_synthetic_trials(users=400, genuine=2, impostor=3, heterogeneity=0.01)[1]),
        methods=["z-shift", "f-norm"],
    )
    assert comparison.summary["judged_on"] == "held_out"
    assert (
        min(get_evaluation(comparison, method)["eer"] for method in ("z-shift", "f-norm"))
        >= get_evaluation(comparison)["eer"]
    )
    dev_comparison = scorenorm.evaluate(DEV_SCORES, methods=["f-norm"])
    estimates = dev_comparison.summary["methods"]["f-norm"]["calibration"]["estimates"]
    assert get_evaluation(dev_comparison, "f-norm")["false_non_matches"] == estimates["false_non_matches"]
    assert get_evaluation(dev_comparison, "f-norm")["false_matches"] == estimates["false_matches"]


def test_disjoint_users_are_evaluated_raw_at_the_development_threshold():
    disjoint_scores = EVAL_SCORES.with_columns(pl.col("user_id", "probe_id") + "b")
    comparison = scorenorm.evaluate(DEV_SCORES, disjoint_scores)
    assert "no user in common" in comparison.summary["warnings"][0]
    assert (
        get_evaluation(comparison)["threshold"]
        == get_evaluation(scorenorm.evaluate(DEV_SCORES, methods=["raw"]))["threshold"]
    )
    assert get_evaluation(comparison)["genuine_trials"] == 800


def test_only_significantly_different_groups_are_flagged():
    period = pl.int_range(pl.len()) % 4
    degraded_score = pl.col("score") - 0.15 * ((period == 3) & (pl.col("label") == "genuine"))
    eval_scores = EVAL_SCORES.with_columns(degraded_score, time=pl.format("2040-0{}-17", period + 1))
    model = scorenorm.fit(DEV_SCORES, direction="higher", target=ONE_PERCENT_TARGET)
    groups = model.evaluate(eval_scores, by="Time", by_pattern=r"^(\d+-\d+)")["groups"]
    assert [name for name, group in groups.items() if group["fnmr_differs"] == "higher"] == ["2040-04"]
    assert not any(group["fmr_differs"] for group in groups.values())
    april_evaluation = model.evaluate(eval_scores.filter(period == 3))
    assert all(
        april_evaluation[name] == value
        for name, value in groups["2040-04"].items()
        if name in april_evaluation
    )


def test_random_groups_of_heterogeneous_users_are_rarely_flagged():
    model = scorenorm.fit(DEV_SCORES, direction="higher", target=ONE_PERCENT_TARGET, method="raw")
    rng = np.random.default_rng(0)
    flagged_count = 0
    for _ in range(40):
        site_by_user = dict(
            zip(EVAL_SCORES["user_id"].unique().sort(), rng.integers(3, size=40).tolist(), strict=True)
        )
        groups = model.evaluate(
            EVAL_SCORES.with_columns(site=pl.col("user_id").replace_strict(site_by_user)), by="site"
        )["groups"]
        flagged_count += any(group["fmr_differs"] or group["fnmr_differs"] for group in groups.values())
    assert flagged_count <= 3


def test_api_evaluates_single_label_scores_by_group(api, client, matcher):
    client.register(matcher, make_score_rows("a", [1], [0]))
    client.calibrate(matcher, FIXED_TARGET, activate=True)
    evaluation = client.evaluate(
        matcher, make_score_rows("a", [0.9, 0.1], session="may") + make_score_rows("a", [0.9]), by="session"
    )
    assert (evaluation["fnmr"], evaluation["fmr"], evaluation["eer"], evaluation["det"]) == (
        1 / 3,
        None,
        None,
        [],
    )
    assert {name: group["fnmr"] for name, group in evaluation["groups"].items()} == {"may": 0.5, "": 0}
    evaluation = client.evaluate(matcher, b"user_id,label,score,site\na,0,0.9,x\na,0,0.1,y\n", by="site")
    assert {name: group["fmr"] for name, group in evaluation["groups"].items()} == {"x": 1, "y": 0}
    response = api.post(
        f"/v1/matchers/{matcher}/evaluations?by=site", json={"scores": make_score_rows("a", [1])}
    )
    assert assert_problem(response, 422)["field"] == "by"


def test_pooling_sums_each_systems_errors_at_its_own_thresholds():
    first_comparison = scorenorm.evaluate(DEV_SCORES, EVAL_SCORES, methods=["f-norm"])
    other_frames = [
        make_frame(trials.with_scores(100 * trials.score + 7))
        for trials in make_synthetic_trials(users=60, seed=1, heterogeneity=1.5)[1:]
    ]
    second_comparison = scorenorm.evaluate(*other_frames, methods=["f-norm"])
    pooled_results = scorenorm.pool([first_comparison, second_comparison])
    assert [result["exclude_weakest"] for result in pooled_results["f-norm"]] == [0, 2, 4]
    assert pooled_results["f-norm"][2]["eer"] < pooled_results["f-norm"][0]["eer"]
    for index, point in enumerate(pooled_results["raw"][0]["epc"]):
        system_points = [
            get_evaluation(comparison)["epc"][index] for comparison in (first_comparison, second_comparison)
        ]
        assert point["fnmr"] == pytest.approx(0.4 * system_points[0]["fnmr"] + 0.6 * system_points[1]["fnmr"])
    assert np.all(np.diff([point["fmr"] for point in pooled_results["raw"][0]["det"]]) <= 0)
    model = scorenorm.fit(DEV_SCORES, direction="higher", target=ONE_PERCENT_TARGET)
    assert (
        scorenorm.pool([first_comparison], [5])["f-norm"][1]["eer"]
        == model.evaluate(EVAL_SCORES, exclude_weakest=5)["eer"]
    )


def test_scores_out_writes_normalized_scores_and_never_overwrites_an_input(tmp_path):
    DEV_SCORES.write_csv(tmp_path / "dev.csv")
    EVAL_SCORES.write_csv(tmp_path / "eval.csv")
    assert (
        "overwrite"
        in run_evaluate("dev.csv", "eval.csv", "--scores-out", "./eval.csv", cwd=tmp_path, status=2).stderr
    )
    run_evaluate("dev.csv", "eval.csv", "--method", "llr", "--scores-out", "out.csv", cwd=tmp_path)
    output_scores = pl.read_csv(tmp_path / "out.csv")
    decisions = scorenorm.fit(DEV_SCORES, direction="higher", target=ONE_PERCENT_TARGET, method="llr").decide(
        EVAL_SCORES["user_id"], EVAL_SCORES["score"]
    )
    assert output_scores["score"].equals(EVAL_SCORES["score"])
    np.testing.assert_array_equal(output_scores["normalized_score"], decisions.normalized_score)
    np.testing.assert_array_equal(output_scores["accepted"], decisions.accepted)


def test_each_file_uses_its_own_trial_key_and_file_pairs_are_pooled(tmp_path):
    for name, table in (("dev", DEV_SCORES), ("eval", EVAL_SCORES)):
        test_id = pl.format(
            "{}/{}{}", pl.col("probe_id").fill_null(pl.col("user_id")), pl.lit(name), pl.int_range(pl.len())
        )
        for suffix, first_column in (
            ("", pl.col("score")),
            (".key", (pl.col("label") == "genuine").cast(int)),
        ):
            table.select(first_column, "user_id", test=test_id).write_csv(
                tmp_path / f"{name}{suffix}", separator=" ", include_header=False
            )
    key_options = ["--trials", "dev.key", "--trials", "eval.key"]
    output = json.loads(
        run_evaluate("dev", "eval", "dev", "eval", *key_options, *key_options, "--json", cwd=tmp_path).stdout
    )
    assert (
        output["pooled"]["raw"][0]["eer"]
        == get_evaluation(scorenorm.evaluate(DEV_SCORES, EVAL_SCORES, methods=["raw"]))["eer"]
    )
    assert len(output["systems"]) == 2


def test_output_reports_parsed_and_skipped_rows(tmp_path):
    (tmp_path / "genuine").write_text("probe-1 0,9\nprobe-2 0,8\nprobe-3 nan\n")
    (tmp_path / "impostor").write_text("score\n0.1\n0.2\n")
    (tmp_path / "matrix").write_text("0.1 0.2\n0.3 0.4\n")
    output = run_evaluate("--genuine", "genuine", "--impostor", "impostor", cwd=tmp_path).stdout
    assert "2 genuine and 2 impostor scores. Skipped 1 row: failures to acquire." in output
    assert re.search(r"EER +0% \(0% to 84.2%\) +0.5\b", output)
    assert (
        "matrix: Line 1"
        in run_evaluate("--genuine", "genuine", "--impostor", "matrix", cwd=tmp_path, status=2).stderr
    )
    DEV_SCORES.write_csv(tmp_path / "dev.csv")
    assert "held-out estimates" in run_evaluate("dev.csv", "--by", "session", cwd=tmp_path).stdout
    assert "dev.csv: A rate" in run_evaluate("dev.csv", "--fmr", "1e-5", cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a b 0,91\na c 0,85\n", [0.91, 0.85]),
        ("0,91\n0,85\n", [0.91, 0.85]),
        ("1,91\n2,85\n", "one number or two cells"),
        ("91 85 77\n", "one score per line"),
        ("label,score\n1,0.9\n0,0.1\n", "Line 3: the label is '0', in a list of genuine"),
    ],
)
def test_score_list_is_parsed_or_rejected(tmp_path, content, expected):
    (path := tmp_path / "list").write_text(content)
    if isinstance(expected, str):
        with pytest.raises(scorenorm.Invalid, match=expected):
            scorenorm.evaluate(genuine=path, impostor=IMPOSTOR_SCORES)
    else:
        assert (
            scorenorm.evaluate(genuine=path, impostor=IMPOSTOR_SCORES).scores()["score"][:2].to_list()
            == expected
        )


@pytest.mark.parametrize("options", [{"methods": ["raw"], "exclude_weakest": 2}, {"by_pattern": "(.)"}])
def test_inapplicable_option_is_rejected(options):
    with pytest.raises(scorenorm.Invalid, match=[*options][-1]):
        scorenorm.evaluate(DEV_SCORES, EVAL_SCORES, **options)
