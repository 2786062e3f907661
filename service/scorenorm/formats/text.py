"""Parses text delimited by commas, semicolons, tabs, vertical bars or spaces, with or without a header."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from polars.exceptions import PolarsError

from scorenorm import limits
from scorenorm.data.table import ScoreTable
from scorenorm.errors import Invalid
from scorenorm.formats import presets, sheets
from scorenorm.formats.columns import ColumnSpec
from scorenorm.formats.presets import FieldNames
from scorenorm.formats.sheets import MAX_HEADER_LINES, NUMERIC_COLUMN_PREFIXES, Sheet, make_unreadable_error

# As a separator, this stands for any run of spaces and tabs.
WHITESPACE = " "
# Both are in order of preference. Without a header, the comma is last, because it can be a decimal mark.
HEADER_SEPARATORS = (",", ";", "\t", "|", WHITESPACE)
HEADERLESS_SEPARATORS = (";", "|", WHITESPACE, "\t", ",")
# The header and the layout are detected from this prefix of the file.
MAX_HEADER_BYTES = 100_000
# The columns whose values repeat. Parsing them as categoricals saves later steps from hashing the text again.
CATEGORICAL_COLUMNS = ("user_id", "label", "probe_id", "session", "group")


@dataclass(frozen=True)
class _DelimitedText:
    """UTF-8 `text`, and how to split it into cells.

    Without a header, `header_line_number` is 0, and `column_names` are the fields of the layout.
    """

    text: bytes
    separator: str
    header_line_number: int
    column_names: Sequence[str]

    @property
    def has_header(self) -> bool:
        return self.header_line_number > 0

    @property
    def quote_char(self) -> str | None:
        return '"' if self.has_header or self.separator != WHITESPACE else None

    def read_columns(self, columns: Mapping[str, int]) -> ScoreTable:
        """Return the cells of `columns`, which maps output names to column indices."""
        text, skipped_counts = self._preprocess_text()
        # Between spaces, a missing cell shifts all the cells after it, so short rows have to be detected.
        requires_all_cells = self.separator == WHITESPACE or not self.has_header
        boundary_columns = {"first": 0, "last": len(self.column_names) - 1} if requires_all_cells else {}
        self._reject_extra_cells(text)
        try:
            frame = self._parse_csv(text, {**columns, **boundary_columns})
        except PolarsError:
            raise self._make_quoting_error(text) from None
        table = ScoreTable(
            frame.with_row_index("position", self.header_line_number + 1), "line", skipped_counts
        )
        if requires_all_cells:
            is_short_row = pl.col("first").is_not_null() & pl.col("last").is_null()
            table.raise_on_invalid_row(is_short_row, "format", self._describe_expected_fields())
        return replace(table, frame=table.frame.drop(boundary_columns))

    def _describe_expected_fields(self) -> str:
        suffix = " between spaces" if self.separator == WHITESPACE else ""
        return f"expected {len(self.column_names)} fields{suffix}: {' '.join(self.column_names)[:200]}"

    def _preprocess_text(self) -> tuple[bytes, dict[str, int]]:
        """Return the text with comment lines emptied and whitespace collapsed, and the skipped counts."""
        text = self.text
        comment_count = 0
        if not self.has_header and b"#" in text:
            text, comment_count = re.subn(rb"(?m)^[ \t]*+#.*", b"", text)
        if self.separator == WHITESPACE and any(
            sequence in b"\n%b\n" % text for sequence in (b"  ", b"\t", b"\n ", b" \n")
        ):
            collapsed_text = pl.Series([text.decode()]).str.replace_all(r"[ \t]{2,}|\t", " ")
            text = collapsed_text.str.replace_all(r"(?m)^ | $", "")[0].encode()
        return text, {"comments": comment_count} if comment_count else {}

    def _parse_csv(self, text: bytes, columns: Mapping[str, int]) -> pl.DataFrame:
        categorical_indices = {columns.get(name) for name in CATEGORICAL_COLUMNS}
        categorical_indices -= {
            index for name, index in columns.items() if name.startswith(NUMERIC_COLUMN_PREFIXES)
        }
        categorical_type = sheets.create_categorical_type()
        scan = pl.scan_csv(
            text,
            has_header=False,
            skip_lines=self.header_line_number,
            separator=self.separator,
            quote_char=self.quote_char,
            schema={
                str(index): categorical_type if index in categorical_indices else pl.String()
                for index in range(len(self.column_names))
            },
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
            raise_if_empty=False,
        )
        return scan.select(pl.col(str(index)).alias(name) for name, index in columns.items()).collect()

    def _reject_extra_cells(self, text: bytes) -> None:
        """Raise `Invalid` for a row with more cells than the header.

        Polars would drop those cells, which are often the digits after a score's decimal comma.
        """
        column_count = len(self.column_names)
        # A trailing separator in the header adds columns without a name.
        named_count = max(number for number, name in enumerate(self.column_names, 1) if name.strip())
        separator_byte = ord(self.separator)
        # The slow CSV reader is needed only if some line has at least `named_count` separators.
        delimiters = b"".join(
            [
                chunk.compress((chunk == separator_byte) | (chunk == ord("\n")))
                for chunk in _split_chunks(text)
            ]
        )
        if bytes([separator_byte] * named_count) not in delimiters:
            return
        lines = itertools.islice(iter_lines(text), self.header_line_number, None)
        reader = csv.reader(lines, delimiter=self.separator, quotechar=self.quote_char)
        try:
            for line_number, row in enumerate(reader, self.header_line_number + 1):
                if len(row) > limits.MAX_FILE_COLUMNS:
                    raise make_unreadable_error(
                        f"a row may have {limits.MAX_FILE_COLUMNS} cells, and this has {len(row):,}.",
                        line_number,
                    )
                if len(row) > named_count and (
                    row[named_count].isdigit() or "".join(row[column_count:]).strip()
                ):
                    if not self.has_header:
                        raise make_unreadable_error(f"{self._describe_expected_fields()}.", line_number)
                    raise make_unreadable_error(
                        "there are more cells than the header has; quote cells that hold the separator, "
                        "such as decimal commas, and leave out row names.",
                        line_number,
                    )
        except csv.Error:
            raise make_unreadable_error(
                "a cell is too long to read.", self.header_line_number + reader.line_num
            ) from None

    def _make_quoting_error(self, text: bytes) -> Invalid:
        """Return an error for the first line with invalid quoting, or else for the first data line."""
        separator = re.escape(self.separator)
        cell_pattern = rf'(?:"(?:[^"]|"")*+"|[^"{separator}]*+)'
        line_pattern = re.compile(rf"{cell_pattern}(?:{separator}{cell_pattern})*+\n?")
        numbered_lines = itertools.islice(enumerate(iter_lines(text), 1), self.header_line_number, None)
        line_number = next(
            (number for number, line in numbered_lines if '"' in line and not line_pattern.fullmatch(line)),
            self.header_line_number + 1,
        )
        return make_unreadable_error(
            "a quotation mark is misplaced. Quote the whole cell, and double any quotation mark inside it.",
            line_number,
        )


def parse_with_header(text: bytes, spec: ColumnSpec, fallback_layouts: Sequence[FieldNames] = ()) -> Sheet:
    """Return the sheet whose header is the first line that has the required columns, under any separator.

    If there is none, and the closest line has no known column, use `fallback_layouts` if any are given.
    """
    candidates = []
    for line_number, raw_line in enumerate(_get_first_lines(text), 1):
        if not raw_line.strip():
            continue
        line = raw_line.lstrip("#")
        separators = [separator for separator in HEADER_SEPARATORS if separator in line]
        for separator in separators or ["\t"]:
            candidates.append(_DelimitedText(text, separator, line_number, _split_cells(line, separator)))

    @functools.cache
    def count_missing_columns(index: int) -> int:
        return len(spec.list_missing_columns(candidates[index].column_names))

    for index, candidate in enumerate(candidates):
        if count_missing_columns(index) == 0:
            sheets.validate_column_count(len(candidate.column_names))
            return Sheet(candidate.column_names, candidate.read_columns)
    if candidates:
        best_candidate = candidates[min(range(len(candidates)), key=count_missing_columns)]
    else:
        best_candidate = _DelimitedText(text, ",", 1, [])
    if fallback_layouts and not spec.find_columns(best_candidate.column_names):
        return parse_without_header(text, fallback_layouts)
    raise spec.make_header_error(best_candidate.column_names, best_candidate.header_line_number)


def parse_without_header(text: bytes, layouts: Sequence[FieldNames]) -> Sheet:
    """Return the sheet under the layout and separator that match the most of the first lines.

    A tie goes to the earlier layout, then to the earlier separator.
    """
    lines = [line for line in _get_first_lines(text) if line.strip() and not line.lstrip().startswith("#")]

    def rank_candidate(candidate: tuple[FieldNames, str]) -> tuple[int, int, bool]:
        fields, separator = candidate
        rows = [_split_cells(line.rstrip(separator), separator) for line in lines]
        match_count = sum(presets.matches_fields(fields, row) for row in rows)
        if match_count:
            return match_count, 0, False
        # Without a match, prefer the separator that gives the first layout's width, and then whitespace.
        same_width_count = sum(len(row) == len(fields) for row in rows) if fields is layouts[0] else 0
        return 0, same_width_count, separator == WHITESPACE

    # pyeer splits only at spaces. With a comma as the separator, 0,91 would be read as the score 91.
    separators = (WHITESPACE,) if layouts is presets.SCORE_LIST_LAYOUTS else HEADERLESS_SEPARATORS
    fields, separator = max(itertools.product(layouts, separators), key=rank_candidate)
    return Sheet(presets.to_header(fields), _DelimitedText(text, separator, 0, fields).read_columns)


def count_lines(text: bytes) -> int:
    """Return the number of newlines in `text`. This is four times as fast as `bytes.count`."""
    return sum(int(np.count_nonzero(chunk == ord("\n"))) for chunk in _split_chunks(text))


def iter_lines(text: bytes) -> Iterator[str]:
    """Yield the lines of UTF-8 `text`, without decoding all of it at once."""
    return map(bytes.decode, io.BytesIO(text))


def validate_line_lengths(text: bytes, max_bytes: int) -> None:
    """Raise `Invalid` for the first line that is longer than `max_bytes`."""
    start = 0
    while len(text) - start > max_bytes:
        end = text.rfind(b"\n", start, start + max_bytes + 1)
        if end < 0:
            line_number = text.count(b"\n", 0, start) + 1
            raise make_unreadable_error(f"a line may have {max_bytes:,} bytes.", line_number)
        start = end + 1


def _split_chunks(text: bytes) -> list[Any]:
    """Return `text` as byte arrays of at most 1 MiB, without copying it."""
    return np.array_split(np.frombuffer(text, np.uint8), 1 + len(text) // limits.MIB)


def _get_first_lines(text: bytes) -> list[str]:
    return text[:MAX_HEADER_BYTES].decode(errors="ignore").split("\n", MAX_HEADER_LINES)[:MAX_HEADER_LINES]


def _split_cells(line: str, separator: str) -> list[str]:
    if separator == WHITESPACE:
        line = " ".join(line.split())
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
