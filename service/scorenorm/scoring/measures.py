"""Adjusts a normalized score by the attempt's measures, with a shift and a positive scale factor.

A measure is a numeric covariate of one attempt, such as the sample's quality or its mean cohort score.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from scorenorm.data.numeric import BoolOrArray, FloatOrArray, maximum, minimum, sqrt, where
from scorenorm.scoring.normalization import AffineTransform, Normalization


@dataclass(frozen=True)
class Measure:
    """One measure's training range from `low` to `high`, its statistics, and its z-score's coefficients."""

    name: str
    low: float
    high: float
    mean: float
    std: float
    max_z_score: float
    shift_coefficient: float
    scale_coefficient: float

    def is_in_training_range(self, value: FloatOrArray | float) -> BoolOrArray:
        """Return whether `value` is from `low` to `high`. NaN is not."""
        return (value >= self.low) & (value <= self.high)

    def compute_z_score(self, value: FloatOrArray) -> FloatOrArray:
        """Return (value - mean) / std, clipped to ±`max_z_score`."""
        return minimum(maximum((value - self.mean) / self.std, -self.max_z_score), self.max_z_score)


@dataclass(frozen=True)
class MeasureWeights:
    """The model that adjusts one matcher's score by its measures.

        adjusted score = output_transform((s + w · x) × map_to_positive(v · x))

    x has the measures' z-scores, w their shift coefficients and v their scale coefficients. s is `bias` plus
    a weighted sum of the normalized score, its z-score among the user's impostors, and the similarity. Their
    weights, `normalized`, `standardized` and `raw`, are fitted because measures change how informative the
    user's profile is. `output_transform` converts the result to the normalization method's units.
    """

    measures: tuple[Measure, ...]
    normalized: float
    standardized: float
    raw: float
    bias: float
    shift_range: tuple[float, float]
    output_transform: AffineTransform

    @property
    def mean_values(self) -> dict[str, float]:
        """Each measure's training mean, by name."""
        return {measure.name: measure.mean for measure in self.measures}

    def compute_transform(
        self, normalization: Normalization[FloatOrArray], values: Mapping[str, FloatOrArray | float]
    ) -> tuple[FloatOrArray, FloatOrArray, BoolOrArray]:
        """Return the slope and intercept for a normalized score, and whether `values` are in training range.

        Values that are each in range are still out of range together if w · x is outside `shift_range`.
        """
        shift = scale_term = normalization.impostor_count * 0.0  # 0, in the shape of the attempts.
        is_in_range: BoolOrArray = True
        for measure in self.measures:
            value: Any = values.get(measure.name, math.nan)
            is_in_range = is_in_range & measure.is_in_training_range(value)
            # NaN is replaced because the result must be finite: a fusion multiplies an unused member by 0.
            z_score = measure.compute_z_score(where(value == value, value, measure.mean))
            shift = shift + measure.shift_coefficient * z_score
            scale_term = scale_term + measure.scale_coefficient * z_score
        factor = self.output_transform.slope * map_to_positive(scale_term)
        standardized_slope = self.standardized / normalization.impostor_std
        slope = self.normalized + standardized_slope + self.raw * normalization.scale
        intercept = (
            self.bias
            + shift
            - standardized_slope * normalization.impostor_mean
            + self.raw * normalization.offset
        )
        is_in_range = is_in_range & (shift >= self.shift_range[0]) & (shift <= self.shift_range[1])
        return slope * factor, intercept * factor + self.output_transform.intercept, is_in_range


def map_to_positive(value: FloatOrArray) -> FloatOrArray:
    """Return value + sqrt(1 + value²).

    It approximates exp near 0 but grows more slowly, and gives identical results for floats and arrays.
    """
    return value + sqrt(1 + value * value)
