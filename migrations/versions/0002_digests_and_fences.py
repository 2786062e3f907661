"""Add digests to batches, and the times of expiry and last use to keys.

Profiles under the `log` transform are recomputed without clipping small scores. Stored models get a version,
a checksum, and every constant that their decisions depend on.
"""

import hashlib
import json
import math
import sys
import zlib
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

RECORD_DTYPE = np.dtype([("score", "<f8"), ("probe", "<i4"), ("genuine", "?")])
# Under the `log` transform, format 0001 clipped every lower score to this value.
OLD_MIN_LOG_INPUT = 1e-7
BLOCKS_PER_READ = 5_000
MIN_DISTINCT_SCORES = 20


def execute_sql(statement: str, *parameter_sets: dict[str, Any]) -> Any:
    """Execute `statement` once for each of `parameter_sets`, or once if there are none."""
    return op.get_bind().execute(sa.text(statement), parameter_sets or None)


def upgrade() -> None:
    """Convert the database from format 0001 to 0002."""
    for column in ("digest", "whole"):
        op.add_column("batches", sa.Column(column, sa.Text))
        op.create_index(f"batches_by_{column}", "batches", ["matcher_id", column])
    for column in ("expires_at", "last_used_at"):
        op.add_column("keys", sa.Column(column, sa.Float))
    add_digests()
    execute_sql(
        "UPDATE receipts SET answer = replace(answer, :old, :new)",
        {"old": '"duplicate":', "new": '"removed_since":0,"duplicate":'},
    )
    matchers = execute_sql("SELECT id, settings FROM systems WHERE kind = 'matcher'")
    settings_by_matcher = {matcher_id: json.loads(settings_json) for matcher_id, settings_json in matchers}
    for matcher_id, settings in settings_by_matcher.items():
        if settings["transform"] == "log":
            recompute_clipped_profiles(matcher_id, 1 if settings["direction"] == "higher" else -1)
    for (calibration_id,) in execute_sql("SELECT id FROM calibrations").all():
        convert_calibration(calibration_id, settings_by_matcher)


