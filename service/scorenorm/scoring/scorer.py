"""Computes one normalized score from an attempt and the user's profiles.

A matcher is a system with one member, and a fusion has several. Each value is a float for one attempt, or an
array for many.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic

from scorenorm.data.matchers import MatcherSettings
from scorenorm.data.numeric import BoolOrArray, FloatOrArray, IntOrArray, MemberMask, maximum, where
from scorenorm.data.profiles import Profile
from scorenorm.data.score_source import ScoreSource
from scorenorm.scoring import faults
from scorenorm.scoring.fusion import FusionWeights, select_best_members
from scorenorm.scoring.measures import MeasureWeights
from scorenorm.scoring.member_masks import build_mask, count_members, count_subsets, has_member
from scorenorm.scoring.normalization import Normalization, Normalizer


@dataclass(slots=True)
class ScorerInput(Generic[FloatOrArray]):
    """An attempt and its user's profiles, with one item for each member of the system.

    A missing score is NaN. A missing measure is absent or NaN.
    """

    settings: Sequence[MatcherSettings]
    profiles: Sequence[Profile[FloatOrArray]]
    scores: Sequence[FloatOrArray]
    measures: Sequence[Mapping[str, FloatOrArray | float]] = ()


@dataclass(slots=True)
class ScorerOutput(Generic[FloatOrArray]):
    """The normalized score of an attempt, and how it was computed.

    `used_members` contributed to the score, and the threshold that was calibrated for `threshold_members`
    applies. After a fault, both masks are empty. `weight_index` and `threshold_index` are the positions in
    the fusion's weights and in the decision rule.
    """

    normalized: FloatOrArray
    normalization: Normalization[FloatOrArray]
    member_scores: list[FloatOrArray]
    used_members: MemberMask
    threshold_members: MemberMask
    weight_index: IntOrArray
    threshold_index: IntOrArray
    fault: IntOrArray
    measures_used: BoolOrArray


@dataclass(frozen=True)
class Scorer:
    """Normalizes each member's score, adjusts it by the attempt's measures, and fuses the results.

    `measures` is empty unless some member has weights for its measures.
    """

    normalizers: tuple[Normalizer, ...]
    use_best: int
    fusion: FusionWeights
    measures: tuple[MeasureWeights | None, ...]

    @cached_property
    def all_members(self) -> int:
        """The mask that includes every member."""
        return count_subsets(len(self.normalizers)) - 1

    def score(self, attempt: ScorerInput[FloatOrArray]) -> ScorerOutput[FloatOrArray]:
        """Return the attempt's normalized score, or the fault that prevents one."""
        normalizations, similarities, is_usable, is_given = [], [], [], []
        profile_fault: IntOrArray = faults.NONE
        score_fault: IntOrArray = faults.NONE
        for index, normalizer in enumerate(self.normalizers):
            settings = attempt.settings[index]
            profile = attempt.profiles[index]
            outlier_limits = normalizer.outlier_limits
            has_score = attempt.scores[index] == attempt.scores[index]  # False for NaN.
            # The placeholder has to be finite, because a fusion multiplies it by a weight of 0.
            score: FloatOrArray = where(has_score, attempt.scores[index], 0.0)
            similarity = outlier_limits.clip(settings.to_similarity(score))
            member_profile_fault = faults.find_profile_fault(profile, settings, outlier_limits)
            member_score_fault = faults.find_score_fault(score, similarity, settings, outlier_limits)
            profile_fault = where(has_score, maximum(profile_fault, member_profile_fault), profile_fault)
            score_fault = where(has_score, maximum(score_fault, member_score_fault), score_fault)
            normalizations.append(normalizer.compute_normalization(profile))
            similarities.append(similarity)
            is_usable.append(member_profile_fault == faults.NONE)
            is_given.append(has_score)

        # A member with a faulty profile counts as missing. A faulty score invalidates the whole attempt.
        usable_members = build_mask(is_usable)
        available_members = usable_members & build_mask(is_given)
        fault = where(available_members == 0, profile_fault, score_fault)
        used_members = threshold_members = where(fault == faults.NONE, available_members, 0)
        if self.use_best < len(self.normalizers):
            used_members, threshold_members = self._select_members(attempt, used_members, usable_members)

        measures_used: BoolOrArray = used_members < 0  # False, in the shape of the attempts.
        weight_index, threshold_index = used_members, threshold_members
        if self.measures:
            normalizations, measures_used = self._apply_measures(normalizations, attempt, used_members)
            # Weights and thresholds for attempts with measures are in the second half of their tables.
            table_offset: IntOrArray = where(measures_used, self.all_members + 1, 0)
            weight_index = used_members + table_offset
            threshold_index = threshold_members + table_offset

        member_scores = list(map(Normalization.normalize, normalizations, similarities, strict=True))
        normalized, normalization = self.fusion.fuse(member_scores, normalizations, weight_index)
        return ScorerOutput(
            normalized,
            normalization,
            member_scores,
            used_members,
            threshold_members,
            weight_index,
            threshold_index,
            fault,
            measures_used,
        )

    def _select_members(
        self, attempt: ScorerInput[FloatOrArray], available_members: MemberMask, usable_members: MemberMask
    ) -> tuple[MemberMask, MemberMask]:
        """Return the user's `use_best` best available members, and the members whose threshold applies.

        An attempt that has all of the user's best members gets the threshold of a complete attempt.
        """
        ratios = [
            normalizer.compute_selection_ratio(profile)
            for normalizer, profile in zip(self.normalizers, attempt.profiles, strict=True)
        ]
        used_members = select_best_members(ratios, available_members, self.use_best)
        best_members = select_best_members(ratios, usable_members, self.use_best)
        has_enough_members = count_members(used_members, len(ratios)) == self.use_best
        is_complete = has_enough_members & (used_members == best_members)
        return used_members, where(is_complete, self.all_members, available_members)

    def _apply_measures(
        self,
        normalizations: list[Normalization[FloatOrArray]],
        attempt: ScorerInput[FloatOrArray],
        used_members: MemberMask,
    ) -> tuple[list[Normalization[FloatOrArray]], BoolOrArray]:
        """Return the normalizations adjusted by the attempt's measures, and whether measures were used.

        All of the used members' measures apply or none does, as only those two cases have thresholds.
        """
        transforms = {}
        weighted_count: IntOrArray = 0
        in_range_count: IntOrArray = 0
        for index, weights in enumerate(self.measures):
            if weights:
                values = attempt.measures[index] if attempt.measures else {}
                slope, intercept, is_in_range = weights.compute_transform(normalizations[index], values)
                transforms[index] = slope, intercept
                is_used = has_member(used_members, index)
                weighted_count = weighted_count + is_used
                in_range_count = in_range_count + (is_used & is_in_range)
        measures_used = (weighted_count > 0) & (in_range_count == weighted_count)
        without_measures: BoolOrArray = measures_used == 0
        adjusted = list(normalizations)
        for index, (slope, intercept) in transforms.items():
            adjusted[index] = normalizations[index].apply_transform(
                where(without_measures, 1.0, slope), where(without_measures, 0.0, intercept)
            )
        return adjusted, measures_used

    def load_inlier_profiles(self, sources: Sequence[ScoreSource]) -> list[Profile]:
        """Return each member's profiles without their outliers."""
        return [
            normalizer.outlier_limits.load_inlier_profiles(source)
            for normalizer, source in zip(self.normalizers, sources, strict=True)
        ]

    def select_members_to_capture(
        self, settings: Sequence[MatcherSettings], profiles: Sequence[Profile[float]]
    ) -> list[int]:
        """Return the indices of the members to capture for one user, best first."""
        ratios = {}
        for index, normalizer in enumerate(self.normalizers):
            fault = faults.find_profile_fault(profiles[index], settings[index], normalizer.outlier_limits)
            if fault == faults.NONE:
                ratios[index] = normalizer.compute_selection_ratio(profiles[index])
        return sorted(ratios, key=lambda index: -ratios[index])[: self.use_best]
