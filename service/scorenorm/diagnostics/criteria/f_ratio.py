"""The F-ratio (Poh, Bengio and Ross, eq. 5)."""

import numpy as np

from scorenorm.data.numeric import FloatArray
from scorenorm.data.profiles import Profile
from scorenorm.scoring.population import Population


def compute_ratio(profile: Profile, population: Population, gamma: float) -> FloatArray:
    """Return each user's F-ratio, or NaN with fewer than 2 genuine scores. `gamma` is unused.

                    μ_j^C - μ_j^I
        F-ratio_j = -------------    (eq. 5)
                    σ_j^C + σ_j^I

    For Gaussian scores, EER_j = 1/2 - 1/2 erf(F-ratio_j / √2) (eq. 6).
    """
    genuine, impostor = profile
    genuine_std = population.genuine.compute_floored_std(genuine)
    impostor_std = population.impostor.compute_floored_std(impostor)
    return np.where(genuine.n > 1, (genuine.mean - impostor.mean) / (genuine_std + impostor_std), np.nan)
