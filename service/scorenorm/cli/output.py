"""Prints tables and JSON to standard output, and messages and progress to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
lazy from rich.table import Column, Table
lazy from rich.text import Text

from scorenorm import formatting

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", help="The file to write. [default: standard output]")
]


def print_json(value: Any) -> None:
    """Print `value` as indented JSON."""
    print(json.dumps(value, indent=2))


def print_table(header: Sequence[str] | None, rows: Iterable[Sequence[Any]]) -> None:
    """Print `rows` as a table. Without a `header`, it has two untitled columns."""
    # `Text` keeps Rich from parsing an id as markup.
    text_rows = [[Text(format_value(cell)) for cell in row] for row in rows]
    columns = [Column(name, overflow="fold") for name in header or ("", "")]
    table = Table(*columns, box=None, show_header=header is not None, pad_edge=False)
    for row in text_rows:
        table.add_row(*row)
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def print_record(record: Mapping[str, Any], as_json: bool) -> None:
    """Print `record` as JSON, or as a table with a row for each field."""
    if as_json:
        print_json(record)
    else:
        print_table(None, _flatten_record(record))


def print_records(records: Sequence[Mapping[str, Any]], as_json: bool, fields: Sequence[str] = ()) -> None:
    """Print `records` as JSON, or as a table of `fields`, which default to those of the first record."""
    if as_json:
        print_json(records)
    elif not records:
        print("None yet.")
    else:
        fields = fields or list(records[0])
        header = [field.replace("_", " ") for field in fields]
        print_table(header, [[record[field] for field in fields] for record in records])


def _flatten_record(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each field's title and value. A nested field's title starts with its parents' names."""
    for name, value in record.items():
        if isinstance(value, Mapping):
            yield from _flatten_record(value, f"{prefix}{name} ")
        else:
            yield prefix + name.replace("_", " "), value


def format_value(value: Any) -> str:
    """Return the text of a table cell: "-" for None, "yes" or "no", and floats to 6 significant digits."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(format_value, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def format_rate(rate: float | None, interval: Sequence[float] | None = None) -> str:
    """Return `rate` as a percentage, or "-" for None, followed by any `interval` in parentheses."""
    text = "-" if rate is None else formatting.format_percent(rate)
    return f"{text} ({format_rate(interval[0])} to {format_rate(interval[1])})" if interval else text


def write_private_file(content: bytes, path: Path | None) -> None:
    """Write `content` to `path`, or else to standard output. A new file is accessible to its owner only."""
    if path:
        path.touch(0o600)
        path.write_bytes(content)
    else:
        sys.stdout.buffer.write(content)


def print_error(message: str) -> None:
    """Print `message` to standard error."""
    print(message, file=sys.stderr)


@contextmanager
def show_progress(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Show a progress bar if standard error is a terminal, and yield a function that advances it one step."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as progress:
        task = progress.add_task(description, total=total)
        yield lambda: progress.advance(task)
