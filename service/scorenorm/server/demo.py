"""A synthetic population, as a calibrated database or as score files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from scorenorm.calibration.request import CalibrationRequest
from scorenorm.data.matchers import FusionSettings, MatcherSettings
from scorenorm.data.synthetic import SyntheticUsers
from scorenorm.data.table import get_measure_column
from scorenorm.data.trials import Trials
from scorenorm.errors import Invalid
from scorenorm.formats import exports
from scorenorm.server.calibrations import service as calibration_service
from scorenorm.server.db.database import Database
from scorenorm.server.scores import service as score_service
from scorenorm.server.scores.service import RegistrationRequest
from scorenorm.server.scores.uploads import BodyOptions, Upload
from scorenorm.server.systems import service as system_service
from scorenorm.thresholds.targets.fmr import FmrTarget

MATCHERS = ("face", "voice")
FUSION = "face-and-voice"
USER_COUNT = 300
GENUINE_SCORES_PER_USER = 20
IMPOSTOR_SCORES_PER_USER = 60


def format_synthetic_csv(trials: Trials, *, include_trial_ids: bool = False) -> bytes:
    """Return `trials` as a score file, with users named user-N and impostors named visitor-N.

    With `include_trial_ids`, each row gets its index as its trial id.
    """
    frame = pl.DataFrame(
        {"user": trials.user, "genuine": trials.genuine, "score": trials.score, "source": trials.source}
    )
    frame = frame.with_columns(
        user_id=pl.format("user-{}", "user"),
        probe_id=pl.when(~pl.col("genuine")).then(pl.format("visitor-{}", "source")),
        session=pl.when("genuine").then(pl.format("day-{}", "source")),
        trial_id=pl.int_range(pl.len()).cast(pl.String) if include_trial_ids else pl.lit(None, pl.String),
    )
    measures = {get_measure_column(name): values for name, values in trials.measures.items()}
    return exports.format_scores_csv(frame.with_columns(**measures))


def populate_database(database: Database) -> None:
    """Create `MATCHERS` with synthetic scores and their `FUSION`, and activate a calibration for each."""
    request = CalibrationRequest(target=FmrTarget(kind="fmr", fmr=0.001), activate=True)
    for seed, name in enumerate(MATCHERS):
        trials = next(_generate_trials(seed))
        system_service.put_matcher(
            database, name, MatcherSettings(direction="higher", score_range=(-1, 2)), None
        )
        upload = Upload(format_synthetic_csv(trials, include_trial_ids=True), BodyOptions())
        score_service.register_scores(database, name, [RegistrationRequest(upload)])
        calibration_service.create_calibration(database, "matcher", name, request)
    system_service.put_fusion(database, FUSION, FusionSettings(matchers=list(MATCHERS)), None)
    calibration_service.create_calibration(database, "fusion", FUSION, request)


def write_score_files(directory: Path) -> list[Path]:
    """Write the first matcher's scores to dev.csv, and new scores of its users to eval.csv.

    Return the two paths. Raise `Invalid`, and write nothing, if either file exists.
    """
    paths = [directory / "dev.csv", directory / "eval.csv"]
    for path in paths:
        if path.exists():
            raise Invalid("file-exists", f"{path} already exists. Remove it, or name another directory.")
    directory.mkdir(parents=True, exist_ok=True)
    for path, trials in zip(paths, _generate_trials(seed=0), strict=False):
        path.write_bytes(format_synthetic_csv(trials))
    return paths


def _generate_trials(seed: int) -> Iterator[Trials]:
    """Yield independent sets of trials of one synthetic population, indefinitely."""
    rng = np.random.default_rng(seed)
    users = SyntheticUsers.draw(rng, USER_COUNT, heterogeneity=1.2)
    while True:
        yield users.draw_trials(rng, GENUINE_SCORES_PER_USER, IMPOSTOR_SCORES_PER_USER)
