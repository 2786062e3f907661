"""Reads the formats whose cells have types: Parquet, JSON and JSON Lines."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

import polars as pl
from polars.exceptions import PanicException, PolarsError
from pydantic_core import from_json

from scorenorm.data.table import ScoreTable
from scorenorm.formats import sheets, text
from scorenorm.formats.sheets import NUMERIC_COLUMN_PREFIXES, FileLimits, Sheet, make_unreadable_error

MAX_JSON_LINE_BYTES = 100_000
# The cell text for JSON's null, as opposed to an absent or empty field.
_NULL_SENTINEL = "\0"
# The cell text for a list or an object.
_NESTED_SENTINEL = "\0nested"


def read_parquet(data: bytes, file_limits: FileLimits) -> Sheet:
    """Return the sheet of a Parquet file. Only the columns that are read count towards `file_limits`."""

    @_translate_parquet_errors()
    def read_columns(columns: Mapping[str, int]) -> ScoreTable:
        file_limits.validate(row_count=scan.select(pl.len()).collect().item())
        table = sheets.convert_to_cells(
            scan.select(pl.nth(index).alias(name) for name, index in columns.items()).collect()
        )
        text_columns = (column for column in table.frame if column.dtype == pl.String)
        text_bytes = sum(int(column.str.len_bytes().cast(pl.UInt64).sum()) for column in text_columns)
        file_limits.validate(byte_count=text_bytes)
        return table

    with _translate_parquet_errors():
        scan = pl.scan_parquet(data)
        return Sheet(scan.collect_schema().names(), read_columns)


@contextmanager
def _translate_parquet_errors() -> Iterator[None]:
    try:
        yield
    except PolarsError, PanicException, OSError:
        raise make_unreadable_error(
            "The Parquet data is damaged, or a column is not text or numbers."
        ) from None


def read_json_rows(content: bytes, file_limits: FileLimits) -> Sheet:
    """Return the sheet of a JSON list of objects, of the API's `{"scores": […]}`, or of JSON Lines."""
    first_line = content.lstrip()[:MAX_JSON_LINE_BYTES].partition(b"\n")[0].rstrip()
    position_unit: Literal["line", "row"]
    if first_line.startswith(b"{") and first_line.endswith(b"}") and not _is_request_body(first_line):
        position_unit = "line"
        rows = _parse_json_lines(content)
    else:
        position_unit = "row"
        rows = _parse_json_document(content, file_limits)
    flat_rows = ((position, _flatten_row(row, position, position_unit)) for position, row in rows)
    table = sheets.build_table(flat_rows, position_unit, file_limits)
    field_columns = table.frame.columns[1:]
    header = [column.removeprefix(".") for column in field_columns]

    def read_columns(columns: Mapping[str, int]) -> ScoreTable:
        cells = {}
        for name, index in columns.items():
            # pandas writes NaN as null.
            null_text = "NaN" if name.startswith(NUMERIC_COLUMN_PREFIXES) else None
            cells[name] = table.frame[field_columns[index]].replace(_NULL_SENTINEL, null_text)
        result = ScoreTable(table.frame.select("position", **cells), position_unit)
        for name, index in columns.items():
            message = f"{header[index][:40]} is a list or an object; give text or a number"
            result.raise_on_invalid_row(pl.col(name) == _NESTED_SENTINEL, name, message)
        return result

    return Sheet(header, read_columns)


def _is_request_body(line: bytes) -> bool:
    return b"".join(line[:100].split()).startswith(b'{"scores":[')


def _parse_json_lines(content: bytes) -> Iterator[tuple[int, Any]]:
    """Yield the number and the value of each non-blank line."""
    text.validate_line_lengths(content, MAX_JSON_LINE_BYTES)
    for line_number, line in enumerate(text.iter_lines(content), 1):
        if line.strip():
            try:
                yield line_number, from_json(line)
            except ValueError as error:
                raise make_unreadable_error(
                    f"this is not valid JSON: {str(error).partition(' at line')[0]}.", line_number
                ) from None


def _parse_json_document(content: bytes, file_limits: FileLimits) -> Iterator[tuple[int, Any]]:
    """Return an iterator over the index and the value of each row."""
    # The document is parsed at once, so each value takes as much memory as a table's row and counts as one.
    file_limits.validate(row_count=sum(map(content.count, b",[{")))
    try:
        document = from_json(content)
    except ValueError as error:
        raise make_unreadable_error(f"The file is not valid JSON: {error}.") from None
    rows = document.get("scores") if isinstance(document, dict) else document
    if not isinstance(rows, list):
        raise make_unreadable_error('The JSON must be a list of objects, or have one under "scores".')
    return enumerate(rows)


def _flatten_row(row: Any, position: int, position_unit: str) -> dict[str, str]:
    """Return a row's text cells, with the API's nested `scores` and `measures` under their CSV headers.

    Each key is prefixed with a dot, so that no field collides with the `position` column.
    """
    if not isinstance(row, dict):
        raise make_unreadable_error(
            f"{position_unit.capitalize()} {position}: expected an object, with a field for each column."
        )
    for field in ("scores", "measures"):
        if not isinstance(row.get(field), dict):
            continue
        for name, value in row.pop(field).items():
            if isinstance(value, dict):
                row |= {f"{name}.{key}": nested_value for key, nested_value in value.items()}
            else:
                row[name] = value
    return {f".{name}": _format_json_value(value) for name, value in row.items()}


def _format_json_value(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return sheets.format_number(value, 2**53)
    if isinstance(value, int):
        return str(value).lower()  # A bool is an int too.
    return _NULL_SENTINEL if value is None else _NESTED_SENTINEL
