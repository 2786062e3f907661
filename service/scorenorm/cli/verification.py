"""The `verify` command."""

from typing import Annotated, Any

import typer

from scorenorm.cli.calibrations import PANEL
from scorenorm.cli.common import (
    FusionOption,
    NameArgument,
    PolicyOption,
    UrlOption,
    UserArgument,
    create_client,
)
from scorenorm.cli.output import JsonOption, print_record
from scorenorm.client.queries import AttemptOptions
from scorenorm.errors import Invalid, make_field_error
from scorenorm.schemas.decisions import BaseDecision

commands = typer.Typer()


# Without `ignore_unknown_options`, a negative score would be parsed as an option.
@commands.command(
    "verify",
    epilog="Example: `scorenorm verify face user-1 0.9`",
    rich_help_panel=PANEL,
    context_settings={"ignore_unknown_options": True},
)
def verify_attempt(
    name: NameArgument,
    user_id: UserArgument,
    scores: Annotated[
        list[str],
        typer.Argument(
            metavar="SCORE", help="The raw score or, with --fusion, MATCHER=SCORE for each matcher."
        ),
    ],
    policy: PolicyOption = None,
    step_up: Annotated[
        str | None, typer.Option(help="A more lenient policy. The decision is step_up if only it accepts.")
    ] = None,
    measures: Annotated[
        list[str] | None,
        typer.Option(
            "--measure",
            metavar="NAME=NUMBER",
            help="A measure's value. With --fusion, MATCHER:NAME=NUMBER. Repeat for each.",
        ),
    ] = None,
    is_fusion: FusionOption = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Decide one attempt. Exits with 0 only on accept."""
    score_by_matcher = _parse_scores(scores, is_fusion)
    attempt_options = AttemptOptions(
        policy=policy, step_up=step_up, measures=_parse_measures(measures or [], is_fusion)
    )
    decision: BaseDecision
    with create_client(url) as client:
        if is_fusion:
            decision = client.verify_fused(name, user_id, score_by_matcher, **attempt_options)
        else:
            decision = client.verify(name, user_id, score_by_matcher[""], **attempt_options)
    print_record(decision, as_json)
    raise typer.Exit(decision["decision"] != "accept")


def _parse_scores(arguments: list[str], is_fusion: bool) -> dict[str, float]:
    """Return a fusion's scores by matcher name, or a matcher's one score under the key ""."""
    split_arguments = (argument.rpartition("=") for argument in arguments)
    try:
        scores = {matcher: float(text) for matcher, _, text in split_arguments}
    except ValueError:
        scores = {}
    has_valid_keys = "" not in scores if is_fusion else list(scores) == [""]
    if len(scores) != len(arguments) or not has_valid_keys:
        raise Invalid(
            "invalid-field",
            "SCORE must be one number or, with --fusion, one MATCHER=NUMBER for each matcher.",
        )
    return scores


def _parse_measures(arguments: list[str], is_fusion: bool) -> dict[str, Any]:
    """Return the measures' values by name or, for a fusion, by matcher and then by name."""
    measures: dict[str, Any] = {}
    for argument in arguments:
        qualified_name, _, text = argument.partition("=")
        matcher, _, name = qualified_name.rpartition(":")
        try:
            value = float(text)
        except ValueError:
            value = None
        if value is None or not name or bool(matcher) != is_fusion:
            raise make_field_error(
                "--measure", f"must be NAME=NUMBER or, with --fusion, MATCHER:NAME=NUMBER, got '{argument}'"
            )
        if is_fusion:
            measures.setdefault(matcher, {})[name] = value
        else:
            measures[name] = value
    return measures
