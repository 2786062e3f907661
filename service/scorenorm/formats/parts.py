"""Splits a file's scores into parts that each fit one request."""

import hashlib

import polars as pl

from scorenorm import limits
from scorenorm.data.table import ID_COLUMNS, ScoreTable, extract_measures
from scorenorm.formats import exports

# The size of a CSV row without its id columns and measures: label, score, separators and quotation marks.
ROW_OVERHEAD_BYTES = 48
MEASURE_BYTES = 25
# The service needs enough rows in a part to detect scores that it already stores.
MIN_LAST_PART_ROWS = 100


def split_table(table: ScoreTable, max_bytes: int) -> list[pl.DataFrame]:
    """Split the rows, in order, into parts that take at most `max_bytes` as CSV."""
    frame = table.frame
    id_columns = [name for name in ID_COLUMNS if name in table]
    row_bytes = (
        pl.sum_horizontal(pl.col(id_columns).cast(pl.String).str.len_bytes().cast(pl.Int64))
        + ROW_OVERHEAD_BYTES
        + MEASURE_BYTES * len(extract_measures(frame))
    )
    # A minimum row size of ceil(max_bytes / MAX_FILE_ROWS) keeps each part within the row limit too.
    row_bytes = row_bytes.clip(lower_bound=-(-max_bytes // limits.MAX_FILE_ROWS))
    if frame.select(row_bytes.sum()).item() <= max_bytes:
        return [frame]
    # Half of the limit leaves a margin for escapes, and for merging a short last part.
    part_index = row_bytes.cum_sum() // (max_bytes // 2)
    parts = frame.with_columns(part=part_index).partition_by("part", include_key=False)
    if len(parts) > 1 and len(parts[-1]) < MIN_LAST_PART_ROWS:
        parts[-2:] = [pl.concat(parts[-2:])]
    return parts


def derive_upload_name(table: ScoreTable) -> str:
    """Return a hash of the table's rows, in order, that is independent of the format of their file."""
    digest = hashlib.sha256()
    for chunk in table.frame.iter_slices(1_000_000):
        digest.update(exports.format_scores_csv(chunk))
    return digest.hexdigest()[:16]
