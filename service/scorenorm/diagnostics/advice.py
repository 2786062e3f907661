"""Flags a user's high predicted error rates, and recommends an action."""

from scorenorm import options
from scorenorm.calibration.model import CalibratedModel
from scorenorm.data.profiles import Profile
from scorenorm.metrics.risk import RiskModel
from scorenorm.schemas.users import Risk
from scorenorm.scoring.population import SUFFICIENT_SCORE_COUNT, Population

# A prediction for one user is imprecise, so it counts as high only above this multiple of the system's rate.
HIGH_RATE_FACTOR = 2.0
# A rate up to this never counts as high.
NEGLIGIBLE_RATE = 1e-4


def assess_risks(model: CalibratedModel, profiles: Profile) -> list[Risk]:
    """Return the risk of each user in `profiles`. The `model` must have a risk model."""
    fmrs, fnmrs = model.predict_user_rates(profiles)
    assert model.risk
    return [
        assess_risk(model.risk, profiles.get_user(index), model.normalizer.population, fmr, fnmr)
        for index, (fmr, fnmr) in enumerate(zip(fmrs.tolist(), fnmrs.tolist(), strict=True))
    ]


def assess_risk(
    risk_model: RiskModel, profile: Profile[float], population: Population, fmr: float, fnmr: float
) -> Risk:
    """Return which of a user's predicted `fmr` and `fnmr` is high, and the recommended action."""
    is_fmr_high = fmr > min(max(HIGH_RATE_FACTOR * risk_model.fmr, NEGLIGIBLE_RATE), options.MAX_FMR)
    is_fnmr_high = fnmr > min(max(HIGH_RATE_FACTOR * risk_model.fnmr, NEGLIGIBLE_RATE), options.MAX_FNMR)
    risk: Risk = {"fmr": fmr, "fnmr": fnmr, "trouble": "none", "advice": "none"}
    if is_fmr_high and is_fnmr_high:
        risk["trouble"] = "both"
    elif is_fmr_high:
        risk["trouble"] = "false_matches"
    elif is_fnmr_high:
        risk["trouble"] = "false_rejects"
    else:
        return risk

    genuine_deficit = population.genuine.mean - profile.genuine.get_mean_or(population.genuine.mean)
    impostor_excess = profile.impostor.get_mean_or(population.impostor.mean) - population.impostor.mean
    is_fnmr_dominant = is_fnmr_high and (fnmr >= fmr or not is_fmr_high)
    if profile.impostor.n < SUFFICIENT_SCORE_COUNT:
        risk["advice"] = "more_impostor_scores"
    elif is_fnmr_dominant and genuine_deficit >= impostor_excess:
        risk["advice"] = "enrol_again"
    else:
        risk["advice"] = "another_matcher"
    return risk
