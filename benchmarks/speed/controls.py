"""The speed of decisions with the controls on, and of queries as the decision log grows."""

import contextlib
import random

from benchmarks.speed import baselines
from benchmarks.speed.baseline_service import create_baseline_app
from benchmarks.speed.harness import (
    LoadTest,
    draw_trials,
    format_row,
    measure_median_seconds,
    run_load_tests,
    time_call,
)
from benchmarks.speed.targets import USER_COUNT, create_calibrated_matcher
from scorenorm.server.db import bulk
from scorenorm.server.db.factory import open_database
from scorenorm.server.decision_log import repository as decision_log_repository
from scorenorm.server.systems import repository as system_repository

SMALL_LOG_SIZE = 10_000
LARGE_LOG_SIZE = 1_000_000
LOOKUP_COUNT = 200


def measure_decisions_with_controls(server, directory):
    """Yield the rate of `verify` with the decision log, and with the attempt limit too."""
    trials = draw_trials(USER_COUNT, 2, 8)
    log_test = create_calibrated_matcher(server, "kept", trials)
    limit_test = create_calibrated_matcher(server, "limited", trials)
    server.client.put_controls("kept", keep_decisions_days=30)
    server.client.put_controls(
        "limited", keep_decisions_days=30, max_failures=100, failure_window_seconds=900
    )
    baselines.store_profiles(directory / "baseline.db", trials.profiles)
    with baselines.serve_app(create_baseline_app, directory / "baseline.db") as baseline_url:
        baseline_test = LoadTest(f"{baseline_url}/verify", "verify", USER_COUNT)
        baseline, with_log, with_limit = run_load_tests(baseline_test, log_test, limit_test)
    yield format_row(
        "verify with the record, against the baseline", with_log.rate, baseline.rate, "/s", "≥ 5"
    )
    yield format_row("with the attempt limit too", with_limit.rate, baseline.rate, "/s", "")


def populate_decision_log(server, matcher, record_count):
    """Create `matcher` with `record_count` copies of a real decision, and return its calibration's id.

    The copies are inserted directly into the database. The user "one" has a hundred of them.
    """
    create_calibrated_matcher(server, matcher, draw_trials(1_000, 10, 50))
    server.client.put_controls(matcher, keep_decisions_days=30)
    decision_id = server.client.verify(matcher, "user-1", 0.6)["decision_id"]
    id_generator = decision_log_repository.DecisionIdGenerator()
    with contextlib.closing(open_database(server.database_url)) as database:
        with database.read() as connection:
            system = system_repository.get_system(connection, "matcher", matcher)
            template = decision_log_repository.find_record(connection, system, decision_id)
        for indices in bulk.iter_chunks(range(record_count), 200_000):
            user_ids = [
                "one" if index % (record_count // 100) == 0 else f"user-{random.randrange(USER_COUNT)}"
                for index in indices
            ]
            records = [
                template._replace(id=record_id, user_id=user_id)
                for record_id, user_id in zip(id_generator.generate_ids(len(user_ids)), user_ids, strict=True)
            ]
            with database.write() as connection:
                decision_log_repository.add_records(connection, records)
    return template.calibration_id


def measure_decision_log(server, _directory):
    """Yield the times of listings, replays and health checks on a large decision log, against a small one."""
    client = server.client

    def measure_listing_ms(matcher, **filters):
        def list_repeatedly():
            return [client.decisions(matcher, limit=100, **filters) for _ in range(LOOKUP_COUNT)]

        return 1000 * measure_median_seconds(list_repeatedly) / LOOKUP_COUNT

    small_calibration_id = populate_decision_log(server, "few", SMALL_LOG_SIZE)
    small_user_ms = measure_listing_ms("few", user_id="one")
    small_outcome_ms = measure_listing_ms("few", decision="locked")
    large_calibration_id = populate_decision_log(server, "many", LARGE_LOG_SIZE)
    large_user_ms = measure_listing_ms("many", user_id="one")
    large_outcome_ms = measure_listing_ms("many", decision="locked")
    title = f"a user's 100 kept decisions among {LARGE_LOG_SIZE:,}, against {SMALL_LOG_SIZE:,}"
    yield format_row(title, large_user_ms, small_user_ms, " ms", "≤ 1.5")
    yield format_row("a rare outcome, likewise", large_outcome_ms, small_outcome_ms, " ms", "≤ 1.5")

    client.replay("few", small_calibration_id)  # Warm-up.
    large_replay_us = 1e6 * time_call(lambda: client.replay("many", large_calibration_id)) / LARGE_LOG_SIZE
    small_replay_us = 1e6 * time_call(lambda: client.replay("few", small_calibration_id)) / SMALL_LOG_SIZE
    yield format_row(
        "a replay, for each decision, likewise", large_replay_us, small_replay_us, " µs", "≤ 1.5"
    )

    large_health_ms = 1000 * measure_median_seconds(lambda: client.health("many"))
    small_health_ms = 1000 * measure_median_seconds(lambda: client.health("few"))
    yield format_row("health, likewise", large_health_ms, small_health_ms, " ms", "≤ 1.5")
