"""Deletes batches and users' scores, and recomputes the affected profiles."""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection

from scorenorm.errors import NotFound
from scorenorm.server.audit import repository as audit_repository
from scorenorm.server.db.database import Database
from scorenorm.server.scores import block_repository, staged_part_repository
from scorenorm.server.scores import repository as score_repository
from scorenorm.server.scores.score_source import DatabaseScoreSource
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.systems.repository import System
from scorenorm.server.users import repository as user_repository


def remove_batches(
    database: Database, matcher_name: str, batch_id_or_upload: int | str, key_id: int | None
) -> None:
    """Delete one batch, or all stored and staged parts of an upload, and add an audit event for `key_id`."""
    with database.write() as connection:
        matcher = system_repository.get_system(connection, "matcher", matcher_name, lock=True)
        batch_ids = delete_batches(connection, matcher, batch_id_or_upload)
        was_staged = isinstance(batch_id_or_upload, str) and staged_part_repository.delete_upload(
            connection, matcher, batch_id_or_upload
        )
        if not batch_ids and not was_staged:
            raise NotFound(
                "batch-not-found",
                f"There is no such batch. GET /v1/matchers/{matcher_name}/batches lists them.",
            )
        audit_repository.add_event(
            connection, key_id, "batches.remove", matcher_name, batch_ids=sorted(batch_ids)
        )


def delete_batches(connection: Connection, matcher: System, batch_id_or_upload: int | str) -> list[int]:
    """Delete one batch or an upload's batches, update the profiles, and return the deleted ids."""
    if batch_ids := score_repository.delete_batches(connection, matcher, batch_id_or_upload):
        user_ids = block_repository.delete_batch_blocks(connection, batch_ids)
        recount_profiles(connection, matcher, user_ids)
    return batch_ids


def delete_expired_parts(database: Database) -> None:
    """Delete the staged parts of replacing uploads that were never completed."""
    with database.read() as connection:
        if not staged_part_repository.has_expired_parts(connection):
            return
    with database.write() as connection:
        staged_part_repository.delete_expired_parts(connection)


def delete_user_scores(connection: Connection, matcher: System, user_ids: Sequence[str]) -> bool:
    """Delete the scores and profiles of `user_ids`, and return whether they had any."""
    if deleted_counts := block_repository.delete_user_blocks(connection, matcher, user_ids):
        score_repository.reduce_stored_counts(connection, deleted_counts)
        recount_profiles(connection, matcher, user_ids)
    return bool(deleted_counts)


def recount_profiles(connection: Connection, matcher: System, user_ids: Sequence[str]) -> None:
    """Recompute the profiles of `user_ids` from their remaining scores, and increment `matcher.removals`."""
    source = DatabaseScoreSource.load(connection, matcher, user_ids)
    new_profiles = source.recount_profiles(np.arange(len(user_ids)))
    user_repository.replace_profiles(
        connection, matcher._replace(removals=matcher.removals + 1), user_ids, source.profiles, new_profiles
    )
