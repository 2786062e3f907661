"""User profiles: the summary statistics of a user's genuine and impostor scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np

from scorenorm.data.numeric import (
    BoolArray,
    BoolOrArray,
    FloatArray,
    FloatOrArray,
    IndexArray,
    IntOrArray,
    RowSelector,
    maximum,
    sqrt,
    where,
)


@dataclass(slots=True)
class Moments(Generic[FloatOrArray]):
    """Summary statistics of one group of scores as floats, or of many groups as arrays.

    `n` is the count, `m2` the sum of squared deviations from `mean`, and `low` and `high` the extremes.
    """

    n: FloatOrArray
    mean: FloatOrArray
    m2: FloatOrArray
    low: FloatOrArray
    high: FloatOrArray

    def __iter__(self) -> Iterator[FloatOrArray]:
        return iter((self.n, self.mean, self.m2, self.low, self.high))

    @staticmethod
    def from_groups(group: IndexArray, values: FloatArray, group_count: int) -> Moments:
        """Compute the moments of each group's `values`. `group` has the group index of each value."""
        n = np.bincount(group, minlength=group_count).astype(float)
        low = np.full(group_count, np.inf)
        high = np.full(group_count, -np.inf)
        np.minimum.at(low, group, values)
        np.maximum.at(high, group, values)
        mean = np.bincount(group, values, group_count) / np.maximum(n, 1)
        # A rounding error in the mean of equal values would give them a non-zero variance.
        mean = np.where(low == high, low, mean)
        m2 = np.bincount(group, (values - mean[group]) ** 2, group_count).astype(float)
        return Moments(n, mean, m2, low, high)

    @property
    def std(self) -> FloatOrArray:
        """The sample standard deviation, sqrt(m2 / (n - 1)), or 0 with fewer than two scores."""
        return sqrt(self.m2 / maximum(self.n - 1, 1.0))

    def get_mean_or(self, default: float) -> FloatOrArray:
        """Return the mean, or `default` where there are no scores."""
        return where(self.n > 0, self.mean, default)

    def take(self: Moments[FloatArray], rows: RowSelector) -> Moments:
        """Return the moments of the groups that `rows` selects."""
        return Moments(*(column[rows] for column in self))

    def merge(self: Moments[FloatArray], other: Moments) -> Moments:
        """Return the moments of both sets of scores together, by Chan's parallel algorithm.

        Raw sums of squares would lose a standard deviation of 1 around a mean of 1e9.
        """
        n = self.n + other.n
        weight = other.n / np.maximum(n, 1)
        delta = other.mean - self.mean
        return Moments(
            n,
            self.mean + delta * weight,
            self.m2 + other.m2 + delta * delta * self.n * weight,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    def subtract(self: Moments[FloatArray], part: Moments) -> Moments:
        """Return the moments without the scores of `part`. This is the inverse of `merge`.

        The subtraction is prone to cancellation. Use it only for held-out estimates on profiles without
        outliers, and never store the result.
        """
        n = self.n - part.n
        delta = self.mean - part.mean
        weight = part.n / np.maximum(n, 1)
        m2 = np.maximum(self.m2 - part.m2 - delta * delta * self.n * weight, 0) * (n > 1)
        mean = self.mean + delta * weight
        # The highest of the remaining scores is unknown if `part` had it. The mean is a lower bound.
        high = np.where((part.n > 0) & (part.high >= self.high), mean, self.high)
        return Moments(n, mean, m2, self.low, high)

    def clear_where(self, condition: BoolOrArray) -> Moments[FloatOrArray]:
        """Return a copy with `n`, `mean` and `m2` set to 0 where `condition` is true."""
        factor: Any = 1.0 - condition
        return Moments(self.n * factor, self.mean * factor, self.m2 * factor, self.low, self.high)


@dataclass(slots=True)
class Profile(Generic[FloatOrArray]):
    """The moments of a user's genuine and impostor similarities, or of many users' as arrays."""

    genuine: Moments[FloatOrArray]
    impostor: Moments[FloatOrArray]

    def __iter__(self) -> Iterator[Moments[FloatOrArray]]:
        return iter((self.genuine, self.impostor))

    @staticmethod
    def from_scores(user: IndexArray, genuine: BoolArray, score: FloatArray, user_count: int) -> Profile:
        """Compute the profiles of `user_count` users. `user` has the user index of each score."""
        # The first `user_count` groups are the users' impostor scores, and the rest their genuine scores.
        moments = Moments.from_groups(user + user_count * genuine.astype(np.int64), score, 2 * user_count)
        return Profile(moments.take(slice(user_count, None)), moments.take(slice(user_count)))

    @staticmethod
    def from_columns(columns: Sequence[FloatArray] | FloatArray) -> Profile:
        """Build profiles from the ten arrays that `columns` returns."""
        return Profile(Moments(*columns[:5]), Moments(*columns[5:]))

    @staticmethod
    def create_empty(user_count: int) -> Profile:
        """Return the profiles of `user_count` users who have no scores."""
        return Profile.from_scores(np.empty(0, np.int64), np.empty(0, bool), np.empty(0), user_count)

    @property
    def columns(self) -> tuple[FloatOrArray, ...]:
        """The five genuine statistics, followed by the five impostor statistics."""
        return (*self.genuine, *self.impostor)

    @property
    def counts(self) -> FloatOrArray:
        """The number of scores of both labels."""
        return self.genuine.n + self.impostor.n

    @property
    def label_count(self) -> IntOrArray:
        """The number of labels that have scores: 0, 1 or 2."""
        return 1 * (self.genuine.n > 0) + (self.impostor.n > 0)

    def take(self: Profile[FloatArray], rows: RowSelector) -> Profile:
        """Return the profiles of the users that `rows` selects."""
        return Profile(self.genuine.take(rows), self.impostor.take(rows))

    def get_user(self: Profile[FloatArray], user: int) -> Profile[float]:
        """Return the profile at index `user`, as floats."""
        genuine, impostor = (Moments(*(float(column[user]) for column in moments)) for moments in self)
        return Profile(genuine, impostor)

    def merge(self: Profile[FloatArray], other: Profile) -> Profile:
        """Return the profiles of both sets of scores together."""
        return Profile(self.genuine.merge(other.genuine), self.impostor.merge(other.impostor))

    def clear_where(self, condition: BoolOrArray) -> Profile[FloatOrArray]:
        """Return a copy in which the users for whom `condition` is true have no scores."""
        return Profile(self.genuine.clear_where(condition), self.impostor.clear_where(condition))
