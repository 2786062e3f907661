"""False alarms of the health checks, run daily over synthetic months in which nothing changes.

Each month has a new population and calibration. Some users are far more active than others, a user's attempts
on one day share a session, a rejected visitor makes up to three attempts, and 1% of visits are impostors'.
Every day, more impostor scores are registered, and a tenth of the attempts get their true label.
"""

import functools
import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from benchmarks.tables import print_table
from scorenorm.data.synthetic import SyntheticUsers
from scorenorm.data.trials import UNKNOWN_SOURCE, Trials
from scorenorm.diagnostics.health import labelled, traffic
from scorenorm.diagnostics.health.decision_counts import DecisionCounter, DecisionCounts
from scorenorm.diagnostics.health.findings import StatedRates, find_top_score_threshold
from tests.support.scores import TrialScoreSource, decide_scores, fit_model

DAYS_PER_MONTH = 30
HOURS_PER_DAY = 12
MAX_ATTEMPTS_PER_VISIT = 3
IMPOSTOR_VISIT_SHARE = 0.01
LABELLED_SHARE = 0.1


class Scenario(NamedTuple):
    """A simulated service. `genuine_count` and `impostor_count` are each user's scores at calibration."""

    user_count: int
    genuine_count: int
    impostor_count: int
    visits_per_day: int
    target_fmr: float
    method: str
    score_decimals: int
    max_attempts: int = MAX_ATTEMPTS_PER_VISIT


SCENARIOS = {
    "50 users, 30 visits a day": Scenario(50, 10, 100, 30, 0.01, "f-norm", 6),
    "300 users, 500 visits": Scenario(300, 10, 60, 500, 0.01, "llr", 6),
    "300 users, 500 visits, whole-number scores": Scenario(300, 10, 60, 500, 0.01, "f-norm", 2),
    "2,000 users with one genuine score, 5,000 visits": Scenario(2000, 1, 40, 5000, 0.001, "llr", 6),
    "a strict target that rejects about a third, no retries": Scenario(
        300, 10, 100, 2000, 0.0002, "f-norm", 6, max_attempts=1
    ),
    "the same, with retries": Scenario(300, 10, 100, 2000, 0.0002, "f-norm", 6),
}


def concatenate_trials(parts):
    """Return the trials of all `parts`, in order."""
    columns = zip(*((part.user, part.genuine, part.score, part.source) for part in parts), strict=True)
    users, is_genuine, scores, sources = map(np.concatenate, columns)
    return Trials(users, is_genuine, scores, sources, parts[0].user_count)


def draw_visits(rng, population, user_probabilities, visit_count, score_decimals):
    """Return a day's trials, with `MAX_ATTEMPTS_PER_VISIT` consecutive ones for each visit."""
    user_count = len(user_probabilities)
    users = rng.choice(user_count, visit_count, p=user_probabilities)
    is_genuine = rng.random(visit_count) > IMPOSTOR_VISIT_SHARE
    session_noise = np.where(is_genuine, rng.normal(size=user_count)[users], rng.normal(size=visit_count))
    attempt_noise = rng.normal(size=(visit_count, MAX_ATTEMPTS_PER_VISIT))
    session_share = population.session_share
    noise = np.sqrt(session_share) * session_noise[:, None] + np.sqrt(1 - session_share) * attempt_noise
    means = np.where(is_genuine, population.genuine_mean[users], population.impostor_mean[users])
    stds = np.where(is_genuine, population.genuine_std[users], population.impostor_std[users])
    scores = (means[:, None] + stds[:, None] * noise).round(score_decimals).ravel()
    return Trials(
        users.repeat(MAX_ATTEMPTS_PER_VISIT),
        is_genuine.repeat(MAX_ATTEMPTS_PER_VISIT),
        scores,
        np.full(len(scores), UNKNOWN_SOURCE),
        user_count,
    )


def count_hourly_decisions(attempts, decisions, is_sent, top_score_threshold):
    """Spread the attempts with `is_sent` over a day, and yield each hour's counts as they would be stored."""
    outcomes = np.select(
        [decisions.accepted, decisions.has_finite_threshold], ["accept", "reject"], "out_of_range"
    )
    is_top_score = decisions.normalized > top_score_threshold
    for indices in np.array_split(np.flatnonzero(is_sent), HOURS_PER_DAY):
        counter = DecisionCounter(1)
        member_masks = [1] * len(indices)
        categories = zip(
            outcomes[indices].tolist(), member_masks, is_top_score[indices].tolist(), strict=True
        )
        counter.record_attempts(categories, [attempts.score[indices].tolist()])
        yield DecisionCounts.from_json(counter.get_counts().to_json())


