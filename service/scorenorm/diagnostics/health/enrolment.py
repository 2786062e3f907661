"""Health checks on the registered scores and the users' profiles."""

from collections.abc import Iterator, Sequence

import numpy as np

from scorenorm.calibration.model import CalibratedModel
from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.profiles import Profile
from scorenorm.diagnostics.health.findings import CONFIDENCE, get_verdict_for_share, make_finding
from scorenorm.diagnostics.profile_snapshot import ProfileSnapshot
from scorenorm.schemas.calibrations import CalibrationSummary
from scorenorm.schemas.health import Finding, Verdict
from scorenorm.scoring import faults
from scorenorm.scoring.population import SUFFICIENT_SCORE_COUNT
from scorenorm.thresholds.confidence_bounds import SamplingError

# Lockouts that the calibration already reported have the status `ok`, up to this share of the users.
MAX_KNOWN_LOCKED_OUT_SHARE = 0.01
# A limit on failed attempts is expected to lock some accounts, up to the larger of this count and this share.
MAX_EXPECTED_LOCKED_COUNT = 3
MAX_EXPECTED_LOCKED_SHARE = 0.02
# Erasures and re-enrolments routinely remove some of a calibration's scores. Above the first share there is a
# finding, and above the second its status is `attention`.
REMOVED_SHARE_FOR_FINDING = 0.1
REMOVED_SHARE_FOR_ATTENTION = 0.5


def check_profiles(snapshot: ProfileSnapshot, matcher_name: str) -> Iterator[Finding]:
    """Yield findings for a matcher with no scores, a wrong direction, outliers, or users with few scores."""
    user_count = len(snapshot.user_ids)
    if not user_count:
        detail = f"{matcher_name} has no scores."
        yield make_finding("too_little_data", "ok", detail, "Register genuine and impostor scores.")
        return
    if snapshot.population.genuine.mean < snapshot.population.impostor.mean:
        yield _make_wrong_direction_finding(
            f"In {matcher_name}, impostors score better than genuine users on average", snapshot.settings
        )
    if outlier_user_count := int(np.sum(snapshot.is_flagged & ~snapshot.is_broken)):
        yield make_finding(
            "wild_scores",
            "ok",
            f"{outlier_user_count:,} of {user_count:,} users of {matcher_name} have scores far outside the "
            "others, which decisions ignore.",
            "List the wild scores, find their cause, and remove them.",
            users=outlier_user_count,
        )
    no_genuine_count = int(np.sum(snapshot.profiles.genuine.n < 1))
    few_impostor_count = int(np.sum(snapshot.profiles.impostor.n < SUFFICIENT_SCORE_COUNT))
    clauses = []
    if no_genuine_count:
        clauses.append(f"{no_genuine_count:,} have no genuine score")
    if few_impostor_count:
        clauses.append(f"{few_impostor_count:,} have under {SUFFICIENT_SCORE_COUNT} impostor scores")
    if clauses:
        yield make_finding(
            "too_little_data",
            "ok",
            f"Of the {user_count:,} users of {matcher_name}, {' and '.join(clauses)}. The population's "
            "statistics replace their missing ones.",
            "Register more scores for them.",
            users_short_of_genuine=no_genuine_count,
            users_short_of_impostor=few_impostor_count,
        )


def check_direction(new_profiles: Profile, settings: MatcherSettings, matcher_name: str) -> Iterator[Finding]:
    """Yield a finding if impostors score better than significantly more than half of the users.

    `new_profiles` are of the scores registered since the calibration, including outliers.
    """
    has_both_labels = (new_profiles.genuine.n > 0) & (new_profiles.impostor.n > 0)
    user_count = int(has_both_labels.sum())
    if not user_count:
        return
    inverted_count = int(np.sum(has_both_labels & (new_profiles.genuine.mean < new_profiles.impostor.mean)))
    if SamplingError(user_count, 0.0, CONFIDENCE).compute_lower_bound(inverted_count / user_count) > 0.5:
        yield _make_wrong_direction_finding(
            f"In the scores registered with {matcher_name} since calibrating, impostors score better than "
            f"{inverted_count:,} of {user_count:,} users themselves",
            settings,
        )


