"""Detects by its digests a file that is already stored, in any format or split into any number of parts.

Scores that are counted twice would pass as independent samples.
"""

import itertools
from collections.abc import Sequence

from sqlalchemy import Connection

from scorenorm.errors import Conflict
from scorenorm.formats import digests
from scorenorm.server.scores import repository as score_repository
from scorenorm.server.scores import staged_part_repository
from scorenorm.server.scores.repository import BatchOrigin, BatchRecord
from scorenorm.server.systems.repository import System


def find_duplicate_batches(
    connection: Connection, matcher: System, origin: BatchOrigin
) -> Sequence[BatchRecord]:
    """Return the batches that were registered with the scores of `origin`, if any of them still has scores.

    Raise `Conflict` if the same file is in an incomplete upload that `origin` does not resume.
    """
    if origin.digest is None:
        return []
    candidates = score_repository.find_batches_by_digest(connection, matcher, origin)
    if not origin.whole and origin.parts is None:
        # JSON rows are compared only with files. Among JSON requests, the Idempotency-Key identifies a retry.
        candidates = [batch for batch in candidates if batch.origin.whole]
    for batch in candidates:
        if batch.stored_count and _is_same_part(batch.origin, origin):
            return [batch]
    file_digest = origin.whole or origin.digest
    candidates = [batch for batch in candidates if file_digest in (batch.origin.whole, batch.origin.digest)]
    for _, group in itertools.groupby(candidates, lambda batch: batch.origin.upload or batch.id):
        upload_batches = list(group)
        stored_origin = upload_batches[0].origin
        is_resumed = origin.upload and (stored_origin.upload, stored_origin.parts) == (
            origin.upload,
            origin.parts,
        )
        has_scores = any(batch.stored_count for batch in upload_batches)
        if has_scores and not is_resumed and stored_origin.whole in (None, file_digest):
            if len(upload_batches) < stored_origin.part_count:
                raise _make_part_count_error(stored_origin)
            return upload_batches
    return []


def _is_same_part(first: BatchOrigin, second: BatchOrigin) -> bool:
    return (
        first.digest == second.digest
        and first.part_number == second.part_number
        and first.part_count == second.part_count
    )


def validate_upload_name(
    connection: Connection, matcher: System, origin: BatchOrigin, *, replace: bool
) -> None:
    """Raise `Conflict` if `origin` is inconsistent with the parts stored or staged under its upload's name.

    A name is reserved only while its scores are stored.
    """
    if not origin.upload:
        return
    staged_origins = list(staged_part_repository.list_parts(connection, matcher, origin.upload))
    upload_batches = score_repository.list_upload_batches(connection, matcher, origin.upload)
    stored_origins = [batch.origin for batch in upload_batches if batch.stored_count]
    for other_origin in (*staged_origins, *stored_origins):
        if other_origin.parts != origin.parts:
            raise _make_part_count_error(other_origin)
        if other_origin.part == origin.part and not (replace and other_origin.digest == origin.digest):
            raise Conflict(
                "upload-name-taken",
                f"Upload {origin.upload} holds other scores. Use another name, or remove that upload first.",
            )
    if replace:
        is_new_part = origin.part not in [batch.origin.part for batch in upload_batches]
        has_other_mode = bool(stored_origins) and is_new_part
    else:
        has_other_mode = bool(staged_origins)
    if has_other_mode:
        raise Conflict(
            "upload-replace-differs",
            f"Upload {origin.upload} was begun with replace={str(not replace).lower()}, and all of its parts "
            "need the same value. Send this part with that value, or remove the upload and start again.",
        )


def release_upload_name(connection: Connection, matcher: System, origin: BatchOrigin) -> None:
    """Detach the batches that `origin` supersedes from its upload. Call `validate_upload_name` first."""
    if not origin.upload:
        return
    superseded_ids = [
        batch.id
        for batch in score_repository.list_upload_batches(connection, matcher, origin.upload)
        if batch.origin.parts != origin.parts or batch.origin.part == origin.part
    ]
    score_repository.clear_origins(connection, superseded_ids)


def add_file_digest(connection: Connection, matcher: System, origin: BatchOrigin) -> BatchOrigin:
    """Return `origin` with the whole file's digest, if it has none and its part completes the upload."""
    if not origin.upload or origin.whole:
        return origin
    upload_batches = score_repository.list_upload_batches(connection, matcher, origin.upload)
    digest_by_part = {
        batch.origin.part: batch.origin.digest
        for batch in upload_batches
        if batch.origin.parts == origin.parts
    }
    digest_by_part[origin.part] = origin.digest
    is_complete = len(digest_by_part) == origin.parts
    file_digest = digests.combine_digests(filter(None, digest_by_part.values())) if is_complete else None
    return origin._replace(whole=file_digest)


def is_redundant_upload(origin: BatchOrigin, stored_origin: BatchOrigin) -> bool:
    """Return whether `origin` completes a multipart upload of a file that is stored under another name."""
    return (
        origin.part_count > 1
        and origin.upload != stored_origin.upload
        and origin.whole == (stored_origin.whole or stored_origin.digest)
    )


def _make_part_count_error(stored_origin: BatchOrigin) -> Conflict:
    return Conflict(
        "upload-split-differently",
        f"Upload {stored_origin.upload} was begun in another number of parts ({stored_origin.part_count}). "
        "Resume it with that number, or remove it.",
    )
