"""Reads the library's inputs: a path, a pandas or Polars data frame, or a dict of arrays."""

import functools
import operator
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, TypeIs

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from polars.exceptions import PolarsError

from scorenorm import limits
from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.numeric import FloatArray
from scorenorm.data.table import (
    ScoreTable,
    extract_measures,
    get_measure_column,
    get_score_columns,
    validate_measure_names,
)
from scorenorm.errors import make_field_error, prefix_errors
from scorenorm.formats import cells, files, sheets
from scorenorm.formats.columns import ColumnSpec

# An attempt's measures are clipped to this. It exceeds any value that can be registered, and cannot overflow.
MAX_MEASURE_MAGNITUDE = 1000 * limits.MAX_SCORE_MAGNITUDE


class DataFrameLike(Protocol):
    """The part of the pandas and Polars data frame interfaces that the library uses."""

    @property
    def columns(self) -> Any:
        """The column names."""

    def __getitem__(self, column: Any, /) -> Any: ...


type FilePath = str | os.PathLike[str]
type ScoreInput = FilePath | DataFrameLike | Mapping[str, ArrayLike]


def is_path(source: object) -> TypeIs[FilePath]:
    """Return whether `source` is a file path."""
    return isinstance(source, str | os.PathLike)


def get_source_name(source: object, default: str) -> str:
    """Return the path of `source` as a string, or `default` if it is not a path."""
    return os.fspath(source) if is_path(source) else default


def _load_file(path: FilePath) -> files.InputFile:
    return files.InputFile(Path(path).read_bytes(), os.fspath(path))


def read_scores(scores: Any, spec: ColumnSpec, trials: FilePath | None = None) -> ScoreTable:
    """Read `scores` into one table. `trials` is the path of the file that labels them.

    For a fusion, `scores` is either one table, or a mapping from each matcher's name to its scores.
    """
    if is_path(scores):
        return files.read_file(_load_file(scores), spec, trials_file=_load_file(trials) if trials else None)
    if _is_keyed_by_matcher(scores, spec.matchers):
        return _join_member_tables(read_member_scores(scores, spec, trials), spec.matchers)
    if trials:
        raise make_field_error("trials", "a trials file requires the scores to be a path too")
    header = _get_column_names(scores)
    if not header:
        raise make_field_error(
            "scores",
            "must be a path, or a pandas or Polars DataFrame or dict of arrays that has columns, "
            f"got {type(scores).__name__}",
        )
    indices = spec.require_columns([str(name) for name in header])
    with _translate_array_errors("scores"):
        frame = pl.DataFrame({column: _to_series(scores[header[index]]) for column, index in indices.items()})
        return cells.parse_cells(sheets.convert_to_cells(frame), spec)


def read_score_lists(genuine: Any, impostor: Any, spec: ColumnSpec) -> ScoreTable:
    """Read `genuine` and `impostor`, each a path or an array of scores, into one table without ids."""
    tables = []
    for label, scores in (("genuine", genuine), ("impostor", impostor)):
        if is_path(scores):
            tables.append(files.read_score_list(_load_file(scores), spec, label))
        else:
            with _translate_array_errors(label):
                cell_table = sheets.convert_to_cells(pl.DataFrame({"score": _to_series(scores)}))
                tables.append(cells.parse_single_label_cells(cell_table, spec, label))
    skipped_counts = Counter(tables[0].skipped) + Counter(tables[1].skipped)
    frame = pl.concat([table.frame for table in tables])
    return ScoreTable(frame, tables[0].position_unit, dict(skipped_counts))


