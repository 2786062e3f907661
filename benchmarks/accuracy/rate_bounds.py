"""Whether thresholds that are calibrated on the dev half meet their targets on the eval half."""

import bisect

import numpy as np
import polars as pl

from benchmarks.accuracy.sets import ALL_SETS, IS_GENUINE, encode_csv, make_fmr_target
from benchmarks.tables import format_percent, print_table

MAX_FRR = 0.05
TARGET_SHARE = 0.9
CLIENT_CENTERED_TARGET = {"kind": "client-centered", "max_frr": MAX_FRR, "share": TARGET_SHARE}


def compute_share_served(decisions, is_accepted):
    """Return the share of users whose FRR is at most `MAX_FRR` under the expression `is_accepted`."""
    users = decisions.filter(IS_GENUINE).group_by("user_id").agg(is_served=(~is_accepted).mean() <= MAX_FRR)
    return users["is_served"].mean()


def measure_client_centered_cells(sets, matcher, eval_scores):
    """Return cells for the share served, the FMR, and the FMR at the best threshold in hindsight.

    The best threshold is the highest one that serves `TARGET_SHARE` of the users in `eval_scores`.
    """
    decisions = sets.verify_trials(matcher, eval_scores)
    thresholds = np.sort(decisions.filter(IS_GENUINE)["normalized"].to_numpy())

    def is_too_high(threshold):
        return compute_share_served(decisions, pl.col("normalized") >= threshold) < TARGET_SHARE

    best_threshold = thresholds[bisect.bisect(thresholds, False, key=is_too_high) - 1]
    impostor_decisions = decisions.filter(~IS_GENUINE)
    rates = (
        compute_share_served(decisions, pl.col("accepted")),
        impostor_decisions["accepted"].mean(),
        (impostor_decisions["normalized"] >= best_threshold).mean(),
    )
    return [format_percent(rate) for rate in rates]


def print_fmr_target_rates(sets):
    """Print each set's eval error rates at a target FMR of 1%, with and without a confidence bound."""
    rows = []
    for set_name in ALL_SETS:
        row = [set_name]
        eval_scores = sets.read_scores(set_name, "eval")
        matcher = sets.get_shared_matcher(set_name)
        for method, confidence in (("f-norm", None), ("f-norm", 0.95), ("llr", 0.95)):
            sets.calibrate_matcher(matcher, make_fmr_target(0.01) | {"confidence": confidence}, method=method)
            result = sets.evaluate_trials(matcher, eval_scores)
            row.append(f"{format_percent(result['fmr'])} / {format_percent(result['fnmr'], 1)}")
        rows.append([*row, result["out_of_range"]])
    header = [
        "set",
        "F-norm, plain estimate",
        "F-norm, 95% confidence",
        "llr, 95% confidence",
        "out of range",
    ]
    print_table("Target FMR 1%: eval FMR / FNMR (%)", header, rows)


def measure_new_users(sets):
    """Calibrate on half of voxceleb's users, enrol the other half, and measure that half's error rates.

    Return their cells for the client-centered target, and a row at the FMR target for each number of impostor
    scores that they enrol with.
    """
    dev_scores = sets.read_scores("voxceleb", "dev")
    is_new_user = pl.col("user_id").is_in(dev_scores["user_id"].unique().sort()[1::2].to_list())
    eval_scores = sets.read_scores("voxceleb", "eval").filter(is_new_user)
    matcher = sets.create_matcher("voxceleb", dev_scores.filter(~is_new_user))
    client_centered_id = sets.calibrate_matcher(matcher, CLIENT_CENTERED_TARGET)["id"]
    fmr_calibration_id = sets.calibrate_matcher(matcher, make_fmr_target(0.01))["id"]
    score_index = pl.int_range(pl.len()).over("user_id", "label")
    fmr_rows = []
    for title, impostor_count in ((0, 0), (1, 1), (3, 3), ("all", dev_scores.height)):
        enrolments = dev_scores.filter(is_new_user & (IS_GENUINE | (score_index < impostor_count)))
        sets.client.register(matcher, encode_csv(enrolments), replace=True)
        result = sets.client.evaluate(matcher, encode_csv(eval_scores), calibration_id=fmr_calibration_id)
        fmr_rows.append([title, format_percent(result["fmr"]), format_percent(result["fnmr"])])
    sets.client.activate(matcher, client_centered_id)
    return measure_client_centered_cells(sets, matcher, eval_scores), fmr_rows


def print_report(sets):
    """Print the eval error rates at the FMR target, at the client-centered target, and of new users."""
    print_fmr_target_rates(sets)

    rows = []
    for set_name in ("voxceleb", "keystroke-scaled", "keystroke-plain"):
        matcher = sets.get_shared_matcher(set_name)
        sets.calibrate_matcher(matcher, CLIENT_CENTERED_TARGET)
        rows.append(
            [set_name, *measure_client_centered_cells(sets, matcher, sets.read_scores(set_name, "eval"))]
        )
    new_user_cells, new_user_rows = measure_new_users(sets)
    rows.append(["voxceleb, later enrolments", *new_user_cells])
    header = ["set", "users served", "FMR", "FMR of the best threshold in hindsight"]
    print_table("Target: 90% of users at FRR 5% (%)", header, rows)
    header = ["impostor scores each", "FMR", "FNMR"]
    print_table("voxceleb, later enrolments at target FMR 1% (%)", header, new_user_rows)
