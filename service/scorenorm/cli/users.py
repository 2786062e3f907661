"""The commands that rank, show and erase users."""

from typing import Annotated

import typer

from scorenorm import options
from scorenorm.cli.common import (
    FusionOption,
    LimitOption,
    MatcherArgument,
    UrlOption,
    UserArgument,
    create_client,
)
from scorenorm.cli.output import JsonOption, format_rate, print_json, print_record, print_table, show_progress
from scorenorm.schemas.users import RankedUser

commands = typer.Typer()
PANEL = "Users"


@commands.command(
    "weakest", epilog="Example: `scorenorm weakest face --criterion risk`", rich_help_panel=PANEL
)
def list_weakest_users(
    matcher: MatcherArgument,
    criterion: Annotated[
        options.Criterion, typer.Option(help="What the users are ranked by.")
    ] = options.DEFAULT_CRITERION,
    limit: LimitOption = 20,
    unranked: Annotated[
        bool, typer.Option("--unranked", help="List the users who can't be ranked, with the reasons.")
    ] = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the weakest users. The criterion `risk` also says what would help."""
    with create_client(url) as client, show_progress("Ranking"):
        ranking = client.ranking(matcher, criterion=criterion, limit=limit, unranked=unranked)
    if as_json:
        print_json(ranking)
        return
    users = ranking["users"]
    if unranked:
        print_table(["user", "reason"], [(user["user_id"], user["reason"]) for user in users])
    elif criterion == "risk":
        print_risks(users)
    else:
        print_table(
            ["rank", "user", criterion], [(user["rank"], user["user_id"], user["value"]) for user in users]
        )
    print(f"{ranking['total']:,} users are ranked, and {ranking['unranked']:,} are not.")


def print_risks(users: list[RankedUser]) -> None:
    """Print the predicted error rates and the advice for `users`, who are ranked by risk."""
    rows = [
        (
            user["rank"],
            user["user_id"],
            format_rate(user["risk"]["fmr"]),
            format_rate(user["risk"]["fnmr"]),
            user["risk"]["advice"].replace("_", " "),
        )
        for user in users
    ]
    print_table(["rank", "user", "predicted FMR", "predicted FNMR", "what would help"], rows)


@commands.command("user", rich_help_panel=PANEL)
def show_user(
    matcher: MatcherArgument,
    user_id: UserArgument,
    is_fusion: FusionOption = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a user's statistics, rank, threshold and risk or, for a fusion, which matchers to capture."""
    with create_client(url) as client:
        if is_fusion:
            print_record({"matchers": client.capture(matcher, user_id)}, as_json)
        else:
            print_record(client.user(matcher, user_id), as_json)


@commands.command("erase", rich_help_panel=PANEL)
def erase_user(
    user_id: UserArgument,
    yes: Annotated[bool, typer.Option("--yes", help="Don't ask for confirmation.")] = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Erase a user's data from every matcher."""
    if not yes:
        typer.confirm("Their scores can't be brought back. Erase?", abort=True, err=True)
    with create_client(url) as client:
        print_record(client.erase_everywhere(user_id), as_json)
