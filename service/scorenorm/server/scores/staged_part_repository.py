"""Stores the parts of a replacing upload as Parquet until all of them have arrived."""

import io
import time

import polars as pl
from sqlalchemy import ColumnElement, Connection, select

from scorenorm.data.table import ScoreTable
from scorenorm.formats import sheets
from scorenorm.server.db.tables import staged_parts
from scorenorm.server.scores.repository import BatchOrigin
from scorenorm.server.systems.repository import System

RETENTION_SECONDS = 24 * 3600


def put_part(
    connection: Connection, matcher: System, origin: BatchOrigin, file_name: str | None, frame: pl.DataFrame
) -> None:
    """Store a part's rows, replacing any earlier copy of that part."""
    connection.execute(staged_parts.delete().where(_match_part(matcher, origin)))
    values = {
        "matcher_id": matcher.id,
        "upload": origin.upload,
        "part": origin.part,
        "parts": origin.parts,
        "digest": origin.digest,
        "file_name": file_name,
        "created_at": time.time(),
        "scores": _encode_frame(frame),
    }
    connection.execute(staged_parts.insert(), values)


def list_parts(
    connection: Connection, matcher: System, upload: str | None = None
) -> dict[BatchOrigin, str | None]:
    """Return the file name of each staged part of `upload`, or of all uploads, in part order."""
    query = select(*staged_parts.c["upload", "part", "parts", "digest", "file_name"]).where(
        _match_upload(matcher, upload) if upload else staged_parts.c.matcher_id == matcher.id
    )
    return {BatchOrigin(*row[:4]): row.file_name for row in connection.execute(query.order_by("part"))}


def read_part(connection: Connection, matcher: System, origin: BatchOrigin) -> ScoreTable:
    """Return the rows of a staged part."""
    result = connection.execute(select(staged_parts.c.scores).where(_match_part(matcher, origin)))
    id_columns = pl.selectors.by_name("user_id", "probe_id", require_all=False)
    frame = pl.read_parquet(result.scalar_one())
    return ScoreTable(frame.with_columns(id_columns.cast(sheets.create_categorical_type())), "line")


def delete_upload(connection: Connection, matcher: System, upload: str) -> bool:
    """Delete the staged parts of `upload`, and return whether there were any."""
    return connection.execute(staged_parts.delete().where(_match_upload(matcher, upload))).rowcount > 0


def has_expired_parts(connection: Connection) -> bool:
    """Return whether any staged part is older than `RETENTION_SECONDS`."""
    return bool(connection.scalar(select(select(staged_parts.c.part).where(_match_expired()).exists())))


def delete_expired_parts(connection: Connection) -> None:
    """Delete the staged parts that are older than `RETENTION_SECONDS`."""
    connection.execute(staged_parts.delete().where(_match_expired()))


def _encode_frame(frame: pl.DataFrame) -> bytes:
    # A categorical column would carry all of its categories, including those of rows that were removed.
    frame = frame.drop("batch", strict=False).with_columns(pl.selectors.categorical().cast(pl.String))
    file = io.BytesIO()
    frame.write_parquet(file)
    return file.getvalue()


def _match_upload(matcher: System, upload: str | None) -> ColumnElement[bool]:
    return (staged_parts.c.matcher_id == matcher.id) & (staged_parts.c.upload == upload)


def _match_part(matcher: System, origin: BatchOrigin) -> ColumnElement[bool]:
    return _match_upload(matcher, origin.upload) & (staged_parts.c.part == origin.part)


def _match_expired() -> ColumnElement[bool]:
    return staged_parts.c.created_at < time.time() - RETENTION_SECONDS
