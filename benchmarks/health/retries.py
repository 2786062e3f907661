"""How the chance of a false match grows with the number of attempts that an impostor is allowed."""

import polars as pl

from benchmarks.accuracy.sets import IS_GENUINE, make_fmr_target
from benchmarks.health.detection import load_ageing_trials
from benchmarks.tables import format_percent, print_table

ATTEMPT_LIMITS = (1, 3, 10, 50)


def print_report(sets):
    """Print the share of impostor and account pairs with an acceptance within each of `ATTEMPT_LIMITS`.

    An impostor's attempts on an account are one session's samples, in the order in which they were typed.
    """
    trials = load_ageing_trials(sets.directory)
    matcher = sets.create_matcher("keystroke-scaled", trials.filter(session=2), transform="log")
    sets.calibrate_matcher(matcher, make_fmr_target(0.01) | {"confidence": None}, method="llr")
    impostor_trials = trials.filter(~IS_GENUINE, session=3)
    pairs = sets.verify_trials(matcher, impostor_trials).group_by("user_id", "probe_id")
    rows = []
    for limit in ATTEMPT_LIMITS:
        success_rate = pairs.agg(pl.col("accepted").head(limit).any())["accepted"].mean()
        rows.append([limit, format_percent(success_rate, 1)])
    print_table(
        "Retries on keystroke-ageing, at an FMR of 1% an attempt", ["tries", "impostors who get in"], rows
    )
