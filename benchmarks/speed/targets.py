"""The service's speed targets. Each benchmark gets a new server, and yields comparisons with a baseline."""

import contextlib
import dataclasses
import http.client
import itertools
import json
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

from benchmarks.speed import baselines, lower_bounds
from benchmarks.speed.baseline_service import create_baseline_app, create_empty_app
from benchmarks.speed.harness import (
    FMR_TARGET,
    REPEAT_COUNT,
    LoadTest,
    draw_trials,
    format_row,
    measure_median_seconds,
    run_load_tests,
    time_call,
    to_shuffled_frame,
)
from scorenorm.data.synthetic import add_synthetic_measures
from scorenorm.server.demo import format_synthetic_csv
from scorenorm.testing import running_server

USER_COUNT = 100_000
# Long enough for a new server to start its job process, and for the machine to reclaim freed memory.
IDLE_SECONDS = 5


def create_calibrated_matcher(server, matcher, trials, include_trial_ids=False):
    """Create `matcher`, register `trials`, calibrate it, and return a load test of its `verify`."""
    server.client.put_matcher(matcher, "higher")
    server.client.register(matcher, format_synthetic_csv(trials, include_trial_ids=include_trial_ids))
    server.client.calibrate(matcher, FMR_TARGET, activate=True)
    return LoadTest(f"{server.url}/v1/matchers/{matcher}/verify", "verify", trials.user_count, server.key)


def measure_decisions(server, directory):
    """Yield the rates and latencies of single, batched and fused decisions."""
    trials = draw_trials(USER_COUNT, 2, 8)
    verify_test = create_calibrated_matcher(server, "face", trials, include_trial_ids=True)
    create_calibrated_matcher(server, "voice", draw_trials(USER_COUNT, 2, 8, seed=1), include_trial_ids=True)
    server.client.put_fusion("both", ["face", "voice"])
    server.client.calibrate("both", FMR_TARGET, kind="fusion", activate=True)
    baselines.store_profiles(directory / "baseline.db", trials.profiles)
    with (
        baselines.serve_app(create_baseline_app, directory / "baseline.db") as baseline_url,
        baselines.serve_app(create_empty_app) as empty_url,
        baselines.serve_app(lower_bounds.create_reader_app, server.database_url) as reader_url,
    ):
        baseline_test = LoadTest(f"{baseline_url}/verify", "verify", USER_COUNT)
        reader_test = baseline_test._replace(url=reader_url)
        (
            verify,
            baseline,
            empty,
            serial,
            serial_baseline,
            batch,
            fused,
            reader,
            serial_reader,
            batch_reader,
        ) = run_load_tests(
            verify_test,
            baseline_test,
            baseline_test._replace(url=empty_url),
            verify_test._replace(connection_count=1),
            baseline_test._replace(connection_count=1),
            verify_test._replace(url=f"{verify_test.url}-batch", body_kind="batch", connection_count=4),
            verify_test._replace(url=f"{server.url}/v1/fusions/both/verify", body_kind="fused"),
            reader_test,
            reader_test._replace(connection_count=1),
            reader_test._replace(body_kind="batch", connection_count=4),
        )
    yield format_row(
        "verify, 32 connections: rate against the baseline", verify.rate, baseline.rate, "/s", "≥ 10"
    )
    yield format_row("the same: p99", verify.p99_ms, baseline.p99_ms, " ms", "≥ 10")
    yield format_row("the same: rate against an empty ASGI handler", verify.rate, empty.rate, "/s", "≥ 0.55")
    yield format_row("↳ a handler that only reads the profiles", reader.rate, empty.rate, "/s", "")
    yield format_row(
        "verify, one connection: median", serial.median_ms, serial_baseline.median_ms, " ms", "≥ 4"
    )
    yield format_row("↳ that handler", serial_reader.median_ms, serial_baseline.median_ms, " ms", "")
    yield format_row(
        "verify-batch of 1,000: decisions against verify", 1000 * batch.rate, verify.rate, "/s", "≥ 10"
    )
    yield format_row("↳ that handler", 1000 * batch_reader.rate, verify.rate, "/s", "")
    yield format_row("fused verify over two matchers, against verify", fused.rate, verify.rate, "/s", "≥ 0.5")
    yield measure_client_overhead(server)


def measure_client_overhead(server):
    """Return a row with the median time of one decision through `Client`, against http.client."""
    headers = {"Authorization": f"Bearer {server.key}", "Content-Type": "application/json"}

    def verify_with_client():
        server.client.verify("face", "user-1", 0.6)

    def verify_with_http_client():
        body = json.dumps({"user_id": "user-1", "score": 0.6}).encode()
        connection.request("POST", "/v1/matchers/face/verify", body, headers)
        json.loads(connection.getresponse().read())

    with contextlib.closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
        durations = [
            [time_call(verify_with_client), time_call(verify_with_http_client)] for _ in range(5_000)
        ]
    client_ms, http_client_ms = 1000 * np.median(durations, axis=0)
    return format_row(
        "one decision through `Client`, against http.client", client_ms, http_client_ms, " ms", "≤ 1.5"
    )


