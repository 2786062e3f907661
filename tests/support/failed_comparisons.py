"""Synthetic scores of which 5% are a matcher's error code."""

import numpy as np
import polars as pl

from scorenorm.server.demo import format_synthetic_csv
from tests.support.scores import make_synthetic_trials

_, TRIALS, _ = make_synthetic_trials(users=100, genuine=20, heterogeneity=0.3)
IS_FAILED = np.random.default_rng(1).random(len(TRIALS)) < 0.05
FAILED_GENUINE_COUNT = int(np.sum(IS_FAILED & TRIALS.genuine))


def make_scores_with_error_codes(direction="higher", error_code=-1.0):
    """Return synthetic scores, 5% of which are `error_code`."""
    scores = TRIALS.score if direction == "higher" else 1.5 - TRIALS.score
    return pl.read_csv(
        format_synthetic_csv(
            TRIALS.with_scores(np.where(IS_FAILED, error_code, scores)), include_trial_ids=True
        )
    )