def add_digests() -> None:
    """Store the digests of batches, and of the uploads whose parts all have one.

    A batch gets a digest if none of its scores was deleted, and it is either part of an upload or large
    enough to be identified by its scores.
    """
    query = sa.text(
        "SELECT batch_id, user_id, records FROM packs JOIN batches b ON b.id = batch_id "
        f"WHERE b.stored = accepted AND (upload IS NOT NULL OR accepted >= {MIN_DISTINCT_SCORES})"
    )
    hash_sums: Counter[int] = Counter()
    for rows in op.get_bind().execute(query.execution_options(yield_per=BLOCKS_PER_READ)).partitions():
        batch_ids, user_ids, blocks = zip(*rows, strict=True)
        record_counts = np.array([len(block) // RECORD_DTYPE.itemsize for block in blocks])
        records = np.frombuffer(b"".join(blocks), RECORD_DTYPE)
        user_indices = np.repeat(np.arange(len(record_counts)), record_counts)
        hashes = hash_rows(user_ids, user_indices, records["genuine"], records["score"])
        block_sums = np.add.reduceat(hashes, np.cumsum(record_counts) - record_counts).tolist()
        for batch_id, block_sum in zip(batch_ids, block_sums, strict=True):
            hash_sums[batch_id] += block_sum
    batch_digests = {batch_id: format_digest(hash_sum) for batch_id, hash_sum in hash_sums.items()}
    batch_ids_by_upload = defaultdict(list)
    for batch_id, *upload in execute_sql("SELECT id, matcher_id, upload, parts FROM batches WHERE parts > 0"):
        if batch_id in batch_digests:
            batch_ids_by_upload[tuple(upload)].append(batch_id)
    upload_digests = {
        batch_id: format_digest(sum(hash_sums[part_id] for part_id in batch_ids))
        for (_, _, part_count), batch_ids in batch_ids_by_upload.items()
        if len(batch_ids) == part_count
        for batch_id in batch_ids
    }
    updates = [
        {"id": batch_id, "digest": digest, "whole": upload_digests.get(batch_id)}
        for batch_id, digest in batch_digests.items()
    ]
    if updates:
        execute_sql("UPDATE batches SET digest = :digest, whole = :whole WHERE id = :id", *updates)


def hash_rows(user_ids: tuple[str, ...], user_indices: Any, is_genuine: Any, scores: Any) -> Any:
    """Return the 64-bit hash of each row, as format 0002 defines it. `user_indices` index `user_ids`."""
    id_digests = b"".join(hashlib.blake2b(user_id.encode(), digest_size=8).digest() for user_id in user_ids)
    id_hashes = np.frombuffer(id_digests, "<u8")
    label_hashes = np.where(is_genuine, mix_bits(id_hashes)[user_indices], id_hashes[user_indices])
    return mix_bits(label_hashes + (scores + 0.0).view(np.uint64))


def mix_bits(values: Any) -> Any:
    """Apply SplitMix64's finalizer."""
    values = (values ^ values >> 30) * 0xBF58476D1CE4E5B9
    values = (values ^ values >> 27) * 0x94D049BB133111EB
    return values ^ values >> 31


def format_digest(hash_sum: int) -> str:
    """Return the digest for a sum of row hashes."""
    return f"{hash_sum % 2**64:016x}"


def compute_moments(scores: Any) -> list[float]:
    """Return the count, mean, sum of squared deviations, minimum and maximum of `scores`."""
    if not len(scores):
        return [0, 0, 0, math.inf, -math.inf]
    minimum = scores.min()
    maximum = scores.max()
    mean = minimum if minimum == maximum else scores.mean()
    return [len(scores), mean, ((scores - mean) ** 2).sum(), minimum, maximum]


def recompute_clipped_profiles(matcher_id: int, sign: int) -> None:
    """Recompute the profiles of a `log` matcher that contain a clipped score.

    `sign` is 1 if higher scores are better, and otherwise -1.
    """
    profiles = execute_sql(f"SELECT user_id, moments FROM profiles WHERE matcher_id = {matcher_id}")
    user_ids = [user_id for user_id, moments in profiles if has_clipped_score(moments, sign)]
    where_clause = "WHERE matcher_id = :matcher AND user_id = :user"
    for user_id in user_ids:
        parameters = {"matcher": matcher_id, "user": user_id}
        blocks = execute_sql(f"SELECT records FROM packs {where_clause}", parameters).scalars()
        records = np.frombuffer(b"".join(blocks), RECORD_DTYPE)
        similarities = sign * np.log(np.maximum(records["score"], sys.float_info.min))
        scores_by_label = (similarities[records["genuine"]], similarities[~records["genuine"]])
        moments = np.array([compute_moments(scores) for scores in scores_by_label], "<f8").tobytes()
        execute_sql(
            f"UPDATE profiles SET moments = :moments {where_clause}", {**parameters, "moments": moments}
        )


def has_clipped_score(moments: bytes, sign: int) -> bool:
    """Return whether the minimum or maximum of either label in an encoded profile is the clipped value."""
    extremes = sign * np.frombuffer(moments, "<f8")[[3, 4, 8, 9]]
    return bool((np.isfinite(extremes) & (extremes <= math.log(OLD_MIN_LOG_INPUT) + 1e-9)).any())


def convert_calibration(calibration_id: int, settings_by_matcher: dict[int, Any]) -> None:
    """Convert a stored model to version 2, and add the new fields to its findings.

    The calibration keeps its normalized scores and thresholds, and remains a valid target of a rollback.
    """
    system_id, model_json, findings_json = execute_sql(
        f"SELECT system_id, model, findings FROM calibrations WHERE id = {calibration_id}"
    ).one()
    model = json.loads(model_json)
    findings = json.loads(findings_json)
    member_ids = execute_sql(
        f"SELECT matcher_id FROM members WHERE system_id = {system_id} ORDER BY position"
    ).scalars()
    member_models = zip(model.get("readers") or [model["reader"]], member_ids, strict=True)
    points = model.get("points") or [None, model["point"]]
    for point in filter(None, points):
        del point["broken"]
        if point["guard"] is not None:
            point["guard"] = {"expected": point["guard"], "own": None}
    scorer = {
        "normalizers": [
            add_constants(member_model["normalizer"], settings_by_matcher[member_id])
            for member_model, member_id in member_models
        ],
        "use_best": model.get("use_best", 1),
        "fusion": model.get("blend") or {"weights": [[0, 1]], "bias": [0, 0], "impostor_correlation": [[1]]},
    }
    epc = [[step / 20, threshold] for step, threshold in enumerate(model["epc"], 1)]
    fields_json = json.dumps(
        {"scorer": scorer, "policy": {"points": points}, "risk": model.get("risk"), "epc": epc}
    )
    new_model_json = f'{{"version":2,"checksum":{zlib.crc32(fields_json.encode())},"model":{fields_json}}}'
    findings.update(max_fnmr=1.0, locked_out_users=None, lockout=None)
    execute_sql(
        "UPDATE calibrations SET model = :model, findings = :findings WHERE id = :id",
        {"id": calibration_id, "model": new_model_json, "findings": json.dumps(findings)},
    )


def add_constants(normalizer: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Add the values that were constants in the release of format 0001 to `normalizer`, and return it."""
    population = normalizer["population"]
    population.update(least_gap=0.1 * population["span"], disbelief={"few": 3, "many": 5, "many_from": 10})
    for prior in (population["genuine"], population["impostor"]):
        prior["least_std"] = 0.05 * math.sqrt(prior["within"])
    outlier_limits = population["fences"]
    scale = (settings["transform"], settings["direction"])
    clip_value = math.log(OLD_MIN_LOG_INPUT)
    outlier_limits.update(lost_after=5, clips_low=False, clips_high=False)
    if scale == ("log", "higher") and outlier_limits["low"] <= clip_value:
        outlier_limits.update(low=clip_value, clips_low=True)
    if scale == ("log", "lower") and outlier_limits["high"] >= -clip_value:
        outlier_limits.update(high=-clip_value, clips_high=True)
    if scale == ("none", "lower") and outlier_limits["high"] == 0:
        # Tolerate a distance that a rounding error made slightly negative.
        outlier_limits["high"] = 1e-6 * min(-outlier_limits["low"], 1)
    return normalizer