def measure_decisions_with_measures(server, _directory):
    """Yield the rate of `verify` with three measures, against the rate without any."""
    names = ["a", "b", "c"]
    trials = add_synthetic_measures(draw_trials(USER_COUNT, 2, 8), np.random.default_rng(1), names)
    plain_test = create_calibrated_matcher(server, "plain", trials)
    server.client.put_matcher("measured", "higher", measures=names)
    server.client.register("measured", format_synthetic_csv(trials))
    calibration = server.client.calibrate("measured", FMR_TARGET, activate=True)
    assert len(calibration["measures"]["used"]) == len(names)
    measures_test = plain_test._replace(url=plain_test.url.replace("plain", "measured"), body_kind="measured")
    with_measures, without_measures = run_load_tests(measures_test, plain_test)
    yield format_row(
        "verify with three measures, against none", with_measures.rate, without_measures.rate, "/s", "≥ 0.8"
    )


def measure_single_writes(server, directory):
    """Yield the rate of registrations that have one score each."""
    trials = draw_trials(USER_COUNT, 2, 3)
    create_calibrated_matcher(server, "face", trials)
    baselines.store_profiles(directory / "baseline.db", trials.profiles)
    with (
        baselines.serve_app(create_baseline_app, directory / "baseline.db") as baseline_url,
        baselines.serve_app(lower_bounds.create_no_op_app) as no_op_url,
    ):
        service, baseline, no_op = run_load_tests(
            LoadTest(f"{server.url}/v1/matchers/face/scores", "register", USER_COUNT, server.key),
            LoadTest(f"{baseline_url}/scores", "register", USER_COUNT),
            LoadTest(f"{no_op_url}/face", "register", USER_COUNT),
        )
    yield format_row("one score a request, 32 connections", service.rate, baseline.rate, "/s", "≥ 3")
    yield format_row("↳ a FastAPI route that stores nothing", no_op.rate, baseline.rate, "/s", "")


def upload_scores(server, matcher, path):
    """Create `matcher`, and register the CSV file at `path`."""
    server.client.put_matcher(matcher, "higher")
    post_csv(f"{server.url}/v1/matchers/{matcher}/scores", path, server.key)


def post_csv(url, path, key="none"):
    """Send the CSV file at `path` with curl."""
    headers = ["-H", f"Authorization: Bearer {key}", "-H", "Content-Type: text/csv"]
    subprocess.run(
        ["curl", "-sSf", "-X", "POST", *headers, "-T", path, url], check=True, stdout=subprocess.DEVNULL
    )


def measure_first_imports(server, directory):
    """Yield the time of a new server's first large import, against pandas reading and grouping the file.

    Each side starts after `IDLE_SECONDS`, because memory that was just freed is much faster to allocate.
    """
    path = directory / "scores.csv"
    scores = to_shuffled_frame(draw_trials(18_000, 50, 200))
    environment = {"SCORENORM_DATABASE_URL": server.database_url, "SCORENORM_ADMIN_KEY": server.key}

    def time_after_idling(function):
        time.sleep(IDLE_SECONDS)
        return time_call(function)

    def time_service_import(matcher):
        with running_server(environment) as new_server:
            return time_after_idling(lambda: upload_scores(new_server, matcher, path))

    def time_minimal_import():
        with baselines.serve_app(lower_bounds.create_importer_app, server.database_url) as url:
            return time_after_idling(lambda: post_csv(f"{url}/scores", path))

    for title, columns in (
        ("4.5 million shuffled rows of CSV on a server just started, against pandas", scores.columns[:3]),
        ("the same with probes and sessions", scores.columns),
    ):
        scores[columns].write_csv(path)
        runs = [
            (
                time_service_import(f"m{len(columns)}-{run}"),
                time_after_idling(lambda: baselines.read_and_group_scores(path)),
                time_minimal_import(),
            )
            for run in range(REPEAT_COUNT)
        ]
        service_seconds, pandas_seconds, minimal_seconds = map(statistics.median, zip(*runs, strict=True))
        yield format_row(title, service_seconds, pandas_seconds, " s", "≥ 1")
        yield format_row(
            "↳ a handler with only Polars and one commit", minimal_seconds, pandas_seconds, " s", ""
        )


