"""The F-norm ratio (Poh, Bengio and Ross, eq. 20)."""

import numpy as np

from scorenorm.data.numeric import FloatArray
from scorenorm.data.profiles import Profile
from scorenorm.scoring.population import Population


def compute_ratio(profile: Profile, population: Population, gamma: float) -> FloatArray:
    """Return each user's F-norm ratio, or NaN for all if no user has a genuine score.

                 1                      gap_j
        ------------------- = -----------------------    (eq. 20)
        σ^{F,C} + σ_j^{F,I}    σ^{F,C} gap_j + σ_j^I

    The right side follows from σ_j^{F,I} = σ_j^I / gap_j (eq. 9). Only its denominator uses the floored gap,
    so a negative gap gives a negative ratio.
    """
    gap = population.compute_gap(profile, gamma)
    floored_gap = population.apply_gap_floor(gap)
    genuine = profile.genuine
    has_genuine = genuine.n > 0
    if not has_genuine.any():
        return np.full(len(gap), np.nan)

    # σ^{F,C}, from the variance between users plus the variance within users.
    impostor_mean = profile.impostor.get_mean_or(population.impostor.mean)
    normalized_means = ((genuine.mean - impostor_mean) / floored_gap)[has_genuine]
    normalized_variances = (genuine.m2 / np.maximum(genuine.n, 1) / floored_gap**2)[has_genuine]
    normalized_genuine_std = float(np.sqrt(normalized_means.var() + normalized_variances.mean()))

    impostor_std = population.impostor.compute_floored_std(profile.impostor)
    return gap / (normalized_genuine_std * floored_gap + impostor_std)
