"""Predicts each user's error rates."""

from dataclasses import dataclass

import numpy as np
lazy from scipy import special

from scorenorm.data.numeric import FloatArray, find_root
from scorenorm.data.profiles import Profile
from scorenorm.data.statistics import compute_stride
from scorenorm.schemas.calibrations import Rates
from scorenorm.scoring.population import Population

# A sample suffices, because the fit needs only the users' mean rate.
MAX_SAMPLED_USERS = 20_000
# A rate from fewer errors has a relative standard error of 50% or more.
MIN_ERROR_COUNT = 5
# In standard deviations. If a larger shift is needed, the Gaussian model doesn't describe the scores.
MAX_SHIFT = 4.0


@dataclass(frozen=True)
class RiskModel:
    """Gaussian tails, shifted so that the users' rates average to the system's held-out `fmr` and `fnmr`.

    A user's rate is Φ(z + shift), where Φ is the standard normal CDF and Φ(z) the rate if their scores were
    Gaussian. The shifts correct for the skew of real scores at the operating point.
    """

    fmr: float
    fnmr: float
    fmr_shift: float
    fnmr_shift: float

    @classmethod
    def fit(
        cls, profiles: Profile, population: Population, thresholds: FloatArray, estimates: Rates
    ) -> RiskModel:
        """Fit the shifts to the held-out `estimates`. `thresholds` has each user's, as a similarity."""
        rows = np.flatnonzero(profiles.counts)
        rows = rows[:: compute_stride(len(rows), MAX_SAMPLED_USERS)]
        profiles = profiles.take(rows)
        fmr_probits, fnmr_probits = _compute_probits(profiles, population, thresholds[rows])
        fmr = estimates["fmr"] or 0.0
        fnmr = estimates["fnmr"] or 0.0
        return cls(
            fmr,
            fnmr,
            _fit_shift(fmr_probits, profiles.impostor.n, fmr, estimates["false_matches"]),
            _fit_shift(fnmr_probits, profiles.genuine.n, fnmr, estimates["false_non_matches"]),
        )

    def predict(
        self, profiles: Profile, population: Population, thresholds: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each user's FMR and FNMR at `thresholds`, which are similarities."""
        fmr_probits, fnmr_probits = _compute_probits(profiles, population, thresholds)
        return special.ndtr(fmr_probits + self.fmr_shift), special.ndtr(fnmr_probits + self.fnmr_shift)


def _compute_probits(
    profiles: Profile, population: Population, thresholds: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the probit of each user's FMR and FNMR, assuming Gaussian scores."""
    genuine = population.genuine.predict(profiles.genuine)
    impostor = population.predict_impostor(profiles.impostor)
    return (impostor.mean - thresholds) / impostor.std, (thresholds - genuine.mean) / genuine.std


def _fit_shift(probits: FloatArray, weights: FloatArray, rate: float, error_count: int | None) -> float:
    """Return the shift that makes the users' weighted mean rate equal `rate`, or 0 with too few errors."""
    if (error_count or 0) < MIN_ERROR_COUNT or not weights.any():
        return 0.0
    return find_root(
        lambda shift: float(np.average(special.ndtr(probits + shift), weights=weights)) - rate,
        -MAX_SHIFT,
        MAX_SHIFT,
    )
