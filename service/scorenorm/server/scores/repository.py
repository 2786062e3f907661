"""Reads and writes the `batches` table. A batch is a set of scores that were registered together."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, case, func, select

from scorenorm.schemas.scores import Batch
from scorenorm.server.db import bulk
from scorenorm.server.db.tables import batches
from scorenorm.server.db.timestamps import format_timestamp
from scorenorm.server.systems.repository import System


class BatchOrigin(NamedTuple):
    """The upload and the part that a batch was sent as, and its digests. The fields are named as the columns.

    `digest` covers the batch's scores. If the batch is a file or a part of one, `whole` is the file's digest.
    """

    upload: str | None = None
    part: int | None = None
    parts: int | None = None
    digest: str | None = None
    whole: str | None = None

    @property
    def part_number(self) -> int:
        """`part`, or 1 for a batch that is not in an upload."""
        return self.part or 1

    @property
    def part_count(self) -> int:
        """`parts`, or 1 for a batch that is not in an upload."""
        return self.parts or 1


class BatchRecord(NamedTuple):
    """A batch, with the number of scores that it was registered with and the number still stored."""

    id: int
    accepted_count: int
    stored_count: int
    origin: BatchOrigin


def create_batches(
    connection: Connection,
    matcher: System,
    batch_sizes: Sequence[int],
    origins: Sequence[BatchOrigin],
    file_name: str | None,
) -> list[int]:
    """Insert a batch for each of `origins`, and return the new ids."""
    now = time.time()
    rows = [
        (matcher.id, size, size, upload, part, parts, now, digest, file_digest, file_name)
        for size, (upload, part, parts, digest, file_digest) in zip(batch_sizes, origins, strict=True)
    ]
    return bulk.insert_returning_ids(connection, batches, list(zip(*rows, strict=True)))


def find_batches_by_digest(connection: Connection, matcher: System, origin: BatchOrigin) -> list[BatchRecord]:
    """Return the batches that have a digest in common with `origin`, sorted by upload and id."""
    digests = list(filter(None, (origin.digest, origin.whole)))
    matcher_filter = batches.c.matcher_id == matcher.id
    return _fetch_batches(
        connection,
        (matcher_filter & batches.c.digest.in_(digests)) | (matcher_filter & batches.c.whole.in_(digests)),
    )


def list_upload_batches(connection: Connection, matcher: System, upload: str) -> list[BatchRecord]:
    """Return the batches of `upload`, sorted by id."""
    return _fetch_batches(connection, _match_upload(matcher, upload))


def set_file_digest(connection: Connection, matcher: System, upload: str, file_digest: str) -> None:
    """Store `file_digest` in every batch of `upload`."""
    connection.execute(batches.update().where(_match_upload(matcher, upload)), {"whole": file_digest})


def clear_origins(connection: Connection, batch_ids: Sequence[int]) -> None:
    """Clear the upload, part and digests of `batch_ids`. They are still listed, but match no file."""
    if batch_ids:
        connection.execute(batches.update().where(batches.c.id.in_(batch_ids)), BatchOrigin()._asdict())


def _match_upload(matcher: System, upload: str) -> ColumnElement[bool]:
    return (batches.c.matcher_id == matcher.id) & (batches.c.upload == upload)


def _fetch_batches(connection: Connection, condition: ColumnElement[bool]) -> list[BatchRecord]:
    query = select(*batches.c["id", "accepted", "stored", *BatchOrigin._fields]).where(condition)
    records = [
        BatchRecord(row[0], row[1], row[2], BatchOrigin(*row[3:])) for row in connection.execute(query)
    ]
    return sorted(records, key=lambda batch: (batch.origin.upload or "", batch.id))


def list_batches(
    connection: Connection, matcher: System, upload: str | None, limit: int, offset: int
) -> tuple[int, list[Batch]]:
    """Return the total number of batches and one page of them, newest first. `upload` filters both."""
    conditions = [batches.c.matcher_id == matcher.id]
    if upload:
        conditions.append(batches.c.upload == upload)
    rows = connection.execute(
        select(batches).where(*conditions).order_by(batches.c.id.desc()).limit(limit).offset(offset)
    )
    page: list[Batch] = [
        {
            "id": row.id,
            "accepted": row.accepted,
            "stored": row.stored,
            "file_name": row.file_name,
            "upload": row.upload,
            "part": row.part,
            "parts": row.parts,
            "created_at": format_timestamp(row.created_at),
        }
        for row in rows
    ]
    total_count = connection.scalar(select(func.count()).where(*conditions)) or 0
    return total_count, page


def get_last_batch_id(connection: Connection, matcher: System) -> int:
    """Return the matcher's highest batch id, or 0 if it has no batch."""
    return connection.scalar(select(func.max(batches.c.id)).where(batches.c.matcher_id == matcher.id)) or 0


