"""Detects a score file's format, and reads it into a `ScoreTable`."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl
lazy from bs4 import UnicodeDammit

from scorenorm import limits
from scorenorm.data.table import ScoreTable, get_score_columns
from scorenorm.errors import Invalid, prefix_errors
from scorenorm.formats import cells, presets, subject_ids, text, trial_lists, typed_tables, workbooks
from scorenorm.formats.columns import ColumnSpec
from scorenorm.formats.options import FileOptions
from scorenorm.formats.presets import FieldNames
from scorenorm.formats.sheets import MAX_HEADER_LINES, UNLIMITED, FileLimits, Sheet, make_unreadable_error

GZIP_MAGIC = b"\x1f\x8b"
PARQUET_MAGIC = b"PAR1"
ZIP_MAGIC = b"PK\x03\x04"
# The container of .xls files and of encrypted workbooks.
OLE_MAGIC = b"\xd0\xcf\x11\xe0"
TAR_MAGIC = b"ustar"
TAR_MAGIC_OFFSET = 257
DEFAULT_CHARSETS = ["utf-8", "windows-1252"]
MAX_LINE_BYTES = limits.MIB
_JSON_START_PATTERN = re.compile(rb'\s*(\{\s*"|\[\s*[{\]])')


class InputFile(NamedTuple):
    """A file's content, and the `name` that prefixes error messages about it."""

    data: bytes
    name: str = ""


def is_compressed(first_bytes: bytes) -> bool:
    """Return whether a file that starts with `first_bytes` is gzip, Parquet or zip."""
    return first_bytes.startswith((GZIP_MAGIC, PARQUET_MAGIC, ZIP_MAGIC))


def read_file(
    file: InputFile,
    spec: ColumnSpec,
    file_limits: FileLimits = UNLIMITED,
    trials_file: InputFile | None = None,
) -> ScoreTable:
    """Read and validate a score file. `trials_file` supplies the labels if `file` has none."""
    if trials_file:
        table = _read_with_trials_file(file, trials_file, spec, file_limits)
    else:
        with prefix_errors(file.name):
            table = _read_single_file(file, spec, file_limits)
    with prefix_errors(file.name):
        return cells.parse_cells(table, spec)


def _read_single_file(file: InputFile, spec: ColumnSpec, file_limits: FileLimits) -> ScoreTable:
    """Return the cells of a file that has its own labels, in a column or in an appended trial list."""
    preset = presets.resolve_preset(spec.options)
    sheet = _open_sheet(file.data, spec, file_limits, preset.layouts)
    if not preset.trial_list_labels:
        return sheet.read(spec.require_columns(sheet.header))
    indices = spec.require_columns([*sheet.header, "label"])
    table = sheet.read({column: index for column, index in indices.items() if index < len(sheet.header)})
    return trial_lists.join_appended_trial_list(table, preset.trial_list_labels, spec.options)


def _read_with_trials_file(
    file: InputFile, trials_file: InputFile, spec: ColumnSpec, file_limits: FileLimits
) -> ScoreTable:
    preset = presets.resolve_preset(spec.options)
    with prefix_errors(file.name):
        score_spec = spec.with_required(*get_score_columns(spec.matchers))
        score_sheet = _open_sheet(
            file.data, score_spec, file_limits, preset.layouts, presets.UNLABELLED_SCORE_LAYOUTS
        )
    with prefix_errors(trials_file.name):
        trial_spec = spec.with_required("label")
        declared_layouts = preset.trial_list_layouts if spec.options.trials_fields else ()
        trial_sheet = _open_sheet(
            trials_file.data, trial_spec, file_limits, declared_layouts, preset.trial_list_layouts
        )
    return trial_lists.join_trial_list(score_sheet, trial_sheet, spec, file.name, trials_file.name)


def read_score_list(file: InputFile, spec: ColumnSpec, label: str) -> ScoreTable:
    """Read a list of scores that all have `label`, without ids."""
    spec = spec.with_required("score")
    options = spec.options
    with prefix_errors(file.name):
        declared_layouts = presets.resolve_preset(options).layouts
        sheet = _open_sheet(file.data, spec, UNLIMITED, declared_layouts, presets.SCORE_LIST_LAYOUTS)
        indices = spec.require_columns(sheet.header)
        table = sheet.read({column: indices[column] for column in ("score", "label") if column in indices})
        table = cells.drop_blank_rows(table, "score")
        if len(sheet.header) == 1 and not options.decimal:
            table.raise_on_invalid_row(
                pl.col("score").str.contains(r"^[^,]*[1-9][^,]*,"),
                "score",
                f"{{}} may be one number or two cells; declare {options.format_option('decimal', 'comma')} "
                f"or {options.format_option('fields', '- score')}",
            )
        if len(table.frame) == 1 and sheet.header[0] == "-":
            raise make_unreadable_error("The file has one line of several cells. Write one score per line.")
        return cells.parse_single_label_cells(table, spec, label)