def simulate_month(seed, scenario):
    """Return the causes of the alarms that the daily health checks raise in one month of `scenario`."""
    rng = np.random.default_rng(seed)
    population = SyntheticUsers.draw(rng, scenario.user_count)
    activity = rng.lognormal(0, 1, scenario.user_count)
    user_probabilities = activity / activity.sum()

    def draw_rounded_trials(genuine_count, impostor_count):
        trials = population.draw_trials(rng, genuine_count, impostor_count)
        return trials.with_scores(trials.score.round(scenario.score_decimals))

    dev_trials = draw_rounded_trials(scenario.genuine_count, scenario.impostor_count)
    model, summary, det = fit_model(
        dev_trials, {"kind": "fmr", "fmr": scenario.target_fmr}, method=scenario.method
    )
    dev_source = TrialScoreSource(dev_trials)
    profiles = dev_trials.profiles
    stated_rates = StatedRates.from_summary(summary)
    top_score_threshold, _ = find_top_score_threshold(det)

    @functools.cache
    def estimate_frequency(_member_index, score):
        return traffic.estimate_score_frequency(dev_source, score)

    # The health checks take these three newest first.
    hourly_counts = []
    labelled_attempts = []
    labelled_acceptances = []

    daily_registrations = []
    alarm_causes = set()
    for day in range(DAYS_PER_MONTH):
        attempts = draw_visits(
            rng, population, user_probabilities, scenario.visits_per_day, scenario.score_decimals
        )
        decisions = decide_scores(model, profiles.take(attempts.user), attempts.score)
        is_accepted = decisions.accepted.reshape(-1, MAX_ATTEMPTS_PER_VISIT)
        # A visit ends with its first accepted attempt, or after `max_attempts`.
        has_no_earlier_acceptance = is_accepted.cumsum(axis=1) == is_accepted
        is_within_limit = np.arange(MAX_ATTEMPTS_PER_VISIT) < scenario.max_attempts
        is_sent = (has_no_earlier_acceptance & is_within_limit).ravel()
        for counts in count_hourly_decisions(attempts, decisions, is_sent, top_score_threshold):
            hourly_counts.insert(0, counts)

        is_labelled = is_sent & (rng.random(len(is_sent)) < LABELLED_SHARE)
        labelled_attempts.insert(0, attempts.take(is_labelled))
        labelled_acceptances.insert(0, decisions.accepted[is_labelled])

        new_trials = draw_rounded_trials(0, 2)
        sources = new_trials.source + 1000 * (day + 1)  # Each day has different impostors.
        daily_registrations.append(
            Trials(new_trials.user, new_trials.genuine, new_trials.score, sources, scenario.user_count)
        )
        profiles = profiles.merge(new_trials.profiles)

        findings = list(traffic.check_traffic(hourly_counts, summary, det, ["face"], estimate_frequency))
        findings += labelled.check_labelled_decisions(
            concatenate_trials(labelled_attempts), np.concatenate(labelled_acceptances), stated_rates
        )
        for day_count in {min(math.ceil(size / len(new_trials)), day + 1) for size in labelled.WINDOW_SIZES}:
            recent_trials = concatenate_trials(daily_registrations[-day_count:])
            findings += labelled.check_new_scores(
                model, stated_rates, ["face"], [dev_source], [profiles], [(recent_trials, None)]
            )
        alarm_causes |= {finding["cause"] for finding in findings if finding["status"] != "ok"}
    return alarm_causes


def print_report(month_count, first_seed=4_000):
    """Print how many of `month_count` months of each scenario raise an alarm, and the causes."""
    rows = []
    for title, scenario in SCENARIOS.items():
        monthly_causes = [
            simulate_month(seed, scenario) for seed in range(first_seed, first_seed + month_count)
        ]
        alarm_month_count = sum(map(bool, monthly_causes))
        cause_counts = Counter(cause for causes in monthly_causes for cause in causes)
        rows.append(
            [
                title,
                f"{alarm_month_count} of {month_count}",
                ", ".join(f"`{cause}`" for cause in cause_counts),
            ]
        )
    print_table("Steady synthetic months with any alarm", ["service", "months", "causes"], rows)
