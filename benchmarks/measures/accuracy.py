"""The error rates of `auto` with and without measures, compared with T-norm, S-norm and AS-norm."""

import numpy as np

from benchmarks.measures.protocol import DENSE_SETS, MEASURES, compute_geometric_mean, draw_split, fit_model
from benchmarks.tables import format_percent, print_table
from scorenorm.metrics.curves import ErrorCurve

TARGET_FMR = 0.001


def standardize_scores(scores, cohort_scores, row_indices, top_share):
    """Return (score - mean) / std, with the mean and std of the `top_share` of a row of `cohort_scores`.

    `row_indices` has the row for each of `scores`.
    """
    top_count = round(top_share * cohort_scores.shape[1])
    top_scores = np.sort(cohort_scores, axis=1)[:, -top_count:]
    return (scores - top_scores.mean(axis=1)[row_indices]) / (top_scores.std(axis=1)[row_indices] + 1e-9)


def compute_baseline_scores(split):
    """Return the eval scores under each cohort normalization, by its name.

    As in speaker toolkits, a template's statistics come from its scores against the cohort's samples.
    """
    matrix = split.matrix
    scores, samples, users = (split.eval_scores[name].to_numpy() for name in ("score", "sample", "user"))
    sample_cohort_scores = matrix.scores[:, split.cohort]
    template_cohort_scores = matrix.scores[np.isin(matrix.subjects, split.cohort)].T

    def compute_s_norm(top_share):
        t_norm = standardize_scores(scores, sample_cohort_scores, samples, top_share)
        z_norm = standardize_scores(scores, template_cohort_scores, users, top_share)
        return (t_norm + z_norm) / 2

    return {
        "raw": scores,
        "T-norm": standardize_scores(scores, sample_cohort_scores, samples, 1),
        "S-norm": compute_s_norm(1),
        "AS-norm": compute_s_norm(0.2),
    }


def evaluate_split(split):
    """Return each system's EER and FNMR at `TARGET_FMR`, and the results at the calibrated thresholds.

    Those are the FMR and FNMR without measures, the same with measures, and whether any measure was used.
    """
    rates_by_system = {}
    threshold_results = []
    is_genuine = (split.eval_scores["label"] == "genuine").to_numpy()
    for system, scores in compute_baseline_scores(split).items():
        curve = ErrorCurve(scores, is_genuine)
        rates_by_system[system] = curve.eer(), curve.compute_fnmr(curve.find_fmr_threshold(TARGET_FMR))
    for system, measures in (("auto", []), ("with measures", MEASURES)):
        model = fit_model(split.dev_scores, TARGET_FMR, measures)
        result = model.evaluate(split.eval_scores)
        rates_by_system[system] = result["eer"], result["fnmr_at_fmr"][f"{TARGET_FMR:g}"]
        threshold_results += [result["fmr"], result["fnmr"]]
    return rates_by_system, [*threshold_results, bool(model.calibration["measures"]["used"])]


def print_report(scores_directory, seeds):
    """Print each system's mean EER and FNMR over `seeds`, and the rates at the calibrated thresholds."""
    rates = []
    threshold_results = []
    for set_name in DENSE_SETS:
        runs = [evaluate_split(draw_split(scores_directory, set_name, seed)) for seed in seeds]
        rates.append([list(rates_by_system.values()) for rates_by_system, _ in runs])
        threshold_results.append([results for _, results in runs])
    systems = list(runs[0][0])

    for metric_index, title in enumerate(("EER", "FNMR at an FMR of 0.1%")):
        metric_rates = np.array(rates)[..., metric_index]  # By set, seed and system.
        means = metric_rates.mean(axis=1)
        changes = metric_rates[:, :, -1] - metric_rates[:, :, -2]  # With measures, minus without.
        standard_errors = changes.std(axis=1, ddof=1) / np.sqrt(len(seeds))
        rows = [
            [set_name, *map(format_percent, set_means), f"± {format_percent(standard_error)}"]
            for set_name, set_means, standard_error in zip(DENSE_SETS, means, standard_errors, strict=True)
        ]
        rows.append(
            ["over raw", *(f"{ratio:.3f}" for ratio in compute_geometric_mean(means / means[:, :1])), ""]
        )
        print_table(title, ["set", *systems, "the change's standard error"], rows)

    rows = []
    for set_name, set_means in zip(DENSE_SETS, np.array(threshold_results, float).mean(axis=1), strict=True):
        rate_pairs = set_means[:4].reshape(2, 2)
        rate_cells = [f"{format_percent(fmr, 3)} / {format_percent(fnmr, 1)}" for fmr, fnmr in rate_pairs]
        rows.append([set_name, *rate_cells, f"{set_means[4]:.0%}"])
    print_table(
        "FMR / FNMR at a target of 0.1%", ["set", "without measures", "with", "draws that used any"], rows
    )
