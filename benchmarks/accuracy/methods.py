"""The methods' error rates, and how well the rankings identify the users with the most errors."""

import numpy as np
import polars as pl
from scipy.stats import gmean

from benchmarks.accuracy.sets import ALL_SETS, EER_TARGET, IS_GENUINE, REFERENCE_SETS, make_fmr_target
from benchmarks.tables import format_percent, print_table
from scorenorm.metrics.curves import ErrorCurve

METHODS = ("raw", "f-norm", "llr", "auto")
# The EER of raw scores and of F-norm, then their FNMR at an FMR of 1%, computed independently of scorenorm.
EXPECTED_PERCENTAGES = {
    "voxceleb": (2.66, 2.33, 5.48, 4.46),
    "keystroke-scaled": (19.96, 18.43, 82.84, 93.76),
    "keystroke-plain": (31.69, 27.55, 94.80, 99.27),
    "xm2vts-sys2": (5.89, 3.92, 19.00, 12.00),
    "atnt": (17.49, 13.09, 52.50, 55.00),
}


def build_error_curve(decisions):
    """Return the error curve of the normalized scores in `decisions`."""
    return ErrorCurve(decisions["normalized"].to_numpy(), decisions.select(IS_GENUINE).to_series().to_numpy())


def measure_error_rates(sets, matcher, eval_scores, method):
    """Return the EER of `method`, and its FNMR at an FMR of 1%.

    Each comes from a separate calibration, because the choice that `auto` makes depends on the target.
    """
    sets.calibrate_matcher(matcher, EER_TARGET, method=method)
    eer = sets.evaluate_trials(matcher, eval_scores)["eer"]
    sets.calibrate_matcher(matcher, make_fmr_target(0.01), method=method)
    curve = build_error_curve(sets.verify_trials(matcher, eval_scores))
    return eer, curve.compute_fnmr(np.quantile(curve.impostor, 0.99))


def matches_expected_rates(set_name, eval_scores, rates):
    """Return whether the raw and F-norm `rates` are within 0.05 percentage points, or one genuine trial."""
    tolerance = max(0.05, 100 / eval_scores.filter(IS_GENUINE).height) + 0.005
    return bool(np.all(np.abs(100 * rates[:, :2].ravel() - EXPECTED_PERCENTAGES[set_name]) <= tolerance))


def measure_error_shares(sets, set_name):
    """Return, for each ranking criterion, the weakest tenth's share of the summed per-user error rates."""
    matcher = sets.get_shared_matcher(set_name)
    sets.calibrate_matcher(matcher, EER_TARGET)
    decisions = sets.verify_trials(matcher, sets.read_scores(set_name, "eval"))
    is_error = (pl.col("normalized") > build_error_curve(decisions).find_eer_threshold()) != IS_GENUINE
    rates = decisions.group_by("user_id", "label").agg(rate=is_error.mean())
    weakest_count = round(sets.client.matcher(matcher)["users"] / 10)
    shares = []
    for criterion in ("constrained-f-norm-ratio", "risk"):
        ranking = sets.client.ranking(matcher, criterion=criterion, limit=weakest_count)
        weakest_ids = [user["user_id"] for user in ranking["users"]]
        shares.append(rates.filter(pl.col("user_id").is_in(weakest_ids))["rate"].sum() / rates["rate"].sum())
    return shares


def print_method_rates(sets):
    """Print each method's EER and FNMR on each set, and their geometric means relative to raw scores."""
    rows = []
    rates_by_set = {}
    for set_name in ALL_SETS:
        eval_scores = sets.read_scores(set_name, "eval")
        matcher = sets.get_shared_matcher(set_name)
        rates = np.array([measure_error_rates(sets, matcher, eval_scores, method) for method in METHODS]).T
        rates_by_set[set_name] = rates
        verdict = ""
        if set_name in EXPECTED_PERCENTAGES:
            verdict = "yes" if matches_expected_rates(set_name, eval_scores, rates) else "NO"
        rows.append([set_name, *map(format_percent, rates.ravel()), verdict])
    ratios = gmean([rates_by_set[set_name] / rates_by_set[set_name][:, :1] for set_name in REFERENCE_SETS])
    rows.append(["first five, over raw", *(f"{ratio:.3f}" for ratio in ratios.ravel()), ""])
    header = [
        "set",
        *(f"{metric} {method}" for metric in ("EER", "FNMR") for method in METHODS),
        "as expected",
    ]
    print_table("EER, and FNMR at FMR 1% (%)", header, rows)


def print_log_transform_rates(sets):
    """Print the error rates of `llr` on the keystroke sets with the log transform."""
    rows = []
    for set_name in ("keystroke-scaled", "keystroke-plain"):
        matcher = sets.create_matcher(set_name, sets.read_scores(set_name, "dev"), transform="log")
        rates = measure_error_rates(sets, matcher, sets.read_scores(set_name, "eval"), "llr")
        rows.append([set_name, *map(format_percent, rates)])
    print_table("llr after the log transform (%)", ["set", "EER", "FNMR at FMR 1%"], rows)


def print_error_shares(sets):
    """Print the share of the errors that falls on the weakest tenth of the users."""
    shares_by_set = {set_name: measure_error_shares(sets, set_name) for set_name in ALL_SETS}
    reference_shares = [shares_by_set[set_name] for set_name in REFERENCE_SETS]
    shares_by_set["mean of the first five"] = np.mean(reference_shares, axis=0)
    rows = [
        [title, *(format_percent(share, 1) for share in shares)] for title, shares in shares_by_set.items()
    ]
    print_table(
        "Eval errors held by the weakest tenth (%)", ["set", "constrained F-norm ratio", "risk"], rows
    )


def print_menagerie(sets):
    """Print each set's between-user variance, and its counts of goats, lambs and wolves."""
    rows = []
    for set_name in ALL_SETS:
        menagerie = sets.client.menagerie(sets.get_shared_matcher(set_name))
        shares = [menagerie[label]["between_user_share"] for label in ("genuine", "impostor")]
        share_cells = ["" if share is None else format_percent(share, 0) for share in shares]
        counts = [menagerie[category]["count"] for category in ("goats", "lambs", "wolves")]
        rows.append([set_name, menagerie["users_differ"], *share_cells, *counts])
    header = [
        "set",
        "users differ",
        "genuine variance between users (%)",
        "impostor",
        "goats",
        "lambs",
        "wolves",
    ]
    print_table("The menagerie", header, rows)


def print_report(sets):
    """Print all of this module's tables."""
    print_method_rates(sets)
    print_log_transform_rates(sets)
    print_error_shares(sets)
    print_menagerie(sets)
