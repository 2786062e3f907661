"""A table of labelled scores from any input format, and the validation that all formats share."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from scorenorm import limits
from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.numeric import FloatArray, IndexArray
from scorenorm.data.statistics import compute_stride
from scorenorm.data.trials import UNKNOWN_SOURCE, Trials
from scorenorm.errors import Invalid, make_field_error
from scorenorm.options import Direction

TEXT_COLUMNS = ("probe_id", "session", "trial_id")
ID_COLUMNS = ("user_id", *TEXT_COLUMNS)
# Marks the scores in an export that were stored before the matcher's range was narrowed.
OUTSIDE_RANGE_COLUMN = "outside_score_range"
# Scores per label from which the direction is inferred.
DIRECTION_SAMPLE_SIZE = 100_000
# Error messages truncate a cell to this many characters.
MAX_QUOTED_CELL_LENGTH = 40


def get_score_columns(matchers: Sequence[str]) -> tuple[str, ...]:
    """Return a score column name for each of a fusion's `matchers`, or just "score" if there are none.

    A fusion's column is null where its matcher gave no score.
    """
    if not matchers:
        return ("score",)
    return tuple(f"score_{index}" for index in range(len(matchers)))


def get_measure_column(name: str, member: int = 0) -> str:
    """Return the column name for the measure `name` of the member at index `member`."""
    return f"measure_{member}:{name}"


def validate_measure_names(names: Iterable[str], settings: MatcherSettings, field: str) -> None:
    """Raise `Invalid` for `field` if the matcher doesn't declare one of `names`.

    Otherwise, a misspelt measure would be treated as missing.
    """
    for name in names:
        if name not in settings.measures:
            hint = "it declares none"
            if settings.measures:
                hint = f"its measures are {', '.join(settings.measures)}"
            raise make_field_error(
                field, f"the matcher has no measure '{name[: limits.MAX_NAME_LENGTH]}'; {hint}"
            )


def extract_measures(frame: pl.DataFrame, member: int = 0) -> dict[str, pl.Series]:
    """Return the measure columns of the member at index `member`, by measure name."""
    prefix = get_measure_column("", member)
    return {column.name.removeprefix(prefix): column for column in frame if column.name.startswith(prefix)}


@dataclass(frozen=True)
class ScoreTable:
    """Labelled raw scores, each with its position in the input.

    `frame` has the columns `position`, `user_id` and `genuine`, the score columns, and optionally
    `TEXT_COLUMNS` and measure columns. `position` is the row or line number, as `position_unit` says. Ids are
    strings from JSON and categorical from a file. Scores that are only evaluated may have a `group`, or lack
    `user_id`. `skipped` counts the skipped rows by reason.

    A file's table holds text cells until formats/cells.py has parsed them.
    """

    frame: pl.DataFrame
    position_unit: Literal["row", "line"]
    skipped: dict[str, int] = field(default_factory=dict)
    _encoding_cache: dict[str, tuple[list[str], IndexArray]] = field(default_factory=dict, init=False)

    def __contains__(self, column: str) -> bool:
        return column in self.frame.columns

    @property
    def scores(self) -> FloatArray:
        """The scores as an array with a row for each score column, and NaN for null."""
        score_columns = sorted(name for name in self.frame.columns if name.startswith("score"))
        return self.frame.select(score_columns).to_numpy().T

    @cached_property
    def likely_direction(self) -> Direction:
        """The direction that the labels' median scores imply, or "higher" if a label has no scores."""
        frame = self.frame.select("genuine", "score")

        def sample_scores(is_genuine: bool) -> FloatArray:
            scores = frame.filter(pl.col("genuine") == is_genuine)["score"]
            return scores.gather_every(compute_stride(len(scores), DIRECTION_SAMPLE_SIZE)).to_numpy()

        genuine = sample_scores(is_genuine=True)
        impostor = sample_scores(is_genuine=False)
        if len(genuine) and len(impostor) and np.median(genuine) < np.median(impostor):
            return "lower"
        return "higher"

    def get_measures(self, member: int = 0) -> dict[str, FloatArray]:
        """Return the measures of the member at index `member` by name, with NaN for null."""
        return {name: values.to_numpy() for name, values in extract_measures(self.frame, member).items()}

    def list_missing_measures(self, measures: Iterable[str]) -> list[str]:
        """Return the names in `measures` that have no column."""
        return [name for name in measures if get_measure_column(name) not in self]

    def require_measures(self, measures: Iterable[str]) -> None:
        """Raise `Invalid` unless each name in `measures` has a column."""
        if missing_names := self.list_missing_measures(measures):
            raise make_field_error("measures", f"there is no column named {', '.join(missing_names)}")

    def to_trials(self, score: FloatArray) -> Trials:
        """Return the table's rows as trials whose scores are `score`."""
        return self._unscored_trials.with_scores(score)

    @cached_property
    def _unscored_trials(self) -> Trials:
        user_ids, user = self.encode_column("user_id")
        genuine = self.frame["genuine"].to_numpy()
        source = np.full(len(user), UNKNOWN_SOURCE, np.int32)
        for column, label_mask in (("session", genuine), ("probe_id", ~genuine)):
            values, codes = self.encode_column(column)
            if values:
                np.copyto(source, codes, where=label_mask & (codes < len(values)), casting="unsafe")
        return Trials(user, genuine, np.broadcast_to(0.0, len(user)), source, len(user_ids) or 1)

    def raise_on_invalid_row(self, is_invalid: pl.Expr | pl.Series, column: str, problem: str) -> None:
        """Raise `Invalid` for the first row for which `is_invalid` is true, if there is one.

        In the message `problem`, `{}` is replaced by the row's cell in `column`, and `{name}` by its cell in
        the column `name`.
        """
        invalid_rows = self.frame.select(is_invalid).to_series().arg_true()
        if not len(invalid_rows):
            return
        row = self.frame.row(invalid_rows[0], named=True)

        def quote_cell(placeholder: re.Match[str]) -> str:
            cell = row.get(placeholder[1] or column) or ""
            return repr(str(cell)[:MAX_QUOTED_CELL_LENGTH])

        message = re.sub(r"\{(\w*)\}", quote_cell, problem)
        detail = f"{self.position_unit.capitalize()} {row['position']}: {message}."
        if len(invalid_rows) > 1:
            detail += f" ({len(invalid_rows) - 1:,} more are like it.)"
        location = {self.position_unit: row["position"], "field": column.rpartition(":")[2]}
        raise Invalid("invalid-score", detail, location)

    def validate_probe_ids(self) -> ScoreTable:
        """Return the table, or raise `Invalid` if a row's `probe_id` contradicts its label."""
        if "probe_id" in self:
            self.raise_on_invalid_row(
                pl.col("genuine") & (pl.col("probe_id") != pl.col("user_id")),
                "probe_id",
                "the score is genuine, but its `probe_id` is not the user's id; "
                "the `probe_id` is the person who presented the sample",
            )
            self.raise_on_invalid_row(
                ~pl.col("genuine") & (pl.col("probe_id") == pl.col("user_id")),
                "probe_id",
                "the score is an impostor's, but its `probe_id` is the user's own; check the label, "
                "and leave users out of their own cohort",
            )
        return self

    def validate_for_matcher(self, settings: MatcherSettings) -> None:
        """Raise `Invalid` for an undeclared measure, or for a score outside the matcher's bounds."""
        validate_measure_names(extract_measures(self.frame), settings, "measures")
        low, high = settings.bounds
        if low > -limits.MAX_SCORE_MAGNITUDE or high < limits.MAX_SCORE_MAGNITUDE:
            problem = (
                f"the score is outside {low:g} to {high:g}, "
                "the matcher's `score_range` or its transform's domain"
            )
            is_valid = pl.col("score").is_between(*settings.tolerant_bounds)
            if OUTSIDE_RANGE_COLUMN in self:
                without_range = MatcherSettings(direction=settings.direction, transform=settings.transform)
                is_in_domain = pl.col("score").is_between(*without_range.tolerant_bounds)
                is_valid |= pl.col(OUTSIDE_RANGE_COLUMN).fill_null(False) & is_in_domain
            self.raise_on_invalid_row(~is_valid, "score", problem)

    def encode_column(self, column: str) -> tuple[list[str], IndexArray]:
        """Return the column's sorted distinct values, and each row's index among them.

        A null has the index `len(values)`. A missing column counts as all null.
        """
        if column not in self._encoding_cache:
            if column in self:
                self._encoding_cache[column] = self._encode_cells(self.frame[column])
            else:
                self._encoding_cache[column] = [], np.zeros(len(self.frame), np.uint32)
        return self._encoding_cache[column]

    def get_user_indices(self, user_ids: Sequence[str]) -> IndexArray:
        """Return each row's index in `user_ids`, which must be sorted and include the table's users."""
        table_user_ids, user_codes = self.encode_column("user_id")
        sorted_ids = pl.Series(user_ids, dtype=pl.String)
        index_by_code: IndexArray = sorted_ids.search_sorted(pl.Series(table_user_ids)).to_numpy()
        return index_by_code[user_codes]

    @staticmethod
    def _encode_cells(cells: pl.Series) -> tuple[list[str], IndexArray]:
        if cells.dtype == pl.String:
            texts = cells.to_list()
            values = sorted(set(texts) - {None})
            index_by_value = {value: index for index, value in enumerate([*values, None])}
            return values, np.array([index_by_value[text] for text in texts], np.uint32)
        categories = cells.unique().drop_nulls().sort()
        physical_codes = categories.to_physical().to_numpy()
        null_code = physical_codes.max(initial=0) + 1
        index_by_code = np.full(null_code + 1, len(categories), np.uint32)
        index_by_code[physical_codes] = np.arange(len(categories))
        return categories.to_list(), index_by_code[cells.to_physical().fill_null(int(null_code)).to_numpy()]
