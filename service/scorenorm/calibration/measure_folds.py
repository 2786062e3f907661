"""Cross-fits a member's measure weights, so that no held-out score uses weights fitted on its own subject."""

from dataclasses import dataclass, replace

import numpy as np

from scorenorm.data.numeric import BoolArray, FloatArray, IndexArray
from scorenorm.data.statistics import assign_folds_in_order
from scorenorm.data.trials import Trials
from scorenorm.metrics import heldout
from scorenorm.metrics.heldout import FOLD_COUNT, HeldOutScores
from scorenorm.schemas.calibrations import ExclusionReason
from scorenorm.scoring import logistic, measure_training
from scorenorm.scoring.development_set import DevelopmentSet
from scorenorm.scoring.measure_training import TrainingData
from scorenorm.scoring.measures import MeasureWeights
from scorenorm.scoring.normalization import AffineTransform, Normalizer

# Ample for twenty coefficients.
MAX_SCORES_PER_LABEL = 30_000


@dataclass(frozen=True)
class CrossFittedWeights:
    """Measure weights fitted on all folds, for decisions, and without each fold, for held-out estimates.

    `folds` has the fold of each of the member's trials, which indexes `fold_weights`.
    """

    weights: MeasureWeights
    fold_weights: list[MeasureWeights]
    folds: IndexArray

    def is_in_training_range(self, trials: Trials) -> BoolArray:
        """Return a mask of the trials that have all selected measures within their training ranges."""
        return measure_training.compute_in_range_mask(trials, self.weights.measures)

    def apply_to(self, held_out: HeldOutScores, folds: IndexArray) -> HeldOutScores:
        """Adjust each held-out score by the weights that were fitted without its fold in `folds`.

        As after a fusion, the result has no similarities: its trials hold the normalized scores.
        """
        slope, intercept = np.empty((2, len(folds)))
        for fold, weights in enumerate(self.fold_weights):
            mask = folds == fold
            measures = {name: values[mask] for name, values in held_out.trials.measures.items()}
            slope[mask], intercept[mask], _ = weights.compute_transform(
                held_out.normalization.take(mask), measures
            )
        normalized = slope * held_out.normalized + intercept
        user_slope, user_intercept, _ = self.weights.compute_transform(
            held_out.user_normalization, self.weights.mean_values
        )
        user_normalization = held_out.user_normalization.apply_transform(user_slope, user_intercept)
        return replace(
            held_out,
            trials=held_out.trials.with_scores(normalized),
            normalized=normalized,
            normalization=held_out.normalization.apply_transform(slope, intercept),
            user_normalization=replace(
                user_normalization,
                offset=np.zeros_like(user_normalization.offset),
                scale=np.ones_like(user_normalization.scale),
            ),
        )


def fit_measure_weights(
    member: DevelopmentSet, normalizer: Normalizer
) -> tuple[CrossFittedWeights | None, dict[str, ExclusionReason]]:
    """Return the member's weights, or None if no measure is selected, and the reason for each exclusion."""
    if not member.settings.measures:
        return None, {}
    trials = member.trials
    sample_rows = trials.sample_rows_per_label(MAX_SCORES_PER_LABEL)
    held_out = heldout.normalize_in_folds(trials, normalizer).take(sample_rows)
    folds = _assign_subject_folds(trials)
    measures, exclusions = measure_training.select_measures(
        TrainingData(held_out.trials, held_out.normalization), member.settings.measures
    )
    if not measures:
        return None, exclusions

    compute_in_range_mask = measure_training.compute_in_range_mask(held_out.trials, measures)
    held_out = held_out.take(compute_in_range_mask)
    sample_folds = folds[sample_rows][compute_in_range_mask]
    data = TrainingData(held_out.trials, held_out.normalization)
    training_masks = [sample_folds != fold for fold in range(FOLD_COUNT)]
    if any(0 in held_out.trials.take(mask).counts for mask in training_masks):
        return None, exclusions | {measure.name: "too_few_scores" for measure in measures}
    fold_weights = [measure_training.fit_weights(data.take(mask), measures) for mask in training_masks]
    weights = measure_training.fit_weights(data, measures)

    adjusted_scores = CrossFittedWeights(weights, fold_weights, folds).apply_to(held_out, sample_folds)
    output_transform = _fit_output_transform(
        held_out.normalized, adjusted_scores.normalized, held_out.trials.genuine, normalizer
    )
    weights, *fold_weights = (
        replace(fitted_weights, output_transform=output_transform)
        for fitted_weights in (weights, *fold_weights)
    )
    return CrossFittedWeights(weights, fold_weights, folds), exclusions


def _assign_subject_folds(trials: Trials) -> IndexArray:
    """Return each trial's fold. Whole subjects are assigned round-robin, independently of their codes."""
    subjects = measure_training.assign_subject_codes(trials)
    trial_counts = np.bincount(subjects)
    mean_scores = np.bincount(subjects, trials.score) / trial_counts
    genuine_fractions = np.bincount(subjects, trials.genuine) / trial_counts
    return assign_folds_in_order(np.lexsort((mean_scores, genuine_fractions)), FOLD_COUNT)[subjects]


def _fit_output_transform(
    base_scores: FloatArray, adjusted_scores: FloatArray, genuine: BoolArray, normalizer: Normalizer
) -> AffineTransform:
    """Return the transform that puts `adjusted_scores` on the scale of `base_scores`, which use no measures.

    A normalized score then corresponds to the same log-likelihood ratio with and without measures.
    """
    adjusted_to_llr = logistic.fit_llr_transform(adjusted_scores, genuine)
    if normalizer.method == "llr":
        return adjusted_to_llr
    base_to_llr = logistic.fit_llr_transform(base_scores, genuine)
    return AffineTransform(
        adjusted_to_llr.slope / base_to_llr.slope,
        (adjusted_to_llr.intercept - base_to_llr.intercept) / base_to_llr.slope,
    )
