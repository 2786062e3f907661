"""The constrained F-norm ratio (Poh, Bengio and Ross, eq. 21), which the paper recommends."""

from scorenorm.data.numeric import FloatArray
from scorenorm.data.profiles import Profile
from scorenorm.scoring.population import Population


def compute_ratio(profile: Profile, population: Population, gamma: float) -> FloatArray:
    """Return each user's constrained F-norm ratio.

            1         γ μ_j^C + (1 - γ) μ^C - μ_j^I
        --------- = ---------------------------------    (eq. 21)
        σ_j^{F,I}                σ_j^I

    The right side follows from eq. 9: F-norm divides scores by gap_j, so σ_j^{F,I} = σ_j^I / gap_j. The paper
    gives it as eq. 22, which is misprinted: it has the gap in the denominator, and would rank strong users as
    weak. The gap has no floor here, so a user with a negative one ranks below all with a positive one.

    `Population` does the division, because a fusion selects each user's best matchers by the same ratio.
    """
    return population.compute_constrained_f_norm_ratio(profile, gamma)
