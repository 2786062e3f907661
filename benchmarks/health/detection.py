"""The health status on real scores, and how many scores it takes to detect a change."""

import numpy as np
import polars as pl

from benchmarks.accuracy.sets import ALL_SETS, IS_GENUINE, encode_csv, make_fmr_target
from benchmarks.tables import format_percent, print_table

SCORE = pl.col("score")
# The health status is read when the total of attempts or registered scores reaches each of these.
CHECKPOINTS = (10, 20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000, 20_000, 50_000)


def fetch_verdict(sets, matcher):
    """Return the matcher's health status, followed by the distinct causes of its alarms."""
    health = sets.client.health(matcher)
    causes = dict.fromkeys(
        f"`{finding['cause']}`" for finding in health["findings"] if finding["status"] != "ok"
    )
    return " ".join([health["status"], *causes])


def shuffle_rows(frame):
    """Return the rows of `frame` in a fixed random order."""
    return frame.sample(fraction=1, shuffle=True, seed=0)


def measure_eval_halves(sets):
    """Yield a row for each set: its estimated and observed FNMR, and its health after the eval half."""
    for set_name in ALL_SETS:
        eval_scores = sets.read_scores(set_name, "eval")
        row = [set_name]
        for method in ("f-norm", "llr"):
            matcher = sets.create_matcher(set_name, sets.read_scores(set_name, "dev"))
            calibration = sets.calibrate_matcher(matcher, make_fmr_target(0.01), method=method)
            estimated_fnmr = calibration["estimates"]["fnmr"]
            observed_fnmr = 1 - sets.verify_trials(matcher, eval_scores.filter(IS_GENUINE))["accepted"].mean()
            sets.client.register(matcher, encode_csv(eval_scores.filter(~IS_GENUINE)))
            row.append(f"{format_percent(estimated_fnmr, 1)} / {format_percent(observed_fnmr, 1)}")
            row.append(fetch_verdict(sets, matcher))
        yield row


def measure_detection_delays(sets):
    """Yield a row for each change to voxceleb's scores, with the first checkpoint that raises an alarm."""
    dev_scores = shuffle_rows(sets.read_scores("voxceleb", "dev"))
    attempts = shuffle_rows(sets.read_scores("voxceleb", "eval")).filter(IS_GENUINE)

    def register_scores(matcher, frame):
        sets.client.register(matcher, encode_csv(frame))

    def replace_every_tenth_score(score):
        is_replaced = pl.int_range(pl.len()) % 10 == 0
        return attempts.with_columns(pl.when(~is_replaced).then(SCORE).otherwise(score))

    changes = {
        "scores + 0.2, registered": (register_scores, dev_scores.with_columns(SCORE + 0.2)),
        "scores + 0.2, as attempts": (sets.verify_trials, attempts.with_columns(SCORE + 0.2)),
        "scores + 0.1, as attempts": (sets.verify_trials, attempts.with_columns(SCORE + 0.1)),
        "scores - 0.1, as attempts": (sets.verify_trials, attempts.with_columns(SCORE - 0.1)),
        "a tenth of attempts are 255": (sets.verify_trials, replace_every_tenth_score(255)),
        "a tenth are one acceptable score": (sets.verify_trials, replace_every_tenth_score(-0.75)),
    }
    for title, (send_scores, frame) in changes.items():
        matcher = sets.create_matcher("voxceleb", dev_scores)
        sets.calibrate_matcher(matcher, make_fmr_target(0.01))
        sent_count = 0
        for checkpoint in CHECKPOINTS:
            if checkpoint > len(frame):
                break
            send_scores(matcher, frame[sent_count:checkpoint])
            sent_count = checkpoint
            verdict = fetch_verdict(sets, matcher)
            if verdict != "ok":
                break
        yield [title, f"{sent_count:,}", verdict]


def load_ageing_trials(scores_directory):
    """Return keystroke-ageing's trials: each sample from the second session on, against each template."""
    archive = np.load(scores_directory / "dense/keystroke-ageing.npz")
    samples, users = np.indices(archive["scores"].shape).reshape(2, -1)
    _, sample_subjects = np.unique(archive["owner"], return_inverse=True)
    columns = {
        "user_id": users,
        "probe_id": sample_subjects[samples],
        "session": archive["session"][samples],
        "score": archive["scores"].ravel(),
    }
    is_genuine = pl.col("user_id") == pl.col("probe_id")
    label = pl.when(is_genuine).then(pl.lit("genuine")).otherwise(pl.lit("impostor"))
    return pl.DataFrame(columns).with_columns(pl.col("user_id", "probe_id").cast(pl.String), label=label)


def measure_template_ageing(sets):
    """Yield a row for each session with its FNMR and health, after calibrating on the second session."""
    trials = load_ageing_trials(sets.directory)
    matcher = sets.create_matcher("keystroke-scaled", trials.filter(session=2), transform="log")
    calibration = sets.calibrate_matcher(matcher, make_fmr_target(0.1) | {"confidence": None}, method="llr")
    yield ["2, estimated", format_percent(calibration["estimates"]["fnmr"], 1), fetch_verdict(sets, matcher)]
    for session in range(3, 9):
        decisions = sets.verify_trials(matcher, trials.filter(IS_GENUINE, session=session))
        yield [session, format_percent(1 - decisions["accepted"].mean(), 1), fetch_verdict(sets, matcher)]


def print_report(sets):
    """Print the health after each eval half, the detection delays, and the health as templates age."""
    header = ["set", "F-norm: FNMR estimated / met", "verdict", "llr: FNMR", "verdict"]
    print_table("Each set's own eval half, at a target FMR of 1%", header, measure_eval_halves(sets))
    header = ["change", "seen after", "verdict"]
    print_table("Detection delays on voxceleb", header, measure_detection_delays(sets))
    print_table("keystroke-ageing", ["session", "FNMR", "verdict"], measure_template_ageing(sets))
