"""Z-shift, eq. 4 of Poh, Bengio and Ross, "Revisiting Doddington's Zoo".

    y_j^Z' = y - μ_j^I

y is the similarity, and μ_j^I is the mean of user j's impostor scores.
"""

from scorenorm.data.numeric import FloatOrArray, fill_like
from scorenorm.data.profiles import Profile
from scorenorm.scoring.population import Population


def compute_offset_and_scale(
    profile: Profile[FloatOrArray], population: Population, gamma: float
) -> tuple[FloatOrArray, FloatOrArray]:
    """Return the offset μ_j^I and the scale 1 of eq. 4. The population's mean replaces a missing μ_j^I."""
    user_impostor_mean = profile.impostor.get_mean_or(population.impostor.mean)  # μ_j^I
    return user_impostor_mean, fill_like(1, profile.impostor.n)