def _open_sheet(
    data: bytes,
    spec: ColumnSpec,
    file_limits: FileLimits,
    declared_layouts: Sequence[FieldNames],
    fallback_layouts: Sequence[FieldNames] = (),
) -> Sheet:
    """Detect the format of `data`, and return its sheet.

    Text is parsed by `declared_layouts` if there are any, else by its header, else by `fallback_layouts`.
    """
    options = spec.options
    data = _decompress_gzip(data, file_limits)
    # Damaged Parquet can abort the process. It is detected by the same magic number as in `is_compressed`,
    # so that the server reads it only in a job process.
    if data.startswith(PARQUET_MAGIC):
        return typed_tables.read_parquet(data, file_limits)
    if data.startswith(ZIP_MAGIC):
        if options.fields:
            raise make_unreadable_error(
                f"{options.format_option('fields')} applies only to text files. Give the sheet a header row."
            )
        return workbooks.read_workbook(data, spec, file_limits)
    if data.startswith(OLE_MAGIC):
        raise make_unreadable_error(
            "This is an old or encrypted workbook. Save it as .xlsx or CSV, with no password."
        )
    if data.startswith(TAR_MAGIC, TAR_MAGIC_OFFSET) and b"\0" in data[:TAR_MAGIC_OFFSET]:
        raise make_unreadable_error(workbooks.ARCHIVE_ERROR)
    if options.format == "parquet" and not fallback_layouts:
        raise make_unreadable_error(
            f"This is not a Parquet file. Leave {options.format_option('format')} out for CSV."
        )
    content, is_unicode = _convert_to_utf8(data, options)
    sheet = _open_text_sheet(content, spec, file_limits, declared_layouts, fallback_layouts)
    if is_unicode:
        return sheet

    def read_columns(columns: Mapping[str, int]) -> ScoreTable:
        table = sheet.read(columns)
        subject_ids.validate_id_encoding(table, options)
        return table

    return sheet._replace(read=read_columns)


def _convert_to_utf8(data: bytes, options: FileOptions) -> tuple[bytes, bool]:
    """Return the text as UTF-8 without a BOM, and whether it was in a Unicode encoding."""
    # A UTF-16 BOM gives the byte order, which the charset "utf-16" does not specify.
    has_utf16_bom = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    declared_charsets = [options.charset] if options.charset and not has_utf16_bom else []
    decoder = UnicodeDammit(data, declared_charsets, user_encodings=DEFAULT_CHARSETS)
    # After these encodings, UnicodeDammit guesses or replaces characters, which would change ids.
    max_tries = 1 if declared_charsets or decoder.detector.sniffed_encoding else len(DEFAULT_CHARSETS)
    decoded_text = decoder.unicode_markup or ""
    if decoded_text and (len(decoder.tried_encodings) > max_tries or "\0" in decoded_text):
        expected_charsets = options.charset or "UTF-8, UTF-16 or Windows-1252"
        raise make_unreadable_error(
            f"The file is not text in {expected_charsets}. "
            f"Save it as UTF-8, or declare its {options.format_option('charset')}."
        )
    encoding = decoder.original_encoding or ""
    content = decoder.markup if encoding == "utf-8" else decoded_text.encode(errors="replace")
    return content, encoding.startswith("utf")


def _open_text_sheet(
    content: bytes,
    spec: ColumnSpec,
    file_limits: FileLimits,
    declared_layouts: Sequence[FieldNames],
    fallback_layouts: Sequence[FieldNames],
) -> Sheet:
    """Return the sheet of UTF-8 `content`, which is JSON, JSON Lines or delimited text."""
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not declared_layouts and (_JSON_START_PATTERN.match(content) or spec.options.format == "json"):
        return typed_tables.read_json_rows(content, file_limits)
    file_limits.validate(row_count=text.count_lines(content) - MAX_HEADER_LINES)
    text.validate_line_lengths(content, MAX_LINE_BYTES)
    if not content or content.isspace():
        raise Invalid("empty-batch", "The file is empty.")
    if declared_layouts:
        return text.parse_without_header(content, declared_layouts)
    return text.parse_with_header(content, spec, fallback_layouts)


def _decompress_gzip(data: bytes, file_limits: FileLimits) -> bytes:
    """Return `data` decompressed within `file_limits`, or unchanged if it is not gzip."""
    if not data.startswith(GZIP_MAGIC):
        return data
    output = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            while chunk := file.read(4 * limits.MIB):
                output.write(chunk)
                file_limits.validate(byte_count=output.tell())
    except OSError, EOFError, zlib.error:
        raise make_unreadable_error(
            "The gzip data is damaged or truncated. Compress the file again."
        ) from None
    return output.getvalue()
