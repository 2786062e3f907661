"""The `evaluate` command, which compares the normalization methods on score files without a server."""

import io
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import polars as pl

from scorenorm import options
from scorenorm.cli import common
from scorenorm.cli.output import JsonOption, print_error, print_json, show_progress, write_private_file
from scorenorm.errors import make_field_error
lazy from scorenorm.cli import comparison_output, file_options
lazy from scorenorm.data.validation import validate_model
lazy from scorenorm.formats import exports
lazy from scorenorm.library import comparison
lazy from scorenorm.library.comparison import Comparison
lazy from scorenorm.library.method_runs import ComparisonRequest
lazy from scorenorm.server.console.report import render_report

commands = typer.Typer()
_SCORE_LIST_HELP = "A plain list of {} scores, one at the end of each line."


@commands.command(
    "evaluate",
    epilog="Example: `scorenorm evaluate dev.csv eval.csv --report report.html`",
    rich_help_panel="Without a server",
)
def evaluate_files(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="DEV [EVAL]...",
            help="Development scores to calibrate on, and evaluation scores to test on. A single file gives "
            "held-out estimates. Several pairs are also pooled.",
        ),
    ] = None,
    genuine: Annotated[Path | None, typer.Option(help=_SCORE_LIST_HELP.format("genuine"))] = None,
    impostor: Annotated[Path | None, typer.Option(help=_SCORE_LIST_HELP.format("impostor"))] = None,
    direction: Annotated[
        options.Direction | None,
        typer.Option(help="Whether genuine scores are higher or lower. [default: as in DEV]"),
    ] = None,
    transform: Annotated[
        options.Transform, typer.Option(help="A function to apply to each score first.")
    ] = "none",
    methods: Annotated[
        list[str] | None,
        typer.Option(
            "--method", help="Compare only this method with raw scores. Repeat for each. [default: all]"
        ),
    ] = None,
    fmr: Annotated[
        float | None, typer.Option(help="The target FMR. [default: 0.01, or the EER if scores are too few]")
    ] = None,
    prior: Annotated[
        float, typer.Option(help="The prior probability of a genuine attempt, for the DCF.")
    ] = options.DEFAULT_PRIOR,
    miss_cost: Annotated[float, typer.Option(help="The cost of a false non-match, for the DCF.")] = 1.0,
    false_match_cost: Annotated[float, typer.Option(help="The cost of a false match, for the DCF.")] = 1.0,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Report the rates for each value of this column.")
    ] = None,
    by_pattern: Annotated[
        str | None,
        typer.Option(help="A regular expression whose first group extracts the --by value, such as a month."),
    ] = None,
    exclude_weakest: Annotated[
        list[int] | None,
        typer.Option(
            help="Also pool without this number of the weakest users. "
            "[default: 5% and 10%, with several pairs]"
        ),
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Also write a self-contained HTML report here.")] = None,
    scores_out: Annotated[
        Path | None, typer.Option(help="Also write the normalized scores here, as CSV.")
    ] = None,
    file_format: common.FormatOption = None,
    fields: common.FieldsOption = None,
    trials: common.TrialsListOption = None,
    trials_fields: common.TrialsFieldsOption = None,
    columns: common.ColumnsOption = None,
    measures: common.MeasuresOption = None,
    id_pattern: common.IdPatternOption = None,
    session_pattern: common.SessionPatternOption = None,
    decimal: common.DecimalOption = None,
    charset: common.CharsetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure error rates on your own score files, and compare every method."""
    files = files or []
    if len(files) > 1 and len(files) % 2:
        raise make_field_error(
            "DEV [EVAL]...", f"must be one file, or pairs of DEV and EVAL files, got {len(files)} files"
        )
    _validate_output_paths(
        [*files, *(trials or ()), genuine, impostor], {"--report": report, "--scores-out": scores_out}
    )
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
    request_fields: dict[str, Any] = {
        "fmr": fmr,
        "prior": prior,
        "miss_cost": miss_cost,
        "false_match_cost": false_match_cost,
        "by": by,
        "by_pattern": by_pattern,
    }
    if methods:
        request_fields["methods"] = methods
    matcher_settings = {"direction": direction, "transform": transform, "measures": measures or []}
    with file_options.translate_field_names(), show_progress("Comparing methods"):
        request = validate_model(ComparisonRequest, request_fields)
        tables = comparison.read_inputs(
            files, (genuine, impostor), trials, read_options, measures or [], request
        )
        systems = [
            comparison.compare_methods(tables[index : index + 2], matcher_settings, request, read_options)
            for index in range(0, len(tables), 2)
        ]
        pooled = None
        if len(systems) > 1 or exclude_weakest:
            pooled = comparison.pool(systems, exclude_weakest or None)
    summaries = [system.summary for system in systems]
    for warning in dict.fromkeys(warning for summary in summaries for warning in summary["warnings"]):
        print_error(warning)
    if report:
        created_at = datetime.now().astimezone().isoformat(timespec="seconds")
        page = render_report({"made": created_at, "systems": summaries, "pooled": pooled})
        write_private_file(page.encode(), report)  # It names the weakest users.
    if scores_out:
        _write_scores(systems, scores_out)
    if not as_json:
        comparison_output.print_comparison(summaries, pooled)
        return
    result: dict[str, Any] = {"systems": summaries} if len(systems) > 1 else {**summaries[0]}
    if pooled:
        result["pooled"] = pooled
    print_json(result)


def _validate_output_paths(input_paths: list[Path | None], output_paths: dict[str, Path | None]) -> None:
    """Raise `Invalid` if one of `output_paths`, which are keyed by option, is an input file."""
    for option, output_path in output_paths.items():
        if not (output_path and output_path.exists()):
            continue
        if any(path and path.exists() and output_path.samefile(path) for path in input_paths):
            raise make_field_error(option, f"would overwrite the input file {output_path}; use another path")


def _write_scores(systems: list[Comparison], path: Path) -> None:
    """Write the normalized scores as CSV. For several `systems`, a `file` column tells them apart."""
    frames = [system.scores().with_columns(pl.selectors.categorical().cast(pl.String)) for system in systems]
    if len(systems) > 1:
        file_names = (system.summary["files"][-1]["name"] for system in systems)
        frames = [
            frame.with_columns(file=pl.lit(name)) for frame, name in zip(frames, file_names, strict=True)
        ]
    buffer = io.BytesIO()
    exports.write_table(pl.concat(frames, how="diagonal"), buffer)
    write_private_file(buffer.getvalue(), path)
