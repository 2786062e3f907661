"""The speed of `scorenorm evaluate` and of start-up. Each side is timed as a whole process."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.speed import lower_bounds
from benchmarks.speed.harness import (
    FMR_TARGET,
    draw_trials,
    format_row,
    measure_median_seconds,
    to_shuffled_frame,
)
from scorenorm.testing import running_server

PEERS_SCRIPT = Path(__file__).with_name("peers.py")


def time_command(*command):
    """Return the median seconds that `command` takes."""
    return measure_median_seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def time_evaluate_command(*arguments):
    """Return the median seconds that `scorenorm evaluate` takes with `arguments`."""
    return time_command(sys.executable, "-m", "scorenorm", "evaluate", *arguments)


def measure_evaluations(directory, peers_python):
    """Yield the times of `scorenorm evaluate` against pandas, and against pyeer and bob.measure.

    `peers_python` is an interpreter that has all three. Without it, only pandas is compared.
    """
    dev_path = directory / "dev.csv"
    eval_path = directory / "eval.csv"
    to_shuffled_frame(draw_trials(2_000, 50, 200)).write_csv(dev_path)
    to_shuffled_frame(draw_trials(2_000, 51, 199)).write_csv(eval_path)
    pandas_seconds = time_command(sys.executable, PEERS_SCRIPT, "f-norm", dev_path, eval_path)
    title = "`evaluate`: every method on a million scores, against pandas on F-norm"
    yield format_row(title, time_evaluate_command(dev_path, eval_path), pandas_seconds, " s", "≥ 1")
    f_norm_seconds = time_evaluate_command(dev_path, eval_path, "--method", "f-norm")
    yield format_row("the same with `--method f-norm`", f_norm_seconds, pandas_seconds, " s", "")
    if peers_python:
        large_path = directory / "large.csv"
        to_shuffled_frame(draw_trials(10_000, 100, 900))["user_id", "label", "score"].write_csv(large_path)
        raw_seconds = time_evaluate_command(large_path, "--method", "raw", "--fmr", str(FMR_TARGET["fmr"]))
        for peer, package in (("pyeer", "pyeer"), ("bob", "bob.measure")):
            peer_seconds = time_command(peers_python, PEERS_SCRIPT, peer, large_path)
            title = f"`--method raw` on 10 million, against {package}"
            yield format_row(title, raw_seconds, peer_seconds, " s", "≥ 2")


def measure_startup():
    """Yield the time until a test server is ready, and the time to import only its dependencies."""

    def time_startup():
        start_time = time.perf_counter()
        with running_server():
            return time.perf_counter() - start_time

    startup_seconds = statistics.median(time_startup() for _ in range(3))
    yield format_row("the pytest fixture, against 1 s", startup_seconds, 1, " s", "≤ 1")
    import_seconds = time_command(*lower_bounds.IMPORT_LIBRARIES_COMMAND)
    yield format_row("↳ only importing its libraries", import_seconds, 1, " s", "≤ 1")