def measure_erasure(server, _directory):
    """Yield a writer's longest wait during the erasure of an impostor who is in every user's trial ids."""
    client = server.client
    client.put_matcher("face", "higher")
    trials = draw_trials(1_000_000, 2, 3)
    cohort_trials = dataclasses.replace(trials, source=np.arange(len(trials)) % 3)
    client.register("face", format_synthetic_csv(cohort_trials, include_trial_ids=True))
    assert client.export("face", "user-77").count(b"visitor-1") == 1
    new_rows = [{"user_id": "new", "label": "genuine", "score": 0.7}]
    write_durations = []
    with ThreadPoolExecutor() as pool:
        erasure = pool.submit(time_call, lambda: client.erase("face", "visitor-1"))
        while not erasure.done():
            write_durations.append(time_call(lambda: client.register("face", new_rows)))
    max_wait_seconds = max(write_durations)
    title = "erasing a cohort member of 1,000,000 users: a writer's longest wait"
    yield format_row(title, max_wait_seconds, 1, " s", "≤ 1")
    yield format_row("that wait, against the whole erasure", max_wait_seconds, erasure.result(), " s", "")


def measure_interference(task_title, verify_test, concurrent_task):
    """Return a row with the p99 latency of `verify` during `concurrent_task`, against an idle server's."""
    serial_test = verify_test._replace(connection_count=1)
    (idle,) = run_load_tests(serial_test)
    p99_ms = statistics.median_high(serial_test.run(concurrent_task).p99_ms for _ in range(REPEAT_COUNT))
    return format_row(f"verify during {task_title}: p99 against idle", p99_ms, idle.p99_ms, " ms", "≤ 20")


def measure_large_file(server, directory):
    """Yield the time to calibrate on 5 million scores, and how that and their import delay `verify`."""
    path = directory / "scores.csv"
    path.write_bytes(format_synthetic_csv(draw_trials(20_000, 50, 200)))
    matcher_names = (f"large-{number}" for number in itertools.count())
    verify_test = create_calibrated_matcher(server, "face", draw_trials(10_000, 2, 8))

    def import_file():
        upload_scores(server, next(matcher_names), path)

    def calibrate_matcher():
        server.client.calibrate("large-0", FMR_TARGET)

    import_file()
    service_seconds = measure_median_seconds(calibrate_matcher)
    baseline_seconds = measure_median_seconds(lambda: baselines.calibrate_threshold(path, FMR_TARGET["fmr"]))
    yield format_row("calibrating on 5 million scores", service_seconds, baseline_seconds, " s", "≥ 2")
    yield measure_interference("such an import", verify_test, import_file)
    yield measure_interference("that calibration", verify_test, calibrate_matcher)


def measure_million_users(server, directory):
    """Yield the rate of `verify`, the worker's memory and the times of rankings, at 1,000,000 users."""
    client = server.client
    trials = draw_trials(1_000_000, 2, 3)
    large_test = create_calibrated_matcher(server, "many", trials)
    small_test = create_calibrated_matcher(server, "few", draw_trials(10_000, 2, 3))
    large_result, small_result = run_load_tests(large_test, small_test)
    yield format_row(
        "verify at 1,000,000 users, against 10,000", large_result.rate, small_result.rate, "/s", "≥ 0.85"
    )
    rss_megabytes = psutil.Process(server.process.pid).memory_info().rss / 1e6
    yield format_row("the worker's memory then, against 300 MB", rss_megabytes, 300, " MB", "≤ 1")

    engine = baselines.store_profiles(directory / "baseline.db", trials.profiles)
    orm_seconds = measure_median_seconds(lambda: baselines.rank_users(engine))
    new_user_ids = (f"new-{number}" for number in itertools.count())
    erased_user_ids = (f"user-{number}" for number in itertools.count())

    def enrol_user():
        client.register("many", [{"user_id": next(new_user_ids), "label": "genuine", "score": 0.7}])

    def fetch_ranking():
        client.ranking("many", limit=100)

    def enrol_and_fetch_ranking():
        enrol_user()
        fetch_ranking()

    def erase_and_fetch_ranking():
        client.erase("many", next(erased_user_ids))
        fetch_ranking()

    def enrol_and_fetch_user():
        enrol_user()
        client.user("many", "user-77")

    environment = {"SCORENORM_DATABASE_URL": server.database_url, "SCORENORM_ADMIN_KEY": server.key}
    with running_server(environment) as new_server:
        time.sleep(IDLE_SECONDS)
        first_call_seconds = time_call(lambda: new_server.client.ranking("many", limit=100))
    title = "weakest 100 of 1,000,000: a started server's first call"
    yield format_row(title, first_call_seconds, orm_seconds, " s", "≥ 10")
    driver_seconds = measure_median_seconds(lambda: lower_bounds.read_profiles(server.database_url))
    yield format_row("↳ the driver, only fetching the rows", driver_seconds, orm_seconds, " s", "")
    fetch_ranking()  # Warm-up.
    for title, function in (
        ("the same, after each enrolment", enrol_and_fetch_ranking),
        ("the same, after each erasure", erase_and_fetch_ranking),
        ("one user's rank, after each enrolment", enrol_and_fetch_user),
    ):
        yield format_row(title, measure_median_seconds(function), orm_seconds, " s", "≥ 10")
    yield measure_interference(
        "such rankings", large_test, lambda: [enrol_and_fetch_ranking() for _ in range(5)]
    )
