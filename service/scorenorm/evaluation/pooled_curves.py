"""Pools several systems' errors into a composite DET and a pooled EPC (Poh, Bengio and Ross, figure 6).

EPC stands for expected performance curve. For each weight alpha, each system gets the threshold that
minimizes alpha × FMR + (1 - alpha) × FNMR. The systems' error counts are then summed.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from scorenorm.evaluation.outcomes import TrialOutcomes
from scorenorm.metrics.curves import ErrorCurve
from scorenorm.schemas.evaluations import PooledCurves, PooledPoint

# Weights that space the points evenly along the DET curve, down to rates of about 1 in 10,000.
DET_ALPHAS = special.expit(np.linspace(-9, 9, 61)).tolist()


def pool_systems(systems: Sequence[TrialOutcomes], excluded_user_count: int) -> PooledCurves:
    """Return the pooled EER, DET and EPC, without each system's `excluded_user_count` weakest users.

    The DET's thresholds are optimal on the evaluation scores. The EPC's were set on the development scores.
    The pooled EER is the mean of the pooled FMR and FNMR, with each system at its own EER threshold.
    """
    curves = []
    for outcomes in systems:
        is_included, _ = outcomes.exclude_weakest(excluded_user_count)
        trials = outcomes.trials.filter_rows(is_included)
        curves.append(ErrorCurve(trials.score, trials.genuine))
    det = [
        _pool_errors(alpha, curves, [curve.find_weighted_threshold(alpha) for curve in curves])
        for alpha in DET_ALPHAS
    ]
    epc = []
    for points in zip(*(outcomes.epc for outcomes in systems), strict=True):
        alpha, _ = points[0]  # All systems use the same weights.
        epc.append(_pool_errors(alpha, curves, [threshold for _, threshold in points]))
    eer_point = _pool_errors(0.5, curves, [curve.find_eer_threshold() for curve in curves])
    return {"exclude_weakest": excluded_user_count, "eer": eer_point["hter"], "det": det, "epc": epc}


def _pool_errors(alpha: float, curves: Sequence[ErrorCurve], thresholds: Sequence[float]) -> PooledPoint:
    """Return the error rates over all systems' trials, with each system at its own threshold."""
    fmrs = [curve.compute_fmr(threshold) for curve, threshold in zip(curves, thresholds, strict=True)]
    fnmrs = [curve.compute_fnmr(threshold) for curve, threshold in zip(curves, thresholds, strict=True)]
    fmr = float(np.average(fmrs, weights=[len(curve.impostor) for curve in curves]))
    fnmr = float(np.average(fnmrs, weights=[len(curve.genuine) for curve in curves]))
    return {"alpha": alpha, "fmr": fmr, "fnmr": fnmr, "hter": (fmr + fnmr) / 2}
