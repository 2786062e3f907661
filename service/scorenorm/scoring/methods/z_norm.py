"""Z-norm, eq. 3 of Poh, Bengio and Ross, "Revisiting Doddington's Zoo".

    y_j^Z = (y - μ_j^I) / σ_j^I

y is the similarity. μ_j^I and σ_j^I are the mean and standard deviation of user j's impostor scores.
"""

from scorenorm.data.numeric import FloatOrArray
from scorenorm.data.profiles import Profile
from scorenorm.scoring.population import Population


def compute_offset_and_scale(
    profile: Profile[FloatOrArray], population: Population, gamma: float
) -> tuple[FloatOrArray, FloatOrArray]:
    """Return the offset μ_j^I and the scale σ_j^I of eq. 3.

    The population's values replace those that the user lacks. Unlike in the paper, σ_j^I has a floor.
    """
    user_impostor_mean = profile.impostor.get_mean_or(population.impostor.mean)  # μ_j^I
    user_impostor_std = population.impostor.compute_floored_std(profile.impostor)  # σ_j^I
    return user_impostor_mean, user_impostor_std
