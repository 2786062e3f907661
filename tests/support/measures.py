"""Synthetic development and evaluation trials with two informative measures."""

import numpy as np

from scorenorm.data.synthetic import add_synthetic_measures
from tests.support.scores import make_synthetic_trials

MEASURE_NAMES = ["a", "b"]
_rng = np.random.default_rng(0)
DEV_TRIALS, EVAL_TRIALS = (
    add_synthetic_measures(trials, _rng, MEASURE_NAMES) for trials in make_synthetic_trials(users=100)[1:]
)
