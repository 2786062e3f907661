"""The criteria that rank users by how well they are recognized.

Each has a module whose `compute_ratio` is higher for a stronger user, and NaN where it is undefined.
Equation numbers refer to Poh, Bengio and Ross, "Revisiting Doddington's Zoo: A Systematic Method to Assess
User-dependent Variabilities". The modules use its notation:

    μ_j^C, σ_j^C          the mean and standard deviation of user j's genuine (client) scores
    μ_j^I, σ_j^I          the same for the impostor scores against user j
    μ^C, σ^C              the same for the genuine scores of all users
    σ^{F,C}, σ_j^{F,I}    σ^C and σ_j^I after F-norm
    γ                     `gamma`, the weight of μ_j^C against μ^C

The *gap* is F-norm's denominator (eq. 14), which `Population.compute_gap` returns:

    gap_j = γ μ_j^C + (1 - γ) μ^C - μ_j^I

Unlike in the paper, a user's standard deviation has a floor, so that equal scores give a finite ratio.
"""

import numpy as np

from scorenorm.data import registry
from scorenorm.data.numeric import FloatArray
from scorenorm.data.profiles import Profile
from scorenorm.options import RatioName
from scorenorm.scoring.population import Population

RATIO_MODULES = registry.import_named_modules(__name__, RatioName)


def compute_ratios(name: RatioName, profiles: Profile, population: Population, gamma: float) -> FloatArray:
    """Return each user's value of the criterion `name`.

    It is NaN for a broken profile, with fewer than 2 impostor scores, and where the criterion is undefined.
    """
    profiles = profiles.clear_where(population.outlier_limits.is_broken(profiles))
    ratios: FloatArray = RATIO_MODULES[name].compute_ratio(profiles, population, gamma)
    return np.where(profiles.impostor.n > 1, ratios, np.nan)


def explain_undefined_ratio(profile: Profile[float], population: Population) -> str:
    """Return why `compute_ratios` gives NaN for a `profile` that is not broken."""
    if profile.impostor.n < 2:
        return "has fewer than 2 impostor scores"
    if np.isnan(population.genuine.mean):
        return "no user has a genuine score yet"
    return "has fewer than 2 genuine scores"
