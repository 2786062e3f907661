"""Fuses the normalized scores of several members into one."""

from collections.abc import Sequence
from dataclasses import dataclass

from scorenorm.data.numeric import (
    LARGE_FLOAT,
    FloatOrArray,
    MemberMask,
    fill_like,
    look_up,
    maximum,
    sqrt,
    where,
)
from scorenorm.scoring.member_masks import build_mask, has_member
from scorenorm.scoring.normalization import Normalization

# Rounding errors can make a variance slightly negative, and its square root undefined.
MIN_VARIANCE = 1e-24


def select_best_members(
    ratios: Sequence[FloatOrArray], available_members: MemberMask, count: int
) -> MemberMask:
    """Return the `count` available members with the highest `ratios` (the OR-switcher).

    A tie goes to the member that is listed first.
    """
    if count >= len(ratios):
        return available_members
    is_selected = []
    for index, ratio in enumerate(ratios):
        better_member_count = sum(
            has_member(available_members, other_index)
            & (other_ratio >= ratio if other_index < index else other_ratio > ratio)
            for other_index, other_ratio in enumerate(ratios)
            if other_index != index
        )
        is_selected.append(has_member(available_members, index) & (better_member_count < count))
    return build_mask(is_selected)


@dataclass(frozen=True)
class FusionWeights:
    """A linear fusion for each subset of the members.

    For the member mask `subset`, the fused score is bias[subset] + Σ weights[member][subset] × score[member].
    `impostor_correlation` is the correlation matrix of the members' standardized impostor scores.
    """

    weights: tuple[tuple[float, ...], ...]
    bias: tuple[float, ...]
    impostor_correlation: tuple[tuple[float, ...], ...]

    def fuse(
        self,
        member_scores: Sequence[FloatOrArray],
        normalizations: Sequence[Normalization[FloatOrArray]],
        subset: MemberMask,
    ) -> tuple[FloatOrArray, Normalization[FloatOrArray]]:
        """Return the fused score of the members in `subset`, and the impostor statistics on its scale.

        A single member's score and normalization are returned unchanged.
        """
        if len(normalizations) == 1:
            return member_scores[0], normalizations[0]
        weights: list[FloatOrArray] = [look_up(member_weights, subset) for member_weights in self.weights]
        bias: FloatOrArray = look_up(self.bias, subset)
        fused_score = impostor_mean = sample_mean = guard_cap = bias
        # The smallest count among the members in `subset`. It must be finite even if `subset` is empty.
        impostor_count = fill_like(LARGE_FLOAT, normalizations[0].impostor_count)
        members = zip(weights, member_scores, normalizations, strict=True)
        for index, (weight, score, normalization) in enumerate(members):
            fused_score = fused_score + weight * score
            impostor_mean = impostor_mean + weight * normalization.impostor_mean
            sample_mean = sample_mean + weight * normalization.sample_mean
            guard_cap = guard_cap + weight * normalization.guard_cap
            has_fewer_scores = has_member(subset, index) & (normalization.impostor_count < impostor_count)
            impostor_count = where(has_fewer_scores, normalization.impostor_count, impostor_count)
        impostor_std = self._compute_fused_std(weights, [member.impostor_std for member in normalizations])
        sample_std = self._compute_fused_std(weights, [member.sample_std for member in normalizations])
        offset = fill_like(0, impostor_std)
        scale = fill_like(1, impostor_std)
        return fused_score, Normalization(
            offset, scale, impostor_mean, impostor_std, sample_mean, sample_std, impostor_count, guard_cap
        )

    def concatenate(self, with_measures: FusionWeights) -> FusionWeights:
        """Return these tables followed by those of `with_measures`, for attempts that have measures."""
        weights = tuple(
            first_half + second_half
            for first_half, second_half in zip(self.weights, with_measures.weights, strict=True)
        )
        return FusionWeights(weights, self.bias + with_measures.bias, self.impostor_correlation)

    def _compute_fused_std(
        self, weights: Sequence[FloatOrArray], stds: Sequence[FloatOrArray]
    ) -> FloatOrArray:
        """Return the standard deviation of a weighted sum of the members' correlated impostor scores."""
        weighted_stds = [weight * std for weight, std in zip(weights, stds, strict=True)]
        variance = fill_like(0, weighted_stds[0])
        for index, std in enumerate(weighted_stds):
            correlations = self.impostor_correlation[index]
            for other_std, correlation in zip(weighted_stds[:index], correlations, strict=False):
                variance = variance + 2 * correlation * std * other_std
            variance = variance + std * std
        return sqrt(maximum(variance, MIN_VARIANCE))


SINGLE_MEMBER_WEIGHTS = FusionWeights(weights=((0.0, 1.0),), bias=(0.0, 0.0), impostor_correlation=((1.0,),))
