"""Selects which of a matcher's measures to use, and fits their weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scorenorm.data.numeric import BoolArray, FloatArray, IndexArray
from scorenorm.data.statistics import compute_placements, compute_t_tail, estimate_cluster_variance
from scorenorm.data.trials import UNKNOWN_SOURCE, Trials
from scorenorm.schemas.calibrations import ExclusionReason
from scorenorm.scoring import logistic
from scorenorm.scoring.logistic import POSITIVE_BOUNDS, UNBOUNDED
from scorenorm.scoring.measures import Measure, MeasureWeights, map_to_positive
from scorenorm.scoring.normalization import IDENTITY_TRANSFORM, Normalization

# About five for each coefficient of a model with one measure.
MIN_SCORES_PER_LABEL = 30
# If a measure has this many distinct values, the outermost ones at each end may be sentinels, such as -999.
MIN_DISTINCT_VALUES_TO_TRIM = 30
MAX_SENTINELS_PER_END = 2
# A value is also a sentinel if it is more median absolute deviations (MAD) than this from the median.
MAX_MAD_DISTANCE = 20.0
# If a cohort statistic leaks the label, measures that correlate with it this much leak it too, less visibly.
MIN_LEAKAGE_CORRELATION = 0.3
# A measure's effect is constant beyond this z-score.
MAX_Z_SCORE = 4.0
# The training range extends this many standard deviations beyond the registered values.
RANGE_MARGIN_STDS = 0.5
# Scores are known to be informative, and a scale coefficient is harder to estimate than a shift coefficient.
SCORE_PRIOR_PRECISION = 0.1
SHIFT_PRIOR_PRECISION = 1.0
SCALE_PRIOR_PRECISION = 10.0
# Most thresholds are stricter than the EER's. These odds reduced errors there, at almost no cost in EER.
IMPOSTOR_ODDS = 10.0
# The probability that a measure of pure noise is selected.
SIGNIFICANCE_LEVEL = 1 / 200
# Limits on the AUC of the measures alone. Real matchers' measures without leakage stayed below the first.
# The second changes an FMR by less than a target's confidence margin.
MAX_MEASURE_ONLY_AUC = 0.62
MAX_NEGLIGIBLE_AUC = 0.51


class TrainingData(NamedTuple):
    """Trials, and the held-out normalization of each."""

    trials: Trials
    normalization: Normalization

    def take(self, rows: BoolArray) -> TrainingData:
        """Return the data of the trials that `rows` selects."""
        return TrainingData(self.trials.take(rows), self.normalization.take(rows))


def select_measures(
    data: TrainingData, names: Sequence[str]
) -> tuple[list[Measure], dict[str, ExclusionReason]]:
    """Return the measures to use, with zero coefficients, and the reason for excluding each of the others."""
    measures, exclusions = _select_by_coverage(data.trials, names)
    for measure in list(measures):
        if not _is_correlated_with_scores(data.take(compute_in_range_mask(data.trials, [measure])), measure):
            exclusions[measure.name] = "no_gain"
            measures.remove(measure)
    while measures:
        trials = data.trials.take(compute_in_range_mask(data.trials, measures))
        z_scores = _compute_z_scores(trials, measures)
        if min(trials.counts) < MIN_SCORES_PER_LABEL:
            exclusions[measures.pop().name] = "too_few_scores"  # The last one has the lowest coverage.
        elif _compute_excess_auc(z_scores, trials) > 0:
            # Exclude the measure with the most leakage, and those that correlate with it.
            leakages = [_compute_excess_auc(values[None], trials) for values in z_scores]
            leaking_values = z_scores[int(np.argmax(leakages))]
            for measure, values in zip(list(measures), z_scores, strict=True):
                covariance = np.mean((values - values.mean()) * leaking_values)
                # |Pearson r| >= MIN_LEAKAGE_CORRELATION, without dividing by a standard deviation of 0.
                if abs(covariance) >= MIN_LEAKAGE_CORRELATION * values.std() * leaking_values.std():
                    exclusions[measure.name] = "gives_label_away"
                    measures.remove(measure)
        else:
            break
    return sorted(measures, key=lambda measure: names.index(measure.name)), exclusions


def fit_weights(data: TrainingData, measures: Sequence[Measure]) -> MeasureWeights:
    """Fit the weights of `measures`. Every trial in `data` must satisfy `compute_in_range_mask`."""
    return _MeasureRegression(data, measures).to_weights()


def compute_in_range_mask(trials: Trials, measures: Sequence[Measure]) -> BoolArray:
    """Return a mask of the trials that have all of `measures` within their training ranges."""
    masks = np.array([measure.is_in_training_range(trials.measures[measure.name]) for measure in measures])
    return np.asarray(np.all(masks, axis=0))


def assign_subject_codes(trials: Trials) -> IndexArray:
    """Return a code for the subject who gave each trial's sample, as a subject's measures are correlated.

    A user's unknown impostors count as one subject.
    """
    # The remainder modulo 3 separates users, unknown impostors and known impostors.
    user_keys = 3 * trials.user.astype(np.int64)
    impostor_keys = np.where(trials.source == UNKNOWN_SOURCE, user_keys + 1, 3 * trials.source + 2)
    _, codes = np.unique(np.where(trials.genuine, user_keys, impostor_keys), return_inverse=True)
    return codes


def _select_by_coverage(
    trials: Trials, names: Sequence[str]
) -> tuple[list[Measure], dict[str, ExclusionReason]]:
    """Return the non-constant measures that enough trials have, by descending count, and the exclusions.

    A trial needs all selected measures, so a rare one would also remove the other measures' training data.
    """
    candidates = [_summarize_measure(name, trials.measures[name]) for name in names]
    counts = {
        measure.name: min(trials.take(compute_in_range_mask(trials, [measure])).counts)
        for measure in candidates
    }
    measures = []
    exclusions: dict[str, ExclusionReason] = {}
    for measure in sorted(candidates, key=lambda measure: -counts[measure.name]):
        if counts[measure.name] < max(MIN_SCORES_PER_LABEL, max(counts.values()) / 2):
            exclusions[measure.name] = "too_few_scores"
        elif not measure.std:
            exclusions[measure.name] = "no_gain"
        else:
            measures.append(measure)
    return measures, exclusions


def _summarize_measure(name: str, values: FloatArray) -> Measure:
    """Return a measure with the training range, mean and deviation of `values`, and zero coefficients.

    The range is found on the distinct values, so that a sentinel such as 0 or -999 can't widen it, however
    frequent it is.
    """
    distinct_values = np.unique(values[~np.isnan(values)])
    if len(distinct_values) >= MIN_DISTINCT_VALUES_TO_TRIM:
        distinct_values = distinct_values[MAX_SENTINELS_PER_END:-MAX_SENTINELS_PER_END]
    if len(distinct_values) > 2:
        distances = np.abs(distinct_values - np.quantile(distinct_values, 0.5, method="lower"))
        distinct_values = distinct_values[distances <= MAX_MAD_DISTANCE * np.median(distances)]
    if not len(distinct_values):
        return Measure(name, 0.0, 0.0, 0.0, 0.0, MAX_Z_SCORE, 0.0, 0.0)
    inliers = values[(values >= distinct_values[0]) & (values <= distinct_values[-1])]
    mean = float(inliers.mean())
    std = float(inliers.std()) if len(distinct_values) > 1 else 0.0
    low = float(distinct_values[0]) - RANGE_MARGIN_STDS * std
    high = float(distinct_values[-1]) + RANGE_MARGIN_STDS * std
    return Measure(name, low, high, mean, std, MAX_Z_SCORE, 0.0, 0.0)


def _compute_z_scores(trials: Trials, measures: Sequence[Measure]) -> FloatArray:
    """Return the clipped z-scores, with a row for each measure and a column for each trial."""
    return np.array([measure.compute_z_score(trials.measures[measure.name]) for measure in measures])


def _is_correlated_with_scores(data: TrainingData, measure: Measure) -> bool:
    """Return whether `measure` correlates significantly with the rank or dispersion of a label's scores.

    There are too few errors to test a measure's effect on them, whereas these tests use every score. They are
    clustered by subject, with a Bonferroni correction.
    """
    trials, normalization = data
    standardized = normalization.standardize(normalization.normalize(trials.score))
    subjects = assign_subject_codes(trials)
    p_values = []
    for label_mask in (trials.genuine, ~trials.genuine):
        z_scores = measure.compute_z_score(trials.measures[measure.name][label_mask])
        scores = standardized[label_mask]
        ranks = np.searchsorted(np.sort(scores), scores) / len(scores)
        _, clusters = np.unique(subjects[label_mask], return_inverse=True)
        for response in (ranks, np.abs(ranks - ranks.mean())):
            totals = np.bincount(clusters, (z_scores - z_scores.mean()) * (response - response.mean()))
            if len(totals) > 1 and totals.std() > 0:
                variance = estimate_cluster_variance(totals - totals.mean(), len(totals))
                p_values.append(2 * compute_t_tail(totals.sum(), variance, len(totals)))
    return any(p_value * len(p_values) < SIGNIFICANCE_LEVEL for p_value in p_values)


def _compute_measure_only_llr(z_scores: FloatArray, genuine: BoolArray) -> FloatArray:
    """Return each trial's log-likelihood ratio from a regression on the measures without the score."""
    features = np.vstack([z_scores, np.abs(z_scores), np.ones(len(genuine))])
    precisions = np.r_[np.full(2 * len(z_scores), SHIFT_PRIOR_PRECISION), 0.0]
    coefficients = logistic.fit_logistic(
        lambda coefficients: (coefficients @ features, features),
        genuine,
        initial_coefficients=np.zeros(len(precisions)),
        prior_precisions=precisions,
        bounds=[UNBOUNDED] * len(precisions),
    )
    return np.asarray(coefficients @ features)


