"""Reads the sheet of scores in an .xlsx workbook."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

lazy import openpyxl  # It streams rows, where faster readers fill the whole grid in memory.

from scorenorm import limits
from scorenorm.data.table import ScoreTable
from scorenorm.errors import ScorenormError, TooLarge
from scorenorm.formats import sheets
from scorenorm.formats.columns import ColumnSpec
from scorenorm.formats.sheets import (
    KEY_COLUMNS,
    MAX_HEADER_LINES,
    NUMERIC_COLUMN_PREFIXES,
    FileLimits,
    Sheet,
    make_unreadable_error,
)

ARCHIVE_ERROR = "This is an archive. Extract the score file from it."
# Excel's limits: the number of rows, and 15 significant digits in a number.
MAX_ROWS = 2**20
EXACT_NUMBER_LIMIT = 1e15
# Enough for the longest id with padding.
MAX_CELL_LENGTH = 4 * limits.MAX_ID_LENGTH
# Parsed XML takes many times its size in memory. Real sheets compress far less, as each cell has an address.
MAX_COMPRESSION_RATIO = 100
# The number formats that show an integer's digits unchanged, apart from separators and trailing zeros.
_PLAIN_FORMAT_PATTERN = re.compile(r"(?i)(general|@|[#,]*[#0](\.[0#]+)?)(_.)? ?(;.*)?")
_ZERO_PADDED_FORMAT_PATTERN = re.compile(r"00+")


def read_workbook(data: bytes, spec: ColumnSpec, file_limits: FileLimits) -> Sheet:
    """Return the worksheet that has the required columns. Raise `Invalid` unless exactly one does."""

    @_translate_errors()
    def read_columns(columns: Mapping[str, int]) -> ScoreTable:
        first_line_number = header_line_number + 1
        rows = worksheet.iter_rows(
            min_row=first_line_number, max_row=MAX_ROWS, min_col=1, max_col=max(columns.values()) + 1
        )
        numbered_rows = (
            (
                line_number,
                {name: _format_cell(row[index], name, line_number) for name, index in columns.items()},
            )
            for line_number, row in enumerate(rows, first_line_number)
        )
        return sheets.build_table(numbered_rows, "line", file_limits)

    with _translate_errors():
        _validate_archive(data, file_limits)
        worksheets = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets
        candidates = [
            (worksheet, line_number, header)
            for worksheet in worksheets
            for line_number, header in _iter_header_candidates(worksheet)
        ]
    if not candidates:
        raise make_unreadable_error("The workbook is empty.")
    matching_titles = dict.fromkeys(
        sheet.title[:40] for sheet, _, header in candidates if not spec.list_missing_columns(header)
    )
    if len(matching_titles) > 1:
        raise make_unreadable_error(
            f"The sheets {', '.join(map(repr, matching_titles))} all hold scores. "
            "Save each as a separate file."
        )
    worksheet, header_line_number, header = min(
        candidates, key=lambda candidate: len(spec.list_missing_columns(candidate[2]))
    )
    if not matching_titles:
        raise spec.make_header_error(list(filter(None, header)))
    return Sheet(header, read_columns)


def _iter_header_candidates(worksheet: Any) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the text cells of each non-empty row among the first `MAX_HEADER_LINES`."""
    rows = worksheet.iter_rows(
        min_row=1, max_row=MAX_HEADER_LINES, min_col=1, max_col=limits.MAX_FILE_COLUMNS, values_only=True
    )
    for line_number, row in enumerate(rows, 1):
        if any(row):
            yield line_number, [_format_value(value)[:MAX_CELL_LENGTH] for value in row]


def _validate_archive(data: bytes, file_limits: FileLimits) -> None:
    """Raise `Invalid` if the zip archive is not a workbook, and `TooLarge` if it expands too much."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            is_ods = "mimetype" in archive.namelist()
            raise make_unreadable_error("Save this spreadsheet as .xlsx or CSV." if is_ods else ARCHIVE_ERROR)
        uncompressed_bytes = sum(member.file_size for member in archive.infolist())
    file_limits.validate(byte_count=uncompressed_bytes)
    if uncompressed_bytes > max(MAX_COMPRESSION_RATIO * len(data), limits.MIB):
        raise TooLarge(
            "too-large",
            f"A workbook may expand {MAX_COMPRESSION_RATIO}-fold, and this one has {len(data):,} bytes that "
            f"expand to {uncompressed_bytes:,}. Save the sheet as CSV.",
        )


def _format_cell(cell: Any, column: str, line_number: int) -> str | None:
    """Return a cell's text. An id is read as the sheet shows it, or rejected if that is ambiguous."""
    if (value := cell.value) is None:
        return None
    text = _format_value(value)
    if len(text) > MAX_CELL_LENGTH:
        raise make_unreadable_error(
            f"a cell may have {MAX_CELL_LENGTH:,} characters, and {column} has {len(text):,}.", line_number
        )
    if isinstance(value, str | bool) or column.startswith(NUMERIC_COLUMN_PREFIXES) or column == "label":
        return text
    number_format = cell.number_format
    if text.isdecimal() and _ZERO_PADDED_FORMAT_PATTERN.fullmatch(number_format):
        return text.zfill(len(number_format))
    is_number = isinstance(value, int | float)
    is_shown_unchanged = (
        is_number
        and _PLAIN_FORMAT_PATTERN.fullmatch(number_format)
        and (value % 1 == 0 or "0" not in number_format)
    )
    if column in KEY_COLUMNS and not is_shown_unchanged:
        raise make_unreadable_error(
            f"{column} is stored as {text}, and shown in the format {number_format[:40]!r}. Format the "
            "column as Text and enter the ids again, or save the sheet as CSV.",
            line_number,
        )
    return text


def _format_value(value: Any) -> str:
    if isinstance(value, int | float):
        return sheets.format_number(value, EXACT_NUMBER_LIMIT)
    return "" if value is None else str(value)


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert openpyxl's exceptions to `Invalid`, and suppress its warnings about styles and extensions."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except ScorenormError, MemoryError:
        raise
    except Exception:  # openpyxl propagates any exception from the zip and XML parsers.
        raise make_unreadable_error(
            "The workbook or zip archive is damaged. Save it again, or as CSV."
        ) from None
