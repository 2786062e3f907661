"""Finds and clears the mentions of an erased user in other users' scores.

A mention is the session or trial id of one of their impostor scores. Those are often file names, which
identify the impostor.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import ColumnElement, Connection, func, select

from scorenorm.data.table import TEXT_COLUMNS
from scorenorm.server.db import bulk, tables
from scorenorm.server.scores import block_repository, probe_repository
from scorenorm.server.systems.repository import System

_BLOCKS = tables.packs.c
# Indices into a row of that table.
_TEXT_INDICES = [list(_BLOCKS.keys()).index(name) for name in ("sessions", "trials")]
_USER_ID_INDEX = list(_BLOCKS.keys()).index("user_id")
_RECORDS_INDEX = list(_BLOCKS.keys()).index("records")


class Subject(NamedTuple):
    """The user to erase from `matcher`. `probe_code` is the code of their id as a `probe_id`, if any."""

    matcher: System
    user_id: str
    probe_code: int | None

    @classmethod
    def from_user_id(cls, connection: Connection, matcher: System, user_id: str) -> Subject:
        """Return the subject for `user_id`, with their probe code in `matcher`."""
        return cls(matcher, user_id, probe_repository.find_codes(connection, matcher, [user_id]).get(user_id))


def iter_mentioning_users(
    connection: Connection, subject: Subject, group_size_bytes: int
) -> Iterator[list[str]]:
    """Yield the ids of users whose blocks mention `subject`, in groups of about `group_size_bytes`."""
    query = select(_BLOCKS.user_id, func.length(_BLOCKS.records)).where(
        _BLOCKS.matcher_id == subject.matcher.id, _build_candidate_filter(connection, subject)
    )
    block_sizes = pl.DataFrame(
        bulk.fetch_rows(connection, query, {}), {"user": pl.String, "size": pl.Int64}, orient="row"
    )
    # A row's overhead is about the cost of rewriting ten scores.
    row_overhead_bytes = 10 * block_repository.RECORD_DTYPE.itemsize
    user_sizes = block_sizes.group_by("user").agg((pl.col("size") + row_overhead_bytes).sum()).sort("user")
    groups = user_sizes.with_columns(group=pl.col("size").cum_sum() // group_size_bytes).partition_by("group")
    for group in groups:
        # This only drops the false positives of the SQL filter. Nothing is written.
        if rows := _build_anonymized_rows(connection, subject, group["user"].to_list()):
            yield sorted({row[_USER_ID_INDEX] for row in rows})


def clear_mentions(connection: Connection, subject: Subject, scope: Sequence[str] | int) -> bool:
    """Clear the mentions of `subject` in `scope`, and return whether there were any.

    `scope` is either user ids, for those users' score blocks, or a batch id, for all later batches.
    """
    rows = _build_anonymized_rows(connection, subject, scope)
    bulk.insert_rows(connection, tables.packs, list(zip(*rows, strict=True)), replace=True)
    return bool(rows)


def erase_from_frame(frame: pl.DataFrame, user_id: str) -> pl.DataFrame:
    """Return a score table's frame without the user's rows, and with their impostor rows anonymized."""
    probe_id, trial_id = (
        pl.col(name).cast(pl.String) if name in frame.columns else pl.lit(None, pl.String)
        for name in ("probe_id", "trial_id")
    )
    is_in_trial_id = ~pl.col("genuine") & trial_id.str.contains(_build_trial_pattern(user_id))
    is_subject_sample = pl.coalesce(probe_id == user_id, is_in_trial_id, False)
    text_columns = [name for name in TEXT_COLUMNS if name in frame.columns]
    return frame.filter(pl.col("user_id").cast(pl.String) != user_id).with_columns(
        pl.when(~is_subject_sample).then(name).alias(name) for name in text_columns
    )


def _build_trial_pattern(user_id: str) -> str:
    """Return a regular expression for the trial ids whose test recording belongs to `user_id`.

    A trial with no `probe_id` may have the names of two recordings as its id. In Kaldi, each name starts with
    its speaker's id.
    """
    return rf"^\S+ {pl.escape_regex(user_id)}([-_.]\S*)?$"


def _build_candidate_filter(connection: Connection, subject: Subject) -> ColumnElement[bool]:
    """Return a SQL condition that is true for every score block that mentions `subject`, and some others."""
    find_substring = func.instr if connection.dialect.name == "sqlite" else func.pg_catalog.position
    condition: ColumnElement[bool] = find_substring(_BLOCKS.trials, f" {subject.user_id}") > 0
    if subject.probe_code is not None:
        has_text = _BLOCKS.sessions.is_not(None) | _BLOCKS.trials.is_not(None)
        # The last two fields of an impostor record: `probe`, and a false `genuine`.
        record_suffix = np.array(subject.probe_code, "<i4").tobytes() + b"\0"
        condition |= has_text & (find_substring(_BLOCKS.records, record_suffix) > 0)
    return condition


def _build_anonymized_rows(
    connection: Connection, subject: Subject, scope: Sequence[str] | int
) -> list[list[Any]]:
    """Return the rows of the score blocks in `scope` that mention `subject`, with the mentions cleared."""
    query = select(tables.packs).where(_build_candidate_filter(connection, subject))
    if isinstance(scope, int):
        # With a filter on the blocks' matcher id, the planner might scan all of the matcher's blocks.
        batches = tables.batches.c
        batch_ids = connection.scalars(
            select(batches.id).where(batches.matcher_id == subject.matcher.id, batches.id > scope)
        )
        query = query.where(bulk.match_any(_BLOCKS.batch_id))
        rows = bulk.fetch_rows(connection, query, bulk.bind_values(batch_ids.all()))
    else:
        query = query.where(bulk.match_any(_BLOCKS.user_id, owner_column=_BLOCKS.matcher_id))
        rows = bulk.fetch_rows(connection, query, bulk.bind_values(scope, owner_id=subject.matcher.id))
    if not rows:
        return []

    score_counts = [len(row[_RECORDS_INDEX]) // block_repository.RECORD_DTYPE.itemsize for row in rows]
    records = np.frombuffer(b"".join([row[_RECORDS_INDEX] for row in rows]), block_repository.RECORD_DTYPE)
    sessions, trial_ids = (
        block_repository.split_texts([row[index] for row in rows], score_counts).replace("", None)
        for index in _TEXT_INDICES
    )
    is_in_trial_id = trial_ids.str.contains(_build_trial_pattern(subject.user_id)).fill_null(False).to_numpy()
    is_unknown_impostor = (records["probe"] < 0) & ~records["genuine"]
    is_subject_sample = (records["probe"] == subject.probe_code) | (is_in_trial_id & is_unknown_impostor)
    is_mention = is_subject_sample & (sessions.is_not_null() | trial_ids.is_not_null()).to_numpy()

    block_offsets = np.cumsum([0, *score_counts])
    record_order = np.arange(len(records))
    anonymized_columns = [
        block_repository.join_texts(column.set(pl.Series(is_mention), None), record_order, block_offsets)
        for column in (sessions, trial_ids)
    ]
    anonymized_rows = []
    for block_index in np.flatnonzero(np.add.reduceat(is_mention, block_offsets[:-1])).tolist():
        row = list(rows[block_index])
        for column_index, texts in zip(_TEXT_INDICES, anonymized_columns, strict=True):
            row[column_index] = texts[block_index]
        anonymized_rows.append(row)
    return anonymized_rows
