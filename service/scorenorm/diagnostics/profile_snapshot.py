"""A snapshot of all of a matcher's profiles, filtered by its calibration's outlier limits."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from scorenorm import options
from scorenorm.calibration.model import CalibratedModel
from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.numeric import BoolArray
from scorenorm.data.profiles import Profile
from scorenorm.data.score_source import ScoreSource
from scorenorm.scoring.development_set import DevelopmentSet
from scorenorm.scoring.outliers import OutlierLimits
from scorenorm.scoring.population import Population

# Without a calibration, outlier limits are fitted to a sample of this many scores, so that ranking is fast.
OUTLIER_LIMIT_SAMPLE_SIZE = 100_000


@dataclass(frozen=True)
class ProfileSnapshot:
    """The profiles of all users of a matcher, in user id order.

    `profiles` are the `stored_profiles` without outliers. `outlier_limits` are those of `model`, if there is
    one, so that rankings agree with decisions.
    """

    settings: MatcherSettings
    user_ids: Sequence[str]
    stored_profiles: Profile
    profiles: Profile
    outlier_limits: OutlierLimits
    model: CalibratedModel | None

    @classmethod
    def from_source(cls, source: ScoreSource, model: CalibratedModel | None) -> ProfileSnapshot:
        """Load the profiles of `source`. Without a `model`, fit outlier limits to a sample of its scores."""
        if model:
            outlier_limits = model.normalizer.outlier_limits
            profiles = outlier_limits.load_inlier_profiles(source)
        else:
            sample = DevelopmentSet.load_sample(source, OUTLIER_LIMIT_SAMPLE_SIZE)
            outlier_limits = sample.population.outlier_limits
            profiles = sample.profiles
        return cls(source.settings, source.user_ids, source.profiles, profiles, outlier_limits, model)

    @cached_property
    def population(self) -> Population:
        """The population of the users who are not flagged or, if they are a minority, of all users."""
        is_minority_flagged = 0 < 2 * self.is_flagged.sum() <= len(self.is_flagged)
        return Population.fit(
            self.profiles.take(~self.is_flagged) if is_minority_flagged else self.profiles,
            self.outlier_limits,
        )

    @cached_property
    def is_broken(self) -> BoolArray:
        """A mask of the users whose profile is unusable even after filtering, and who are never accepted."""
        return self.outlier_limits.is_broken(self.profiles)

    @cached_property
    def is_flagged(self) -> BoolArray:
        """A mask of the users who have an outlier or a broken profile."""
        return self.outlier_limits.is_flagged(self.stored_profiles, self.profiles)

    @property
    def gamma(self) -> float:
        """The model's γ, or the default without a model."""
        return self.model.normalizer.gamma if self.model else options.DEFAULT_GAMMA

    def find_user_index(self, user_id: str) -> int | None:
        """Return the index of `user_id` in `user_ids`, or None if it is absent."""
        index = bisect.bisect_left(self.user_ids, user_id)
        return index if index < len(self.user_ids) and self.user_ids[index] == user_id else None
