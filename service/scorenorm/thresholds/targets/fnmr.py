"""The target that bounds the false non-match rate (FNMR)."""

from typing import Literal

from scorenorm import options
from scorenorm.data.numeric import FloatArray
from scorenorm.data.validation import Rate
from scorenorm.metrics.heldout import HeldOutScores
from scorenorm.thresholds import rate_bounds
from scorenorm.thresholds.targets.base import Confidence, Target


class FnmrTarget(Target):
    """The false non-match rate, over all users, is at most `fnmr`."""

    kind: Literal["fnmr"]
    fnmr: Rate
    confidence: Confidence = options.DEFAULT_CONFIDENCE

    def solve(self, held_out: HeldOutScores) -> float:
        """Return a threshold whose FNMR is at most `fnmr`, at `confidence`."""
        return rate_bounds.find_threshold_for_fnmr(held_out, self.fnmr, self.confidence)

    def compute_cost(self, fmr: FloatArray, fnmr: FloatArray) -> FloatArray:
        """Return the FMR, as the target constrains the FNMR."""
        return fmr
