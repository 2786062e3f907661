"""The target that specifies the threshold directly."""

from typing import Literal, Self

from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.validation import Score
from scorenorm.errors import make_field_error
from scorenorm.metrics.heldout import HeldOutScores
from scorenorm.thresholds.targets.base import Target


class FixedTarget(Target):
    """A threshold on the normalized score or, for a matcher under the method `raw`, in its own units."""

    kind: Literal["fixed"]
    threshold: Score

    def solve(self, held_out: HeldOutScores) -> float:
        """Return `threshold`, whatever the scores."""
        return self.threshold

    def convert_for_raw_scores(self, settings: MatcherSettings) -> Self:
        """Return a copy with `threshold` as a similarity. Raise `Invalid` if it is out of range."""
        if settings.is_outside_range(self.threshold):
            low, high = settings.bounds
            raise make_field_error(
                "target.threshold",
                f"under the method raw, the threshold is in the matcher's own units and must be from {low:g} "
                f"to {high:g}, got {self.threshold}",
            )
        return self.model_copy(update={"threshold": float(settings.to_similarity(self.threshold))})
