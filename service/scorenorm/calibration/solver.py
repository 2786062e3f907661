"""Fits a system's scorer, and solves for thresholds on its held-out scores."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scorenorm.calibration.measure_folds import CrossFittedWeights
from scorenorm.calibration.system_scores import SystemScores
from scorenorm.data.numeric import ALL_ROWS, BoolArray, RowSelector
from scorenorm.data.trials import Trials
from scorenorm.errors import Invalid
from scorenorm.metrics import heldout
from scorenorm.metrics.heldout import ColdStartSampler, HeldOutScores
from scorenorm.scoring import fusion_training
from scorenorm.scoring.fusion import SINGLE_MEMBER_WEIGHTS, FusionWeights
from scorenorm.scoring.normalization import Normalizer
from scorenorm.scoring.scorer import Scorer
from scorenorm.thresholds import operating_points
from scorenorm.thresholds.targets.base import Target


class _Member(NamedTuple):
    """One member's trials and fitted parameters. `aligned_rows` selects the trials that all members have."""

    trials: Trials
    aligned_rows: RowSelector
    normalizer: Normalizer
    measure_weights: CrossFittedWeights | None

    def compute_held_out(self, normalize: Callable[[Trials, Normalizer], HeldOutScores]) -> HeldOutScores:
        """Return the scores of the aligned trials, held out by `normalize` and adjusted by any measures."""
        held_out = normalize(self.trials, self.normalizer).take(self.aligned_rows)
        return self.apply_measures(held_out, ALL_ROWS)

    def apply_measures(self, held_out: HeldOutScores, rows: RowSelector) -> HeldOutScores:
        """Adjust `held_out` by any measures. `rows` locates its trials among the aligned ones."""
        if not self.measure_weights:
            return held_out
        return self.measure_weights.apply_to(held_out, self.measure_weights.folds[self.aligned_rows][rows])


class ThresholdSolver:
    """Builds the `scorer` for a system, and finds its operating points.

    With `measure_weights`, which has an item for each member, the solver is for attempts that have their
    measures. With `subgroup_mask`, the threshold also has to meet an FMR target on those trials alone.
    """

    def __init__(
        self,
        system: SystemScores,
        normalizers: Sequence[Normalizer],
        account_fmr_factor: float | None,
        measure_weights: Sequence[CrossFittedWeights | None] = (),
        subgroup_mask: BoolArray | None = None,
    ) -> None:
        self.system = system
        self._account_fmr_factor = account_fmr_factor
        self._subgroup_mask = subgroup_mask
        member_weights = measure_weights or [None] * len(system.members)
        self._members = [
            _Member(member.trials, rows, normalizer, weights)
            for member, rows, normalizer, weights in zip(
                system.members, system.rows, normalizers, member_weights, strict=True
            )
        ]
        use_best = len(normalizers)
        fusion_weights = SINGLE_MEMBER_WEIGHTS
        if system.fusion:
            use_best = system.fusion.use_best or len(normalizers)
            fusion_weights = self._fit_fusion_weights(use_best)
        measures = tuple(cross_fit.weights if cross_fit else None for cross_fit in measure_weights)
        self.scorer = Scorer(tuple(normalizers), use_best, fusion_weights, measures)
        self.member_held_out = [
            member.compute_held_out(heldout.normalize_leave_one_out) for member in self._members
        ]
        get_sampler = functools.cache(functools.partial(ColdStartSampler, system.trials))
        simulate = functools.partial(_simulate_cold_start, self._members, get_sampler)
        # A fusion's subsets reuse the simulations. For a matcher, a cache would only consume memory.
        self._simulate_cold_start = functools.cache(simulate) if system.fusion else simulate

    def solve(
        self, target: Target, subset: int | None = None, *, with_cold_start: bool = True
    ) -> operating_points.Solution:
        """Return the operating point that meets `target` for attempts scored by the members in `subset`.

        `subset` defaults to all members. `with_cold_start` adds thresholds for users who have few impostor
        scores.
        """
        scorer = self.scorer
        members = subset or scorer.all_members
        if not self.system.fusion and scorer.normalizers[0].method == "raw":
            target = target.convert_for_raw_scores(self.system.members[0].settings)

        def simulate_cold_start(profile_size: int, fmr: float) -> HeldOutScores:
            return heldout.fuse_held_out(self._simulate_cold_start(profile_size, fmr), scorer, members)

        held_out = heldout.fuse_held_out(self.member_held_out, scorer, members)
        failed_users = self.system.get_failed_users(members)
        if len(failed_users):
            held_out = replace(held_out, failed_users=failed_users)
        solution = operating_points.solve_operating_point(
            held_out, target, self._account_fmr_factor, simulate_cold_start if with_cold_start else None
        )
        if self._subgroup_mask is not None:
            with contextlib.suppress(Invalid):  # The subgroup may have too few scores for the target.
                subgroup_scores = heldout.fuse_held_out(
                    [scores.take(self._subgroup_mask) for scores in self.member_held_out], scorer, members
                )
                subgroup_threshold = target.solve(subgroup_scores.with_guard(solution.point.guard))
                solution = solution.with_min_threshold(subgroup_threshold)
        return solution

    def _fit_fusion_weights(self, use_best: int) -> FusionWeights:
        member_scores = [member.compute_held_out(heldout.normalize_in_folds) for member in self._members]
        return fusion_training.fit_fusion_weights(
            np.array([scores.normalized for scores in member_scores]),
            np.array([scores.normalization.standardize(scores.normalized) for scores in member_scores]),
            self.system.trials.genuine,
            is_trained=self.system.is_trained,
            use_best=use_best,
        )


def _simulate_cold_start(
    members: Sequence[_Member],
    get_sampler: Callable[[float], ColdStartSampler],
    profile_size: int,
    fmr: float,
) -> list[HeldOutScores]:
    """Return each member's impostor scores, normalized by profiles with `profile_size` impostor scores."""
    test_rows, profile_rows = get_sampler(fmr).draw(profile_size)
    member_scores = []
    for member in members:
        aligned_trials = member.trials.take(member.aligned_rows)
        held_out = heldout.normalize_cold_start(
            aligned_trials, member.trials.profiles, member.normalizer, test_rows, profile_rows
        )
        member_scores.append(member.apply_measures(held_out, test_rows))
    return member_scores
