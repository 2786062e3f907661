"""Classifies users into the biometric menagerie.

Doddington defined sheep, goats, lambs and wolves. Yager and Dunstone added doves, chameleons, phantoms and
worms.
"""

import numpy as np
lazy from scipy import special

from scorenorm.data.numeric import BoolArray, IndexArray
from scorenorm.data.profiles import Moments, Profile
from scorenorm.data.trials import UNKNOWN_SOURCE, Trials
from scorenorm.metrics.differences import SIGNIFICANCE_LEVEL, run_kruskal_wallis
from scorenorm.schemas.users import Difference
from scorenorm.scoring.population import Population, Prior, compute_min_variance

# Doddington takes the outer 2.5% of users. As a robust z-score, that limit also finds a larger group.
MIN_ROBUST_Z_SCORE = 1.96
# An outlier's distance also has to exceed this many standard errors of its mean (99% confidence).
MIN_STANDARD_ERRORS = 2.58
# Converts a median absolute deviation to the standard deviation of a Gaussian.
MAD_TO_STD = 1.4826


def summarize_differences(genuine: Difference, impostor: Difference) -> str:
    """Return a sentence that says whether users differ in their genuine or impostor scores."""
    differences = {"genuine": genuine, "impostor": impostor}
    share_phrases = [
        f"{difference['between_user_share']:.0%} of the variance in {label} scores"
        for label, difference in differences.items()
        if difference["differ"]
    ]
    if share_phrases:
        return f"Users differ: {' and '.join(share_phrases)} lies between them."
    tested_labels = [label for label, difference in differences.items() if difference["differ"] is not None]
    if not tested_labels:
        return "There are too few scores to tell whether users differ, so no animals are named."
    return (
        f"Users do not differ by more than chance in their {' and '.join(tested_labels)} scores, "
        "so no animals are named."
    )


def _find_outlying_means(
    moments: Moments, prior: Prior, sign: int, min_standard_errors: float = MIN_STANDARD_ERRORS
) -> BoolArray:
    """Return a mask of the means that are far above (`sign` 1) or below (`sign` -1) the median.

    The distance has to be large relative to both the variation of the means and the mean's standard error.
    """
    has_scores = moments.n > 0
    distance = sign * (moments.mean - np.median(moments.mean[has_scores]))
    robust_std = MAD_TO_STD * np.median(np.abs(distance[has_scores]))
    standard_error = np.sqrt(prior.within_variance / np.maximum(moments.n / prior.design_effect, 1))
    is_outlier: BoolArray = (
        has_scores
        & (distance > MIN_ROBUST_Z_SCORE * robust_std)
        & (distance > min_standard_errors * standard_error)
    )
    return is_outlier


def classify_users(
    profiles: Profile, population: Population, genuine: Difference, impostor: Difference
) -> dict[str, BoolArray]:
    """Return a mask of users for each animal except wolves. `profiles` must exclude broken profiles.

    There are goats only if users differ in their genuine scores, lambs only if they differ in their impostor
    scores, and Yager and Dunstone's animals only if they differ in either.
    """
    no_users = np.zeros(len(profiles.genuine.n), bool)
    is_goat = is_lamb = no_users
    if genuine["differ"]:
        is_goat = _find_outlying_means(profiles.genuine, population.genuine, -1)
    if impostor["differ"]:
        is_lamb = _find_outlying_means(profiles.impostor, population.impostor, 1)
    has_both_labels = (profiles.genuine.n > 0) & (profiles.impostor.n > 0)

    def find_outer_quartiles(moments: Moments) -> tuple[BoolArray, BoolArray]:
        if not has_both_labels.any() or not (genuine["differ"] or impostor["differ"]):
            return no_users, no_users
        low, high = np.quantile(moments.mean[has_both_labels], [0.25, 0.75])
        return has_both_labels & (moments.mean < low), has_both_labels & (moments.mean > high)

    has_low_genuine, has_high_genuine = find_outer_quartiles(profiles.genuine)
    has_low_impostor, has_high_impostor = find_outer_quartiles(profiles.impostor)
    return {
        "sheep": ~is_goat & ~is_lamb,
        "goats": is_goat,
        "lambs": is_lamb,
        "doves": has_high_genuine & has_low_impostor,
        "chameleons": has_high_genuine & has_high_impostor,
        "phantoms": has_low_genuine & has_low_impostor,
        "worms": has_low_genuine & has_high_impostor,
    }


def find_wolves(trials: Trials) -> IndexArray | None:
    """Return the source codes of the impostors who score far above the users' impostor means, highest first.

    Return None if no impostor trial has a probe id.
    """
    clusters = trials.cluster_means
    clusters = clusters.take(~clusters.genuine & (clusters.source != UNKNOWN_SOURCE))
    if not len(clusters):
        return None
    probes, probe_indices = np.unique(clusters.source, return_inverse=True)
    residuals = clusters.score - trials.profiles.impostor.mean[clusters.user]
    if run_kruskal_wallis(probe_indices, residuals)["differ"]:
        min_standard_errors = MIN_STANDARD_ERRORS
    else:
        # The overall test can miss one wolf among many impostors, so test each with a Bonferroni correction.
        min_standard_errors = -float(special.ndtri(SIGNIFICANCE_LEVEL / len(probes)))
    moments = Moments.from_groups(probe_indices, residuals, len(probes))
    prior = Prior.fit(moments, 1.0, compute_min_variance(0))
    wolf_indices = np.flatnonzero(_find_outlying_means(moments, prior, 1, min_standard_errors))
    return probes[wolf_indices[np.argsort(-moments.mean[wolf_indices], kind="stable")]]