def check_lockouts(
    model: CalibratedModel,
    summary: CalibrationSummary,
    settings: Sequence[MatcherSettings],
    profiles: Sequence[Profile],
) -> Iterator[Finding]:
    """Yield findings for users who are denied even with the best valid score, or if nobody is enrolled.

    Each member's `profiles` must be without outliers, and cover the same users.
    """
    best_case = model.decide_best_scores(settings, profiles)
    user_count = len(best_case.is_denied)
    denied_count = int(best_case.is_denied.sum())
    allows_unknown_users = any(member.unknown_users == "population" for member in settings)
    if not np.any(best_case.is_enrolled) and not allows_unknown_users:
        remedy = "Register users' scores, or lower the matcher's minimum score counts."
        yield make_finding(
            "too_little_data", "failing", "Nobody is enrolled, so nobody can be accepted.", remedy
        )
    known_count = min(summary["locked_out_users"] or 0, MAX_KNOWN_LOCKED_OUT_SHARE * user_count)
    status: Verdict = get_verdict_for_share(denied_count / user_count) if denied_count > known_count else "ok"
    if broken_count := int(np.sum(best_case.is_denied & (best_case.fault >= faults.WILD_SCORES))):
        yield make_finding(
            "broken_profiles",
            status,
            f"{broken_count:,} of {user_count:,} users have a broken profile, and are never accepted.",
            "Enrol them again. They are listed among the unranked users.",
            users=broken_count,
        )
    if denied_count > broken_count:
        remedy = "Rank the users by `risk` to find them. Enrol them again, or fuse with another matcher."
        if any(member.score_range for member in settings):
            remedy += " Check too that the matcher's range is not too narrow."
        yield make_finding(
            "locked_out_users",
            status,
            f"No valid score can pass for {denied_count - broken_count:,} of {user_count:,} users.",
            remedy,
            users=denied_count - broken_count,
        )


def check_locked_accounts(locked_count: int, user_count: int) -> Iterator[Finding]:
    """Yield a finding if any accounts are locked after failed attempts."""
    if not locked_count:
        return
    max_expected_count = max(MAX_EXPECTED_LOCKED_COUNT, MAX_EXPECTED_LOCKED_SHARE * user_count)
    yield make_finding(
        "locked_accounts",
        get_verdict_for_share(locked_count / user_count) if locked_count > max_expected_count else "ok",
        f"{locked_count:,} of {user_count:,} users are locked after too many failed attempts.",
        "Look for an attack or a failing sensor. Then unlock them, or switch the limit that locked "
        "them off and on again.",
        users=locked_count,
    )


def check_estimates(summary: CalibrationSummary) -> Iterator[Finding]:
    """Yield a finding if the calibration lacks an estimate of the FMR or the FNMR."""
    if None in (summary["estimates"]["fmr"], summary["estimates"]["fnmr"]):
        detail = "The calibration saw too few scores to estimate its error rates, so they can't be checked."
        yield make_finding("too_little_data", "ok", detail, "Register more scores, and calibrate again.")


def check_removed_scores(original_count: int, remaining_count: int, matcher_name: str) -> Iterator[Finding]:
    """Yield a finding if many of the `original_count` scores that were calibrated on have been removed."""
    removed_count = original_count - remaining_count
    if removed_count > REMOVED_SHARE_FOR_FINDING * original_count:
        yield make_finding(
            "scores_removed",
            "attention" if removed_count > REMOVED_SHARE_FOR_ATTENTION * original_count else "ok",
            f"{removed_count:,} of the {original_count:,} scores of {matcher_name} that the calibration was "
            "made on have been removed or replaced.",
            "Calibrate again, so that the threshold is computed from the current scores.",
            removed=removed_count,
            scores=original_count,
        )


def _make_wrong_direction_finding(evidence: str, settings: MatcherSettings) -> Finding:
    return make_finding(
        "wrong_direction",
        "failing",
        f"{evidence}, though {settings.direction} scores are meant to be genuine.",
        "Check the labels and the matcher's direction, and remove the batches with inverted labels.",
    )
