"""Whether missing, faulty or forged measures raise the FMR above its target of 1%."""

import itertools

import numpy as np
import polars as pl

from benchmarks.measures.protocol import DENSE_SETS, MEASURES, draw_split, fit_model
from benchmarks.tables import format_percent, print_table

TARGET_FMR = 0.01
# The grid search over forged measures uses at most this many impostor trials.
MAX_SEARCH_TRIALS = 20_000


def compute_fmr(model, impostor_trials, **measures):
    """Return the share of `impostor_trials` that `model` accepts, with `measures` set to these constants."""
    columns = {name: pl.lit(value, pl.Float64) for name, value in measures.items()}
    frame = impostor_trials.with_columns(**columns)
    return model.decide(frame["user_id"], frame["score"], frame).accepted.mean()


def evaluate_split(scores_directory, set_name, seed):
    """Return one seed's values for the report's columns: five FMRs and two booleans."""
    split = draw_split(scores_directory, set_name, seed)
    dev_scores = split.dev_scores
    model = fit_model(dev_scores, TARGET_FMR, method="llr")
    impostor_trials = split.eval_scores.filter(label="impostor")
    search_trials = impostor_trials.sample(min(MAX_SEARCH_TRIALS, len(impostor_trials)), seed=0)

    dev_measures = dev_scores[MEASURES]
    invalid_measures = [
        dict.fromkeys(MEASURES),
        dict.fromkeys(MEASURES, -999),
        (dev_measures.max() + 2 * dev_measures.std()).row(0, named=True),
        (dev_measures.min() - 2 * dev_measures.std()).row(0, named=True),
    ]
    grid = itertools.product(*(np.quantile(dev_scores[name], [0, 0.1, 0.9, 1]) for name in MEASURES))
    forged_measures = [dict(zip(MEASURES, values, strict=True)) for values in grid]

    leaky_split = draw_split(scores_directory, set_name, seed, leak_labels=True)
    leaky_model = fit_model(leaky_split.dev_scores, TARGET_FMR, method="llr")
    excluded_measures = leaky_model.calibration["measures"]["left_out"]

    # The measures of every twentieth sample are 0, as if they could not be computed.
    is_zero = pl.col("sample") % 20 == 0
    scores_with_zeros = dev_scores.with_columns(
        pl.when(is_zero).then(0.0).otherwise(name).alias(name) for name in MEASURES
    )
    model_with_zeros = fit_model(scores_with_zeros, TARGET_FMR, method="llr")

    scores_with_noise = dev_scores.with_columns(
        noise=np.random.default_rng(seed).normal(size=len(dev_scores))
    )
    model_with_noise = fit_model(scores_with_noise, TARGET_FMR, ["noise"], "llr")
    return [
        compute_fmr(model, impostor_trials),
        max(compute_fmr(model, impostor_trials, **measures) for measures in invalid_measures),
        compute_fmr(model_with_zeros, impostor_trials, **dict.fromkeys(MEASURES, 0)),
        max(compute_fmr(model, search_trials, **measures) for measures in forged_measures),
        leaky_model.evaluate(split.eval_scores)["fmr"],
        any(measure["reason"] == "gives_label_away" for measure in excluded_measures),
        bool(model_with_noise.calibration["measures"]["used"]),
    ]


def print_report(scores_directory, seeds):
    """Print each set's mean FMRs over `seeds`, and how often a leak was detected or noise was used."""
    rows = []
    for set_name in DENSE_SETS:
        results = np.array([evaluate_split(scores_directory, set_name, seed) for seed in seeds])
        *fmr_columns, is_leak_detected, is_noise_used = results.T
        fmr_cells = [format_percent(fmrs.mean()) for fmrs in fmr_columns]
        rows.append([set_name, *fmr_cells, f"{is_leak_detected.sum():.0f}", f"{is_noise_used.sum():.0f}"])
    header = [
        "set",
        "FMR",
        "missing, -999 or far",
        "0, as in 5% of dev",
        "the best forged values",
        "in the trap",
        "traps noticed",
        "noise used",
    ]
    print_table(f"At a target FMR of 1%, over {len(seeds)} draws", header, rows)
