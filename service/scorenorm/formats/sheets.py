"""Defines `Sheet`, the interface that all file formats are read through, and the helpers that they share."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import polars as pl

from scorenorm import limits
from scorenorm.data.table import ScoreTable
from scorenorm.errors import Invalid, TooLarge

NUMERIC_COLUMN_PREFIXES = ("score", "measure")
# The header is searched in this many lines. The lines above it are ignored as a title.
MAX_HEADER_LINES = 50
# Rows are converted from Python objects to a data frame in chunks of this size.
ROWS_PER_CHUNK = 50_000
# The columns that identify a subject or a trial, in which a number has to be exact.
KEY_COLUMNS = ("user_id", "probe_id", "trial_id", "enroll", "test", "model")


class FileLimits(NamedTuple):
    """The maximum size of a file. `max_bytes` applies after decompression."""

    max_bytes: int = limits.MAX_FILE_BYTES
    max_rows: int = limits.MAX_FILE_ROWS

    def validate(self, *, byte_count: int = 0, row_count: int = 0) -> None:
        """Raise `TooLarge` if `byte_count` or `row_count` exceeds its limit."""
        if byte_count > self.max_bytes or row_count > self.max_rows:
            raise TooLarge(
                "too-large",
                f"A file may hold {self.max_bytes:,} bytes once decompressed, and {self.max_rows:,} rows. "
                "`scorenorm import` sends a larger one in parts.",
            )


UNLIMITED = FileLimits(2**62, 2**32 - 1)


class Sheet(NamedTuple):
    """A file's header, and a function that reads its cells.

    `read` takes a mapping from output column names to indices in `header`, and returns only those columns.
    """

    header: Sequence[str]
    read: Callable[[Mapping[str, int]], ScoreTable]


def make_unreadable_error(detail: str, line_number: int | None = None) -> Invalid:
    """Return an `unreadable-file` error, located at `line_number` if that is given."""
    if line_number:
        return Invalid("unreadable-file", f"Line {line_number}: {detail}", {"line": line_number})
    return Invalid("unreadable-file", detail)


def validate_column_count(column_count: int) -> None:
    """Raise `Invalid` if `column_count` exceeds `MAX_FILE_COLUMNS`."""
    if column_count > limits.MAX_FILE_COLUMNS:
        raise make_unreadable_error(
            f"The file has over {limits.MAX_FILE_COLUMNS} columns. Remove unused ones."
        )


def create_categorical_type() -> pl.Categorical:
    """Return a categorical type with its own categories, so that a file's ids are freed with its table."""
    return pl.Categorical(pl.Categories.random())


def format_number(value: float, exact_limit: float) -> str:
    """Return a number as a cell's text. An integer has no decimals: 7.0 is the id 7.

    A magnitude of `exact_limit` or more may have been rounded by its source. It is written in scientific
    notation, which is rejected as an id.
    """
    return f"{value:.16e}" if abs(value) >= exact_limit else str(value).removesuffix(".0")


def build_table(
    numbered_rows: Iterator[tuple[int, Mapping[str, str | None]]],
    position_unit: Literal["line", "row"],
    file_limits: FileLimits,
) -> ScoreTable:
    """Build a table of text cells from pairs of a position and a row, enforcing `file_limits`."""
    frames = [pl.DataFrame(schema={"position": pl.UInt32})]
    column_names: dict[str, None] = {}  # An ordered set.
    row_count = 0
    character_count = 0
    while chunk := list(itertools.islice(numbered_rows, ROWS_PER_CHUNK)):
        column_names |= dict.fromkeys(name for _, row in chunk for name in row)
        validate_column_count(len(column_names))
        row_count += len(chunk)
        # An absent cell takes memory too, so each cell counts as at least one byte.
        file_limits.validate(byte_count=row_count * len(column_names), row_count=row_count)
        columns = {name: [row.get(name) for _, row in chunk] for name in column_names}
        # A workbook stores a repeated string once, but each cell gets a copy here.
        character_count += sum(sum(map(len, filter(None, cells))) for cells in columns.values())
        file_limits.validate(byte_count=character_count)
        positions = pl.Series("position", [position for position, _ in chunk], pl.UInt32)
        text_series = [pl.Series(name, cells, pl.String) for name, cells in columns.items()]
        frames.append(pl.DataFrame([positions, *text_series]))
    if not column_names:
        raise make_unreadable_error("The file has no rows.")
    return ScoreTable(pl.concat(frames, how="diagonal"), position_unit)


def convert_to_cells(frame: pl.DataFrame) -> ScoreTable:
    """Convert numeric score and measure columns to doubles, and all other columns to text cells."""
    table = ScoreTable(frame.with_row_index("position"), "row")
    for name, dtype in frame.schema.items():
        if dtype.is_nested() or dtype == pl.Object:
            table.raise_on_invalid_row(
                pl.col(name).is_not_null(), name, f"{name} is a list or an object; give text or a number"
            )
        if name in KEY_COLUMNS and dtype.is_float():
            table.raise_on_invalid_row(
                pl.col(name).fill_nan(None).abs() >= 2.0 ** _get_significand_bits(dtype),
                name,
                f"{name} {{}} is too large for its floating-point column, so different ids may have become "
                "equal; read the ids from their source as text or integers",
            )
    columns = (_cast_column(name, dtype) for name, dtype in frame.schema.items())
    return ScoreTable(table.frame.with_columns(columns), "row")


def _get_significand_bits(dtype: pl.DataType) -> int:
    if dtype == pl.Float16:
        return 11
    return 24 if dtype == pl.Float32 else 53


def _cast_column(name: str, dtype: pl.DataType) -> pl.Expr:
    column = pl.col(name)
    if name.startswith(NUMERIC_COLUMN_PREFIXES) and dtype.is_numeric():
        # pandas stores NaN as null.
        return column.cast(pl.Float64).fill_null(float("nan"))
    if dtype.is_float():
        # pandas converts an integer column to floats if a value is missing: 7.0 is the id 7.
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)
