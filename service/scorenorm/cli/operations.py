"""Commands for health, policies, controls and locks."""

from typing import Annotated, Any

import typer

from scorenorm.cli.common import (
    FusionOption,
    LimitOption,
    NameArgument,
    UrlOption,
    UserArgument,
    create_client,
    get_kind,
)
from scorenorm.cli.output import (
    JsonOption,
    print_error,
    print_json,
    print_record,
    print_records,
    show_progress,
)
from scorenorm.errors import make_field_error
from scorenorm.options import DEFAULT_POLICY
from scorenorm.schemas.health import Health
from scorenorm.schemas.systems import Kind

commands = typer.Typer()
PANEL = "From day to day"
DISPLAYED_DAY_COUNT = 7


@commands.command("status", rich_help_panel=PANEL)
def check_health(
    name: Annotated[str | None, typer.Argument(help="[default: every matcher and fusion]")] = None,
    is_fusion: FusionOption = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check whether the calibrations' estimates still hold. Exits with 0 only if every status is ok."""
    with create_client(url) as client, show_progress("Checking"):
        systems: list[tuple[Kind, str]]
        if name:
            systems = [(get_kind(is_fusion), name)]
        else:
            systems = [("matcher", matcher["name"]) for matcher in client.matchers() if not is_fusion]
            systems += [("fusion", fusion["name"]) for fusion in client.fusions()]
        reports = {
            (kind, system_name): client.health(system_name, kind=kind) for kind, system_name in systems
        }
    if as_json and name:
        print_json(reports[systems[0]])
    elif as_json:
        print_json(
            [{"kind": kind, "name": system_name, **health} for (kind, system_name), health in reports.items()]
        )
    elif not reports:
        print("None yet.")
    else:
        print("\n\n".join(_format_health(*system, health) for system, health in reports.items()))
        if name and (traffic := reports[systems[0]]["traffic"]):
            recent_days = sorted({row["day"] for row in traffic})[-DISPLAYED_DAY_COUNT:]
            print()
            print_records([row for row in traffic if row["day"] in recent_days], as_json)
    raise typer.Exit(any(health["status"] != "ok" for health in reports.values()))


def _format_health(kind: Kind, name: str, health: Health) -> str:
    title = f"{name} (fusion)" if kind == "fusion" else name
    lines = [f"{title}: {health['status']}"]
    for finding in health["findings"]:
        policy_suffix = "" if finding["policy"] in (None, DEFAULT_POLICY) else f", policy {finding['policy']}"
        severity = "advice" if finding["status"] == "ok" else finding["status"]
        lines += [f"  {severity}{policy_suffix}: {finding['detail']}", f"    {finding['remedy']}"]
    return "\n".join(lines)


@commands.command("policies", rich_help_panel=PANEL)
def list_policies(
    name: NameArgument,
    delete: Annotated[str | None, typer.Option(metavar="POLICY", help="Delete this policy.")] = None,
    is_fusion: FusionOption = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the policies. `calibrate --policy` and `activate --policy` set them."""
    with create_client(url) as client:
        if delete is not None:
            client.delete_policy(name, delete, kind=get_kind(is_fusion))
        policies = client.policies(name, kind=get_kind(is_fusion))
    if as_json:
        print_json(policies)
        return
    rows = [
        {**policy, "before": [activation["calibration_id"] for activation in policy["history"]] or None}
        for policy in policies
    ]
    print_records(rows, as_json, ["name", "calibration_id", "activated_at", "key_id", "before"])


def _make_control_option(help_text: str) -> Any:
    return typer.Option(metavar="NUMBER|off", help=help_text)


@commands.command(
    "controls",
    epilog="Example: `scorenorm controls face --max-failures 5 --failure-window-seconds 900`",
    rich_help_panel=PANEL,
)
def update_controls(
    name: NameArgument,
    keep_decisions_days: Annotated[
        str | None, _make_control_option("Log decisions for this many days. 0 also deletes the existing log.")
    ] = None,
    max_failures: Annotated[
        str | None, _make_control_option("Lock an account after this many consecutive failures.")
    ] = None,
    failure_window_seconds: Annotated[
        str | None, _make_control_option("How long a failure counts, and its lock lasts.")
    ] = None,
    is_fusion: FusionOption = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the decision log's retention and the attempt limit, or change the specified settings."""
    arguments = {
        "keep_decisions_days": keep_decisions_days,
        "max_failures": max_failures,
        "failure_window_seconds": failure_window_seconds,
    }
    changes: Any = {
        control: _parse_control_value(control, text)
        for control, text in arguments.items()
        if text is not None
    }
    kind = get_kind(is_fusion)
    with create_client(url) as client:
        if changes:
            controls = client.patch_controls(name, kind=kind, **changes)
        else:
            controls = client.controls(name, kind=kind)
    if as_json:
        print_json(controls)
        return
    print_record({control: "off" if value is None else value for control, value in controls.items()}, as_json)


def _parse_control_value(control: str, text: str) -> float | None:
    """Return the number in `text`, or None for "off"."""
    if text == "off":
        return None
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        flag = f"--{control.replace('_', '-')}"
        raise make_field_error(flag, f"must be a number, or off, got '{text}'") from None


@commands.command("lock", rich_help_panel=PANEL)
def lock_account(
    name: NameArgument,
    user_id: UserArgument,
    note: Annotated[str | None, typer.Option(help="The reason for the lock.")] = None,
    is_fusion: FusionOption = False,
    url: UrlOption = None,
) -> None:
    """Lock an account without erasing it. A matcher's lock also applies in its fusions."""
    with create_client(url) as client:
        lock = client.lock(name, user_id, note, kind=get_kind(is_fusion))
    if not lock["enrolled"]:
        print_error("Nobody is enrolled under this id. Check its spelling and case.")
    print("Locked.")


@commands.command("unlock", rich_help_panel=PANEL)
def unlock_account(
    name: NameArgument, user_id: UserArgument, is_fusion: FusionOption = False, url: UrlOption = None
) -> None:
    """Remove an account's lock, and reset its failure count."""
    with create_client(url) as client:
        previous_locks = client.locks(name, kind=get_kind(is_fusion), user_id=user_id)["locks"]
        client.unlock(name, user_id, kind=get_kind(is_fusion))
    if locked_members := [lock["matcher"] for lock in previous_locks if lock["matcher"]]:
        print(f"Still locked in {' and '.join(locked_members)}. Unlock it there too.")
    elif previous_locks:
        print("Unlocked.")
    else:
        print("It was not locked here. Any failures are cleared. A fusion has locks of its own.")


@commands.command("locks", rich_help_panel=PANEL)
def list_locks(
    name: NameArgument,
    limit: LimitOption = 100,
    is_fusion: FusionOption = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the locked accounts, newest first."""
    with create_client(url) as client:
        print_records(client.locks(name, kind=get_kind(is_fusion), limit=limit)["locks"], as_json)
