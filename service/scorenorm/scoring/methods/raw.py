"""No normalization: the result is the similarity y."""

from scorenorm.data.numeric import FloatOrArray, fill_like
from scorenorm.data.profiles import Profile
from scorenorm.scoring.population import Population


def compute_offset_and_scale(
    profile: Profile[FloatOrArray], population: Population, gamma: float
) -> tuple[FloatOrArray, FloatOrArray]:
    """Return the offset 0 and the scale 1."""
    return fill_like(0, profile.impostor.n), fill_like(1, profile.impostor.n)
