"""The base class of the targets."""

from abc import abstractmethod
from typing import Annotated, Self

from pydantic import Field

from scorenorm import options
from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.numeric import FloatArray
from scorenorm.data.validation import RequestModel
from scorenorm.metrics.heldout import HeldOutScores

Confidence = Annotated[
    Annotated[float, Field(strict=True, gt=0.5, le=0.999)] | None,
    Field(description="The confidence that the target holds on future trials. Null gives a point estimate."),
]


class Target(RequestModel):
    """A requirement on the error rates, which determines a threshold."""

    kind: options.TargetKind

    @abstractmethod
    def solve(self, held_out: HeldOutScores) -> float:
        """Return the normalized threshold that meets this target on `held_out`.

        It is infinite if the trials that are rejected at any threshold, as by the account guard, already meet
        the target or make it unreachable.
        """

    def compute_cost(self, fmr: FloatArray, fnmr: FloatArray) -> FloatArray:
        """Return the error that the method `auto` minimizes under this target. The default is the HTER."""
        return (fmr + fnmr) / 2

    def convert_for_raw_scores(self, settings: MatcherSettings) -> Self:
        """Return the equivalent target for the method `raw`, whose normalized scores are similarities."""
        return self