def read_member_scores(scores: Any, spec: ColumnSpec, trials: FilePath | None = None) -> list[ScoreTable]:
    """Read `scores` into one table for each member of a fusion, or into a single table for a matcher."""
    matchers = spec.matchers
    if not matchers:
        return [read_scores(scores, spec, trials)]
    member_tables = []
    if _is_keyed_by_matcher(scores, matchers):
        if set(scores) != set(matchers):
            raise make_field_error(
                "scores", f"the keys must be exactly these matchers: {', '.join(matchers)}"
            )
        for index, name in enumerate(matchers):
            member_spec = ColumnSpec.from_options(spec.options, (), spec.measures[index : index + 1])
            with prefix_errors(name):
                member_tables.append(read_scores(scores[name], member_spec, trials))
        return member_tables

    table = read_scores(scores, spec, trials)
    score_columns = get_score_columns(matchers)
    # The row number becomes the trial id that aligns the members' scores.
    frame = table.frame.with_columns(trial_id=pl.col("position").cast(pl.String))
    common_frame = frame.drop(*score_columns, pl.selectors.starts_with("measure"))
    for index, column in enumerate(score_columns):
        member_frame = common_frame.with_columns(
            frame[column].alias("score"), *_rename_measures(frame, index, 0)
        )
        member_tables.append(replace(table, frame=member_frame.drop_nulls("score")))
    return member_tables


def parse_attempts(user_ids: Any, scores: Any, matchers: Sequence[str]) -> tuple[list[str], FloatArray]:
    """Return the attempts' user ids, parsed as in a file, and their scores.

    The scores have a row for each member and a column for each attempt. A missing score is NaN.
    """
    with _translate_array_errors("user_ids"):
        table = sheets.convert_to_cells(pl.DataFrame({"user_id": _to_series(user_ids)}))
        table = cells.clean_text_column(table, "user_id")
    table.raise_on_invalid_row(pl.col("user_id").is_null(), "user_id", "the user's id is missing")
    attempt_count = len(table.frame)
    column_names = _get_column_names(scores)
    if matchers:
        has_unknown_keys = isinstance(scores, Mapping) and not set(column_names) <= set(matchers)
        if not column_names or has_unknown_keys:
            raise make_field_error("scores", f"must be keyed by matcher: {', '.join(matchers)}")
        columns = [
            scores[name] if name in column_names else np.full(attempt_count, np.nan) for name in matchers
        ]
    elif column_names:
        raise make_field_error("scores", f"must be one array, got {type(scores).__name__}")
    else:
        columns = [scores]
    with _translate_array_errors("scores"):
        member_scores = np.array([_to_floats(column) for column in columns])
        member_scores = member_scores.reshape(len(columns), attempt_count)
    has_no_score = np.isnan(member_scores).all(axis=0)
    is_too_large = (np.abs(member_scores) > limits.MAX_SCORE_MAGNITUDE).any(axis=0)
    table.raise_on_invalid_row(
        pl.Series(has_no_score | is_too_large),
        "scores",
        f"its scores must be finite, and at most {limits.MAX_SCORE_MAGNITUDE:g} in magnitude",
    )
    return table.frame["user_id"].to_list(), member_scores


def parse_measures(
    measures: Any, member_settings: Sequence[MatcherSettings], matchers: Sequence[str], attempt_count: int
) -> list[dict[str, FloatArray]]:
    """Return each member's measures by name, as arrays of length `attempt_count`.

    A data frame's other columns are ignored, but a dict may hold only measures that the member declares.
    """
    if measures is None:
        return []
    if matchers and not (isinstance(measures, Mapping) and set(measures) <= set(matchers)):
        raise make_field_error("measures", f"must be a dict keyed by matcher: {', '.join(matchers)}")
    member_inputs = [measures.get(name, {}) for name in matchers] if matchers else [measures]
    member_measures = []
    for member_input, settings in zip(member_inputs, member_settings, strict=True):
        column_names = _get_column_names(member_input)
        if isinstance(member_input, Mapping):
            validate_measure_names(map(str, column_names), settings, "measures")
        elif not column_names:
            raise make_field_error(
                "measures",
                "must be a dict of arrays, or a DataFrame that has columns, "
                f"got {type(member_input).__name__}",
            )
        arrays = {}
        with _translate_array_errors("measures"):
            for name in settings.measures:
                if name in column_names:
                    values = _to_floats(member_input[name]).reshape(attempt_count)
                    arrays[name] = values.clip(-MAX_MEASURE_MAGNITUDE, MAX_MEASURE_MAGNITUDE)
        member_measures.append(arrays)
    return member_measures


def _rename_measures(frame: pl.DataFrame, source_member: int, target_member: int) -> list[pl.Series]:
    """Return the measure columns of `source_member` under the column names of `target_member`."""
    return [
        values.alias(get_measure_column(name, target_member))
        for name, values in extract_measures(frame, source_member).items()
    ]


