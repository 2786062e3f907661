"""Detects a file whose rows are already stored under other batches, such as a matcher's own export."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import Connection
lazy from scipy import special

from scorenorm.data.numeric import IndexArray
from scorenorm.data.table import ScoreTable
from scorenorm.errors import Conflict
from scorenorm.formats import digests
from scorenorm.server.scores.score_source import DatabaseScoreSource
from scorenorm.server.systems.repository import System

# The stored scores of this many of the file's users are compared first, so that checking a new file is cheap.
SAMPLE_USER_COUNT = 16
# A new score is assumed to equal a stored one at least this often, so that only a majority is significant.
MIN_COLLISION_RATE = 0.5
SIGNIFICANCE_LEVEL = 1e-6


class Overlap(NamedTuple):
    """How the `row_count` rows of a file compare with the `stored_count` scores of the same users.

    `shared_count` rows have a stored score with the same user, label and value, first in `batch_id`. A new
    score would have one by chance at `collision_rate`.
    """

    row_count: int
    stored_count: int
    shared_count: int
    collision_rate: float
    batch_id: int

    @property
    def is_complete(self) -> bool:
        """Whether every row of the file is already stored."""
        return self.shared_count == self.row_count

    @property
    def is_significant(self) -> bool:
        """Whether P(X >= shared_count) < SIGNIFICANCE_LEVEL, for X ~ Binomial(row_count, collision_rate)."""
        p_value = special.bdtrc(self.shared_count - 1, self.row_count, self.collision_rate)
        return bool(p_value < SIGNIFICANCE_LEVEL)

    def require_complete(self) -> None:
        """Raise `Conflict` if some of the rows are new: storing the file would count the others twice."""
        if not self.is_complete:
            raise Conflict(
                "scores-partly-stored",
                f"{self.shared_count:,} of these {self.row_count:,} scores are already stored, and would "
                "count twice. Send only the new rows. Or re-enrol the file's users from it with "
                "replace=true (--replace).",
            )


def find_overlap(connection: Connection, matcher: System, table: ScoreTable) -> Overlap | None:
    """Return the overlap of `table` with the stored scores, if it is more than chance explains."""
    if not matcher.users:
        return None
    user_ids = table.encode_column("user_id")[0]
    sample_indices = np.arange(0, len(user_ids), math.ceil(len(user_ids) / SAMPLE_USER_COUNT))
    overlap = _compare_users(connection, matcher, table, sample_indices)
    if overlap.shared_count < overlap.collision_rate * overlap.row_count:
        return None
    if len(sample_indices) < len(user_ids):
        overlap = _compare_users(connection, matcher, table, np.arange(len(user_ids)))
    is_identical = overlap.is_complete and overlap.stored_count == overlap.row_count
    if digests.is_distinctive(table):
        return overlap if is_identical or overlap.is_significant else None
    # With few distinct values, the probes, sessions and trial ids have to be identical too.
    if is_identical and _compute_stored_digest(connection, matcher, user_ids) == digests.compute_digest(
        table
    ):
        return overlap
    return None


def _compare_users(
    connection: Connection, matcher: System, table: ScoreTable, user_indices: IndexArray
) -> Overlap:
    """Return the overlap for the users at the sorted `user_indices` of the table's user ids."""
    all_user_ids, row_user_indices = table.encode_column("user_id")
    user_ids = [all_user_ids[index] for index in user_indices.tolist()]
    rows = np.flatnonzero(np.isin(row_user_indices, user_indices, kind="table"))
    is_genuine = table.frame["genuine"].gather(rows).to_numpy()
    scores = table.frame["score"].gather(rows).to_numpy()
    file_hashes = np.sort(
        digests.hash_rows(user_ids, np.searchsorted(user_indices, row_user_indices[rows]), is_genuine, scores)
    )
    stored_count = 0
    shared_count = 0
    singleton_count = 0
    batch_ids = []
    source = DatabaseScoreSource.load(connection, matcher, user_ids)
    for chunk in source.iter_blocks(np.arange(len(user_ids))):
        distinct_indices, inverse_indices = np.unique(chunk.user_indices, return_inverse=True)
        chunk_user_ids = [user_ids[index] for index in distinct_indices.tolist()]
        row_hashes = digests.hash_rows(
            chunk_user_ids, inverse_indices, chunk.records["genuine"], chunk.records["score"]
        )
        hashes, first_rows, counts = np.unique(row_hashes, return_index=True, return_counts=True)
        file_counts = np.searchsorted(file_hashes, hashes, "right") - np.searchsorted(file_hashes, hashes)
        stored_count += len(row_hashes)
        shared_count += int(np.minimum(counts, file_counts).sum())
        singleton_count += int(np.count_nonzero(counts == 1))
        if file_counts.any():
            batch_ids.append(int(chunk.batch_ids[first_rows[file_counts > 0]].min()))
    # The Good-Turing estimate of the probability that the next value has been seen before.
    collision_rate = max(1 - singleton_count / max(stored_count, 1), MIN_COLLISION_RATE)
    return Overlap(len(rows), stored_count, shared_count, collision_rate, min(batch_ids, default=0))


def _compute_stored_digest(connection: Connection, matcher: System, user_ids: Sequence[str]) -> str:
    """Return the digest of the stored scores of `user_ids`, which equals that of their export."""
    frames = DatabaseScoreSource.load(connection, matcher, user_ids).read_frames()
    return digests.compute_digest(ScoreTable(pl.concat(frames), "row"))
