"""The target that bounds the false match rate (FMR)."""

from typing import Literal

from scorenorm import options
from scorenorm.data.numeric import FloatArray
from scorenorm.data.validation import Rate
from scorenorm.metrics.heldout import HeldOutScores
from scorenorm.thresholds import rate_bounds
from scorenorm.thresholds.targets.base import Confidence, Target


class FmrTarget(Target):
    """The false match rate is at most `fmr`."""

    kind: Literal["fmr"]
    fmr: Rate
    confidence: Confidence = options.DEFAULT_CONFIDENCE

    def solve(self, held_out: HeldOutScores) -> float:
        """Return a threshold whose FMR is at most `fmr`, at `confidence`."""
        return rate_bounds.find_threshold_for_fmr(held_out, self.fmr, self.confidence)

    def compute_cost(self, fmr: FloatArray, fnmr: FloatArray) -> FloatArray:
        """Return the FNMR, as the target constrains the FMR."""
        return fnmr
