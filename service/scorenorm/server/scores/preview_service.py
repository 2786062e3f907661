"""Parses and validates an upload without storing it."""

import polars as pl

from scorenorm.data.table import TEXT_COLUMNS
from scorenorm.formats import contents, digests
from scorenorm.schemas.scores import Preview
from scorenorm.server.db.database import Database
from scorenorm.server.scores import duplicates
from scorenorm.server.scores.overlap import find_overlap
from scorenorm.server.scores.repository import BatchOrigin
from scorenorm.server.scores.uploads import Upload
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.users import repository as user_repository

PREVIEW_ROWS_PER_LABEL = 3


def preview_scores(database: Database, matcher_name: str, upload: Upload) -> Preview:
    """Return the upload's counts and first rows, and the id of the batch that already stores it, if any."""
    with database.read() as connection:
        matcher = system_repository.get_system(connection, "matcher", matcher_name)
        settings = system_repository.decode_matcher_settings(matcher.settings)
        table = upload.read_table(measures=[settings.measures])
        table.validate_for_matcher(settings)
        user_ids, _ = table.encode_column("user_id")
        stored_counts = user_repository.get_profiles(connection, matcher, user_ids).counts
        digest = digests.compute_digest(table)
        origin = BatchOrigin(digest=digest, whole=digest)
        duplicate_batch_id = None
        if duplicate_batches := duplicates.find_duplicate_batches(connection, matcher, origin):
            duplicate_batch_id = duplicate_batches[0].id
        elif (overlap := find_overlap(connection, matcher, table)) and overlap.is_complete:
            duplicate_batch_id = overlap.batch_id
    summary = contents.summarize_contents(table, upload.options)
    has_both_labels = summary["genuine_scores"] and summary["impostor_scores"]
    first_rows = pl.concat(
        table.frame.filter(pl.col("genuine") == is_genuine).head(PREVIEW_ROWS_PER_LABEL)
        for is_genuine in (True, False)
    )
    label = pl.when("genuine").then(pl.lit("genuine")).otherwise(pl.lit("impostor")).alias("label")
    text_columns = pl.selectors.by_name(TEXT_COLUMNS, require_all=False)
    return {
        **summary,
        "rows": first_rows.select("user_id", label, "score", text_columns).to_dicts(),
        "known_users": int((stored_counts > 0).sum()),
        "direction": table.likely_direction if has_both_labels else None,
        "stored_as": duplicate_batch_id,
        "missing_measures": table.list_missing_measures(settings.measures),
    }
