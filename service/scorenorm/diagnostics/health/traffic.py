"""Health checks on the counts of decisions, which have no labels or ids."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from scorenorm.data.sampling import UserSample
from scorenorm.data.score_source import ScoreSource
from scorenorm.diagnostics.health.decision_counts import DecisionCounts
from scorenorm.diagnostics.health.findings import (
    CONFIDENCE,
    StatedRates,
    find_top_score_threshold,
    get_verdict_for_share,
    make_finding,
    scale_odds,
)
from scorenorm.formatting import format_percent
from scorenorm.schemas.calibrations import CalibrationSummary
from scorenorm.schemas.decisions import Outcome
from scorenorm.schemas.evaluations import DetCurves
from scorenorm.schemas.health import Finding
from scorenorm.thresholds.confidence_bounds import SamplingError

# The counts don't identify retries, so this many attempts count as one independent trial.
ATTEMPTS_PER_TRIAL = 2
# Fewer attempts could all be one user's retries.
MIN_ATTEMPT_COUNT = 20
# If a recent rate is below its limit at this confidence, older attempts are not checked.
RECOVERY_CONFIDENCE = 0.95
# Impostors and retries keep the rejection rate above the estimated FNMR, by an amount that depends on the
# front-end. This much is allowed for.
EXPECTED_REJECTION_EXCESS = 0.07
# A rise over the rejection rate of earlier attempts is a more sensitive test, once there are enough of them.
MAX_REJECTION_RISE = 0.035
MIN_EARLIER_ATTEMPT_COUNT = 1_000
# 100 times the share of genuine attempts that the upper outlier limit is expected to reject.
MAX_OUT_OF_RANGE_SHARE = 0.01
MAX_NOT_ENROLLED_SHARE = 0.5
# The odds of a top score may rise by this factor. Held-out enrolment samples are compared with a smaller
# profile than attempts are, so attempts may well score better.
MAX_TOP_SCORE_ODDS_RATIO = 4.0
# One score value is reported as repeated if its share of attempts exceeds `MIN_REPEATED_SHARE`, and its odds
# exceed `REPEATED_ODDS_RATIO` times both its odds among the registered scores and the odds of the value at
# `REFERENCE_RANK` by frequency. The latter excludes rounded scores, which have several frequent values.
MIN_REPEATED_SHARE = 0.01
REPEATED_ODDS_RATIO = 2.0
REFERENCE_RANK = 4
# Estimates a share of 1% to within a tenth of it.
FREQUENCY_SAMPLE_SIZE = 50_000

SCORED_OUTCOMES: tuple[Outcome, ...] = ("accept", "reject", "step_up")


class EventRate(NamedTuple):
    """A count of events among attempts, and the limit on their rate. The fields are a finding's evidence."""

    events: int
    attempts: int
    limit: float

    def __str__(self) -> str:
        return f"{self.events:,} of the last {self.attempts:,} attempts ({format_percent(self.rate)})"

    @property
    def rate(self) -> float:
        """The share of attempts that are events."""
        return self.events / self.attempts

    @property
    def is_above_limit(self) -> bool:
        """Whether the rate is above `limit`, at `CONFIDENCE`."""
        return (
            self.attempts >= MIN_ATTEMPT_COUNT
            and self._get_sampling_error(CONFIDENCE).compute_lower_bound(self.rate) > self.limit
        )

    @property
    def is_below_limit(self) -> bool:
        """Whether the rate is below `limit`, at `RECOVERY_CONFIDENCE`."""
        return (
            self.attempts >= MIN_ATTEMPT_COUNT
            and self._get_sampling_error(RECOVERY_CONFIDENCE).compute_upper_bound(self.rate) < self.limit
        )

    def _get_sampling_error(self, confidence: float) -> SamplingError:
        return SamplingError(self.attempts / ATTEMPTS_PER_TRIAL, 0.0, confidence)


