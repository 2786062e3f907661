"""The FMR of failed enrolments with and without the per-account guard, at a target FMR of 0.1%."""

import polars as pl

from benchmarks.accuracy.sets import IS_GENUINE, encode_csv, make_fmr_target
from benchmarks.tables import format_percent, print_table

TARGET = make_fmr_target(0.001)


def measure_fmr(sets, matcher, trials):
    """Return the share of the impostor `trials` that `matcher` accepts."""
    return sets.verify_trials(matcher, trials.filter(~IS_GENUINE))["accepted"].mean()


def print_report(sets):
    """Print the error rates when every tenth user enrols again, with impostor scores labelled as genuine."""
    dev_scores = sets.read_scores("voxceleb", "dev")
    eval_scores = sets.read_scores("voxceleb", "eval")
    is_affected = pl.col("user_id").is_in(dev_scores["user_id"].unique().sort()[::10].to_list())
    impostor_scores = dev_scores.filter(is_affected & ~IS_GENUINE)
    mislabelled_scores = impostor_scores.with_columns(label=pl.lit("genuine"), probe_id="user_id")
    failed_enrolments = pl.concat([impostor_scores, mislabelled_scores])
    rows = []
    for factor in (10, None):
        matcher = sets.create_matcher("voxceleb", dev_scores)
        sets.calibrate_matcher(matcher, TARGET, account_fmr_factor=factor)
        result = sets.evaluate_trials(matcher, eval_scores)
        sets.client.register(matcher, encode_csv(failed_enrolments), replace=True)
        rates = result["fmr"], result["fnmr"], measure_fmr(sets, matcher, eval_scores.filter(is_affected))
        rows.append(["on" if factor else "off", *(format_percent(rate, 3) for rate in rates)])
    print_table(
        "voxceleb's failed enrolments (%)",
        ["guard", "system FMR", "system FNMR", "FMR of failed accounts"],
        rows,
    )
