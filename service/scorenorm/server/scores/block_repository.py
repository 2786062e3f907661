"""Reads and writes score blocks. A block is a row of the `packs` table: one user's scores from one batch."""

import io
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sqlalchemy import Connection, bindparam, func, null, select

from scorenorm.data.numeric import FloatArray, IndexArray
from scorenorm.data.table import extract_measures
from scorenorm.server.db import bulk
from scorenorm.server.db.tables import packs
from scorenorm.server.systems.repository import System

# `probe` is a code from the probes table, or -1.
RECORD_DTYPE = np.dtype([("score", "<f8"), ("probe", "<i4"), ("genuine", "?")])
SCORES_PER_CHUNK = 500_000
_USER_FILTER = bulk.match_any(packs.c.user_id, owner_column=packs.c.matcher_id)
_text_executor = ThreadPoolExecutor(2)


class BlockScores(NamedTuple):
    """The unpacked scores of several blocks, with one item per score in each column.

    `user_indices` index the requested user ids. A missing text is empty, and a missing measure is NaN.
    """

    user_indices: IndexArray
    batch_ids: IndexArray
    records: NDArray[np.void]
    sessions: pl.Series
    trial_ids: pl.Series
    measures: dict[str, FloatArray]


class BlockKeys(NamedTuple):
    """The user and the batch of each score, as indices into `user_ids` and `batch_ids`."""

    user_ids: Sequence[str]
    user_indices: IndexArray
    batch_ids: IndexArray
    batch_indices: IndexArray


def insert_blocks(
    connection: Connection, matcher: System, keys: BlockKeys, frame: pl.DataFrame, probe_codes: IndexArray
) -> None:
    """Group the rows of `frame` by user and batch, and insert a block for each group.

    `frame` has `score` and `genuine`, and optionally `session`, `trial_id` and measure columns.
    """
    row_count = len(keys.user_indices)
    batch_count = len(keys.batch_ids)
    # Sorting keys with their row numbers attached is several times as fast as a stable argsort.
    pairs = np.empty(row_count, [("row", "<u4"), ("key", "<u4")])
    pairs["row"] = np.arange(row_count, dtype=np.uint32)
    pairs["key"] = keys.user_indices * batch_count + keys.batch_indices
    pairs.view("<u8").sort()
    order = np.ascontiguousarray(pairs["row"])
    sorted_keys = pairs["key"]
    offsets = np.concatenate([[0], np.flatnonzero(sorted_keys[1:] != sorted_keys[:-1]) + 1, [row_count]])
    block_user_indices, block_batch_indices = np.divmod(sorted_keys[offsets[:-1]], batch_count)
    block_count = len(block_user_indices)

    # Reordering is limited by memory latency, so the texts are reordered in parallel with the records.
    text_futures = [
        _text_executor.submit(join_texts, frame[name], order, offsets) if name in frame.columns else None
        for name in ("session", "trial_id")
    ]
    null_column: Sequence[str | None] = [None] * block_count
    records = np.empty(row_count, RECORD_DTYPE)
    records["score"] = frame["score"].to_numpy()
    records["genuine"] = frame["genuine"].to_numpy()
    records["probe"] = probe_codes
    measures = {name: values.to_numpy() for name, values in extract_measures(frame).items() if values.count()}
    columns: list[Sequence[Any]] = [
        [matcher.id] * block_count,
        [keys.user_ids[index] for index in block_user_indices.tolist()],
        keys.batch_ids[block_batch_indices].tolist(),
        _pack_rows(records, order, offsets),
        *(future.result() if future else null_column for future in text_futures),
        [" ".join(measures) or None] * block_count,
        _pack_rows(_stack_measures(measures), order, offsets) if measures else null_column,
    ]
    bulk.insert_rows(connection, packs, columns)


def read_scores(
    connection: Connection,
    matcher: System,
    user_ids: Sequence[str],
    score_counts: FloatArray,
    *,
    include_sessions: bool = False,
    include_trial_ids: bool = False,
    measure_names: Sequence[str] = (),
    min_batch_id: int = 0,
) -> Iterator[BlockScores]:
    """Yield the scores of `user_ids` in chunks of about `SCORES_PER_CHUNK`, never splitting a user.

    `score_counts` estimates each user's number of scores.
    """
    # The constant added for each user limits a chunk to `MAX_ROWS_PER_STATEMENT` users.
    chunk_indices = (
        np.cumsum(score_counts + SCORES_PER_CHUNK / bulk.MAX_ROWS_PER_STATEMENT) // SCORES_PER_CHUNK
    )
    offsets = np.flatnonzero(np.diff(chunk_indices, prepend=-1, append=np.inf)).tolist()
    text_columns = (
        packs.c.sessions if include_sessions else null(),
        packs.c.trials if include_trial_ids else null(),
    )
    measure_columns = (packs.c.measure_names, packs.c.measures) if measure_names else ()
    for start, end in itertools.pairwise(offsets):
        query = select(packs.c.user_id, packs.c.records, *text_columns, packs.c.batch_id, *measure_columns)
        query = query.where(_USER_FILTER)
        if min_batch_id:
            # Adding 0 keeps the query planner from using the index on `batch_id`.
            query = query.where(packs.c.batch_id + 0 >= min_batch_id)
        rows = bulk.fetch_rows(
            connection,
            query.order_by(packs.c.user_id, packs.c.batch_id),
            bulk.bind_values(user_ids[start:end], owner_id=matcher.id),
        )
        user_indices, records = unpack_records(rows, user_ids[start:end])
        block_sizes = _get_block_sizes(rows)
        yield BlockScores(
            start + user_indices,
            np.repeat(np.array([row[4] for row in rows], np.int64), block_sizes),
            records,
            split_texts([row[2] for row in rows], block_sizes),
            split_texts([row[3] for row in rows], block_sizes),
            _unpack_measures([row[5:] for row in rows], block_sizes, measure_names) if measure_names else {},
        )


