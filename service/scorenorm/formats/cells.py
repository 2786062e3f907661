"""Parses and validates a table's text cells as ids, labels and numbers."""

from dataclasses import replace

import polars as pl
from polars.exceptions import PolarsError

from scorenorm import formatting, ids, limits
from scorenorm.data.table import (
    ID_COLUMNS,
    OUTSIDE_RANGE_COLUMN,
    ScoreTable,
    get_measure_column,
    get_score_columns,
)
from scorenorm.errors import Invalid, make_field_error
from scorenorm.formats import exports, labels, sheets, subject_ids
from scorenorm.formats.columns import ColumnSpec, normalize_header
from scorenorm.formats.options import FileOptions

# Lower-case cell values that mean "no value". In a score column, they mark a failure to acquire.
NULL_VALUES = ("nan", "none")
# A number such as 1,234, whose comma can be a thousands separator or a decimal mark.
AMBIGUOUS_COMMA_PATTERN = r"^[+-]?[1-9]\d{0,2},\d{3}$"
# A number with thousands separators, such as 1,234,567.8.
GROUPED_DIGITS_PATTERN = r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"
# Printable ASCII that has no padding, and does not start with a quotation mark, an apostrophe or a dot.
_CLEAN_TEXT_PATTERN = r"^[!#-&(-\-/-~]([ -~]*[!-~])?$"
_SUBJECT_COLUMNS = ("user_id", "probe_id")


def parse_cells(table: ScoreTable, spec: ColumnSpec) -> ScoreTable:
    """Convert a table of text cells to validated ids, labels, scores and measures.

    Blank rows are dropped. Presentation attacks and failures to acquire are dropped and counted in `skipped`.
    """
    options = spec.options
    id_pattern = options.id_pattern
    table = drop_blank_rows(table, next(name for name in ("user_id", "enroll", "label") if name in table))
    for column in ("user_id", "probe_id", "enroll", "test"):
        if column in table:
            _reject_corrupted_ids(table, column)
    if "enroll" in table:
        table = subject_ids.extract_subject_ids(table, options)
        id_pattern = id_pattern or subject_ids.FIRST_PATH_SEGMENT_PATTERN
    if "model" in table and "trial_id" in table:
        # A user can have several models that are compared with the same probes.
        table = _with_columns(table, trial_id=pl.concat_str("model", "trial_id", separator=" "))
    for column in (*ID_COLUMNS, "group"):
        if column in table:
            table = clean_text_column(table, column)
    if "user_id" in table:
        table.raise_on_invalid_row(pl.col("user_id").is_null(), "user_id", "the user's id is missing")
    table = _skip_attacks(table)
    if id_pattern:
        for column in _SUBJECT_COLUMNS:
            table = _apply_pattern(table, column, id_pattern, options.format_option("id_pattern"))
    if options.session_pattern:
        table = _apply_pattern(
            table, "session", options.session_pattern, options.format_option("session_pattern")
        )

    has_labels = "label" in table
    table = _parse_numeric_columns(_add_genuine_column(table), spec)
    if OUTSIDE_RANGE_COLUMN in table:
        # The genuine labels include every spelling of "true".
        is_true = trim_cell(pl.col(OUTSIDE_RANGE_COLUMN)).str.to_lowercase().is_in(labels.GENUINE_LABELS)
        table = _with_columns(table, **{OUTSIDE_RANGE_COLUMN: is_true})

    frame = table.frame.drop("label", "model", "attack", "test", strict=False)
    string_columns = [name for name in _SUBJECT_COLUMNS if frame.schema.get(name) == pl.String]
    categorical_type = next(
        (dtype for dtype in frame.dtypes if isinstance(dtype, pl.Categorical)),
        sheets.create_categorical_type(),
    )
    table = replace(table, frame=frame.with_columns(pl.col(string_columns).cast(categorical_type)))
    if "user_id" not in table:
        return table
    subject_ids.validate_subject_ids(table, options, has_labels=has_labels, has_id_pattern=bool(id_pattern))
    return table.validate_probe_ids()