class RecentTraffic:
    """Cumulative counts over the last 1, 2, 4, ... hours with traffic, from `hourly_counts`, newest first.

    `windows` has them in ascending order of length. The last one covers all hours, as `total` does.
    """

    def __init__(self, hourly_counts: Sequence[DecisionCounts]) -> None:
        self._latest_counts = DecisionCounts(hourly_counts[0].latest) if hourly_counts else DecisionCounts()
        self.windows: list[DecisionCounts] = []
        self.total = DecisionCounts()
        for hour_count, counts in enumerate(hourly_counts, 1):
            self.total.add(counts)
            is_power_of_two = hour_count.bit_count() == 1
            if is_power_of_two or hour_count == len(hourly_counts):
                scores = [score_counts.copy() for score_counts in self.total.scores]
                self.windows.append(DecisionCounts(self.total.categories.copy(), scores))

    def find_excess_in_windows(self, measure_rate: Callable[[DecisionCounts], EventRate]) -> EventRate | None:
        """Return the rate of the shortest window that is above its limit.

        Return None if there is none, or if a shorter window is below its limit.
        """
        for event_rate in map(measure_rate, self.windows):
            if event_rate.is_above_limit:
                return event_rate
            if event_rate.is_below_limit:
                break
        return None

    def find_excess(self, measure_rate: Callable[[DecisionCounts], EventRate]) -> EventRate | None:
        """Return a rate above its limit in the windows or else in the workers' latest attempts, or None."""
        if event_rate := self.find_excess_in_windows(measure_rate):
            return event_rate
        latest_rate = measure_rate(self._latest_counts)
        return latest_rate if latest_rate.is_above_limit else None


def check_traffic(
    hourly_counts: Sequence[DecisionCounts],
    summary: CalibrationSummary,
    det: DetCurves,
    member_names: Sequence[str],
    get_registered_share: Callable[[int, float], float],
) -> Iterator[Finding]:
    """Yield the findings from one calibration's `hourly_counts`, which are newest first.

    `get_registered_share` takes a member's index and a raw score, and returns `estimate_score_frequency`.
    """
    traffic = RecentTraffic(hourly_counts)
    yield from _check_unscored_attempts(traffic)
    yield from _check_rejections(traffic, StatedRates.from_summary(summary))
    _, top_score_share = find_top_score_threshold(det)
    all_members = 2 ** len(member_names) - 1
    yield from _check_top_scores(
        traffic, top_score_share, summary["estimates"]["genuine_trials"], all_members
    )
    for index, name in enumerate(member_names):
        yield from _check_repeated_scores(
            traffic, index, name, functools.partial(get_registered_share, index)
        )


def estimate_score_frequency(source: ScoreSource, score: float) -> float:
    """Return an upper bound on the share of registered scores that equal `score`, in either label."""
    trials, _ = UserSample.from_counts(source.profiles.counts, FREQUENCY_SAMPLE_SIZE).read_trials(source)
    is_equal = trials.score == source.settings.to_similarity(score)
    upper_bounds = [
        SamplingError(len(mask), 0.0, CONFIDENCE).compute_upper_bound(float(mask.mean()))
        for mask in (is_equal[trials.genuine], is_equal[~trials.genuine])
        if len(mask)
    ]
    return max(upper_bounds, default=1.0)


def _check_unscored_attempts(traffic: RecentTraffic) -> Iterator[Finding]:
    def find_outcome_excess(outcome: Outcome, limit: float) -> EventRate | None:
        return traffic.find_excess(
            lambda counts: EventRate(counts.count_outcomes(outcome), counts.attempts, limit)
        )

    if event_rate := find_outcome_excess("out_of_range", MAX_OUT_OF_RANGE_SHARE):
        yield make_finding(
            "out_of_range",
            get_verdict_for_share(event_rate.rate),
            f"{event_rate} had a score out of range, and were refused.",
            "Check whether the matcher is sending error codes. If its scale has changed, use a new matcher.",
            **event_rate._asdict(),
        )
    if event_rate := find_outcome_excess("not_enrolled", MAX_NOT_ENROLLED_SHARE):
        yield make_finding(
            "not_enrolled",
            "ok",
            f"{event_rate} were for users who are not enrolled.",
            "Check that the front-end spells ids as they were registered.",
            **event_rate._asdict(),
        )


