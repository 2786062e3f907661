"""Joins scores to the trials file that labels them, which NIST calls the key."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from scorenorm.data.table import ScoreTable
from scorenorm.errors import prefix_errors
from scorenorm.formats import cells, labels
from scorenorm.formats.columns import ColumnSpec, normalize_header
from scorenorm.formats.options import FileOptions
from scorenorm.formats.sheets import Sheet, make_unreadable_error

# Starts the names of the temporary columns that two files are joined on.
_JOIN_COLUMN_PREFIX = "on_"


def join_trial_list(
    score_sheet: Sheet, trial_sheet: Sheet, spec: ColumnSpec, score_file_name: str, trials_file_name: str
) -> ScoreTable:
    """Join the two sheets on their common columns, adding the other columns of `trial_sheet` to the scores.

    Labels come only from `trial_sheet`, and scores only from `score_sheet`. An error message starts with the
    name of the file that it is about.
    """
    score_header = _mask_header(score_sheet.header, spec.headers["label"])
    trial_header = _mask_header(trial_sheet.header, spec.headers["score"])
    common_names = [name for name in dict.fromkeys(score_header) if name and name in trial_header]
    name_by_join_column = {f"{_JOIN_COLUMN_PREFIX}{index}": name for index, name in enumerate(common_names)}
    join_columns = list(name_by_join_column)

    def find_join_indices(header: list[str]) -> dict[str, int]:
        return {column: header.index(name) for column, name in name_by_join_column.items()}

    with prefix_errors(score_file_name):
        if not common_names:
            raise make_unreadable_error(
                "No column is in the trials file too: "
                f"this file has {', '.join(filter(None, score_header))[:200]}, "
                f"and the trials file has {', '.join(filter(None, trial_header))[:200]}. "
                "Give corresponding columns the same name."
            )
        joined_header = score_header + ["" if name in score_header else name for name in trial_header]
        indices = spec.require_columns(joined_header)
        score_indices = {column: index for column, index in indices.items() if index < len(score_header)}
        scores = score_sheet.read(score_indices | find_join_indices(score_header))
    with prefix_errors(trials_file_name):
        trial_indices = {
            column: index - len(score_header)
            for column, index in indices.items()
            if column not in score_indices
        }
        if "label" not in trial_indices:
            raise make_unreadable_error("The trials file has no column named label.")
        trials = trial_sheet.read(trial_indices | find_join_indices(trial_header))
    if set(common_names) != {"enroll", "test"}:
        with prefix_errors(score_file_name):
            _reject_ambiguous_join(scores, join_columns, common_names)
    with prefix_errors(trials_file_name):
        unique_trials = _deduplicate_trials(trials, join_columns)
    with prefix_errors(score_file_name):
        return _join_labels(scores, unique_trials, join_columns, spec.options)


def _mask_header(header: Sequence[str], ignored_names: Sequence[str]) -> list[str]:
    """Return the normalized `header`, with an empty string for each of `ignored_names`."""
    return ["" if name in ignored_names else name for name in map(normalize_header, header)]


def _reject_ambiguous_join(
    scores: ScoreTable, join_columns: Sequence[str], common_names: Sequence[str]
) -> None:
    """Raise `Invalid` if different scores are equal in `join_columns`, and so would get one trial's label."""
    score = pl.struct(pl.selectors.starts_with("score"))
    scores.raise_on_invalid_row(
        score != score.first().over(join_columns),
        "format",
        f"the trials file shares only {', '.join(common_names)[:200]}, and an earlier score has the same "
        "values there; give the same names in both files to all the columns that identify a trial",
    )


def join_appended_trial_list(
    table: ScoreTable, trial_list_labels: Sequence[str], options: FileOptions
) -> ScoreTable:
    """Split a concatenation of a score file and its trials file, and join the two.

    A row belongs to the trials file if its `score` cell is one of `trial_list_labels`.
    """
    join_columns = ["enroll", "test"]
    is_trial = pl.col("score").str.to_lowercase().is_in(trial_list_labels).fill_null(False)
    scores = replace(table, frame=table.frame.filter(~is_trial))
    trial_frame = table.frame.filter(is_trial).select("position", *join_columns, label="score")
    trials = ScoreTable(trial_frame, table.position_unit)
    unscored_frame = trial_frame.join(scores.frame, join_columns, how="anti", maintain_order="left")
    replace(trials, frame=unscored_frame).raise_on_invalid_row(
        pl.struct(join_columns).is_duplicated() & pl.col("label").is_in(["0", "1"]),
        "label",
        "{} may be this pair's score or its label; "
        f"give the trials file with {options.format_option('trials')}",
    )
    return _join_labels(scores, _deduplicate_trials(trials, join_columns), join_columns, options)


def _normalize_join_columns(table: ScoreTable, join_columns: Sequence[str]) -> ScoreTable:
    """Drop blank rows, trim the cells of `join_columns`, and replace their nulls by empty strings."""
    table = cells.drop_blank_rows(table, join_columns[0])
    return replace(table, frame=table.frame.with_columns(cells.trim_cell(pl.col(join_columns)).fill_null("")))


def _deduplicate_trials(trials: ScoreTable, join_columns: Sequence[str]) -> pl.DataFrame:
    """Return one row per trial. Raise `Invalid` if a trial is listed with both labels."""
    trials = _normalize_join_columns(trials, join_columns)
    genuine_spellings, _ = labels.find_label_spellings(trials)
    frame = trials.frame
    if frame.select(pl.struct(join_columns).n_unique()).item() < len(frame):
        is_genuine = pl.col("label").cast(pl.String).is_in(genuine_spellings)
        trials.raise_on_invalid_row(
            is_genuine != is_genuine.first().over(join_columns),
            "label",
            "this trial is listed with both labels",
        )
        frame = frame.unique(join_columns, keep="first")
    return frame.drop("position")


def _join_labels(
    scores: ScoreTable, trials: pl.DataFrame, join_columns: Sequence[str], options: FileOptions
) -> ScoreTable:
    """Left-join `scores` to `trials`. Reject unlabelled scores, and count unscored trials as skipped."""
    scores = _normalize_join_columns(scores, join_columns)
    frame = scores.frame.join(trials.with_row_index("trial"), join_columns, "left", maintain_order="left")
    if trials.is_empty():
        message = f"this score has no label; give its trials file with {options.format_option('trials')}"
    else:
        message = "the trials file doesn't list this trial of {}"
    replace(scores, frame=frame).raise_on_invalid_row(pl.col("trial").is_null(), join_columns[0], message)
    skipped_counts = dict(scores.skipped)
    if unscored_count := len(trials) - frame["trial"].n_unique():
        skipped_counts["unscored"] = unscored_count
    temporary_columns = [name for name in join_columns if name.startswith(_JOIN_COLUMN_PREFIX)]
    return ScoreTable(frame.drop("trial", *temporary_columns), scores.position_unit, skipped_counts)
