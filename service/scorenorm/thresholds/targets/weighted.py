"""The target that minimizes a weighted error rate."""

from typing import Literal

from scorenorm.data.numeric import FloatArray
from scorenorm.data.validation import Fraction
from scorenorm.metrics.heldout import HeldOutScores
from scorenorm.thresholds.targets.base import Target


class WeightedTarget(Target):
    """Minimizes alpha × FMR + (1 - alpha) × FNMR."""

    kind: Literal["weighted"]
    alpha: Fraction

    def solve(self, held_out: HeldOutScores) -> float:
        """Return the threshold with the lowest weighted error rate."""
        return held_out.curve.find_weighted_threshold(self.alpha)

    def compute_cost(self, fmr: FloatArray, fnmr: FloatArray) -> FloatArray:
        """Return the weighted error rate."""
        return self.alpha * fmr + (1 - self.alpha) * fnmr