def add_group_column(
    table: ScoreTable, by: str | None, pattern: str | None, options: FileOptions
) -> ScoreTable:
    """Return `table` with a `group` column: the column `by`, or the first group of `pattern` in it.

    If `by` names a file's column other than an id column, it was already read as `group`.
    """
    if not by:
        return table
    if "group" not in table:
        candidates = (normalize_header(by), get_measure_column(by))
        column = next((name for name in candidates if name in table), None)
        if column is None:
            raise make_field_error("by", f"these scores have no column '{by}'")
        table = _with_columns(table, group=pl.col(column).cast(pl.String))
    if pattern:
        table = _apply_pattern(table, "group", pattern, options.format_option("by_pattern"))
    return table


def parse_single_label_cells(table: ScoreTable, spec: ColumnSpec, label: str) -> ScoreTable:
    """Parse a list of scores that all have `label`. If the table has a label column, it must agree."""
    is_genuine = label == "genuine"
    if "label" in table:
        table = _add_genuine_column(table)
        table.raise_on_invalid_row(
            pl.col("genuine") != is_genuine, "label", f"the label is {{}}, in a list of {label} scores"
        )
    table = replace(table, frame=table.frame.select("position", "score", genuine=pl.lit(is_genuine)))
    return _parse_numeric_columns(table, spec)


def drop_blank_rows(table: ScoreTable, required_column: str) -> ScoreTable:
    """Drop the rows whose cells are all blank. They are searched only if `required_column` has a blank."""
    cells = table.frame[required_column]
    if not cells.has_nulls() and not (_get_possible_values(cells).str.strip_chars() == "").any():
        return table
    is_blank = pl.all_horizontal(pl.exclude("position").cast(pl.String).str.strip_chars().fill_null("") == "")
    return replace(table, frame=table.frame.filter(~is_blank))


def _get_possible_values(cells: pl.Series) -> pl.Series:
    """Return a superset of the column's values. A categorical column needs no pass over its rows."""
    return cells.dtype.categories.to_series() if isinstance(cells.dtype, pl.Categorical) else cells.unique()


def _parse_numeric_columns(table: ScoreTable, spec: ColumnSpec) -> ScoreTable:
    """Parse the score and measure columns, and skip the rows that have no score."""
    score_columns = get_score_columns(spec.matchers)
    if spec.matchers:
        table = replace(table, frame=table.frame.drop("score", strict=False))
    for column in table.frame.columns:
        if column.startswith(sheets.NUMERIC_COLUMN_PREFIXES):
            table = _parse_numeric_column(table, column, spec.options, allow_empty=column != "score")
    table = _skip_rows(table, pl.all_horizontal(pl.col(score_columns).is_null()), "failures_to_acquire")
    if table.frame.is_empty():
        raise Invalid(
            "empty-batch",
            " ".join(["There is no score to use.", *formatting.describe_skipped_rows(table.skipped)]),
        )
    return table


def _with_columns(table: ScoreTable, **columns: pl.Expr | pl.Series) -> ScoreTable:
    return replace(table, frame=table.frame.with_columns(**columns))


def _skip_rows(table: ScoreTable, predicate: pl.Expr, reason: str) -> ScoreTable:
    """Drop the rows that satisfy `predicate`, and count them in `skipped[reason]`."""
    row_count = table.frame.select(predicate.sum()).item()
    if not row_count:
        return table
    skipped_counts = {**table.skipped, reason: table.skipped.get(reason, 0) + row_count}
    return ScoreTable(table.frame.filter(~predicate.fill_null(False)), table.position_unit, skipped_counts)


def trim_cell(cell: pl.Expr) -> pl.Expr:
    """Strip a cell's padding, and the quotation marks that a CSV reader keeps when they follow padding."""
    return cell.cast(pl.String).str.replace(r'^\s+"(.*)"\s*$', "$1").str.strip_chars()


