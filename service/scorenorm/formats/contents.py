"""Summarizes what a score file contains, and notes what looks wrong in it."""

from collections.abc import Sequence

import polars as pl

from scorenorm.data.table import ScoreTable
from scorenorm.formats.options import FileOptions
from scorenorm.formats.subject_ids import RECORDING_PATTERN
from scorenorm.schemas.scores import Contents

# With fewer users than this, one score per user can be intentional.
MIN_SINGLE_SCORE_USERS = 5


def summarize_contents(table: ScoreTable, options: FileOptions | None) -> Contents:
    """Return the counts of users and scores, so that the sender can check how the input was parsed.

    For a file, which has `options`, add a note if the user ids seem to name recordings.
    """
    user_ids, _ = table.encode_column("user_id")
    genuine_count = int(table.frame["genuine"].sum())
    notes = []
    if options and user_ids:
        has_one_score_per_user = len(user_ids) == len(table.frame) >= MIN_SINGLE_SCORE_USERS
        if has_one_score_per_user or pl.Series(user_ids[:100]).str.contains(RECORDING_PATTERN).all():
            symptom = "Each user has one score" if has_one_score_per_user else "The ids look like file names"
            notes.append(
                f"{symptom}, such as {user_ids[0][:40]!r}, so there may be a user for each recording. "
                f"If the names say whose they are, give an {options.format_option('id_pattern')} "
                "that picks out the person."
            )
    return _build_contents(len(user_ids), genuine_count, len(table.frame), table.skipped, notes)


def summarize_batches(table: ScoreTable, batch_slices: Sequence[slice]) -> list[Contents]:
    """Return the counts for each slice of a table that was read from several small JSON bodies.

    It slices lists, because a data frame for each body would cost more than storing the body.
    """
    user_indices = table.encode_column("user_id")[1].tolist()
    is_genuine = table.frame["genuine"].to_list()
    return [
        _build_contents(len(set(user_indices[rows])), sum(is_genuine[rows]), len(user_indices[rows]), {}, [])
        for rows in batch_slices
    ]


def _build_contents(
    user_count: int, genuine_count: int, score_count: int, skipped_counts: dict[str, int], notes: list[str]
) -> Contents:
    return {
        "users": user_count,
        "genuine_scores": genuine_count,
        "impostor_scores": score_count - genuine_count,
        "skipped": skipped_counts,
        "notes": notes,
    }
