"""Synthetic scores, calibration targets, and shortcuts for fitting and applying models."""

import numpy as np
import polars as pl
import pytest
from scipy import special

from scorenorm.calibration.calibrator import calibrate
from scorenorm.calibration.request import CalibrationRequest
from scorenorm.calibration.system_scores import SystemScores
from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.score_source import ScoreRows, ScoreSource
from scorenorm.data.synthetic import SyntheticUsers
from scorenorm.data.trials import Trials
from scorenorm.scoring.development_set import DevelopmentSet
from scorenorm.scoring.scorer import ScorerInput
from scorenorm.server.demo import format_synthetic_csv

HIGHER_SETTINGS = MatcherSettings(direction="higher")
FIXED_TARGET = {"kind": "fixed", "threshold": 0.5}
ONE_PERCENT_TARGET = {"kind": "fmr", "fmr": 0.01}
STRICT_TARGET = {"kind": "fmr", "fmr": 0.001}


def make_score_rows(user_id, genuine=(), impostor=(), **extra_fields):
    """Return a registration row of `user_id` for each of the `genuine` and `impostor` scores."""
    labelled_scores = [("genuine", score) for score in genuine] + [("impostor", score) for score in impostor]
    return [
        {"user_id": user_id, "label": label, "score": score, **extra_fields}
        for label, score in labelled_scores
    ]


def make_synthetic_trials(users=200, genuine=10, impostor=50, seed=0, heterogeneity=1.0):
    """Return the users' true distributions, development trials and evaluation trials.

    `genuine` and `impostor` count the development scores per user. A `heterogeneity` of 0 makes users alike.
    """
    rng = np.random.default_rng(seed)
    true_users = SyntheticUsers.draw(rng, users, heterogeneity)
    return true_users, true_users.draw_trials(rng, genuine, impostor), true_users.draw_trials(rng, 20, 200)


def register_synthetic_scores(client, matcher, **trial_options):
    """Register synthetic development trials, and return the true distributions and evaluation trials."""
    true_users, trials, eval_trials = make_synthetic_trials(**trial_options)
    client.register(matcher, format_synthetic_csv(trials, include_trial_ids=True))
    return true_users, eval_trials


class TrialScoreSource(ScoreSource):
    """A score source over in-memory trials, whose scores are in the matcher's raw units."""

    def __init__(self, trials, settings=HIGHER_SETTINGS):
        self.trials = trials
        super().__init__(
            settings,
            range(trials.user_count),
            trials.with_scores(settings.to_similarity(trials.score)).profiles,
        )

    def iter_rows(self, users, **_):
        user_trials = self.trials.take(np.isin(self.trials.user, users))
        sessions = pl.Series(user_trials.source).cast(pl.String).replace("-1", "")
        yield ScoreRows(
            np.searchsorted(users, user_trials.user),
            user_trials.genuine,
            user_trials.score,
            user_trials.source,
            sessions,
            sessions,
            user_trials.measures,
        )

    def get_probe_ids(self, codes):
        return {code: str(code) for code in codes}


def make_development_set(trials):
    """Return a development set that contains all of `trials`."""
    return DevelopmentSet.load_sample(TrialScoreSource(trials), len(trials))


def fit_model(trials, target, settings=HIGHER_SETTINGS, **options):
    """Calibrate one matcher on `trials`, and return the model with its summary."""
    request = CalibrationRequest(target=target, **options)
    return calibrate(SystemScores.load([TrialScoreSource(trials, settings)], request, None), request)


def decide_scores(model, profiles, scores, settings=HIGHER_SETTINGS, measures=None):
    """Return the decisions of a single-matcher `model` on `scores`."""
    return model.decide(ScorerInput([settings], [profiles], [scores], [measures or {}]))


def compute_acceptances(calibration, profiles, trials):
    """Return a mask of the `trials` that the calibration accepts."""
    return decide_scores(calibration.model, profiles.take(trials.user), trials.score).accepted


def compute_true_rates(true_users, calibration, profiles):
    """Return each user's exact FMR and FNMR under the Gaussian distributions of `true_users`."""
    threshold = calibration.model.compute_similarity_thresholds(profiles)
    return (
        special.ndtr((true_users.impostor_mean - threshold) / true_users.impostor_std),
        special.ndtr((threshold - true_users.genuine_mean) / true_users.genuine_std),
    )


def append_scores(trials, user, genuine, scores, source=-1):
    """Return `trials` with a row appended for each score. The other arguments are broadcast."""
    new_columns = np.broadcast_arrays(user, genuine, np.atleast_1d(scores).astype(float), source)
    columns = (trials.user, trials.genuine, trials.score, trials.source)
    return Trials(*map(np.concatenate, zip(columns, new_columns, strict=True)), trials.user_count)


def create_calibrated_matcher(client):
    """Create the matcher `face`, with the user alice and an active calibration for `FIXED_TARGET`."""
    client.put_matcher("face", "higher")
    client.register("face", make_score_rows("alice", [0.9], [0.1]))
    client.calibrate("face", FIXED_TARGET, activate=True)


def make_synthetic_embeddings(subject_count, sample_count=6, dimension_count=48):
    """Return embeddings indexed by subject and sample.

    A low-quality sample is shifted toward the population mean, so it scores high against every subject.
    """
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(subject_count, 1, dimension_count)) + 0.6 * rng.normal(
        size=(subject_count, sample_count, dimension_count)
    )
    return embeddings + rng.uniform(0, 1, (subject_count, sample_count, 1)) * rng.normal(size=dimension_count)


ALL_TARGETS = [
    ONE_PERCENT_TARGET,
    {"kind": "fnmr", "fnmr": 0.05},
    {"kind": "eer"},
    {"kind": "weighted", "alpha": 0.9},
    {"kind": "client-centered", "max_frr": 0.1, "share": 0.9},
]
for_each_target = pytest.mark.parametrize("target", ALL_TARGETS, ids=lambda target: target["kind"])
