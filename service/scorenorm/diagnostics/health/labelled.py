"""Health checks on labelled trials: the scores registered since the calibration, and labelled decisions."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from scorenorm.calibration.model import CalibratedModel
from scorenorm.data import alignment
from scorenorm.data.numeric import ALL_ROWS, BoolArray, RowSelector
from scorenorm.data.profiles import Profile
from scorenorm.data.score_source import ScoreSource
from scorenorm.data.trials import LabelTrials, Trials
from scorenorm.diagnostics.health.findings import (
    CONFIDENCE,
    StatedRates,
    get_verdict_for_share,
    make_finding,
    select_worst_per_cause,
)
from scorenorm.formatting import format_percent
from scorenorm.metrics import heldout
from scorenorm.schemas.health import Finding
from scorenorm.scoring.scorer import ScorerInput
from scorenorm.thresholds.confidence_bounds import SamplingError

# The newest trials are checked in windows of these sizes, so that a long history can't hide a recent change.
# The largest window measures an FMR of 0.1% to within a fifth of it.
WINDOW_SIZES = (1_000, 15_000, 200_000)
# One or two errors may be labelling mistakes.
MIN_ERROR_COUNT = 3
# An FMR above this multiple of the stated one has the status `failing`.
FAILING_FMR_FACTOR = 2.0


def check_new_scores(
    model: CalibratedModel,
    stated_rates: StatedRates,
    member_names: Sequence[str],
    sources: Sequence[ScoreSource],
    profiles: Sequence[Profile],
    new_scores: Sequence[tuple[Trials, pl.Series]],
) -> Iterator[Finding]:
    """Yield findings if the scores registered since the calibration exceed `stated_rates`.

    `profiles` has each member's current profiles without outliers, and `new_scores` has its new trials and
    their trial ids. Each trial is decided by a profile without its own session or impostor.
    """
    member_count = len(new_scores)
    member_trials = []
    inlier_masks = []
    for normalizer, member_profiles, (trials, _) in zip(
        model.scorer.normalizers, profiles, new_scores, strict=True
    ):
        inliers, is_inlier = normalizer.outlier_limits.filter_trials(trials, member_profiles)
        member_trials.append(inliers)
        inlier_masks.append(is_inlier)
    aligned_rows: Sequence[RowSelector] = [ALL_ROWS]
    if member_count > 1:
        trial_ids = [ids.filter(mask) for (_, ids), mask in zip(new_scores, inlier_masks, strict=True)]
        member_trials, aligned_rows = alignment.align_trials(sources, member_trials, trial_ids)
    settings = [source.settings for source in sources]

    def decide_rows(rows_by_member: Mapping[int, RowSelector]) -> tuple[Trials, BoolArray]:
        """Decide with only these members' scores. Return enrolled users' trials, and which are accepted."""
        first_member = min(rows_by_member)
        selected_trials = []
        held_out_profiles = []
        raw_scores = []
        for index in range(member_count):
            # An absent member's scores are NaN. Its other inputs only need the right length.
            is_present = index in rows_by_member
            source_index = index if is_present else first_member
            rows = rows_by_member[source_index]
            trials = member_trials[source_index].take(rows)
            selected_trials.append(trials)
            held_out_profiles.append(
                heldout.exclude_own_cluster(member_trials[source_index], profiles[source_index], rows)
            )
            raw_scores.append(
                settings[index].to_raw_score(trials.score) if is_present else np.full(len(trials), np.nan)
            )
        measures = [trials.measures for trials in selected_trials]
        result = model.decide(ScorerInput(settings, held_out_profiles, raw_scores, measures))
        is_enrolled = np.asarray(result.is_enrolled)
        return selected_trials[first_member].take(is_enrolled), np.asarray(result.accepted)[is_enrolled]

    trials, is_accepted = decide_rows(dict(enumerate(aligned_rows)))
    yield from _check_rates(trials, is_accepted, stated_rates, "{} scores registered since calibrating")
    if member_count == 1:
        return
    # An impostor can withhold the other members' scores, so the stated FMR covers unaligned scores too.
    for index, name in enumerate(member_names):
        is_unaligned_impostor = ~member_trials[index].genuine
        is_unaligned_impostor[aligned_rows[index]] = False
        trials, is_accepted = decide_rows({index: is_unaligned_impostor})
        description = f"{{}} scores of {name} alone registered since calibrating"
        yield from _check_rates(trials, is_accepted, stated_rates, description)


def check_labelled_decisions(
    trials: Trials, is_accepted: BoolArray, stated_rates: StatedRates
) -> list[Finding]:
    """Return findings if the labelled decisions, which are newest first, exceed `stated_rates`."""
    caveat = " If mistakes are labelled more often than other decisions, this overstates the rate."
    findings: list[Finding] = []
    for size in sorted({min(size, len(is_accepted)) for size in WINDOW_SIZES}):
        findings += _check_rates(
            trials.take(slice(size)), is_accepted[:size], stated_rates, "attempts labelled {}", caveat
        )
    return select_worst_per_cause(findings)


def _check_rates(
    trials: Trials, is_accepted: BoolArray, stated_rates: StatedRates, description: str, caveat: str = ""
) -> Iterator[Finding]:
    """Yield a finding for each error rate whose lower confidence bound exceeds its stated limit.

    `description` names the trials in the finding, with `{}` as a placeholder for their label.
    """
    if stated_rates.fmr:
        is_false_match = is_accepted[~trials.genuine]
        fmr_bound = _compute_lower_bound(trials.impostor_trials, is_false_match)
        if fmr_bound > stated_rates.fmr:
            yield make_finding(
                "false_matches",
                "failing" if fmr_bound > FAILING_FMR_FACTOR * stated_rates.fmr else "attention",
                f"{_format_error_count(is_false_match, description.format('impostor'))} pass, where the "
                f"calibration stated at most {format_percent(stated_rates.fmr)}.{caveat}",
                "If they are labelled rightly, calibrate again. After a new sensor or version, use a "
                "new matcher.",
                events=int(is_false_match.sum()),
                attempts=len(is_false_match),
                limit=stated_rates.fmr,
            )
    if stated_rates.fnmr:
        is_false_reject = ~is_accepted[trials.genuine]
        fnmr_bound = _compute_lower_bound(trials.genuine_trials, is_false_reject)
        if fnmr_bound > stated_rates.fnmr:
            yield make_finding(
                "false_rejects",
                get_verdict_for_share(fnmr_bound),
                f"{_format_error_count(is_false_reject, description.format('genuine'))} are rejected, where "
                f"the calibration estimated {format_percent(stated_rates.estimated_fnmr)}.{caveat}",
                "Enrol users again whose templates have aged, and calibrate again.",
                events=int(is_false_reject.sum()),
                attempts=len(is_false_reject),
                limit=stated_rates.fnmr,
            )


def _compute_lower_bound(trials: LabelTrials, is_error: BoolArray) -> float:
    """Return the error rate's lower confidence bound, or 0 with fewer than `MIN_ERROR_COUNT` errors."""
    if is_error.sum() < MIN_ERROR_COUNT:
        return 0.0
    return SamplingError.from_errors(trials, is_error, CONFIDENCE).compute_lower_bound(float(is_error.mean()))


def _format_error_count(is_error: BoolArray, description: str) -> str:
    return f"{is_error.sum():,} of {len(is_error):,} {description} ({format_percent(float(is_error.mean()))})"
