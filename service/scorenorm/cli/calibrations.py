"""The commands that create, activate and list calibrations."""

from typing import Annotated, Any

import typer

from scorenorm import options
from scorenorm.cli.common import (
    CalibrationArgument,
    FusionOption,
    NameArgument,
    PolicyOption,
    UrlOption,
    create_client,
    get_kind,
)
from scorenorm.cli.output import JsonOption, format_rate, format_value, print_json, print_table, show_progress
from scorenorm.errors import Invalid
from scorenorm.schemas.calibrations import Calibration, CalibrationSummary

commands = typer.Typer()
PANEL = "Thresholds and decisions"


def _make_target_option(help_text: str, *flags: str) -> Any:
    return typer.Option(*flags, help=help_text, rich_help_panel="The target: give one. Rates are fractions")


@commands.command(
    "calibrate",
    epilog="Example: `scorenorm calibrate face --fmr 0.001 --method auto --activate`",
    rich_help_panel=PANEL,
)
def create_calibration(
    name: NameArgument,
    fmr: Annotated[float | None, _make_target_option("The maximum false match rate.")] = None,
    fnmr: Annotated[float | None, _make_target_option("The maximum false non-match rate.")] = None,
    max_frr: Annotated[
        float | None, _make_target_option("The maximum false reject rate for --share of the users.")
    ] = None,
    eer: Annotated[bool, _make_target_option("The threshold at which FMR equals FNMR.", "--eer")] = False,
    alpha: Annotated[float | None, _make_target_option("Minimize alpha × FMR + (1 - alpha) × FNMR.")] = None,
    threshold: Annotated[
        float | None,
        _make_target_option(
            "A fixed threshold on the normalized score or, with --method raw, the raw score."
        ),
    ] = None,
    share: Annotated[float, typer.Option(help="The fraction of users that --max-frr applies to.")] = 0.95,
    model: Annotated[
        options.FrrModel, typer.Option(help="The model of the users' false reject rates, for --max-frr.")
    ] = "auto",
    confidence: Annotated[
        float,
        typer.Option(
            help="The confidence that the target holds on future trials. 0 uses the point estimate."
        ),
    ] = options.DEFAULT_CONFIDENCE,
    method: Annotated[
        options.Method | None,
        typer.Option(help="The normalization method. [default: f-norm; llr for a trained fusion]"),
    ] = None,
    gamma: Annotated[
        float, typer.Option(help="F-norm's weight on a user's own genuine mean.")
    ] = options.DEFAULT_GAMMA,
    max_fmr: Annotated[
        float, typer.Option(help="Refuse to activate above this estimated FMR.")
    ] = options.MAX_FMR,
    max_fnmr: Annotated[
        float, typer.Option(help="Refuse to activate above this estimated FNMR.")
    ] = options.MAX_FNMR,
    account_fmr_factor: Annotated[
        float,
        typer.Option(
            help="Limit each account's FMR to this multiple of the system's. 0 disables this guard."
        ),
    ] = options.DEFAULT_ACCOUNT_FMR_FACTOR,
    measures: Annotated[bool, typer.Option(help="Use the matcher's measures where they help.")] = True,
    activate: Annotated[bool, typer.Option("--activate", help="Use the calibration for decisions.")] = False,
    policy: PolicyOption = None,
    is_fusion: FusionOption = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find a threshold for a target, and show its estimated error rates."""
    confidence_field = {"confidence": confidence or None}
    values_and_targets: list[tuple[object, dict[str, Any]]] = [
        (fmr, {"kind": "fmr", "fmr": fmr, **confidence_field}),
        (fnmr, {"kind": "fnmr", "fnmr": fnmr, **confidence_field}),
        (
            max_frr,
            {
                "kind": "client-centered",
                "max_frr": max_frr,
                "share": share,
                "model": model,
                **confidence_field,
            },
        ),
        (eer or None, {"kind": "eer"}),
        (alpha, {"kind": "weighted", "alpha": alpha}),
        (threshold, {"kind": "fixed", "threshold": threshold}),
    ]
    targets = [target for value, target in values_and_targets if value is not None]
    if len(targets) != 1:
        raise Invalid(
            "invalid-field",
            "Give exactly one target (--fmr, --fnmr, --max-frr, --eer, --alpha or --threshold), "
            f"got {len(targets)}.",
        )
    with create_client(url) as client, show_progress("Calibrating"):
        calibration = client.calibrate(
            name,
            targets[0],
            kind=get_kind(is_fusion),
            method=method,
            gamma=gamma,
            measures=measures,
            activate=activate,
            policy=options.DEFAULT_POLICY if policy is None else policy,
            max_fmr=max_fmr,
            max_fnmr=max_fnmr,
            account_fmr_factor=account_fmr_factor or None,
        )
    _print_calibration(calibration, as_json)
    if not (as_json or calibration["active"] or calibration["lockout"]):
        command = f"scorenorm activate {name} {calibration['id']}"
        if is_fusion:
            command += " --fusion"
        if policy:
            command += f" --policy {policy}"
        print(f"To decide by it: {command}")


@commands.command("activate", rich_help_panel=PANEL)
def activate_calibration(
    name: NameArgument,
    calibration_id: CalibrationArgument,
    policy: PolicyOption = None,
    is_fusion: FusionOption = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Use a calibration for decisions. To roll back, activate an earlier one."""
    with create_client(url) as client:
        calibration = client.activate(name, calibration_id, kind=get_kind(is_fusion), policy=policy)
    _print_calibration(calibration, as_json)


@commands.command("history", rich_help_panel=PANEL)
def list_calibrations(
    name: NameArgument, is_fusion: FusionOption = False, url: UrlOption = None, as_json: JsonOption = False
) -> None:
    """List calibrations, newest first."""
    with create_client(url) as client:
        calibrations = client.calibrations(name, kind=get_kind(is_fusion))["calibrations"]
    if as_json:
        print_json(calibrations)
        return
    rows = [
        (
            calibration["id"],
            calibration["policies"] or None,
            calibration["created_at"],
            calibration["method"],
            calibration["target"]["kind"],
            format_rate(calibration["estimates"]["fmr"]),
            format_rate(calibration["estimates"]["fnmr"]),
        )
        for calibration in calibrations
    ]
    print_table(["id", "active as", "made", "method", "target", "FMR", "FNMR"], rows)


def print_measures(calibration: CalibrationSummary) -> None:
    """Print the held-out EER with and without measures, if `calibration` uses any."""
    measures = calibration["measures"]
    if not measures or not measures["without"]:
        return
    names = [":".join(filter(None, (measure["matcher"], measure["name"]))) for measure in measures["used"]]
    print(
        f"The measures {format_value(names)} take the held-out EER from "
        f"{format_rate(measures['without']['eer'])} to {format_rate(calibration['estimates']['eer'])}."
    )


def _print_calibration(calibration: Calibration, as_json: bool) -> None:
    if as_json:
        print_json(calibration)
        return
    method = calibration["method"]
    if calibration["gamma"] is not None:
        method += f", γ {calibration['gamma']:g}"
    state = "active" if calibration["active"] else "not active"
    if calibration["policies"] not in ([], [options.DEFAULT_POLICY]):
        state += f" as {format_value(calibration['policies'])}"
    raw_threshold = calibration["raw_threshold"]
    threshold = calibration["threshold"] if raw_threshold is None else raw_threshold
    print(f"Calibration {calibration['id']} ({state}): {method}, threshold {format_value(threshold)}")

    estimates = calibration["estimates"]
    fallback_rates = calibration["measures"]["fallback"] if calibration["measures"] else None
    rate_rows = [
        (
            title,
            format_rate(rates["fmr"], rates["fmr_interval"]),
            format_rate(rates["fnmr"], rates["fnmr_interval"]),
            format_rate(rates["eer"]),
        )
        for title, rates in (
            ("this", estimates),
            ("if a measure is missing", fallback_rates),
            ("raw scores", estimates["raw"]),
        )
        if rates
    ]
    print_table(["held out", "FMR (95% interval)", "FNMR (95% interval)", "EER"], rate_rows)
    print_measures(calibration)

    if fusion := calibration["fusion"]:
        subset_rows = [
            (subset["matchers"], subset["threshold"], format_rate(subset["fmr"]), format_rate(subset["fnmr"]))
            for subset in fusion["subsets"]
        ]
        print(f"{fusion['aligned_trials']:,} trials aligned.")
        print_table(["scores from", "threshold", "FMR", "FNMR"], subset_rows)
        if fusion["use_best"]:
            print("Users who bring all of their best matchers get the last row's threshold.")

    if calibration["lockout"]:
        print(f"It can't be activated. {calibration['lockout']}")
    elif calibration["locked_out_users"]:
        print(f"Users whom no valid score can pass: {calibration['locked_out_users']:,}.")
    for note in calibration["notes"]:
        print(note)
    for user in calibration["flagged_users"]:
        print(f"User {user['user_id']} {user['reason']}.")
    if calibration["flagged_users"]:
        print("`scorenorm wild MATCHER` lists wild scores, and removes them.")