def _check_rejections(traffic: RecentTraffic, stated_rates: StatedRates) -> Iterator[Finding]:
    """Yield a finding if the rejection rate is too far above the stated FNMR, or above its earlier value."""
    total_scored_count = traffic.total.count_outcomes(*SCORED_OUTCOMES)
    total_rejected_count = traffic.total.count_outcomes("reject", "step_up")

    def measure_rate(counts: DecisionCounts) -> EventRate:
        scored_count = counts.count_outcomes(*SCORED_OUTCOMES)
        rejected_count = scored_count - counts.count_outcomes("accept")
        # The stated FNMR, averaged over the subsets of members that the attempts had.
        allowed_count = sum(
            count * max(stated_rates.fnmr or 0, stated_rates.fnmr_by_subset.get(subset, 0))
            for (outcome, subset, _), count in counts.categories.items()
            if outcome in SCORED_OUTCOMES
        )
        allowed_rate = allowed_count / max(scored_count, 1)
        limit = scale_odds(min(max(allowed_rate, stated_rates.estimated_fnmr + EXPECTED_REJECTION_EXCESS), 1))
        earlier_count = total_scored_count - scored_count
        if earlier_count >= max(scored_count, MIN_EARLIER_ATTEMPT_COUNT):
            earlier_rate = (total_rejected_count - rejected_count) / earlier_count
            limit = min(limit, max(allowed_rate, earlier_rate + MAX_REJECTION_RISE))
        return EventRate(rejected_count, scored_count, limit)

    if stated_rates.fnmr and (event_rate := traffic.find_excess(measure_rate)):
        yield make_finding(
            "false_rejects",
            get_verdict_for_share(event_rate.rate),
            f"{event_rate} were rejected, where the calibration estimated "
            f"{format_percent(stated_rates.estimated_fnmr)}. "
            "Templates may have aged, a sensor may have changed, or impostors may be at work.",
            "Look for accounts under attack. Otherwise enrol users again or register recent scores, "
            "and calibrate.",
            **event_rate._asdict(),
        )


def _check_top_scores(
    traffic: RecentTraffic, expected_share: float, genuine_count: int, all_members: int
) -> Iterator[Finding]:
    """Yield a finding if too many of the attempts with `all_members` have a top score.

    `expected_share` is the share of top scores among the calibration's `genuine_count` genuine trials.
    """
    share_bound = SamplingError(genuine_count, 0.0, CONFIDENCE).compute_upper_bound(expected_share)
    limit = scale_odds(share_bound, MAX_TOP_SCORE_ODDS_RATIO)

    def measure_rate(counts: DecisionCounts) -> EventRate:
        top_count = sum(counts.categories[outcome, all_members, True] for outcome in SCORED_OUTCOMES)
        other_count = sum(counts.categories[outcome, all_members, False] for outcome in SCORED_OUTCOMES)
        return EventRate(top_count, top_count + other_count, limit)

    if event_rate := traffic.find_excess(measure_rate):
        yield make_finding(
            "scores_too_good",
            "attention",
            f"{event_rate} scored as well as only {format_percent(expected_share)} of the registered genuine "
            "scores did. If the matcher's scale has moved, impostors' scores have moved with it.",
            "Register recent impostor scores to see whether they pass. After a new sensor or version, "
            "use a new matcher.",
            **event_rate._asdict(),
        )


def _check_repeated_scores(
    traffic: RecentTraffic,
    member_index: int,
    member_name: str,
    get_registered_share: Callable[[float], float],
) -> Iterator[Finding]:
    """Yield a finding for each raw score value that one member sends far more often than expected."""

    def measure_rate(score: float, registered_share: float, counts: DecisionCounts) -> EventRate:
        score_counts = counts.scores[member_index]
        attempt_count = counts.attempts
        most_common = score_counts.most_common(REFERENCE_RANK)
        reference_count = most_common[-1][1] if len(most_common) == REFERENCE_RANK else 0
        expected_share = max(registered_share, reference_count / max(attempt_count, 1))
        limit = max(MIN_REPEATED_SHARE, scale_odds(expected_share, REPEATED_ODDS_RATIO))
        return EventRate(score_counts[score], attempt_count, limit)

    candidate_scores = dict.fromkeys(
        score
        for counts in traffic.windows
        for score, _ in counts.scores[member_index].most_common(REFERENCE_RANK - 1)
    )
    for score in candidate_scores:
        # Test with a registered share of 0 first, so that the registered scores are read only if necessary.
        if not traffic.find_excess_in_windows(functools.partial(measure_rate, score, 0.0)):
            continue
        registered_share = get_registered_share(score)
        if event_rate := traffic.find_excess_in_windows(
            functools.partial(measure_rate, score, registered_share)
        ):
            yield make_finding(
                "repeated_score",
                "attention",
                f"At least {event_rate} had exactly the score {score:g} from {member_name}, which is rare "
                "among the registered scores. It may be a failing sensor's code, or one sample played again.",
                "Find where it comes from. If it is a code, have the front-end refuse it, or leave it "
                "outside the matcher's range.",
                score=score,
                **event_rate._asdict(),
            )