def clean_text_column(table: ScoreTable, column: str) -> ScoreTable:
    """Trim, unescape and validate the cells of `column`. An empty cell becomes null."""
    if table.frame[column].null_count() == len(table.frame):
        return table
    # Most files need no cleaning, and their distinct values are enough to show that.
    values = _get_possible_values(table.frame[column])
    is_clean = values.str.contains(_CLEAN_TEXT_PATTERN) & (values.str.len_bytes() <= limits.MAX_ID_LENGTH)
    if is_clean.all():
        return table
    cell = pl.col(column)
    table = _with_columns(table, **{column: exports.unescape_text(trim_cell(cell)).replace("", None)})
    if column in _SUBJECT_COLUMNS:
        pattern = ids.ID_PATTERN
        rule = ids.ID_RULE
    else:
        pattern = ids.TEXT_PATTERN
        rule = f"it must have at most {limits.MAX_ID_LENGTH} characters, and no control character"
    is_invalid = ~cell.str.contains(pattern) | (cell.str.len_chars() > limits.MAX_ID_LENGTH)
    table.raise_on_invalid_row(is_invalid, column, f"{column} {{}} is not valid: {rule}")
    return table


def _reject_corrupted_ids(table: ScoreTable, column: str) -> None:
    """Raise `Invalid` for a cell that holds an error value or a rounded number instead of an id."""
    pattern = rf"^\s*-?(?:{exports.CORRUPTED_ID_PATTERN})\s*$"
    cells = table.frame[column]
    values = cells if cells.dtype == pl.String else _get_possible_values(cells)
    if values.str.contains(pattern).any():
        table.raise_on_invalid_row(
            pl.col(column).cast(pl.String).str.contains(pattern),
            column,
            f"{column} {{}} is a spreadsheet's error value, or a long number that lost digits; enter the ids "
            "again as text, or put an apostrophe before this one if it is correct",
        )


def _apply_pattern(table: ScoreTable, column: str, pattern: str, option_name: str) -> ScoreTable:
    """Replace each cell of `column` by the first group of `pattern`, which must be a valid id."""
    if column not in table:
        return table
    try:
        matches = table.frame[column].cast(pl.String).str.extract(pattern, 1)
    except PolarsError:
        raise make_field_error(option_name, f"must be a valid regular expression, got '{pattern}'") from None
    is_unmatched = table.frame[column].is_not_null() & ~matches.str.contains(ids.ID_PATTERN).fill_null(False)
    table.raise_on_invalid_row(is_unmatched, column, f"the first group of {option_name} finds no id in {{}}")
    return _with_columns(table, **{column: matches})


def _skip_attacks(table: ScoreTable) -> ScoreTable:
    """Skip the presentation attacks that the `attack` column or a `probe_id` of "attack" marks.

    They imitate the user, so they would skew the impostor statistics.
    """
    if "attack" in table:
        attack_type = pl.col("attack").cast(pl.String).str.strip_chars().str.to_lowercase()
        table = _skip_rows(table, ~attack_type.is_in(["", *NULL_VALUES]), "attacks")
    if "label" not in table:
        is_attack = pl.col("probe_id").cast(pl.String).str.to_lowercase() == "attack"
        table = _skip_rows(table, is_attack, "attacks")
    return table


def _add_genuine_column(table: ScoreTable) -> ScoreTable:
    """Derive `genuine` from `label`, skipping attacks, or else from `user_id == probe_id`."""
    if "label" not in table:
        table.raise_on_invalid_row(
            pl.col("probe_id").is_null(), "probe_id", "the probe's id is missing, and there is no label"
        )
        user_id = pl.col("user_id").cast(pl.String)
        probe_id = pl.col("probe_id").cast(pl.String)
        has_same_stem = user_id.str.strip_suffix(".0") == probe_id.str.strip_suffix(".0")
        table.raise_on_invalid_row(
            has_same_stem & (user_id != probe_id),
            "probe_id",
            "the two ids differ only by '.0'; write both as text",
        )
        return _with_columns(table, genuine=user_id == probe_id)
    label = pl.col("label")
    genuine_spellings, attack_spellings = labels.find_label_spellings(table)
    if attack_spellings:
        table = _skip_rows(table, label.is_in(attack_spellings), "attacks")
    is_genuine = pl.any_horizontal(pl.lit(False), *(label == spelling for spelling in genuine_spellings))
    return _with_columns(table, genuine=is_genuine)


