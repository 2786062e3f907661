"""How often a 95% confidence bound holds, on synthetic populations whose true error rates are known.

python -m benchmarks.coverage [--runs 100]
"""

import argparse
import itertools
from dataclasses import dataclass

import numpy as np
from scipy import stats

from benchmarks.tables import format_percent, print_table
from scorenorm.data.trials import UNKNOWN_SOURCE, Trials
from scorenorm.errors import Invalid
from tests.support.scores import fit_model

# Each has mean 0 and standard deviation 1. The skewed one's long tail is on the side that causes errors.
NOISE_DISTRIBUTIONS = {
    "Gaussian": stats.norm(),
    "skewed": stats.gamma(4, loc=-2, scale=0.5),
    "heavy-tailed": stats.t(4, scale=0.5**0.5),
}
IMPOSTOR_COUNTS = (10, 20, 30, 100)
# Pairs of the wolves' score offset, in standard deviations, and their share of the impostors.
WOLF_CASES = ((0, 0), *itertools.product((1.5, 2.5), (0.03, 0.1, 0.3)))


@dataclass
class SimulatedPopulation:
    """Users with known score distributions, in units of a typical user's standard deviation.

    `wolf_share` of the impostors are wolves, who score `wolf_offset` higher against every user.
    """

    rng: np.random.Generator
    noise_distribution: stats.distributions.rv_frozen
    user_count: int
    wolf_offset: float = 0.0
    wolf_share: float = 0.0

    def __post_init__(self):
        self.genuine_mean = self.rng.normal(5, 0.8, self.user_count)
        self.impostor_mean = self.rng.normal(0, 0.5, self.user_count)
        self.genuine_std, self.impostor_std = self.rng.lognormal(0, 0.2, (2, self.user_count))

    def draw_impostor_offsets(self, impostor_count):
        """Return the offset that each impostor adds to all of their scores."""
        offsets = self.rng.normal(0, 0.2, impostor_count)
        is_wolf = self.rng.random(impostor_count) < self.wolf_share
        return offsets + self.wolf_offset * is_wolf

    def calibrate_thresholds(self, target, genuine_count, impostor_count):
        """Draw scores for each user, calibrate with default options, and return the users' raw thresholds."""
        scores_per_user = genuine_count + impostor_count
        users, score_indices = np.divmod(np.arange(self.user_count * scores_per_user), scores_per_user)
        is_genuine = score_indices < genuine_count
        probes = np.maximum(score_indices - genuine_count, 0)
        noise = self.noise_distribution.rvs(len(users), random_state=self.rng)
        impostor_offsets = self.draw_impostor_offsets(impostor_count)
        scores = np.where(
            is_genuine,
            self.genuine_mean[users] - self.genuine_std[users] * noise,
            self.impostor_mean[users] + self.impostor_std[users] * noise + impostor_offsets[probes],
        )
        sources = np.where(is_genuine, UNKNOWN_SOURCE, probes)
        trials = Trials(users, is_genuine, scores, sources, self.user_count)
        return fit_model(trials, target).model.compute_similarity_thresholds(trials.profiles)

    def compute_true_frrs(self, thresholds):
        """Return each user's true FRR at their threshold."""
        return self.noise_distribution.sf((self.genuine_mean - thresholds) / self.genuine_std)

    def compute_true_fmr(self, thresholds):
        """Return the true FMR, averaged over the users and 25 quantiles of the impostors' offsets."""
        offset_quantiles = 0.2 * stats.norm.ppf((np.arange(25) + 0.5) / 25)[:, None]

        def compute_group_fmr(group_offset):
            z_scores = (thresholds - self.impostor_mean - group_offset - offset_quantiles) / self.impostor_std
            return self.noise_distribution.sf(z_scores).mean()

        ordinary_fmr = compute_group_fmr(0)
        wolf_fmr = compute_group_fmr(self.wolf_offset)
        return (1 - self.wolf_share) * ordinary_fmr + self.wolf_share * wolf_fmr


