"""The commands that import, export and remove scores, and that list matchers and define fusions."""

import uuid
from pathlib import Path
from typing import Annotated, Any

import typer

from scorenorm import formatting, limits, options
from scorenorm.cli import common
from scorenorm.cli.common import (
    LimitOption,
    MatcherArgument,
    UrlOption,
    create_client,
)
from scorenorm.cli.output import (
    JsonOption,
    OutputOption,
    print_error,
    print_json,
    print_record,
    print_records,
    show_progress,
    write_private_file,
)
from scorenorm.client import Client
from scorenorm.errors import Conflict, NotFound, ScorenormError, prefix_errors
from scorenorm.schemas.scores import Registration
lazy from scorenorm.cli import file_options
lazy from scorenorm.data.matchers import MatcherSettings
lazy from scorenorm.data.validation import validate_model
lazy from scorenorm.formats import contents, digests, exports, frames, parts
lazy from scorenorm.formats.columns import ColumnSpec

commands = typer.Typer()
PANEL = "Scores"


@commands.command(
    "import", epilog="Example: `scorenorm import face dev.csv --direction higher`", rich_help_panel=PANEL
)
def import_scores(
    matcher: MatcherArgument,
    file: Annotated[Path, typer.Argument(help="A score file, which may be gzipped.")],
    direction: Annotated[
        options.Direction | None,
        typer.Option(help="Whether genuine scores are higher or lower. Creates the matcher."),
    ] = None,
    transform: Annotated[
        options.Transform | None, typer.Option(help="The score transform of a new matcher.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Re-enrol: delete the previous scores of the file's users.")
    ] = False,
    part_bytes: Annotated[
        int, typer.Option(min=limits.KIB, help="The maximum size of one request, in bytes.")
    ] = limits.MAX_FILE_BYTES,
    file_format: common.FormatOption = None,
    fields: common.FieldsOption = None,
    trials: common.TrialsOption = None,
    trials_fields: common.TrialsFieldsOption = None,
    columns: common.ColumnsOption = None,
    measures: common.MeasuresOption = None,
    id_pattern: common.IdPatternOption = None,
    session_pattern: common.SessionPatternOption = None,
    decimal: common.DecimalOption = None,
    charset: common.CharsetOption = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Register a score file. Running it again resumes, and never stores a score twice."""
    read_options = file_options.parse_file_options(
        columns,
        format=file_format,
        fields=fields,
        trials_fields=trials_fields,
        id_pattern=id_pattern,
        session_pattern=session_pattern,
        decimal=decimal,
        charset=charset,
    )
    with create_client(url) as client:
        existing_matcher = _find_matcher(client, matcher, direction, transform)
        definition = existing_matcher or {
            "direction": direction,
            "transform": transform or "none",
            "measures": [],
        }
        all_measures = list(dict.fromkeys([*definition["measures"], *(measures or ())]))
        definition = definition | {"measures": all_measures}
        settings = validate_model(
            MatcherSettings,
            {field: definition[field] for field in MatcherSettings.model_fields if field in definition},
        )
        with show_progress(f"Reading {file.name}"):
            table = frames.read_scores(
                file, ColumnSpec.from_options(read_options, (), [settings.measures]), trials
            )
            table_parts = parts.split_table(table, part_bytes)
        with file_options.translate_field_names(), prefix_errors(file):
            table.require_measures(measures or ())
            table.validate_for_matcher(settings)
        if definition != existing_matcher:
            client.put_matcher(matcher, **settings.model_dump())

        # A replacement gets a new name: it can't duplicate scores, and must apply even if the file was
        # imported before.
        upload = uuid.uuid4().hex[:16] if replace else parts.derive_upload_name(table)
        part_count = len(table_parts)
        file_digest = digests.compute_digest(table) if part_count > 1 else None
        responses: list[Registration] = []
        try:
            with show_progress("Sending", part_count) as advance_progress:
                for part_number, table_part in enumerate(table_parts, 1):
                    response = client.register(
                        matcher,
                        exports.format_scores_csv(table_part),
                        replace=replace,
                        whole=file_digest,
                        upload=upload,
                        part=part_number,
                        parts=part_count,
                        file_name="".join(filter(str.isprintable, file.name)),
                    )
                    responses.append(response)
                    advance_progress()
        except ScorenormError, KeyboardInterrupt:
            if responses and replace:
                print_error(
                    f"Only {len(responses)} of {part_count} parts were confirmed. No scores are replaced "
                    "until all have arrived. Run the same command again."
                )
            elif responses:
                print_error(
                    f"Only {len(responses)} of {part_count} parts are stored. "
                    "Run the same command again to resume, "
                    f"or undo it with: scorenorm remove {matcher} {upload}"
                )
            raise
        batch_ids = [response["batch_id"] for response in responses]
        if None in batch_ids:  # Staged parts get their batch ids with the last part.
            upload_batches = client.batches(matcher, upload=upload, limit=1000)["batches"]
            batch_ids = [batch["id"] for batch in reversed(upload_batches)]

    stored_count = sum(response["accepted"] for response in responses if not response["duplicate"])
    summary = contents.summarize_contents(table, read_options)
    duplicate_count = len(table.frame) - stored_count
    # Several parts can be duplicates of the same batch, which counts once.
    removed_count_by_batch = {response["batch_id"]: response["removed_since"] for response in responses}
    removed_count = sum(removed_count_by_batch.values())
    if as_json:
        print_json(
            {
                "upload": upload,
                "batch_ids": batch_ids,
                "accepted": stored_count,
                "already_stored": duplicate_count,
                "removed_since": removed_count,
                **summary,
            }
        )
        return
    print(
        f"Read {formatting.describe_contents(summary)}",
        *formatting.describe_skipped_rows(table.skipped),
        *summary["notes"],
        sep="\n",
    )
    print(f"Stored {stored_count:,} scores" + (f" as upload {upload}." if stored_count else "."))
    if duplicate_count:
        batch_id = next(response["batch_id"] for response in responses if response["duplicate"])
        print(f"{duplicate_count:,} had been imported before, from batch {batch_id} on.")
        if measures:
            print("If they lacked these measures then, add them with --replace.")
    if removed_count:
        print(f"{removed_count:,} of those have been removed since. Only --replace brings them back.")
    if missing_measures := table.list_missing_measures(settings.measures):
        print(f"The file has no column for the matcher's measures {', '.join(missing_measures)}.")


def _find_matcher(
    client: Client, name: str, direction: options.Direction | None, transform: options.Transform | None
) -> dict[str, Any] | None:
    """Return the matcher `name`, or None if it does not exist and `direction` is given to create it.

    Raises `Conflict` if it exists with another `direction` or `transform`.
    """
    try:
        matcher = client.matcher(name)
    except NotFound as error:
        if direction:
            return None
        detail = f"There is no matcher '{name}'. Add --direction higher or lower to create it."
        raise NotFound(error.cause, detail) from None
    if direction not in (None, matcher["direction"]) or transform not in (None, matcher["transform"]):
        detail = (
            f"The matcher '{name}' exists with direction {matcher['direction']} and transform "
            f"{matcher['transform']}. Omit --direction and --transform, or use another name."
        )
        raise Conflict("matcher-has-scores", detail)
    return dict(matcher)


@commands.command("export", rich_help_panel=PANEL)
def export_scores(
    matcher: MatcherArgument,
    output: OutputOption = None,
    user: Annotated[str | None, typer.Option(help="Only this user's scores.")] = None,
    url: UrlOption = None,
) -> None:
    """Write the stored scores as CSV that `scorenorm import` accepts."""
    with create_client(url) as client, show_progress("Exporting"):
        content = client.export(matcher, user)
    write_private_file(content, output)


@commands.command("batches", rich_help_panel=PANEL)
def list_batches(
    matcher: MatcherArgument, limit: LimitOption = 100, url: UrlOption = None, as_json: JsonOption = False
) -> None:
    """List a matcher's batches, newest first."""
    with create_client(url) as client:
        print_records(client.batches(matcher, limit=limit)["batches"], as_json)


@commands.command("remove", rich_help_panel=PANEL)
def remove_scores(
    matcher: MatcherArgument,
    which: Annotated[str, typer.Argument(help="An upload's name, or a batch's id.")],
    url: UrlOption = None,
) -> None:
    """Remove an imported file or a batch, as if it had never been sent."""
    with create_client(url) as client, show_progress("Removing"):
        if which.isdecimal() and not client.batches(matcher, upload=which, limit=1)["total"]:
            client.remove_batch(matcher, int(which))
        else:
            client.remove_upload(matcher, which)
    print("Removed.")


@commands.command("wild", rich_help_panel=PANEL)
def list_outliers(
    matcher: MatcherArgument,
    user: Annotated[str | None, typer.Option(help="Only this user's scores.")] = None,
    batch: Annotated[int | None, typer.Option(help="Only this batch's scores.")] = None,
    remove: Annotated[
        bool, typer.Option("--remove", help="Remove the outliers instead of listing them.")
    ] = False,
    limit: LimitOption = 100,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the outliers: registered scores far outside the population's, such as error codes."""
    with create_client(url) as client:
        if remove:
            print_record(client.remove_wild_scores(matcher, user_id=user, batch_id=batch), as_json)
            return
        outliers = client.wild_scores(matcher, user_id=user, batch_id=batch, limit=limit)
    if as_json:
        print_json(outliers)
        return
    if outliers["scores"]:
        print_records(outliers["scores"], as_json)
    hint = " Add --remove to remove them." if outliers["total"] else ""
    print(f"Wild scores: {outliers['total']:,}.{hint}")


@commands.command("matchers", rich_help_panel=PANEL)
def list_matchers(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """List the matchers."""
    with create_client(url) as client:
        fields = ["name", "direction", "users", "genuine_scores", "impostor_scores", "active_calibration_id"]
        print_records(client.matchers(), as_json, fields)


@commands.command("fuse", epilog="Example: `scorenorm fuse login face voice`", rich_help_panel=PANEL)
def define_fusion(
    fusion: Annotated[str, typer.Argument(help="The fusion's name.")],
    members: Annotated[list[str], typer.Argument(metavar="MATCHERS...", help="Two to five matchers.")],
    rule: Annotated[
        options.Rule, typer.Option(help="Learn a weight for each matcher, or add their scores.")
    ] = options.DEFAULT_RULE,
    use_best: Annotated[
        int | None, typer.Option(help="Use only this number of each user's best matchers.")
    ] = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Define a fusion of matchers. Then calibrate it with --fusion."""
    with create_client(url) as client:
        print_record(client.put_fusion(fusion, members, rule=rule, use_best=use_best), as_json)


@commands.command("fusions", rich_help_panel=PANEL)
def list_fusions(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """List the fusions."""
    with create_client(url) as client:
        print_records(client.fusions(), as_json)
