"""The constrained F-ratio (Poh, Bengio and Ross, eq. 18)."""

from scorenorm.data.numeric import FloatArray
from scorenorm.data.profiles import Profile
from scorenorm.scoring.population import Population


def compute_ratio(profile: Profile, population: Population, gamma: float) -> FloatArray:
    """Return each user's constrained F-ratio.

        γ μ_j^C + (1 - γ) μ^C - μ_j^I
        -----------------------------    (eq. 18)
                 σ^C + σ_j^I

    It is the F-ratio (eq. 5) with μ_j^C shrunk toward μ^C, and with σ^C in place of the unreliable σ_j^C.
    """
    gap = population.compute_gap(profile, gamma)
    impostor_std = population.impostor.compute_floored_std(profile.impostor)
    return gap / (population.genuine.std + impostor_std)