def _compute_excess_auc(z_scores: FloatArray, trials: Trials) -> float:
    """Return the AUC of the measures alone minus its limit, so that a positive result means label leakage.

    The limit is `MAX_MEASURE_ONLY_AUC`, or three standard errors above `MAX_NEGLIGIBLE_AUC` if that is lower.
    The AUC is first corrected for overfitting.
    """
    genuine = trials.genuine
    subjects = assign_subject_codes(trials)
    llr = _compute_measure_only_llr(z_scores, genuine)
    auc_variance = 0.0
    for label_mask in (~genuine, genuine):
        placements = compute_placements(llr[label_mask], np.sort(llr[~label_mask]))
        residuals = (placements - placements.mean()) / len(placements)
        auc_variance += estimate_cluster_variance(np.bincount(subjects[label_mask], residuals))
    auc = placements.mean()  # The last placements are the genuine trials'.
    overfitting_bias = np.sqrt(len(z_scores) * logistic.compute_class_weights(genuine).max() / 12)
    max_auc = min(MAX_MEASURE_ONLY_AUC, MAX_NEGLIGIBLE_AUC + 3 * np.sqrt(auc_variance))
    return float(auc - overfitting_bias - max_auc)


class _MeasureRegression:
    """Fits llr = (a · scores + bias + w · x) × map_to_positive(v · x) + the LLR of the measures alone.

    `scores` are the three forms in `MeasureWeights`, and x has the measures' z-scores. The last term is a
    fixed offset, so the coefficients model only how measures change a score's meaning. They gain nothing from
    separating the registered impostors' samples from the users', which would not generalize to new impostors.
    """

    def __init__(self, data: TrainingData, measures: Sequence[Measure]) -> None:
        trials, normalization = data
        normalized = normalization.normalize(trials.score)
        score_forms = np.array([normalized, normalization.standardize(normalized), trials.score])
        scores, self._score_means, self._score_stds = logistic.standardize_scores(score_forms, trials.genuine)
        self._measures = measures
        self._z_scores = _compute_z_scores(trials, measures)
        self._linear_features = np.vstack([scores, np.ones(len(trials)), self._z_scores])
        self._measure_only_llr = _compute_measure_only_llr(self._z_scores, trials.genuine)
        # The coefficients are a (three values), bias, w and v, in that order.
        measure_count = len(measures)
        self._coefficients = logistic.fit_logistic(
            self._predict,
            trials.genuine,
            initial_coefficients=np.r_[1.0, 0.1, 0.1, -2.0, np.zeros(2 * measure_count)],
            prior_precisions=np.repeat(
                [SCORE_PRIOR_PRECISION, 0.0, SHIFT_PRIOR_PRECISION, SCALE_PRIOR_PRECISION],
                [3, 1, measure_count, measure_count],
            ),
            bounds=[POSITIVE_BOUNDS] * 3 + [UNBOUNDED] * (1 + 2 * measure_count),
            impostor_odds=IMPOSTOR_ODDS,
        )

    def to_weights(self) -> MeasureWeights:
        """Return the fitted coefficients as weights for scores that aren't standardized."""
        score_coefficients, (bias,), shift_coefficients, scale_coefficients = np.split(
            self._coefficients, [3, 4, 4 + len(self._measures)]
        )
        score_weights = score_coefficients / self._score_stds
        shifts = shift_coefficients @ self._z_scores
        shift_margin = RANGE_MARGIN_STDS * shifts.std()
        measures = tuple(
            replace(measure, shift_coefficient=shift_coefficient, scale_coefficient=scale_coefficient)
            for measure, shift_coefficient, scale_coefficient in zip(
                self._measures, shift_coefficients.tolist(), scale_coefficients.tolist(), strict=True
            )
        )
        return MeasureWeights(
            measures=measures,
            normalized=float(score_weights[0]),
            standardized=float(score_weights[1]),
            raw=float(score_weights[2]),
            bias=float(bias - score_weights @ self._score_means),
            shift_range=(float(shifts.min() - shift_margin), float(shifts.max() + shift_margin)),
            output_transform=IDENTITY_TRANSFORM,
        )

    def _predict(self, coefficients: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each trial's LLR, and the Jacobian with respect to `coefficients`."""
        linear_count = len(self._linear_features)
        linear_term = coefficients[:linear_count] @ self._linear_features
        scale_term = coefficients[linear_count:] @ self._z_scores
        factor = map_to_positive(scale_term)
        scale_term_derivative = linear_term * factor / (factor - scale_term)
        jacobian = np.vstack([self._linear_features * factor, self._z_scores * scale_term_derivative])
        return linear_term * factor + self._measure_only_llr, jacobian
