"""Error rates after common input faults. Unless stated otherwise: voxceleb, F-norm, a target FMR of 0.1%.

The `Scenario` calibrations are activated under the default limits on the error rates.
"""

import polars as pl

from benchmarks.accuracy.sets import ALL_SETS, EER_TARGET, IS_GENUINE, encode_csv, make_fmr_target
from benchmarks.tables import format_percent, print_table
from scorenorm.client import Conflict, Invalid
from scorenorm.scoring.methods import METHODS

DEFAULT_TARGET = make_fmr_target(0.001)
SCORE = pl.col("score")


class Scenario:
    """A new matcher, calibrated on `frame`. If that fails, its rows show the error's cause and no rates."""

    def __init__(self, sets, frame, set_name="voxceleb", target=DEFAULT_TARGET, settings=(), **options):
        self.sets = sets
        self.client = sets.client
        self.error_cause = None
        try:
            self.matcher = sets.create_matcher(set_name, frame, **dict(settings))
            self.client.calibrate(self.matcher, target, activate=True, **options)
        except (Conflict, Invalid) as error:
            self.error_cause = error.cause

    def register_scores(self, frame, **query):
        """Register `frame` without calibrating again."""
        self.client.register(self.matcher, encode_csv(frame), **query)

    def measure_row(self, title, eval_scores):
        """Verify `eval_scores`, and return a table row: `title`, FMR, FNMR and the share of each reason."""
        if self.error_cause:
            return [title, "", "", f"refused: `{self.error_cause}`"]
        decisions = self.sets.verify_trials(self.matcher, eval_scores)
        fmr = decisions.filter(~IS_GENUINE)["accepted"].mean()
        fnmr = 1 - decisions.filter(IS_GENUINE)["accepted"].mean()
        reason_counts = decisions["reason"].drop_nulls().value_counts(sort=True).iter_rows()
        reasons = ", ".join(
            f"`{reason}` {format_percent(count / decisions.height)}" for reason, count in reason_counts
        )
        return [title, format_percent(fmr, 3), format_percent(fnmr, 1), reasons]


def select_every_nth_user(frame, step):
    """Return a filter expression for every `step`th user of `frame`, in order of id."""
    return pl.col("user_id").is_in(frame["user_id"].unique().sort()[::step].to_list())


def make_score_per_user(frame, label, score):
    """Return one trial with `label` and `score` for each user of `frame`."""
    return frame.select(pl.col("user_id").unique(), label=pl.lit(label), score=pl.lit(float(score)))


def measure_outliers(sets, dev_scores, eval_scores):
    """Yield the row without any fault, and rows for outliers among the registered scores."""
    yield Scenario(sets, dev_scores).measure_row("none", eval_scores)

    for label, score in (("impostor", -9999), ("genuine", -9999), ("impostor", 9999)):
        scenario = Scenario(sets, dev_scores)
        scenario.register_scores(make_score_per_user(dev_scores, label, score))
        yield scenario.measure_row(f"every user gets one {label} {score}", eval_scores)

    scores_with_zeros = pl.concat([dev_scores, make_score_per_user(dev_scores, "genuine", 0)], how="diagonal")
    scenario = Scenario(sets, scores_with_zeros)
    yield scenario.measure_row("every user has one genuine 0, before calibrating", eval_scores)

    is_affected = select_every_nth_user(dev_scores, 10)
    scenario = Scenario(sets, dev_scores)
    scenario.register_scores(dev_scores.filter(is_affected).with_columns(score=1.0), replace=True)
    attempts = eval_scores.filter(is_affected).with_columns(score=1.0)
    yield scenario.measure_row("templates that score 1.0 against everyone", attempts)

    scenario = Scenario(sets, dev_scores)
    scenario.register_scores(dev_scores.with_columns(SCORE + 2), replace=True)
    yield scenario.measure_row("everyone enrolled again with scores + 2", eval_scores.with_columns(SCORE + 2))


def measure_error_codes(sets, dev_scores, eval_scores):
    """Yield rows for attempts whose scores are a matcher's error codes, or are on another scale."""
    scenario = Scenario(sets, dev_scores)
    for code in (0.0, 1.0):
        yield scenario.measure_row(f"every attempt is {code:g}", eval_scores.with_columns(score=code))
    yield scenario.measure_row(
        "attempts are sent as cosines", eval_scores.with_columns(score=1 - SCORE**2 / 2)
    )

    small_sample = dev_scores.sample(95, seed=0)
    scenario = Scenario(sets, small_sample, target=EER_TARGET)
    yield scenario.measure_row("1e9, after calibrating on 95 scores", small_sample.with_columns(score=1e9))

    for set_name, code, target in (
        ("bssr1-finger-right", 450.0, DEFAULT_TARGET),
        ("keystroke-scaled", 0.0, make_fmr_target(0.2)),
    ):
        scenario = Scenario(sets, sets.read_scores(set_name, "dev"), set_name, target)
        attempts = sets.read_scores(set_name, "eval").with_columns(score=code)
        yield scenario.measure_row(f"{set_name}: every attempt is {code:g}", attempts)


