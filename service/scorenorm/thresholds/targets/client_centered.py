"""The client-centered target (Elenius and Blomberg, section 2.3): P(FRR ≤ max_frr) ≥ share.

P is the fraction of users. Its models and their equations are in `scorenorm.thresholds.frr_models`.
"""

import contextlib
from typing import Literal

from scorenorm import options
from scorenorm.data.numeric import FloatArray
from scorenorm.data.validation import Rate
from scorenorm.errors import Invalid
from scorenorm.metrics.heldout import HeldOutScores
from scorenorm.thresholds import frr_models, rate_bounds
from scorenorm.thresholds.targets.base import Confidence, Target


class ClientCenteredTarget(Target):
    """At least `share` of the users have an individual false reject rate of at most `max_frr`."""

    kind: Literal["client-centered"]
    max_frr: Rate
    share: Rate
    model: options.FrrModel = "auto"
    confidence: Confidence = options.DEFAULT_CONFIDENCE

    def solve(self, held_out: HeldOutScores) -> float:
        """Return the threshold at which P(FRR ≤ `max_frr`) ≥ `share`, under the FRR distribution `model`."""
        if self.model == "exponential":
            mean_frr = frr_models.compute_exponential_mean_frr(self.max_frr, self.share)
            return rate_bounds.find_threshold_for_fnmr(held_out, mean_frr, self.confidence)
        if self.model == "empirical":
            return self._solve_empirically(held_out)
        if self.model == "auto":
            # The empirical estimate assumes no distribution, so it is preferred if there are enough scores.
            with contextlib.suppress(Invalid):
                # Raises `Invalid` if they are too few at the default confidence, whatever `confidence` is.
                frr_models.find_empirical_threshold(
                    held_out, self.max_frr, self.share, options.DEFAULT_CONFIDENCE
                )
                return self._solve_empirically(held_out)
        return frr_models.ScoreModel(held_out).find_threshold(self.max_frr, self.share, self.confidence)

    def compute_cost(self, fmr: FloatArray, fnmr: FloatArray) -> FloatArray:
        """Return the FMR, as the target constrains the false rejects."""
        return fmr

    def _solve_empirically(self, held_out: HeldOutScores) -> float:
        score = frr_models.find_empirical_threshold(held_out, self.max_frr, self.share, self.confidence)
        return held_out.curve.find_threshold_below(score)
