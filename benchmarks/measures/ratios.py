"""How close `llr` is to a true log-likelihood ratio: its Cllr on the eval half, over the minimum Cllr."""

import numpy as np
import polars as pl

import scorenorm
from benchmarks.accuracy.sets import (
    ALL_SETS,
    BSSR1_SETS,
    DISTANCE_SETS,
    EER_TARGET,
    REFERENCE_SETS,
    XM2VTS_SETS,
)
from benchmarks.measures.protocol import DENSE_SETS, compute_geometric_mean, draw_split, fit_model
from benchmarks.tables import print_table

FUSION_PAIRS = (BSSR1_SETS[:2], BSSR1_SETS[2:], BSSR1_SETS[::2], BSSR1_SETS[1::2], XM2VTS_SETS)


def compute_costs(model, eval_scores):
    """Return the Cllr, minimum Cllr, actual DCF and minimum DCF of `model` on `eval_scores`."""
    result = model.evaluate(eval_scores)
    return [result[name] for name in ("cllr", "min_cllr", "actual_dcf", "min_dcf")]


def print_report(scores_directory, seeds):
    """Print the Cllr and DCF relative to their minimums, for matchers, measures and fusions."""

    def get_path(set_name, half):
        return scores_directory / f"{set_name}.{half}.csv.gz"

    def evaluate_matcher(set_name):
        direction = "lower" if set_name in DISTANCE_SETS else "higher"
        model = scorenorm.fit(get_path(set_name, "dev"), direction=direction, target=EER_TARGET, method="llr")
        return compute_costs(model, get_path(set_name, "eval"))

    def evaluate_fusion(set_names):
        dev_paths = {set_name: get_path(set_name, "dev") for set_name in set_names}
        eval_paths = {set_name: get_path(set_name, "eval") for set_name in set_names}
        model = scorenorm.fit(dev_paths, matchers=set_names, direction="higher", target=EER_TARGET)
        return compute_costs(model, eval_paths)

    def join_keystroke_sets(half):
        """Return both sets' scores as columns of one frame. Their files list the same trials in one order."""
        first = pl.read_csv(get_path("keystroke-scaled", half))
        second = pl.read_csv(get_path("keystroke-plain", half))
        assert first.drop("score").equals(second.drop("score"))
        return first.rename({"score": "first"}).with_columns(second=second["score"])

    def evaluate_keystroke_fusion():
        dev_scores = join_keystroke_sets("dev")
        model = scorenorm.fit(dev_scores, matchers=["first", "second"], direction="lower", target=EER_TARGET)
        return compute_costs(model, join_keystroke_sets("eval"))

    def evaluate_with_measures(set_name):
        splits = (draw_split(scores_directory, set_name, seed) for seed in seeds)
        costs = [
            compute_costs(fit_model(split.dev_scores, method="llr"), split.eval_scores) for split in splits
        ]
        return np.mean(costs, axis=0)

    costs_by_group = {
        "the first five sets": [evaluate_matcher(name) for name in REFERENCE_SETS],
        "the other five": [evaluate_matcher(name) for name in ALL_SETS if name not in REFERENCE_SETS],
        "the seven, with measures": [evaluate_with_measures(name) for name in DENSE_SETS],
        "the two keystroke matchers, fused": [evaluate_keystroke_fusion()],
        "five trained fusions of two": [evaluate_fusion(pair) for pair in FUSION_PAIRS],
    }
    rows = []
    for title, costs in costs_by_group.items():
        cllrs, min_cllrs, dcfs, min_dcfs = np.array(costs).T
        rows.append(
            [
                title,
                f"{compute_geometric_mean(cllrs / min_cllrs):.3f}",
                ", ".join(f"{cllr:.3f} / {min_cllr:.3f}" for cllr, min_cllr, _, _ in costs),
                f"{compute_geometric_mean(dcfs / min_dcfs):.2f}",
            ]
        )
    print_table(
        "Cllr over its minimum",
        ["sets", "geometric mean", "Cllr / its minimum", "DCF over its minimum"],
        rows,
    )
