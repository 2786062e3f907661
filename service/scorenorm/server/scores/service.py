"""Registers batches of scores, and updates their users' profiles in the same transaction."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from scorenorm.data.numeric import IndexArray
from scorenorm.data.profiles import Profile
from scorenorm.data.table import ScoreTable
from scorenorm.data.trials import UNKNOWN_SOURCE
from scorenorm.formats import contents, digests, json_bodies
from scorenorm.formats.columns import MeasureNames
from scorenorm.schemas.scores import BatchResult, Registration
from scorenorm.server.audit import repository as audit_repository
from scorenorm.server.db import idempotency
from scorenorm.server.db.database import Database
from scorenorm.server.db.idempotency import IdempotencyRecord
from scorenorm.server.scores import (
    block_repository,
    deletion_service,
    duplicates,
    probe_repository,
    staged_part_repository,
)
from scorenorm.server.scores import repository as score_repository
from scorenorm.server.scores.overlap import find_overlap
from scorenorm.server.scores.repository import BatchOrigin
from scorenorm.server.scores.uploads import Upload
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.systems.repository import System, decode_matcher_settings
from scorenorm.server.users import repository as user_repository


class UploadPart(NamedTuple):
    """Identifies a batch as number `part` of the `parts` that the file named `upload` is sent in."""

    upload: str
    part: int
    parts: int


@dataclass(frozen=True)
class RegistrationRequest:
    """A request to register one batch.

    `key_id` identifies the caller's API key. `file_digest` is the digest of the whole file that `part` is
    from, if the client sent it.
    """

    upload: Upload
    replace: bool = False
    part: UploadPart | None = None
    idempotency_key: str | None = None
    key_id: int | None = None
    file_digest: str | None = None
    file_name: str | None = None

    @property
    def is_file(self) -> bool:
        """Whether the body is a file or a part of an upload, as opposed to plain JSON rows."""
        return self.upload.options is not None or self.part is not None

    @property
    def is_staged(self) -> bool:
        """Whether this is one of several parts of a replacing upload, which take effect together."""
        return self.replace and self.part is not None and self.part.parts > 1

    @property
    def can_share_commit(self) -> bool:
        """Whether this request can be stored in one transaction with other requests."""
        return not (self.is_file or self.replace or self.file_name)

    def build_idempotency_record(self) -> IdempotencyRecord | None:
        """Return the hashes of the idempotency key and of this request, or None without a key."""
        if self.idempotency_key is None:
            return None
        options = self.upload.options.model_dump_json(exclude_none=True) if self.upload.options else None
        part = tuple(self.part) if self.part else None
        # The hash of this string is stored, so its format must not change.
        operation = f"scores {options} {self.replace} {part}"
        return IdempotencyRecord.from_request(self.idempotency_key, operation, self.upload.read_content())

    def build_origin(self, table: ScoreTable, rows: slice) -> BatchOrigin:
        """Return the origin of this request's batch, which is the `rows` of `table`.

        For a file, that is the whole table. JSON rows get a digest only if their scores are distinctive.
        """
        if not self.is_file:
            row_count = rows.stop - rows.start
            if row_count < digests.MIN_DISTINCT_SCORES:
                return BatchOrigin()
            # Reuse `table` if possible: it caches the encoded ids, which storing the batch needs too.
            batch_table = table if row_count == len(table.frame) else ScoreTable(table.frame[rows], "row")
            if not digests.is_distinctive(batch_table):
                return BatchOrigin()
            return BatchOrigin(digest=digests.compute_digest(batch_table))
        digest = digests.compute_digest(table)
        if self.part is None:
            return BatchOrigin(digest=digest, whole=digest)
        return BatchOrigin(*self.part, digest, digest if self.part.parts == 1 else self.file_digest)


def register_scores(
    database: Database, matcher_name: str, requests: Sequence[RegistrationRequest]
) -> list[Registration]:
    """Store a batch for each request in one transaction, and return a response for each.

    A retry gets its original response, and a duplicate is not stored again. If there are several `requests`,
    `can_share_commit` must be true for all of them.
    """
    first_request = requests[0]
    if len(requests) == 1:
        measures = _get_declared_measures(database, matcher_name, first_request)
        table = first_request.upload.read_table(measures=measures)
    else:
        table = _read_json_bodies(requests)
    batch_sizes = _get_batch_sizes(table)
    offsets = itertools.accumulate(batch_sizes, initial=0)
    batch_slices = [slice(start, end) for start, end in itertools.pairwise(offsets)]
    idempotency_records = [request.build_idempotency_record() for request in requests]
    origins = [
        request.build_origin(table, rows) for request, rows in zip(requests, batch_slices, strict=True)
    ]
    if len(requests) == 1:
        summaries = [contents.summarize_contents(table, first_request.upload.options)]
    else:
        summaries = contents.summarize_batches(table, batch_slices)

    with database.write() as connection:
        matcher = system_repository.get_system(connection, "matcher", matcher_name, lock=True)
        responses = idempotency.find_responses(
            connection, matcher, [record for record in idempotency_records if record]
        )
        # A retry can arrive in the same group as its original. In reverse order, the original's index wins.
        pending_indices = {
            record or index: index
            for index, record in reversed(list(enumerate(idempotency_records)))
            if record not in responses
        }.values()
        if not first_request.is_staged:
            origins[0] = duplicates.add_file_digest(connection, matcher, origins[0])

        results: dict[int, BatchResult] = {}
        if not first_request.replace:
            for index in pending_indices:
                if result := _resolve_duplicate(
                    connection, matcher, table, first_request, origins[index], batch_sizes[index]
                ):
                    results[index] = result
        if new_indices := sorted(set(pending_indices) - set(results)):
            if len(new_indices) < len(requests):
                table = _read_json_bodies([requests[index] for index in new_indices])
            new_origins = [origins[index] for index in new_indices]
            new_results = _store_or_stage(connection, matcher, table, first_request, new_origins)
            results.update(zip(new_indices, new_results, strict=True))
        new_responses = {
            record: result for index, result in results.items() if (record := idempotency_records[index])
        }
        idempotency.save_responses(connection, matcher, new_responses)
    responses |= new_responses
    return [
        {**(responses[record] if record else results[index]), **summaries[index]}
        for index, record in enumerate(idempotency_records)
    ]


def _get_declared_measures(
    database: Database, matcher_name: str, request: RegistrationRequest
) -> MeasureNames:
    """Return the measure names needed to read a file, in which other columns are ignored. JSON needs none."""
    if request.upload.options is None:
        return []
    with database.read() as connection:
        matcher = system_repository.get_system(connection, "matcher", matcher_name)
        return [decode_matcher_settings(matcher.settings).measures]


def _get_batch_sizes(table: ScoreTable) -> list[int]:
    frame = table.frame
    return np.bincount(frame["batch"].to_numpy()).tolist() if "batch" in frame.columns else [len(frame)]


def _read_json_bodies(requests: Sequence[RegistrationRequest]) -> ScoreTable:
    return json_bodies.read_json([request.upload.read_content() for request in requests])


def _resolve_duplicate(
    connection: Connection,
    matcher: System,
    table: ScoreTable,
    request: RegistrationRequest,
    origin: BatchOrigin,
    score_count: int,
) -> BatchResult | None:
    """Return the result for a batch whose scores are already stored, or None if they are new.

    If the batch completes an upload that duplicates another, delete its earlier parts. Raise `Conflict` if
    only some of a file's scores are stored.
    """
    if duplicate_batches := duplicates.find_duplicate_batches(connection, matcher, origin):
        if not request.file_digest and duplicates.is_redundant_upload(origin, duplicate_batches[0].origin):
            deletion_service.delete_batches(connection, matcher, str(origin.upload))
        return {
            "batch_id": duplicate_batches[0].id,
            "accepted": score_count,
            "duplicate": True,
            "removed_since": sum(batch.accepted_count - batch.stored_count for batch in duplicate_batches),
        }
    if request.is_file and (overlap := find_overlap(connection, matcher, table)):
        overlap.require_complete()
        return _build_result(overlap.batch_id, score_count) | {"duplicate": True}
    return None


def _build_result(batch_id: int | None, score_count: int) -> BatchResult:
    return {"batch_id": batch_id, "accepted": score_count, "duplicate": False, "removed_since": 0}


def _store_or_stage(
    connection: Connection,
    matcher: System,
    table: ScoreTable,
    request: RegistrationRequest,
    origins: Sequence[BatchOrigin],
) -> list[BatchResult]:
    """Validate the table, and store a batch for each of its `origins` or stage it as a part."""
    settings = decode_matcher_settings(matcher.settings)
    duplicates.validate_upload_name(connection, matcher, origins[0], replace=request.replace)
    table.validate_for_matcher(settings)
    if request.is_staged:
        results = [_stage_part(connection, matcher, table, request, origins[0])]
    else:
        batch_ids = _store_batches(
            connection, matcher, table, origins, request.file_name, replace=request.replace
        )
        if request.replace:
            user_ids, _ = table.encode_column("user_id")
            _audit_replacement(connection, matcher, request, batch_ids[0], len(user_ids))
        results = list(map(_build_result, batch_ids, _get_batch_sizes(table), strict=True))
    if request.upload.options and (missing_measures := table.list_missing_measures(settings.measures)):
        results[0]["missing_measures"] = missing_measures
    return results


def _stage_part(
    connection: Connection,
    matcher: System,
    table: ScoreTable,
    request: RegistrationRequest,
    origin: BatchOrigin,
) -> BatchResult:
    """Stage one part of a replacing upload. If it completes the upload, apply all the parts."""
    staged_part_repository.put_part(connection, matcher, origin, request.file_name, table.frame)
    file_names = staged_part_repository.list_parts(connection, matcher, origin.upload)
    result = _build_result(None, len(table.frame))
    result["missing_parts"] = origin.part_count - len(file_names)
    if result["missing_parts"]:
        return result

    file_digest = origin.whole or digests.combine_digests(str(part.digest) for part in file_names)
    user_ids: set[str] = set()
    for part in file_names:
        part_user_ids, _ = staged_part_repository.read_part(connection, matcher, part).encode_column(
            "user_id"
        )
        user_ids.update(part_user_ids)
    deletion_service.delete_user_scores(connection, matcher, sorted(user_ids))
    for part, file_name in file_names.items():
        # Reload the matcher, because each step changes its totals.
        matcher = system_repository.get_system(connection, "matcher", matcher.name)
        part_table = staged_part_repository.read_part(connection, matcher, part)
        part_table.validate_for_matcher(decode_matcher_settings(matcher.settings))
        if len(part_table.frame):  # An erasure may have emptied it.
            origins = [part._replace(whole=file_digest)]
            (batch_id,) = _store_batches(connection, matcher, part_table, origins, file_name, replace=False)
            if part.part == origin.part:
                result["batch_id"] = batch_id
    staged_part_repository.delete_upload(connection, matcher, str(origin.upload))
    _audit_replacement(connection, matcher, request, result["batch_id"], len(user_ids))
    return result


def _audit_replacement(
    connection: Connection,
    matcher: System,
    request: RegistrationRequest,
    batch_id: int | None,
    user_count: int,
) -> None:
    audit_repository.add_event(
        connection, request.key_id, "users.re-enrol", matcher.name, batch_id=batch_id, users=user_count
    )


def _store_batches(
    connection: Connection,
    matcher: System,
    table: ScoreTable,
    origins: Sequence[BatchOrigin],
    file_name: str | None,
    *,
    replace: bool,
) -> list[int]:
    """Store a batch for each of the `origins`, update the profiles, and return the batch ids."""
    frame = table.frame
    user_ids, user_indices = table.encode_column("user_id")
    batch_indices = frame["batch"].to_numpy() if "batch" in frame.columns else np.zeros(len(frame), np.uint32)
    duplicates.release_upload_name(connection, matcher, origins[0])
    batch_ids = score_repository.create_batches(
        connection, matcher, _get_batch_sizes(table), origins, file_name
    )
    if origins[0].upload and origins[0].whole:
        score_repository.set_file_digest(connection, matcher, origins[0].upload, origins[0].whole)

    old_profiles = user_repository.get_profiles(connection, matcher, user_ids)
    similarities = decode_matcher_settings(matcher.settings).to_similarity(frame["score"].to_numpy())
    new_profiles = Profile.from_scores(user_indices, frame["genuine"].to_numpy(), similarities, len(user_ids))
    if replace:
        deleted_counts = block_repository.delete_user_blocks(connection, matcher, user_ids)
        score_repository.reduce_stored_counts(connection, deleted_counts)
    else:
        new_profiles = old_profiles.merge(new_profiles)
    block_keys = block_repository.BlockKeys(user_ids, user_indices, np.array(batch_ids), batch_indices)
    probe_codes = _encode_probe_ids(connection, matcher, table)
    block_repository.insert_blocks(connection, matcher, block_keys, frame, probe_codes)
    user_repository.replace_profiles(connection, matcher, user_ids, old_profiles, new_profiles)
    return batch_ids


def _encode_probe_ids(connection: Connection, matcher: System, table: ScoreTable) -> IndexArray:
    """Return each row's probe code, creating codes for new ids. A row without an id gets `UNKNOWN_SOURCE`."""
    probe_ids, probe_indices = table.encode_column("probe_id")
    codes = probe_repository.get_or_create_codes(connection, matcher, probe_ids)
    return np.array([*codes, UNKNOWN_SOURCE], np.int32)[probe_indices]