def count_scores_after(connection: Connection, matcher: System, batch_id: int) -> int:
    """Return the number of stored scores in the batches after `batch_id`."""
    query = select(func.sum(batches.c.stored)).where(
        batches.c.matcher_id == matcher.id, batches.c.id > batch_id
    )
    return int(connection.scalar(query) or 0)


def list_newest_batch_ids(
    connection: Connection, matcher: System, after_batch_id: int, min_score_count: int
) -> list[int]:
    """Return the ids of the non-empty batches after `after_batch_id`, newest first.

    The list ends as soon as its batches hold `min_score_count` scores.
    """
    query = (
        select(batches.c.id, batches.c.stored)
        .where(batches.c.matcher_id == matcher.id, batches.c.id > after_batch_id, batches.c.stored > 0)
        .order_by(batches.c.id.desc())
        .limit(min_score_count)
    )
    batch_ids = []
    score_count = 0
    for batch_id, stored_count in bulk.fetch_rows(connection, query, {}):
        if score_count >= min_score_count:
            break
        batch_ids.append(batch_id)
        score_count += stored_count
    return batch_ids


def get_stored_counts(connection: Connection, matcher: System) -> dict[int, int]:
    """Return the recorded number of stored scores of each non-empty batch, by batch id."""
    query = select(batches.c.id, batches.c.stored).where(
        batches.c.matcher_id == matcher.id, batches.c.stored > 0
    )
    return {row.id: row.stored for row in connection.execute(query)}


def reduce_stored_counts(connection: Connection, deleted_counts: Mapping[int, int]) -> None:
    """Subtract `deleted_counts`, which is keyed by batch id, from the batches' stored counts.

    A batch that becomes empty loses its file name, because one user's file can be named after that user.
    """
    if not deleted_counts:
        return
    remaining_count = batches.c.stored - bindparam("deleted_count")
    statement = (
        batches.update()
        .where(batches.c.id == bindparam("batch_id"))
        .values(stored=remaining_count, file_name=case((remaining_count > 0, batches.c.file_name)))
    )
    rows = [{"batch_id": batch_id, "deleted_count": count} for batch_id, count in deleted_counts.items()]
    connection.execute(statement, rows)


def delete_batches(connection: Connection, matcher: System, batch_id_or_upload: int | str) -> list[int]:
    """Delete the row of one batch, or the rows of an upload's batches, and return the deleted ids."""
    column = batches.c.id if isinstance(batch_id_or_upload, int) else batches.c.upload
    statement = batches.delete().where(batches.c.matcher_id == matcher.id, column == batch_id_or_upload)
    return list(connection.scalars(statement.returning(batches.c.id)))


def erase_names(connection: Connection, matcher: System, user_id: str) -> bool:
    """Remove the upload and file names that may identify the user, and return whether any was their id.

    Those are the names equal to `user_id`, and the name of any upload that has no stored score left. An
    upload is renamed instead of cleared, so that its parts stay grouped.
    """
    matcher_filter = batches.c.matcher_id == matcher.id
    file_name_query = select(batches.c.id, batches.c.file_name).where(
        matcher_filter, batches.c.file_name.startswith(user_id, autoescape=True)
    )
    batch_ids = [
        row.id for row in connection.execute(file_name_query) if is_named_after(row.file_name, user_id)
    ]
    if batch_ids:
        connection.execute(batches.update().where(batches.c.id.in_(batch_ids)), {"file_name": None})
    upload_query = (
        select(batches.c.upload, func.min(batches.c.id))
        .where(matcher_filter, batches.c.upload.is_not(None))
        .group_by(batches.c.upload)
        .having((func.sum(batches.c.stored) == 0) | (batches.c.upload == user_id))
    )
    first_batch_ids: dict[str, int] = dict(bulk.fetch_rows(connection, upload_query, {}))
    for upload, batch_id in first_batch_ids.items():
        if upload != (anonymous_name := f"erased-batch-{batch_id}"):
            connection.execute(
                batches.update().where(_match_upload(matcher, upload)), {"upload": anonymous_name}
            )
    return bool(batch_ids) or user_id in first_batch_ids


def is_named_after(name: str | None, user_id: str) -> bool:
    """Return whether `name` is `user_id`, with or without file extensions."""
    return bool(name and re.fullmatch(rf"{re.escape(user_id)}(\.\w+)*", name))
