"""Measures which user statistics generalize from development scores to evaluation scores.

This is the study in section 4 of Poh, Bengio and Ross (figures 3 and 5).
"""

import numpy as np

from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.numeric import FloatArray
from scorenorm.data.profiles import Profile
from scorenorm.data.trials import Trials
from scorenorm.diagnostics import criteria
from scorenorm.schemas.evaluations import Agreement
from scorenorm.scoring.normalization import Normalizer
from scorenorm.scoring.population import Population

# The correlation of two points is always ±1.
MIN_USERS_FOR_CORRELATION = 3


def measure_stability(
    normalizer: Normalizer, dev_profiles: Profile, eval_trials: Trials, settings: MatcherSettings
) -> dict[str, Agreement]:
    """Return how well each user statistic and ranking criterion agrees between the two sets of scores.

    `eval_trials` has raw scores, not similarities.
    """
    outlier_limits = normalizer.outlier_limits

    def compute_statistics(profiles: Profile) -> dict[str, FloatArray]:
        population = Population.fit(profiles, outlier_limits)
        usable_profiles = profiles.clear_where(outlier_limits.is_broken(profiles))
        statistics = {}
        for label, moments in zip(("genuine", "impostor"), usable_profiles, strict=True):
            statistics[f"{label}_mean"] = settings.sign * moments.get_mean_or(np.nan)
            statistics[f"{label}_std"] = np.where(moments.n > 1, moments.std, np.nan)
        for name in criteria.RATIO_MODULES:
            statistics[name] = criteria.compute_ratios(name, profiles, population, normalizer.gamma)
        return statistics

    dev_statistics = compute_statistics(dev_profiles)
    similarity_trials = eval_trials.with_scores(settings.to_similarity(eval_trials.score))
    eval_statistics = compute_statistics(
        outlier_limits.compute_filtered_profiles(similarity_trials, settings)
    )
    return {name: _compute_agreement(dev_statistics[name], eval_statistics[name]) for name in dev_statistics}


def _compute_agreement(dev_values: FloatArray, eval_values: FloatArray) -> Agreement:
    """Return the Pearson correlation and the bias, E[dev - eval], over the users who have both values."""
    has_both = np.isfinite(dev_values) & np.isfinite(eval_values)
    dev_values = dev_values[has_both]
    eval_values = eval_values[has_both]
    user_count = len(dev_values)
    has_correlation = (
        user_count >= MIN_USERS_FOR_CORRELATION and dev_values.std() > 0 and eval_values.std() > 0
    )
    return {
        "users": user_count,
        "correlation": float(np.corrcoef(dev_values, eval_values)[0, 1]) if has_correlation else None,
        "bias": float(np.mean(dev_values - eval_values)) if user_count else None,
    }
