"""Error rates of fusions and the OR-switcher. The sets have few genuine trials, so counts are shown too."""

import itertools

import polars as pl

from benchmarks.accuracy.sets import BSSR1_SETS, EER_TARGET, XM2VTS_SETS, encode_csv, make_fmr_target
from benchmarks.tables import format_percent, print_table
from scorenorm.client import Invalid


class FusionScenario:
    """A new fusion of the shared matchers of `set_names`, with their eval halves joined by trial."""

    def __init__(self, sets, set_names, **settings):
        self.client = sets.client
        self.members = [sets.get_shared_matcher(set_name) for set_name in set_names]
        self.name = f"fusion-{len(self.client.fusions())}"
        self.client.put_fusion(self.name, self.members, **settings)
        frames = [
            sets.read_scores(set_name, "eval").select(
                "user_id", "label", "trial_id", pl.col("score").alias(member)
            )
            for set_name, member in zip(set_names, self.members, strict=True)
        ]
        self.eval_scores = pl.concat(frames, how="align")

    def calibrate(self, target):
        """Calibrate the fusion for `target`, activate the calibration, and return `self`."""
        self.client.calibrate(self.name, target, kind="fusion", activate=True)
        return self

    def evaluate(self, missing_members=()):
        """Return the evaluation on the eval half, without the scores of `missing_members`."""
        frame = self.eval_scores.with_columns(**dict.fromkeys(missing_members))
        return self.client.evaluate(self.name, encode_csv(frame), kind="fusion")


def format_error_counts(result):
    """Return table cells for an evaluation's FMR and FNMR, each with its counts of errors and trials."""
    return [
        f"{format_percent(result['fmr'], 3)} ({result['false_matches']:,} of {result['impostor_trials']:,})",
        f"{format_percent(result['fnmr'])} ({result['false_non_matches']} of {result['genuine_trials']})",
    ]


def print_report(sets):
    """Print each fusion's error rates, and its highest FMR when some members' scores are missing."""
    pair_eers = {
        pair: FusionScenario(sets, pair).calibrate(EER_TARGET).evaluate()["eer"]
        for pair in itertools.combinations(BSSR1_SETS, 2)
    }
    best_pair = min(pair_eers, key=pair_eers.get)
    pair_names = ", ".join(set_name.removeprefix("bssr1-") for set_name in best_pair)
    fusions = {
        "bssr1, four, trained": FusionScenario(sets, BSSR1_SETS),
        "bssr1, four, sum": FusionScenario(sets, BSSR1_SETS, rule="sum"),
        "bssr1, each user's best two": FusionScenario(sets, BSSR1_SETS, use_best=2),
        f"bssr1, best fixed pair in hindsight ({pair_names})": FusionScenario(sets, best_pair),
        "xm2vts, trained": FusionScenario(sets, XM2VTS_SETS),
        "xm2vts, sum": FusionScenario(sets, XM2VTS_SETS, rule="sum"),
    }
    rate_rows = []
    subset_rows = []
    for title, fusion in fusions.items():
        result = fusion.calibrate(EER_TARGET).evaluate()
        eer_point = min(result["det"], key=lambda point: abs(point["fmr"] - point["fnmr"]))
        rejection_count = round(eer_point["fnmr"] * result["genuine_trials"])
        row = [title, f"{format_percent(result['eer'], 3)} ({rejection_count} rejected)"]
        try:
            result = fusion.calibrate(make_fmr_target(0.001)).evaluate()
        except Invalid:
            rate_rows.append([*row, "refused", ""])
            continue
        rate_rows.append([*row, *format_error_counts(result)])
        subsets = [
            subset
            for size in range(1, len(fusion.members))
            for subset in itertools.combinations(fusion.members, size)
        ]
        max_fmr = max(fusion.evaluate(missing_members=subset)["fmr"] for subset in subsets)
        subset_rows.append([title, len(subsets), format_percent(max_fmr, 3)])
    print_table("Fusion (%)", ["fusion", "EER", "FMR at target 0.1%", "FNMR there"], rate_rows)
    print_table("Missing scores at target FMR 0.1%", ["fusion", "subsets", "highest FMR (%)"], subset_rows)
