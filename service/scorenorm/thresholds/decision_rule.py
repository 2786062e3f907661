"""Applies each user's threshold to a normalized score, which gives the decision."""

import math
from dataclasses import dataclass
from typing import Generic

import numpy as np

from scorenorm.data.numeric import (
    BoolArray,
    BoolOrArray,
    FloatOrArray,
    IntOrArray,
    fill_like,
    maximum,
    minimum,
    where,
)
from scorenorm.metrics.heldout import HeldOutScores
from scorenorm.schemas.decisions import Outcome, Reason
from scorenorm.scoring import faults
from scorenorm.scoring.normalization import Normalization
from scorenorm.scoring.scorer import ScorerOutput

# The decision and reason for each fault, followed by those of an accepted attempt.
OUTCOMES: tuple[tuple[Outcome, Reason | None], ...] = (*faults.OUTCOMES, ("accept", None))
ACCEPT_INDEX = len(OUTCOMES) - 1


@dataclass(frozen=True)
class AccountGuard:
    """The minimum distance of an account's threshold above its impostor mean, in standard deviations.

    `shrunk_z_score` applies to the statistics that are shrunk toward the population, and protects a user
    whose few impostors scored low by chance. Shrinkage would hide a true lamb, so `sample_z_score` applies to
    the user's sample statistics too.
    """

    shrunk_z_score: float
    sample_z_score: float | None

    def compute_floor(self, normalization: Normalization[FloatOrArray]) -> FloatOrArray:
        """Return the lowest normalized threshold that the user may get, limited by their `guard_cap`."""
        floor = normalization.impostor_mean + self.shrunk_z_score * normalization.impostor_std
        if self.sample_z_score is not None:
            sample_floor: FloatOrArray = (
                normalization.sample_mean + self.sample_z_score * normalization.sample_std
            )
            floor = maximum(floor, sample_floor)
        return minimum(floor, normalization.guard_cap)


@dataclass(frozen=True)
class OperatingPoint:
    """A threshold, and the rules that raise it for some accounts.

    `cold_start_thresholds` pairs a count with the threshold for users who have fewer impostor scores.
    """

    threshold: float
    guard: AccountGuard | None
    cold_start_thresholds: tuple[tuple[int, float], ...]

    @classmethod
    def from_threshold(cls, threshold: float) -> OperatingPoint:
        """Return the operating point that applies `threshold` to every user."""
        return cls(threshold, None, ())

    def compute_user_threshold(self, normalization: Normalization[FloatOrArray]) -> FloatOrArray:
        """Return the highest of `threshold`, the guard's floor and the user's cold-start thresholds."""
        impostor_count = normalization.impostor_count
        # Without a guard, the floor is -inf in the shape of the users.
        floor = self.guard.compute_floor(normalization) if self.guard else impostor_count - math.inf
        threshold = maximum(floor, self.threshold)
        for count_limit, tier_threshold in self.cold_start_thresholds:
            threshold = where(impostor_count < count_limit, maximum(threshold, tier_threshold), threshold)
        return threshold

    def find_errors(self, held_out: HeldOutScores) -> BoolArray:
        """Return a mask of the held-out trials that this operating point decides wrongly."""
        return held_out.find_errors(self.compute_user_threshold(held_out.normalization))


@dataclass(slots=True)
class RuleResult(Generic[FloatOrArray]):
    """The decision on one attempt or, as arrays, on many.

    `threshold` is infinite after a fault, and if none was calibrated for the attempt's subset of members.
    `guarded` is true if the guard or a cold-start tier raised the threshold.
    """

    normalized: FloatOrArray
    threshold: FloatOrArray
    guarded: BoolOrArray
    fault: IntOrArray
    measures_used: BoolOrArray

    @property
    def accepted(self) -> BoolOrArray:
        """Whether the normalized score is strictly above the threshold."""
        return self.normalized > self.threshold

    @property
    def outcome_index(self) -> IntOrArray:
        """The position of the decision and its reason in `OUTCOMES`."""
        return where(self.normalized > self.threshold, ACCEPT_INDEX, self.fault)

    @property
    def has_finite_threshold(self) -> BoolOrArray:
        """Whether a threshold applies. Otherwise the score and the threshold are reported as null."""
        return self.threshold < math.inf

    @property
    def is_enrolled(self) -> BoolOrArray:
        """Whether the user has the scores that the matcher's settings require."""
        return (self.fault != faults.NO_SCORES) & (self.fault != faults.TOO_FEW_SCORES)

    @property
    def is_denied(self) -> BoolArray:
        """Whether the user is enrolled and the attempt is not accepted."""
        return np.asarray(self.is_enrolled & np.logical_not(self.accepted))


@dataclass(frozen=True)
class DecisionRule:
    """An operating point for each subset of a system's members.

    `points[subset]` applies to attempts with usable scores from exactly those members, and None rejects all
    of them. If the system has measures, the second half of `points` is for attempts that use them.
    """

    points: tuple[OperatingPoint | None, ...]

    def get_point(self, subset: int) -> OperatingPoint:
        """Return the operating point for `subset`. Its threshold is infinite if none was calibrated."""
        return self.points[subset] or _REJECT_ALL

    def decide(self, output: ScorerOutput[FloatOrArray]) -> RuleResult[FloatOrArray]:
        """Return each attempt's threshold and outcome."""
        indices = output.threshold_index
        # An account's threshold is `base_threshold`, unless the guard or a cold-start tier raises it.
        threshold = base_threshold = fill_like(math.inf, like=output.normalization.impostor_count)
        distinct_indices = (
            np.bincount(indices).nonzero()[0].tolist() if isinstance(indices, np.ndarray) else [indices]
        )
        for index in distinct_indices:
            point = self.get_point(index)
            uses_point = indices == index
            threshold = where(uses_point, point.compute_user_threshold(output.normalization), threshold)
            base_threshold = where(uses_point, point.threshold, base_threshold)
        is_guarded = threshold > base_threshold
        return RuleResult(output.normalized, threshold, is_guarded, output.fault, output.measures_used)


_REJECT_ALL = OperatingPoint.from_threshold(math.inf)
