"""The settings of matchers and fusions.

Statistics are computed on similarities: raw scores after their transform, signed so that higher is better.
"""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator
lazy from scipy import special

from scorenorm import limits, options
from scorenorm.data.numeric import BoolOrArray, FloatOrArray
from scorenorm.data.validation import Count, Name, RequestModel, Score

# Stored profiles depend on BOUNDARY_EPSILON and MIN_LOG_ARGUMENT, so changing either needs a migration.
# Bounded scores can equal their bound. Clipping them at single precision's resolution avoids infinities.
BOUNDARY_EPSILON = 1e-7
# Likelihoods keep their relative precision down to the smallest normal float.
MIN_LOG_ARGUMENT = sys.float_info.min
# np.exp overflows above about 709.
MAX_EXP_ARGUMENT = 700
# A few units in the last place of single precision: a cosine of 1.0000001 is a rounded 1, not an error code.
SCORE_TOLERANCE = 1e-6

# A measure is a column of a score file, so it can't have one of these names.
RESERVED_COLUMNS = ("user_id", "label", "score", "probe_id", "session", "trial_id")


class TransformFunctions(NamedTuple):
    """A score transform and its inverse. Its domain is from `low` to `high`."""

    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    low: float
    high: float


TRANSFORMS: dict[options.Transform, TransformFunctions] = {
    "none": TransformFunctions(lambda score: score, lambda value: value, -np.inf, np.inf),
    "atanh": TransformFunctions(
        lambda score: np.arctanh(np.clip(score, BOUNDARY_EPSILON - 1, 1 - BOUNDARY_EPSILON)),
        np.tanh,
        -1.0,
        1.0,
    ),
    "logit": TransformFunctions(
        lambda score: special.logit(np.clip(score, BOUNDARY_EPSILON, 1 - BOUNDARY_EPSILON)),
        lambda value: special.expit(value),
        0.0,
        1.0,
    ),
    "log": TransformFunctions(
        lambda score: np.log(np.maximum(score, MIN_LOG_ARGUMENT)),
        lambda value: np.exp(np.minimum(value, MAX_EXP_ARGUMENT)),
        0.0,
        np.inf,
    ),
}


class MatcherSettings(RequestModel):
    """How a matcher's scores are interpreted, and how many a user needs to be enrolled."""

    direction: options.Direction = Field(
        description="Whether genuine scores are higher or lower than impostor scores."
    )
    transform: options.Transform = Field(
        default="none",
        description="Applied to each score, to invert a saturating output or reduce the skew of distances.",
    )
    score_range: tuple[Score, Score] | None = Field(
        default=None, description="The lowest and highest valid score."
    )
    unknown_users: options.UnknownUsers = "refuse"
    min_genuine: Count = 0
    min_impostor: Count = 0
    measures: tuple[Name, ...] = Field(
        default=(),
        max_length=limits.MAX_MEASURES,
        description="The names of numeric values that describe an attempt, such as the sample's quality.",
    )

    @model_validator(mode="after")
    def _validate_measure_names(self) -> Self:
        names = [name.lower().replace("-", "_") for name in self.measures]
        if len({*names, *RESERVED_COLUMNS}) < len(names) + len(RESERVED_COLUMNS):
            raise ValueError(
                f"measures must differ from each other and from {', '.join(RESERVED_COLUMNS)}, "
                f"ignoring case, got {', '.join(map(repr, self.measures))}"
            )
        return self

    @model_validator(mode="after")
    def _validate_score_range(self) -> Self:
        if self.bounds[0] >= self.bounds[1]:
            raise ValueError(
                "the `score_range` must be [lowest, highest] and overlap the transform's domain, "
                f"got {list(self.score_range or ())}"
            )
        return self

    @cached_property
    def sign(self) -> float:
        """1 if genuine scores are higher than impostor scores, and -1 if they are lower."""
        return 1.0 if self.direction == "higher" else -1.0

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The lowest and highest valid raw score: `score_range` intersected with the transform's domain."""
        transform = TRANSFORMS[self.transform]
        low, high = self.score_range or (-np.inf, np.inf)
        return max(low, transform.low), min(high, transform.high)

    @cached_property
    def similarity_limits(self) -> tuple[float, float]:
        """The lowest and highest similarity that the transform can return."""
        transform = TRANSFORMS[self.transform]
        endpoints = self.to_similarity(transform.low), self.to_similarity(transform.high)
        return min(endpoints), max(endpoints)

    @cached_property
    def tolerant_bounds(self) -> tuple[float, float]:
        """`bounds`, widened by a tolerance for the matcher's rounding errors."""
        low, high = self.bounds
        low_tolerance, high_tolerance = (
            SCORE_TOLERANCE * min(max(abs(bound), 1.0), high - low) for bound in (low, high)
        )
        return low - low_tolerance, high + high_tolerance

    def has_same_scale(self, other: MatcherSettings) -> bool:
        """Return whether `other` converts raw scores to the same similarities."""
        return (self.direction, self.transform) == (other.direction, other.transform)

    def to_similarity(self, score: FloatOrArray) -> FloatOrArray:
        """Transform a raw score, and negate it if lower is better."""
        transformed = _apply_function(TRANSFORMS[self.transform].forward, score)
        return transformed if self.direction == "higher" else -transformed

    def to_raw_score(self, similarity: FloatOrArray) -> FloatOrArray:
        """Convert a similarity back to the matcher's units."""
        return _apply_function(TRANSFORMS[self.transform].inverse, self.sign * similarity)

    def is_outside_range(self, score: FloatOrArray) -> BoolOrArray:
        """Return whether a raw score is outside `tolerant_bounds`."""
        low, high = self.tolerant_bounds
        return (score < low) | (score > high)


class FusionSettings(RequestModel):
    """The matchers of a fusion, and how their scores are combined."""

    matchers: list[Name] = Field(min_length=2, max_length=limits.MAX_FUSION_MEMBERS)
    rule: options.Rule = options.DEFAULT_RULE
    use_best: Annotated[int, Field(strict=True, ge=1, le=limits.MAX_FUSION_MEMBERS)] | None = Field(
        default=None,
        description="How many of each user's best matchers to use (the OR-switcher). Null uses all.",
    )

    @model_validator(mode="after")
    def _validate_members(self) -> Self:
        if len(set(self.matchers)) < len(self.matchers):
            raise ValueError(
                f"matchers must name each matcher once, got {', '.join(map(repr, self.matchers))}"
            )
        if (self.use_best or 0) > len(self.matchers):
            raise ValueError(f"the `use_best` must be at most {len(self.matchers)}, got {self.use_best}")
        return self


def _apply_function(function: Callable[[Any], Any], value: FloatOrArray) -> FloatOrArray:
    """Return `function(value)`, as a Python float if `value` is one.

    A NumPy scalar would slow every later operation, and is not JSON-serializable.
    """
    return float(function(value)) if isinstance(value, float) else np.asarray(function(value))
