"""Lists batches, and exports stored scores as CSV."""

from pathlib import Path

import numpy as np

from scorenorm.data.table import OUTSIDE_RANGE_COLUMN
from scorenorm.formats import exports
from scorenorm.schemas.scores import Batches
from scorenorm.server.db.database import Database
from scorenorm.server.scores import repository as score_repository
from scorenorm.server.scores.score_source import DatabaseScoreSource
from scorenorm.server.systems import repository as system_repository
from scorenorm.server.users import repository as user_repository


def list_batches(
    database: Database, matcher_name: str, upload: str | None, limit: int, offset: int
) -> Batches:
    """Return one page of the batches of the matcher, or of its `upload`, newest first."""
    with database.read() as connection:
        matcher = system_repository.get_system(connection, "matcher", matcher_name)
        total_count, page = score_repository.list_batches(connection, matcher, upload, limit, offset)
    return {"total": total_count, "batches": page}


def export_scores(database: Database, matcher_name: str, user_id: str | None, output_path: Path) -> None:
    """Write the scores of `user_id`, or of all users, to `output_path` as CSV.

    Scores that were stored before `score_range` was narrowed are flagged, so that they can be imported again.
    """
    with database.read() as connection, output_path.open("wb") as file:
        matcher = system_repository.get_system(connection, "matcher", matcher_name)
        source = DatabaseScoreSource.load(connection, matcher, None if user_id is None else [user_id])
        if user_id is not None and not source.profiles.counts.any():
            raise user_repository.make_user_not_found_error()
        settings = source.settings
        needs_flags = _can_have_scores_outside_range(source)
        file.write(exports.format_scores_header(settings.measures, has_outside_range_column=needs_flags))
        for frame in source.read_frames():
            if needs_flags:
                is_outside_range = settings.is_outside_range(frame["score"].to_numpy())
                frame = frame.with_columns(**{OUTSIDE_RANGE_COLUMN: is_outside_range})
            exports.write_scores(frame, file)


def _can_have_scores_outside_range(source: DatabaseScoreSource) -> bool:
    """Return whether the profiles' minima and maxima allow a score outside the matcher's `score_range`."""
    settings = source.settings
    if not settings.score_range:
        return False
    extremes = np.concatenate(
        [values[moments.n > 0] for moments in source.profiles for values in (moments.low, moments.high)]
    )
    # A transform clips scores at the limits of its domain, so the raw score of such an extreme is unknown.
    is_clipped = np.isin(extremes, settings.similarity_limits)
    return bool(np.any(settings.is_outside_range(settings.to_raw_score(extremes)) | is_clipped))
