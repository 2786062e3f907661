"""Times calls, runs wrk, and formats the comparisons."""

import contextlib
import signal
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from scorenorm.data.synthetic import SyntheticUsers
from scorenorm.server.demo import format_synthetic_csv
from scorenorm.testing import running_server
from tests.support.postgres import start_postgres

REPEAT_COUNT = 3
LOAD_SECONDS = 3
MAX_LOAD_SECONDS = 600
FMR_TARGET = {"kind": "fmr", "fmr": 0.001}


class LoadResult(NamedTuple):
    """The requests per second and the latencies that wrk measured."""

    rate: float
    median_ms: float
    p99_ms: float


class LoadTest(NamedTuple):
    """POST requests to `url` for random users. `body_kind` is one of those that load.lua defines."""

    url: str
    body_kind: str
    user_count: int
    key: str = "none"
    connection_count: int = 32

    def run(self, concurrent_task=None):
        """Run wrk for `LOAD_SECONDS`, or until `concurrent_task` returns. No request may fail."""
        duration_seconds = MAX_LOAD_SECONDS if concurrent_task else LOAD_SECONDS
        options = ["-t1", f"-c{self.connection_count}", f"-d{duration_seconds}s", "--timeout=30s"]
        script = Path(__file__).with_name("load.lua")
        command = [
            "wrk",
            *options,
            "-s",
            script,
            self.url,
            "--",
            self.body_kind,
            str(self.user_count),
            self.key,
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
            if concurrent_task:
                try:
                    concurrent_task()
                finally:
                    wrk.send_signal(signal.SIGINT)
            summary_line = wrk.stdout.read().splitlines()[-1]
        rate, median_ms, p99_ms, failure_count = map(float, summary_line.split())
        assert not failure_count, f"{failure_count:g} requests to {self.url} failed"
        return LoadResult(rate, median_ms, p99_ms)


def run_load_tests(*load_tests):
    """Return each test's medians of `REPEAT_COUNT` runs, interleaved so that all have the same conditions."""
    runs = np.array([[load_test.run() for load_test in load_tests] for _ in range(REPEAT_COUNT)])
    return [LoadResult(*medians) for medians in np.median(runs, axis=0)]


def format_row(title, value, baseline, unit, target):
    """Return a table row that compares `value` with `baseline`. A ratio that misses `target` is bold.

    `target` is "≥ N", "≤ N" or empty. The ratio is value / baseline for a rate or an upper bound, and
    otherwise the speed-up, baseline / value.
    """
    is_upper_bound = target.startswith("≤")
    ratio = value / baseline if unit == "/s" or is_upper_bound else baseline / value
    ratio_text = f"{ratio:.3g}"
    if target:
        bound = float(target[2:])
        misses_target = ratio > bound if is_upper_bound else ratio < bound
        if misses_target:
            ratio_text = f"**{ratio_text}**"
    return [title, target, f"{ratio_text} ({_format_value(value, unit)} : {_format_value(baseline, unit)})"]


def _format_value(value, unit):
    return f"{value:,.0f}{unit}" if value >= 100 else f"{value:.3g}{unit}"


def time_call(function):
    """Return the seconds that one call of `function` takes."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_median_seconds(function):
    """Return the median duration of `REPEAT_COUNT` calls of `function`."""
    return statistics.median(time_call(function) for _ in range(REPEAT_COUNT))


def draw_trials(user_count, genuine_count, impostor_count, seed=0):
    """Return synthetic trials, with `genuine_count` and `impostor_count` scores for each user."""
    rng = np.random.default_rng(seed)
    return SyntheticUsers.draw(rng, user_count).draw_trials(rng, genuine_count, impostor_count)


def to_shuffled_frame(trials):
    """Return `trials` as a frame without trial ids, in a fixed random order."""
    return pl.read_csv(format_synthetic_csv(trials)).drop("trial_id").sample(fraction=1, shuffle=True, seed=0)


@contextlib.contextmanager
def start_default_server(database):
    """Run a server on "SQLite" or "PostgreSQL" with its defaults: keys, metrics, logs and durable writes."""
    with contextlib.ExitStack() as stack:
        environment = {}
        if database == "PostgreSQL":
            environment["SCORENORM_DATABASE_URL"] = stack.enter_context(start_postgres()).create_database()
        yield stack.enter_context(running_server(environment))
