"""Logistic regression with balanced class weights, so that its output is a log-likelihood ratio (LLR)."""

from collections.abc import Callable, Sequence

import numpy as np
lazy from scipy import optimize

from scorenorm.data.numeric import BoolArray, FloatArray
from scorenorm.scoring.normalization import AffineTransform

# A positive weight preserves the order of scores, even if they are uninformative.
MIN_WEIGHT = 1e-6
POSITIVE_BOUNDS = (MIN_WEIGHT, np.inf)
UNBOUNDED = (-np.inf, np.inf)
# For standardized scores. It matters only if the labels are separable, so that any slope would fit.
SLOPE_PRIOR_PRECISION = 0.01

# Maps the coefficients to each trial's LLR and to the Jacobian, which has a row for each coefficient.
PredictFunction = Callable[[FloatArray], tuple[FloatArray, FloatArray]]


def softplus(value: FloatArray) -> FloatArray:
    """Return log(1 + exp(value)). NumPy's and SciPy's implementations take three times as long."""
    correction: FloatArray = np.log1p(np.exp(-np.abs(value)))
    return correction + np.maximum(value, 0)


def compute_class_weights(genuine: BoolArray) -> FloatArray:
    """Return a weight for each trial, such that each label's weights sum to 1."""
    return np.where(genuine, 1 / (genuine.sum() or 1), 1 / ((~genuine).sum() or 1))


def fit_logistic(
    predict: PredictFunction,
    genuine: BoolArray,
    initial_coefficients: FloatArray,
    prior_precisions: FloatArray,
    bounds: Sequence[tuple[float, float]],
    impostor_odds: float = 1.0,
) -> FloatArray:
    """Return the coefficients within `bounds` that minimize the L2-regularized log loss of `predict`.

    `prior_precisions` are those of a zero-mean Gaussian prior on each coefficient, on a scale where a trial
    of the rarer label has the weight 1. `impostor_odds` above 1 optimize the fit for stricter thresholds.
    """
    signs = np.where(genuine, 1.0, -1.0)
    class_weights = compute_class_weights(genuine)
    penalties = prior_precisions * class_weights.max()
    weights = class_weights * np.where(genuine, 1.0, impostor_odds)

    def compute_loss_and_gradient(coefficients: FloatArray) -> tuple[float, FloatArray]:
        llr, jacobian = predict(coefficients)
        margins = signs * (llr - np.log(impostor_odds))
        log_losses = softplus(-margins)
        loss = weights @ log_losses + penalties @ coefficients**2 / 2
        gradient = penalties * coefficients + jacobian @ (weights * signs * np.expm1(-log_losses))
        return float(loss), gradient

    result = optimize.minimize(
        compute_loss_and_gradient, initial_coefficients, jac=True, method="L-BFGS-B", bounds=bounds
    )
    return np.asarray(result.x)


def standardize_scores(scores: FloatArray, genuine: BoolArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Standardize each row of `scores` by its impostor trials. Return the z-scores, means and deviations."""
    means = scores[:, ~genuine].mean(axis=1)
    stds = scores[:, ~genuine].std(axis=1)
    stds = np.where(stds > 0, stds, 1.0)
    return (scores - means[:, None]) / stds[:, None], means, stds


def fit_weighted_sum(
    scores: FloatArray, genuine: BoolArray, prior_precision: float
) -> tuple[FloatArray, float]:
    """Return a positive weight for each row of `scores`, and a bias, such that their sum is an LLR."""
    z_scores, means, stds = standardize_scores(scores, genuine)
    features = np.vstack([z_scores, np.ones(len(genuine))])
    weight_count = len(scores)
    coefficients = fit_logistic(
        lambda coefficients: (coefficients @ features, features),
        genuine,
        initial_coefficients=np.full(weight_count + 1, 0.5),
        prior_precisions=np.r_[np.full(weight_count, prior_precision), 0.0],
        bounds=[POSITIVE_BOUNDS] * weight_count + [UNBOUNDED],
    )
    weights = coefficients[:-1] / stds
    return weights, float(coefficients[-1] - weights @ means)


def fit_llr_transform(score: FloatArray, genuine: BoolArray) -> AffineTransform:
    """Return the increasing affine transform that calibrates `score` as an LLR."""
    (slope,), intercept = fit_weighted_sum(score[None], genuine, SLOPE_PRIOR_PRECISION)
    return AffineTransform(float(slope), intercept)
