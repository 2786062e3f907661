"""The commands that list, label and replay logged decisions."""

from datetime import datetime
from typing import Annotated

import typer

from scorenorm import options
from scorenorm.cli.common import (
    CalibrationArgument,
    FusionOption,
    LimitOption,
    NameArgument,
    PolicyOption,
    UrlOption,
    add_local_timezone,
    create_client,
    get_kind,
    make_time_option,
)
from scorenorm.cli.operations import PANEL
from scorenorm.cli.output import (
    JsonOption,
    OutputOption,
    format_rate,
    print_json,
    print_record,
    print_records,
    print_table,
    show_progress,
    write_private_file,
)
from scorenorm.client.queries import DecisionFilterOptions
from scorenorm.schemas.decision_log import Changes
from scorenorm.schemas.decisions import Outcome

commands = typer.Typer()
SinceOption = Annotated[datetime | None, make_time_option("Only decisions at or after this time.")]


@commands.command("decisions", rich_help_panel=PANEL)
def list_decisions(
    name: NameArgument,
    decision_id: Annotated[str | None, typer.Argument(help="Show every field of this decision.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's decisions.")] = None,
    decision: Annotated[Outcome | None, typer.Option(help="Only decisions with this outcome.")] = None,
    policy: Annotated[str | None, typer.Option(help="Only this policy's decisions.")] = None,
    since: SinceOption = None,
    until: Annotated[datetime | None, make_time_option("Only decisions before this time.")] = None,
    limit: LimitOption = 20,
    as_csv: Annotated[bool, typer.Option("--csv", help="Write all matching decisions as CSV.")] = False,
    output: OutputOption = None,
    is_fusion: FusionOption = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the logged decisions, newest first. `scorenorm controls` switches the log on."""
    kind = get_kind(is_fusion)
    filters = DecisionFilterOptions(
        user_id=user,
        decision=decision,
        policy=policy,
        since=add_local_timezone(since),
        until=add_local_timezone(until),
    )
    with create_client(url) as client:
        if decision_id:
            print_record(client.decision(name, decision_id, kind=kind), as_json)
            return
        if as_csv or output:
            write_private_file(client.export_decisions(name, kind=kind, **filters), output)
            return
        decisions = client.decisions(name, kind=kind, limit=limit, **filters)["decisions"]
    fields = ["decision_id", "at", "user_id", "policy", "decision", "normalized_score", "threshold", "label"]
    print_records(decisions, as_json, fields)


@commands.command("label", rich_help_panel=PANEL)
def label_decision(
    name: NameArgument,
    decision_id: Annotated[str, typer.Argument(help="The id that `verify` returned.")],
    label: Annotated[options.Label, typer.Argument(help="Whose attempt it really was.")],
    is_fusion: FusionOption = False,
    url: UrlOption = None,
) -> None:
    """Label a logged attempt as genuine or impostor, for health checks and replays. No profile changes."""
    with create_client(url) as client:
        client.label(name, decision_id, label, kind=get_kind(is_fusion))
    print("Labelled.")


@commands.command("replay", rich_help_panel=PANEL)
def replay_decisions(
    name: NameArgument,
    calibration_id: CalibrationArgument,
    policy: PolicyOption = None,
    since: SinceOption = None,
    is_fusion: FusionOption = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Apply a calibration to a policy's logged decisions, and count those that would change."""
    with create_client(url) as client, show_progress("Replaying"):
        replay = client.replay(
            name, calibration_id, kind=get_kind(is_fusion), policy=policy, since=add_local_timezone(since)
        )
    if as_json:
        print_json(replay)
        return
    if not replay["decisions"]:
        print(
            f"No kept decision of the policy {replay['policy']} matches. Try --policy, or see "
            "`scorenorm controls`."
        )
        return
    changes_by_title: dict[str, Changes] = {
        "all": replay,
        "labelled genuine": replay["genuine"],
        "labelled impostor": replay["impostor"],
    }
    fields = list(Changes.__annotations__)
    rows = [
        [title, *(f"{dict(changes)[field]:,}" for field in fields)]
        for title, changes in changes_by_title.items()
    ]
    print_table(["", *(field.replace("_", " ") for field in fields)], rows)
    print(
        f"On the labelled ones, its FMR is {format_rate(replay['fmr'])} "
        f"and its FNMR {format_rate(replay['fnmr'])}."
    )
