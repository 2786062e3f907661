"""Prints the results of `scorenorm evaluate` as text."""

from collections.abc import Mapping, Sequence

from scorenorm import formatting
from scorenorm.cli.calibrations import print_measures
from scorenorm.cli.output import format_rate, print_table
from scorenorm.cli.users import print_risks
from scorenorm.library.comparison import ComparisonSummary
from scorenorm.schemas.evaluations import Errors, EvaluationResult, Group, PooledCurves

DISPLAYED_FMRS = ("0.01", "0.001", "0.0001")
# Keyed by a summary's `judged_on`.
PROTOCOL_DESCRIPTIONS = {
    "other_scores": "Learnt from the first file, and judged by the second.",
    "held_out": "These are held-out estimates from one file: each score is judged without its own session or "
    "impostor. A second file, from a later time, would be a stricter test.",
    "same_scores": "Thresholds were set on the same scores that they are judged by.",
}


def print_comparison(
    systems: Sequence[ComparisonSummary], pooled: Mapping[str, list[PooledCurves]] | None
) -> None:
    """Print each system's summary, followed by each method's `pooled` EERs, if any."""
    for index, summary in enumerate(systems):
        if index > 0:
            print()
        _print_summary(summary)
    if pooled:
        excluded_counts = [curves["exclude_weakest"] for curves in pooled["raw"]]
        title = "The EER of all pairs pooled" if len(systems) > 1 else "The EER"
        print(f"\n{title}. --report draws the curves.\n")
        header = [f"without the weakest {count:,}" if count else "all users" for count in excluded_counts]
        rows = [
            [method, *(format_rate(curves["eer"]) for curves in method_curves)]
            for method, method_curves in pooled.items()
        ]
        print_table(["method", *header], rows)


def _print_summary(summary: ComparisonSummary) -> None:
    for file in summary["files"]:
        print(
            f"{file['name']}: {formatting.describe_contents(file)}",
            *formatting.describe_skipped_rows(file["skipped"]),
        )
    print(f"Genuine scores are {summary['direction']}.", PROTOCOL_DESCRIPTIONS[summary["judged_on"]])
    evaluations = {method: result["evaluation"] for method, result in summary["methods"].items()}
    last_method = list(evaluations)[-1]
    accepted_side = "above" if summary["direction"] == "higher" else "below"
    if evaluations["raw"]["eer"] is not None:
        _print_raw_rates(evaluations["raw"], accepted_side)
        _print_method_metrics(evaluations)
    _print_rates_at_target(summary, evaluations, accepted_side)
    if summary["by"]:
        for method in dict.fromkeys(["raw", last_method]):
            title = "raw scores" if method == "raw" else method
            print(f"\nBy {summary['by']}, at that threshold, for {title}:\n")
            _print_groups(evaluations[method]["groups"] or {})
    if calibration := summary["methods"][last_method]["calibration"]:
        print()
        print_measures(calibration)
        if summary["recommended"]:
            print(f"From {summary['files'][0]['name']} alone, auto picks {summary['recommended']}.", end=" ")
        print("The weakest users, at F-norm's EER threshold:\n")
        print_risks(summary["weakest"][:5])


def _print_raw_rates(evaluation: EvaluationResult, accepted_side: str) -> None:
    print("\nRaw scores, with 95% intervals:\n")
    rows = [("EER", format_rate(evaluation["eer"], evaluation["eer_interval"]), evaluation["eer_threshold"])]
    rows += [
        (
            _format_fnmr_title(fmr),
            format_rate(evaluation["fnmr_at_fmr"][fmr], evaluation["fnmr_at_fmr_interval"][fmr]),
            evaluation["threshold_at_fmr"][fmr],
        )
        for fmr in DISPLAYED_FMRS
        if fmr in evaluation["fnmr_at_fmr"]
    ]
    print_table(["", "rate", f"accepting {accepted_side}"], rows)


def _print_method_metrics(evaluations: Mapping[str, EvaluationResult]) -> None:
    fmrs = [fmr for fmr in DISPLAYED_FMRS if fmr in evaluations["raw"]["fnmr_at_fmr"]]
    rows = [
        [
            method,
            format_rate(evaluation["eer"]),
            *(format_rate(evaluation["fnmr_at_fmr"][fmr]) for fmr in fmrs),
            _format_decimal(evaluation["auc"], 4),
            _format_decimal(evaluation["min_dcf"], 3),
            _format_decimal(evaluation["cllr"], 3),
            _format_decimal(evaluation["min_cllr"], 3),
        ]
        for method, evaluation in evaluations.items()
    ]
    header = [_format_fnmr_title(fmr) if fmr == fmrs[0] else f"at {format_rate(float(fmr))}" for fmr in fmrs]
    print()
    print_table(["method", "EER", *header, "AUC", "minDCF", "Cllr", "minCllr"], rows)
    if llr_evaluation := evaluations.get("llr"):
        actual_dcf = _format_decimal(llr_evaluation["actual_dcf"], 3)
        print(f"\nOnly llr gives likelihood ratios, as Cllr assumes. Its actual DCF is {actual_dcf}.")


def _print_rates_at_target(
    summary: ComparisonSummary, evaluations: Mapping[str, EvaluationResult], accepted_side: str
) -> None:
    if fmr := summary["target"].get("fmr"):
        target_description = f"an FMR of {format_rate(fmr)}, at 95% confidence"
    else:
        target_description = "the EER (too few scores for an FMR of 1%)"
    print(f"\nAt thresholds set on {summary['files'][0]['name']} for {target_description}:\n")
    rows = []
    for method, evaluation in evaluations.items():
        if method != "auto":
            side = accepted_side if method == "raw" else "above"
            rows.append((method, *_format_error_rates(evaluation), f"{side} {evaluation['threshold']:.6g}"))
    if auto_evaluation := evaluations.get("auto"):
        rows.append(("auto", *_format_error_rates(auto_evaluation), f"as {summary['recommended']}"))
    print_table(["method", "FMR", "FNMR", "accepting"], rows)


def _print_groups(groups: Mapping[str, Group]) -> None:
    rows = [
        (
            name or "(none)",
            f"{group['genuine_trials'] + group['impostor_trials']:,}",
            *_format_error_rates(group),
            _format_differences(group),
        )
        for name, group in groups.items()
    ]
    print_table(["group", "trials", "FMR", "FNMR", "beyond its noise"], rows)
    if not any(row[-1] for row in rows):
        print("No group differs from the rest beyond its noise.")


def _format_differences(group: Group) -> str:
    """Return the rates in which `group` differs significantly, as in "higher FMR, lower FNMR"."""
    directions = {"FMR": group["fmr_differs"], "FNMR": group["fnmr_differs"]}
    return ", ".join(f"{direction} {rate}" for rate, direction in directions.items() if direction)


def _format_error_rates(errors: Errors) -> tuple[str, str]:
    """Return the FMR and the FNMR, each with its interval."""
    return (
        format_rate(errors["fmr"], errors["fmr_interval"]),
        format_rate(errors["fnmr"], errors["fnmr_interval"]),
    )


def _format_fnmr_title(fmr: str) -> str:
    return f"FNMR at FMR {format_rate(float(fmr))}"


def _format_decimal(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:.{digits}f}"
