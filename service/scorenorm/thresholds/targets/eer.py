"""The equal error rate (EER) target."""

from typing import Literal

from scorenorm.metrics.heldout import HeldOutScores
from scorenorm.thresholds.targets.base import Target


class EerTarget(Target):
    """The false match rate equals the false non-match rate."""

    kind: Literal["eer"]

    def solve(self, held_out: HeldOutScores) -> float:
        """Return the threshold at which the FMR and the FNMR are closest."""
        return held_out.curve.find_eer_threshold()