def _to_floats(values: Any) -> FloatArray:
    return _to_series(values).cast(pl.Float64).fill_null(np.nan).to_numpy()


def _get_column_names(source: Any) -> list[Any]:
    """Return the keys of a mapping or the columns of an eager data frame, and otherwise an empty list."""
    if isinstance(source, Mapping):
        return list(source)
    return [] if isinstance(source, pl.LazyFrame) else list(getattr(source, "columns", ()))


def _is_keyed_by_matcher(scores: Any, matchers: Sequence[str]) -> bool:
    """Return whether a fusion's `scores` are a mapping of paths or tables, as opposed to one of arrays."""
    if not matchers or not isinstance(scores, Mapping):
        return False
    return any(is_path(value) or _get_column_names(value) for value in scores.values())


def _join_member_tables(tables: Sequence[ScoreTable], matchers: Sequence[str]) -> ScoreTable:
    """Return the full outer join of the members' tables on user id, label and trial id."""
    key_columns = ["user_id", "genuine", "trial_id"]
    optional_columns = ("probe_id", "session")
    member_frames = []
    members = zip(tables, matchers, get_score_columns(matchers), strict=True)
    for index, (table, matcher, score_column) in enumerate(members):
        trial_id = pl.col("trial_id") if "trial_id" in table.frame.columns else pl.lit(None)
        frame = table.frame.with_columns(pl.col("user_id").cast(pl.String), trial_id=trial_id.cast(pl.String))
        has_invalid_key = pl.col("trial_id").is_null() | pl.struct(key_columns).is_duplicated()
        with prefix_errors(matcher):
            replace(table, frame=frame).raise_on_invalid_row(
                has_invalid_key, "trial_id", "each trial needs a unique trial_id"
            )
        texts = [
            pl.col(name).cast(pl.String).alias(f"{name}_{index}")
            for name in optional_columns
            if name in table
        ]
        measures = _rename_measures(frame, 0, index)
        member_frames.append(
            frame.select(*key_columns, pl.col("score").alias(score_column), *measures, *texts)
        )
    frame = pl.concat(member_frames, how="align")
    for name in optional_columns:
        if member_columns := [column for column in frame.columns if column.startswith(name)]:
            frame = frame.with_columns(pl.coalesce(member_columns).alias(name)).drop(member_columns)
    return ScoreTable(frame.with_row_index("position"), "row", merge_skipped_counts(tables))


def merge_skipped_counts(tables: Sequence[ScoreTable]) -> dict[str, int]:
    """Return, for each reason, the largest number of rows that any of `tables` skipped."""
    return dict(functools.reduce(operator.or_, (Counter(table.skipped) for table in tables)))


@contextmanager
def _translate_array_errors(parameter: str) -> Iterator[None]:
    """Convert a NumPy or Polars conversion error to `Invalid` for `parameter`."""
    try:
        yield
    except PolarsError, TypeError, ValueError:
        raise make_field_error(
            parameter, "the arrays must be one-dimensional, hold text or numbers, and be equally long"
        ) from None


def _to_series(values: Any) -> pl.Series:
    """Convert `values` to a series. Arrays are copied, so that modifying them cannot change the model."""
    if isinstance(values, pl.Series):
        return pl.Series(values.to_numpy().copy()) if values.dtype.is_float() else values
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        array = values.astype(float).filled(np.nan) if np.ma.is_masked(values) else np.array(values, ndmin=1)
    elif hasattr(values, "isna"):
        # pandas marks missing text with NaN or NA.
        array = values.to_numpy(object, na_value=None)
    else:
        # A list can mix numbers and text.
        array = np.array(values, object, ndmin=1)
    if array.ndim > 1:
        raise ValueError(f"values must have 1 dimension, got {array.ndim}.")
    if array.dtype != object:
        return pl.Series(array)
    if not all(value is None or np.isscalar(value) for value in array[:1]):
        raise ValueError("values must be scalars.")
    # Only NaN differs from itself.
    return pl.Series([None if value != value else value for value in array.tolist()], strict=False)
