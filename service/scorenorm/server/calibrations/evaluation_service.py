"""Evaluates a calibration on uploaded labelled scores, without storing them."""

from scorenorm.evaluation import evaluator
from scorenorm.formats import cells
from scorenorm.formats.options import FileOptions
from scorenorm.schemas.evaluations import Evaluation
from scorenorm.schemas.systems import Kind
from scorenorm.server.calibrations import repository as calibration_repository
from scorenorm.server.db.database import Database
from scorenorm.server.scores.score_source import DatabaseScoreSource
from scorenorm.server.scores.uploads import Upload
from scorenorm.server.systems import repository as system_repository


def evaluate_scores(
    database: Database,
    kind: Kind,
    name: str,
    upload: Upload,
    calibration_id: int | None,
    options: evaluator.EvaluationOptions,
) -> Evaluation:
    """Return the error rates on `upload` under `calibration_id` or, if that is None, the default policy."""
    with database.read() as connection:
        system = system_repository.get_system(connection, kind, name)
        members = system_repository.list_members(connection, system)
        table = upload.read_table(
            [member.name for member in members] if kind == "fusion" else [],
            [system_repository.decode_matcher_settings(member.settings).measures for member in members],
            options.by,
        )
        table = cells.add_group_column(table, options.by, options.by_pattern, upload.options or FileOptions())
        calibration_id, model = calibration_repository.get_model(connection, system, calibration_id)
        user_ids, _ = table.encode_column("user_id")
        sources = [DatabaseScoreSource.load(connection, member, user_ids) for member in members]
        profiles = model.scorer.load_inlier_profiles(sources)
    settings = [source.settings for source in sources]
    _, result = evaluator.evaluate_model(model, settings, profiles, table, options)
    return {**result, "calibration_id": calibration_id}