def _parse_numeric_column(
    table: ScoreTable, column: str, options: FileOptions, *, allow_empty: bool
) -> ScoreTable:
    """Convert `column` to doubles. A failure to acquire or a missing measure becomes null.

    Raise `Invalid` for a non-numeric or out-of-range cell, and for an empty string unless `allow_empty`.
    """
    cell = pl.col(column)
    # Only a measure's column name has a colon, which the measure's name follows.
    measure_name = column.partition(":")[2]
    description = f"the measure {measure_name}" if measure_name else "the score"
    numbers = table.frame.select(cell.cast(pl.Float64, strict=False)).to_series()
    if table.frame[column].dtype == pl.String and (numbers.has_nulls() or options.decimal == "comma"):
        trimmed_cell = trim_cell(cell).str.replace("\N{MINUS SIGN}", "-").fill_null("")
        table = _with_columns(table, **{column: trimmed_cell})
        normalized_cell = _normalize_decimal_mark(table, column, description, options)
        numbers = table.frame.select(normalized_cell.cast(pl.Float64, strict=False)).to_series()
        null_values = [*NULL_VALUES, ""] if allow_empty else [*NULL_VALUES]
        is_null_value = table.frame[column].str.to_lowercase().is_in(null_values)
        remedy = "leave it empty if it is missing" if measure_name else "write NaN for a failure to acquire"
        table.raise_on_invalid_row(
            numbers.is_null() & ~is_null_value, column, f"{description} {{}} is not a number; {remedy}"
        )
    table = _with_columns(table, **{column: numbers.fill_nan(None)})
    table.raise_on_invalid_row(
        cell.abs() > limits.MAX_SCORE_MAGNITUDE,
        column,
        f"{description} must be finite, and at most {limits.MAX_SCORE_MAGNITUDE:g} in magnitude",
    )
    return table


def _normalize_decimal_mark(
    table: ScoreTable, column: str, description: str, options: FileOptions
) -> pl.Expr:
    """Return `column` with a decimal point and no thousands separators.

    Raise `Invalid` if its commas are ambiguous, or if it contradicts `options.decimal`. The message refers to
    the column as `description`.
    """
    cell = pl.col(column)
    has_comma = cell.str.contains(",", literal=True)
    has_point = cell.str.contains(".", literal=True)
    comma_cells = table.frame.filter(has_comma)[column]
    if options.decimal == "point":
        if comma_cells.str.contains(GROUPED_DIGITS_PATTERN).all():
            return cell.str.replace_all(r",(\d{3})\b", "$1")
        return cell
    comma_option = options.format_option("decimal", "comma")
    point_option = options.format_option("decimal", "point")
    if options.decimal == "comma":
        table.raise_on_invalid_row(
            has_point, column, f"{description} {{}} has a point, but {comma_option} was declared"
        )
    elif len(comma_cells):
        if table.frame.select(has_point.any()).item():
            table.raise_on_invalid_row(
                has_comma,
                column,
                f"{description} {{}} has a comma, and others have a point; "
                f"declare {point_option} if commas separate thousands",
            )
        if comma_cells.str.contains(AMBIGUOUS_COMMA_PATTERN).all():
            table.raise_on_invalid_row(
                has_comma,
                column,
                "the comma in {} may be a thousands separator or a decimal mark; "
                f"declare {comma_option} or {point_option}",
            )
    return cell.str.replace(",", ".", literal=True)