def unpack_records(
    rows: Sequence[tuple[Any, ...]], user_ids: Sequence[str]
) -> tuple[IndexArray, NDArray[np.void]]:
    """Return each score's index in `user_ids` and its record, from `(user_id, records, ...)` rows."""
    index_by_user_id = {user_id: index for index, user_id in enumerate(user_ids)}
    block_user_indices = np.array([index_by_user_id[row[0]] for row in rows], np.int64)
    user_indices = np.repeat(block_user_indices, _get_block_sizes(rows))
    return user_indices, np.frombuffer(b"".join([row[1] for row in rows]), RECORD_DTYPE)


def _get_block_sizes(rows: Sequence[tuple[Any, ...]]) -> list[int]:
    """Return the number of scores in each `(user_id, records, ...)` row."""
    return [len(row[1]) // RECORD_DTYPE.itemsize for row in rows]


def delete_user_blocks(connection: Connection, matcher: System, user_ids: Sequence[str]) -> Counter[int]:
    """Delete the blocks of `user_ids`, and return the number of deleted scores by batch id."""
    deleted_counts: Counter[int] = Counter()
    for chunk in bulk.iter_chunks(user_ids):
        statement = (
            packs.delete().where(_USER_FILTER).returning(packs.c.batch_id, func.length(packs.c.records))
        )
        for batch_id, byte_count in connection.execute(
            statement, bulk.bind_values(chunk, owner_id=matcher.id)
        ):
            deleted_counts[batch_id] += byte_count // RECORD_DTYPE.itemsize
    return deleted_counts


def delete_batch_blocks(connection: Connection, batch_ids: Sequence[int]) -> list[str]:
    """Delete the blocks of `batch_ids`, and return the sorted ids of their users."""
    statement = packs.delete().where(bulk.match_any(packs.c.batch_id)).returning(packs.c.user_id)
    return sorted(set(connection.scalars(statement, bulk.bind_values(batch_ids))))


def delete_scores(
    connection: Connection,
    matcher: System,
    user_ids: Sequence[str],
    scores: BlockScores,
    row_indices: IndexArray,
) -> Counter[int]:
    """Delete the `scores` at `row_indices`, and return the number of deleted scores by batch id.

    The affected blocks are rewritten from `scores`, which must include sessions, trial ids and measures.
    """
    row_count = len(scores.user_indices)
    starts = np.flatnonzero(np.diff(scores.user_indices, prepend=-1) | np.diff(scores.batch_ids, prepend=-1))
    offsets = np.r_[starts, row_count]
    is_remaining = np.ones(row_count, bool)
    is_remaining[row_indices] = False
    text_columns = [np.array(column.to_list(), object) for column in (scores.sessions, scores.trial_ids)]
    old_block_keys = []
    new_blocks = []
    for block_index in np.unique(np.searchsorted(starts, row_indices, "right") - 1):
        start, end = offsets[block_index : block_index + 2]
        user_id = user_ids[scores.user_indices[start]]
        batch_id = int(scores.batch_ids[start])
        old_block_keys.append({"user": user_id, "batch": batch_id})
        remaining_rows = start + np.flatnonzero(is_remaining[start:end])
        if not len(remaining_rows):
            continue
        records = scores.records[remaining_rows].tobytes()
        texts = [
            "\n".join(column[remaining_rows]) if any(column[remaining_rows]) else None
            for column in text_columns
        ]
        measures = {
            name: values[remaining_rows]
            for name, values in scores.measures.items()
            if not np.isnan(values[remaining_rows]).all()
        }
        measure_names = " ".join(measures) if measures else None
        measure_values = _stack_measures(measures).tobytes() if measures else None
        new_blocks.append((matcher.id, user_id, batch_id, records, *texts, measure_names, measure_values))
    if old_block_keys:
        statement = packs.delete().where(
            packs.c.matcher_id == matcher.id,
            packs.c.user_id == bindparam("user"),
            packs.c.batch_id == bindparam("batch"),
        )
        connection.execute(statement, old_block_keys)
        bulk.insert_rows(connection, packs, list(zip(*new_blocks, strict=True)))
    return Counter(scores.batch_ids[row_indices].tolist())


def count_scores_by_batch(connection: Connection, matcher: System) -> dict[int, int]:
    """Return the number of scores in the matcher's blocks, by batch id."""
    query = select(packs.c.batch_id, func.sum(func.length(packs.c.records))).where(
        packs.c.matcher_id == matcher.id
    )
    rows = connection.execute(query.group_by(packs.c.batch_id))
    return {batch_id: int(byte_count) // RECORD_DTYPE.itemsize for batch_id, byte_count in rows}


def count_scores_by_user(connection: Connection, batch_ids: Sequence[int]) -> dict[str, int]:
    """Return the number of scores in `batch_ids`, by user id."""
    query = select(packs.c.user_id, func.sum(func.length(packs.c.records))).where(
        bulk.match_any(packs.c.batch_id)
    )
    rows = bulk.fetch_rows(connection, query.group_by(packs.c.user_id), bulk.bind_values(batch_ids))
    return {user_id: int(byte_count) // RECORD_DTYPE.itemsize for user_id, byte_count in rows}


def list_measure_names(connection: Connection, matcher: System) -> set[str]:
    """Return the names of the measures that the matcher's blocks store."""
    query = select(packs.c.measure_names).where(packs.c.matcher_id == matcher.id).distinct()
    return {name for names in connection.scalars(query) if names for name in names.split()}


def list_user_ids(connection: Connection, matcher: System) -> list[str]:
    """Return the ids of the users who have a block, in no particular order."""
    query = select(packs.c.user_id).where(packs.c.matcher_id == matcher.id).distinct()
    return list(connection.scalars(query))


def _pack_rows(rows: NDArray[Any], order: IndexArray, offsets: IndexArray) -> list[bytes]:
    """Return the bytes of each block. Block `i` has the rows `order[offsets[i] : offsets[i + 1]]`."""
    row_bytes = rows.view(np.uint8).reshape(len(rows), -1)
    buffer = row_bytes.take(order, axis=0).ravel().data
    byte_offsets = (offsets * row_bytes.shape[1]).tolist()
    return [bytes(buffer[start:end]) for start, end in itertools.pairwise(byte_offsets)]


def _stack_measures(measures: Mapping[str, FloatArray]) -> FloatArray:
    """Return a little-endian matrix with a row for each score and a column for each measure."""
    return np.ascontiguousarray(np.column_stack(list(measures.values())), "<f8")


def _unpack_measures(
    blocks: Sequence[tuple[Any, ...]], block_sizes: list[int], measure_names: Sequence[str]
) -> dict[str, FloatArray]:
    """Return an array for each of `measure_names`, from each block's `(measure_names, measures)` columns.

    Each block lists its own names, because a matcher can gain measures or reorder them.
    """
    measures = {name: np.full(sum(block_sizes), np.nan) for name in measure_names}
    for layout in {names for names, _ in blocks if names}:
        has_layout = np.repeat([names == layout for names, _ in blocks], block_sizes)
        values = np.frombuffer(b"".join([data for names, data in blocks if names == layout]), "<f8")
        for name, column in zip(layout.split(), values.reshape(int(has_layout.sum()), -1).T, strict=True):
            measures[name][has_layout] = column
    return measures


def join_texts(texts: pl.Series, order: IndexArray, offsets: IndexArray) -> Sequence[str | None]:
    """Return each block's `texts` joined by newlines, or None for a block that has no text.

    Block `i` has the rows `order[offsets[i] : offsets[i + 1]]`. No text contains a control character.
    """
    if texts.null_count() == len(texts):
        return [None] * (len(offsets) - 1)
    file = io.BytesIO()
    texts.gather(order).to_frame().write_csv(file, include_header=False, quote_style="never")
    content = file.getvalue()
    line_starts = np.concatenate([[0], np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n")) + 1])
    blocks = (content[start : end - 1] for start, end in itertools.pairwise(line_starts[offsets].tolist()))
    return [block.decode() if block.strip(b"\n") else None for block in blocks]


def split_texts(block_texts: list[str | None], block_sizes: list[int]) -> pl.Series:
    """Reverse `join_texts`: return one text for each score, which is empty if it is missing."""
    if not any(block_texts):
        return pl.repeat("", sum(block_sizes), dtype=pl.String, eager=True)
    content = "\n".join(
        [text or "\n" * (size - 1) for text, size in zip(block_texts, block_sizes, strict=True)]
    )
    lines: pl.Series = pl.Series([content]).str.split("\n")[0]
    return lines
