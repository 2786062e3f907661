"""Writes CSV that can be imported again with the same result, and that a spreadsheet shows as text."""

import io
from collections.abc import Iterable
from typing import IO

import polars as pl

from scorenorm.data.matchers import RESERVED_COLUMNS
from scorenorm.data.table import OUTSIDE_RANGE_COLUMN, TEXT_COLUMNS, extract_measures

# A spreadsheet evaluates a cell that starts with =, +, - or @. The apostrophe is the escape character.
_SPECIAL_PREFIX_PATTERN = r"[=+\-@']"
# An id that a spreadsheet has corrupted: a formula's error value, or a long number in scientific notation.
CORRUPTED_ID_PATTERN = r"#(?:N/A|(?:REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC)!|NAME\?)|\d(?:[.,]\d+)?[eE]\+\d+"
_NEEDS_ESCAPE_PATTERN = rf"{_SPECIAL_PREFIX_PATTERN}.*|{CORRUPTED_ID_PATTERN}"


def escape_text(text: pl.Expr) -> pl.Expr:
    """Prefix an apostrophe to text that looks like a formula or a corrupted id.

    Text with leading or trailing whitespace gets the apostrophe and quotation marks, because readers trim it.
    """
    is_padded = text.str.contains(r"^\s|\s$")
    prefixed_text = text.str.replace(f"^({_NEEDS_ESCAPE_PATTERN})$", "'$1")
    return pl.when(is_padded).then("'\"" + text + '"').otherwise(prefixed_text)


def unescape_text(text: pl.Expr) -> pl.Expr:
    """Reverse `escape_text`."""
    return text.str.replace(rf"""^'(?:"(\s.*|.*\s)"|({_NEEDS_ESCAPE_PATTERN}))$""", "${1}${2}")


def write_table(frame: pl.DataFrame, file: IO[bytes], *, include_header: bool = True) -> None:
    """Write `frame` to `file` as CSV, with its text columns escaped."""
    frame = frame.with_columns(pl.selectors.categorical().cast(pl.String))
    text_columns = frame.select(pl.col(pl.String)).columns
    frame = frame.with_columns(escape_text(pl.col(name)).alias(name) for name in text_columns)
    frame.write_csv(file, include_header=include_header)


def format_scores_header(measures: Iterable[str], *, has_outside_range_column: bool) -> bytes:
    """Return the header line for the rows that `write_scores` writes."""
    columns = [*RESERVED_COLUMNS, *measures]
    if has_outside_range_column:
        columns.append(OUTSIDE_RANGE_COLUMN)
    return ",".join(columns).encode() + b"\n"


def write_scores(frame: pl.DataFrame, file: IO[bytes]) -> None:
    """Write the frame of a `ScoreTable` to `file` as CSV rows, without a header."""
    label = pl.when("genuine").then(pl.lit("genuine")).otherwise(pl.lit("impostor")).alias("label")
    texts = (
        pl.col(name) if name in frame.columns else pl.lit(None, pl.String).alias(name)
        for name in TEXT_COLUMNS
    )
    measures = extract_measures(frame).values()
    outside_range = pl.selectors.by_name(OUTSIDE_RANGE_COLUMN, require_all=False)
    write_table(
        frame.select("user_id", label, "score", *texts, *measures, outside_range), file, include_header=False
    )


def format_scores_csv(frame: pl.DataFrame) -> bytes:
    """Return the frame of a `ScoreTable` as CSV with a header."""
    file = io.BytesIO()
    file.write(
        format_scores_header(
            extract_measures(frame), has_outside_range_column=OUTSIDE_RANGE_COLUMN in frame.columns
        )
    )
    write_scores(frame, file)
    return file.getvalue()
