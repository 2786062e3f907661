"""Costs of scores as log-likelihood ratios: Brümmer and du Preez's Cllr, and NIST's detection cost (DCF)."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field
lazy from scipy import optimize, special

from scorenorm import options
from scorenorm.data.numeric import FloatArray
from scorenorm.data.validation import RequestModel
from scorenorm.metrics.curves import ErrorCurve
from scorenorm.schemas.evaluations import Costs
from scorenorm.scoring.logistic import softplus

_Cost = Annotated[float, Field(ge=1e-9, le=1e9)]


class CostParameters(RequestModel):
    """The parameters of the detection cost function (DCF)."""

    prior: float = Field(
        default=options.DEFAULT_PRIOR,
        ge=1e-9,
        le=1 - 1e-9,
        description="The prior probability of a genuine attempt, for the DCF.",
    )
    miss_cost: _Cost = 1.0
    false_match_cost: _Cost = 1.0


def compute_costs(curve: ErrorCurve | None, parameters: CostParameters) -> Costs:
    """Return Cllr, minimum Cllr, and the normalized DCF at the Bayes threshold and at the best threshold.

        DCF = prior × miss_cost × FNMR + (1 - prior) × false_match_cost × FMR

    It is normalized by the cost of always accepting or always rejecting, whichever is lower. A score of -inf
    is a rejection in the DCF. It is no likelihood ratio, so Cllr omits it.
    """
    if not curve:
        return {"cllr": None, "min_cllr": None, "actual_dcf": None, "min_dcf": None}
    fnmr_weight = parameters.prior * parameters.miss_cost
    fmr_weight = (1 - parameters.prior) * parameters.false_match_cost
    bayes_threshold = math.log(fmr_weight / fnmr_weight)
    default_cost = min(fnmr_weight, fmr_weight)
    actual_fnmr = curve.compute_fnmr(bayes_threshold)
    actual_fmr = curve.compute_fmr(bayes_threshold)
    corner_costs = fnmr_weight * curve.fnmr[curve.corners] + fmr_weight * curve.fmr[curve.corners]
    genuine, impostor = (
        scores[np.searchsorted(scores, -np.inf, "right") :] for scores in (curve.genuine, curve.impostor)
    )
    has_both_labels = len(genuine) > 0 and len(impostor) > 0
    return {
        "cllr": _cllr(genuine, impostor) if has_both_labels else None,
        "min_cllr": _min_cllr(genuine, impostor) if has_both_labels else None,
        "actual_dcf": (fnmr_weight * actual_fnmr + fmr_weight * actual_fmr) / default_cost,
        "min_dcf": float(np.min(corner_costs)) / default_cost,
    }


def _cllr(genuine: FloatArray, impostor: FloatArray) -> float:
    """Return (mean(log2(1 + exp(-genuine))) + mean(log2(1 + exp(impostor)))) / 2."""
    return float(softplus(-genuine).mean() + softplus(impostor).mean()) / math.log(4)


def _min_cllr(genuine: FloatArray, impostor: FloatArray) -> float:
    """Return the Cllr of sorted scores after their best monotonic calibration (pool adjacent violators)."""
    # There is a bin for each distinct genuine score, and for each interval between and around them.
    bin_values = np.unique(genuine)

    def compute_bin_masses(scores: FloatArray) -> FloatArray:
        edges = np.column_stack([np.searchsorted(scores, bin_values, side) for side in ("left", "right")])
        return np.diff(edges.ravel(), prepend=0, append=len(scores)) / len(scores)

    genuine_mass = compute_bin_masses(genuine)
    impostor_mass = compute_bin_masses(impostor)
    is_occupied = genuine_mass + impostor_mass > 0
    genuine_mass = genuine_mass[is_occupied]
    impostor_mass = impostor_mass[is_occupied]
    total_mass = genuine_mass + impostor_mass
    posterior = optimize.isotonic_regression(genuine_mass / total_mass, weights=total_mass).x
    genuine_log_likelihood = special.xlogy(genuine_mass, posterior).sum()
    impostor_log_likelihood = special.xlogy(impostor_mass, 1 - posterior).sum()
    return abs(float(genuine_log_likelihood + impostor_log_likelihood)) / math.log(4)