def simulate_fmr(rng, noise_distribution, impostor_count, wolf_offset, wolf_share):
    """Return the true FMR of 200 users after calibrating for an FMR of 1%."""
    population = SimulatedPopulation(rng, noise_distribution, 200, wolf_offset, wolf_share)
    thresholds = population.calibrate_thresholds({"kind": "fmr", "fmr": 0.01}, 3, impostor_count)
    return population.compute_true_fmr(thresholds)


def simulate_fnmr(rng, noise_distribution):
    """Return the true FNMR of 500 users after calibrating for an FNMR of 2%."""
    population = SimulatedPopulation(rng, noise_distribution, 500)
    thresholds = population.calibrate_thresholds({"kind": "fnmr", "fnmr": 0.02}, 3, 30)
    return population.compute_true_frrs(thresholds).mean()


def simulate_share_served(rng, noise_distribution, genuine_count):
    """Return the share of 1,000 users whose true FRR is at most 5%, after calibrating for a share of 95%."""
    population = SimulatedPopulation(rng, noise_distribution, 1000)
    target = {"kind": "client-centered", "max_frr": 0.05, "share": 0.95}
    thresholds = population.calibrate_thresholds(target, genuine_count, 30)
    return np.mean(population.compute_true_frrs(thresholds) <= 0.05)


def summarize_runs(run_count, meets_target, simulate, *arguments):
    """Return a table cell: the share of runs that meet the target, their median, and any that failed."""
    results = []
    for seed in range(run_count):
        try:
            results.append(simulate(np.random.default_rng(seed), *arguments))
        except Invalid:
            continue
    coverage = np.mean([meets_target(result) for result in results])
    suffix = f", {run_count - len(results)} refused" if len(results) < run_count else ""
    return f"{coverage:.0%} ({format_percent(np.median(results))}){suffix}"


def print_fmr_coverage(run_count):
    """Print the coverage of the FMR bound, by the wolves and the number of impostors."""
    rows = []
    for wolf_offset, wolf_share in WOLF_CASES:
        row = [f"{wolf_share:.0%} at + {wolf_offset}" if wolf_share else "none"]
        for impostor_count in IMPOSTOR_COUNTS:
            fmrs = [
                [
                    simulate_fmr(
                        np.random.default_rng(seed), distribution, impostor_count, wolf_offset, wolf_share
                    )
                    for seed in range(run_count)
                ]
                for distribution in NOISE_DISTRIBUTIONS.values()
            ]
            coverages = np.mean(np.array(fmrs) <= 0.01, axis=1)
            coverage_text = " / ".join(format_percent(coverage, 0) for coverage in coverages)
            worst_fmr = np.quantile(fmrs, 0.95, axis=1).max()
            row.append(f"{coverage_text} ({format_percent(worst_fmr, 1)})")
        rows.append(row)
    title = (
        f"FMR 1% kept in {run_count} synthetic runs, "
        f"% ({' / '.join(NOISE_DISTRIBUTIONS)}; worst 95th percentile of the FMR)"
    )
    print_table(title, ["wolves", *(f"{count} impostors" for count in IMPOSTOR_COUNTS)], rows)


def print_rejection_coverage(run_count):
    """Print the coverage of the FNMR bound and of the client-centered bound."""

    def build_row(title, meets_target, simulate, *arguments):
        cells = [
            summarize_runs(run_count, meets_target, simulate, distribution, *arguments)
            for distribution in NOISE_DISTRIBUTIONS.values()
        ]
        return [title, *cells]

    rows = [build_row("FNMR 2%, 3 genuine scores", lambda fnmr: fnmr <= 0.02, simulate_fnmr)]
    for genuine_count in (3, 40):
        title = f"95% at FRR 5%, {genuine_count} genuine scores"
        rows.append(build_row(title, lambda share: share >= 0.95, simulate_share_served, genuine_count))
    print_table(
        f"Promises kept in {run_count} synthetic runs (median true value, %)",
        ["promise", *NOISE_DISTRIBUTIONS],
        rows,
    )


def print_report(run_count):
    """Print both tables, from `run_count` simulations for each cell."""
    print_fmr_coverage(run_count)
    print_rejection_coverage(run_count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    print_report(parser.parse_args().runs)
