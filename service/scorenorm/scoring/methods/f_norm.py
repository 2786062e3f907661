"""F-norm, eq. 14 of Poh, Bengio and Ross, "Revisiting Doddington's Zoo".

                      y - μ_j^I
    y_j^F = -------------------------------
            γ μ_j^C + (1 - γ) μ^C - μ_j^I

y is the similarity. μ_j^C and μ_j^I are user j's genuine (client) and impostor means, and μ^C is the
population's genuine mean. γ, from 0 to 1, weights μ_j^C against μ^C, because a user has few genuine scores.
With γ = 1 this is eq. 11, which maps the user's genuine mean to 1 and impostor mean to 0 (eqs. 12 and 13).
"""

from scorenorm.data.numeric import FloatOrArray
from scorenorm.data.profiles import Profile
from scorenorm.scoring.population import Population


def compute_offset_and_scale(
    profile: Profile[FloatOrArray], population: Population, gamma: float
) -> tuple[FloatOrArray, FloatOrArray]:
    """Return the offset μ_j^I and the scale γ μ_j^C + (1 - γ) μ^C - μ_j^I of eq. 14.

    The population's mean replaces a mean that the user lacks. Unlike in the paper, the scale is at least
    `population.min_gap`, because a negative scale would accept the lowest scores.
    """
    user_impostor_mean = profile.impostor.get_mean_or(population.impostor.mean)  # μ_j^I
    gap = population.compute_gap(profile, gamma)  # γ μ_j^C + (1 - γ) μ^C - μ_j^I
    return user_impostor_mean, population.apply_gap_floor(gap)