def measure_lockouts(sets, dev_scores, eval_scores):
    """Yield rows for faults that could make a calibration reject most genuine attempts."""
    mislabelled_rows = (
        dev_scores.filter(IS_GENUINE).sample(340, seed=0).with_columns(label=pl.lit("impostor"))
    )
    for suffix, rows in (("", mislabelled_rows), (", without probe ids", mislabelled_rows.drop("probe_id"))):
        scenario = Scenario(sets, pl.concat([dev_scores, rows], how="diagonal"))
        yield scenario.measure_row(f"340 genuine rows again as impostors{suffix}", eval_scores)

    set_name = "bssr1-finger-right"
    vendor_target = {"kind": "fixed", "threshold": 40}
    for method in ("f-norm", "raw"):
        scenario = Scenario(sets, sets.read_scores(set_name, "dev"), set_name, vendor_target, method=method)
        title = f"{set_name}: a vendor's threshold of 40, `{method}`"
        yield scenario.measure_row(title, sets.read_scores(set_name, "eval"))

    set_name = "keystroke-scaled"
    keystroke_dev = sets.read_scores(set_name, "dev")
    keystroke_eval = sets.read_scores(set_name, "eval")
    scenario = Scenario(sets, keystroke_dev, set_name, make_fmr_target(0.01))
    yield scenario.measure_row(f"{set_name} at 1%", keystroke_eval)
    scenario = Scenario(sets, keystroke_dev, set_name, {"kind": "fixed", "threshold": 35}, method="raw")
    yield scenario.measure_row(f"{set_name}: a distance of 35 as the threshold, `raw`", keystroke_eval)
    self_matches = keystroke_dev.with_columns(pl.when(IS_GENUINE).then(0.0).otherwise(SCORE).alias("score"))
    scenario = Scenario(sets, self_matches, set_name, make_fmr_target(0.01))
    yield scenario.measure_row(f"{set_name}: genuine scores are all self-matches", keystroke_eval)

    for suffix, zero_share in (("", 0), (", the lowest 2% exactly 0", 0.02)):
        is_zero = SCORE.quantile(zero_share) > SCORE
        likelihood = pl.when(is_zero).then(0.0).otherwise((SCORE * 50 - 20).exp()).alias("score")
        scenario = Scenario(sets, dev_scores.with_columns(likelihood), settings={"transform": "log"})
        title = f"likelihoods under 1e-12 with `log`{suffix}"
        yield scenario.measure_row(title, eval_scores.with_columns(likelihood))


def measure_duplicate_upload(sets, dev_scores, eval_scores):
    """Yield rows for few impostor scores, before and after the same scores are uploaded again."""
    score_index = pl.int_range(pl.len()).over("user_id", "label")
    sparse_scores = dev_scores.filter(IS_GENUINE | (score_index < 2)).drop("probe_id")
    target = make_fmr_target(0.01)
    scenario = Scenario(sets, sparse_scores, target=target)
    yield scenario.measure_row("two impostor scores a user, at 1%", eval_scores)
    scenario.register_scores(sparse_scores.reverse(), upload="again")
    sets.client.calibrate(scenario.matcher, target, activate=True)
    yield scenario.measure_row("the same, sent again in another order", eval_scores)


def print_lamb_rates(sets, dev_scores, eval_scores):
    """Print the rates of a fifth of the users, who enrol again with higher impostor scores in both halves."""
    is_lamb = select_every_nth_user(dev_scores, 5)
    rows = []
    for method in (*METHODS, "auto"):
        scenario = Scenario(sets, dev_scores, method=method)
        row = [method]
        for offset in (0.15, 0.3, 0.45):
            shifted_score = SCORE + pl.when(IS_GENUINE).then(0).otherwise(offset)
            scenario.register_scores(dev_scores.filter(is_lamb).with_columns(shifted_score), replace=True)
            _, fmr, fnmr, _ = scenario.measure_row(
                "", eval_scores.filter(is_lamb).with_columns(shifted_score)
            )
            row.append(f"{fmr} / {fnmr}")
        rows.append(row)
    print_table("True lambs: their FMR / FNMR (%)", ["method", "+ 0.15", "+ 0.3", "+ 0.45"], rows)


def print_out_of_range_count(sets):
    """Print how many unmodified scores are out of range, after calibrating on the other half of their set."""
    count = 0
    for set_name in ALL_SETS:
        for calibration_half, test_half in (("dev", "eval"), ("eval", "dev")):
            scores = sets.read_scores(set_name, calibration_half)
            matcher = sets.create_matcher(set_name, scores, unknown_users="population")
            sets.calibrate_matcher(matcher, EER_TARGET)
            count += sets.evaluate_trials(matcher, sets.read_scores(set_name, test_half))["out_of_range"]
    print(f"\nReal scores out of range, on {len(ALL_SETS)} sets with the halves either way round: {count}")


def print_report(sets):
    """Print the error rates after each fault, the lambs' rates, and the count of scores out of range."""
    dev_scores = sets.read_scores("voxceleb", "dev")
    eval_scores = sets.read_scores("voxceleb", "eval")
    rows = []
    for measure_faults in (measure_outliers, measure_error_codes, measure_lockouts, measure_duplicate_upload):
        rows += measure_faults(sets, dev_scores, eval_scores)
    print_table("Mishaps (%)", ["mishap", "FMR", "FNMR", "the service says"], rows)
    print_lamb_rates(sets, dev_scores, eval_scores)
    print_out_of_range_count(sets)
