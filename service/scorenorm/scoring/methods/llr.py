"""A linear approximation of the user-specific log-likelihood ratio (LLR).

Eq. 1 of Poh, Bengio and Ross, "Revisiting Doddington's Zoo", defines y_j^LLR = log(p(y|C, j) / p(y|I, j)).
The approximation is not from the paper:

    y_j^LLR ≈ (y - offset) / scale
    offset = m^I + (m^C - m^I) s^I / (s^C + s^I)
    scale = (s^C + s^I)² / (4 (m^C - m^I))

m and s are the predictive mean and standard deviation of user j's genuine (C) and impostor (I) scores, shrunk
toward the population. For Gaussian scores, the offset is the user's EER threshold, and the result is exact if
s^C = s^I.
"""

from scorenorm.data.numeric import FloatOrArray
from scorenorm.data.profiles import Profile
from scorenorm.scoring.population import Population


def compute_offset_and_scale(
    profile: Profile[FloatOrArray], population: Population, gamma: float
) -> tuple[FloatOrArray, FloatOrArray]:
    """Return the offset and scale of the linear LLR. m^C - m^I is at least `population.min_gap`."""
    genuine = population.genuine.predict(profile.genuine)  # m^C, s^C
    impostor = population.predict_impostor(profile.impostor)  # m^I, s^I
    gap = population.apply_gap_floor(genuine.mean - impostor.mean)
    std_sum = genuine.std + impostor.std
    offset = impostor.mean + gap * impostor.std / std_sum
    scale = std_sum * std_sum / (4 * gap)
    return offset, scale
